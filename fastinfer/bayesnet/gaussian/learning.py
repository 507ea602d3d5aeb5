"""Regressions, scores and tests from the moments of continuous data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.gaussian.network import GaussianNetwork, Regression
from fastinfer.bayesnet.gaussian.system import System
from fastinfer.bayesnet.learning.training import Stopping, Training
from fastinfer.errors import InputError
from fastinfer.graph import DAG
from fastinfer.graph.ordering import Node

# The share of a variable's variance below which rounding decides what its parents leave.
_LEAST_RESIDUAL = 1e-13


class Moments(NamedTuple):
    """The mean and the maximum-likelihood covariance of so many rows."""

    mean: Array
    cov: Array
    rows: float


def _moments(values: Array, weights: Array) -> Moments:
    total = float(weights.sum())
    mean = weights @ values / total
    scaled = (values - mean) * np.sqrt(weights / total)[:, None]
    return Moments(mean, scaled.T @ scaled, total)


def first_moments(names: Sequence[Node], values: Array, weights: Array) -> Moments:
    """The moments after filling each empty cell from its column alone."""
    empty = np.isnan(values)
    for name, column in zip(names, values.T, strict=True):
        present = column[~np.isnan(column) & (weights > 0)]
        if not len(present) or present.min() == present.max():
            raise InputError(f"column {name!r} is empty or constant, so it has no normal model.")
    if not empty.any():
        return _moments(values, weights)
    moments = _moments(np.where(empty, np.nanmean(values, axis=0), values), weights)
    np.fill_diagonal(moments.cov, moments.cov.diagonal() * moments.rows / (weights @ ~empty))
    return moments


def expected_moments(
    network: GaussianNetwork, values: Array, weights: Array
) -> tuple[Moments, float]:
    """The moments that the network expects of the completed data, and the data's log likelihood."""
    count = values.shape[1]
    filled, spread, log_likelihood = np.empty(values.shape), np.zeros(count * count), 0.0
    for part in System(network.families).complete(values):
        filled[part.rows] = part.means
        cells = part.empty[:, :, None] * count + part.empty[:, None, :]
        covariances = part.roots @ part.roots.mT * weights[part.rows, None, None]
        spread += np.bincount(cells.ravel(), covariances.ravel(), count * count)
        log_likelihood += float(weights[part.rows] @ part.log_density)
    mean, cov, rows = _moments(filled, weights)
    return Moments(mean, cov + spread.reshape(count, count) / rows, rows), log_likelihood


def _regress(cov: Array, parents: Sequence[int], on: Sequence[int] | slice) -> Array:
    """The slopes of some columns on the parents, solved in correlations so that units drop out."""
    parents = list(parents)
    scales = np.sqrt(cov.diagonal()[parents])[:, None]
    correlations = cov[np.ix_(parents, parents)] / scales / scales.T
    crossed = cov[parents][:, on] / scales
    return np.linalg.pinv(correlations, _LEAST_RESIDUAL, hermitian=True) @ crossed / scales


def regressions(dag: DAG, moments: Moments) -> GaussianNetwork:
    """The maximum-likelihood network, for moments in the order of the graph's nodes."""
    columns, families = {name: column for column, name in enumerate(dag)}, []
    for name, child in columns.items():
        parents = [columns[parent] for parent in dag.parents(name)]
        slopes = _regress(moments.cov, parents, [child])[:, 0]
        variance = moments.cov[child, child] - slopes @ moments.cov[parents, child]
        if variance < _LEAST_RESIDUAL * moments.cov[child, child]:
            raise InputError(f"{name!r} is an exact linear function of {dag.parents(name)}.")
        intercept = float(moments.mean[child] - slopes @ moments.mean[parents])
        coefficients = dict(zip(dag.parents(name), slopes.tolist(), strict=True))
        families.append(Regression(name, intercept, coefficients, math.sqrt(variance)))
    return GaussianNetwork.from_families(families)


def fit(dag: DAG, values: Array, weights: Array, stopping: Stopping) -> GaussianNetwork:
    """Least squares for each variable, inside EM if some cells are empty."""
    moments = first_moments(dag.nodes, values, weights)
    network = regressions(dag, moments)
    trace: list[float] = []
    if not np.isnan(values).any():
        entropy = sum(math.log(2 * math.pi * math.e * f.sd**2) / 2 for f in network.families)
        network.training = Training([-moments.rows * entropy], 0, True)
        return network
    while len(trace) < stopping.max_iterations and not stopping.has_converged(trace, moments.rows):
        moments, log_likelihood = expected_moments(network, values, weights)
        network = regressions(dag, moments)
        trace.append(log_likelihood)
    network.training = Training(trace, len(trace), stopping.has_converged(trace, moments.rows))
    return network


class GaussianScores:
    """The Gaussian BIC of families: the log likelihood less half of log(rows) per parameter."""

    def __init__(self, moments: Moments) -> None:
        self.cov, self.rows = moments.cov, moments.rows
        self.per_parameter = math.log(moments.rows) / 2

    def toggles(self, child: int, parents: Sequence[int]) -> Array:
        """The family's score at `child`, and elsewhere with that parent added or removed."""
        cov, parents = self.cov, list(parents)
        slopes = _regress(cov, parents, slice(None))
        left = cov.diagonal() - np.einsum("ij,ij->j", cov[parents], slopes)
        crossed = cov[child] - cov[child, parents] @ slopes
        is_new = left > _LEAST_RESIDUAL * cov.diagonal()
        variances = left[child] - crossed**2 / np.where(is_new, left, np.inf)
        sizes = np.full(len(cov), len(parents) + 3.0)
        variances[child], sizes[child], sizes[parents] = (
            left[child],
            len(parents) + 2,
            len(parents) + 1,
        )
        for parent in parents:
            rest = [other for other in parents if other != parent]
            variances[parent] = (
                cov[child, child] - cov[child, rest] @ _regress(cov, rest, [child])[:, 0]
            )
        floored = np.maximum(variances, _LEAST_RESIDUAL * cov[child, child])
        log_likelihoods: Array = -self.rows / 2 * np.log(2 * math.pi * math.e * floored)
        return np.asarray(log_likelihoods - self.per_parameter * sizes)


class FisherTests:
    """Fisher's z test of a partial correlation, on the rows where its variables are all present."""

    def __init__(self, names: Sequence[Node], values: Array) -> None:
        self.values = values if np.isnan(values).any() else None
        self.moments = first_moments(names, values, np.ones(len(values)))

    def test(self, first: int, second: int, given: Sequence[int]) -> tuple[float, float]:
        """The statistic and its p-value."""
        columns = [first, second, *given]
        cov, rows = self.moments.cov[np.ix_(columns, columns)], self.moments.rows
        if self.values is not None:
            whole = self.values[:, columns]
            whole = whole[~np.isnan(whole).any(axis=1)]
            cov, rows = _moments(whole, np.ones(len(whole)))[1:] if len(whole) else (cov, 0)
        if (freedom := rows - len(given) - 3) <= 0 or not cov.diagonal().all():
            return 0.0, 1.0
        left = cov[:2, :2] - cov[:2, 2:] @ _regress(cov, range(2, len(columns)), [0, 1])
        if (left.diagonal() < _LEAST_RESIDUAL * cov.diagonal()[:2]).any():
            return 0.0, 1.0
        correlation = np.clip(left[0, 1] / math.sqrt(left[0, 0] * left[1, 1]), 1e-15 - 1, 1 - 1e-15)
        statistic = math.atanh(correlation) * math.sqrt(freedom)
        return statistic, math.erfc(abs(statistic) / math.sqrt(2))
