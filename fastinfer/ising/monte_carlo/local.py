"""Metropolis and Gibbs chains: one at a time on a lattice or a graph."""

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import lattice, spin_graph
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.ising.adjacency import Adjacency
from fastinfer.ising.bands import Band, Bands
from fastinfer.ising.grids import Grid
from fastinfer.ising.lattice import Reals, aligned_zeros
from fastinfer.ising.model import SpinModel
from fastinfer.ising.monte_carlo.walker import Spins, Walker
from fastinfer.seeding import Words, new_streams

_PROPOSAL_RATE = 0.875  # As in csrc/core/real.h.
_SUMS = 16
_FRESH_ENERGY_SWEEPS = 2048  # Before float32 rounding errors in the changes add up.


def working_type(model: SpinModel) -> np.dtype[Any]:
    """Choose float32 for a float32 model, or where every sum of energies in it is exact."""
    values = np.append(model.field, model.bonds.coupling)
    eighths = 8 * values[np.isfinite(values)]
    small = model.strongest_pull + np.abs(eighths).max(initial=0) / 8 < 2**12
    return np.dtype(np.float32) if small and (eighths == eighths.round()).all() else model.dtype


def _total(spins: Spins) -> int:
    return 2 * int(np.count_nonzero(spins > 0)) - spins.size


class _SingleChain(Walker):
    """A chain whose kernel reports changes of the energy and the magnetisation."""

    def __init__(self, model: SpinModel, spins: Spins, gibbs: bool):
        super().__init__(model)
        self.gibbs = gibbs
        self.drifts, self.unmeasured = model.dtype == np.float32, 0
        self.totals = np.array([self._energy(spins), _total(spins)])

    def _energy(self, spins: Spins) -> float:
        return self.model.energy_of(spins)

    @abc.abstractmethod
    def _changes(self, betas: Array, control: Control) -> Array:
        """Sweep at each beta, and return the changes as (sweeps, 2)."""

    def _sweep(self, betas: Array, control: Control) -> Array:
        trace: Array = self.totals + self._changes(betas, control).cumsum(axis=0)
        self.totals = trace[-1].copy()
        self.unmeasured += len(betas)
        if self.drifts and self.unmeasured >= _FRESH_ENERGY_SWEEPS:
            self.totals[0], self.unmeasured = self._energy(self.spins()[0]), 0
        return trace[:, None]


class GraphChain(_SingleChain):
    """One chain on any graph."""

    def __init__(
        self, model: SpinModel, rows: Adjacency, spins: Spins, gibbs: bool, rng: np.random.Generator
    ):
        super().__init__(model, spins, gibbs)
        self.rows = rows
        self.state = spins.take(self.rows.order).astype(self.rows.field.dtype)
        self.tally = np.zeros_like(self.state)
        self.stream = new_streams(rng, 1)[0]
        self.seconds = 1e-7 + 2e-9 * model.size + 5e-10 * len(self.rows.neighbours)

    def _changes(self, betas: Array, control: Control) -> Array:
        return spin_graph.sample(
            self.rows, self.state, betas, self.gibbs, self.stream, self.tally, control
        )

    def spins(self) -> Spins:
        return self.state.take(self.rows.rank).astype(np.int8)[None]

    def by_site(self, values: Array) -> Array:
        return values.take(self.rows.rank)


class LatticeChain(_SingleChain):
    """One chain on a grid, with any fields and couplings. Each slab has a random stream."""

    slab_cells, sweeps_per_pass, spin_plane = 4096, 8, 0
    model: Grid

    def __init__(
        self, model: Grid, spins: Spins, gibbs: bool, rng: np.random.Generator, threads: int
    ):
        self.threads, self.geometry = threads, model.lattice.geometry(self.slab_cells)
        super().__init__(model, spins, gibbs)
        self.streams: Words = new_streams(rng, len(self.geometry.slab_edges) - 1)
        self._allocate(spins.reshape(model.shape))

    def _packed(self, spins: Spins) -> Reals:
        return self.model.lattice.pack(spins.astype(self.model.dtype), 0.0)

    def _energy(self, spins: Spins) -> float:
        arrays = (self.model.packed_field, self.model.packed_coupling, self._packed(spins))
        return lattice.measure(self.geometry, *arrays)[0]

    def _allocate(self, spins: Spins) -> None:
        self.cells: NDArray[Any] = self._packed(spins)
        self.tally = np.zeros_like(self.cells[0])
        self.seconds = 2e-10 * self.cells.nbytes

    def _kernel(self, band: Band, betas: Any, changes: Array, control: Control) -> None:
        arrays = (self.model.packed_field, self.model.packed_coupling, self.cells, betas)
        lattice.sample(
            self.geometry, band, *arrays, self.gibbs, self.streams, self.tally, changes, control
        )

    def _schedule(self, betas: Array) -> Any:
        return betas

    def _changes(self, betas: Array, control: Control) -> Array:
        size = 3 * self.cells[0].nbytes
        bands = Bands(self.geometry, self.seconds, size, self.sweeps_per_pass, self.threads)
        changes, schedule = np.zeros((len(betas), bands.slabs, 2)), self._schedule(betas)
        bands.sweep(lambda band: self._kernel(band, schedule, changes, control), len(betas))
        return np.asarray(changes.sum(axis=1))

    def spins(self) -> Spins:
        packed = self.cells[self.spin_plane, None].astype(np.float32)
        return self.model.lattice.unpack(packed).astype(np.int8).reshape(1, -1)

    def by_site(self, values: Array) -> Array:
        return np.asarray(self.model.lattice.unpack(values.reshape(1, *self.tally.shape)).ravel())


class UniformChain(LatticeChain):
    """One chain on a grid with a single field and coupling, a byte to each spin."""

    slab_cells, sweeps_per_pass, spin_plane = 16384, 16, 1

    @staticmethod
    def suits(model: Grid) -> bool:
        low, high = model.field_range
        return isinstance(model.packed_coupling, float) and low == high and np.isfinite(low)

    def _allocate(self, spins: Spins) -> None:
        packed = self.model.lattice.pack(spins.astype(np.float32), 0.0)
        self.cells = aligned_zeros((3, *packed.shape[1:]), np.int8)
        self.cells[1] = packed[0]
        self.cells[0] = -np.abs(self.cells[1])
        self.tally = packed[0]
        self.seconds = 1.5e-10 * self.tally.size
        self.field, self.coupling = self.model.field_range[0], self.model.coupling_range[0]
        self.drifts = False
        self.steady: tuple[float, Words] | None = None

    def _energy(self, spins: Spins) -> float:
        grid, lattice = spins.reshape(self.model.shape), self.model.lattice
        agreements = [
            (grid * lattice.across(grid, step))[lattice.bond_region(step)] for step in lattice.steps
        ]
        bonds = sum(2 * int(np.count_nonzero(part > 0)) - part.size for part in agreements)
        return -self.model.coupling_range[0] * bonds - self.model.field_range[0] * _total(spins)

    def _kernel(self, band: Band, betas: Any, changes: Array, control: Control) -> None:
        model = (self.field, self.coupling, self.cells, betas)
        lattice.sample_uniform(
            self.geometry, band, *model, self.streams, self.tally, changes, control
        )

    def _schedule(self, betas: Array) -> Words:
        if (betas != betas[0]).any():
            return self._chances(betas)
        if self.steady is None or self.steady[0] != betas[0]:
            self.steady = betas[0], self._chances(betas[:1])
        return self.steady[1]

    def _chances(self, betas: Array) -> Words:
        """Tabulate the chance of a flip, as csrc/lattice/lattice.h describes."""
        sums = np.arange(_SUMS) - self.model.lattice.degree
        sums[-1] = 8
        cost = (
            2 * betas[:, None, None] * np.add.outer([self.field, -self.field], self.coupling * sums)
        )
        if self.gibbs:
            chances = np.exp(-np.logaddexp(0, cost))
        else:
            chances = _PROPOSAL_RATE * np.exp(-np.maximum(cost, 0))
        return np.asarray(np.minimum(chances, 1 - 2**-53) * 2.0**64, np.uint64)
