"""Estimates that are infinite, on a bound, unidentified or at a corner."""

import warnings

import numpy as np
import pytest
from scipy import optimize, stats

import fastinfer as fi
from fastinfer import dist
from tests import likelihood_models as models
from tests.likelihood_models import regression, with_intercept

FALL = stats.chi2.ppf(0.95, 1) / 2


def failed_fit(model, match, **options):
    with pytest.warns(fi.InferenceWarning, match=match) as caught:
        fit = fi.mle(model, **options)
    assert len(caught) == 1
    assert fit.check.passed is False
    return fit


@pytest.mark.parametrize("method", ["newton", "lbfgs", "hill_climbing"])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_quasi_separation(unit, method):
    x, y = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1]) * unit, [0, 1, 0, 1, 1, 0, 1, 1, 1]
    m = regression(models.logistic, with_intercept(x), y)
    fit = failed_fit(m, r"infinite \(beta\[1\] = \+inf\)", method=method)
    assert fit.check.infinite == ("beta[1]",)
    np.testing.assert_allclose(fit.estimate["beta"], [0, np.inf], atol=1e-7)
    np.testing.assert_allclose(fit.se["beta"], [np.sqrt(2 / 3), np.inf], rtol=1e-6)
    assert fit.loglik == pytest.approx(-4.1588830833596715, abs=1e-9)
    lower, upper = fit.profile_interval("beta[1]")
    assert (lower * unit, upper) == pytest.approx((-0.3269778643162844, np.inf))


def test_a_finite_combination_of_infinite_estimates_keeps_its_error():
    x, y = np.array([1, 1, 1, 1, 1, 1, 2, 2, 2]), [0, 1, 0, 1, 1, 1, 1, 1, 1]
    fit = failed_fit(regression(models.logistic, with_intercept(x), y), "infinite")
    beta = fit.model["beta"]
    np.testing.assert_array_equal(fit.estimate["beta"], [-np.inf, np.inf])
    assert fit.predict(beta[0] + beta[1]) == pytest.approx((np.log(2), np.sqrt(3 / 4)), rel=1e-5)
    assert fit.estimate[fi.math.expit(beta[0] + 2 * beta[1])] == 1


def test_complete_separation():
    x = np.array([-2.0, -1, -0.5, 1, 2, 3])
    fit = failed_fit(regression(models.logistic, with_intercept(x), x > 0), r"beta\[1\] = \+inf")
    assert fit.loglik == pytest.approx(0, abs=1e-9)
    lower, upper = fit.profile_interval("beta[1]")
    best = optimize.minimize_scalar(lambda a: np.logaddexp(0, -np.sign(x) * (a + lower * x)).sum())
    assert (best.fun, upper) == pytest.approx((FALL, np.inf))


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_mean_on_its_bound(unit):
    m = fi.Model()
    m.observe(
        "x",
        dist.Normal(m.param("mu", lower=0), unit),
        np.array([-0.9, 0.4, -1.3, 0.2, -0.4]) * unit,
    )
    fit = failed_fit(m, r"boundary \(mu = 0\)")
    assert fit.estimate["mu"] == 0
    assert np.isnan(fit.se["mu"])
    one_sd = stats.norm.cdf(1) - stats.norm.cdf(-1)
    assert fit.profile_interval("mu", one_sd) == pytest.approx((0, 0.2 * unit))
    assert fit.summary()["mu", "2.5%"] == 0


def test_an_unknown_leaves_its_bound_when_another_is_profiled():
    m = fi.Model()
    a, b = m.param("a"), m.param("b", lower=0)
    m.observe("y", dist.Normal(np.stack([a, a + b]), 1), [1.0, 0.8])
    fit = failed_fit(m, "b = 0")

    def profile(value):
        return -((1 - value) ** 2 + min(0.8 - value, 0) ** 2) / 2 - profile_top + FALL

    profile_top = -0.01
    expected = optimize.brentq(profile, -5, 0.9), optimize.brentq(profile, 0.9, 5)
    assert fit.profile_interval("a") == pytest.approx(expected)
    assert fit.profile_interval(a + b) == pytest.approx(1.8 - np.array(expected[::-1]), rel=1e-6)
    assert fit.se["a"] == pytest.approx(np.sqrt(0.5))


def test_no_successes():
    m = fi.Model()
    m.observe("y", dist.Binomial(20, m.param("p", lower=0, upper=1)), 0)
    fit = failed_fit(m, "p = 0")
    assert fit.profile_interval("p") == pytest.approx((0, 1 - np.exp(-FALL / 20)))


def test_all_successes():
    m = fi.Model()
    m.observe("y", dist.Binomial(20, m.param("p", lower=0, upper=1)), 20)
    fit = failed_fit(m, "p = 1")
    assert fit.profile_interval("p") == pytest.approx((np.exp(-FALL / 20), 1))


def test_a_variance_component_of_zero():
    y, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    m = fi.Model()
    mu, tau = m.param("mu"), m.param("tau", lower=0)
    m.observe("y", dist.Normal(mu, np.sqrt(errors**2 + tau**2)), y)
    fit = failed_fit(m, "tau = 0")
    assert fit.estimate["mu"] == pytest.approx(np.average(y, weights=errors**-2.0))
    lower, upper = fit.profile_interval("tau")
    sds = np.hypot(errors, upper)
    height = stats.norm.logpdf(y, np.average(y, weights=sds**-2), sds).sum()
    assert (lower, fit.loglik - height) == pytest.approx((0, FALL))


def test_an_interior_estimate_whose_interval_reaches_the_bound():
    m = fi.Model()
    m.observe("x", dist.Normal(m.param("mu", lower=0), 1), [0.5])
    assert fi.mle(m).profile_interval("mu") == pytest.approx((0, 0.5 + np.sqrt(2 * FALL)))


@pytest.mark.parametrize("rows", [30, 3000])
def test_degrees_of_freedom_are_infinite_for_light_tails(rows):
    y = np.random.default_rng(0).uniform(size=rows)
    with pytest.warns(fi.InferenceWarning, match=r"df = \+inf"):
        fit = fi.fit_distribution(dist.StudentT, y)
    assert (fit.estimate["loc"], fit.estimate["scale"]) == pytest.approx(
        (y.mean(), y.std()), rel=1e-5
    )
    assert fit.se["loc"] == pytest.approx(y.std() / rows**0.5, rel=1e-4)
    assert fit.profile_interval("df")[1] == np.inf


def test_dispersion_is_infinite_for_counts_that_vary_too_little():
    y = np.random.default_rng(0).binomial(10, 0.5, size=200)
    with pytest.warns(fi.InferenceWarning, match=r"dispersion = \+inf"):
        fit = fi.fit_distribution(dist.NegativeBinomial, y)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-4)


@pytest.mark.parametrize("family", [models.normal, models.poisson])
def test_collinear_columns_are_named(family):
    rng = np.random.default_rng(0)
    x, z, y = rng.normal(size=50), rng.normal(size=50), rng.poisson(3, size=50)
    m = regression(family, with_intercept(x, z, 1e3 * x + 0.1), y)
    fit = failed_fit(m, r"unidentified: beta\[0\], beta\[1\], beta\[3\]\.")
    reduced = fi.mle(regression(family, with_intercept(x, z), y))
    assert fit.loglik == pytest.approx(reduced.loglik)
    assert fit.predict("beta[2]") == pytest.approx(reduced.predict("beta[2]"))
    assert fit.profile_interval("beta[2]") == pytest.approx(reduced.profile_interval("beta[2]"))
    assert fit.se["beta[1]"] == np.inf
    assert fit.profile_interval("beta[1]") == (-np.inf, np.inf)


def test_only_a_product_is_identified():
    m = fi.Model()
    a, b, _ = m.param("a", lower=0), m.param("b"), m.param("unused")
    m.observe("y", dist.Normal(a * b, 1), [2.0, 3.0, 4.0, 3.0])
    fit = failed_fit(m, "unidentified: a, b, unused")
    assert fit.predict(a * b) == pytest.approx((3, 0.5))


def test_an_exact_fit_has_no_maximum():
    x = np.arange(6.0)
    fit = failed_fit(
        regression(models.normal, with_intercept(x), 1 + 2 * x), "without bound.*sigma"
    )
    np.testing.assert_allclose(fit.estimate["beta"], [1, 2])
    with pytest.raises(fi.InferenceError, match="no maximum"):
        fit.profile_interval("sigma")


def test_running_out_of_iterations_is_reported():
    m = fi.Model.from_function(lambda x: -1e4 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2, [-3, 1])
    failed_fit(m, "limit of iterations", max_iterations=2, starts=1)


@pytest.mark.parametrize(("rows", "columns", "unit"), [(41, 1, 1.0), (200, 4, 1e5), (60, 2, 1e-5)])
def test_least_absolute_deviations_match_a_linear_program(rows, columns, unit):
    rng = np.random.default_rng(rows)
    design = with_intercept(*rng.normal(size=(columns, rows)))
    y = design.sum(axis=1) + rng.laplace(size=rows)
    m = regression(lambda m, mean: dist.Laplace(mean, m.param("b", lower=0)), design, y * unit)
    fit = fi.mle(m)
    dual = optimize.linprog(-y, A_eq=design.T, b_eq=np.zeros(columns + 1), bounds=(-1, 1))
    np.testing.assert_allclose(fit.estimate["beta"] / unit, -dual.eqlin.marginals, atol=1e-5)
    assert fit.errors == "scores"
    asymptotic = -dual.fun / rows * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    np.testing.assert_allclose(fit.se["beta"] / unit, asymptotic, rtol=0.15)


def test_effects_that_vanish_with_their_scale_keep_their_errors():
    y, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    m = fi.Model()
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    m.observe("y", dist.Normal(mu + tau * m.param("z", dist.Normal(0, 1), shape=8), errors), y)
    with pytest.warns(fi.InferenceWarning, match=r"boundary \(tau = 0\)"):
        fit = fi.posterior_mode(m)
    assert fit.check.unidentified == ()
    assert fit.se["mu"] == pytest.approx((1 / 25 + np.sum(errors**-2.0)) ** -0.5)


@pytest.mark.parametrize("seed", range(25))
def test_separation_agrees_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    design = with_intercept(*rng.normal(size=(2, 20)), np.arange(20) < 3)
    y = rng.random(20) < stats.logistic.cdf(design @ rng.normal(0, 2, 4))
    cone = {"A_ub": design * (1 - 2 * y)[:, None], "b_ub": np.zeros(20), "bounds": (-1, 1)}
    endless = [[optimize.linprog(s * e, **cone).fun < -1e-7 for e in np.eye(4)] for s in (1, -1)]
    with warnings.catch_warnings(action="ignore", category=fi.InferenceWarning):
        fit = fi.mle(regression(models.logistic, design * 10.0 ** rng.integers(-5, 6, 4), y))
    assert fit.check.passed == (not np.any(endless))
    np.testing.assert_array_equal(np.isinf(fit.se["beta"]), np.any(endless, axis=0))


def test_rounding_ripples_are_not_a_maximum_of_the_degrees_of_freedom():
    for seed in range(10):
        y = 1e3 + np.random.default_rng(seed).uniform(size=20)
        with pytest.warns(fi.InferenceWarning, match=r"df = \+inf"):
            fi.fit_distribution(dist.StudentT, y)


@pytest.mark.parametrize("family", [dist.Normal, dist.Gamma, dist.Weibull, dist.Uniform])
def test_equal_values_have_no_maximum(family):
    with pytest.warns(fi.InferenceWarning, match="without bound"):
        fi.fit_distribution(family, [2.0, 2.0, 2.0])
