"""Maximises the ELBO on fixed draws, and doubles them until fresh ones agree.

This is deterministic ADVI (Giordano, Ingram and Broderick, 2024): no learning rate, and a real test
of convergence.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from fastinfer._kernels.runner import Bar, Progress
from fastinfer.arguments import Array
from fastinfer.errors import InferenceError
from fastinfer.inference.integration.compiled import Workers, point_cost
from fastinfer.inference.peak import Peak, lbfgs
from fastinfer.inference.variational_fit.design import balanced_normals, is_whitened
from fastinfer.inference.variational_fit.families import Family, FullRank, MeanField

if TYPE_CHECKING:
    from fastinfer.model import Density

MOST_FRAMED = 300  # Up to this many unknowns, Hessians steer the search.
_LEAST_PAIRS = 16
_CHEAP_PAIRS, _CHEAP_SECONDS = 256, 3e-4
_BLIND_SCALE = 0.1
_ITERATIONS_PER_ROUND = 60
_MOST_ROUNDS = 40
_FRAME_POINTS = 8
_GROWTH_SECONDS = 0.3  # Draws stop doubling once one evaluation of them would take about this.


@dataclass
class Search:
    """The state of one fit. `draw_error` is how far fresh draws would move it, in sds."""

    density: Density
    rng: np.random.Generator
    workers: Workers
    trace: list[float] = field(default_factory=list)
    converged: bool = False
    draw_error: float = math.inf
    noise: Array = field(init=False)

    def run(self, q: Family, draws: int | None, tol: float, max_draws: int) -> Family:
        """Return the best member of the family that `q` belongs to."""
        with closing(Bar(Progress("fitting", 0, self.workers.progress))) as bar:  # No known total.
            return self._grow(q, draws, tol, max_draws, bar)

    @np.errstate(all="ignore")
    def _grow(self, q: Family, draws: int | None, tol: float, max_draws: int, bar: Bar) -> Family:
        dim = self.density.dim
        each = 2 * point_cost(self.density) + 2e-8 * dim
        pairs = (draws + 1) // 2 if draws else _first_pairs(q, each)
        most = min(max_draws, max(_GROWTH_SECONDS / each, 8 * pairs))
        self.noise = balanced_normals(pairs, dim, self.rng)
        while True:
            q = self._climb(self._feasible(q), tol / 20, bar)
            fresh = balanced_normals(len(self.noise) // 2, dim, self.rng)
            # Both sets are noisy, so the step that fresh draws ask for overstates the error of one.
            step = self.objective(q, np.zeros(q.size), fresh)[1]
            self.draw_error = float(np.nan_to_num(q.distance(step), nan=np.inf)) / math.sqrt(2)
            if self.draw_error <= tol or draws or not self.converged:
                return q
            # Whitening removes most of the error, and joining smaller sets does not whiten.
            may_whiten = is_whitened(dim, dim) and len(fresh) < 2 * dim
            is_last = 2 * len(fresh) > most
            is_worth_more = self.draw_error > 5 * tol and 2 * dim * each < 10 * _GROWTH_SECONDS
            if may_whiten and (is_worth_more if is_last else len(fresh) >= dim):
                self.noise = balanced_normals(max(len(fresh), dim), dim, self.rng)
            elif is_last:
                return q
            else:
                self.noise = np.concatenate([self.noise, fresh])

    def objective(self, q: Family, step: Array, noise: Array) -> tuple[float, Array]:
        """Return the ELBO after a step, and its gradient."""
        moved = q.moved(step)
        points = moved.points(noise)
        logs, gradients = self.density.value_and_grad(points, threads=self.workers.threads)
        return elbo(moved, logs), q.slope(step, noise, gradients)

    def _elbo(self, q: Family) -> float:
        return elbo(q, self.density.logp(q.points(self.noise), threads=self.workers.threads))

    def _feasible(self, q: Family) -> Family:
        """Narrow `q` until the density is finite at every draw, and no longer gains by that."""
        best = self._elbo(q)
        for _ in range(100):
            narrower = q.narrowed(0.25)
            if best > self.density.logp(q.loc) + q.log_volume - 2 * len(q.loc):
                return q
            value = self._elbo(narrower)
            if math.isfinite(best) and not value > best:
                return q
            q, best = narrower, value
        if math.isfinite(best):
            return q
        raise InferenceError(
            f"The log density is not finite around the start. {self.density.explain(q.loc)} Give "
            "the unknowns starting values with init=, or bounds."
        )

    def _climb(self, q: Family, tolerance: float, bar: Bar) -> Family:
        """Run L-BFGS in rounds, each in a fresh chart."""
        values: list[float] = []

        def objective(step: Array) -> tuple[float, Array]:
            value, slope = self.objective(q, step, self.noise)
            if not values or value > values[-1]:
                values.append(value)
                bar.show(len(self.trace) + len(values))
            return value, slope

        self.converged = False
        for _ in range(_MOST_ROUNDS):
            limit = _ITERATIONS_PER_ROUND * (1 if len(q.loc) <= MOST_FRAMED else 4)
            start, variances = np.zeros(q.size), np.ones(q.size)
            top = lbfgs(
                objective, start, variances=variances, tolerance=tolerance, max_iterations=limit
            )
            is_near = q.distance(top.point) < 0.5
            q = q.moved(top.point) if is_near else self._reframed(q.moved(top.point))
            self.converged = top.converged and is_near
            if self.converged or not top.iterations or not math.isfinite(q.log_volume):
                break
        self.trace += values
        return q

    def _reframed(self, q: Family) -> Family:
        """Steer by the average curvature at a few draws."""
        if isinstance(q, FullRank) or len(q.loc) > MOST_FRAMED:
            return q
        few = self.noise[: _FRAME_POINTS // 2]
        points = q.points(np.concatenate([few, -few]))
        hessian = self.density.hessian(points, threads=self.workers.threads).mean(axis=0)
        if not np.isfinite(scaled := hessian * np.outer(q.scale, q.scale)).all():
            return replace(q, frame=None)
        values, vectors = np.linalg.eigh(scaled)
        if not abs(scaled.diagonal()).min() > 0.1:  # Kinks hide their curvature from the Hessian.
            return replace(q, frame=None)
        return replace(
            q, frame=q.scale[:, None] * vectors / np.sqrt(np.maximum(abs(values), 1e-10))
        )


def _first_pairs(q: Family, seconds_each: float) -> int:
    """Enough to whiten, and more where they cost next to nothing: small sets can agree by luck."""
    dim = len(q.loc)
    whitening = 2 * dim if isinstance(q, FullRank) else dim * (dim <= MOST_FRAMED)
    return max(_LEAST_PAIRS, whitening, min(int(_CHEAP_SECONDS / seconds_each / 2), _CHEAP_PAIRS))


def elbo(q: Family, logs: Array) -> float:
    """Return the mean of the log density at draws from `q`, plus the entropy of `q`."""
    return float(logs.mean()) + q.log_volume + len(q.loc) * (1 + math.log(2 * math.pi)) / 2


def starting_member(density: Density, family: str, peaks: Sequence[Peak]) -> Family:
    """Take the Laplace fit of the heaviest peak, or else a narrow one at the initial point."""
    if regular := [peak for peak in peaks if peak.converged]:
        peak = max(regular, key=lambda peak: peak.log_integral)
        if family == "full_rank":
            return FullRank(peak.point, peak.root)
        return MeanField(peak.point, peak.curvature.diagonal() ** -0.5, peak.root)
    loc, scale = density.initial_point(), np.full(density.dim, _BLIND_SCALE)
    return FullRank(loc, np.diag(scale)) if family == "full_rank" else MeanField(loc, scale)
