"""Designs that are nearly collinear, and models too large for a Hessian."""

import pickle

import numpy as np
import pytest

import fastinfer as fi
from fastinfer import dist
from tests import likelihood_models as models
from tests.likelihood_models import regression, with_intercept

EPOCH = 1.7e9


def student(m, predictor):
    return dist.StudentT(4, predictor, m.param("sigma", lower=0))


def laplace(m, predictor):
    return dist.Laplace(predictor, m.param("sigma", lower=0))


@pytest.mark.parametrize("origin", [1e5, EPOCH, 1e3 * EPOCH])
@pytest.mark.parametrize("family", [models.normal, models.logistic, models.poisson, student])
def test_a_timestamp_gives_the_fit_of_the_time_since_the_start(family, origin):
    rng = np.random.default_rng(0)
    t, z = rng.integers(0, 60, 200), rng.normal(size=200)
    y = rng.poisson(np.exp(t / 40 + z / 3 - 1))
    y = y > 0 if family is models.logistic else y
    since = fi.mle(regression(family, with_intercept(t, z), y))
    fit = fi.mle(regression(family, with_intercept(origin + t, z), y))
    beta = since.model["beta"]
    same = [beta[0] - origin * beta[1], beta[1], beta[2]]
    assert fit.check.passed
    assert fit.loglik == pytest.approx(since.loglik, abs=1e-6)
    for label, quantity in zip(fit.names, same, strict=False):
        assert fit.predict(label) == pytest.approx(since.predict(quantity), rel=1e-5)
        assert fit.profile_interval(label) == pytest.approx(since.profile_interval(quantity), 1e-4)
    assert fit.sandwich().se["beta[1]"] == pytest.approx(since.sandwich().se["beta[1]"], rel=1e-5)


@pytest.mark.parametrize("lower", [None, 0])
@pytest.mark.parametrize("family", [models.normal, laplace])
def test_a_timestamp_in_a_written_predictor(family, lower):
    t = np.arange(41.0)
    y = 3 + t / 10 + np.random.default_rng(1).normal(size=41)
    fits = []
    for origin in (0, EPOCH):
        m = fi.Model()
        b, a = m.param("b", lower=lower), m.param("a")
        m.observe("y", family(m, m.derived("mean", a + b * m.data("t", origin + t))), y)
        fit = pickle.loads(pickle.dumps(fi.mle(m, start={"b": 0.5})))
        fits.append([*fit.predict("b"), *np.ravel(fit.predict("mean", {"t": [origin + 50]}))])
    np.testing.assert_allclose(fits[1], fits[0], rtol=1e-5 if family is models.normal else 0.05)


def test_a_timestamp_added_to_a_nonlinear_term():
    rng = np.random.default_rng(5)
    t, x = np.arange(60.0), rng.uniform(0, 5, 60)
    y = 4 * np.exp(-x) + 1 - t / 30 + rng.normal(size=60) / 10
    fits = []
    for origin in (0, EPOCH):
        m = fi.Model()
        decay = m.param("size") * np.exp(-m.param("rate", lower=0) * x)
        m.observe("y", models.normal(m, decay + m.param("a") - m.param("b") * (origin + t)), y)
        fit = fi.mle(m)
        fits.append([*fit.predict("b"), *fit.predict("rate"), fit.loglik])
    np.testing.assert_allclose(fits[1], fits[0], rtol=1e-6)


def test_powers_of_a_year():
    year = np.arange(1990.0, 2025)
    y = np.sin(year / 5) + np.random.default_rng(2).normal(size=35) / 10
    fit = fi.mle(regression(models.normal, np.vander(year, 4), y))
    expected, covariance = np.polyfit(year - 2007, y, 3, cov="unscaled")
    error = np.sqrt(covariance[0, 0]) * fit.estimate["sigma"]
    assert fit.predict("beta[0]") == pytest.approx((expected[0], error), rel=1e-6)


def test_faults_beside_a_timestamp_are_still_named():
    rng = np.random.default_rng(3)
    t, z, y = EPOCH + rng.integers(0, 60, 80), rng.normal(size=80), rng.poisson(2, 80)
    with pytest.warns(fi.InferenceWarning):
        twice = fi.mle(regression(models.poisson, with_intercept(z, t, 3 * z), y))
    assert twice.check.unidentified == ("beta[1]", "beta[3]")
    with pytest.warns(fi.InferenceWarning):
        empty = fi.mle(regression(models.poisson, with_intercept(t, y == 0), y))
    assert (empty.check.infinite, empty.check.unidentified) == (("beta[2]",), ())


def many_groups(family, y, x, **bounds):
    m = fi.Model()
    effect = m.param("effect", shape=len(y), **bounds)
    m.observe("y", family(effect[:, None], m.param("slope") * x), y)
    return m


@pytest.mark.parametrize("empty", [0, 1, 40])
@pytest.mark.parametrize("bounded", [False, True])
def test_separation_among_thousands_of_unknowns(empty, bounded):
    rng = np.random.default_rng(empty)
    x = rng.normal(size=(3100, 4)) * 1e3
    y = rng.poisson(np.exp(rng.normal(size=(3100, 1)) + x / 2e3))
    y[y.sum(axis=1) == 0, 0] = 1
    y[:empty] = 0
    if bounded:
        m = many_groups(lambda a, b: dist.Poisson(a * np.exp(b)), y, x, lower=0)
    else:
        m = many_groups(lambda a, b: dist.Poisson(log_rate=a + b), y, x)
    if not empty:
        assert fi.mle(m).check.passed is None
        return
    with pytest.warns(fi.InferenceWarning, match=r"effect\[0\] = (0|-inf)"):
        fit = fi.mle(m)
    named = fit.check.on_bound if bounded else fit.check.infinite
    assert named == tuple(f"effect[{group}]" for group in range(empty))
    rates = y.sum(axis=1) / np.exp(fit.estimate["slope"] * x).sum(axis=1)
    effect = fit.estimate["effect"]
    np.testing.assert_allclose(effect if bounded else np.exp(effect), rates, rtol=1e-4)


def test_complete_separation_by_thousands_of_columns():
    rng = np.random.default_rng(0)
    m = regression(models.logistic, rng.normal(size=(30, 3100)), rng.random(30) < 0.5)
    with pytest.warns(fi.InferenceWarning, match="infinite"):
        assert fi.mle(m).loglik == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("spread", [1.0, 1e10])
def test_a_posterior_mode_with_a_timestamp_and_a_variance_on_its_bound(spread):
    t = np.arange(30.0)
    y = t / 10 + np.random.default_rng(4).normal(size=30) / 10
    m = fi.Model()
    a, b, extra = m.param("a", dist.Normal(0, spread)), m.param("b"), m.param("extra", lower=0)
    m.observe("y", dist.Normal(a + b * (EPOCH + t), np.sqrt(1 + extra)), y)
    with pytest.warns(fi.InferenceWarning, match="extra = 0"):
        fit = fi.posterior_mode(m)
    rows = np.vstack([with_intercept(t), np.array([1, -EPOCH]) / spread])
    expected = np.linalg.pinv(rows)[1]
    assert fit.predict("b") == pytest.approx((expected[:-1] @ y, np.linalg.norm(expected)), 1e-4)
