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
_LARGEST_COUNT = 2.0**52


def solve_quantile(distribution: Distribution, p: Array) -> Array:
    """The smallest x with P(X <= x) >= p."""
    p = np.broadcast_to(p, np.broadcast_shapes(np.shape(p), distribution.batch_shape))
    if distribution.support.discrete:
        return _whole_quantile(distribution, np.log(p) * (1 + _JUMP_TOLERANCE) - 2.0**-52)
    upper = p > 0.5
    if distribution.batch_shape:
        below, above = (_real_quantile(distribution, p, upper=side) for side in (False, True))
        return np.where(upper, above, below)
    found = np.empty(p.shape)
    for side in np.unique(upper):
        found[upper == side] = _real_quantile(distribution, p[upper == side], upper=side)
    return found


def _real_quantile(distribution: Distribution, p: Array, *, upper: bool) -> Array:
    """Halving the range of bit patterns, not of values, ends in 64 steps at every scale."""
    support, level = distribution.support, np.log1p(-p) if upper else np.log(p)
    low, high = (_rank(np.broadcast_to(end, p.shape)) for end in (support.lower, support.upper))
    low = low - 1
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        x = _unrank(middle)
        reached = distribution.logsf(x) <= level if upper else distribution.logcdf(x) >= level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return _unrank(high)


def _whole_quantile(distribution: Distribution, level: Array) -> Array:
    if not distribution.batch_shape and level.size > 2:
        first, last = _whole_quantile(distribution, np.array([level.min(), level.max()]))
        if last - first < 8 * level.size:
            table = np.maximum.accumulate(distribution.logcdf(np.arange(first, last)))
            return np.asarray(first + np.searchsorted(table, level))
    support = distribution.support
    low = np.broadcast_to(np.maximum(support.lower, -_LARGEST_COUNT) - 1, level.shape)
    high, step = np.broadcast_to(np.minimum(support.upper, _LARGEST_COUNT), level.shape), 1.0
    while np.any(high - low > 1) and step < 2.0**200:
        # Steps grow from below until they overshoot, and from then on this is bisection.
        middle = np.minimum(low + step, np.floor((low + high + 1) / 2))
        reached = distribution.logcdf(middle) >= level
        low, high, step = np.where(reached, low, middle), np.where(reached, middle, high), 4 * step
    return high


def _rank(x: Array) -> NDArray[np.int64]:
    magnitude = np.abs(x, dtype=np.float64).view(np.int64)
    return np.where(x < 0, -magnitude, magnitude)


def _unrank(rank: NDArray[np.int64]) -> Array:
    return np.copysign(np.abs(rank).view(np.float64), rank)
