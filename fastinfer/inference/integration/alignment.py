"""Looks for oblique axes along which a density is a product of independent factors.

A heavy tail or a kink that runs across a grid's axes ruins its convergence. Along them it is easy.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.integration import tails
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.target import Target

MAX_RANK = 10
_ROUNDING_STEPS = 12
_TRIES = 3
_MOST_STEPS = 40
_DAMPINGS = np.array([1e-14, 1e-10, 1e-7, 1e-4, 1e-2, 0.1, 1.0, 10.0])
_ALIGNED = 1e-9
_NEARLY = 1e-4


@cache
def _trial_points(rank: int) -> Array:
    """The centre, then points, then the same points with only one coordinate each left in."""
    count = 12 * min(rank, 8) ** 2
    z = tails.directions(count, rank).T * np.linspace(0.4, 1.6, count) * rank**0.5
    alone = np.eye(rank)[:, :, None] * z[:, None]
    return np.hstack([np.zeros((rank, 1)), z, alone.reshape(rank, -1)])


def interactions(target: Target, centre: Array, factors: Array) -> Array:
    """Return how far the log density is from a sum over axes, by factor and trial point."""
    count, dim, rank = factors.shape
    points = centre[:, None, None] + np.moveaxis(factors @ _trial_points(rank), 1, 0)
    heights = target.heights(points.reshape(dim, -1)).reshape(count, -1)
    parts = (heights[:, 1:] - heights[:, :1]).reshape(count, rank + 1, -1)
    # Damped, so that a steep wall does not drown the rest.
    return np.asarray(np.arcsinh(parts[:, 0] - parts[:, 1:].sum(axis=1)))


def rounded(target: Target, frame: Frame) -> Frame:
    """Reshape a frame until the density falls alike in all directions, one sd out.

    At a flat top or a kink the curvature is no guide to that.
    """
    rank, unit = frame.rank, np.eye(frame.rank)
    pairs = np.array([unit[:, :, None] + sign * unit[:, None] for sign in (1, -1)]) / 2**0.5
    z = np.moveaxis(pairs, 1, 0).reshape(rank, -1)
    for _ in range(_ROUNDING_STEPS):
        heights = target.heights(frame.points(np.hstack([np.zeros((rank, 1)), z, -z])))
        falls = (heights[0] - heights[1:]).reshape(2, 2, rank, rank).sum(axis=0)
        if not np.isfinite(falls).all():
            break
        values, vectors = np.linalg.eigh(falls[0] / 2 - falls[1] / 2)
        if 0.5 < values[0] <= values[-1] < 2:
            break
        # A fourth root, so that a quartic wall does not overshoot.
        turn = vectors * np.clip(values, 0.1, 100) ** -0.25 @ vectors.T
        frame = Frame(frame.centre, frame.factor @ turn)
    return frame


def aligned(target: Target, frame: Frame) -> Frame | None:
    """Return the frame with axes that do not interact, if there are such."""
    factor = frame.factor
    # Measured from beside the peak: from a kink itself, the misfit would have a kink at its zero.
    for aside in tails.directions(_TRIES, frame.rank):
        factor, sizes = _sheared(target, frame.centre + 0.6 * factor @ aside, factor)
        if not _ALIGNED <= sizes[-1] < 0.2 * sizes[0]:
            break
    # What is left of a zero would give a coordinate the heavy tail of an axis that it lacks.
    is_zero = abs(factor) < _ALIGNED * abs(factor).max(axis=1, keepdims=True)
    return Frame(frame.centre, np.where(is_zero, 0, factor)) if sizes[-1] < _NEARLY else None


def _sheared(target: Target, centre: Array, factor: Array) -> tuple[Array, list[float]]:
    """Lower the interactions by Levenberg-Marquardt; also return their size at each step."""
    rank = factor.shape[1]
    shears = np.eye(rank * rank).reshape(-1, rank, rank)[~np.eye(rank, dtype=bool).ravel()]
    misfit = interactions(target, centre, factor[None])[0]
    sizes = [float(np.sqrt(np.mean(misfit**2)))]
    for _ in range(_MOST_STEPS):
        nudge = min(max(sizes[-1] / 10, 1e-7), 0.03)
        slopes = (interactions(target, centre, factor + nudge * factor @ shears) - misfit) / nudge
        if not np.isfinite(slopes).all():
            break
        left, values, right = np.linalg.svd(slopes, full_matrices=False)
        gains = values / (values**2 + _DAMPINGS[:, None] * values[0] ** 2 + 1e-300)
        turns = np.eye(rank) - np.tensordot(gains * (right @ misfit) @ left.T, shears, 1)
        trials = factor @ (turns / np.linalg.norm(turns, axis=1, keepdims=True))
        misfits = interactions(target, centre, trials)
        trial_sizes = np.fmin(np.sqrt(np.mean(misfits**2, axis=1)), np.inf)
        # Of steps that do about equally well, the most damped leaves normal directions alone.
        best = np.flatnonzero(trial_sizes <= 1.05 * trial_sizes.min())[
            -1 if sizes[-1] < 1e-3 else 0
        ]
        if not trial_sizes[best] < sizes[-1]:
            break
        factor, misfit = trials[best], misfits[best]
        sizes.append(float(trial_sizes[best]))
        if sizes[-1] < 1e-15 or (len(sizes) > 3 and sizes[-1] > 0.9 * sizes[-4]):
            break
    return factor, sizes
