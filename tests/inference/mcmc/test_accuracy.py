import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist
from tests import reference_posteriors
from tests.inference.mcmc import models


def assert_matches_reference(post, reference):
    for name, expected in reference.items():
        found = post.diagnostics(name)
        assert np.min(found.ess_bulk) >= 400, name
        for moment, error in (("mean", "mcse_mean"), ("sd", "mcse_sd")):
            allowed = 5 * np.hypot(getattr(found, error), expected[error])
            miss = np.abs(getattr(post, moment)(name) - expected[moment])
            np.testing.assert_array_less(miss, allowed, err_msg=f"{moment} of {name}")


@pytest.mark.parametrize("name", reference_posteriors.NAMES)
def test_reference_posteriors_at_default_settings(shared_data, name):
    post = fi.sample(reference_posteriors.model(shared_data, name), rng=0, warn=False)
    assert_matches_reference(post, reference_posteriors.reference(shared_data, name))


def test_eight_schools_matches_integration():
    post = fi.sample(models.schools(), 5000, target_accept=0.95, rng=0)
    models.assert_moments(post, "tau", *models.schools_tau_moments())


@pytest.mark.parametrize("metric", ["diagonal", "low_rank", "dense"])
def test_each_metric_gives_the_right_covariance(metric):
    covariance = 0.9 ** np.abs(np.subtract.outer(*[np.arange(5)] * 2))
    m = models.correlated_normal(covariance, mean=3.0)
    post = fi.sample(m, 4000, metric=metric, rng=1)
    assert {chain.metric.kind for chain in post.chains} == {metric}
    models.assert_moments(post, "x", 3, 1)
    models.assert_moments(post, m["x"][0] - m["x"][1], 0, 0.2**0.5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_skewed_and_heavy_tailed_targets_are_unbiased_over_a_million_draws(method):
    m = fi.Model()
    gamma, beta = m.param("gamma", dist.Gamma(2, 3)), m.param("beta", dist.Beta(0.5, 4))
    m.param("t", dist.StudentT(10, 1, 2))
    post = fi.sample(m, 250_000, method=method, rng=2, warn=False)
    models.assert_moments(post, "gamma", 2 / 3, 2**0.5 / 3, errors=4)
    models.assert_moments(post, np.log(gamma), special.digamma(2) - np.log(3), 0.80307787, 4)
    models.assert_moments(post, beta, stats.beta(0.5, 4).mean(), stats.beta(0.5, 4).std(), 4)
    models.assert_moments(post, "t", 1, 2 * 1.25**0.5, errors=4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "accept"), [("diagonal", 0.6), ("diagonal", 0.9), ("dense", 0.8)]
)
@pytest.mark.parametrize("dim", [1, 2, 10])
def test_normal_targets_are_unbiased_over_a_million_draws(dim, metric, accept):
    m = models.correlated_normal(0.9 ** np.abs(np.subtract.outer(*[np.arange(dim)] * 2)))
    post = fi.sample(m, 250_000, metric=metric, target_accept=accept, rng=3, check=False)
    models.assert_moments(post, "x", 0, 1, errors=4)
    tail = stats.norm.sf(2.5)
    models.assert_moments(post, m["x"][0] > 2.5, tail, (tail * (1 - tail)) ** 0.5, errors=4)


@pytest.mark.slow
def test_simulation_based_calibration_of_a_hierarchical_model():
    rng, groups = np.random.default_rng(4), np.repeat(np.arange(6), 4)
    m = fi.Model()
    mu, tau = m.param("mu", dist.Normal(0, 2)), m.param("tau", dist.HalfNormal(1))
    sigma, z = m.param("sigma", dist.Gamma(8, 4)), m.param("z", dist.Normal(0, 1), shape=6)
    m.observe("y", dist.Normal(m.derived("theta", mu + tau * z)[groups], sigma), np.zeros(24))
    ranks = []
    for _ in range(600):
        truth = {"mu": 2 * rng.normal(), "tau": abs(rng.normal()), "sigma": rng.gamma(8, 1 / 4)}
        truth["theta"] = rng.normal(truth["mu"], truth["tau"], 6)
        data = m.with_data(y=rng.normal(truth["theta"][groups], truth["sigma"]))
        post = fi.sample(data, 99, 500, 1, thin=10, rng=rng, check=False)
        ranks.append(np.hstack([(post.draws(q)[0] < truth[q]).sum(axis=0) for q in truth]))
    counts = np.array([np.bincount(column // 5, minlength=20) for column in np.transpose(ranks)])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 0.01 / len(counts)


@pytest.mark.slow
@pytest.mark.parametrize(("draws", "accept"), [(1000, None), (1000, 0.99), (10_000, 0.99)])
def test_centred_eight_schools_is_right_or_fails_its_check(draws, accept):
    m, (mean, sd) = models.schools(centred=True), models.schools_tau_moments()
    for seed in range(20_000 // draws):
        post = fi.sample(m, draws, target_accept=accept, rng=seed, warn=False)
        is_right = abs(post.mean("tau") - mean) < 0.15 * sd and abs(post.sd("tau") / sd - 1) < 0.15
        assert is_right or not post.check.passed
