"""Questions to a Gaussian network about each row of a data frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.encoding import require_some_column
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.gaussian.system import Completed, whole_system
from fastinfer.graph.ordering import Node


def read_values(frame: Frame, names: Sequence[Node], ignored: Node = None) -> Array:
    """The cells as (rows, variables), with NaN for those that are empty or have no column."""
    require_some_column(frame, names)
    values = np.full((len(names), frame.rows), np.nan)
    for column, name in zip(values, names, strict=True):
        if name in frame and name != ignored:
            column[:] = frame.numbers(name)
    return values.T


def _completed(network: GaussianNetwork, frame: Frame, ignored: Node = None) -> Iterator[Completed]:
    return network.compiled(whole_system).complete(read_values(frame, network.variables, ignored))


def predict(network: GaussianNetwork, frame: Frame, target: Node) -> tuple[Array, Array]:
    """Each row's log density without the target, and the target's mean and sd."""
    column = network.variables.index(network.family(target).name)
    log_density, moments = np.empty(frame.rows), np.empty((frame.rows, 2))
    for part in _completed(network, frame, ignored=target):
        variances = ((part.roots**2).sum(axis=2) * (part.empty == column)).sum(axis=1)
        moments[part.rows] = np.column_stack([part.means[:, column], np.sqrt(variances)])
        log_density[part.rows] = part.log_density
    moments[log_density == -np.inf] = np.nan
    return log_density, moments


def log_likelihood(network: GaussianNetwork, frame: Frame) -> Array:
    """Each row's log density."""
    result = np.empty(frame.rows)
    for part in _completed(network, frame):
        result[part.rows] = part.log_density
    return result


def fill(
    network: GaussianNetwork, frame: Frame, generator: np.random.Generator | None
) -> tuple[Array, Array]:
    """Each row's log density, and the columns filled with draws or, by default, means."""
    values = read_values(frame, network.variables)
    log_density, filled = np.empty(frame.rows), values.copy(order="F")
    for part in network.compiled(whole_system).complete(values):
        if generator is not None:
            noise = part.roots @ generator.standard_normal((*part.empty.shape, 1))
            part.means[np.arange(len(noise))[:, None], part.empty] += noise[..., 0]
        possible = part.log_density > -np.inf
        filled[part.rows[possible]] = part.means[possible]
        log_density[part.rows] = part.log_density
    return log_density, filled.T
