"""Laplace marginal densities (Tierney and Kadane, 1986; Tierney, Kass and Kadane, 1989).

At each value of g the density is maximised over the level set of g, and the directions within that
set are integrated by Laplace. The maxima form a ridge, which is followed outwards from each mode.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastinfer._kernels import steps as compiled_steps
from fastinfer.arguments import Array
from fastinfer.inference.laplace_method.derivatives import Smooth
from fastinfer.inference.laplace_method.modes import Mode
from fastinfer.inference.peak.quadratic import LARGE_DIM
from fastinfer.inference.results import GridMarginal, Marginal, MixedMarginal
from fastinfer.reference import steps as lapack_steps

if TYPE_CHECKING:
    from fastinfer.model import Density

# In nats below the top: how far a ridge is followed, and how far it must get before breaking off.
_DEPTH = 30.0
_LEAST_DEPTH = 9.0
_MOST_STEPS = 250
_MOST_SECONDS = 3.0  # By an estimate, so that the choice is the same on every machine.
_MOST_CORRECTIONS = 10
_SETTLED_GAIN = 1e-6
_FAR_SDS = np.logspace(0, 12, 40)


@dataclass(frozen=True)
class _Station:
    """The maximum on one level set. Lengths are in the sds of the mode's normal approximation."""

    point: Array
    value: float  #: g
    height: float  #: The log density.
    log_mass: float  #: The log of the marginal mass per unit of length across the level sets.
    log_density: float  #: The same per unit of g.
    normal: Array  #: The unit vector across the level set.
    pull: float  #: The slope of `height` along `normal`.
    tangent: Array  #: How `point` moves per unit of length along `normal`.


def is_affordable(density: Density, count: int) -> bool:
    """Whether to follow the ridges of `count` elements, at some twenty Hessians each."""
    dim, evaluation = density.dim, density.function.cost if density.traced else 1e-4
    station = 5e-5 + evaluation * dim / 4 + 3e-10 * dim**3
    return count == 1 or 20 * count * station < _MOST_SECONDS


def laplace_marginal(modes: Sequence[Mode], g: Smooth, index: int) -> Marginal | None:
    """Return the marginal of one element of g, or None if a ridge is lost while it has mass."""
    if any(m.kind == "missing" or (m.kind == "flat-topped" and len(m.point) > 1) for m in modes):
        return None
    parts: list[GridMarginal] = []
    followed: list[list[_Station]] = []
    for mode in modes:
        ridge = _Ridge(mode, g, index, mode.log_integral - modes[0].log_integral)
        if any(ridge.starts_on(stations) for stations in followed):
            continue
        stations = ridge.follow()
        if stations is None:
            return None
        followed.append(stations)
        values = np.array([station.value for station in stations])
        heights = [station.log_density for station in stations]
        parts.append(GridMarginal(values, heights, ridge.support(values)))
    if len(parts) == 1:
        return parts[0]
    masses = np.array([part.log_integral for part in parts])
    return MixedMarginal(parts, np.exp(masses - masses.max()))


class _Ridge:
    """The ridge through one mode, whose integral is exp(`log_share`) times the largest mode's."""

    def __init__(self, mode: Mode, g: Smooth, index: int, log_share: float) -> None:
        self._mode, self._g, self._index, self._log_share = mode, g, index, log_share
        self._whiten = mode.whitening
        self._log_volume = float(np.linalg.slogdet(mode.factor)[1])
        self._value, self._gradient, _ = g.element(mode.point, index)

    def starts_on(self, stations: list[_Station]) -> bool:
        """Whether another mode's ridge ran through this mode, and so has counted its mass."""
        values = [station.value for station in stations]
        if not values[0] < self._value < values[-1]:
            return False
        tracks = np.array([station.point for station in stations]).T
        crossing = np.array([np.interp(self._value, values, track) for track in tracks])
        return bool(np.linalg.norm(self._whiten @ (crossing - self._mode.point)) < 1)

    def follow(self) -> list[_Station] | None:
        """Return the stations in order of g."""
        start = self._settle(self._mode.point)
        if start is None:
            return None
        below = self._descend(start, -1)
        above = None if below is None else self._descend(start, +1)
        if below is None or above is None or len(below) + len(above) < 2:
            return None
        return [*reversed(below), start, *above]

    def support(self, values: Array) -> tuple[float, float]:
        """Return the limits that g approaches far out, or infinities where it has none."""
        limits = [-math.inf, math.inf]
        for end, side in enumerate((-1, 1)):
            slopes = side * self._gradient @ self._mode.factor
            far = self._g.at(self._mode.steepest_line(slopes, _FAR_SDS))[:, self._index]
            levelled = far[1:][far[1:] == far[:-1]]
            if levelled.size and side * (levelled[0] - values[-end]) > 0:
                limits[end] = levelled[0]
        return limits[0], limits[1]

    def _descend(self, start: _Station, side: int) -> list[_Station] | None:
        """Follow one side, in steps short enough for interpolation to be accurate."""
        stations, depths = [start], [0.0]
        step, travelled, turn = 0.5, 0.0, np.zeros_like(start.point)
        for _ in range(_MOST_STEPS):
            here = stations[-1]
            room = self._room(here, side)
            if room <= 1e-13 * travelled:
                return stations[1:]
            length = room if step > 0.7 * room else step
            guess = here.point + length * (side * here.tangent + length / 2 * turn)
            there = self._settle(guess, depths[-1])
            if there is not None and not side * (there.value - here.value) > 0:
                break
            allowed = min(0.004 * math.exp(min(max(depths[-1], 0), 20) / 4), 0.3)
            roughness = math.inf if there is None else self._roughness(here, there) / allowed
            if there is None or roughness > 4:
                if (step := length / 2) < 1e-7 * min(travelled + 1e-3, room):
                    break
                continue
            travelled += length
            turn = side * (there.tangent - here.tangent) / length
            beyond = max(min(travelled + 1, self._room(there, side)), 1e-300)
            stations.append(there)
            depths.append(start.log_mass - there.log_mass - math.log(beyond) - self._log_share)
            if depths[-1] > _DEPTH:
                return stations[1:]
            growth = min(1.5, max(roughness, 1e-9) ** (-1 / 3))
            step = min(growth * length, max(0.75, travelled / 3), 8 / (abs(there.pull) + 1e-9))
        # Past its lowest point an unfinished ridge may be climbing away, as an improper one does.
        lowest = int(np.argmax(depths))
        return stations[1 : lowest + 1] if depths[lowest] > _LEAST_DEPTH else None

    def _room(self, station: _Station, side: int) -> float:
        """Return the length to the bound of the one coordinate that g depends on, if it is one."""
        (moving,) = np.nonzero(self._gradient)
        if len(moving) != 1:
            return math.inf
        speed = side * station.tangent[moving[0]]
        bound = self._mode.density.bounds[int(speed > 0)][moving[0]]
        return float((bound - station.point[moving[0]]) / speed)

    def _roughness(self, here: _Station, there: _Station) -> float:
        """Return the error of the trapezoid rule for the change in height: zero on a parabola."""
        across = (here.normal + there.normal) @ (self._whiten @ (there.point - here.point)) / 2
        return float(abs(there.height - here.height - across * (here.pull + there.pull) / 2))

    def _settle(self, point: Array, depth: float = 0.0) -> _Station | None:
        """Climb by Newton's method within the level set; the grid need not be regular.

        The deeper a station lies, the less its error weighs, and the sooner it counts as settled.
        """
        factor, density = self._mode.factor, self._mode.density
        enough = _SETTLED_GAIN * math.exp(min(max(depth, 0.0), 6.0))
        for _ in range(_MOST_CORRECTIONS):
            if density.space == "natural":
                wanted, point = point, np.clip(point, *density.bounds)
                if math.hypot(*self._whiten @ (wanted - point)) > 1e-9:
                    return None
            height, gradient, hessian = density.value_grad_hessian(point)
            value, slope, bend = self._g.element(point, self._index)
            slope, gradient = slope @ factor, gradient @ factor
            rate = math.sqrt(slope @ slope)
            if not (0 < rate < math.inf and math.isfinite(height + value)):
                return None
            normal = slope / rate
            pull = float(gradient @ normal)
            plane = _Plane(factor.T @ (hessian - bend * (pull / rate)) @ factor, normal)
            step, gain, log_det = plane.solve(gradient - pull * normal)
            if not math.isfinite(gain + log_det):
                return None
            point = point + factor @ step
            if gain < enough:
                log_mass = height + gain - log_det / 2 + self._log_volume
                per_unit, tangent = log_mass - math.log(rate), factor @ (normal + plane.drift())
                return _Station(point, value, height, log_mass, per_unit, normal, pull, tangent)
        return None


class _Plane:
    """A Hessian within the plane at right angles to a unit vector, with -1 across it."""

    def __init__(self, hessian: Array, normal: Array) -> None:
        coupling = hessian @ normal
        self._coupling = coupling - (coupling @ normal) * normal
        self._hessian = np.array([[-1.0]])
        if len(normal) > 1:
            half = normal[:, np.newaxis] * (coupling + self._coupling + normal) / 2
            self._hessian = hessian - half - half.T

    def solve(self, gradient: Array) -> tuple[Array, float, float]:
        """Return Newton's step, its gain and the log determinant, or NaN if there is no maximum."""
        dim = len(gradient)
        kernels, step = compiled_steps if dim <= LARGE_DIM else lapack_steps, np.zeros(dim)
        length, log_det, _, _ = kernels.newton_step(
            gradient, gradient, self._hessian, np.empty((dim, dim)), step
        )
        return step, length * length / 2, log_det

    def drift(self) -> Array:
        """Return how the maximum moves within the plane as the plane advances."""
        return self.solve(self._coupling)[0]
