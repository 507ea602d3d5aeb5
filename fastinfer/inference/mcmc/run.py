"""Runs chains on threads or on an executor."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastinfer._kernels import remote, runner
from fastinfer._kernels.blas import one_blas_thread
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, require_memory
from fastinfer.diagnostics import WORKSPACE_BYTES_PER_DRAW
from fastinfer.inference.mcmc.chain import RECORD, Chain, Mover, Settings, Stopped
from fastinfer.inference.mcmc.warmup import WINDOW_ROWS, warm_up

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from fastinfer.model import Density

_SMALL_FOR_BLAS = 24


class Trace(NamedTuple):
    """Chains as they stand, with their points (chain, draw, dim) and records (chain, draw, 8)."""

    chains: list[Chain]
    points: Array
    records: Array


@dataclass(frozen=True)
class Job:
    """What each chain is to do. With a `Chain` it is a unit of work that pickles."""

    density: Density
    settings: Settings
    warmup: int
    draws: int

    def __call__(self, chain: Chain) -> tuple[Chain, Array, Array]:
        """Return the moved chain, its points and its records. The given chain is unchanged."""
        moved, (points, records) = chain.copy(), self.new_outputs()
        self.move(moved, points, records, Control())
        return moved, points, records

    def new_outputs(self, *chains: int) -> tuple[Array, Array]:
        shape = *chains, self.draws
        return np.empty((*shape, self.density.dim)), np.empty((*shape, len(RECORD)))

    def move(self, chain: Chain, points: Array, records: Array, control: Control) -> int:
        """Warm the chain up and fill the outputs; return the draws made before any stop."""
        mover = Mover(self.density.point_function(), chain, self.settings, control)
        chain.thin = self.settings.thin or chain.thin
        is_small = self.density.dim <= _SMALL_FOR_BLAS
        try:
            with contextlib.nullcontext() if is_small else one_blas_thread():
                warm_up(mover, self.warmup)
        except Stopped:
            return 0
        return mover.fill(points, records, thin=chain.thin)


def require_room(dim: int, chains: int, draws: int, warmup: int) -> None:
    """Count the points, the unknowns' values twice over, the records and the working space."""
    per_draw = 8 * (3 * dim + len(RECORD)) + WORKSPACE_BYTES_PER_DRAW
    window = 8 * 4 * dim * min(warmup, WINDOW_ROWS)
    require_memory(
        f"Keeping {chains:,} x {draws:,} draws of {dim:,} unknowns",
        chains * (draws * per_draw + 4096) + window,
        "Ask for fewer draws; thin= keeps a long run small.",
    )


class Run:
    """One job over several chains. After an interruption, `trace` has the draws so far."""

    def __init__(self, job: Job, chains: list[Chain]) -> None:
        self.job, self.chains = job, [chain.copy() for chain in chains]
        self.points, self.records = job.new_outputs(len(chains))
        self.kept = np.zeros(len(chains), dtype=int)

    def finish(self, threads: int | None, progress: bool | None, executor: Executor | None) -> None:
        job, count = self.job, len(self.chains)
        bar = runner.Progress("Sampling", count * (job.warmup + job.draws), progress)
        if executor is None:
            threads, seconds = self._safe_threads(threads), self._seconds()
            runner.run(self._move_here, count, seconds=seconds, threads=threads, progress=bar)
            return
        for index, future in remote.completed(executor, job, self.chains, bar):
            self.chains[index], self.points[index], self.records[index] = future.result()
            self.kept[index] = job.draws

    def trace(self) -> Trace:
        """Cut the chains to one length, leaving out short ones where that keeps more draws."""
        if (self.kept == self.job.draws).all():
            return Trace(self.chains, self.points, self.records)
        length = max(self.kept, key=lambda kept: kept * (self.kept >= kept).sum())
        chosen = np.flatnonzero(self.kept >= length)
        points, records = self.points[chosen, :length], self.records[chosen, :length]
        chains = [self.chains[index] for index in chosen]
        for chain, own in zip(chains, points, strict=True):
            chain.position = own[-1].copy() if length else chain.position
        return Trace(chains, points, records)

    def _move_here(self, index: int, control: Control) -> None:
        outputs = self.points[index], self.records[index]
        self.kept[index] = self.job.move(self.chains[index], *outputs, control)

    def _seconds(self) -> float:
        """Assume long trajectories: a run that is taken for short would not answer Ctrl-C."""
        job = self.job
        if not job.density.traced:
            return math.inf
        transitions = len(self.chains) * (job.warmup + job.draws * (job.settings.thin or 1))
        return float(
            transitions * 2**job.settings.max_depth * (job.settings.gradient_seconds + 1e-7)
        )

    def _safe_threads(self, threads: int | None) -> int | None:
        """Call a user's own code from several threads only if asked, and never one workspace."""
        if self.job.density.traced:
            return threads
        source = getattr(self.job.density.model, "source", None)
        return 1 if threads is None or getattr(source, "user_data", None) is not None else threads
