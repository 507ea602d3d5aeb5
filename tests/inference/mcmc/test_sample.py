import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastinfer as fi
from fastinfer import dist
from tests.inference.mcmc import models


def quick(m, *arguments, **options):
    return fi.sample(m, *arguments, **{"rng": 0, "check": False} | options)


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    m = models.schools()
    alone = quick(m, 200, threads=1).draws("theta")
    assert alone.shape == (4, 200, 8)
    assert_array_equal(quick(m, 200, threads=3).draws("theta"), alone)
    assert not np.isin(quick(m, 200, rng=1).draws("theta"), alone).any()
    assert not np.isin(alone[0], alone[1:]).any()


def test_chains_in_other_processes_give_the_same_draws():
    m = models.schools()
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        remote = quick(m, 100, executor=pool).extend(50, executor=pool, warn=False)
    assert_array_equal(remote.points, quick(m, 150).points)


def test_a_pickled_run_extends_as_if_it_had_been_longer():
    m = models.schools()
    short, long = quick(m, 100), quick(m, 300)
    for source in (short, short, pickle.loads(pickle.dumps(short))):
        extended = source.extend(200, warn=False)
        assert_array_equal(extended.draws("tau"), long.draws("tau"))
        assert_array_equal(extended.sample_stats["energy"], long.sample_stats["energy"])
    assert short.draws("tau").shape == (4, 100)


def test_a_rerun_with_smaller_steps_removes_divergences():
    loose = fi.sample(models.schools(), target_accept=0.5, rng=0, warn=False)
    tight = loose.rerun(2000, target_accept=0.99)
    assert loose.check.divergences > 10
    assert tight.check.passed
    assert tight.draws("tau").shape == (4, 2000)


def test_thinning_keeps_every_nth_draw():
    m = models.schools()
    assert_array_equal(quick(m, 50, thin=3).points, quick(m, 150).points[:, 2::3])


def test_the_recorded_density_is_that_of_the_draw():
    m = models.schools()
    post = quick(m, 50)
    np.testing.assert_allclose(post.sample_stats["lp"], m.compile().logp(post.points))


def test_init_sets_where_each_chain_starts():
    post = quick(models.two_modes(), 20, 50, 3, init=[{"x": 2}, {"x": -2}, {"x": -4}])
    assert np.sign(post.draws("x").mean(axis=1)).tolist() == [1, -1, -1]


def test_a_callable_without_a_gradient_is_sampled_by_metropolis():
    covariance = np.array([[1e-4, 0.99], [0.99, 1e4]])
    precision = np.linalg.inv(covariance)
    m = fi.Model.from_callable(lambda x: -x @ precision @ x / 2, [0.0, 50.0])
    post = fi.sample(m, warmup=300, rng=0)
    assert post.method == "metropolis"
    models.assert_moments(post, "x", 0, [1e-2, 1e2])
    with pytest.raises(fi.ModelError, match="gradient"):
        fi.sample(m, method="nuts")


def test_metropolis_learns_scales_and_walls_without_a_peak():
    rates = np.array([1e-3, 1.0, 1e3])
    m = fi.Model.from_function(lambda x: np.where(x > 0, -rates * x, -np.inf).sum(), np.ones(3))
    models.assert_moments(fi.sample(m, 5000, method="metropolis", rng=0), "x", 1 / rates, 1 / rates)


def test_an_error_in_the_callable_reaches_the_caller():
    calls = iter(range(500))
    m = fi.Model.from_callable(lambda x: (-x * x / 2 + 0 / (499 - next(calls)), -x), 0.0)
    with pytest.raises(ZeroDivisionError):
        quick(m)


def test_a_start_without_finite_density_names_the_term():
    m = fi.Model()
    x = m.param("x", dist.Normal(0, 1))
    m.factor("impossible", np.log(-1 - x**2))
    with pytest.raises(fi.InferenceError, match="impossible"):
        fi.sample(m)


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(fi.LimitError, match="thin="):
        fi.sample(models.normal(1000), 10**10)
    with pytest.raises(fi.LimitError, match="memory"):
        quick(models.normal(), 10).extend(10**13)


@pytest.mark.parametrize(
    "option",
    [
        {"draws": 0},
        {"warmup": -1},
        {"chains": 1.5},
        {"thin": 0},
        {"target_accept": 1},
        {"max_depth": 31},
        {"metric": "full"},
        {"method": "hmc"},
        {"threads": 0},
        {"rng": "seed"},
        {"init": [1, 2]},
        {"init": [{"x": 0}]},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(option):
    with pytest.raises(fi.FastinferError, match=next(iter(option))):
        fi.sample(models.normal(), **option)


def test_a_misspelt_init_is_refused():
    with pytest.raises(fi.UnknownNameError, match="tau"):
        fi.sample(models.schools(), init={"taus": 1})


@pytest.mark.parametrize(("warmup", "thin"), [(100, 1000), (10**9, 1)])
def test_ctrl_c_stops_the_run_and_keeps_the_draws_so_far(warmup, thin):
    m = models.schools()
    first = quick(m, 2, 100, 2, thin=1000)
    main = threading.main_thread().ident
    threading.Timer(1.0, signal.pthread_kill, [main, signal.SIGINT]).start()
    began = time.process_time()
    with pytest.raises(KeyboardInterrupt) as caught:
        quick(m, 100_000, warmup, 2, thin=thin, threads=2)
    assert time.process_time() - began < 10  # The whole run would take many minutes.
    partial = caught.value.posterior
    if warmup > 100:
        assert partial is None
    else:
        # A chain that the scheduler held far behind the other is left out, to keep more draws.
        starts = partial.points[:, :2].tolist()
        assert starts in (
            first.points.tolist(),
            first.points[:1].tolist(),
            first.points[1:].tolist(),
        )
        assert np.isfinite(partial.extend(2, warn=False).mean("theta")).all()


@pytest.mark.parametrize("warmup", [1000, 5003])
def test_the_progress_bar_counts_every_iteration(capsys, warmup):
    quick(models.normal(), 100, warmup, 2, progress=True)
    assert f"{2 * (warmup + 100)}/{2 * (warmup + 100)}" in capsys.readouterr().err


def test_arviz_can_summarise_and_cross_validate():
    az = pytest.importorskip("arviz")
    post = fi.sample(models.schools(), target_accept=0.95, rng=0)
    data = post.to_arviz()
    summary = az.summary(data, var_names=["theta"], kind="stats", round_to="none")
    assert float(summary.loc["theta[C]", "mean"]) == pytest.approx(post.mean("theta[C]"))
    loo = az.loo(data)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(
        models.schools_leave_one_out(), abs=0.2
    )
    assert data["sample_stats"]["diverging"].dtype == bool


def test_the_summary_has_diagnostics():
    text = str(fi.sample(models.normal(), rng=0).summary())
    assert all(word in text for word in ("mcse_mean", "ess_bulk", "r_hat", "check passed"))


@pytest.mark.parametrize(("kind", "panels"), [("trace", 4), ("density", 2), ("pair", 1)])
def test_plots_show_the_chosen_quantities(kind, panels):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    post = quick(models.schools(centred=True), 100)
    figure = post.plot(["tau", "theta[B]"], kind=kind)
    assert len(figure.axes) == panels
    assert figure.axes[0].get_xlabel() == "tau"
    assert len(figure.axes[0].lines) == (2 if kind == "pair" else 4)
    pyplot.close(figure)
