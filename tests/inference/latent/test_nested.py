"""Nested Laplace against posteriors that are known by other means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.latent import nested_laplace

EFFECTS, ERRORS = (
    np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
)


@pytest.mark.parametrize(("spectators", "accuracy"), [(0, 1e-3), (2, 0.04)])
def test_centred_eight_schools(spectators, accuracy):
    m = fi.Model()
    for k in range(spectators):  # They change nothing, but are too many for quadrature.
        m.param(f"spectator{k}", dist.Exponential(1))
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    m.observe("y", dist.Normal(m.latent("theta", dist.Normal(mu, tau), shape=8), ERRORS), EFFECTS)
    post = nested_laplace(m, draws=2000, rng=0)

    mus, log_taus = np.meshgrid(np.linspace(-25, 35, 121), np.linspace(-18, 8, 261))
    taus = np.exp(log_taus)
    heights = stats.norm.pdf(EFFECTS, mus[..., None], np.hypot(taus[..., None], ERRORS)).prod(
        axis=-1
    )
    heights *= stats.norm.pdf(mus, 0, 5) * stats.halfcauchy.pdf(taus, 0, 5) * taus * 0.05
    shrunk = (EFFECTS[0] * taus**2 + mus * ERRORS[0] ** 2) / (taus**2 + ERRORS[0] ** 2)
    assert post.check.passed
    assert post.log_evidence == pytest.approx(
        np.log(heights.sum()), abs=3 * post.log_evidence_error
    )
    assert post.log_evidence_error < accuracy
    assert post.mean("tau") == pytest.approx(np.average(taus, weights=heights), rel=accuracy)
    assert post.mean("theta")[0] == pytest.approx(np.average(shrunk, weights=heights), abs=0.25)
    assert post.draws("theta").shape == (1, 2000, 8)


def test_the_bias_of_laplace_is_corrected():
    successes = np.repeat([0, 1, 2], [12, 6, 12])
    m = fi.Model()
    u = m.latent("u", dist.Normal(0, m.param("sd", dist.HalfNormal(3))), shape=30)
    m.observe("y", dist.Binomial(2, logit=u), successes)
    post = nested_laplace(m, draws=1000, rng=0)

    sds, z = np.linspace(0.01, 14, 700), np.linspace(-8, 8, 801)
    chances = stats.binom.pmf(np.arange(3)[:, None, None], 2, special.expit(sds[:, None] * z))
    chances *= stats.norm.pdf(z) * 0.02
    heights = chances.sum(axis=-1)[successes].prod(axis=0) * stats.halfnorm.pdf(sds, 0, 3)
    last = sds * (chances[2] @ z) / chances[2].sum(axis=-1)
    assert post.check.passed
    assert post.check.laplace_shift > 0.3
    assert post.log_evidence == pytest.approx(np.log(np.trapezoid(heights, sds)), abs=0.03)
    assert post.mean("sd") == pytest.approx(np.average(sds, weights=heights), abs=0.06)
    assert post.mean("u")[18:].mean() == pytest.approx(np.average(last, weights=heights), abs=0.15)


def test_latents_alone_need_no_outer_integral():
    m = fi.Model()
    m.observe("y", dist.Normal(m.latent("u", dist.Normal(0, 1), shape=2), 1), [1.0, 3.0])
    post = nested_laplace(m, draws=1000, rng=0)
    assert post.log_evidence == pytest.approx(stats.norm.logpdf([1, 3], 0, np.sqrt(2)).sum())
    assert_allclose(post.mean("u"), [0.5, 1.5])
    assert_allclose(post.sd("u"), np.sqrt(0.5), rtol=0.08)
    with pytest.raises(fi.UnsupportedError, match="Leave method out"):
        post.mean("u", method="mgf")


def test_an_improper_posterior_fails_the_check():
    m = fi.Model()
    u = m.latent("u", dist.Normal(0, m.param("tau", lower=0)), shape=1)
    m.observe("y", dist.Normal(u, 1), [1.0])
    assert not nested_laplace(m, draws=200, rng=0).check.passed
