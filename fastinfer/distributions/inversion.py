"""Quantiles of any scalar distribution, by bisection on its tails."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastinfer.distributions.operands import Array

if TYPE_CHECKING:
    from fastinfer.distributions.base import Distribution

# A discrete quantile jumps, so p = cdf(k) must not be rounded into k + 1.
_JUMP_TOLERANCE = 1e-13
_LARGEST_COUNT = 2.0**53


def solve_quantile(distribution: Distribution, p: Array) -> Array:
    """The smallest float x with P(X <= x) >= p.

    Halving the range of bit patterns, not of values, ends in 64 steps at every scale.
    """
    support = distribution.support
    shape = np.broadcast_shapes(np.shape(p), distribution.batch_shape)
    log_p, log_rest = np.log(p), np.log1p(-p)
    lower, upper = support.lower, support.upper
    if support.discrete:
        lower, upper = np.maximum(lower, -_LARGEST_COUNT), np.minimum(upper, _LARGEST_COUNT)
        log_p = log_p * (1 + _JUMP_TOLERANCE) - 2.0**-52
    low, high = _rank(np.broadcast_to(lower, shape)) - 1, _rank(np.broadcast_to(upper, shape))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        x = _unrank(middle)
        reached = distribution.logcdf(x) >= log_p
        if not support.discrete:
            reached = np.where(p > 0.5, distribution.logsf(x) <= log_rest, reached)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return _unrank(high)


def _rank(x: Array) -> NDArray[np.int64]:
    magnitude = np.abs(x, dtype=np.float64).view(np.int64)
    return np.where(x < 0, -magnitude, magnitude)


def _unrank(rank: NDArray[np.int64]) -> Array:
    return np.copysign(np.abs(rank).view(np.float64), rank)
