import functools
import itertools
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import fastinfer as fi
from fastinfer import ising
from tests.ising.truth import SMALL, enumerate_spins, grid_matrix, random_couplings

METHODS = ["metropolis", "gibbs", "swendsen_wang", "wolff", "tempering"]
ESTIMATES = [
    "mean_energy",
    "mean_magnetization",
    "abs_magnetization",
    "susceptibility",
    "abs_susceptibility",
    "specific_heat",
    "binder_cumulant",
]
unchecked = pytest.mark.filterwarnings("ignore::fastinfer.InferenceWarning")


@functools.cache
def truth_of(name):
    return enumerate_spins(*SMALL[name][1:])


def torus(side, temperature):
    return ising.grid(np.zeros((side, side)), 1.0, periodic=True, temperature=temperature)


def assert_matches_enumeration(name, method, chains, sweeps):
    run = ising.sample(SMALL[name][0], sweeps, chains=chains, method=method, rng=1)
    truth = truth_of(name)
    for quantity in ESTIMATES:
        value, se = getattr(run, quantity)
        assert abs(value - getattr(truth, quantity)) <= 4.5 * se + 20 / sweeps, quantity
    assert np.abs(run.mean.ravel() - truth.mean).max() <= 5 * run.mean_se.max()
    assert run.mean_se.max() < 10 / np.sqrt(sweeps)
    last = run.model.energy(run.spins) / run.model.size
    np.testing.assert_allclose(
        run.energy[:, -1], last, atol=1e-4 if run.model.dtype == "f" else 1e-9
    )
    np.testing.assert_allclose(run.magnetization.mean(), run.mean.mean(), atol=1e-12)


CASES = [(method, 1) for method in METHODS] + [("metropolis", 5), ("gibbs", 17)]


@pytest.mark.parametrize(("method", "chains"), CASES)
@pytest.mark.parametrize("name", SMALL)
def test_every_sampler_agrees_with_enumeration(name, method, chains):
    assert_matches_enumeration(name, method, chains, 10_000 // chains)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "chains"), CASES)
@pytest.mark.parametrize("name", SMALL)
def test_no_bias_shows_in_a_long_run(name, method, chains):
    assert_matches_enumeration(name, method, chains, 200_000 // chains)


@pytest.mark.parametrize("method", METHODS[:4])
def test_onsager(method):
    with pytest.warns(match="one ordered phase") if method in METHODS[:2] else np.errstate():
        run = ising.sample(torus(65, 2.0), 2000, method=method, rng=0)
    assert abs(run.mean_energy.value + 1.74556457531) < 4 * run.mean_energy.se < 0.01
    assert abs(run.abs_magnetization.value - 0.911319377877) < 4 * run.abs_magnetization.se < 0.01


@unchecked
@pytest.mark.parametrize("method", METHODS)
def test_energy_at_the_critical_point(method):
    sweeps = {"metropolis": 100_000, "gibbs": 100_000, "tempering": 3000}.get(method, 8000)
    value, se = ising.sample(torus(32, 2.269), sweeps, method=method, rng=0).mean_energy
    assert abs(value + 1.4340006223) < 4 * se < 0.05


def test_errors_allow_for_autocorrelation():
    model = ising.grid(np.zeros((4, 4)), 0.3, periodic=True)
    runs = [ising.sample(model, 4000, method="gibbs", rng=seed) for seed in range(40)]
    for quantity in ESTIMATES:
        values, errors = np.transpose([getattr(run, quantity) for run in runs])
        assert 0.7 < values.std() / errors.mean() < 1.4, quantity
    assert 0.7 < np.std([run.mean for run in runs]) / np.mean([run.mean_se for run in runs]) < 1.4


def test_auto_picks_a_method_that_mixes():
    rng = np.random.default_rng(3)
    bonds = random_couplings(rng, (4, 4), scale=3)
    field = rng.normal(0, 0.05, (4, 4))
    cases = {
        "metropolis": (field, 0.2),
        "swendsen_wang": (field, 1.0),
        "tempering": (field, bonds),
    }
    for method, (field, coupling) in cases.items():
        run = ising.sample(ising.grid(field, coupling, periodic=True), 5000, rng=0)
        truth = enumerate_spins(field, grid_matrix((4, 4), coupling, periodic=True))
        assert run.method == method
        np.testing.assert_allclose(run.mean.ravel(), truth.mean, atol=0.1)


def test_a_chain_that_cannot_mix_fails_its_check():
    with pytest.warns(fi.InferenceWarning, match="effective sample size") as caught:
        run = ising.sample(torus(64, 2.269), 300, method="metropolis", rng=0)
    assert (run.check.passed, len(caught)) == (False, 1)


@unchecked
@pytest.mark.parametrize(
    ("field", "sweeps"),
    [(np.zeros((1025, 1024)), 20), (np.random.default_rng(0).normal(size=(600, 512)), 10)],
)
def test_threads_do_not_change_a_chain(field, sweeps):
    model = ising.grid(field, 0.4, periodic=True)
    one, three = (ising.sample(model, 1, sweeps, 1, "gibbs", rng=0, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.spins, three.spins)
    np.testing.assert_array_equal(one.energy, three.energy)
    assert one.energy[0, -1] == pytest.approx(model.energy(one.spins[0]) / model.size)


@unchecked
@pytest.mark.parametrize("method", METHODS)
def test_threads_do_not_change_several_chains(method):
    one, two = (ising.sample(torus(12, 2.5), 200, 20, 20, method, rng=0, threads=n) for n in (1, 2))
    np.testing.assert_array_equal(one.energy, two.energy)
    assert len(np.unique(one.energy, axis=0)) == 20


@unchecked
def test_other_processes_give_the_same_run():
    models = torus(40, 2.5), SMALL["cylinder"][0], SMALL["dense"][0]
    with ProcessPoolExecutor(2) as pool:
        for model, (method, chains) in itertools.product(models, [*CASES, ("gibbs", 2)]):
            run = functools.partial(ising.sample, model, 20, 5, chains, method, rng=0)
            here, there = run(), run(executor=pool)
            for name in ("energy", "mean", "mean_se", "spins"):
                np.testing.assert_array_equal(getattr(there, name), getattr(here, name))


@unchecked
def test_a_run_goes_on_from_its_last_state():
    frozen = ising.grid(np.zeros((8, 8)), 50.0, periodic=True)
    stripes = np.repeat([[1], [-1]], 32, axis=1).reshape(8, 8)
    run = ising.sample(frozen, 10, 0, method="metropolis", init=stripes)
    again = ising.sample(frozen, 10, 0, method="gibbs", init=pickle.loads(pickle.dumps(run)))
    np.testing.assert_array_equal(again.mean, stripes)
    assert "specific_heat       0 ± 0" in again.summary()


@pytest.mark.parametrize("name", SMALL)
def test_annealing_finds_the_ground_state_and_log_z(name):
    model, truth = SMALL[name][0], truth_of(name)
    found = ising.anneal(model, 200, rng=0)
    assert found.energy[0] == pytest.approx(truth.ground) == model.energy(found.spins[0])
    partition = ising.annealed_importance(model, rng=0)
    assert abs(partition.log_z - truth.log_z) < 4 * partition.se < 0.1


@pytest.mark.parametrize("side", [16, 32])
def test_log_z_at_the_critical_point(side):
    model = torus(side, 2 / np.log(1 + np.sqrt(2)))
    found = ising.annealed_importance(model, rng=0)
    assert abs(found.log_z - ising.exact(model).log_z) < 4 * found.se < 0.6


def test_too_fast_an_annealing_fails_its_check():
    with pytest.warns(fi.InferenceWarning, match="raise sweeps"):
        assert not ising.annealed_importance(torus(16, 2.0), 10, rng=0).check.passed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"init": np.full((4, 4), 10)}, r"init\[0, 0\] is 10: a spin is \+1 or -1"),
        ({"init": np.zeros((4, 4), bool)}, r"2 \* b - 1"),
        ({"init": np.ones((3, 4, 4))}, "each of the 1 chains"),
        ({"init": np.ones(16)}, "shape"),
        ({"method": "glauber"}, "method must be one of"),
        ({"sweeps": 0}, "sweeps"),
        ({"sweeps": 10**13}, "GiB"),
        ({"chains": 10**10, "sweeps": 1, "warmup": 0}, "GiB"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(fi.FastinferError, match=message):
        ising.sample(torus(4, 2.0), **arguments)


def test_a_chain_held_in_one_phase_by_a_weak_field_fails_its_check():
    def run(field):
        model = ising.grid(np.full((8, 8), field), periodic=True, coupling=0.6)
        return ising.sample(model, method="metropolis", rng=0)

    with pytest.warns(fi.InferenceWarning, match="one ordered phase"):
        run(0.01)  # The reversed phase has a fifth of the probability.
    assert run(0.1).check.passed
