"""Profile likelihoods: the interval and the curve of one element of a quantity."""

from __future__ import annotations

import functools
import math

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import UnsupportedError
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.estimates import DeltaMethod, Elements, Kind, normal_reach
from fastinfer.inference.likelihood.paths import (
    CoordinatePath,
    Derivatives,
    Path,
    PenaltyPath,
    Station,
)

_MOST_DOUBLINGS = 60


class Profiles:
    """The profiles of a quantity's elements. `highest` is the greatest height that they met."""

    def __init__(self, delta: DeltaMethod, expression: Expr, elements: Elements) -> None:
        self.delta, self.surface, self.peak = delta, delta.surface, delta.peak
        self.expression, self.elements = expression, elements
        self.highest = self.peak.value

    def fall(self, index: int, level: float) -> float:
        """Return the `level` quantile of the profile's fall at an element's true value.

        That is half a chi-squared, except at an end of the support that touches the data. There
        it is exponential, and the factor for the other unknowns is exact for Uniform and Pareto.
        """
        usual = normal_reach(level) ** 2 / 2
        if self.elements.kinds[index] != Kind.BOUND:
            return usual
        drifting = self._depends[index] * (self.delta.drift != 0)
        names = self.surface.density.layout.support_ends & self.surface.slices.keys()
        if not (ends := sum(drifting[self.surface.slices[name]].any() for name in names)):
            return usual
        from scipy.special import gammaincinv

        rows = self.surface.rows
        return float(gammaincinv(ends, level)) * rows / max(rows - self.surface.dim + ends, 1.0)

    def interval(self, index: int, level: float) -> tuple[float, float]:
        """Return the ends of an element's interval."""
        with np.errstate(all="ignore"):
            fall = self.fall(index, level)
            if not self._depends[index].any():
                return (float(self.elements.values[index]),) * 2
            profile = self._profile(index, fall)
            low, high = sorted(profile.end(side, fall) for side in (-1, 1))
        return low, high

    def curve(self, index: int, fall: float, points: int) -> tuple[Array, Array]:
        """Return values of an element, out to where it has fallen by `fall`, and their heights."""
        with np.errstate(all="ignore"):
            profile = self._profile(index, fall)
            stations = [s for side in (-1, 1) for s in profile.walk(side, fall, points // 2)]
            values = np.array([self.value_at(index, station.point) for station in stations])
        heights = np.array([station.height for station in stations])
        values, first = np.unique(values, return_index=True)
        finite = np.isfinite(values + heights[first])
        return values[finite], heights[first][finite]

    def value_at(self, index: int, point: Array) -> float:
        """Evaluate an element."""
        return float(self.surface.values(self.expression, point).flat[index])

    @functools.cached_property
    def inner_point(self) -> Array:
        """The peak; or, if that is at a bound or infinity, a point drawn well back from there."""
        point, drift = self.peak.point, self.delta.drift
        near, far = 0.0, math.inf
        for _ in range(40 if drift.any() else 0):
            times = 2 * near + 1 if far == math.inf else (near + far) / 2
            fall = self.peak.value - float(self.surface.logp(point - times * drift))
            near, far = (times, far) if fall < 0.05 else (near, times)
            if 0.005 < fall < 0.05:
                break
        return point - near * drift

    @functools.cached_property
    def _depends(self) -> Array:
        """For each element, the coordinates that move it at the peak or at a point beside it."""
        spread = np.minimum(np.linalg.norm(self.delta.root, axis=1), 1.0)
        beside = self.inner_point + np.where(spread, spread, 0.1) * np.cos(np.arange(spread.size))
        _, jacobian, variances = self.surface.linearize(self.expression, beside)
        if np.any(variances):
            raise UnsupportedError(
                "A profile is of the parameters alone, but this quantity depends on a latent; use "
                "predict for its error."
            )
        return np.asarray((jacobian != 0) | (self.elements.jacobian != 0))

    def _profile(self, index: int, fall: float) -> _Profile:
        (coordinates,) = np.nonzero(self._depends[index])
        if coordinates.size == 1 and self._is_monotone(index, int(coordinates[0]), fall):
            return _Profile(self, index, int(coordinates[0]))
        return _Profile(self, index, None)

    def _is_monotone(self, index: int, coordinate: int, fall: float) -> bool:
        if self.expression is self.surface.natural:
            return True
        spread = float(np.linalg.norm(self.delta.root[coordinate]))
        reach = 3 * math.sqrt(2 * fall) * (spread or 1.0)
        axis = np.arange(self.surface.dim) == coordinate
        offsets = np.linspace(-reach, reach, 13)
        changes = np.diff([self.value_at(index, self.inner_point + o * axis) for o in offsets])
        return bool((changes >= 0).all() or (changes <= 0).all())


class _Profile:
    """One element's profile, along its coordinate if it is a monotone function of just one."""

    def __init__(self, owner: Profiles, index: int, coordinate: int | None) -> None:
        self.owner, self.index, self.coordinate = owner, index, coordinate
        self.surface, self.peak = owner.surface, owner.peak
        self.kind = owner.elements.kinds[index]

    def end(self, side: int, fall: float) -> float:
        """Return the element's value at one end of the interval."""
        owner = self.owner
        if self._leads_to_limit(side):
            return float(owner.elements.values[self.index])
        if self.peak.converged and (point := self._solve_directly(side, fall)) is not None:
            return owner.value_at(self.index, point)
        inside, outside = self._bracket(side, fall)
        if outside is not None:
            return owner.value_at(self.index, self._crossing(inside, outside, fall).point)
        if self.coordinate is not None:
            far = inside.point.copy()
            far[self.coordinate] = side * math.inf
            limit = owner.value_at(self.index, far)
            return owner.value_at(self.index, inside.point) if math.isnan(limit) else limit
        # The spring has either dragged the quantity along, or left it at the end of its range.
        reached, origin = self._path.position_of(inside.point), self._origin.position
        dragged = abs(reached - origin) > abs(inside.position - origin) / 2
        return side * math.inf if dragged else reached

    def walk(self, side: int, fall: float, count: int) -> list[Station]:
        """Return stations on one side, closer together near the top if the profile levels off."""
        last, outside = self._bracket(side, fall)
        shares = np.arange(1, count + 1) / count
        if outside is None:
            shares = (shares + 4 * shares**3) / 5
        else:
            last = self._crossing(last, outside, fall)
        origin, drop = self._origin.position, self._origin.height - last.height
        stations = [self._origin]
        for position in origin + shares * (last.position - origin):
            stations.append(self._visit(position, stations[-1]))
            if outside is None and abs(stations[-1].height - last.height) < drop / 1000:
                break
        return stations

    def _direction(self, point: Array) -> Array:
        if self.coordinate is None:
            return self._derivatives(point)[1]
        return self._axis

    @functools.cached_property
    def _axis(self) -> Array:
        return np.asarray(np.arange(self.surface.dim) == self.coordinate, dtype=np.float64)

    @functools.cached_property
    def _derivatives(self) -> Derivatives:
        return self.surface.element(self.owner.expression, self.index)

    def _leads_to_limit(self, side: int) -> bool:
        if self.kind not in (Kind.BOUND, Kind.INFINITE):
            return False
        return side * (self._path.position_of(self.peak.point) - self._origin.position) > 0

    def _solve_directly(self, side: int, fall: float) -> Array | None:
        """Solve for the end as Venzon and Moolgavkar (1988) do, but with the peak's curvature.

        Each step then costs one gradient. None unless the steps shrink fast.
        """
        peak, point = self.peak, self.peak.point
        root, height, gradient, last = peak.root, peak.value, peak.gradient, math.inf
        for _ in range(25):
            slope, direction = gradient.dot(root), self._direction(point).dot(root)
            room = 2 * (height - peak.value + fall) + slope.dot(slope)
            if not (room > 0 and direction.any()):
                break
            step = slope + side * math.sqrt(room / direction.dot(direction)) * direction
            point, length = point + root.dot(step), math.sqrt(step.dot(step))
            if length < 1e-4:  # The error left in the end is of the order of this squared.
                return np.asarray(point)
            if not length < 0.6 * last:
                break
            (height, gradient), last = self.surface.value_and_grad(point), length
        return None

    @functools.cached_property
    def _step(self) -> float:
        """A first stride: about a standard error, where there is one."""
        owner = self.owner
        direction = self._direction(owner.inner_point)
        spread = float(np.linalg.norm(direction @ owner.delta.root))
        if self.kind != Kind.REGULAR or not spread:
            sizes = np.where(self.surface.transformed, 1.0, np.abs(owner.inner_point))
            spread = max(spread, float(np.abs(direction) @ sizes)) or 1.0
        logged = self.coordinate is not None and self.surface.transformed[self.coordinate]
        return min(spread, 1.0) if logged else spread

    @functools.cached_property
    def _path(self) -> Path:
        if self.coordinate is None:
            return PenaltyPath(self.surface, self._derivatives, self._step / 30)
        return CoordinatePath(self.surface, self.coordinate)

    @functools.cached_property
    def _origin(self) -> Station:
        point = self.owner.inner_point
        return self._path.visit(self._path.position_of(point), point)

    def _visit(self, position: float, neighbour: Station) -> Station:
        station = self._path.visit(position, neighbour.point)
        if not math.isfinite(station.height) or self.owner.delta.drift.any():
            # The neighbour may have left an unknown stranded at its bound.
            fresh = self._path.visit(position, self.owner.inner_point)
            station = fresh if fresh.height > station.height + 1e-9 else station
        self.owner.highest = max(self.owner.highest, station.height)
        return station

    def _bracket(self, side: int, fall: float) -> tuple[Station, Station | None]:
        """Stride out until the profile is too low, or has levelled off above that."""
        inside, stride, target = self._origin, self._step, self.peak.value - fall
        if inside.height < target:  # The level is so low that the end is on the peak's side.
            position = self._path.position_of(self.peak.point)
            return Station(position, self.peak.point, self.peak.value, 0.0), inside
        for doublings in range(_MOST_DOUBLINGS):
            station = self._visit(inside.position + side * stride, inside)
            if station.height < target:
                return inside, station
            change, stride = abs(station.height - inside.height), 2 * stride
            ahead = abs(station.slope) * stride if self.coordinate is not None else change
            flattening = ahead < change / 4 and ahead < 1e-3 * (station.height - target)
            inside = station
            if flattening or (doublings >= 6 and change < 1e-6):
                break
        return inside, None

    def _crossing(self, inside: Station, outside: Station, fall: float) -> Station:
        """Narrow a bracket by Newton's method on the root of the fall, which is nearly linear."""
        target, width = self.peak.value - fall, abs(outside.position - inside.position)
        latest = outside
        for attempt in range(80):
            fallen = np.float64(self.peak.value - latest.height)
            position = latest.position + 2 * (fallen - np.sqrt(fallen * fall)) / latest.slope
            between = (position - inside.position) * (position - outside.position) < 0
            if not between or attempt % 5 == 4:
                position = (inside.position + outside.position) / 2
            latest = self._visit(float(position), inside)
            if abs(latest.height - target) < 1e-9 + 1e-13 * abs(target):
                return latest
            inside, outside = (latest, outside) if latest.height > target else (inside, latest)
            if abs(outside.position - inside.position) < 1e-10 * width:
                break
        return inside
