"""Sums over a window around each pixel, and filling gaps from the pixels around them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """Index one axis."""
    return (slice(None),) * axis + (part,)


def window_sums(values: Pixels, radii: Sequence[int] | int) -> Pixels:
    """Sum over a box around each pixel, in the same dtype; beyond the image are zeros."""
    for axis, radius in enumerate(np.broadcast_to(radii, values.ndim)):
        sums = values.copy()
        for shift in range(1, min(radius + 1, values.shape[axis])):
            early, late = along(axis, slice(-shift)), along(axis, slice(shift, None))
            sums[early] += values[late]
            sums[late] += values[early]
        values = sums
    return values


def enlarged(coarse: Pixels, shape: tuple[int, ...], factor: float) -> Pixels:
    """Interpolate linearly between the centres of blocks of `factor` pixels."""
    for axis in reversed(range(len(shape))):
        last = coarse.shape[axis] - 1
        places = np.clip((np.arange(shape[axis]) + 0.5) / factor - 0.5, 0, last)
        below = places.astype(int)
        share = (places - below).astype(coarse.dtype).reshape(-1, *[1] * (len(shape) - axis - 1))
        low, high = coarse.take(below, axis), coarse.take(np.minimum(below + 1, last), axis)
        coarse = low + share * (high - low)
    return coarse


def filled(values: Pixels, known: Mask) -> tuple[Pixels, Pixels]:
    """Fill the unknown pixels from ever coarser averages; return that and the variance averaged."""
    weights = known.astype(np.float32)
    given = np.where(known, values, np.float32(0))
    mean, square = _pyramid(weights, [given, given * given])
    return np.where(known, values, mean), np.maximum(square - mean * mean, 0)


def _pyramid(weights: Pixels, sums: list[Pixels]) -> list[Pixels]:
    near = window_sums(weights, 1)
    means = [window_sums(part, 1) / np.maximum(near, 1e-30) for part in sums]
    if near.min() > 0 or weights.size == 1:
        return means
    coarse = _pyramid(block_sums(weights), [block_sums(part) for part in sums])
    return [
        np.where(near > 0, own, enlarged(wider, weights.shape, 2))
        for own, wider in zip(means, coarse, strict=True)
    ]


def block_sums(values: Pixels) -> Pixels:
    """Sum blocks of two pixels along every axis."""
    for axis, n in enumerate(values.shape):
        sums = values[along(axis, slice(0, None, 2))].copy()
        sums[along(axis, slice(n // 2))] += values[along(axis, slice(1, None, 2))]
        values = sums
    return values


def halved(values: Pixels) -> Pixels:
    """Average blocks of two pixels along every axis."""
    means: Pixels = block_sums(values) / 2**values.ndim
    for axis, n in enumerate(values.shape):
        if n % 2:
            means[along(axis, -1)] *= 2
    return means
