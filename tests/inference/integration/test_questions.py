"""Intervals, probabilities, marginals and draws of a posterior by quadrature."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer import dist

MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[1.0, 0.6, 0.2], [0.6, 2.0, -0.5], [0.2, -0.5, 0.7]])


@pytest.fixture(scope="module")
def normal():
    m = fi.Model()
    x = m.param("x", dist.MultivariateNormal(MEAN, cov=COV))
    m.derived("gap", x[0] - x[1])
    return fi.quadrature(m, rng=0), x


@pytest.fixture(scope="module")
def six_rows():
    """A normal sample under the 1 / sigma prior: the mean is Student t, with a funnel's shape."""
    y = np.array([2.1, 3.4, 1.9, 5.0, 2.8, 3.1])
    m = fi.Model()
    mu, sigma = m.param("mu"), m.param("sigma", lower=0)
    m.observe("y", dist.Normal(mu, sigma), y)
    m.factor("prior", -np.log(sigma))
    return fi.quadrature(m, rng=0), stats.t(5, y.mean(), stats.sem(y)), 6 * y.var()


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (dist.Gamma(137, 25.2), stats.gamma(137, scale=1 / 25.2)),
        (dist.Gamma(0.3, 2), stats.gamma(0.3, scale=0.5)),
        (dist.Beta(0.5, 2), stats.beta(0.5, 2)),
        (dist.Cauchy(1, 3), stats.cauchy(1, 3)),
        (dist.Laplace(0.3, 2), stats.laplace(0.3, 2)),
        (dist.Uniform(2, 5), stats.uniform(2, 3)),
    ],
)
def test_a_marginal_of_one_unknown(prior, exact):
    m = fi.Model()
    m.param("x", prior)
    post, levels = fi.quadrature(m, rng=0), np.array([1e-4, 0.025, 0.3, 0.9, 0.999])
    marginal, at = post.marginal("x"), exact.ppf(levels)
    assert marginal.cdf(at) == pytest.approx(levels, abs=1e-7)
    assert marginal.pdf(at) == pytest.approx(exact.pdf(at), rel=1e-5)
    assert post.interval("x", 0.9) == pytest.approx(exact.interval(0.9), rel=1e-6)
    assert stats.kstest(post.draws("x")[0], exact.cdf).pvalue > 1e-3


def test_a_marginal_outside_its_support():
    m = fi.Model()
    m.param("x", dist.Beta(2, 3))
    marginal = fi.quadrature(m).marginal("x")
    np.testing.assert_allclose(marginal.cdf([-np.inf, -1, 2, np.inf, np.nan]), [0, 0, 1, 1, np.nan])
    assert marginal.pdf([-1, 2]).tolist() == [0, 0]
    assert (marginal.mean(), marginal.sd(), marginal.mode()) == pytest.approx(
        (0.4, 0.2, 1 / 3), 1e-3
    )


def test_marginals_of_a_funnel_shaped_posterior(six_rows):
    post, exact, squares = six_rows
    assert post.interval("mu") == pytest.approx(exact.interval(0.95), rel=1e-7)
    ends = np.sqrt(squares / stats.chi2(5).ppf([0.975, 0.025]))
    assert post.interval("sigma") == pytest.approx(ends, rel=1e-7)
    assert post.draws("mu").shape == (1, 4000)
    assert stats.kstest(post.draws("mu")[0], exact.cdf).pvalue > 1e-3


def test_a_function_of_several_unknowns(six_rows):
    post, exact, _ = six_rows
    pivot = (post.model["mu"] - exact.mean()) * math.sqrt(6) / post.model["sigma"]
    assert post.interval(pivot) == pytest.approx(stats.norm.interval(0.95), abs=1e-5)
    assert post.marginal(pivot).pdf(0.7) == pytest.approx(stats.norm.pdf(0.7), rel=1e-5)


def test_moments_of_expressions(normal):
    post, x = normal
    assert post.mean(np.exp(x)) == pytest.approx(np.exp(MEAN + COV.diagonal() / 2), rel=1e-8)
    assert (post.mean("gap"), post.var("gap")) == pytest.approx((3, 1.8), rel=1e-8)
    assert post.cov("x") == pytest.approx(COV, abs=1e-8)
    assert post.error("gap") <= 1e-8


def test_the_mean_of_a_quantity_with_a_kink(six_rows):
    post, exact, _ = six_rows
    expected = exact.expect(lambda mu: mu - 3, lb=3, epsabs=1e-12)
    assert post.mean(np.maximum(post.model["mu"] - 3, 0)) == pytest.approx(expected, rel=1e-7)


def test_a_quantity_that_is_undefined_in_places_has_no_mean(normal):
    post, x = normal
    assert math.isnan(post.mean(np.log(x[0])))


def test_probabilities(normal):
    post, x = normal
    assert post.prob(x > 0) == pytest.approx(stats.norm.cdf(MEAN / COV.diagonal() ** 0.5), abs=1e-7)
    assert post.prob(x[0] <= x[1]) == pytest.approx(stats.norm.cdf(-3 / 1.8**0.5), abs=1e-7)
    assert post.prob(x[0] > 6) == pytest.approx(stats.norm.sf(5), rel=1e-3)
    assert post.prob((x[0] > 0) & ~(x[0] > 2)) == pytest.approx(math.erf(0.5**0.5), abs=1e-7)
    assert post.prob((x[0] < 0) | (x[0] > 2)) == pytest.approx(math.erfc(0.5**0.5), abs=1e-7)
    assert post.mean(x[0] > 1) == post.prob(x[0] > 1) == pytest.approx(0.5)
    with pytest.raises(fi.InputError, match="condition"):
        post.prob(x[0])


def test_a_condition_with_a_corner():
    m = fi.Model()
    x = m.param("x", dist.MultivariateNormal(MEAN[:2], cov=COV[:2, :2]))
    quadrant = 0.25 + math.asin(0.6 / 2**0.5) / math.tau
    found = fi.quadrature(m, rtol=1e-5).prob((x[0] > 1) & (x[1] > -2))
    assert found == pytest.approx(quadrant, abs=1e-5)


def test_a_quantity_that_turns_back_or_has_an_atom(normal):
    post, x = normal
    assert post.interval((x[0] - 1) ** 2) == pytest.approx(stats.chi2(1).interval(0.95), rel=1e-5)
    clipped = np.maximum(x[0] - 1, 0)
    assert post.quantile(clipped, [0.2, 0.975]) == pytest.approx([0, 1.959964])
    assert (post.prob(clipped > 0), post.prob(clipped >= 0)) == pytest.approx((0.5, 1), abs=1e-4)


def test_separate_peaks_keep_their_shares():
    m = fi.Model()
    x = m.param("x", shape=2)
    m.factor("f", np.logaddexp(-np.sum(x**2) / 2, math.log(12) - 2 * np.sum((x - 9) ** 2)))
    post = fi.quadrature(m, rng=1)
    assert post.prob(x[0] + x[1] > 11) == pytest.approx(0.75, abs=1e-7)
    assert post.quantile("x", [0.125, 0.625]) == pytest.approx(np.array([[0, 0], [9, 9]]), abs=1e-6)
    assert (post.draws("x")[0, :, 0] > 5).mean() == pytest.approx(0.75, abs=0.03)


def test_summary_and_pickle(normal):
    post, _ = normal
    copy = pickle.loads(pickle.dumps(post))
    assert str(copy.summary()) == str(post.summary())
    assert "gap" in str(post.summary())
    np.testing.assert_array_equal(copy.draws("x"), post.draws("x"))
