"""Coordinate ascent for a mixture, with the restarts and deletions that escape poor optima."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.cavi.clustering import clustered_start
from fastinfer.cavi.components import Components, weighted_moments

_LEAST_TRIAL_ROWS = 4096
_TRIAL_ROWS_PER_MEAN = 40
_TRIAL_ITERATIONS = 20
_ROUGH_TOL = 1e-4
_PATIENCE = 10  # A deletion is given up once this many of its latest gains would not pay for it.


class Run(NamedTuple):
    """Factors, the ELBO on the way to them, and the moments that they give."""

    factors: Components
    trace: list[float]
    converged: bool
    moments: Array


@dataclass(frozen=True)
class Search:
    """One data set and prior."""

    data: Array
    prior: Components
    threads: int | None

    def ascend(self, q: Components, tol: float, limit: int, rival: float = -math.inf) -> Run:
        """Update until the ELBO settles, or has no hope of passing `rival`."""
        trace: list[float] = []
        while True:
            # With the responsibilities at their best, their part of the ELBO is their normaliser.
            log_total, moments = weighted_moments(self.data, q.expected_log_odds(), self.threads)
            trace.append(log_total - q.divergence(self.prior))
            gain = abs(trace[-1] - trace[-2]) if len(trace) > 2 else math.inf
            converged = gain < tol * len(self.data)
            if converged or len(trace) >= limit or trace[-1] + _PATIENCE * gain < rival:
                return Run(q, trace, converged, moments)
            q = self.prior.given(moments, q.means)

    def best_start(self, count: int, starts: int, rng: np.random.Generator) -> Components:
        """Return the clustering that climbs highest on a sample of the rows.

        The climb itself is dropped, since it may empty a component that all the rows would keep.
        """
        rows, dim = self.data.shape
        size = max(_LEAST_TRIAL_ROWS, _TRIAL_ROWS_PER_MEAN * count * dim)
        sample = self.data[rng.choice(rows, size, replace=False)] if rows > size else self.data
        trial = replace(self, data=sample)
        found = [
            clustered_start(sample, self.prior, count, rng, self.threads) for _ in range(starts)
        ]
        if starts == 1:
            return found[0]
        return max(found, key=lambda q: trial.ascend(q, _ROUGH_TOL, _TRIAL_ITERATIONS).trace[-1])

    def finish(self, start: Components, tol: float, limit: int) -> Run:
        """Climb roughly, try doing without each component, then climb to the tolerance."""
        if tol == 0:
            return self.ascend(start, tol, limit)
        run = self.ascend(start, max(tol, _ROUGH_TOL), limit)
        for k in np.argsort(run.factors.concentration) if run.converged else ():
            run = self._without(run, int(k))
        rest = self.ascend(run.factors, tol, limit - len(run.trace) + 1)
        return rest._replace(trace=run.trace[:-1] + rest.trace)

    def _without(self, run: Run, k: int) -> Run:
        """Two halves of one cluster merge only slowly by themselves, or never."""
        in_use = run.moments[:, -1, -1] > 0.5
        if not in_use[k] or in_use.sum() == 1:
            return run
        centres, roots, offsets = run.factors.expected_log_odds()
        offsets = np.where(in_use & (np.arange(len(offsets)) != k), offsets, -np.inf)
        _, moments = weighted_moments(self.data, (centres, roots, offsets), self.threads)
        start = self.prior.given(moments, centres)
        trial = self.ascend(start, _ROUGH_TOL, _TRIAL_ITERATIONS, rival=run.trace[-1])
        if trial.trace[-1] <= run.trace[-1]:
            return run
        return trial._replace(trace=[*run.trace, trial.trace[-1]])
