"""What every kind of chain offers, and the loop that records it."""

import abc
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import lattice, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.ising.lattice import Reals
from fastinfer.ising.model import SpinModel

Spins: TypeAlias = NDArray[np.int8]

_CALL_SECONDS = 0.1  # Between steps of the progress bar; the kernels themselves watch for Ctrl-C.
_LONGEST_CALL = 4096
_PART_SITES, _SITE_SECONDS = 1 << 17, 2e-9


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

    chains = threads = 1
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
        length = min(16 * math.ceil(_CALL_SECONDS / self.seconds / 16), _LONGEST_CALL)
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
        total, squares = np.zeros((2, len(tally)))
        parts = []
        tally.fill(0)
        for batch in range(batches):
            length = sweeps * (batch + 1) // batches - sweeps * batch // batches
            parts.append(walker.advance(np.full(length, beta), control))
            _fold(tally, length * walker.chains, total, squares, walker.threads)
        self.traces = np.concatenate(parts)
        self.total, self.squares = runner.run(
            lambda index, _: walker.by_site((total, squares)[index]),
            2,
            seconds=_SITE_SECONDS * len(tally),
            threads=walker.threads,
        )
        self.batches, self.spins, self.figures = batches, walker.spins(), walker.figures()


def _by_parts(work: Callable[[slice], None], sites: int, threads: int) -> None:
    """Share work on the sites between threads, in parts that stay in the cache."""
    runner.run(
        lambda index, _: work(slice(index * _PART_SITES, (index + 1) * _PART_SITES)),
        -(-sites // _PART_SITES),
        seconds=_SITE_SECONDS * sites,
        threads=threads,
    )


def _fold(tally: Reals, draws: int, total: Array, squares: Array, threads: int) -> None:
    _by_parts(
        lambda part: lattice.fold(tally[part], draws, total[part], squares[part]),
        len(tally),
        threads,
    )


def site_means(records: list[Record], threads: int) -> tuple[Array, Array]:
    """Return the site means over all chains, and their standard errors by batch means.

    They take over the first record's arrays.
    """
    draws = sum(record.traces.shape[0] * record.traces.shape[1] for record in records)
    freedom = sum(record.batches for record in records) - 1

    def pool(part: slice) -> None:
        means, spread = records[0].total[part], records[0].squares[part]
        for record in records[1:]:
            means += record.total[part]
            spread += record.squares[part]
        means /= draws
        spread /= draws
        spread -= means * means
        np.abs(spread, out=spread)  # Rounding can take it below 0.
        spread *= 1 / freedom if freedom else np.nan
        np.sqrt(spread, out=spread)

    _by_parts(pool, len(records[0].total), threads)
    return records[0].total, records[0].squares
