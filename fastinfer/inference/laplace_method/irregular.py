"""Peaks that are not bell-shaped: those on a bound, and those with a flat top.

Each is a product of shapes along independent axes. Axes with curvature are normal, as usual.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.laplace_method.derivatives import derivatives_along
from fastinfer.inference.laplace_method.modes import Axis, Mode
from fastinfer.inference.peak import Peak

if TYPE_CHECKING:
    from fastinfer.model import Density

_DEPTH = 40.0  # nats: an axis ends where its shape has fallen this far
_HIGHEST_ORDER = 12
_MEAN_FIELD_SWEEPS = 20


def bound_mode(density: Density, peak: Peak) -> Mode | None:
    """Integrate the second-order expansion, slope included, over the side that is allowed.

    With several active bounds, each feels the others at their mean distance from their own.
    """
    held, free = np.flatnonzero(peak.on_bound), np.flatnonzero(~peak.on_bound)
    identity = np.eye(len(peak.point))
    normal = _normal_axes(peak.curvature, identity[:, free])
    inward = identity[:, held] * np.where(peak.point == density.bounds[0], 1.0, -1.0)[held]
    for axis in normal:  # The free coordinates follow their conditional maximum.
        inward -= np.outer(axis.direction, axis.direction @ peak.curvature @ inward)
    slopes, bends = -peak.gradient @ inward, inward.T @ peak.curvature @ inward
    coupling = bends - np.diag(bends.diagonal())
    widths = (density.bounds[1] - density.bounds[0])[held]
    means, axes = np.zeros(len(held)), {}
    for _ in range(_MEAN_FIELD_SWEEPS if coupling.any() else 1):
        for j, direction in enumerate(inward.T):
            slope = slopes[j] + coupling[j] @ means
            axes[j] = _bound_axis(direction, slope, max(bends[j, j], 0.0), widths[j])
            means[j] = axes[j].mean
    tops = [axis.direction for axis in axes.values() if not _describes(density, peak, axis)]
    if tops:  # Neither slope nor curvature gives the width.
        return flat_mode(density, replace(peak, flat_directions=np.transpose(tops)))
    every = (*axes.values(), *normal)
    total = peak.value + sum(axis.log_integral for axis in every) + means @ coupling @ means / 2
    return Mode("on a bound", peak.point, float(total), density, peak, every)


def flat_mode(density: Density, peak: Peak) -> Mode | None:
    """Use the first derivative that is not zero along the one flat direction, if there is one.

    For order k that gives exp(f) (2/k) Γ(1/k) (k! / |f^(k)|)^(1/k), less what lies out of bounds.
    """
    if peak.flat_directions.shape[1] != 1 or not density.traced:
        return None
    basis = np.linalg.qr(peak.flat_directions, mode="complete")[0]
    direction = np.ascontiguousarray(basis[:, 0])
    width = _width(density, peak, direction)
    if not math.isfinite(width):
        return None
    point = peak.point
    for order in range(3, _apparent_order(density, peak, direction * width) + 1):
        point, terms = _centre(density, point, direction * width, order)
        behind, ahead = _room(density, point, direction)
        falls = terms[-1] < 0 if order % 2 == 0 else min(behind, ahead) < 1e-6 * width
        if falls and abs(terms[-1]) > max(1e-6, 1e4 * abs(terms[1:-1]).max()):
            scale = width / abs(terms[-1]) ** (1 / order)
            reach = scale * _DEPTH ** (1 / order)
            span = -min(behind, reach), min(ahead, reach)
            flat = _axis(direction, *span, lambda t: -(abs(t / scale) ** order))  # noqa: B023
            axes = (flat, *_normal_axes(-density.hessian(point), basis[:, 1:]))
            total = density.logp(point) + sum(axis.log_integral for axis in axes)
            return Mode("flat-topped", point, float(total), density, peak, axes)
    return None


def _describes(density: Density, peak: Peak, axis: Axis) -> bool:
    """Whether the density is still there at the axis's mean, where its shape is down by about 1."""
    return bool(density.logp(peak.point + axis.mean * axis.direction) > peak.value - 10)


def _width(density: Density, peak: Peak, direction: Array) -> float:
    """Return roughly how far along the line the density falls by half a nat, or the line ends."""
    lengths = 2.0 ** np.arange(-150, 150, 0.5)
    widths = []
    for side, room in zip((-1, 1), _room(density, peak.point, direction), strict=True):
        inside = lengths[lengths < room]
        heights = density.logp(peak.point + np.outer(side * inside, direction))
        widths.append(min([room, *inside[heights < peak.value - 0.5]]))
    return max(widths)


def _apparent_order(density: Density, peak: Peak, step: Array) -> int:
    """Return the power by which the density falls, which spares compiling hopeless derivatives."""
    heights = density.logp(peak.point + np.multiply.outer([[0.5, -0.5], [0.25, -0.25]], step))
    far, near = np.where(np.isfinite(heights), peak.value - heights, 0).sum(axis=1)
    power = np.log2(far / near)
    # The search stops off the centre, which makes the power seem lower than it is.
    return math.ceil(min(power + 1, _HIGHEST_ORDER)) if power > 2.2 else 0


def _centre(density: Density, point: Array, step: Array, order: int) -> tuple[Array, Array]:
    """Find where derivative `order` - 1 vanishes: a simple root, if `order` is the first left.

    Returns that point and its Taylor coefficients per `step`, from the first to `order`.
    """
    for _ in range(100):
        found = derivatives_along(density, point, step, order + order % 2)[:order]
        shift = found[-2] / found[-1] if found[-1] else 0.0
        moved = np.clip(point - shift * step, *density.bounds)
        if not 1e-14 < abs(shift) < 0.5 or np.array_equal(moved, point):
            break
        point = moved
    return point, found / np.cumprod(np.arange(1.0, order + 1))


def _room(density: Density, point: Array, direction: Array) -> tuple[float, float]:
    """Return how far the line runs within the bounds, backwards and forwards."""
    moving = direction != 0
    ends = np.sort([(bound - point)[moving] / direction[moving] for bound in density.bounds], 0)
    return float(-ends[0].max()), float(ends[1].min())


def _bound_axis(direction: Array, slope: float, bend: float, width: float) -> Axis:
    rate = slope + math.sqrt(slope**2 + 2 * bend * _DEPTH)
    reach = min(width, 2 * _DEPTH / rate if rate > 0 else math.inf)
    return _axis(direction, 0.0, reach, lambda t: -slope * t - bend * t**2 / 2)


def _axis(direction: Array, start: float, stop: float, shape: Callable[[Array], Array]) -> Axis:
    nodes, weights = _legendre_rule()
    offsets = start + (stop - start) * (nodes + 1) / 2
    logs = shape(offsets) + np.log(weights * (stop - start) / 2)
    total = float(np.logaddexp.reduce(logs))
    return Axis(direction, offsets, np.exp(logs - total), total)


def _normal_axes(curvature: Array, basis: Array) -> list[Axis]:
    """Return axes one sd long that span the orthonormal columns of `basis`."""
    factor = np.linalg.cholesky(basis.T @ curvature @ basis)
    offsets, weights = math.sqrt(3) * np.array([-1.0, 0, 1]), np.array([1, 4, 1]) / 6
    return [
        Axis(direction, offsets, weights, math.log(math.sqrt(2 * math.pi) / pivot))
        for direction, pivot in zip(
            np.linalg.solve(factor, basis.T), factor.diagonal(), strict=True
        )
    ]


@cache
def _legendre_rule() -> tuple[Array, Array]:
    return np.polynomial.legendre.leggauss(128)
