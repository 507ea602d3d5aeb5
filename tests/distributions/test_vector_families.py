"""Families whose values are vectors, matrices or series."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import fastinfer as fi
from fastinfer import dist, expr


def traced_logpdf(make, parameter, x):
    """The log density with the parameter and the value both traced."""
    parameter, x = np.asarray(parameter, float), np.asarray(x, float)
    inputs = [expr.variable("parameter", parameter.shape), expr.variable("x", x.shape)]
    return expr.Function(inputs, [make(inputs[0]).logpdf(inputs[1])])(parameter, x)[0]


@pytest.mark.parametrize("size", [1, 2, 7])
def test_multivariate_normal_matches_scipy(size):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(size, size + 2))
    mean, cov, x = rng.normal(size=size), root @ root.T, rng.normal(size=(4, 3, size))
    expected = stats.multivariate_normal(mean, cov).logpdf(x).reshape(4, 3)
    by_factor = dist.MultivariateNormal(mean, chol=np.linalg.cholesky(cov))
    assert_allclose(by_factor.logpdf(x), expected)
    assert_allclose(by_factor.logpdf(x[0, 0]), expected[0, 0])
    assert_allclose(dist.MultivariateNormal(mean, cov=[cov] * 3).logpdf(x), expected)
    assert_allclose(traced_logpdf(lambda c: dist.MultivariateNormal(mean, c), cov, x), expected)
    draws = by_factor.sample(40_000, rng=0)
    assert_allclose(draws.mean(axis=0), mean, atol=0.08)
    assert_allclose(np.cov(draws.T), cov, atol=0.04 * cov.max())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": [[1, 2], [2, 1]]}, "positive definite"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"chol": [[1, 0.5], [0, 1]]}, "lower triangular"),
        ({"loc": [0, 0, 0], "cov": np.eye(2)}, r"must end in \(K,\)"),
        ({"cov": [1, 1]}, "must be a matrix"),
    ],
)
def test_multivariate_normal_refuses_bad_matrices(arguments, message):
    with pytest.raises(fi.InputError, match=message):
        dist.MultivariateNormal(**arguments)


def test_dirichlet_matches_scipy():
    alpha = np.array([0.5, 2, 3.5])
    draws = dist.Dirichlet(alpha).sample(5000, rng=0)
    assert stats.kstest(draws[:, 0], stats.beta(0.5, 5.5).cdf).pvalue > 1e-3
    expected = stats.dirichlet(alpha).logpdf(draws[:5].T)
    assert_allclose(dist.Dirichlet(alpha).logpdf(draws[:5]), expected)
    assert_allclose(traced_logpdf(dist.Dirichlet, alpha, draws[:5]), expected)
    assert dist.Dirichlet(alpha).logpdf([0.5, 0.5, 0.5]) == -np.inf
    assert_allclose(dist.Dirichlet([1e-4] * 3).sample(100, rng=0).sum(axis=1), 1)


def test_multinomial_matches_scipy():
    p = np.array([0.2, 0.0, 0.5, 0.3])
    draws = dist.Multinomial([3, 40], p).sample((5000, 2), rng=0)
    assert_allclose(draws.sum(axis=-1), np.tile([3, 40], (5000, 1)))
    assert_allclose(draws[:, 1].mean(axis=0), 40 * p, atol=0.2)
    expected = stats.multinomial(40, p).logpmf(draws[:5, 1])
    assert_allclose(dist.Multinomial(40, p).logpdf(draws[:5, 1]), expected)
    assert dist.Multinomial(41, p).logpdf(draws[0, 1]) == -np.inf
    found = traced_logpdf(lambda t: dist.Multinomial(4, logit=t), [1, 2, 0], [1, 3, 0])
    assert_allclose(found, stats.multinomial(4, special.softmax([1, 2, 0])).logpmf([1, 3, 0]))


@pytest.mark.parametrize("eta", [1.0, 2.5])
def test_lkj_integrates_to_one_and_has_beta_correlations(eta):
    lkj = dist.LKJCholesky(3, eta)

    def density(a, radius):  # The last row in polar coordinates; its angle does not matter.
        rows = [[1, 0, 0], [a, np.sqrt(1 - a * a), 0], [radius, 0, np.sqrt(1 - radius**2)]]
        return 2 * np.pi * radius * lkj.pdf(rows)

    first = integrate.quad(density, -1, 1, args=(0.5,))[0] / density(0, 0.5)
    assert first * integrate.quad(lambda r: density(0, r), 0, 1)[0] == pytest.approx(1, rel=1e-6)
    factors = dist.LKJCholesky(4, eta).sample(4000, rng=0)
    correlations = factors @ factors.transpose(0, 2, 1)
    for i, j in [(1, 0), (3, 2)]:
        marginal = stats.beta(eta + 1, eta + 1, -1, 2)
        assert stats.kstest(correlations[:, i, j], marginal.cdf).pvalue > 1e-3
    found = traced_logpdf(lambda e: dist.LKJCholesky(4, e), eta, factors[:2])
    assert_allclose(found, dist.LKJCholesky(4, eta).logpdf(factors[:2]))
    assert lkj.logpdf(np.ones((3, 3))) == -np.inf


@pytest.mark.parametrize("length", [1, 6])
def test_autoregression_is_the_normal_with_a_geometric_covariance(length):
    lags = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    cov = 1.5**2 / (1 - 0.7**2) * (-0.7) ** lags
    draws = dist.AutoRegressive(-0.7, 1.5, 2.0).sample((40_000, length), rng=0)
    assert_allclose(np.cov(draws.T), cov, atol=0.12)
    expected = stats.multivariate_normal(np.full(length, 2.0), cov).logpdf(draws[:3])
    assert_allclose(
        traced_logpdf(lambda r: dist.AutoRegressive(r, 1.5, 2), -0.7, draws[:3]), expected
    )


INITIAL, MEANS = np.array([0.6, 0.4, 0.0]), np.array([-1.0, 0.5, 60.0])
TRANSITION = np.array([[0.7, 0.3, 0.0], [0.1, 0.5, 0.4], [0.0, 0.0, 1.0]])


@pytest.mark.parametrize("series", [[0.3], [0.1, -1.2, 59.0, 61.0], [60.0, 60.0, 0.0, 0.0]])
def test_hidden_markov_sums_over_every_path(series):
    with np.errstate(divide="ignore"):
        paths = [
            np.log(INITIAL[path[0]] * TRANSITION[path[:-1], path[1:]].prod())
            + stats.norm.logpdf(series, MEANS[path]).sum()
            for path in map(np.array, itertools.product(range(3), repeat=len(series)))
        ]
    expected = special.logsumexp(paths)

    def chain(means):
        return dist.HiddenMarkov(INITIAL, TRANSITION, dist.Normal(means, 1))

    assert_allclose(chain(MEANS).logpdf(series), expected)
    assert_allclose(traced_logpdf(chain, MEANS, series), expected)
    assert_allclose(traced_logpdf(chain, MEANS, [series, series]), [expected] * 2)


def test_a_chain_without_zeros_survives_a_value_that_no_state_explains():
    def chain(p):
        return dist.HiddenMarkov([1, 0], [[p, 1 - p], [0.3, 0.7]], dist.Normal([0, 50], 1))

    series = [[50.0, 0.1, 900.0, 49.0], [0.0, 0.0, 1.0, -700.0]]
    assert_allclose(traced_logpdf(chain, 0.9, series), chain(0.9).logpdf(series))


def test_hidden_markov_draws_have_the_chance_of_each_series():
    chain = dist.HiddenMarkov([0.3, 0.7], [[0.9, 0.1], [0.4, 0.6]], dist.Bernoulli([0.1, 0.8]))
    series = np.array(list(itertools.product([0, 1], repeat=3)))
    counts = np.bincount(chain.sample((20_000, 3), rng=0) @ [4, 2, 1])
    assert stats.chisquare(counts, 20_000 * chain.pdf(series)).pvalue > 1e-3


def test_a_mixture_keeps_each_component_to_its_own_support():
    mixture = dist.Mixture([0.25, 0.75], [dist.Uniform(-2, -1), dist.Gamma(2, 1)])
    x = np.array([-1.5, -0.5, 3.0])
    expected = [np.log(0.25), -np.inf, np.log(0.75) + stats.gamma.logpdf(3, 2)]
    assert_allclose(mixture.logpdf(x), expected)
    found = traced_logpdf(
        lambda a: dist.Mixture([0.25, 0.75], [dist.Uniform(-2, -1), dist.Gamma(a, 1)]), 2.0, x
    )
    assert_allclose(found, expected)


def test_a_mixture_of_vectors():
    means = np.array([[0.0, 0.0], [5.0, 1.0]])
    mixture = dist.Mixture([0.4, 0.6], dist.MultivariateNormal(means, np.eye(2)))
    parts = [stats.multivariate_normal(mean).pdf([2, 1]) for mean in means]
    assert_allclose(mixture.pdf([2, 1]), np.dot([0.4, 0.6], parts))
    assert_allclose(mixture.sample(20_000, rng=0).mean(axis=0), [3, 0.6], atol=0.06)


def test_extra_zeros_around_a_continuous_family_are_a_hurdle():
    hurdle = dist.ZeroInflated(dist.Gamma(2, 1), 0.3)
    assert_allclose(hurdle.pdf([0, 2]), [0.3, 0.7 * stats.gamma.pdf(2, 2)])
    assert_allclose(hurdle.cdf([-1, 0, 2]), [0, 0.3, 0.3 + 0.7 * stats.gamma.cdf(2, 2)])
    assert_allclose(hurdle.ppf([0.2, 0.65]), [0, stats.gamma.median(2)])


def test_each_draw_takes_its_own_parameters():
    centre, weights = expr.variable("centre", ()), expr.variable("weights", (2,))
    mixture = dist.Mixture(weights, [dist.Normal(centre, 1e-9), dist.Normal([7, 8, 9], 1e-9)])
    given = {centre: np.array([1.0, 2.0]), weights: np.array([[1.0, 0.0], [0.0, 1.0]])}
    assert_allclose(mixture.sample_given(given, 2, (3,), 0), [[1, 1, 1], [7, 8, 9]], atol=1e-6)
    chain = dist.HiddenMarkov(weights, [[0, 1], [1, 0]], dist.Bernoulli([0, 1]))
    assert_allclose(chain.sample_given(given, 2, (3,), 0), [[0, 1, 0], [1, 0, 1]])
