"""Sets of standard normal draws whose low moments are exact."""

import numpy as np

from fastinfer._kernels import elementary
from fastinfer.arguments import Array

_MOST_WHITENED = 1000


def is_whitened(pairs: int, dim: int) -> bool:
    """Whether a set of this size has exactly the identity for its covariance."""
    return dim <= min(pairs, _MOST_WHITENED)


def balanced_normals(pairs: int, dim: int, rng: np.random.Generator) -> Array:
    """Return (2 pairs, dim) draws: the second half mirrors the first, so odd moments vanish.

    Each coordinate is stratified. The covariance is exactly the identity if there are at least
    `dim` pairs, and otherwise its diagonal is.
    """
    strata = rng.permuted(np.tile(np.arange(pairs), (dim, 1)), axis=1).T
    half = np.ascontiguousarray((strata + 1 - rng.random((pairs, dim))) / (2 * pairs))
    elementary.apply64("ndtri", half.reshape(-1), half.reshape(-1))
    half *= 1 - 2 * rng.integers(2, size=half.shape, dtype=np.int8)
    if is_whitened(pairs, dim):
        # The nearest matrix with orthonormal columns, which disturbs the strata least.
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right
    half /= np.sqrt(np.mean(half * half, axis=0))
    return np.concatenate([half, -half])
