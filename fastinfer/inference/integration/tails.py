"""Probes of a density along rays, far beyond where any rule puts a node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import elementary
from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.target import Target
from fastinfer.inference.peak import Peak

_RADII = np.array([8, 16, 32, 64, 256, 2e3, 1e5, 1e8, 1e14])
_LOG_STEPS = np.diff(np.log(_RADII))
_FAR = 2  # A ray must be finite at this position in _RADII, at least, to show anything.


@lru_cache(maxsize=32)
def directions(count: int, dim: int) -> Array:
    """Return unit rows spread evenly over the sphere, by an additive recurrence."""
    root = 2.0
    for _ in range(30):  # The generalised golden ratio: root ** (dim + 1) = root + 1.
        root = (1 + root) ** (1 / (dim + 1))
    steps = root ** -np.arange(1.0, dim + 1) if dim <= 8 else np.sqrt(np.arange(dim) + math.pi)
    uniforms = (0.3 + np.outer(np.arange(1, count + 1), steps)).ravel() % 1
    normals = np.empty(count * dim)
    elementary.apply64("ndtri", uniforms, normals)
    rows = normals.reshape(count, dim)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _rays(frame: Frame, peak: Peak) -> Array:
    """Return steps of about one sd, as columns: a generic one first, and later each reversed."""
    factor, dim = frame.factor, frame.rank
    if dim == 1:
        return np.concatenate([factor, -factor], axis=1)
    if peak.converged:  # Its factor is triangular, so the diagonal is each coordinate's own step.
        rays = np.concatenate([factor @ _whitened_rays(dim), factor * np.eye(dim)], axis=1)
    else:
        alone = np.diag(np.linalg.norm(factor, axis=1))
        parts = [factor @ _whitened_rays(dim), alone, peak.flat_directions, peak.drift[:, None]]
        rays = np.concatenate(parts, axis=1)
        rays = rays[:, rays.any(axis=0)]
    return np.concatenate([rays, -rays], axis=1)


@lru_cache(maxsize=32)
def _whitened_rays(dim: int) -> Array:
    return np.hstack([directions(1, dim).T, np.eye(dim)])


def probe(target: Target, frame: Frame, peak: Peak) -> tuple[Array | None, float]:
    """Return a direction in which the mass does not run out, if any, and the mass lost to rounding.

    Along a line the density must fall faster than 1 / r, and in a generic direction, which stands
    for a whole cone, faster than r ** -dim.
    """
    rays = _rays(frame, peak)
    count = rays.shape[1]
    points = frame.centre[:, None] + (rays[:, :, None] * _RADII).reshape(frame.rank, -1)
    heights = target.values(points)[0].reshape(count, len(_RADII)) - peak.value
    powers, widening = _widening(count, frame.rank)
    suspect = _fails_to_fall(heights[:, :-1], heights[:, 1:], widening)
    suspect[:, 0] |= heights[:, 0] == np.inf
    lost = 0.0
    for ray in dict.fromkeys(suspect.nonzero()[0].tolist()):
        line = _Line(target, frame.centre, rays[:, ray], peak.value)
        reached = _last_finite(heights[ray])
        end = _RADII[min(reached + 1, len(_RADII) - 1)]
        if reached >= _FAR and suspect[ray, reached - 1] and line.is_level(end, powers[ray]):
            return rays[:, ray], 0.0
        if (heights[ray, reached + 1 : reached + 2] == np.inf).any():
            lost = max(lost, line.lost_mass(end))
    return None, lost


@lru_cache(maxsize=32)
def _widening(count: int, rank: int) -> tuple[Array, Array]:
    """Return the power of r by which each ray's share of space grows, and its log at each step."""
    powers = np.ones(count)
    powers[:: count // 2] = rank
    return powers, np.outer(powers, _LOG_STEPS)


def _fails_to_fall(inner: Array, outer: Array, widening: Array | float) -> NDArray[np.bool_]:
    # Far below the peak, rounding hides a fall as small as the one that is asked for.
    return (outer - inner + widening > -1e-3) & (outer > -1e9)


def _last_finite(heights: Array) -> int:
    return int(np.cumprod(np.isfinite(heights)).sum()) - 1


class _Line(NamedTuple):
    target: Target
    centre: Array
    ray: Array
    top: float

    def heights(self, radii: Array) -> Array:
        return self.target.heights(self.centre[:, None] + np.outer(self.ray, radii)) - self.top

    def is_level(self, end: float, power: float) -> bool:
        """Whether the mass is still not falling where the density overflows, or else at `end`.

        A coarse step may only have seen it recover from a dip, as it does beside a funnel.
        """
        radii = np.geomspace(_RADII[0], end, 4 * int(math.log2(end)))
        heights = self.heights(radii)
        last = _last_finite(heights)
        widening = power * math.log(radii[2] / radii[0])
        return bool(_fails_to_fall(heights[last - 2], heights[last], widening))

    def lost_mass(self, end: float) -> float:
        """Extrapolate past where an unknown rounds to its bound, which makes the density +inf."""
        radii = np.linspace(0, end, 257)
        heights = self.heights(radii)
        last = _last_finite(heights)
        fall = (heights[last // 2] - heights[last]) / (radii[last] - radii[last // 2])
        return math.exp(min(heights[last], 0)) / fall if fall > 0 else 1.0


def describe(direction: Array, names: Sequence[str], is_hierarchical: bool) -> str:
    """Say in words that the density does not fall away in this direction."""
    sizes = np.abs(direction)
    leading = [i for i in np.argsort(-sizes, kind="stable")[:4] if sizes[i] > 0.2 * sizes.max()]
    moves = " and ".join(f"{names[i]} {'grows' if direction[i] > 0 else 'falls'}" for i in leading)
    if is_hierarchical:
        return (
            f"the density does not fall away as {moves}, so the posterior is improper or a funnel "
            "with no mode; write the model non-centred, with proper priors, or use fi.sample"
        )
    return (
        f"the density does not fall away as {moves}, so the posterior appears improper and the "
        "values describe only the region round the mode; add proper priors or bounds. If the "
        "density is infinite at some point, make that point a bound"
    )
