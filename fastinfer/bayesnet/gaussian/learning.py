"""Fits a Gaussian network from the moments of its data."""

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
LEAST_RESIDUAL = 1e-13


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


def inverse(cov: Array) -> Array:
    """The pseudo-inverses of covariances, taken in correlations so that units drop out."""
    scales = np.sqrt(np.maximum(cov.diagonal(0, -2, -1), 1e-150))
    units = scales[..., :, None] * scales[..., None, :]
    values, vectors = np.linalg.eigh(cov / units)
    kept = np.where(values > LEAST_RESIDUAL, values, np.inf)
    return np.asarray((vectors / kept[..., None, :]) @ vectors.mT / units)


def regressions(dag: DAG, moments: Moments) -> GaussianNetwork:
    """The maximum-likelihood network, for moments in the order of the graph's nodes."""
    columns, families = {name: column for column, name in enumerate(dag)}, []
    for name, child in columns.items():
        parents = [columns[parent] for parent in dag.parents(name)]
        slopes = inverse(moments.cov[parents][:, parents]) @ moments.cov[parents, child]
        variance = moments.cov[child, child] - slopes @ moments.cov[parents, child]
        if variance < LEAST_RESIDUAL * moments.cov[child, child]:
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
