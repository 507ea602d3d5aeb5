"""The evidence, the moments and the check of `fi.quadrature`."""

import math

import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.integration import quadrature_posterior
from tests import known_integrals, reference_posteriors


def factor_model(log_density, **options):
    m = fi.Model()
    m.factor("f", log_density(m.param("x", **options)))
    return m


def test_narrow_peak():
    post = fi.quadrature(factor_model(dist.Gamma(2401, 20).logpdf, lower=0))
    assert post.log_evidence == pytest.approx(0, abs=1e-9)
    assert (post.mean("x"), post.sd("x")) == pytest.approx((120.05, 2.45), rel=1e-9)


def test_mode_on_a_bound():
    m = fi.Model()
    m.observe("x", dist.Normal(m.param("mu", lower=0), 1), [-0.9, 0.4, -1.3, 0.2, -0.4])
    post = fi.quadrature(m)
    assert post.log_evidence == pytest.approx(-7.194921847761439, abs=1e-8)
    assert post.mean("mu") == pytest.approx(0.244546229004866, rel=1e-8)
    assert post.sd("mu") == pytest.approx(0.20586075458317252, rel=1e-8)


def test_two_modes_from_the_lesser():
    m = fi.Model()
    at = m.param("at", init=-1)
    m.observe("x", dist.Cauchy(at, 1), [-4.1, -3.9, -4.0, 3.8, 4.0, 4.3, 3.5])
    post = fi.quadrature(m)
    assert post.check.peaks == 2
    assert post.log_evidence == pytest.approx(-20.59726007127356, abs=1e-8)
    assert post.mean("at") == pytest.approx(3.518026720143708, rel=1e-8)
    assert post.prob(at < 0) == pytest.approx(0.02677391805507247, abs=1e-8)


@pytest.mark.parametrize(
    ("dim", "width", "at"), [(1, 1e6, 0), (2, 1e4, 0), (3, 1e3, 0), (5, 1e5, 1)]
)
def test_a_wide_slab_under_or_beside_a_spike(dim, width, at):
    def log_density(x):
        slab = -np.sum((x / width - at) ** 2) / 2 - dim * math.log(width)
        return np.logaddexp(-np.sum(x**2) / 2, slab)

    post = fi.quadrature(factor_model(log_density, shape=dim), rtol=1e-6)
    assert post.log_evidence == pytest.approx(math.log(2 * math.tau ** (dim / 2)), abs=1e-6)
    assert post.sd("x") == pytest.approx(math.sqrt(0.5 + width**2 * (0.5 + at / 4)), rel=1e-6)


def test_the_jacobian_is_included():
    m = fi.Model()
    rate = m.param("rate", dist.Gamma(1, 1))
    m.observe("y", dist.Poisson(rate), [0, 1, 0, 0])
    post = fi.quadrature(m)
    assert post.mean("rate") == pytest.approx(0.4, rel=1e-8)
    assert post.median("rate") == pytest.approx(0.3356693980033323, rel=1e-7)
    assert post.var(np.log(rate)) == pytest.approx(0.6449340668482266, rel=1e-8)


@pytest.mark.parametrize("steepness", [0.1, 100.0])
def test_flat_top(steepness):
    post = fi.quadrature(factor_model(lambda x: -steepness * x**4))
    assert math.exp(post.log_evidence) == pytest.approx(math.gamma(0.25) / 2 / steepness**0.25)


@pytest.mark.parametrize("power", [6, 10, 40])
def test_steep_walls_are_not_taken_for_heavy_tails(power):
    post = fi.quadrature(factor_model(lambda x: -(x**power), init=0.7), rtol=1e-3)
    assert post.sd("x") == pytest.approx(stats.gennorm(power).std(), rel=1e-3)


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.05, 0.1), (0.01, 300)])
def test_singular_ends(a, b):
    m = fi.Model()
    m.param("p", dist.Beta(a, b))
    post = fi.quadrature(m)
    assert post.log_evidence == pytest.approx(0, abs=1e-8)
    assert post.sd("p") == pytest.approx(stats.beta(a, b).std(), rel=1e-8)


@pytest.mark.parametrize(
    ("log_density", "bounds", "integral"),
    [
        (lambda x: -np.log(1 - x * x) / 2, (-1, 1), math.pi),
        (
            lambda x: -np.log(x - 2) / 2 - 0.7 * np.log(5 - x),
            (2, 5),
            special.beta(0.5, 0.3) / 3**0.2,
        ),
        (lambda x: -0.7 * np.log(x - 1) - x, (1, None), math.gamma(0.3) / math.e),
    ],
)
def test_a_singularity_is_followed_past_rounding(log_density, bounds, integral):
    post = fi.quadrature(factor_model(log_density, lower=bounds[0], upper=bounds[1]))
    assert abs(post.log_evidence - math.log(integral)) <= post.log_evidence_error


def test_what_rounding_at_a_bound_still_costs_is_reported():
    m = factor_model(lambda x: -0.95 * np.log(x**2 - 4) + np.log(2 * x), lower=2, upper=3)
    with pytest.warns(fi.InferenceWarning, match="rounds"):
        post = fi.quadrature(m, max_evaluations=20_000)
    assert abs(post.log_evidence - math.log(20 * 5**0.05)) <= post.log_evidence_error < 1e-4


def test_a_ring_is_not_improper():
    post = fi.quadrature(factor_model(lambda x: -((x @ x - 9) ** 2) / 2, shape=2, init=[1, 2]))
    assert post.log_evidence == pytest.approx(math.log(math.pi * math.tau**0.5), abs=1e-8)
    assert post.sd("x") == pytest.approx(math.sqrt(4.5))


@pytest.mark.parametrize(
    ("prior", "mean", "sd"),
    [
        (dist.Cauchy(3, 2), math.nan, math.inf),
        (dist.HalfCauchy(5), math.nan, math.inf),
        (dist.StudentT(2, 1, 1), 1, math.inf),
        (dist.InverseGamma(2, 3), 3, math.inf),
        (dist.StudentT(2.5, 1, 1), 1, math.sqrt(5)),
        (dist.LogNormal(0, 3), math.exp(4.5), math.sqrt(math.exp(18) - math.exp(9))),
    ],
)
def test_heavy_tails_give_just_the_moments_that_exist(prior, mean, sd):
    m = fi.Model()
    m.param("x", prior)
    post = fi.quadrature(m)
    assert post.log_evidence == pytest.approx(0, abs=1e-8)
    assert (post.mean("x"), post.sd("x")) == pytest.approx((mean, sd), rel=1e-7, nan_ok=True)


@pytest.mark.parametrize(
    ("log_density", "options"),
    [
        (lambda x: -np.log1p(x**2) / 2, {}),
        (lambda x: np.logaddexp(-(x**2), -200.0), {}),
        (lambda x: -fi.math.softplus(-x), {}),
        (lambda x: -np.log(x) - x, {"lower": 0}),
        (lambda x: -np.log(x) - 1 / x**2, {"lower": 0}),
        (lambda x: -((x[0] + 2 * x[1]) ** 2), {"shape": 2}),
        (lambda x: -(x[0] ** 2), {"shape": 3}),
        (lambda x: -np.log1p(x @ x), {"shape": 2}),
        (lambda x: -((x[0] * x[1] - 3) ** 2), {"shape": 2, "init": [1, 1]}),
    ],
)
def test_an_improper_posterior_fails_with_one_warning(log_density, options):
    with pytest.warns(fi.InferenceWarning, match="improper") as caught:
        post = fi.quadrature(factor_model(log_density, **options))
    assert len(caught) == 1
    assert post.check.passed is False
    assert post.log_evidence_error == math.inf


def test_the_heart_model_is_improper_along_a_distant_ridge(heart_model):
    with pytest.warns(fi.InferenceWarning, match="improper"):
        post = fi.quadrature(heart_model())
    assert post.mean("tau") == pytest.approx(1.0469, abs=1e-3)


def test_the_heart_model_within_a_box(heart_model):
    post = fi.quadrature(heart_model(100, 1000))
    assert post.log_evidence == pytest.approx(-376.2139937730852, abs=1e-7)
    means, sds = ([moment(name) for name in post.names] for moment in (post.mean, post.sd))
    assert means == pytest.approx([1.046925781150297, 32.59596635274271, 0.4968988047268019])
    assert sds == pytest.approx([0.5038123204953182, 16.72636388761648, 0.14390328587063156])
    densities = [0.016238772936244043, 0.9172677927944979, 0.01195382362043331]
    assert post.marginal("tau").pdf([0.25, 1, 3]) == pytest.approx(densities, rel=1e-5)


def test_wells_matches_its_reference(shared_data):
    post = fi.quadrature(reference_posteriors.model(shared_data, "wells"))
    for name, known in reference_posteriors.reference(shared_data, "wells").items():
        assert post.mean(name) == pytest.approx(known["mean"], abs=1e-6)
        assert post.sd(name) == pytest.approx(known["sd"], abs=1e-6)


def test_fifteen_unknowns_by_quasi_monte_carlo():
    truth = known_integrals.student(np.random.default_rng(0), 15)
    post = fi.quadrature(truth.model, rtol=5e-3)
    assert post.check.rule == "sobol"
    assert known_integrals.true_error(post, truth) <= post.check.error


def test_an_unmet_tolerance_fails_the_check():
    truth = known_integrals.student(np.random.default_rng(0), 4)
    with pytest.warns(fi.InferenceWarning, match="above rtol"):
        post = fi.quadrature(truth.model, max_evaluations=200_000)
    assert known_integrals.true_error(post, truth) <= post.check.error


def test_a_callable_without_a_gradient():
    m = fi.Model.from_callable(lambda x: -math.hypot(1, x[0]) - x[1] ** 2 / 2, [0.3, 0.2])
    expected = math.log(2 * special.k1(1) * math.sqrt(2 * math.pi))
    assert fi.quadrature(m, rtol=1e-6).log_evidence == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (25, {}, "at most 24 unknowns.*fi.importance"),
        (7, {"rule": "cubature"}, "at most 6 unknowns"),
        (1, {"rule": "simpson"}, "rule must be one of"),
        (1, {"rtol": 0}, "rtol"),
        (1, {"rtol": math.nan}, "rtol"),
        (1, {"rtol": 1e-16}, "rtol must be at least"),
        (1, {"max_evaluations": 0}, "max_evaluations"),
        (1, {"threads": 0}, "threads"),
    ],
)
def test_bad_requests_are_refused(size, options, message):
    with pytest.raises(fi.InputError, match=message):
        fi.quadrature(factor_model(lambda x: -x @ x, shape=size), **options)


def test_a_function_is_not_a_model():
    with pytest.raises(fi.InputTypeError, match="from_function"):
        fi.quadrature(np.sin)


def outcomes(numbers):
    """Return whether each seeded integral passed, and its true error over its reported one."""
    passed, ratios = [], []
    for number in numbers:
        truth = known_integrals.seeded(number)[1]
        post = quadrature_posterior(truth.model)
        passed.append(post.check.passed)
        ratios.append(known_integrals.true_error(post, truth) / post.check.error)
    return np.array(passed), np.array(ratios)


def test_seeded_integrals_of_one_and_two_unknowns():
    passed, ratios = outcomes(number for number in range(65) if number % 5 < 2)
    assert passed.all()
    assert ratios.max() <= 1


@pytest.mark.slow
def test_200_seeded_integrals():
    passed, ratios = outcomes(range(200))
    assert passed.mean() >= 0.9
    assert (ratios <= 1).mean() >= 0.99
    assert ratios[passed].max() < 10


@pytest.mark.parametrize("family", ["banana", "funnel", "small_regression", "dirichlet"])
def test_bent_shapes_of_four_unknowns_take_few_evaluations(family):
    truth = getattr(known_integrals, family)(np.random.default_rng(0), 4)
    post = fi.quadrature(truth.model, max_evaluations=10_000_000)
    assert known_integrals.true_error(post, truth) <= post.check.error
