import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.results import DrawnMarginal

LEVELS = np.array([0.001, 0.025, 0.25, 0.5, 0.8, 0.975, 0.999])


def assert_matches(marginal, truth, tolerance=1e-3):
    assert not isinstance(marginal, DrawnMarginal)
    assert truth.cdf(marginal.ppf(LEVELS)) == pytest.approx(LEVELS, abs=tolerance / 3)
    x = truth.ppf(LEVELS)
    assert marginal.pdf(x) == pytest.approx(truth.pdf(x), rel=3 * tolerance)


@pytest.mark.parametrize("space", ["unconstrained", "natural"])
@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        (dist.Gamma(2, 5), stats.gamma(2, scale=0.2)),
        (dist.Beta(40, 1.5), stats.beta(40, 1.5)),
        (dist.Cauchy(1e6, 1e-2), stats.cauchy(1e6, 1e-2)),
        (dist.Exponential(3), stats.expon(scale=1 / 3)),
        (dist.HalfNormal(2), stats.halfnorm(scale=2)),
    ],
)
def test_with_one_unknown_the_marginal_is_the_density(space, prior, truth):
    model = fi.Model()
    model.param("x", prior)
    assert_matches(fi.laplace(model, space, check=False).marginal("x"), truth)


@pytest.mark.parametrize("space", ["unconstrained", "natural"])
def test_a_normal_sample_has_its_t_and_inverse_gamma_marginals(space):
    y = np.array([4.1, 5.3, 3.8, 6.0, 4.9, 5.5])
    model = fi.Model()
    mu, sigma = model.param("mu"), model.param("sigma", lower=0)
    model.factor("reference prior", -np.log(sigma))
    model.observe("y", dist.Normal(mu, sigma), y)
    post = fi.laplace(model, space, check=False)
    location = stats.t(5, y.mean(), stats.sem(y))
    assert_matches(post.marginal("mu"), location)
    assert_matches(post.marginal(sigma**2), stats.invgamma(2.5, scale=3 * y.var()))
    assert post.prob(mu < [4, 5]) == pytest.approx(location.cdf([4, 5]), abs=1e-4)
    assert post.prob(np.float64(4) < mu) == pytest.approx(location.sf(4), abs=1e-4)


def test_functions_of_several_unknowns():
    model = fi.Model()
    a, b = model.param("a", dist.Gamma(5, 1)), model.param("b", dist.Gamma(3, 1))
    post = fi.laplace(model, check=False)
    assert_matches(post.marginal(a / (a + b)), stats.beta(5, 3))
    assert_matches(post.marginal(a + b), stats.gamma(8))
    assert_matches(post.marginal(a / b), stats.betaprime(5, 3))
    assert post.prob(a > b) == pytest.approx(stats.beta(5, 3).sf(0.5), abs=2e-3)


@pytest.mark.parametrize("gap", [5.0, 60.0])
def test_each_mode_counts_once_whether_or_not_their_ridges_meet(gap):
    def two_bells(x):
        left, right = -np.sum(x**2) / 2, -((x[0] - gap) ** 2 + x[1] ** 2) / 2
        return np.logaddexp(left + np.log(0.3), right + np.log(0.7))

    post = fi.laplace(fi.Model.from_function(two_bells, np.zeros(2)), check=False, starts=40)
    along, across = post.marginal("x")
    x = np.array([-1, 0.5, gap / 2, gap + 1])
    truth = 0.3 * stats.norm.cdf(x) + 0.7 * stats.norm.cdf(x - gap)
    assert along.cdf(x) == pytest.approx(truth, abs=1e-3)
    assert_matches(across, stats.norm())


def test_the_intervals_of_a_very_long_linear_quantity_keep_their_skew():
    model = fi.Model.from_function(lambda x: np.sum(30 * x - np.exp(x)), np.zeros(2))
    scales = np.linspace(1, 2, 5000)
    lower, upper = fi.laplace(model, check=False).interval(scales * model["x"][0])
    truth = stats.loggamma(30)
    assert lower / scales == pytest.approx(truth.ppf(0.025), abs=0.01 * truth.std())
    assert upper / scales == pytest.approx(truth.ppf(0.975), abs=0.01 * truth.std())


def test_a_function_that_folds_back_is_read_from_the_draws():
    model = fi.Model()
    x = model.param("x", dist.Normal(1, 1))
    post = fi.laplace(model, draws=40_000, rng=0)
    assert post.interval(x**2, 0.5) == pytest.approx(stats.ncx2(1, 1).interval(0.5), rel=0.05)
    assert post.prob((x > 0) & (x < 2)) == pytest.approx(0.6827, abs=0.01)
