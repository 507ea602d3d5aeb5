"""Finds salt and pepper in a plane that spans [0, 1]."""

import math
from typing import NamedTuple

import numpy as np

from fastinfer.imaging.windows import Mask, Pixels, window_sums

_LOOKED_AT_PIXELS = 1 << 16
_FAR, _NEAR = 0.35, 0.15
# Keeping an impulse does more harm than filling in a real pixel.
_ODDS_TO_KEEP = 4


class Impulses(NamedTuple):
    """The pixels that salt or pepper replaced, and the share of the image that it hit."""

    mask: Mask
    fraction: float


def has_impulses(plane: Pixels, known: Mask) -> bool:
    """Say whether lone pixels on a flat ground jump to 0 or 1 more often than they come near it."""
    # Whole bands of rows keep each pixel's neighbours.
    rows = np.arange(len(plane)) // 16 % max(plane.size // _LOOKED_AT_PIXELS, 1) == 0
    part, present = plane[rows], known[rows]
    beside = np.stack([np.roll(part, by, axis) for axis in range(part.ndim) for by in (1, -1)])
    darkest, lightest = beside.min(axis=0), beside.max(axis=0)
    flat = present & (lightest - darkest < _NEAR)
    for extreme, far in ((0, darkest > _FAR), (1, lightest < 1 - _FAR)):
        hits = part == extreme
        apart = flat & far & (_neighbours(hits, 1) == 0)
        jumps = np.count_nonzero(apart & hits)
        near_misses = np.count_nonzero(apart & (np.abs(part - extreme) < _NEAR)) - jumps
        if jumps > 2 * near_misses + 3 * math.sqrt(near_misses) + 4:
            return True
    return False


def find_impulses(plane: Pixels, known: Mask, fraction: float | None) -> Impulses:
    """Mark the pixels at 0 or 1, except in surroundings where most such pixels must be real.

    Impulses fall alike in all surroundings, so any excess over their rate is the picture's own.
    """
    extremes = [(plane == extreme) & known for extreme in (0, 1)]
    shaded = _neighbours(known & ~(extremes[0] | extremes[1]), 2)
    shading = (shaded > 0).astype(np.int16) + (shaded > 3) + (shaded > 8)
    mask, total = np.zeros(plane.shape, bool), 0.0
    for hits in extremes:
        near = _neighbours(hits, 1)
        alone = known & (near == near.min(where=known, initial=255))
        rate = float(np.count_nonzero(hits & alone) / np.count_nonzero(alone))
        rate = rate if fraction is None else fraction / 2
        contexts = ((shading * 32 + near) * 128 + _neighbours(hits, 2)).astype(np.intp)
        real_share = _ODDS_TO_KEEP * rate / (1 - rate + _ODDS_TO_KEEP * rate)
        needed = (rate + real_share * max(1 - 2 * rate, 0)) * np.bincount(contexts.ravel())
        counts = np.bincount(contexts[hits], minlength=len(needed))
        mask |= hits & (counts <= needed + np.sqrt(needed) + 2).take(contexts)
        total += rate
    return Impulses(mask, float(total))


def _neighbours(marked: Mask, radius: int) -> Pixels:
    ones = marked.view(np.uint8)
    return np.asarray(window_sums(ones, radius) - ones)
