"""Carries a power-law singularity on past the point where its unknown rounds to the bound.

(x - 1) ** -0.8 has a thousandth of its mass within rounding of x = 1. In the unconstrained
coordinate its log is a straight line by then, so the line is followed from where it is accurate.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.target import Target

# This far back from the overflow, rounding and the line's own bend are both about 1e-8.
_MARGIN = 17.0
_STEP = 1.0
_SCAN = np.linspace(0, 60, 241)


class End(NamedTuple):
    """Where a coordinate's straight tail starts, and the error that following it may bring."""

    coordinate: int
    sign: float
    start: float
    error: float


@np.errstate(all="ignore")
def find_ends(target: Target, frame: Frame) -> list[End] | None:
    """Return the tails that end in +inf, or None if one of them is not straight."""
    ends = []
    for coordinate, unit in enumerate(np.eye(frame.rank)):
        for sign in (1.0, -1.0):
            heights = target.values(frame.centre[:, None] + np.outer(sign * unit, _SCAN))[0]
            if not (heights == np.inf).any():
                continue
            reach = _SCAN[np.argmax(heights == np.inf)] - _MARGIN
            steps = np.outer(sign * unit, reach - _STEP * np.arange(3))
            last, middle, inner = target.heights(frame.centre[:, None] + steps)
            fall, bend = (middle - last) / _STEP, abs(last - 2 * middle + inner) / _STEP
            if not (fall > 0 and bend < 1e-5):
                return None
            width = float(np.linalg.norm(frame.factor[coordinate]))
            share = min(math.exp(last - heights[0]) / fall / width, 1)
            start = frame.centre[coordinate] + sign * reach
            ends.append(End(coordinate, sign, start, share * max(bend, 2e-8) / fall))
    return ends or None


def continued(target: Target, ends: list[End]) -> Target:
    """Return the target with its log density continued in a straight line beyond each end."""

    def evaluate(points: Array) -> Array:
        values, held = target.values(points), points.copy()
        excesses = [np.maximum(end.sign * (points[end.coordinate] - end.start), 0) for end in ends]
        for end, excess in zip(ends, excesses, strict=True):
            held[end.coordinate, excess > 0] = end.start
        if not (beyond := np.any(excesses, axis=0)).any():
            return values
        held = held[:, beyond]
        heights = values[0, beyond] = target.heights(held)
        for end, excess in zip(ends, excesses, strict=True):
            back = held.copy()
            back[end.coordinate] -= end.sign * _STEP
            with np.errstate(all="ignore"):
                change = (heights - target.heights(back)) / _STEP * excess[beyond]
            values[0, beyond] += np.where(excess[beyond] > 0, change, 0)
        return values

    function = BatchFunction.from_python(evaluate, target.function.dim, target.function.width)
    return Target(function, 2 * target.cost + 2e-7, progress=target.progress)
