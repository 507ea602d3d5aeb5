"""Tells a regular maximum from a ridge, a flat top, an endless slope, a pole and a kink.

A small Newton step proves nothing by itself: it also vanishes, in standard errors, on a slope that
levels off at infinity. The difference is that at a regular maximum the curvature settles.
"""

from __future__ import annotations

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.peak.objective import Bounds, Objective
from fastinfer.inference.peak.quadratic import Quadratic
from fastinfer.inference.peak.result import Peak, Status, diagonal_scale

_NULL_EIGENVALUE = 1e-14  # As a share of the largest, with a unit diagonal.


class Trail:
    """The start of a search, and an `anchor` a little short of its end."""

    def __init__(self, start: Array) -> None:
        self.start = start
        self.anchor: Quadratic | None = None

    def add(self, here: Quadratic) -> None:
        """Keep the first point of the final approach."""
        if here.decrement < 0.02 and (self.anchor is None or here.value > self.anchor.value + 2e-3):
            self.anchor = here


def is_regular(here: Quadratic, previous: Quadratic | None) -> bool:
    """Whether the curvature is positive definite beyond rounding, and has stopped changing."""
    if previous is None or not (here.definite and abs(here.log_det - previous.log_det) < 0.01):
        return False
    if here.resolution > 0.1:
        return False
    return here.least_pivot > 1e-6 or not _flat_directions(-here.model, -here.model)[0].size


def arrived_in_one_stride(here: Quadratic, origin: Quadratic, tolerance: float) -> bool:
    """Whether a long way from the last Hessian has ended at a regular maximum.

    On a slope that levels off the curvature would have collapsed on the way, or the step ahead
    would be about as long as the way behind. The step that is left may exceed the tolerance where
    the curvature changes so slowly that taking it would make no difference.
    """
    if not (here.least_pivot > 1e-6 and here.decrement < 1e4 * tolerance and here.resolution < 0.1):
        return False
    change = 2 * np.abs(np.log(here.factor.diagonal() / origin.factor.diagonal())).max()
    steady = change < 6 and change * here.decrement < 100 * tolerance * origin.decrement
    return bool(steady and (np.abs(here.step) <= 0.01 * np.abs(here.point - origin.point)).all())


def describe(here: Quadratic, status: Status, iterations: int, bounds: Bounds | None) -> Peak:
    """Record the end of a search."""
    point, dim = here.point, here.point.size
    factor = here.factor if here.definite and here.held is None else None
    if status == "converged" and here.decrement < 1e-5:
        point = point + here.step
    on_bound = np.zeros(dim, dtype=bool)
    if bounds is not None:
        lower, upper = bounds
        room = np.minimum(point - lower, upper - point)
        on_bound = room * np.sqrt(np.abs(here.hessian.diagonal())) < 1e-8
        on_bound &= here.hessian.diagonal() != 0
        on_bound |= False if here.held is None else here.held
        point = np.where(on_bound, np.where(point - lower < upper - point, lower, upper), point)
        status = "bound" if status == "converged" and on_bound.any() else status
    return Peak(
        point=point,
        value=here.value,
        gradient=here.gradient,
        curvature=-here.hessian,
        status=status,
        factor=factor,
        decrement=here.decrement,
        iterations=iterations,
        on_bound=on_bound,
        flat_directions=np.empty((dim, 0)),
        drift=np.zeros(dim),
    )


def confirm(
    objective: Objective, here: Quadratic, trail: Trail, iterations: int, bounds: Bounds | None
) -> Peak:
    """Record a regular maximum, unless it is only a ripple of rounding far along a level slope."""
    if trail.anchor is not None and not here.log_det > trail.anchor.log_det - 3:
        peak = diagnose(objective, here, trail, iterations, bounds)
        if peak.status == "diverging":
            return peak
    return describe(here, "converged", iterations, bounds)


def diagnose(
    objective: Objective,
    here: Quadratic,
    trail: Trail,
    iterations: int,
    bounds: Bounds | None,
) -> Peak:
    """Say what a search has reached when it can climb no further."""
    if here.resolution > 0.1 or np.abs(here.hessian).max() > 1e250 or here.value > 1e100:
        return describe(here, "unbounded", iterations, bounds)
    if not here.decrement < 0.02 + 10 * here.resolution:
        return describe(here, "stalled", iterations, bounds)
    anchor = trail.anchor or here
    flat, scale = _flat_directions(_curvature(here), _curvature(anchor))
    if not flat.size:
        settled = here.definite and here.decrement < 1e-3 + 10 * here.resolution
        return describe(here, "converged" if settled else "stalled", iterations, bounds)
    peak = describe(here, "flat", iterations, bounds)
    peak.flat_directions, peak.flat_scale = flat, scale
    if not here.least_pivot > 1e-12:
        peak.factor = None
    for origin in (anchor.point, trail.start, 0.0):
        travelled = ((here.point - origin) * scale**2) @ flat
        if rises_for_ever(objective, here.point, here.value, drift := flat @ travelled, bounds):
            peak.status, peak.drift = "diverging", drift
            break
    return peak


def _curvature(here: Quadratic) -> Array:
    if here.held is None:
        return -here.hessian
    return np.where(here.held | here.held[:, None], np.diag(here.held), -here.hessian)


def _flat_directions(curvature: Array, earlier: Array) -> tuple[Array, Array]:
    """Return the directions whose curvature is lost in rounding or has collapsed since `earlier`.

    They are orthonormal in the scale that is returned with them.
    """
    scale = diagonal_scale(np.maximum(np.abs(curvature), np.abs(earlier)))
    units = scale * scale[:, None]
    values, vectors = np.linalg.eigh(np.clip(curvature / units, -1e8, 1e8))
    before = np.sum(vectors * ((earlier / units) @ vectors), axis=0)
    flat = values <= np.maximum(_NULL_EIGENVALUE * max(values[-1], 1.0), np.abs(before) / 3)
    return vectors[:, flat] / scale[:, None], scale


def rises_for_ever(
    objective: Objective, point: Array, value: float, drift: Array, bounds: Bounds | None = None
) -> bool:
    """Whether the objective falls behind the point, but not as far ahead of it."""

    def fall(offset: Array) -> float:
        moved = point + offset
        return value - float(objective.logp(np.clip(moved, *bounds) if bounds else moved))

    for stretch in 1.25 ** np.arange(30):
        if not (behind := fall(-stretch * drift)) < 1e-3:
            return not fall(stretch * drift) > min(behind / 20, 0.01)
    return False
