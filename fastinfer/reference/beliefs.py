"""Twin of mean-field updates and loopy belief propagation in a Bayesian network."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.reference import network_arrays

_SMALLEST_MESSAGE = 1e-300


def mean_field(
    log_layout: Any,
    list_start: NDArray[np.int32],
    families: NDArray[np.int32],
    evidence: NDArray[np.int16],
    beliefs: Array,
    tolerance: float,
    max_sweeps: int,
    control: Any,
) -> tuple[int, float, float]:
    """Set each belief in proportion to the exponential of its expected log joint, in turn."""
    members = network_arrays.families(log_layout)
    tables = network_arrays.tables(log_layout, log_layout.tables)
    q, owners = (
        np.split(beliefs, log_layout.state_start[1:-1]),
        np.split(families, list_start[1:-1]),
    )

    def expected_log(owner: int, variable: int) -> Array:
        return _average(tables[owner], {v: q[v] for v in members[owner]}, variable)

    def sweep(_: int) -> float:
        before = beliefs.copy()
        for v in np.flatnonzero(evidence < 0).tolist():
            q[v][:] = _softmax(np.sum([expected_log(owner, v) for owner in owners[v]], axis=0))
        return float(np.abs(beliefs - before).max())

    sweeps, change = _iterate(sweep, tolerance, max_sweeps, control)
    entropy = -beliefs[beliefs > 0] @ np.log(beliefs[beliefs > 0])
    return sweeps, change, float(sum(expected_log(owner, -1) for owner in range(len(q))) + entropy)


def loopy(
    layout: Any,
    evidence: NDArray[np.int16],
    beliefs: Array,
    tolerance: float,
    max_sweeps: int,
    damping: float,
    control: Any,
) -> tuple[int, float, float]:
    """Pass messages from each table in turn, and end with the Bethe estimate."""
    graph = _FactorGraph(layout, evidence)

    def sweep(number: int) -> float:
        order = range(len(evidence))[:: 1 if number % 2 else -1]
        return max(graph.update(owner, damping if number > 1 else 0.0) for owner in order)

    sweeps, change = _iterate(sweep, tolerance, max_sweeps, control)
    beliefs[:] = np.concatenate([graph.belief(v, -1) for v in range(len(evidence))])
    return sweeps, change, graph.bethe_estimate()


class _FactorGraph:
    def __init__(self, layout: Any, evidence: NDArray[np.int16]) -> None:
        self.members, self.sizes = network_arrays.families(layout), layout.sizes
        self.tables, self.evidence = network_arrays.tables(layout, layout.tables), evidence
        self.received: list[dict[int, Array]] = [{} for _ in evidence]

    def log_product(self, variable: int, leaving_out: int) -> Array:
        messages = [m for owner, m in self.received[variable].items() if owner != leaving_out]
        floored = np.maximum([np.ones(self.sizes[variable]), *messages], _SMALLEST_MESSAGE)
        return np.asarray(np.log(floored).sum(axis=0))

    def belief(self, variable: int, leaving_out: int) -> Array:
        if self.evidence[variable] >= 0:
            return np.asarray(np.arange(self.sizes[variable]) == self.evidence[variable], float)
        return _softmax(self.log_product(variable, leaving_out))

    def update(self, owner: int, damping: float) -> float:
        inputs, change = {v: self.belief(v, owner) for v in self.members[owner]}, 0.0
        for variable in inputs:
            fresh = _average(self.tables[owner], inputs, variable)
            if self.evidence[variable] < 0 and fresh.sum() > 0:
                old = self.received[variable].get(owner, np.zeros(1))
                self.received[variable][owner] = damping * old + (1 - damping) * fresh / fresh.sum()
                change = max(change, np.abs(self.received[variable][owner] - old).max())
        return change

    def bethe_estimate(self) -> float:
        estimate = 0.0
        for owner, table in enumerate(self.tables):
            inputs = {v: self.belief(v, owner) for v in self.members[owner]}
            with np.errstate(divide="ignore"):
                estimate += float(np.log(_average(table, inputs, -1)))
            for v in inputs:
                if owner in self.received[v]:
                    message = np.maximum(self.received[v][owner], _SMALLEST_MESSAGE)
                    estimate -= float(np.log(inputs[v] @ message))
            if self.evidence[owner] < 0:
                estimate += np.logaddexp.reduce(self.log_product(owner, -1))
        return estimate


def _iterate(
    sweep: Callable[[int], float], tolerance: float, max_sweeps: int, control: Any
) -> tuple[int, float]:
    sweeps, change = 0, np.inf
    while sweeps < max_sweeps and change >= tolerance and not control.stopped:
        sweeps += 1
        change = sweep(sweeps)
    return sweeps, change


def _average(table: Array, inputs: dict[int, Array], keep: int) -> Array:
    for axis, variable in reversed(list(enumerate(inputs))):
        if variable != keep:
            table = np.tensordot(table, inputs[variable], (axis, 0))
    return table


def _softmax(logs: Array) -> Array:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
