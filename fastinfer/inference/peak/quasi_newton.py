"""Limited-memory BFGS, for many unknowns and for objectives with kinks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels import steps
from fastinfer.arguments import Array
from fastinfer.inference.peak.objective import Objective
from fastinfer.inference.peak.quadratic import Quadratic

_LONGEST_STRIDE = 25


class Ascent(NamedTuple):
    """The end of an L-BFGS search. `variances` is its rough guess at the inverse curvature."""

    point: Array
    value: float
    gradient: Array
    variances: Array
    converged: bool
    iterations: int


def lbfgs(
    value_and_grad: Callable[[Array], tuple[Any, Array]],
    start: Array,
    *,
    variances: Array | None = None,
    tolerance: float = 1e-6,
    max_iterations: int = 2000,
    memory: int = 12,
) -> Ascent:
    """Climb by gradients alone, learning each coordinate's units on the way.

    Parameters
    ----------
    value_and_grad : callable
    start : ndarray
    variances : ndarray, optional
        A guess at the squared scale of each coordinate.
    tolerance : float
        The estimated distance from the top, in standard errors, at which to stop.
    max_iterations, memory : int

    Examples
    --------
    >>> lbfgs(lambda x: (-np.sum((x - 2) ** 2), 4 - 2 * x), np.zeros(2)).point.round(6)
    array([2., 2.])
    """
    point = np.array(start, dtype=np.float64)
    value, gradient = value_and_grad(point)
    with np.errstate(all="ignore"):
        if variances is None:
            variances = np.full(point.size, 1 / max(float(np.linalg.norm(gradient)), 1e-150))
        inverse = _InverseCurvature(variances, memory)
        iteration, close, idle, slope = 0, 0, 0, math.inf
        while iteration < max_iterations and close < 3 and idle < 8:
            direction = inverse.times(gradient)
            slope = float(gradient.dot(direction))
            found = _line_search(value_and_grad, point, float(value), direction, slope)
            if found is None:
                break
            idle = 0 if found[1] - value > 1e-14 * (1 + abs(value)) else idle + 1
            step, value, new_gradient = found
            inverse.update(step, gradient - new_gradient)
            point, gradient, iteration = point + step, new_gradient, iteration + 1
            close = close + 1 if slope < tolerance**2 else 0
    converged = slope < tolerance**2 + 1e-12 * abs(value)
    return Ascent(point, float(value), gradient, inverse.diagonal, converged, iteration)


def secant_stride(objective: Objective, here: Quadratic, tolerance: float) -> Array | None:
    """Follow one Hessian by full BFGS steps for as long as they pay; None if the first does not.

    On a large regression a dozen gradients do the work of five Hessians.
    """
    root = np.linalg.inv(here.factor.T)
    point, value, slope = here.point, here.value, here.gradient.dot(root)
    inverse = _InverseCurvature(np.ones(point.size), _LONGEST_STRIDE)
    for _ in range(_LONGEST_STRIDE):
        step = inverse.times(slope)
        ahead, rise = point + root.dot(step), slope.dot(step)
        if rise < tolerance**2:
            return np.asarray(ahead)
        new_value, gradient = objective.value_and_grad(ahead)
        change = slope - gradient.dot(root)
        gain = new_value - value + 1e-13 * abs(value)
        # A step that overshoots a little still tells of the curvature.
        if not (gain > -2 * rise and (product := inverse.remember(step, change))):
            break
        inverse.diagonal.fill(product / change.dot(change))
        if gain > 0:
            point, value, slope = ahead, new_value, slope - change
    return None if point is here.point else point


class _InverseCurvature:
    """The latest steps and gradient changes, over a diagonal."""

    def __init__(self, diagonal: Array, memory: int) -> None:
        self.diagonal, self._memory = np.ascontiguousarray(diagonal, dtype=np.float64), memory
        # The window of pairs slides along twice its length before it is moved back.
        self._moves, self._changes = np.empty((2, 2 * memory, diagonal.size))
        self._end = 0

    def times(self, vector: Array) -> Array:
        window, result = slice(max(self._end - self._memory, 0), self._end), np.array(vector)
        steps.secant_direction(self._moves[window], self._changes[window], self.diagonal, result)
        return result

    def remember(self, step: Array, change: Array) -> float:
        """Keep a pair and return its product; or 0, if it shows no downward curvature."""
        product = float(step.dot(change))
        if not 0 < product < math.inf:
            return 0.0
        if self._end == len(self._moves):
            self._end = self._memory
            for rows in (self._moves, self._changes):
                rows[: self._end] = rows[self._end :]
        self._moves[self._end], self._changes[self._end] = step, change
        self._end += 1
        return product

    def update(self, step: Array, change: Array) -> None:
        """Keep a pair, and let the diagonal learn from it."""
        if not (product := self.remember(step, change)):
            return
        # The diagonal of the BFGS update, after rescaling (Gilbert and Lemarechal, 1989).
        curvature = change.dot(self.diagonal * change) / product / self.diagonal
        pushed = curvature * step
        updated = curvature + change * change / product - pushed * pushed / pushed.dot(step)
        diagonal = 1 / np.maximum(updated, 1e-8 * curvature)
        if np.isfinite(diagonal).all() and diagonal.all():
            self.diagonal = diagonal


def _line_search(
    value_and_grad: Callable[[Array], tuple[Any, Array]],
    point: Array,
    value: float,
    direction: Array,
    slope: float,
) -> tuple[Array, float, Array] | None:
    """Bracket a step that meets the weak Wolfe conditions, which also exists beside a kink."""
    if not 0 < slope < math.inf:
        return None
    short, long, size, found = 0.0, math.inf, 1.0, None
    for _ in range(60):
        step = size * direction
        new_value, gradient = value_and_grad(point + step)
        gain, new_slope = float(new_value) - value, float(gradient.dot(direction))
        if abs(gain) < 1e-14 * abs(value):  # Lost in rounding, so the slopes must judge.
            gain = size * (slope + new_slope) / 2
        if not (gain >= 1e-4 * size * slope and math.isfinite(gain + new_slope)):
            long = size
        elif new_slope > 0.9 * slope:
            short, found = size, (step, new_value, gradient)
        else:
            return step, new_value, gradient
        if long == math.inf:
            size *= 4
        elif (long - short) * slope < 1e-16 * abs(value) and long - short < 1e-3:
            break
        elif short:
            size = (short + long) / 2
        else:
            top = slope * size / (2 * (slope * size - gain))
            size *= min(max(top, 0.1), 0.5) if math.isfinite(top) else 0.1
    return found
