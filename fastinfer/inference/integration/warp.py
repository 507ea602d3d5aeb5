"""A change of variables that straightens a banana or a funnel.

In both, one coordinate t drives the others: it moves their centre, or stretches their spread. The
map z_i -> a_i t + b_i t^2 + exp(c_i t) z_i undoes that. Any coefficients give the same integral, so
a poor fit costs only time.
"""

from __future__ import annotations

import numpy as np

from fastinfer.inference.integration.alignment import interactions
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.target import Target

_DRIVER_VALUES = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
_FITTING_STEPS = 6
_SCAN = np.sinh(np.linspace(-4.5, 4.5, 151))
_WORTHWHILE = 0.8


def _fitted(target: Target, frame: Frame) -> Target | None:
    """Follow the others' centre and spread at a few values of the driver, by fitting parabolas."""
    others, count = frame.rank - 1, len(_DRIVER_VALUES)
    stencil = np.hstack([np.zeros((others, 1)), np.eye(others), -np.eye(others)])[:, :, None]
    centres, spreads = np.zeros((others, count)), np.ones((others, count))
    z = np.empty((frame.rank, 2 * others + 1, count))
    z[0] = _DRIVER_VALUES
    for _ in range(_FITTING_STEPS):
        z[1:] = centres[:, None] + 0.5 * spreads[:, None] * stencil
        heights = target.heights(frame.points(z.reshape(frame.rank, -1))).reshape(-1, count)
        above, below = heights[1 : others + 1], heights[others + 1 :]
        bends = 4 * (2 * heights[0] - above - below)
        if not ((bends > 0) & (bends < np.inf)).all():
            return None
        centres += spreads * np.clip((above - below) / bends, -10, 10)
        spreads /= np.sqrt(bends)
    _, slopes, bows = np.polynomial.polynomial.polyfit(_DRIVER_VALUES, centres.T, 2)
    _, growths = np.polynomial.polynomial.polyfit(_DRIVER_VALUES, np.log(spreads).T, 1)
    return target.warped(frame, np.pad([slopes, bows, growths], [(0, 0), (1, 0)]))


def _recentred(target: Target, rank: int) -> Frame:
    """Return the frame of a warped target, whose Jacobian has moved the peak along axis 0."""
    axis, place, width = np.eye(rank)[0], 0.0, 1.0
    for shrink in (1.0, 0.1):
        t = place + shrink * _SCAN
        place = float(t[target.heights(np.outer(axis, t)).argmax()])
    left, top, right = target.heights(np.outer(axis, place + np.array([-0.5, 0, 0.5])))
    if 0 < (bend := 4 * (2 * top - left - right)) < np.inf:
        width = bend**-0.5
    return Frame(place * axis, np.diag(1 + (width - 1) * axis))


def _misfit(target: Target, frame: Frame) -> float:
    return float(np.fmin(abs(interactions(target, frame.centre, frame.factor[None])), 3).mean())


def straightened(target: Target, frame: Frame) -> tuple[Target, Frame] | None:
    """Return the best warped target with its frame, or None if no warp helps."""
    best, least = None, _WORTHWHILE * _misfit(target, frame)
    moving = frame.moving.tolist()
    for driver in moving:
        order = [driver, *(other for other in moving if other != driver)]
        if warped := _fitted(target, frame.restricted(order, frame.centre)):
            own = _recentred(warped, frame.rank)
            if (misfit := _misfit(warped, own)) < least:
                best, least = (warped, own), misfit
    return best
