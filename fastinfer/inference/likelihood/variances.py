"""Where the search for variance components starts, and whether it has truly ended on a bound."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastinfer.arguments import Array
from fastinfer.distributions import Normal
from fastinfer.distributions.operands import current_value, is_number
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.peak import Peak
from fastinfer.model import Model
from fastinfer.model.concavity import is_generalized_linear

_NO_CHANGE = 1e-7


def scales_from_data(model: Model) -> dict[str, float] | None:
    """In a model of normal values, starts in their units for the positive unknowns with no init."""
    nodes = list(model.observations.values())
    names = [
        name
        for name, unknown in model.unknowns.items()
        if unknown.init is None and not unknown.latent and not unknown.support.has_upper
        if is_number(unknown.support.lower, 0.0) and not unknown.support.structure
    ]
    if not names or len(nodes) != 1 or type(nodes[0].distribution) is not Normal:
        return None
    if not is_generalized_linear(model):
        return None
    spread = float(np.std(current_value(nodes[0].values)))
    return dict.fromkeys(names, 0.5 * spread) if spread > 0 else None


def higher_inside(surface: Surface, peak: Peak) -> Array | None:
    """A higher point, back from a bound at which a search has ended.

    In logarithms the surface is level near a variance of 0 whether or not that is a maximum. There
    a correlation has no effect either, so its other sign is tried too.
    """
    lower, upper = surface.model.compile(space="natural", priors=False).bounds
    level = surface.transformed & (np.abs(peak.flat_directions).max(axis=1, initial=0) > 0.05)
    two_sided = level & (np.isfinite(lower) & np.isfinite(upper))[surface.free]
    best, height = None, peak.value + 3 * _NO_CHANGE + peak.rounding
    for axis in np.flatnonzero(level):
        others = two_sided & (np.arange(surface.dim) != axis)
        back = np.eye(surface.dim)[axis] * (-np.sign(peak.point[axis]) if two_sided[axis] else 1)
        moderate = np.clip(peak.point, -2, 2)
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
