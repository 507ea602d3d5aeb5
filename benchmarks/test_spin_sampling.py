"""Monte Carlo on spin models. Our times include the traces, the site means and the check."""

import functools

import numpy as np
import pytest
from scipy import sparse

from fastinfer import ising

pytestmark = pytest.mark.filterwarnings("ignore::fastinfer.InferenceWarning")

CRITICAL = 2.269
GLASS_SITES, GLASS_TEMPERATURE, GLASS_SWEEPS = 65_536, 2.0, 200


def torus(side):
    return ising.grid(np.zeros((side, side)), 1.0, periodic=True, temperature=CRITICAL)


def ordered_mcising(side, method):
    simulation = pytest.importorskip("mcising._core").IsingSimulation(side, 1, 0, 0, 0, 0, method)
    simulation.set_spins(np.ones((side, side), np.int8))
    return simulation


@pytest.mark.parametrize("library", ["fastinfer", "mcising", "mcising, not recording"])
@pytest.mark.parametrize("side", [256, 250])
def test_metropolis(benchmark, side, library):
    benchmark.group = f"Metropolis, L = {side}, 1000 sweeps"
    if library == "fastinfer":
        model = torus(side)
        benchmark.pedantic(lambda: ising.sample(model, 1000, 0, 1, "metropolis", rng=0), rounds=9)
        return
    simulation = ordered_mcising(side, "metropolis")

    def recording():
        for _ in range(1000):
            simulation.sweep(1, temperature=CRITICAL)
            simulation.energy(), simulation.magnetization()

    bare = functools.partial(simulation.sweep, 1000, temperature=CRITICAL)
    benchmark.pedantic(recording if library == "mcising" else bare, rounds=1)


@pytest.mark.parametrize("library", ["fastinfer", "mcising, not recording"])
@pytest.mark.parametrize("method", ["swendsen_wang", "wolff"])
def test_clusters(benchmark, method, library):
    benchmark.group = f"{method}, L = 256, 1000 updates of each site"
    if library == "fastinfer":
        model = torus(256)
        run = benchmark.pedantic(lambda: ising.sample(model, 800, 200, 1, method, rng=0), rounds=2)
        if method == "wolff":
            share = run.check.clusters_per_sweep * run.check.cluster_size / model.size
            print(f"our Wolff sweep covers {share:.3f} of the sites")
        return
    simulation = ordered_mcising(256, method)

    def update():
        done = 0
        while done < 1000 * 256**2:
            done += simulation.sweep(10, temperature=CRITICAL)[1]

    benchmark.pedantic(update, rounds=1)


@functools.cache
def glass():
    """Three random rings through every site, with couplings of ±1."""
    rng = np.random.default_rng(0)
    rings = [rng.permutation(GLASS_SITES) for _ in range(3)]
    ends = np.concatenate(rings), np.concatenate([np.roll(ring, 1) for ring in rings])
    upper = sparse.coo_array((rng.choice([-1.0, 1.0], len(ends[0])), ends))
    return (upper + upper.T).tocsr()


@functools.cache
def glass_peer(library):
    """Return a function of the number of sweeps that runs one chain."""
    dimod, upper = pytest.importorskip("dimod"), sparse.triu(glass()).tocoo()
    vectors = np.zeros(GLASS_SITES), (upper.row, upper.col, -upper.data)
    beta = 1 / GLASS_TEMPERATURE
    if library == "dwave":
        model = dimod.BinaryQuadraticModel.from_numpy_vectors(*vectors, 0, "SPIN")
        sampler = pytest.importorskip("dwave.samplers").SimulatedAnnealingSampler()
        return lambda sweeps: sampler.sample(model, beta_range=(beta, beta), num_sweeps=sweeps)
    core = pytest.importorskip("openjij").cxxjij
    graph = core.graph.Sparse(GLASS_SITES, 8)
    for row, column, value in zip(*vectors[1], strict=True):
        graph[row, column] = value
    system = core.system.make_classical_ising(graph.gen_spin(), graph)
    return lambda sweeps: core.algorithm.Algorithm_SingleSpinFlip_run(
        system, core.utility.make_classical_schedule_list(beta, beta, sweeps // 2, 2)
    )


@pytest.mark.parametrize("library", ["fastinfer", "fastinfer, 32 chains", "dwave", "openjij"])
def test_glass(benchmark, library):
    benchmark.group = f"±J graph of degree 6, {GLASS_SWEEPS} sweeps of each chain"
    if library.startswith("fastinfer"):
        model = ising.graph(0, glass(), GLASS_TEMPERATURE)
        chains = 32 if "32" in library else 1
        run = functools.partial(ising.sample, model, GLASS_SWEEPS, 0, chains, "metropolis", rng=0)
    else:
        run = functools.partial(glass_peer(library), GLASS_SWEEPS)
    benchmark.pedantic(run, rounds=2)


@pytest.mark.all_cpus
@pytest.mark.parametrize("threads", [2, 1], ids=["fastinfer, two threads", "one thread"])
def test_threads(benchmark, threads):
    benchmark.group = "Metropolis, L = 2048, 1000 sweeps"
    run = functools.partial(ising.sample, torus(2048), 1000, 0, 1, "metropolis", threads=threads)
    benchmark.pedantic(run, rounds=3)
