"""One pass of a Gaussian mixture over its data."""

import numpy as np

from fastinfer.arguments import Array


def _shares(data: Array, centres: Array, roots: Array, offsets: Array) -> tuple[Array, float]:
    whitened = np.einsum("kij,nkj->nki", np.tril(roots), data[:, None] - centres)
    log_odds = offsets - 0.5 * (whitened**2).sum(axis=2)
    log_totals = np.logaddexp.reduce(log_odds, axis=1, keepdims=True)
    return np.exp(log_odds - log_totals), float(log_totals.sum())


def weighted_moments(
    data: Array, centres: Array, roots: Array, offsets: Array, control: object
) -> tuple[float, Array]:
    """Return the log total odds, and lower triangles of the sums of r v v', v = (x - centre, 1)."""
    shares, log_total = _shares(data, centres, roots, offsets)
    v = np.concatenate([data[:, None] - centres, np.ones((*shares.shape, 1))], axis=2)
    return log_total, np.tril(np.einsum("nk,nki,nkj->kij", shares, v, v))


def responsibilities(
    data: Array, centres: Array, roots: Array, offsets: Array, out: Array, control: object
) -> None:
    """Write each row's probability of each component."""
    out[:] = _shares(data, centres, roots, offsets)[0]
