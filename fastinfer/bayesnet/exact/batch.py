"""Exact answers for many rows, each with its own empty cells."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer._kernels import propagation, remote, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.bayesnet.exact.engine import (
    LIGHT_PRODUCTS,
    Engine,
    Job,
    memory_allowance,
    too_large,
)
from fastinfer.bayesnet.exact.planning import assign_roles
from fastinfer.bayesnet.layout import Codes, Integers

# Fixed, so that sums over rows do not depend on the number of threads.
_ROWS_PER_TASK = 2048
_TASKS_PER_SUM = 64
_MOST_CHUNKS = 64
_SECONDS_PER_PRODUCT = 4e-10
_SECONDS_PER_VARIABLE = 1e-8

_Kernel = Callable[[Job, slice, Control], tuple[float, Array, Any]]


@dataclass(frozen=True)
class Resources:
    """The user's limits on a long job."""

    threads: int | None = None
    progress: bool | None = None
    max_memory: float | None = None


class Batch:
    """Rows of codes, with a tree planned around the columns that are never empty."""

    def __init__(self, engine: Engine, codes: Codes, targets: Integers, limits: Resources) -> None:
        self.targets, self.limits = targets, limits
        required = engine.mask(targets)
        if len(codes) < 100 and engine.general_tree.products * len(codes) <= LIGHT_PRODUCTS / 4:
            tree = engine.general_tree
        else:
            sometimes, always = (
                codes.max(axis=0, initial=-1) >= 0,
                codes.min(axis=0, initial=0) >= 0,
            )
            relevant = engine.numbered.with_ancestors(sometimes | (required > 0))
            runs = len(codes) // 8 + 1
            tree = engine.tree(assign_roles(engine.layout, relevant, always), runs, most_trials=24)
        allowed = memory_allowance(limits.max_memory, tree)
        self.job = Job(engine.layout, tree, codes, None, required, allowed)

    def marginals(self) -> tuple[Array, Array]:
        """Each row's log evidence, and its targets' marginals end to end."""
        logs, parts = self._run(lambda job, _, stop: propagation.marginals(job, self.targets, stop))
        return logs, np.concatenate(parts)

    def marginals_on(self, executor: Any) -> tuple[Array, Array]:
        """The same bits as `marginals`, with chunks of whole tasks sent to an executor if any."""
        if executor is None:
            return self.marginals()
        count = max(len(self.job.codes), 1)
        span = _ROWS_PER_TASK * -(-count // (_ROWS_PER_TASK * _MOST_CHUNKS))
        chunks = (self._chunk(slice(first, first + span)) for first in range(0, count, span))
        bar = runner.Progress("rows", count, self.limits.progress)
        logs, parts = zip(*remote.results(executor, Batch.marginals, chunks, bar), strict=True)
        return np.concatenate(logs), np.concatenate(parts)

    def _chunk(self, rows: slice) -> Batch:
        chunk = copy.copy(self)
        chunk.job = self.job._replace(codes=self.job.codes[rows])
        chunk.limits = Resources(threads=self.limits.threads or 1, progress=False)
        return chunk

    def expected_counts(self, tables: Array, weights: Array) -> tuple[Array, Array]:
        """Each row's log evidence under these tables, and the expected counts of their cells."""
        layout, counts, logs = self.job.layout._replace(tables=tables), np.zeros_like(tables), []

        def count(job: Job, rows: slice, control: Control) -> tuple[float, Array, Array]:
            return propagation.expected_counts(job._replace(layout=layout), weights[rows], control)

        span = _ROWS_PER_TASK * max(2, min(_TASKS_PER_SUM, 2**24 // len(tables)))
        for first in range(0, max(len(weights), 1), span):
            log_evidence, parts = self._run(count, first, first + span)
            logs.append(log_evidence)
            counts += sum(parts)
        return np.concatenate(logs), counts

    def completions(self, generator: np.random.Generator | None) -> tuple[Array, Codes]:
        """Each row filled in by a draw or, without a generator, with its best states."""
        seed = None if generator is None else int(generator.integers(2**63))

        def complete(job: Job, rows: slice, control: Control) -> tuple[float, Array, Codes]:
            shape = (len(job.codes), 1, len(job.tree.steps))
            uniforms = (
                None if seed is None else np.random.default_rng([seed, rows.start]).random(shape)
            )
            return propagation.completions(job, uniforms, control)

        logs, parts = self._run(complete)
        return logs, np.concatenate(parts)[:, 0]

    def _run(
        self, kernel: _Kernel, first: int = 0, stop: int | None = None
    ) -> tuple[Array, list[Any]]:
        job, count = self.job, len(self.job.codes[first:stop])
        tasks = max(-(-count // _ROWS_PER_TASK), 1)
        workers = min(runner.thread_count(self.limits.threads), tasks)

        def task(index: int, control: Control) -> tuple[Array, Any]:
            start = first + index * _ROWS_PER_TASK
            rows = slice(start, start + _ROWS_PER_TASK)
            part = job._replace(codes=job.codes[rows], max_bytes=job.max_bytes / workers)
            refused, log_evidence, result = kernel(part, rows, control)
            if refused:
                raise _RefusedError(refused)
            return log_evidence, result

        seconds = (
            job.tree.products * _SECONDS_PER_PRODUCT + len(job.required) * _SECONDS_PER_VARIABLE
        )
        bar = runner.Progress("rows", count, self.limits.progress)
        while True:
            try:
                done = runner.run(
                    task, tasks, seconds=seconds * count, threads=workers, progress=bar
                )
            except _RefusedError as error:
                if workers == 1 or error.args[0] > job.max_bytes:
                    raise too_large("a row", error.args[0], job.max_bytes) from None
                workers = 1  # The row fits if it has the memory to itself.
            else:
                return np.concatenate([logs for logs, _ in done]), [result for _, result in done]


class _RefusedError(Exception):
    pass
