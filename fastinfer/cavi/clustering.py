"""A mixture's starting points and default scale, by k-means on columns scaled to unit variance."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.arguments import Array
from fastinfer.cavi.components import Components, weighted_moments, within_scatter

_LLOYD_STEPS = 10
_LOCAL_ROWS, _LOCAL_CLUSTERS, _ROWS_PER_CLUSTER = 2048, 16, 10
_SHARPNESS = 1e4  # Components this narrow assign each row to its nearest centre.


def clustered_start(
    data: Array, prior: Components, count: int, rng: np.random.Generator, threads: int | None
) -> Components:
    """Return the prior updated by a hard clustering of the rows."""
    return prior.given(*_clustered(data, count, rng, threads))


def local_covariance(data: Array, threads: int | None) -> Array:
    """Return the covariance within k-means clusters, which leaves out the gaps between groups.

    It depends on the data alone, so that fits with any seed or size can share one prior.
    """
    rng, (rows, dim) = np.random.default_rng(0), data.shape
    size = min(rows, max(_LOCAL_ROWS, 20 * dim))
    sample = data[rng.choice(rows, size, replace=False)] - data[0]
    count = min(_LOCAL_CLUSTERS, max(size // (_ROWS_PER_CLUSTER + dim), 1))
    return np.asarray(within_scatter(_clustered(sample, count, rng, threads)[0]).sum(axis=0) / size)


def _clustered(
    data: Array, count: int, rng: np.random.Generator, threads: int | None
) -> tuple[Array, Array]:
    """Return each cluster's moments, and the centres that they are taken around."""
    scales = data.std(axis=0)
    scales[scales == 0] = 1
    centres = data[_spread_rows((data - data.mean(axis=0)) / scales, count, rng)]
    roots = np.tile(np.diag(_SHARPNESS / scales), (count, 1, 1))
    for _ in range(_LLOYD_STEPS):
        _, moments = weighted_moments(data, (centres, roots, np.zeros(count)), threads)
        used, centres = centres, centres + moments[:, -1, :-1] / np.maximum(moments[:, -1, -1:], 1)
        if (abs(centres - used) < 1e-2 * scales).all():
            break
    return moments, used


def _spread_rows(points: Array, count: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): the best of a few far rows, each time."""
    norms, nearest = (points**2).sum(axis=1), np.full(len(points), np.inf)
    candidates, chosen = rng.integers(len(points), size=1), []
    for _ in range(count):
        distances = norms + norms[candidates, None] - 2 * points[candidates] @ points.T
        distances = np.clip(distances, 0, nearest)
        best = distances.sum(axis=1).argmin()
        chosen.append(int(candidates[best]))
        nearest = distances[best]
        levels = np.cumsum(nearest)
        candidates = np.searchsorted(levels, levels[-1] * rng.random(2 + int(2 * math.log(count))))
    return chosen
