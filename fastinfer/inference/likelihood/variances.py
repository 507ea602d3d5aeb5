"""Where the search for variance components starts, and whether it has truly ended on a bound."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.distributions import Normal
from fastinfer.distributions.operands import current_value, is_number
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.peak import Peak, Restricted, newton

Mask = NDArray[np.bool_]

_NO_CHANGE = 1e-7
# This far out, a logarithm or a logit is within rounding of its bound, yet has finite slopes.
_FAR = 30.0
_ENDED = ("converged", "flat", "diverging")


def starts_from_data(surface: Surface) -> dict[str, Any] | None:
    """Starts for a normal linear model: scales in the values' units, and the rest fitted to them.

    Given the scales it is a quadratic, so one Newton step fits the rest.
    """
    model, density = surface.model, surface.density
    nodes = list(model.observations.values())
    scales = [
        name
        for name, unknown in model.unknowns.items()
        if unknown.init is None and not unknown.latent and not unknown.support.has_upper
        if is_number(unknown.support.lower, 0.0) and not unknown.support.structure
    ]
    if not (scales and surface.unimodal and [type(n.distribution) for n in nodes] == [Normal]):
        return None
    spread = float(np.std(current_value(nodes[0].values)))
    point = density.initial_point()
    for name in scales:
        point[density.slices[name]] = np.log(0.4 * spread or 1.0)
    theta, plain = point[surface.free], ~surface.transformed
    if plain.any():
        _, gradient, hessian = surface.value_grad_hessian(theta)
        with contextlib.suppress(np.linalg.LinAlgError):
            step = np.linalg.solve(hessian[np.ix_(plain, plain)], gradient[plain])
            point[surface.free[plain]] -= np.where(np.isfinite(step), step, 0.0)
    return {
        name: value for name, value in density.constrain(point).items() if name in surface.slices
    }


def settled_on_bounds(surface: Surface, peak: Peak) -> Peak:
    """An irregular peak with what has reached a bound held there, and the rest maximised again.

    That parts a variance of 0 cleanly from the correlations that it leaves without effect.
    """
    two_sided, point = _two_sided(surface), peak.point.copy()
    drift, held = np.zeros(surface.dim), np.zeros(surface.dim, dtype=bool)
    inner = None
    while _hold_more(surface, point, drift, held, two_sided) and not held.all():
        part = Restricted(surface, point, ~held)
        inner = newton(part, part.start)
        point = part.whole(inner.point)
    value, gradient, hessian = surface.value_grad_hessian(point)
    if not held.any() or not value > peak.value - 1e-5 or (inner and inner.status not in _ENDED):
        return peak
    flat = np.eye(surface.dim)[:, held]
    if inner is not None and not held.all():
        drift[~held] = inner.drift
        flat = np.hstack([flat, np.eye(surface.dim)[:, ~held] @ inner.flat_directions])
    return dataclasses.replace(
        peak,
        point=point,
        value=value,
        gradient=np.where(held, 0.0, gradient),
        curvature=np.where(held | held[:, None], 0.0, -hessian),
        status="diverging" if drift.any() else "flat",
        factor=None,
        flat_directions=flat,
        drift=drift,
    )


def _hold_more(surface: Surface, point: Array, drift: Array, held: Mask, two_sided: Mask) -> bool:
    """Move to its bound, in place, each coordinate that loses nothing by it; whether any did."""
    floor, count = surface.logp(point) - _NO_CHANGE, held.sum()
    for axis in sorted(np.flatnonzero(surface.transformed & ~held), key=lambda k: two_sided[k]):
        start = point[axis]
        ends = [-_FAR, _FAR] if two_sided[axis] else [max(start - _FAR, -300.0)]
        reached = []
        for end in ends:
            point[axis] = end
            reached += [end] if surface.logp(point) >= floor else []
        held[axis] = bool(reached)
        point[axis] = np.mean(reached) if reached else start
        drift[axis] = held[axis] * _FAR / 3 * (np.sign(point[axis]) if two_sided[axis] else -1)
    return bool(held.sum() > count)


def _two_sided(surface: Surface) -> Mask:
    lower, upper = surface.model.compile(space="natural", priors=False).bounds
    return np.asarray((np.isfinite(lower) & np.isfinite(upper))[surface.free])


def higher_inside(surface: Surface, peak: Peak) -> Array | None:
    """A higher point, back from a bound at which a search has ended.

    In logarithms the surface is level near a variance of 0 whether or not that is a maximum. There
    a correlation has no effect either, so its other sign is tried too.
    """
    level = surface.transformed & (np.abs(peak.flat_directions).max(axis=1, initial=0) > 0.05)
    two_sided = level & _two_sided(surface)
    best, height = None, peak.value + 3 * _NO_CHANGE + peak.rounding
    for axis in np.flatnonzero(level):
        others = two_sided & (peak.point == 0)
        back = np.eye(surface.dim)[axis] * (-np.sign(peak.point[axis]) if two_sided[axis] else 1)
        if not back.any():
            continue
        moderate = np.where(peak.point == 0, 2.0, peak.point)
        for sign in (1, -1) if others.any() else (1,):
            for point, value in _way_back(
                surface, np.where(others, sign * moderate, peak.point), back
            ):
                if value > height:
                    best, height = point, value
    return best


def _way_back(surface: Surface, start: Array, direction: Array) -> Iterator[tuple[Array, float]]:
    """Points and heights in unit steps, from where the level stretch ends until well downhill."""
    base = surface.logp(start)
    near, far = 0.0, 2048.0
    while far - near > 1:
        middle = min(2 * near + 4, (near + far) / 2)
        is_level = abs(surface.logp(start + middle * direction) - base) < _NO_CHANGE
        near, far = (middle, far) if is_level else (near, middle)
    for step in range(24):
        point = start + (far + step) * direction
        yield point, (value := surface.logp(point))
        if not value > base - 1:
            return
