"""The numpy twin of the sweep of Gaussian mean-field on images."""

from typing import Any

import numpy as np

from fastinfer.reference.spin_rules import Values


def _patch_mean(values: Values, strides: Values) -> Values:
    for stride in strides:
        values = (np.roll(values, stride) + values + np.roll(values, -stride)) / 3
    return values


def sweep(
    prior: Any,
    observed: Values,
    precisions: Values | None,
    means: Values,
    next_means: Values,
    variances: Values,
    begin: int,
    end: int,
) -> None:
    """Update the pixels [begin, end) of arrays (channels, length); `precisions` may be None."""
    margin = 2 * prior.strides.sum() + prior.offsets.max()
    near = means[:, begin - margin : end + margin].astype(np.float64)
    pulls, totals = np.zeros_like(near), np.zeros(near.shape[1])
    for offset, strength in zip(prior.offsets, prior.strengths, strict=True):
        ahead = np.roll(near, -offset, axis=1)
        distance = _patch_mean(prior.emphases @ (near - ahead) ** 2, prior.strides)
        weights = np.maximum(1 / (1 + distance / prior.scale), 1e-5) ** 4
        bonds = strength * _patch_mean(weights, prior.strides)
        pulls += bonds * ahead + np.roll(bonds * near, offset, axis=1)
        totals += bonds + np.roll(bonds, offset)
    tensions, inner = prior.tensions[:, None], slice(margin, -margin)
    own = 1 if precisions is None else precisions[:, begin:end]
    total = own + tensions * totals[inner]
    variances[:, begin:end] = 1 / total
    next_means[:, begin:end] = (own * observed[:, begin:end] + tensions * pulls[:, inner]) / total
