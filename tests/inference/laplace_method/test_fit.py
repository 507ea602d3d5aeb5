import json
import math

import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.laplace_method import laplace_posterior


def bounded_mean():
    model = fi.Model()
    model.observe("x", dist.Normal(model.param("mu", lower=0), 1), [-0.9, 0.4, -1.3, 0.2, -0.4])
    return model


def cauchy_location():
    model = fi.Model()
    mu = model.param("mu", init=-1)
    model.observe("x", dist.Cauchy(mu, 1), [-4.1, -3.9, -4.0, 3.8, 4.0, 4.3, 3.5])
    return model


def gamma(shape, rate):
    model = fi.Model()
    model.param("mu", dist.Gamma(shape, rate))
    return model


@pytest.mark.parametrize(
    ("model", "log_integral", "mean"),
    [
        (gamma(2401, 20), 0, 120.05),
        (bounded_mean(), -7.194921847761439, 0.244546229004866),
        (cauchy_location(), -20.59726007127356, 3.518026720143708),
        (gamma(2, 5), 0, 0.4),
    ],
    ids=["narrow peak", "boundary mode", "two modes", "few counts"],
)
def test_the_check_reports_the_true_error(model, log_integral, mean):
    post = laplace_posterior(model, rng=0)
    assert post.log_evidence_error == pytest.approx(abs(post.log_evidence - log_integral), rel=0.02)
    true_error = abs(post.mean("mu") - mean) / fi.quadrature(model).sd("mu")
    assert post.check.mean_error == pytest.approx(true_error, rel=0.02)


def test_the_expansion_includes_the_jacobian():
    model = gamma(2, 5)
    post = fi.laplace(model, check=False)
    assert post.mean("mu", "normal") == pytest.approx(0.4)
    assert post.var(np.log(model["mu"]), "normal") == pytest.approx(0.5)
    assert post.check.passed is None


def test_separate_modes_are_summed():
    post = fi.laplace(cauchy_location(), check=False)
    parts = [-20.72093209177528, -24.447832254228747]
    assert [mode.log_integral for mode in post.modes] == pytest.approx(parts, abs=1e-8)
    assert post.log_evidence == pytest.approx(np.logaddexp(*parts), abs=1e-8)
    assert post.prob(post.model["mu"] < 0) == pytest.approx(0.02677391805507247, rel=1e-3)


def test_modes_that_come_from_the_prior_are_found():
    model = fi.Model()
    model.observe("y", dist.Normal(model.param("mu", dist.Cauchy(0, 0.05)), 1), 4.0)
    assert len(fi.laplace(model, check=False).modes) == 2


def test_a_mode_on_a_bound_keeps_its_slope():
    post = fi.laplace(bounded_mean(), "natural")
    assert post.modes[0].kind == "on a bound"
    assert post.log_evidence == pytest.approx(-7.194921847761439, abs=1e-10)
    assert (post.mean("mu"), post.sd("mu")) == pytest.approx((0.244546229004866, 0.205860754583173))


def test_free_unknowns_follow_one_that_is_on_its_bound():
    model = fi.Model()
    a = model.param("a", dist.Normal(1, 1), upper=0)
    model.param("b", dist.Normal(2 * a, 0.5))
    post, truth = fi.laplace(model, "natural", rng=0), stats.truncnorm(-np.inf, -1, loc=1)
    assert post.log_evidence == pytest.approx(0, abs=1e-10)
    assert post.mean("b") == pytest.approx(2 * truth.mean())
    assert post.var("b") == pytest.approx(4 * truth.var() + 0.25)
    assert post.cov("a", "b") == pytest.approx(2 * truth.var())
    assert post.interval("a") == pytest.approx(truth.interval(0.95), abs=1e-4)


def test_two_active_bounds_feel_each_other():
    def log_density(x):
        return -np.sum(x) - (np.sum(x**2) + x[0] * x[1]) / 2

    model = fi.Model.from_function(log_density, np.ones(2), lower=0)
    post = fi.laplace(model, "natural")
    assert post.log_evidence == pytest.approx(fi.quadrature(model).log_evidence, abs=0.01)


@pytest.mark.parametrize(
    ("power", "size", "centre", "start"),
    [(4, 0.1, 0, 1.0), (4, 100, 0, 0.0), (4, 1e8, 3, 2.0), (6, 10, -2, 0.5), (12, 1, 0, 0.5)],
)
def test_a_flat_top_takes_the_first_even_derivative(power, size, centre, start):
    post = fi.laplace(fi.Model.from_function(lambda x: -size * (x - centre) ** power, start))
    truth = stats.gennorm(power, centre, size ** (-1 / power))
    assert post.log_evidence == pytest.approx(-truth.logpdf(centre), abs=1e-9)
    assert post.mean("x") == pytest.approx(centre, abs=1e-8)
    assert post.sd("x") == pytest.approx(truth.std(), rel=1e-8)
    assert post.interval("x") == pytest.approx(truth.interval(0.95), abs=1e-3 * truth.std())


@pytest.mark.parametrize("power", [3, 4])
def test_a_flat_top_on_a_bound_is_half_a_peak(power):
    post = fi.laplace(fi.Model.from_function(lambda x: -(x**power), 0.5, lower=0), "natural")
    assert post.log_evidence == pytest.approx(math.lgamma(1 + 1 / power), abs=1e-8)


def test_a_nearly_flat_top_does_not_pass_on_the_strength_of_its_draws():
    with pytest.warns(fi.InferenceWarning, match="expansion breaks down for x"):
        post = fi.laplace(fi.Model.from_function(lambda x: -(x**4) - 1e-4 * x**2, 0.5), rng=0)
    assert post.sd("x") == pytest.approx(stats.gennorm(4).std(), rel=0.05)


def test_a_mode_that_only_the_check_finds_is_taken_in():
    assert len(laplace_posterior(cauchy_location(), starts=0).modes) == 2


def test_only_the_leading_term_of_a_flat_top_counts():
    model = fi.Model.from_function(lambda x: 50 * (1 + x**2 / 2 - np.cosh(x)), 0.8)
    leading = math.lgamma(0.25) + math.log(0.5 * (24 / 50) ** 0.25)
    assert fi.laplace(model).log_evidence == pytest.approx(leading, abs=1e-8)


def test_a_flat_direction_is_named():
    model = fi.Model()
    a, b = model.param("a", init=0.3), model.param("b")
    model.factor("ridge", -((a - b) ** 4) - (a + b) ** 2)
    with pytest.warns(fi.InferenceWarning, match=r"flat .* direction of a - b"):
        post = fi.laplace(model, check=False)
    exact = special.gamma(0.25) / 2 * math.sqrt(math.pi) / 2
    assert post.log_evidence == pytest.approx(math.log(exact), abs=1e-6)


def test_an_unidentified_sum_is_named_and_has_no_evidence():
    model = fi.Model()
    model.observe("y", dist.Normal(model.param("a") + 2 * model.param("b"), 1), [1.0, 2.0])
    with pytest.warns(fi.InferenceWarning, match=r"direction of a - 0\.5 b") as caught:
        post = fi.laplace(model)
    assert (len(caught), post.check.passed, post.log_evidence) == (1, False, None)


def test_separation_is_named():
    model = fi.Model()
    logit = model.param("a") + model.param("slope") * np.array([0, 0, 0, 1, 1])
    model.observe("y", dist.Bernoulli(logit=logit), [0, 1, 0, 1, 1])
    with pytest.warns(fi.InferenceWarning, match="keeps rising in the direction of slope"):
        fi.laplace(model)


def test_a_poor_approximation_fails_with_one_warning():
    model = fi.Model()
    model.param("x", dist.StudentT(3, 0, 1))
    with pytest.warns(fi.InferenceWarning) as caught:
        post = fi.laplace(model)
    assert (len(caught), post.check.passed) == (1, False)


def test_a_model_with_latents_is_nested():
    y, model = np.array([0.3, 1.9, -0.4, 1.0]), fi.Model()
    mu = model.param("mu", dist.Normal(0, 1))
    model.observe("y", dist.Normal(model.latent("u", dist.Normal(mu, 1), shape=4), 1), y)
    post = fi.laplace(model, rng=0)
    assert post.method == "nested laplace"
    assert post.mean("mu") == pytest.approx(y.sum() / 6, abs=0.03)
    with pytest.raises(fi.InputError, match="neither space nor order"):
        fi.laplace(model, order=2)


def test_requests_past_the_limits_name_another_method():
    for size, order in [(301, 2), (3001, 1)]:
        model = fi.Model()
        model.param("x", dist.Normal(0, 1), shape=size)
        with pytest.raises(fi.LimitError, match=r"fi\.sample"):
            fi.laplace(model, order=order)


@pytest.mark.parametrize("option", [{"space": "log"}, {"order": 3}, {"draws": 0}, {"rng": "a"}])
def test_a_bad_option_is_named(option):
    with pytest.raises(fi.FastinferError, match=next(iter(option))):
        fi.laplace(gamma(2, 1), **option)


def test_wells_by_all_three_methods(shared_data):
    folder = shared_data / "posteriors" / "wells-logistic"
    data = json.loads((folder / "data.json").read_text())
    reference = json.loads((folder / "reference.json").read_text())["parameters"].values()
    mean, sd = np.array([[entry["mean"], entry["sd"]] for entry in reference]).T
    model = fi.Model()
    covariates = np.column_stack([np.divide(data["dist"], 100), data["arsenic"]])
    logit = model.param("alpha") + covariates @ model.param("beta", shape=2)
    model.observe("switched", dist.Bernoulli(logit=logit), data["switched"])
    fits = fi.laplace(model, rng=0), fi.quadrature(model), fi.importance(model, rng=0)
    for post, tolerance in zip(fits, (1e-3, 1e-5, 0.05), strict=True):
        assert post.check.passed
        assert (
            abs((np.hstack([post.mean("alpha"), post.mean("beta")]) - mean) / sd).max() < tolerance
        )
        assert np.hstack([post.sd("alpha"), post.sd("beta")]) == pytest.approx(sd, rel=tolerance)


def test_a_result_keeps_to_the_model_as_it_was_fitted():
    model = fi.Model()
    mu = model.param("mu", dist.Normal(0, 1))
    post = fi.laplace(model, rng=0)
    model.observe("y", dist.Normal(mu, 1), [10.0, 10.0])
    assert post.draws("mu").mean() == pytest.approx(0, abs=0.1)


def test_probing_the_tails_of_a_callable_raises_no_overflow():
    model = fi.Model.from_callable(lambda x: (20 * x[0] - np.exp(x[0]), 20 - np.exp(x)), [0.0])
    with np.errstate(all="raise", under="ignore"):
        assert model.compile().logp(np.array([1e3])) == -np.inf


def test_starts_reach_a_model_with_latents():
    model = fi.Model()
    a = model.param("a", fi.dist.Normal(0.1, 3))
    model.observe("y", fi.dist.Normal(model.latent("u", fi.dist.Normal(a**2, 0.2)), 0.2), 4.0)
    one, both = (fi.laplace(model, starts=n, draws=200, rng=0) for n in (0, 8))
    assert both.prob(a < 0) == pytest.approx(0.49, abs=0.1)
    assert both.log_evidence != one.log_evidence


@pytest.mark.parametrize("start", [1.0, 1e-30, 1e-200])
def test_a_callable_without_a_gradient_whose_mode_is_all_but_zero(start):
    model = fi.Model.from_callable(lambda x: -x @ x / 2, np.full(2, start))
    assert fi.laplace(model, check=False).sd("x") == pytest.approx([1, 1], rel=1e-3)
