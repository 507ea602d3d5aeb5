import itertools

import numpy as np
import pytest
from scipy import linalg

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.mcmc.metric import Metric, with_structure
from fastinfer.inference.mcmc.metric_fit import Misfit, Window, fit_scale, fit_stretches
from fastinfer.inference.mcmc.warmup import windows
from tests.inference.mcmc import models


def covariance_of(metric):
    root = metric.steps(np.eye(len(metric.scale)))
    return root.T @ root


def random_covariance(rng, dim):
    root = rng.normal(size=(dim, dim)) * np.geomspace(0.01, 100, dim)[:, None]
    return root @ root.T


def test_a_few_draws_with_gradients_give_a_normals_covariance():
    rng = np.random.default_rng(0)
    covariance = random_covariance(rng, 6)
    points = rng.normal(size=(15, 6)) @ np.linalg.cholesky(covariance).T * 0.1 + 5
    window = Window.centred(points, -np.linalg.solve(covariance, points.T).T)
    scale = fit_scale(window, Metric.diagonal(np.ones(6)))
    metric = fit_stretches(scale, window.rows(slice(10)), window.rows(slice(10, None))).dense()
    np.testing.assert_allclose(linalg.eigvalsh(covariance_of(metric), covariance), 1, atol=0.01)
    np.testing.assert_allclose(metric.factor @ metric.factor.T, covariance_of(metric), rtol=1e-8)
    assert Misfit.of(metric, window).divergence < 1e-3


@pytest.mark.parametrize(
    ("stretch", "gradient_seconds", "kind"),
    [
        (np.ones(100), 1e-6, "diagonal"),
        (np.geomspace(0.9, 1.1, 100), 1e-7, "diagonal"),
        (np.geomspace(0.9, 1.1, 100), 1e-3, "dense"),
        (np.r_[50, 0.1, np.ones(98)], 1e-6, "low_rank"),
        (np.geomspace(0.1, 10, 100), 1e-7, "dense"),
    ],
)
def test_the_structure_weighs_steps_saved_against_their_cost(stretch, gradient_seconds, kind):
    full = Metric(np.ones(100), np.eye(100), stretch)
    assert with_structure(full, "auto", gradient_seconds).kind == kind


@pytest.mark.parametrize("total", [0, 1, 9, 10, 26, 900, 12345])
def test_windows_cover_the_warmup_once(total):
    found = itertools.starmap(range, windows(total, 10, 2.5))
    assert list(itertools.chain(*found)) == list(range(total))


@pytest.mark.parametrize("warmup", [0, 1, 2, 7, 30, 101, 2503])
def test_any_length_of_warmup_runs(warmup):
    m = models.correlated_normal(0.001 * np.eye(3) + 0.999)
    post = fi.sample(m, 1000, warmup, rng=0, check=False)
    assert {chain.metric.kind for chain in post.chains} == {"dense"}
    models.assert_moments(post, "x", 0, 1)


def test_ill_conditioning_costs_no_extra_steps():
    covariance = random_covariance(np.random.default_rng(1), 12)
    post = fi.sample(models.correlated_normal(covariance, mean=50), rng=0)
    models.assert_moments(post, "x", 50, covariance.diagonal() ** 0.5)
    assert post.sample_stats["n_steps"].mean() < 8


def test_correlations_are_learnt_from_draws_where_there_is_no_peak():
    rng, m = np.random.default_rng(2), fi.Model()
    year, group = 2000 + rng.normal(size=400), np.arange(400) % 10
    spread, line = m.param("spread", dist.HalfNormal(1)), m.param("line", shape=2)
    offset = m.param("offset", dist.Normal(0, spread), shape=10)
    y = 0.5 * year + rng.normal(size=10)[group] + rng.normal(size=400)
    m.observe("y", dist.Normal(line[0] + line[1] * year + offset[group], 1), y)
    post = fi.sample(m, rng=0)
    assert post.sample_stats["n_steps"].mean() < 16


def test_many_unknowns_with_one_wide_direction_get_a_low_rank_metric():
    m = fi.Model()
    x = m.param("x", dist.Normal(m.param("mu", dist.Normal(0, 3)), 1), shape=300)
    post = fi.sample(m, 500, rng=0, check=False)
    assert {chain.metric.kind for chain in post.chains} == {"low_rank"}
    models.assert_moments(post, x[0], 0, 10**0.5)
    assert post.diagnostics("mu").ess_bulk > 1000


@pytest.mark.parametrize("dim", [3, 40])
def test_units_do_not_matter(dim):
    sd = np.geomspace(1e-6, 1e6, dim)
    m = fi.Model.from_callable(lambda x: (-np.sum((x / sd) ** 2) / 2, -x / sd**2), np.zeros(dim))
    post = fi.sample(m, 300, 500, 1, rng=0, check=False)
    models.assert_moments(post, "x", 0, sd, errors=5)
    assert post.sample_stats["n_steps"].mean() < 16


@pytest.mark.parametrize("target", [0.6, 0.8, 0.95, 0.99])
def test_the_step_size_meets_the_target_acceptance(target):
    post = fi.sample(models.normal(10), target_accept=target, rng=0, check=False)
    assert 1 - post.sample_stats["acceptance_rate"].mean() == pytest.approx(1 - target, rel=0.25)


def test_chains_start_dispersed_around_the_mode():
    m = models.correlated_normal(1e-4 * np.eye(2), mean=1000)
    first = fi.sample(m, 1, 0, 100, max_depth=1, rng=0, check=False).draws("x")
    assert np.abs(first - 1000).max() < 0.1
    assert first.std() > 0.01


def test_a_mode_without_mass_traps_no_chain():
    m = fi.Model.from_function(lambda x: np.logaddexp(-8 * (x - 3) ** 2, -30 - 8 * (x + 3) ** 2), 0)
    models.assert_moments(fi.sample(m, rng=0), "x", 3, 0.25)


def test_no_chain_starts_at_an_astronomical_rate():
    rng, m = np.random.default_rng(3), fi.Model()
    age, group = rng.normal(50, 10, 300), np.arange(300) % 30
    line, spread = m.param("line", dist.Normal(0, 5), shape=2), m.param("s", dist.HalfNormal(1))
    offset = m.param("offset", dist.Normal(0, spread), shape=30)
    counts = rng.poisson(np.exp(0.03 * age + 0.5 * rng.normal(size=30)[group]))
    m.observe("y", dist.Poisson(log_rate=line[0] + line[1] * age + offset[group]), counts)
    assert fi.sample(m, rng=0).mean(line[1]) == pytest.approx(0.03, abs=0.01)


def test_the_automatic_target_rises_only_where_steps_are_unstable():
    def targets(m, **options):
        return [c.target_accept for c in fi.sample(m, 1, rng=0, check=False, **options).chains]

    assert targets(models.normal(10)) == [0.8] * 4
    assert np.median(targets(models.schools())) > 0.8
    assert targets(models.schools(), target_accept=0.8) == [0.8] * 4


def test_a_curved_posterior_is_thinned_unless_told_otherwise():
    banana = fi.Model.from_function(
        lambda x: -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2, [0, 0]
    )
    post = fi.sample(banana, rng=0, check=False)
    assert max(chain.thin for chain in post.chains) > 1
    models.assert_moments(post, "x", [0, 1], [1, 1.5])
    assert {chain.thin for chain in fi.sample(banana, 1, thin=1, check=False).chains} == {1}


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("origin", "unit"), [(1e3, 1.0), (1e6, 1e4), (1e-5, 1e-6)])
def test_a_hierarchical_model_with_flat_priors_finds_data_in_any_units(centred, origin, unit):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    standard = 0.7 * rng.normal(size=20)[group] + rng.normal(size=200)
    m = fi.Model()
    mu, tau, sigma = m.param("mu"), m.param("tau", lower=0), m.param("sigma", lower=0)
    u = m.param("u", dist.Normal(mu, tau) if centred else dist.Normal(0, 1), shape=20)
    level = u if centred else mu + tau * u
    m.observe("y", dist.Normal(level[group], sigma), origin + unit * standard)
    post = fi.sample(m, rng=0, warn=False)
    within = standard.reshape(20, 10).var(axis=1, ddof=1).mean() ** 0.5
    assert post.check.r_hat < 1.02
    assert (post.mean("mu") - origin) / unit == pytest.approx(standard.mean(), abs=0.03)
    assert post.mean("sigma") / unit == pytest.approx(within, rel=0.02)


def test_units_are_found_through_log_scales_and_beside_degrees_of_freedom():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(15), 12)
    y = 1e4 * (100 + rng.normal(size=15)[group] + 0.3 * rng.standard_t(8, size=180))
    m = fi.Model()
    tau, sigma = (np.exp(m.param(name, dist.Normal(0, 10))) for name in ("log_tau", "log_sigma"))
    u = m.param("u", dist.Normal(m.param("mu"), tau), shape=15)
    m.observe("y", dist.StudentT(m.param("df", dist.Gamma(2, 0.1)), u[group], sigma), y)
    assert fi.sample(m, rng=0).mean(sigma) == pytest.approx(3000, rel=0.2)
