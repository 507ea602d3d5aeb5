import itertools

import numpy as np

from fastinfer import ising
from fastinfer._kernels.control import Control
from fastinfer.ising.bands import Band
from fastinfer.seeding import new_streams
from tests.ising.truth import random_couplings
from tests.kernels.harness import case, junk

GRIDS = [
    ((1,), None, False),
    ((257,), None, True),
    ((2, 2), None, True),
    ((16, 15), None, False),
    ((13, 33), None, True),
    ((9, 31), 8, False),
    ((7, 5), 8, True),
    ((5, 4, 17), None, (True, False, True)),
]
LONG = ((70, 64), None, True)


def models(rng, dtype, labels=None, grids=GRIDS):
    for (shape, neighbors, periodic), per_bond in itertools.product(grids, (False, True)):
        coupling = random_couplings(rng, shape, neighbors) if per_bond else 0.3
        field = rng.normal(size=(*shape, labels) if labels else shape).astype(dtype)
        field.flat[1::23], field.flat[2::29] = -np.inf, 40 if labels else np.inf
        make = ising.potts if labels else ising.grid
        yield make(field, coupling, neighbors=neighbors, periodic=periodic)


def bands_of(geometry, sweeps):
    slabs = len(geometry.slab_edges) - 1
    if slabs < 2 * sweeps * len(geometry.offsets) + 2:
        return [Band(0, slabs, 0, 0, sweeps)]
    return [Band(0, slabs, -1, 0, sweeps), Band(0, 0, 1, 0, sweeps)]


@case()
def packing(kernels, rng):
    for dtype, colours, labels, width in itertools.product(
        (np.float32, np.float64), (2, 3), (1, 3, 9), (1, 2, 15, 16, 33, 200)
    ):
        natural = rng.normal(size=(3, width, labels)).astype(dtype)
        starts = 5 + (width + 1) * np.arange(3)
        packed, back = junk((labels, colours, 2 * width + 9), dtype), junk(natural.shape, dtype)
        kernels.pack(starts, natural, packed)
        kernels.unpack(starts, packed, back)
        yield packed, back


def relaxed(kernels, rng, dtype):
    for model in (*models(rng, dtype, None, [*GRIDS, LONG]), *models(rng, dtype, 3)):
        geometry, arrays = model.lattice.geometry(128), (model.packed_field, model.packed_coupling)
        state, moved = np.zeros_like(model.packed_field), np.zeros_like(geometry.kinds)
        yield kernels.measure(geometry, *arrays, state)
        for tolerance, skip in ((0, False), (0.25, False), (0.03, True)):
            moves, betas = np.zeros((2, len(geometry.slab_edges) - 1), np.int64), np.array([0.6, 1])
            for band in bands_of(geometry, 2):
                plan = (betas, np.inf, tolerance, skip, moved, moves)
                kernels.relax(geometry, band, *arrays, state, *plan, Control())
            yield model.lattice.unpack(state), moves
        yield kernels.measure(geometry, *arrays, state)
        # A bounded field takes a shorter path; the second beta is too large for it.
        arrays = (model.packed_field.clip(-20, 20), model.packed_coupling)
        for beta in (1.0, 4.0)[: 1 if model.labels else 2]:
            plan = (np.array([beta]), 20 + model.strongest_pull, 0, False, moved, moves[:1])
            for band in bands_of(geometry, 1):
                kernels.relax(geometry, band, *arrays, state, *plan, Control())
            yield model.lattice.unpack(state) / beta**2


@case(rtol=1e-5, atol=3e-6)
def mean_field_in_float32(kernels, rng):
    return relaxed(kernels, rng, np.float32)


@case(rtol=1e-12, atol=1e-13)
def mean_field_in_float64(kernels, rng):
    return relaxed(kernels, rng, np.float64)


def chain_arrays(model, geometry, rng, sweeps):
    spins = np.where(np.isinf(model.field), np.sign(model.field), rng.choice([-1, 1], model.shape))
    state = model.lattice.pack(spins.astype(model.dtype), 0.0)
    slabs = len(geometry.slab_edges) - 1
    return state, new_streams(rng, slabs), np.ones_like(state[0]), np.zeros((sweeps, slabs, 2))


@case(rtol=1e-5, atol=1e-4)
def sampling(kernels, rng):
    for dtype, gibbs in ((np.float32, False), (np.float64, True)):
        for model in models(rng, dtype, None, [*GRIDS, LONG]):
            geometry = model.lattice.geometry(128)
            state, streams, tally, changes = chain_arrays(model, geometry, rng, 2)
            arrays = (model.packed_field, model.packed_coupling, state, np.array([0.5, 1]))
            for band in bands_of(geometry, 2):
                kernels.sample(geometry, band, *arrays, gibbs, streams, tally, changes, Control())
            yield model.lattice.unpack(state), tally, changes, streams
            total, squares = np.ones((2, tally.size))
            kernels.fold(tally.ravel(), 3, total, squares)
            yield tally, total, squares


@case(atol=1e-11)
def sampling_by_table(kernels, rng):
    jobs = [(grid, 128, 2, 2) for grid in (*GRIDS, LONG)]
    for (shape, *bonds), slab, sweeps, tables in (
        *jobs,
        (((190, 190),), 10**6, 1, 1),
        (((3,),), 128, 130, 1),
    ):
        model = ising.grid(np.zeros(shape, np.float32), 1, *bonds)
        geometry = model.lattice.geometry(slab)
        state, streams, tally, changes = chain_arrays(model, geometry, rng, sweeps)
        cells = np.concatenate([-np.abs(state), state, 0 * state]).astype(np.int8)
        chances = rng.integers(
            2**64 if sweeps < 100 else 2**56, size=(tables, 2, 16), dtype=np.uint64
        )
        for band in bands_of(geometry, sweeps):
            kernels.sample_uniform(
                geometry, band, 0.3, -0.7, cells, chances, streams, tally, changes, Control()
            )
        yield cells[1] & cells[0], cells[2], tally, changes, streams
