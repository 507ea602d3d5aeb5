import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import fastinfer as fi
from fastinfer import cavi, dist

pytestmark = pytest.mark.filterwarnings("ignore::fastinfer.InferenceWarning")


def never_falls(fit):
    return np.diff(fit.elbo_trace).min(initial=0) > -1e-10 * abs(fit.elbo)


def regression_data(rows=40, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 1
    return X, X @ rng.normal(size=columns) + rng.normal(0, 0.7, rows)


def test_normal_elbo_and_evidence_match_their_definitions():
    x = np.random.default_rng(0).normal(2, 3, 12)
    fit = cavi.normal(x, prior_mean=1, prior_count=0.5, precision=dist.Gamma(2, 3))
    mu, tau = np.meshgrid(np.linspace(-15, 20, 900), np.linspace(1e-4, 2, 900))
    joint = stats.gamma.logpdf(tau, 2, scale=1 / 3) + stats.norm.logpdf(mu, 1, (0.5 * tau) ** -0.5)
    joint += sum(stats.norm.logpdf(each, mu, tau**-0.5) for each in x)
    q, cell = fit.mean.logpdf(mu) + fit.precision.logpdf(tau), 35 / 899 * (2 - 1e-4) / 899
    assert fit.elbo == pytest.approx((np.exp(q) * (joint - q)).sum() * cell, abs=1e-6)
    assert fit.log_evidence == pytest.approx(np.log(np.exp(joint).sum() * cell), abs=1e-6)
    assert never_falls(fit)
    # At the optimum the expected precision is exact.
    exact = fit.exact_precision
    assert fit.precision.shape / fit.precision.rate == pytest.approx(exact.shape / exact.rate)


def test_normal_says_when_the_factors_are_too_narrow():
    x = np.random.default_rng(1).normal(size=200)
    with pytest.warns(fi.InferenceWarning, match="sd of the mean"):
        assert not cavi.normal(x[:5]).check.passed
    assert cavi.normal(x).check.passed


def test_known_precisions_give_the_exact_posterior():
    X, y = regression_data()
    fit = cavi.linear_regression(
        X, y, intercept=False, standardize=False, weight_precision=0.5, noise_precision=2
    )
    cov = np.linalg.inv(0.5 * np.eye(3) + 2 * X.T @ X)
    np.testing.assert_allclose(fit.cov, cov)
    np.testing.assert_allclose(fit.mean, 2 * cov @ X.T @ y)
    evidence = stats.multivariate_normal(cov=np.eye(40) / 2 + 2 * X @ X.T).logpdf(y)
    assert (fit.elbo, fit.log_evidence) == pytest.approx((evidence, evidence))
    band = fit.predict(X[:1])
    assert band.upper - band.mean == pytest.approx(1.959964 * np.sqrt(0.5 + X[0] @ cov @ X[0]))


@pytest.mark.parametrize("known", [None, "weight", "noise"])
def test_evidence_matches_direct_integration(known):
    X, y = regression_data(rows=8, columns=2)
    priors = {"weight": dist.Gamma(2, 3), "noise": dist.Gamma(3, 2)}
    grid = np.linspace(-9, 4, 80)
    axes = {
        name: (np.exp(grid), p.pdf(np.exp(grid)) * np.exp(grid) * (grid[1] - grid[0]))
        for name, p in priors.items()
    }
    if known:
        priors[known], axes[known] = 1.5, (np.array([1.5]), np.ones(1))
    cov = (
        X @ X.T / axes["weight"][0][:, None, None, None]
        + np.eye(8) / axes["noise"][0][:, None, None]
    )
    logs = -(np.linalg.slogdet(2 * np.pi * cov)[1] + np.linalg.inv(cov) @ y @ y) / 2
    fit = cavi.linear_regression(
        X,
        y,
        intercept=False,
        standardize=False,
        weight_precision=priors["weight"],
        noise_precision=priors["noise"],
    )
    assert fit.log_evidence == pytest.approx(
        np.log(axes["weight"][1] @ np.exp(logs) @ axes["noise"][1]), abs=1e-6
    )
    assert 0 < fit.log_evidence - fit.elbo < 0.5
    assert never_falls(fit)


def test_an_intercept_is_integrated_under_a_flat_prior():
    X, y = regression_data(rows=8, columns=2)
    options = {"standardize": False, "weight_precision": 0.5, "noise_precision": 2}
    law = stats.multivariate_normal(cov=np.eye(8) / 2 + 2 * X @ X.T)
    evidence = integrate.quad(lambda level: law.pdf(y - level), -40, 40, epsabs=0)[0]
    fit = cavi.linear_regression(X, y, **options)
    design = np.column_stack([np.ones(8), X])
    assert fit.elbo == pytest.approx(np.log(evidence))
    np.testing.assert_allclose(
        fit.cov, np.linalg.inv(np.diag([0, 0.5, 0.5]) + 2 * design.T @ design)
    )


def test_default_priors_do_not_depend_on_units():
    X, y = regression_data()
    units = np.array([1e-6, 1, 1e8])
    plain, scaled = cavi.linear_regression(X, y), cavi.linear_regression(X * units, 1e5 * y + 7)
    np.testing.assert_allclose(scaled.mean[1:] * units / 1e5, plain.mean[1:], rtol=1e-6)


def test_polynomial_coefficients_and_bands_in_awkward_units():
    rng = np.random.default_rng(2)
    x = rng.uniform(1990, 2020, 4000)
    y = 5 + 0.02 * (x - 2000) ** 2 + rng.normal(0, 0.5, len(x))
    fit = cavi.polynomial_regression(x[:1000], y[:1000], 2)
    assert fit.check.passed
    assert (abs(fit.mean - [80005, -80, 0.02]) < 3 * fit.sd).all()
    band = fit.predict(x[1000:], 0.9)
    assert np.mean((band.lower < y[1000:]) & (y[1000:] < band.upper)) == pytest.approx(
        0.9, abs=0.025
    )
    np.testing.assert_allclose(band.mean, np.polyval(fit.mean[::-1], x[1000:]), rtol=1e-8)


def test_degenerate_designs():
    X, y = regression_data(rows=10, columns=30)
    wide = cavi.linear_regression(X, y)
    assert never_falls(wide)
    assert np.isfinite(wide.cov).all()
    exact = cavi.linear_regression(np.column_stack([X[:, 0], np.full(10, 0.1)]), 2 * X[:, 0] + 1)
    np.testing.assert_allclose(exact.mean, [1, 2, 0], atol=1e-6)


def test_frames_name_the_coefficients_and_fits_pickle():
    X, y = regression_data()
    fit = cavi.linear_regression(pd.DataFrame(X, columns=["a", "b", "c"]), pd.Series(y))
    assert pickle.loads(pickle.dumps(fit)).summary()["b", "mean"] == fit.mean[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cavi.normal([]), "not be empty"),
        (lambda: cavi.normal([1, np.nan]), "values must be finite"),
        (lambda: cavi.normal([1, 2], precision=3), "must be a dist.Gamma"),
        (lambda: cavi.linear_regression([1, 2, 3], [1, 2]), "3 rows and y has 2"),
        (lambda: cavi.linear_regression([1, 2], [1, 2], noise_precision=0), "must be positive"),
        (lambda: cavi.linear_regression(*regression_data()).predict([1, 2]), r"\(rows, 3\)"),
        (lambda: cavi.polynomial_regression([1, 2], [1, 2], 10**9), "GiB"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(fi.FastinferError, match=message):
        call()


def test_plots_draw_both_densities_and_both_bands():
    X, y = regression_data(columns=1)
    for fit in (cavi.normal(y), cavi.polynomial_regression(X[:, 0], y, 2)):
        assert len(fit.plot().axes[0].get_legend().texts) == 2
