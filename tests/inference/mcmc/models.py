"""Models whose posteriors are known, shared by the sampler's tests."""

import numpy as np

import fastinfer as fi
from fastinfer import dist

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
TAUS = np.geomspace(1e-5, 500, 2000)


def normal(dim=3):
    m = fi.Model()
    m.param("x", dist.Normal(0, 1), shape=dim)
    return m


def correlated_normal(covariance, mean=0.0):
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    start = np.zeros(len(root))
    return fi.Model.from_function(lambda x: -np.sum((root @ (x - mean)) ** 2) / 2, start)


def two_modes(start=0.0):
    return fi.Model.from_function(
        lambda x: np.logaddexp(-8 * (x - 3) ** 2, -8 * (x + 3) ** 2), start
    )


def schools(centred=False):
    m = fi.Model()
    school = m.plate("school", list("ABCDEFGH"))
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    if centred:
        theta = m.param("theta", dist.Normal(mu, tau), shape=school)
    else:
        theta = m.derived("theta", mu + tau * m.param("z", dist.Normal(0, 1), shape=school))
    m.observe("y", dist.Normal(theta, ERRORS), EFFECTS)
    return m


def schools_tau_weights(rows=slice(None)):
    """The joint density of log tau and these effects at `TAUS`, mu and theta integrated out."""
    effects, errors = EFFECTS[rows], ERRORS[rows]
    covariances = (errors**2 + TAUS[:, None] ** 2)[:, None] * np.eye(len(errors)) + 25
    squares = np.linalg.inv(covariances) @ effects @ effects
    likelihood = np.exp(-squares / 2) / np.linalg.det(2 * np.pi * covariances) ** 0.5
    return likelihood * TAUS / (25 + TAUS**2)


def schools_tau_moments():
    weights = schools_tau_weights()
    mean = np.average(TAUS, weights=weights)
    return mean, np.average((TAUS - mean) ** 2, weights=weights) ** 0.5


def schools_leave_one_out():
    evidences = [schools_tau_weights(np.arange(8) != left_out).sum() for left_out in range(8)]
    return np.log(schools_tau_weights().sum() / evidences).sum()


def assert_moments(post, q, mean, sd, errors=4.5):
    found = post.diagnostics(q)
    np.testing.assert_array_less(np.abs(post.mean(q) - mean), errors * found.mcse_mean)
    np.testing.assert_array_less(np.abs(post.sd(q) - sd), errors * found.mcse_sd)
