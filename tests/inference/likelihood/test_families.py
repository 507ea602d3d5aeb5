"""`fit_distribution`, against the slopes and curvatures of scipy's densities."""

import numpy as np
import pytest
from scipy import optimize, stats

import fastinfer as fi
from fastinfer import dist

# Each family with the scipy distribution of its parameters, their true values, and those fixed.
SMOOTH = [
    (dist.Normal, stats.norm, (3, 2), {}),
    (dist.Cauchy, stats.cauchy, (300, 2), {}),
    (dist.Logistic, stats.logistic, (3, 2), {}),
    (dist.Gumbel, stats.gumbel_r, (3e3, 2), {}),
    (dist.StudentT, stats.t, (3, 3, 2), {}),
    (dist.HalfNormal, lambda s: stats.halfnorm(0, s), (2,), {}),
    (dist.HalfCauchy, lambda s: stats.halfcauchy(0, s), (2e-6,), {}),
    (dist.Exponential, lambda rate: stats.expon(0, 1 / rate), (1e7,), {}),
    (dist.LogNormal, lambda loc, s: stats.lognorm(s, 0, np.exp(loc)), (3, 2), {}),
    (dist.Weibull, lambda k, s: stats.weibull_min(k, 0, s), (12, 2e5), {}),
    (dist.Gamma, lambda a, rate: stats.gamma(a, 0, 1 / rate), (0.2, 50), {}),
    (dist.InverseGamma, lambda a, s: stats.invgamma(a, 0, s), (3, 2), {}),
    (dist.ChiSquared, stats.chi2, (4.5,), {}),
    (dist.Beta, stats.beta, (0.7, 20), {}),
    (dist.Poisson, stats.poisson, (3e4,), {}),
    (dist.Bernoulli, stats.bernoulli, (0.3,), {}),
    (dist.Geometric, stats.geom, (0.01,), {}),
    (dist.Binomial, lambda p: stats.binom(12, p), (0.3,), {"n": 12}),
    (dist.BetaBinomial, lambda a, b: stats.betabinom(12, a, b), (2, 3), {"n": 12}),
    (dist.NegativeBinomial, lambda mean, k: stats.nbinom(k, k / (k + mean)), (7, 2), {}),
]


@pytest.mark.parametrize(
    ("family", "law", "truth", "fixed"), SMOOTH, ids=[f[0].__name__ for f in SMOOTH]
)
def test_smooth_families(family, law, truth, fixed):
    values = law(*truth).rvs(200, random_state=np.random.default_rng(0))
    fit = fi.fit_distribution(family, values, **fixed)
    estimates, errors = np.array([fit.predict(name) for name in fit.names]).T

    def loglik(z):
        member = law(*(estimates + errors * z))
        return np.sum(member.logpdf(values) if hasattr(member, "pdf") else member.logpmf(values))

    assert fit.loglik == pytest.approx(loglik(0), abs=1e-7)
    assert fit.distribution.logpdf(values).sum() == pytest.approx(fit.loglik)
    step = 1e-3 * np.eye(len(truth))
    np.testing.assert_allclose([(loglik(e) - loglik(-e)) / 2e-3 for e in step], 0, atol=2e-5)
    bends = [
        [loglik(e + f) - loglik(e - f) - loglik(f - e) + loglik(-e - f) for f in step] for e in step
    ]
    np.testing.assert_allclose(np.linalg.inv(-np.array(bends) / 4e-6).diagonal(), 1, rtol=5e-3)


@pytest.mark.parametrize("count", [51, 50, 5001])
def test_laplace_is_fitted_by_the_median(count):
    values = np.random.default_rng(0).laplace(1000, 3, count)
    fit = fi.fit_distribution(dist.Laplace, values)
    spread = np.abs(values - np.median(values)).mean()
    assert list(fit.estimate.values()) == pytest.approx([np.median(values), spread], rel=1e-7)
    assert fit.se["loc"] == pytest.approx(spread / count**0.5, rel=0.03)
    for end in fit.profile_interval("loc"):
        assert 2 * count * np.log(np.abs(values - end).mean() / spread) == pytest.approx(3.8414588)


def test_the_ends_of_a_support_are_the_extreme_values():
    values = np.array([2.0, 7.0, 3.0, 5.0])
    uniform = fi.fit_distribution(dist.Uniform, values)
    assert dict(uniform.estimate) == {"low": 2, "high": 7}
    assert uniform.profile_interval("high") == pytest.approx((7, 2 + 5 / 0.05 ** (1 / 3)))
    whole = fi.fit_distribution(dist.DiscreteUniform, values)
    assert dict(whole.estimate) == {"low": 2, "high": 7}
    assert whole.loglik == pytest.approx(-4 * np.log(6))
    pareto = fi.fit_distribution(dist.Pareto, values)
    assert dict(pareto.estimate) == pytest.approx(
        {"shape": 4 / np.log(values / 2).sum(), "scale": 2}
    )
    assert pareto.se["shape"] == pytest.approx(pareto.estimate["shape"] / 2)


def test_intervals_for_the_end_of_a_support_invert_its_exact_distribution():
    values = np.array([2.0, 7.0, 3.0, 5.0, 2.5])
    uniform = fi.fit_distribution(dist.Uniform, values, low=0)
    assert uniform.profile_interval("high", 0.9) == pytest.approx((7, 7 / 0.1 ** (1 / 5)))
    # 4 n log(min / scale) / sum(log(x / min)) has the distribution F(2, 8).
    reach = stats.f.ppf(0.95, 2, 8) * np.log(values / 2).sum() / 20
    pareto = fi.fit_distribution(dist.Pareto, values)
    assert pareto.profile_interval("scale") == pytest.approx((2 * np.exp(-reach), 2))


def test_the_end_of_a_support_with_weights_and_censoring():
    values, weights = np.array([1.0, 2.0, 3.0, 6.0, 6.0]), np.array([0, 2, 1, 1, 3])
    censored = np.array([False, False, False, False, True])
    fit = fi.fit_distribution(dist.Pareto, values, weights=weights, right_censored=censored)
    shape = 4 / (weights @ np.log(values / 2))
    assert fit.check.passed
    assert dict(fit.estimate) == pytest.approx({"shape": shape, "scale": 2})
    assert fit.se["shape"] == pytest.approx(shape / 2)


def test_categories_get_their_shares():
    fit = fi.fit_distribution(dist.Categorical, [0, 2, 2, 1, 2, 0, 2, 2])
    np.testing.assert_allclose(fit.estimate["p"], shares := np.array([2, 1, 5]) / 8)
    np.testing.assert_allclose(fit.se["p"] ** 2, shares * (1 - shares) / 8)


def test_censored_values():
    times, censored = np.array([3.0, 5, 8, 9, 12, 12, 12]), np.arange(7) > 3
    fit = fi.fit_distribution(dist.Weibull, times, right_censored=censored)

    def score(k):
        return 1 / k + np.log(times[:4]).mean() - np.average(np.log(times), weights=times**k)

    assert fit.estimate["shape"] == pytest.approx(optimize.brentq(score, 0.1, 10))


def test_a_family_of_ones_own():
    class Rayleigh(dist.Distribution):
        domains = {"scale": dist.POSITIVE}  # noqa: RUF012
        support = dist.POSITIVE

        def log_density(self, x):
            return np.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    assert fi.fit_distribution(Rayleigh, [3e8, 4e8]).estimate["scale"] == pytest.approx(2.5e8)


@pytest.mark.parametrize(
    ("family", "values", "fixed", "message"),
    [
        (dist.Gamma(1, 1), [1.0], {}, "without parameters"),
        (dist.Gamma, [], {}, "empty"),
        (dist.Gamma, [1, np.nan], {}, "NaN|nan"),
        (dist.Gamma, [1, -2], {}, "-2"),
        (dist.Gamma, [1, 2], {"scale": 1}, "parameter of Gamma"),
        (dist.Gamma, [1, 2], {"shape": 1, "rate": 1}, "leave one"),
        (dist.Binomial, [1, 2], {}, "n=10"),
        (dist.DiscreteUniform, [1, 2.5], {}, "whole numbers"),
        (dist.Categorical, [np.nan], {}, "NaN|nan"),
        (dist.Mixture, [1, 2], {}, "fi.mle"),
    ],
)
def test_bad_input_names_its_cause(family, values, fixed, message):
    with pytest.raises(fi.FastinferError, match=message):
        fi.fit_distribution(family, values, **fixed)
