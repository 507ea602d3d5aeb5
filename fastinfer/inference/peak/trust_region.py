"""Newton's method with a trust region, on exact derivatives and free of units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from fastinfer._kernels import steps
from fastinfer._kernels.blas import one_blas_thread
from fastinfer.arguments import Array, require_memory
from fastinfer.inference.peak.diagnosis import (
    Trail,
    arrived_in_one_stride,
    confirm,
    describe,
    diagnose,
    is_regular,
)
from fastinfer.inference.peak.objective import Bounds, Objective
from fastinfer.inference.peak.quadratic import LARGE_DIM, Quadratic
from fastinfer.inference.peak.quasi_newton import secant_stride
from fastinfer.inference.peak.result import Peak

_SCALE_MEMORY = 0.8
_IDLE_STEPS = 4
_MOST_KINKS = 20
_MOST_STRIDES = 4


def newton(
    objective: Objective,
    start: Array,
    *,
    bounds: Bounds | None = None,
    units: Array | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 500,
    known: Sequence[Peak] = (),
    costly: bool = False,
) -> Peak:
    """Climb to a local maximum. Where there is none, the result's `status` says why.

    Parameters
    ----------
    objective : Objective
    start : ndarray
    bounds : (lower, upper), optional
        A box to stay in.
    units : ndarray, optional
        A typical size of each coordinate. The first steps are then a fraction of these. By
        default the curvature sets the units and the first step is Newton's own.
    tolerance : float
        The length of the Newton step, in standard errors, at which to stop.
    max_iterations : int
    known : sequence of Peak
        Peaks found before. A search that is about to reach one returns that very object.
    costly : bool
        Whether a Hessian costs several gradients, so that it pays to take BFGS steps between them.

    Examples
    --------
    >>> from fastinfer.inference.peak import FromDerivatives
    >>> gamma = FromDerivatives(lambda x: (3 * x[0] - np.exp(x[0]), 3 - np.exp(x), -np.exp([x])))
    >>> np.exp(newton(gamma, np.zeros(1)).point).round(8)
    array([3.])
    """
    start = np.array(start if bounds is None else np.clip(start, *bounds), dtype=np.float64)
    strides = _MOST_STRIDES if costly and bounds is None and units is None else 0
    threads: AbstractContextManager[None] = nullcontext()
    if start.size > LARGE_DIM // 4:
        require_memory(f"The curvature of {start.size:,} unknowns", 12 * 8 * start.size**2)
        threads = one_blas_thread()
    with np.errstate(all="ignore"), threads:
        return _Climb(objective, start, bounds, units, tolerance, strides).run(
            max_iterations, known
        )


class _Patience:
    """Counts the iterations in a row that neither raised the value nor shortened the step."""

    def __init__(self) -> None:
        self.idle, self.best_value, self.least_decrement = 0, -math.inf, math.inf

    def lasts(self, here: Quadratic) -> bool:
        rises = here.value > self.best_value + 1e-15 * (10 + abs(here.value))
        closes = 1e-6 < here.decrement < 0.9 * self.least_decrement
        moving = (rises or closes) and here.decrement > 4 * here.resolution
        self.idle = 0 if moving else self.idle + 1
        self.best_value = max(self.best_value, here.value)
        self.least_decrement = min(self.least_decrement, here.decrement)
        return self.idle <= _IDLE_STEPS and here.value < 1e100


class _Climb:
    """One search. Steps are measured as |metric * step|, and `radius` limits that length."""

    def __init__(
        self,
        objective: Objective,
        start: Array,
        bounds: Bounds | None,
        units: Array | None,
        tolerance: float,
        strides: int,
    ) -> None:
        self.objective, self.bounds, self.units = objective, bounds, units
        self.tolerance, self.strides = tolerance, strides
        self.here = Quadratic(objective, start, bounds)
        self.scale = np.zeros(start.size)
        self.metric = self.scale if units is None else 1 / units
        self.radius = math.inf if units is None else 0.3
        self.trail = Trail(start)
        self.kinks = 0

    def run(self, max_iterations: int, known: Sequence[Peak]) -> Peak:
        if not self.here.finite:
            return describe(self.here, "not finite", 0, self.bounds)
        self._choose_first_region()
        previous, patience = None, _Patience()
        for iteration in range(max_iterations):
            here = self.here
            self._prepare(here)
            if here.decrement < 1.5:
                if here.decrement < self.tolerance + 4 * here.resolution and is_regular(
                    here, previous
                ):
                    return confirm(self.objective, here, self.trail, iteration, self.bounds)
                for peak in known:
                    if here.definite and peak.distance(here.point + here.step) < 0.25:
                        return peak
                self.trail.add(here)
            if self.kinks > _MOST_KINKS:
                return describe(here, "stalled", iteration, self.bounds)
            if self.strides and self._stride():
                previous = here
                if arrived_in_one_stride(self.here, here, self.tolerance):
                    return describe(self.here, "converged", iteration + 1, self.bounds)
            elif patience.lasts(here) and self._advance():
                previous = here
            elif self._leave_saddle():
                previous, patience = None, _Patience()
            else:
                return diagnose(self.objective, here, self.trail, iteration, self.bounds)
        return describe(self.here, "exhausted", max_iterations, self.bounds)

    def _stride(self) -> bool:
        """Move by gradients alone, if Newton's own step is trusted and the top is still far."""
        here = self.here
        trusted = here.definite and steps.scaled_length(self.metric, here.step) <= self.radius
        if not (trusted and here.decrement > 1e-3):
            return False
        self.strides -= 1
        point = secant_stride(self.objective, here, 50 * self.tolerance * min(here.decrement, 200))
        if point is not None and (trial := Quadratic(self.objective, point)).finite:
            self.here = trial
        return self.here is not here

    def _choose_first_region(self) -> None:
        here = self.here
        steps.track_scale(here.hessian, 0.0, self.scale)
        if min(self.scale.tolist(), default=1.0) < 1e-100:
            # Only its size can tell the units of a coordinate without curvature.
            blank = self.scale < 1e-100
            self.scale[blank] = 1 / np.maximum(np.abs(here.point[blank]), 1.0)
        if self.units is None and not here.definite:
            self.radius = max(steps.scaled_length(1 / self.scale, here.slope), 1.0)

    def _prepare(self, here: Quadratic) -> None:
        steps.track_scale(here.hessian, _SCALE_MEMORY, self.scale)
        if self.units is not None:
            self.metric = 1 / np.maximum(self.units, np.abs(here.point))
        if not here.concave:
            here.make_concave(self.scale)

    def _advance(self) -> bool:
        """Move to a higher point, shrinking the region as needed; False if there is none."""
        here = self.here
        for failures in range(40):
            step, predicted, length = self._propose(here, self.radius)
            trial, predicted = self._visit(here, step, predicted)
            gain = trial.value - here.value if trial.finite else -math.inf
            noise = 1e-13 * abs(here.value) + 40 * here.resolution
            if step is here.step and _closes_in(here, trial, predicted, gain, noise):
                self.here = trial
                return True
            if predicted > 1e-5 + noise and trial.finite:
                if gain < 0.75 * predicted and (step is not here.step or gain < 0.25 * predicted):
                    self.kinks += predicted < 1 and _crosses_kink(here, trial)
                    trial = self._return_to_ridge(trial, length / 2, here.value + 0.75 * predicted)
                elif gain > 1.2 * predicted > 1.2 and self.bounds is None:
                    trial = self._extend(trial, step)
                gain = trial.value - here.value
            ratio = gain / predicted if predicted > 0 else -1.0
            if ratio > 0.75:
                self.radius = max(self.radius, 2 * length)
            elif ratio < 0.25:
                self.radius = length * (0.5 if ratio > 0 else 0.25 ** (1 + failures // 3))
            if ratio > 0.01:
                self.here = trial
                return True
            if abs(predicted) < 1e-15 * (1 + abs(here.value)) or not self.radius > 0:
                break
        return False

    def _propose(self, here: Quadratic, radius: float) -> tuple[Array, float, float]:
        """Return a step within `radius`, its predicted gain and its length."""
        length = steps.scaled_length(self.metric, here.step)
        if length <= radius and length < 1e100:
            return here.step, here.decrement * here.decrement / 2, length
        radius = min(radius, 1e100)
        return *here.bounded_step(self.metric, radius), radius

    def _visit(self, here: Quadratic, step: Array, predicted: float) -> tuple[Quadratic, float]:
        """Evaluate the end of a step, cut back to the bounds, and predict the gain there."""
        point = here.point + step
        if self.bounds is None:
            return Quadratic(self.objective, point), predicted
        inside = np.clip(point, *self.bounds)
        trial = Quadratic(self.objective, inside, self.bounds)
        if (cut := inside != point).any():
            if not trial.finite:
                inside = np.where(cut, inside + 0.01 * (here.point - inside), inside)
                trial = Quadratic(self.objective, inside, self.bounds)
            predicted = here.predicted_gain(inside - here.point)
        return trial, predicted

    def _return_to_ridge(self, trial: Quadratic, radius: float, enough: float) -> Quadratic:
        """Follow a poor step by short ones, before judging it.

        A straight step slides off a curved ridge. Without this the region would shrink to the
        ridge's width, and the search would crawl.
        """
        for _ in range(2):
            if not trial.concave:
                trial.make_concave(self.scale)
            step, predicted, _ = self._propose(trial, radius)
            better = self._visit(trial, step, predicted)[0]
            if not (better.finite and better.value > trial.value):
                break
            trial = better
            if trial.value > enough:
                break
        return trial

    def _extend(self, trial: Quadratic, step: Array) -> Quadratic:
        """Double a step while that pays: on an exponential slope Newton gains one unit a step."""
        origin, best, times = self.here.point, trial.value, 1
        while times < 64:
            value = float(self.objective.logp(origin + 2 * times * step))
            if not best + 0.5 < value < math.inf:
                break
            best, times = value, 2 * times
        if times > 1 and (further := Quadratic(self.objective, origin + times * step)).finite:
            return further
        return trial

    def _leave_saddle(self) -> bool:
        """Look both ways along a direction that curves upwards, where the gradient is no guide."""
        here = self.here
        if here.uphill_curve is None:
            return False
        needed = here.value + 1e-9 + 1e-12 * abs(here.value) + 40 * here.resolution
        for length in 2.0 ** np.arange(2, -50, -1):
            for signed in (length, -length):
                point = here.point + signed * here.uphill_curve
                point = point if self.bounds is None else np.clip(point, *self.bounds)
                if self.objective.logp(point) > needed:
                    trial = Quadratic(self.objective, point, self.bounds)
                    if trial.finite:
                        self.radius = steps.scaled_length(self.metric, point - here.point)
                        self.here = trial
                        return True
        return False


def _crosses_kink(here: Quadratic, trial: Quadratic) -> bool:
    """Whether the slope fell over a step by far more than the curvature at either end explains."""
    step = trial.point - here.point
    smooth = max(abs(step.dot(end.hessian.dot(step))) for end in (here, trial))
    return bool(step.dot(here.gradient - trial.gradient) > 30 * smooth)


def _closes_in(
    here: Quadratic, trial: Quadratic, predicted: float, gain: float, noise: float
) -> bool:
    """Whether to accept a Newton step whose gain may be lost in the value's rounding."""
    if not max(predicted, -gain) < 1e-4 + noise:
        return False
    return trial.decrement <= 0.9 * here.decrement or here.decrement < 1e-7 + 4 * here.resolution
