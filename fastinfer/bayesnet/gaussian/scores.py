"""Scores and tests of continuous data, for all the neighbours of a family at once."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.gaussian.learning import LEAST_RESIDUAL, Moments, first_moments, inverse
from fastinfer.graph.ordering import Node


class GaussianScores:
    """The Gaussian BIC of families: the log likelihood less half of log(rows) per parameter."""

    def __init__(self, moments: Moments) -> None:
        self.cov, self.rows = moments.cov, moments.rows

    def toggles(self, child: int, parents: Sequence[int]) -> Array:
        """The family's score at `child`, and elsewhere with that parent added or removed."""
        cov, parents = self.cov, list(parents)
        precision = inverse(cov[parents][:, parents])
        slopes = precision @ cov[parents]
        left = cov.diagonal() - (cov[parents] * slopes).sum(axis=0)
        crossed = cov[child] - cov[child, parents] @ slopes
        is_new = left > LEAST_RESIDUAL * cov.diagonal()
        variances = left[child] - crossed**2 / np.where(is_new, left, np.inf)
        variances[parents] = left[child] + slopes[:, child] ** 2 / precision.diagonal()
        variances[child] = left[child]
        sizes = np.full(len(cov), len(parents) + 3.0)
        sizes[child], sizes[parents] = len(parents) + 2, len(parents) + 1
        floored = np.maximum(variances, LEAST_RESIDUAL * cov[child, child])
        deviances = self.rows * np.log(2 * math.pi * math.e * floored)
        return np.asarray(-(deviances + math.log(self.rows) * sizes) / 2)


class FisherTests:
    """Fisher's z test of a partial correlation, on the rows where its variables are all present."""

    def __init__(self, names: Sequence[Node], values: Array) -> None:
        self.moments = first_moments(names, values, np.ones(len(values)))
        self.present = ~np.isnan(values)
        self.is_complete = bool(self.present.all())
        self.centred = np.nan_to_num(values - self.moments.mean)

    def test(self, first: int, others: list[int], given: Sequence[int]) -> tuple[Array, Array]:
        """The statistic and the p-value of each of the others against the first."""
        cov, rows = self._covariances([first, *given], others)
        left = cov[:, :2, :2] - cov[:, :2, 2:] @ inverse(cov[:, 2:, 2:]) @ cov[:, 2:, :2]
        variances = left.diagonal(0, 1, 2)
        varies = (variances > LEAST_RESIDUAL * cov.diagonal(0, 1, 2)[:, :2]).all(axis=1)
        correlations = left[:, 0, 1] / np.sqrt(np.where(varies, variances.prod(axis=1), np.inf))
        freedom = np.maximum(rows - len(given) - 3, 0)
        statistics = np.arctanh(correlations.clip(1e-15 - 1, 1 - 1e-15)) * np.sqrt(freedom)
        return statistics, np.array([math.erfc(abs(z) / math.sqrt(2)) for z in statistics])

    def _covariances(self, shared: list[int], others: list[int]) -> tuple[Array, Array]:
        """For each of the others, the covariance of it and the shared columns, and its rows."""
        if self.is_complete:
            columns = np.array([[other, *shared] for other in others])
            cov = self.moments.cov[columns[:, :, None], columns[:, None, :]]
            return cov, np.full(len(others), self.moments.rows)
        whole = self.present[:, shared].all(axis=1, keepdims=True)
        own, counted = self.centred[:, others], self.present[:, others] * whole * 1.0
        rest = np.column_stack([self.centred[:, shared], np.ones(len(own))])
        width = rest.shape[1]
        sums = np.empty((len(others), width + 1, width + 1))
        sums[:, 0, 0] = (counted * own**2).sum(axis=0)
        sums[:, 0, 1:] = sums[:, 1:, 0] = (counted * own).T @ rest
        for column in range(width):
            sums[:, column + 1, 1:] = counted.T @ (rest * rest[:, [column]])
        products = sums / np.maximum(sums[:, -1:, -1:], 1)
        return products[:, :-1, :-1] - products[:, :-1, -1:] * products[:, -1:, :-1], sums[
            :, -1, -1
        ]
