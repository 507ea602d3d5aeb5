import numpy as np
import pytest

import fastinfer as fi
from fastinfer import dist
from tests.inference.mcmc import models


def failed(m, *arguments, **options):
    with pytest.warns(fi.InferenceWarning, match="failed its check") as caught:
        post = fi.sample(m, *arguments, **{"rng": 0} | options)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert post.check.passed is False
    return post, "\n".join(post.check.reasons)


def test_the_figures_are_arvizs():
    az = pytest.importorskip("arviz")
    post = fi.sample(models.schools(), rng=0, warn=False)
    data, names = post.to_arviz(), ["mu", "tau", "z"]
    r_hat, bulk = az.rhat(data, var_names=names), az.ess(data, var_names=names)
    assert post.check.r_hat == pytest.approx(max(r_hat[name].max().item() for name in names))
    assert post.check.ess_bulk == pytest.approx(min(bulk[name].min().item() for name in names))
    energy = post.sample_stats["energy"]
    assert post.check.e_bfmi == pytest.approx(np.min(az.bfmi(energy)))
    assert post.check.divergences == data["sample_stats"]["diverging"].sum()


def test_a_short_run_names_the_unknowns_and_a_length_that_passes():
    _, reasons = failed(models.normal(5), 50)
    assert "x[" in reasons
    assert "and 2 more" in reasons
    assert fi.sample(models.normal(5), 3 * int(reasons.rpartition("draws=")[2]), rng=0).check.passed


def test_a_funnel_fails_and_names_its_neck():
    _, reasons = failed(models.schools(centred=True), target_accept=0.8)
    assert "tau is low" in reasons
    assert "non-centred" in reasons


def test_thinning_hides_no_divergence():
    m = models.schools(centred=True)
    every, thinned = (failed(m, 1000 // n, thin=n, target_accept=0.8)[0] for n in (1, 10))
    assert thinned.check.divergences == every.check.divergences > 0


@pytest.mark.parametrize("start", [0.0, 3.0, -10.0])
def test_two_modes_fail_the_check(start):
    post, reasons = failed(models.two_modes(start))
    assert post.check.r_hat > 1.5
    assert "modes" in reasons


@pytest.mark.parametrize("bounds", [{}, {"lower": 0}])
def test_an_improper_posterior_fails_the_check(bounds):
    m = models.normal(1)
    m.param("loose", **bounds)
    assert "loose" in failed(m, 200, 200)[1]


def test_draws_that_overflow_are_summarised_without_numpys_warnings():
    m = fi.Model()
    m.param("loose", lower=0)
    post, _ = failed(m)
    assert not np.isfinite(post.draws("loose")).all()
    with np.errstate(invalid="raise", over="raise"):
        assert "FAILED" in str(post.summary())


def test_chains_that_never_move_fail_the_check():
    m = fi.Model.from_callable(lambda x: 0.0 if x == 1 else -np.inf, 1.0)
    assert "never moved" in failed(m, 20, 0)[1]


def test_trajectories_cut_short_suggest_a_greater_depth():
    m = models.correlated_normal(0.0001 * np.eye(2) + 0.9999)
    post, reasons = failed(m, metric="diagonal", max_depth=2, thin=1)
    assert post.sample_stats["n_steps"].max() == 3
    assert "max_depth=4" in reasons


def test_too_few_draws_fail_the_check():
    assert "too few" in failed(models.normal(), 3)[1]


def test_elements_fixed_by_a_constraint_do_not_fail_the_check():
    m = fi.Model()
    m.param("factor", dist.LKJCholesky(3, 4.0))
    assert fi.sample(m, target_accept=0.95, rng=0).check.passed


def test_the_check_can_wait():
    post = fi.sample(models.normal(), rng=0, check=False)
    assert post.check.passed is None
    assert post.checked().check.passed
