"""The peak, or the several peaks, of a model's density."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array
from fastinfer.errors import InferenceError
from fastinfer.inference.peak.objective import Bounds
from fastinfer.inference.peak.quadratic import LARGE_DIM
from fastinfer.inference.peak.quasi_newton import lbfgs
from fastinfer.inference.peak.result import Peak
from fastinfer.inference.peak.trust_region import newton
from fastinfer.model.density import Density, with_hessian

_FEWEST_FOR_STRIDES = 8
_COSTLY_SECONDS = 1e-4


def find_peak(
    density: Any,
    start: ArrayLike | None = None,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 500,
) -> Peak:
    """Find the local maximum of a density that lies uphill of `start`.

    It emits no warning. If there is no regular maximum it returns the best point reached.

    Parameters
    ----------
    density : Density
        Or any `Objective`. Its `bounds` are kept to, and it needs `initial_point` if no start is
        given.
    start : array_like, optional
    tolerance : float
        The length of the Newton step, in standard errors, at which to stop.
    max_iterations : int

    Raises
    ------
    InferenceError
        If the density is not finite at the start nor anywhere tried around it.
    """
    point = density.initial_point() if start is None else np.asarray(start, dtype=np.float64)
    bounds = _bounds_of(density)
    options: dict[str, Any] = {"tolerance": tolerance, "max_iterations": max_iterations}
    options["costly"] = has_costly_hessian(density)
    for attempt in _nearby(point):
        if attempt.size > LARGE_DIM and bounds is None:
            attempt = lbfgs(density.value_and_grad, attempt, max_iterations=max_iterations).point
        peak = newton(density, attempt, bounds=bounds, **options)
        if peak.status != "not finite":
            return peak
    cause = density.explain(point) if hasattr(density, "explain") else ""
    raise InferenceError(
        "The log density or its derivatives are not finite at the start, nor at 60 points around "
        f"it. {cause} Give the unknowns starting values with init=, or bounds."
    )


def find_peaks(
    density: Any,
    starts: int | ArrayLike = 8,
    *,
    first: Peak | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 500,
) -> list[Peak]:
    """Find distinct maxima from several starts: regular ones, highest first, then the rest.

    Parameters
    ----------
    density : Density
    starts : int or array_like
        The starts as rows; or how many to scatter around the peak above the initial point, which
        is skipped if the density is known to be `unimodal`.
    first : Peak, optional
        A peak that has been found already.
    tolerance, max_iterations
        As for `find_peak`.
    """
    limits: dict[str, Any] = {"tolerance": tolerance, "max_iterations": max_iterations}
    if isinstance(starts, int):
        first = first or find_peak(density, **limits)
        count = 0 if getattr(density, "unimodal", False) else starts
        starts = scattered_starts(first, count)
        limits["max_iterations"] = min(max_iterations, 60 + 2 * first.iterations)
    points = np.asarray(starts, dtype=np.float64)
    peaks = climb_from_each(density, points, [first] if first else [], **limits)
    peaks = peaks or [find_peak(density, points[0], **limits)]
    ranked: list[Peak] = []
    for peak in peaks:
        place = next((i for i, other in enumerate(ranked) if _outranks(peak, other)), len(ranked))
        ranked.insert(place, peak)
    return ranked


def climb_from_each(
    density: Any, starts: Iterable[Array], found: Iterable[Peak] = (), **limits: Any
) -> list[Peak]:
    """Return `found` followed by each new peak that the starts lead to, in the order met."""
    peaks, bounds, costly = list(found), _bounds_of(density), has_costly_hessian(density)
    for start in starts:
        regular = [peak for peak in peaks if peak.converged]
        peak = newton(density, start, bounds=bounds, known=regular, costly=costly, **limits)
        if peak.status != "not finite" and not any(_same(peak, other) for other in peaks):
            peaks.append(peak)
    return peaks


def has_costly_hessian(density: Any) -> bool:
    """Whether gradients are the cheaper way to climb. An objective may say so as `costly`."""
    if not isinstance(density, Density):
        return bool(getattr(density, "costly", False))
    if density.dim < _FEWEST_FOR_STRIDES:
        return False
    return not density.traced or density.function.derive(with_hessian).cost > _COSTLY_SECONDS


def scattered_starts(peak: Peak, count: int, reach: float = 100.0) -> Array:
    """Return points in opposite pairs around a peak, from 4 to `reach` standard errors away."""
    dim = peak.point.size
    if not count or not dim:
        return np.empty((0, dim))
    pairs = (count + 1) // 2
    offsets = _directions(pairs, dim) @ peak.root.T
    if not peak.converged:  # Its standard errors may be astronomical.
        sizes = np.maximum(np.abs(peak.point), 1.0)
        offsets /= np.maximum(np.abs(offsets / sizes).max(axis=1, keepdims=True) * 30, 1.0)
    offsets *= (4 * (reach / 4) ** (np.arange(pairs, 0, -1) / pairs - 0.5 / pairs))[:, None]
    return np.asarray(peak.point + np.stack([offsets, -offsets], 1).reshape(-1, dim)[:count])


@functools.lru_cache(maxsize=16)
def _directions(count: int, dim: int) -> Array:
    """Rows of mean square 1, spread by an additive recurrence; numpy.random takes 10 ms to load."""
    steps = np.sqrt(np.arange(2, dim + 2) * math.pi) % 1
    rows = (np.arange(1, count + 1)[:, None] * steps + 0.3) % 1 - 0.5
    return np.asarray(rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True)))


def _nearby(point: Array) -> Iterator[Array]:
    """The point, then others ever further from it."""
    yield point
    sizes = np.maximum(np.abs(point), 1.0)
    for spread, direction in zip(
        np.geomspace(0.01, 1e4, 30), _directions(30, point.size), strict=True
    ):
        yield point + spread * sizes * direction
        yield point - spread * sizes * direction


def _bounds_of(density: Any) -> Bounds | None:
    if getattr(density, "space", None) == "unconstrained":
        return None
    bounds: Bounds | None = getattr(density, "bounds", None)
    if bounds is None or (np.isinf(bounds[0]).all() and np.isinf(bounds[1]).all()):
        return None
    return bounds


def _same(peak: Peak, other: Peak) -> bool:
    if peak is other or (peak.converged and other.converged):
        return other.distance(peak.point) < 0.01
    return peak.status == other.status and abs(peak.value - other.value) < 1e-6 + other.rounding


def _outranks(peak: Peak, other: Peak) -> bool:
    regular, other_regular = (each.status in ("converged", "bound") for each in (peak, other))
    if regular != other_regular:
        return regular
    return peak.value > other.value + other.rounding
