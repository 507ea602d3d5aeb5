"""Probes of a density along rays, far beyond where any rule puts a node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fastinfer._kernels import elementary
from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.target import Target
from fastinfer.inference.peak import Peak

_RADII = np.array([8, 16, 32, 64, 256, 2e3, 1e5, 1e8, 1e14])
_LOG_RADII = np.log(_RADII)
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
    """Return steps of about one sd, as columns: a generic one, each coordinate's, and others."""
    factor, dim = frame.factor, frame.rank
    if dim == 1:
        return np.hstack([factor, -factor])
    spreads = np.sqrt(np.einsum("ij,ij->i", factor, factor))
    # Each coordinate alone, and with the others following it as the covariance says they do.
    rays = [factor @ directions(1, dim).T, np.diag(spreads), factor @ factor.T / spreads]
    if not peak.converged:
        rays += (
            [peak.flat_directions, peak.drift[:, None]]
            if peak.drift.any()
            else [peak.flat_directions]
        )
    return np.hstack([*rays, *(-ray for ray in rays)])


def probe(target: Target, frame: Frame, peak: Peak) -> tuple[Array | None, float]:
    """Return a direction in which the mass does not run out, if any, and the mass lost to rounding.

    Along a line the density must fall faster than 1 / r, and in a generic direction, which stands
    for a whole cone, faster than r ** -dim.
    """
    rays = _rays(frame, peak)
    count = rays.shape[1]
    points = frame.centre[:, None] + (rays[:, :, None] * _RADII).reshape(frame.rank, -1)
    heights = target.values(points)[0].reshape(count, len(_RADII))
    masses = heights + _LOG_RADII
    masses[:: count // 2] += (frame.rank - 1) * _LOG_RADII
    rises = masses[:, 1:] - masses[:, :-1]
    # Past 1e9, rounding hides a fall as small as the one that is asked for.
    suspect, lost = (rises > -1e-3) & (heights[:, 1:] > peak.value - 1e9), 0.0
    for ray in np.flatnonzero(suspect.any(axis=1) | (heights[:, 0] == np.inf)):
        reached = int(np.cumprod(np.isfinite(heights[ray])).sum()) - 1
        if reached >= _FAR and suspect[ray, reached - 1]:
            return rays[:, ray], 0.0
        if (heights[ray] == np.inf).any():
            lost = max(lost, _lost(target, frame, rays[:, ray], heights[ray], peak.value))
    return None, lost


def _lost(target: Target, frame: Frame, ray: Array, heights: Array, top: float) -> float:
    """Extrapolate the tail past where an unknown rounds to its bound, making the density +inf."""
    radii = np.linspace(0, _RADII[np.argmax(heights == np.inf)], 257)
    fine = target.heights(frame.centre[:, None] + np.outer(ray, radii))
    end = int(np.cumprod(np.isfinite(fine)).sum()) - 1
    fall = (fine[end // 2] - fine[end]) / max(radii[end] - radii[end // 2], 1e-300)
    return math.exp(min(fine[end] - top, 0)) / fall if fall > 0 else 1.0


def describe(direction: Array, names: Sequence[str]) -> str:
    """Say in words that the density does not fall away in this direction."""
    sizes = np.abs(direction)
    leading = [i for i in np.argsort(-sizes, kind="stable")[:4] if sizes[i] > 0.2 * sizes.max()]
    moves = " and ".join(f"{names[i]} {'grows' if direction[i] > 0 else 'falls'}" for i in leading)
    return (
        f"the density does not fall away as {moves}, so the posterior appears improper and the "
        "values describe only the region round the mode; add proper priors or bounds"
    )
