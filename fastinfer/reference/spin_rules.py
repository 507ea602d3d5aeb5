"""What the twins of the spin kernels share: csrc/core/real.h's draws and flip rules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer.reference import streams

Values: TypeAlias = NDArray[Any]

PROPOSAL_RATE = 0.875


def random_values(stream: Values, count: int, dtype: DTypeLike) -> Values:
    """Cut `count` integers of this type from whole steps of the generators."""
    steps = -(-count * np.dtype(dtype).itemsize // (8 * streams.LANES))
    return streams.lane_words(stream, steps).ravel().view(dtype)[:count]


def uniforms(stream: Values, count: int, dtype: DTypeLike) -> Values:
    """Draw the uniforms that a kernel of this float type would."""
    if np.dtype(dtype) == np.float32:
        return ((random_values(stream, count, np.uint32) >> 1) + 0.5) / 2**31
    return streams.to_uniform(random_values(stream, count, np.uint64))


def flip_chance(cost: Values, gibbs: bool) -> Values:
    """Return the chance of a flip that raises the energy by `cost` temperatures."""
    penalty = np.logaddexp(0, cost) if gibbs else np.maximum(cost, 0) - np.log(PROPOSAL_RATE)
    chance: Values = np.exp(-penalty)
    return chance
