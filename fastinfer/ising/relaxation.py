"""Coordinate ascent on the ELBO: the state of a run, and the loop that drives it to rest."""

import abc
from typing import NamedTuple

import numpy as np

from fastinfer._kernels import lattice, spin_graph
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.ising.bands import Band, Bands
from fastinfer.ising.grids import Grid
from fastinfer.ising.lattice import Reals
from fastinfer.ising.marginals import entropy
from fastinfer.ising.model import SpinModel

UNDECIDED = 0.01

_SLAB_CELLS = 4096
_SWEEPS_PER_CHECK = 8
_SWEEPS_PER_PASS = 20
_CALL_SECONDS = 0.01
# Settled tiles drift while their neighbours creep, so they are skipped at a stricter threshold
# than the sweep that confirms convergence applies.
_SKIP_SHARE = 0.5


class Score(NamedTuple):
    """The ELBO, and whether some sites sit amid even odds, as they do at a saddle."""

    elbo: float
    undecided: bool


class Relaxation(abc.ABC):
    """Independent site distributions on their way to an optimum."""

    seconds: float
    sweeps_per_check: int

    def __init__(self, model: SpinModel):
        self.model = model
        self.sweeps = 0
        self.converged = False
        self.trace: list[float] | None = None

    @abc.abstractmethod
    def start(self, beta: float, means: Reals | None) -> None:
        """Start from these means, or from each site's own field."""

    @abc.abstractmethod
    def _sweep(self, betas: Array, tolerance: float, skip: bool, control: Control) -> int:
        """Sweep at each beta, and count the sweeps up to the last that moved by `tolerance`."""

    @abc.abstractmethod
    def score(self) -> Score:
        """Measure the present state."""

    @abc.abstractmethod
    def finish(self) -> Reals:
        """Return the means or probabilities, which ends the run."""

    def run(self, annealing: Array, tolerance: float, max_sweeps: int, control: Control) -> None:
        """Sweep at the annealing betas, then at the model's until converged or out of sweeps."""
        beta, annealing = 1 / self.model.temperature, annealing[:max_sweeps]
        chunk = max(min(int(_CALL_SECONDS / self.seconds), 4096), _SWEEPS_PER_PASS)
        check = min(chunk, self.sweeps_per_check)
        if self.trace is not None:
            chunk = check = 1
        for start in range(0, len(annealing), chunk):
            self._advance(annealing[start : start + chunk], 0.0, False, control)
        settled = True
        while self.sweeps < max_sweeps and not (self.converged or control.stopped):
            left = max_sweeps - self.sweeps
            if tolerance == 0:
                self._advance(np.full(min(chunk, left), beta), 0.0, False, control)
            elif settled or left == 1:
                self.converged = self._advance(np.full(1, beta), tolerance, False, control)
                settled = False
            else:
                betas = np.full(min(check, left - 1), beta)
                settled = self._advance(betas, tolerance * _SKIP_SHARE, True, control)

    def _advance(self, betas: Array, tolerance: float, skip: bool, control: Control) -> bool:
        """Sweep, keep the count and the trace, and return whether the state came to rest."""
        moving = self._sweep(betas, tolerance, skip, control)
        done = min(moving + 1, len(betas)) if tolerance else len(betas)
        self.sweeps += done
        control.advance(done)
        if self.trace is not None:
            self.trace.append(self.score().elbo)
        return moving < len(betas)


def relaxation(model: SpinModel, threads: int) -> Relaxation:
    """Return the fastest kind of run for the model."""
    return _OnLattice(model, threads) if isinstance(model, Grid) else _OnGraph(model)


class _OnLattice(Relaxation):
    sweeps_per_check = _SWEEPS_PER_CHECK

    def __init__(self, model: Grid, threads: int):
        super().__init__(model)
        labels, self.lattice = model.labels or 1, model.lattice
        self.field, self.coupling = model.packed_field, model.packed_coupling
        self.field_bound = max(map(abs, model.field_range)) + model.strongest_pull
        self.geometry = self.lattice.geometry(
            _SLAB_CELLS * (4 if model.size > 1 << 23 else 1) // min(labels, 8)
        )
        self.state, self.output = self.lattice.state_and_output(labels, model.dtype)
        self.moved = np.zeros_like(self.geometry.kinds)
        self.seconds = 1e-10 * self.field.nbytes * min(labels, 2)
        self.threads = threads
        self.work_share = 1.0

    def start(self, beta: float, means: Reals | None) -> None:
        if means is not None:
            self.lattice.pack(means.astype(self.state.dtype, copy=False), 0.0, self.state)
            return
        coupling, self.coupling = self.coupling, 0.0
        self._sweep(np.full(1, beta), 0.0, False, Control())
        self.coupling = coupling

    def _sweep(self, betas: Array, tolerance: float, skip: bool, control: Control) -> int:
        seconds = self.seconds * (self.work_share if skip else 1)
        size = 2 * self.field.nbytes
        depth = min(len(betas), _SWEEPS_PER_CHECK if self.model.labels else _SWEEPS_PER_PASS)
        bands = Bands(self.geometry, seconds, size, depth, self.threads)
        moves = np.zeros((len(betas), bands.slabs), np.int64)
        arrays = (self.field, self.coupling, self.state, betas, self.field_bound)
        tolerance = tolerance and max(tolerance, 1e-30)

        def relax(band: Band) -> None:
            lattice.relax(self.geometry, band, *arrays, tolerance, skip, self.moved, moves, control)

        bands.sweep(relax, len(betas))
        totals = moves.sum(axis=1)
        self.work_share = min(0.03 + 4 * int(totals[-1]) / self.moved.size, 1)
        moving = totals.nonzero()[0]
        return int(moving[-1]) + 1 if len(moving) else 0

    def score(self) -> Score:
        measured = lattice.measure(self.geometry, self.field, self.coupling, self.state)
        energy, entropy, undecided = measured
        return Score(entropy - energy / self.model.temperature, undecided > 0)

    def finish(self) -> Reals:
        return self.lattice.unpack(self.state, self.output)


class _OnGraph(Relaxation):
    sweeps_per_check = 1000

    def __init__(self, model: SpinModel):
        super().__init__(model)
        self.rows = model.adjacency.as_type(model.dtype)
        self.seconds = 5e-9 * model.size + 1e-9 * len(self.rows.neighbours)

    def start(self, beta: float, means: Reals | None) -> None:
        rows = self.rows
        with np.errstate(over="ignore"):
            first = np.tanh(beta * rows.field) if means is None else means[rows.order]
        self.means = first.astype(self.model.dtype)

    def _sweep(self, betas: Array, tolerance: float, skip: bool, control: Control) -> int:
        return spin_graph.relax(self.rows, self.means, betas, tolerance, control)

    def score(self) -> Score:
        means, field = self.finish().astype(np.float64), self.model.field
        first, second, coupling = self.model.bonds
        gain = means @ np.where(np.isinf(field), 0, field)
        gain += (means.take(first) * means.take(second)) @ coupling
        elbo = gain / self.model.temperature + entropy(np.stack([1 + means, 1 - means]) / 2).sum()
        flat = np.abs(means) < UNDECIDED
        undecided = flat.any() and (flat[first] & flat[second] & (coupling != 0)).any()
        return Score(float(elbo), bool(undecided))

    def finish(self) -> Reals:
        return self.means.take(self.rows.rank)
