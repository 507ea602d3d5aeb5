"""Mean-field on grids. Our times include building the model and computing the ELBO."""

import numpy as np
import pytest

from benchmarks.spin_peers import jax_mean_field, numpy_mean_field
from fastinfer import ising

COUPLING = 0.8


def random_field(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def picture_field(name, flips=0.1):
    picture = getattr(pytest.importorskip("skimage.data"), name)()
    noisy = (picture > picture.mean()) ^ (np.random.default_rng(0).random(picture.shape) < flips)
    return ((2 * noisy - 1) * np.log(1 / flips - 1) / 2).astype(np.float32)


def solver(library, field, tol, max_sweeps):
    if library == "numpy":
        return lambda: numpy_mean_field(field, COUPLING, max_sweeps)
    if library == "jax":
        stored = pytest.importorskip("jax").device_put(field)
        solve = jax_mean_field("tanh" if field.ndim == 2 else "softmax")
        solve(stored, COUPLING, tol, 1)
        return lambda: solve(stored, COUPLING, tol, max_sweeps)[0]
    if field.ndim == 3:
        return lambda: ising.mean_field(ising.potts(field, COUPLING), tol, max_sweeps).probabilities
    ising.mean_field(ising.grid(field, COUPLING), 0, 1)  # The same warm-up as JAX has.
    return lambda: ising.mean_field(ising.grid(field, COUPLING), tol, max_sweeps).mean


@pytest.mark.parametrize("library", ["fastinfer", "numpy", "jax"])
@pytest.mark.parametrize("side", [512, 4096])
def test_full_sweeps(benchmark, side, library):
    benchmark.group = f"100 sweeps, {side} x {side}, float32"
    rounds = 7 if side == 512 else 1 if library == "numpy" else 3
    benchmark.pedantic(solver(library, random_field(side, side), 0, 100), rounds=rounds)


@pytest.mark.parametrize("library", ["fastinfer", "jax"])
@pytest.mark.parametrize("picture", ["horse", "camera"])
def test_to_tolerance(benchmark, picture, library):
    benchmark.group = f"to 1e-4, {picture} with 10% flips"
    field = picture_field(picture)
    means = benchmark.pedantic(solver(library, field, 1e-4, 1000), rounds=9)
    assert np.mean(np.abs(means - numpy_mean_field(field, COUPLING, 100)) > 0.01) < 1e-3


@pytest.mark.parametrize("library", ["fastinfer", "jax"])
@pytest.mark.parametrize("sweeps", [10, 50])
def test_potts(benchmark, sweeps, library):
    benchmark.group = f"Potts, 512 x 512, 21 labels, {sweeps} sweeps"
    benchmark.pedantic(
        solver(library, random_field(512, 512, 21), 0, sweeps), rounds=3, warmup_rounds=1
    )


@pytest.mark.all_cpus
@pytest.mark.parametrize("threads", [2, 1], ids=["fastinfer, two threads", "one thread"])
def test_threads(benchmark, threads):
    benchmark.group = "100 sweeps, 2048 x 2048, float32"
    model = ising.grid(random_field(2048, 2048), COUPLING)
    benchmark.pedantic(lambda: ising.mean_field(model, 0, 100, threads=threads), rounds=5)
