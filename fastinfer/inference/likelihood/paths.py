"""The ridge of a surface: its maximum for each value of one quantity."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.likelihood.kinks import slide_along_kinks
from fastinfer.inference.peak import FromDerivatives, Objective, Restricted, newton

Derivatives = Callable[[Array], tuple[float, Array, Array]]


class Station(NamedTuple):
    """A point of a ridge, with the surface's height and its slope along the ridge."""

    position: float
    point: Array
    height: float
    slope: float


class Path(Protocol):
    """A ridge that can be visited at any position."""

    def position_of(self, point: Array) -> float:
        """Return the position at which a point lies."""

    def visit(self, position: float, start: Array) -> Station:
        """Maximise at a position, from a start."""


class CoordinatePath:
    """The ridge along one coordinate, which is held while the others climb."""

    def __init__(self, objective: Objective, coordinate: int) -> None:
        self._objective, self._coordinate = objective, coordinate

    def position_of(self, point: Array) -> float:
        return float(point[self._coordinate])

    def visit(self, position: float, start: Array) -> Station:
        held = np.arange(start.size) == self._coordinate
        point = np.where(held, position, start)
        if point.size > 1:
            rest = Restricted(self._objective, point, ~held)
            point = rest.whole(_climb(rest, rest.start))
        height, gradient = self._objective.value_and_grad(point)
        return Station(position, point, _defined(height), float(gradient[self._coordinate]))


class PenaltyPath:
    """The ridge along any function q, by a spring that pulls q towards the position.

    Wherever the spring leaves q, the point is exactly on the ridge. So the pull need not be
    strong, and a position beyond the range of q does no harm.
    """

    def __init__(self, objective: Objective, quantity: Derivatives, slack: float) -> None:
        self._objective, self._quantity, self._stiffness = objective, quantity, slack**-2

    def position_of(self, point: Array) -> float:
        return self._quantity(point)[0]

    def visit(self, position: float, start: Array) -> Station:
        def pulled(x: Array) -> tuple[float, Array, Array]:
            height, gradient, hessian = self._objective.value_grad_hessian(x)
            value, direction, bend = self._quantity(x)
            force = self._stiffness * (position - value)
            return (
                height - force * (position - value) / 2,
                gradient + force * direction,
                hessian + force * bend - self._stiffness * np.outer(direction, direction),
            )

        point = _climb(FromDerivatives(pulled), start)
        slope = self._stiffness * (self.position_of(point) - position)
        return Station(position, point, _defined(self._objective.logp(point)), slope)


def _climb(objective: Objective, start: Array) -> Array:
    peak = newton(objective, start, tolerance=1e-6, max_iterations=200)
    if peak.status in ("stalled", "exhausted"):
        return slide_along_kinks(objective, peak.point)
    return peak.point


def _defined(height: float) -> float:
    return -math.inf if math.isnan(height) else float(height)
