"""What every kind of chain offers, and the loop that records it."""

import abc
import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import lattice
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.ising.lattice import Reals
from fastinfer.ising.model import SpinModel

Spins: TypeAlias = NDArray[np.int8]

_CALL_SECONDS = 0.02
_LONGEST_CALL = 4096


class Walker(abc.ABC):
    """One or more chains that advance together.

    Attributes
    ----------
    chains : int
    seconds : float
        The rough time of a sweep.
    tally : ndarray
        The sum of the spins after each sweep, in the walker's own order of sites.
    """

    chains = 1
    seconds: float
    tally: Reals

    def __init__(self, model: SpinModel):
        self.model = model

    @abc.abstractmethod
    def _sweep(self, betas: Array, control: Control) -> Array:
        """Sweep at each beta; return energy and magnetisation, as (sweeps, chains, 2)."""

    @abc.abstractmethod
    def spins(self) -> Spins:
        """Return the present state, as (chains, sites)."""

    def by_site(self, values: Array) -> Array:
        """Put values that follow `tally` into the model's order of sites."""
        return values

    def advance(self, betas: Array, control: Control) -> Array:
        """Sweep at each beta, in calls short enough to stop; return (sweeps, chains, 2)."""
        traces = np.zeros((len(betas), self.chains, 2))
        length = min(max(int(_CALL_SECONDS / self.seconds), 16), _LONGEST_CALL)
        for start in range(0, len(betas), length):
            if control.stopped:
                break
            part = np.ascontiguousarray(betas[start : start + length])
            traces[start : start + length] = self._sweep(part, control)
            control.advance(len(part) * self.chains)
        return traces

    def warm_up(self, betas: Array, control: Control) -> None:
        """Advance without a record. A walker may tune itself here, and never afterwards."""
        self.advance(betas, control)

    def figures(self) -> dict[str, Any]:
        """Return what the check should say about this kind of chain."""
        return {}


class Record:
    """A walker's traces, and its site means in batches whose spread gives their errors."""

    def __init__(self, walker: Walker, sweeps: int, batches: int, control: Control):
        beta, tally = 1 / walker.model.temperature, walker.tally.reshape(-1)
        total, squares = np.zeros(len(tally)), np.zeros(len(tally))
        parts = []
        tally.fill(0)
        for batch in range(batches):
            length = sweeps * (batch + 1) // batches - sweeps * batch // batches
            parts.append(walker.advance(np.full(length, beta), control))
            lattice.fold(tally, length * walker.chains, total, squares)
        self.traces = np.concatenate(parts)
        self.total, self.squares = walker.by_site(total), walker.by_site(squares)
        self.batches, self.spins, self.figures = batches, walker.spins(), walker.figures()


def site_means(records: list[Record]) -> tuple[Array, Array]:
    """Return the site means over all chains, and their standard errors by batch means."""
    draws = sum(record.traces.shape[0] * record.traces.shape[1] for record in records)
    freedom = sum(record.batches for record in records) - 1
    means = functools.reduce(np.add, (record.total for record in records)) / draws
    spread = functools.reduce(np.add, (record.squares for record in records)) / draws - means**2
    return means, np.sqrt(np.maximum(spread, 0) * (1 / freedom if freedom else np.nan))
