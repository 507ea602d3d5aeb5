"""EM (Lauritzen, 1995), extrapolated by SQUAREM (Varadhan and Roland, 2008)."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastinfer._kernels import runner
from fastinfer.arguments import Array
from fastinfer.bayesnet.exact.batch import Batch, Resources
from fastinfer.bayesnet.exact.engine import Engine
from fastinfer.bayesnet.layout import Codes, Integers
from fastinfer.bayesnet.learning.data import Columns
from fastinfer.bayesnet.learning.tables import Tables, weighted_log
from fastinfer.bayesnet.learning.training import Stopping, Training
from fastinfer.errors import InputError

_SHORTEST_LEAP = 1.1


class _Step(NamedTuple):
    """The log likelihood and the log posterior of some tables, and the tables that follow."""

    log_likelihood: float
    objective: float
    updated: Array


class Expectation:
    """The data of one fit. Complete rows are counted once, and equal rows are merged."""

    def __init__(
        self,
        shapes: Tables,
        columns: Columns,
        weights: Array | None,
        prior: Array,
        limits: Resources,
    ) -> None:
        self.shapes, self.prior = shapes, prior
        engine = Engine(shapes.network(shapes.normalize(prior)))
        weights = np.ones(columns.rows) if weights is None else weights
        codes = np.array([columns.codes[name] for name in shapes.axes], np.int16)
        is_whole = codes.min(axis=0) >= 0
        whole = dict(zip(shapes.axes, codes.compress(is_whole, axis=1), strict=True))
        self.whole_counts = shapes.count(columns._replace(codes=whole), weights[is_whole])
        self.total_weight = float(weights.sum())
        partial = ~is_whole & (weights > 0)
        codes, self.weights = _merged(codes.T[partial], weights[partial], engine.layout.sizes)
        self.progress, quiet = limits.progress, replace(limits, progress=False)
        self.batch = Batch(engine, np.ascontiguousarray(codes), engine.numbered.named, quiet)
        self.iterations = 0

    def step(self, tables: Array) -> _Step:
        """One E step and one M step."""
        self.iterations += 1
        log_evidence, counts = self.batch.expected_counts(tables, self.weights)
        total = float((self.weights * log_evidence).sum()) + weighted_log(self.whole_counts, tables)
        updated = self.shapes.normalize(counts + self.whole_counts + self.prior)
        return _Step(total, total + weighted_log(self.prior, tables), updated)

    def run(self, start: Array, stopping: Stopping) -> tuple[Array, Training, float]:
        """The final tables, the record, and the last log posterior."""
        progress = runner.Progress("EM", stopping.max_iterations, self.progress)
        with closing(runner.Bar(progress)) as bar:
            return self._iterate(start, stopping, bar)

    def _iterate(
        self, start: Array, stopping: Stopping, bar: runner.Bar
    ) -> tuple[Array, Training, float]:
        self.iterations, before, converged = 0, start, False
        last = self.step(start)
        if last.log_likelihood == -math.inf:
            raise InputError("the starting network makes some rows impossible; smooth its zeros.")
        trace = [last.log_likelihood]
        while self.iterations < stopping.max_iterations and not converged:
            runner.stop_if_asked()
            bar.show(self.iterations)
            previous, last = last, self.step(last.updated)
            trace.append(last.log_likelihood)
            converged = stopping.has_converged(
                [previous.objective, last.objective], self.total_weight
            )
            leap, before = _extrapolate(before, previous.updated, last.updated), previous.updated
            if leap is not None and not converged and self.iterations < stopping.max_iterations:
                leap = self.shapes.normalize(leap)
                if (trial := self.step(leap)).objective >= last.objective:
                    before, last = leap, trial
                    trace.append(last.log_likelihood)
        return last.updated, Training(trace, self.iterations, converged), last.objective


def _extrapolate(first: Array, second: Array, third: Array) -> Array | None:
    """Leap along the path of three iterates, keeping the probabilities positive."""
    step, bend = second - first, third - 2 * second + first
    curvature = float((bend * bend).sum())
    length = math.sqrt((step * step).sum() / curvature) if curvature > 1e-100 else 1.0
    if length < _SHORTEST_LEAP:
        return None
    return np.maximum(first + 2 * length * step + length**2 * bend, third / 10)


def _merged(codes: Codes, weights: Array, sizes: Integers) -> tuple[Codes, Array]:
    """Equal rows as one, where there are so few variables that many will be equal."""
    shape = (sizes + 1).tolist()
    if len(shape) > 40 or math.prod(shape) > 2**40:
        return codes, weights
    keys = np.ravel_multi_index(tuple(codes.T + 1), shape)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return codes[first], np.bincount(group, weights, len(first)).astype(np.float64)
