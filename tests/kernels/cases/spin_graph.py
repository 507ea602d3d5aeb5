import itertools
from types import SimpleNamespace

import numpy as np

from fastinfer import ising
from fastinfer._kernels.control import Control
from fastinfer.seeding import new_streams
from tests.kernels.harness import case


def graphs(rng):
    for sites, degree in ((1, 0), (2, 0), (7, 2), (17, 3), (33, 4), (45, 45), (700, 1.5)):
        upper = np.triu(rng.normal(0, 0.4, (sites, sites)), 1)
        upper *= rng.random(upper.shape) < degree / sites
        field = rng.normal(size=sites)
        field[3::11], field[5::13] = np.inf, -np.inf
        yield ising.graph(field, upper + upper.T)


def allowed_spins(field, rng):
    return np.where(np.isinf(field), np.sign(field), rng.choice([-1, 1], field.shape))


@case()
def structure(kernels, rng):
    for model in graphs(rng):
        first, second, coupling = model.bonds
        starts, neighbours, halves = kernels.link(model.size, first, second)
        yield starts, neighbours, halves, kernels.colour(starts, neighbours)
        yield kernels.orient(starts, neighbours, coupling.round(1)[halves // 2])


@case(atol=1e-13)
def propagation(kernels, rng):
    for model in graphs(rng):
        rows = model.adjacency
        reverse, messages = np.argsort(rows.halves)[rows.halves ^ 1], 0 * rows.couplings
        for damping in (0, 0.3):
            yield kernels.propagate(rows, reverse, damping, messages, Control()), messages


def sweeps_of(kernels, rng, dtype):
    betas = np.array([0.5, 0.8, 1.0])
    for model, gibbs in itertools.product(graphs(rng), (False, True)):
        rows, stream = model.adjacency.as_type(dtype), new_streams(rng, 1)[0]
        means, tally = np.zeros((2, model.size), dtype)
        yield kernels.relax(rows, means, betas, 0.5 * gibbs, Control()), means
        spins = allowed_spins(rows.field, rng).astype(dtype)
        yield kernels.sample(rows, spins, betas, gibbs, stream, tally, Control()), spins, tally
        words = 1 + gibbs
        down = allowed_spins(np.tile(rows.field, (words, 16, 1)), rng) < 0
        replicas = SimpleNamespace(
            spins=((1 << np.arange(16)) @ down).astype(np.uint16),
            ladder=np.linspace(1, 0.3, 16 * words),
            lanes=rng.permutation(16 * words),
            swaps=np.zeros(31 * gibbs),
            counted=5,
            parity=1,
        )
        yield kernels.sample_replicas(rows, replicas, betas, gibbs, stream, tally, Control())
        yield vars(replicas), tally, stream


@case(rtol=1e-5, atol=1e-4)
def sweeps_in_float32(kernels, rng):
    return sweeps_of(kernels, rng, np.float32)


@case(atol=1e-11)
def sweeps_in_float64(kernels, rng):
    return sweeps_of(kernels, rng, np.float64)
