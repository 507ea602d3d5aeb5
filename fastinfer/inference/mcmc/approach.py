"""Finds a posterior without a usable peak that lies far from the initial point, or in other units.

Warm-up alone does not arrive: a scale swells to cover the distance, and leaves the chain on a thin
curved ridge. Climbing the density would end in a funnel's neck. So the scales move together, the
locations are climbed, and the search goes by mass instead of height.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.inference.peak import lbfgs
from fastinfer.model.nodes import Observation, Unknown

if TYPE_CHECKING:
    from fastinfer.model import Density, Model

_FAR_LOCATION = 30.0
_FAR_LOG_SCALE = 4.0
_HUGE_LOG_SCALE = 32.0
_LIGHT_TAIL_SLOPE = 1e10
_MOST_STRIDES = 20
_CLIMB_ITERATIONS = 60
_PROBES = 32


class Region(NamedTuple):
    """A point, and each coordinate's standard deviation if the others stay there."""

    centre: Array
    widths: Array


def approach(density: Density) -> Region | None:
    """Return where to start instead of the initial point, or None if that will do."""
    if not density.traced:
        return None
    search, start = _Search(density), density.initial_point()
    if not search.is_far(start):
        return None
    region = search.in_best_units(start)
    # Half, since a mode may lie well short of where the density was seen to rise.
    near = np.where(search.scales, _FAR_LOG_SCALE, _FAR_LOCATION) / 2
    has_moved = (np.abs(region.centre - start) > near).any()
    return region if has_moved and math.isfinite(search.log_mass(region)) else None


def _logarithms(model: Model) -> set[expr.Expr]:
    """Return the expressions whose exponentials the model's distributions take."""
    random = [node for node in model.nodes.values() if isinstance(node, Unknown | Observation)]
    parts = [part for node in random for part in node.distribution.expressions()]
    return {each.args[0] for each in expr.walk(parts) if each.op.name == "exp"}


class _Search:
    """Scales have a lower bound alone, or are written as logarithms. Locations are unbounded."""

    def __init__(self, density: Density) -> None:
        self.function = density.point_function()
        self.locations, self.scales = np.zeros((2, density.dim))
        logarithms = _logarithms(density.model)
        for name, unknown in density.model.unknowns.items():
            support = unknown.support
            if support.has_upper or support.structure not in (None, "vector", "matrix"):
                continue
            is_logarithm = unknown.variable in logarithms and not unknown.hierarchical
            kind = self.scales if support.has_lower or is_logarithm else self.locations
            kind[density.slices[name]] = 1

    def is_far(self, point: Array) -> bool:
        """Whether the density is still rising a long way uphill, in locations or in scales."""
        gradient = self.function(point)[1]
        for chosen, distance in (self.locations, _FAR_LOCATION), (self.scales, _FAR_LOG_SCALE):
            uphill = gradient * chosen
            stride = uphill * (distance / np.abs(uphill).max())
            if uphill.any() and self.function(point + stride)[1] @ stride > 0:
                return True
        return False

    def in_best_units(self, start: Array) -> Region:
        """Shift the log scales by strides that double while they gain mass, and otherwise halve."""
        # A prior with a light tail, as on degrees of freedom, would hold all the scales back.
        may_grow = self.function(start + _HUGE_LOG_SCALE * self.scales)[1] > -_LIGHT_TAIL_SLOPE
        ways = [way for way in (self.scales * may_grow, -self.scales) if way.any()]
        best, stride = self.climbed(start), 1.0
        for _ in range(_MOST_STRIDES):
            tried = (self.climbed(best.centre + stride * way) for way in ways)
            better = next((r for r in tried if self.log_mass(r) > self.log_mass(best) + 1), None)
            best, stride = (best, stride / 2) if better is None else (better, stride * 2)
            if stride < 0.5:
                break
        return best

    def log_mass(self, region: Region) -> float:
        return float(self.function(region.centre)[0] + np.log(region.widths) @ self.locations)

    def climbed(self, point: Array) -> Region:
        def in_locations(x: Array) -> tuple[float, Array]:
            value, gradient = self.function(x)
            return value, gradient * self.locations

        variances = self.widths(point) ** 2
        top = lbfgs(
            in_locations,
            point,
            variances=variances,
            tolerance=0.1,
            max_iterations=_CLIMB_ITERATIONS,
        ).point
        return Region(top, self.widths(top))

    def widths(self, point: Array) -> Array:
        """Take the curvature from differences of gradients, several coordinates to a probe."""
        gradient, curvature = self.function(point)[1], np.empty(len(point))
        steps = 1e-5 * np.maximum(np.abs(point), 1.0)
        for first in range(min(_PROBES, len(point))):
            chosen, moved = slice(first, None, _PROBES), point.copy()
            moved[chosen] += steps[chosen]
            curvature[chosen] = np.abs(self.function(moved)[1] - gradient)[chosen] / steps[chosen]
        widths = np.where((curvature > 0) & (curvature < math.inf), curvature**-0.5, 1.0)
        return np.where(self.locations, widths, np.minimum(widths, 1.0))
