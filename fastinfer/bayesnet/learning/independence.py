"""Tests of conditional independence, and the order-independent PC algorithm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.gaussian.rows import read_values
from fastinfer.bayesnet.gaussian.scores import FisherTests
from fastinfer.bayesnet.learning import data
from fastinfer.bayesnet.learning.constraints import Constraints
from fastinfer.bayesnet.learning.scores import GTests, prepare
from fastinfer.errors import InputError
from fastinfer.graph import DAG
from fastinfer.graph.equivalence import PartlyDirectedGraph
from fastinfer.graph.ordering import Node

_Separators = dict[tuple[int, int], tuple[int, ...]]


class Tests(Protocol):
    """Tests between numbered columns."""

    def test(self, first: int, others: list[int], given: Sequence[int]) -> tuple[Array, Array]:
        """The statistic and the p-value of each of the others against the first."""


class Outcome(NamedTuple):
    """The result of a test: G for discrete data, and Fisher's z for continuous."""

    statistic: float
    p_value: float


def independence_test(
    frame: Any, first: Node, second: Node, given: Any = (), *, kind: str = "auto"
) -> Outcome:
    """Test whether two columns are independent given others, on the rows that have them all.

    Examples
    --------
    >>> rows = {"rain": [0, 0, 1, 1] * 10, "wet": [0, 0, 1, 1] * 10, "coin": [0, 1] * 20}
    >>> independence_test(rows, "rain", "wet", given=["coin"]).p_value < 1e-9
    True
    """
    names = [first, second, *([given] if isinstance(given, str) else given)]
    if len(set(names)) < len(names):
        raise InputError(f"a test needs different columns, not {names}.")
    table = Frame(frame)
    data.require_data(table, names, {})
    tests = tests_for(table, names, data.is_gaussian(table, names, kind))
    statistic, p_value = tests.test(0, [1], range(2, len(names)))
    return Outcome(statistic.item(), p_value.item())


def tests_for(frame: Frame, names: Sequence[Node], gaussian: bool) -> Tests:
    """The test that suits the columns."""
    if gaussian:
        return FisherTests(names, read_values(frame, names))
    return GTests(prepare(*data.discrete_columns(frame, names, {}).stacked()))


def pc(tests: Tests, limits: Constraints, alpha: float, most_given: int) -> DAG:
    """A member of the class that PC-stable finds (Colombo and Maathuis, 2014).

    Where tests contradict each other, the collider whose parents are most surely apart wins.
    """
    adjacent, separators, certainty = _skeleton(tests, limits, alpha, most_given)
    names = limits.names
    pairs = [(a, b) for a, others in enumerate(adjacent) for b in sorted(others) if a < b]
    graph = PartlyDirectedGraph(names, [(names[a], names[b]) for a, b in pairs])
    for parent, child in limits.dag(limits.required).edges:
        graph.orient(parent, child)
    for a, b in [*pairs, *(pair[::-1] for pair in pairs)]:
        if limits.forbidden[b, a]:
            graph.orient(names[b], names[a])
    for a, middle, b in sorted(_colliders(adjacent, separators), key=lambda t: -certainty[t[::2]]):
        if graph.may_orient(names[a], names[middle]) and graph.may_orient(names[b], names[middle]):
            graph.orient(names[a], names[middle])
            graph.orient(names[b], names[middle])
    graph.propagate(names)
    return limits.dag(limits.matrix(graph.freeze().to_dag().edges) & ~limits.forbidden)


def _skeleton(
    tests: Tests, limits: Constraints, alpha: float, most_given: int
) -> tuple[list[set[int]], _Separators, dict[tuple[int, ...], float]]:
    """Each node's neighbours; and for each pair apart, what separates it, with what p-value."""
    kept = limits.required | limits.required.T
    possible = ~(limits.forbidden & limits.forbidden.T) & ~np.eye(len(kept), dtype=bool)
    adjacent = [set(np.flatnonzero(row).tolist()) for row in possible]
    separators: _Separators = {}
    certainty: dict[tuple[int, ...], float] = {}
    for size in range(most_given + 1):
        for node, neighbors in enumerate([sorted(others) for others in adjacent]):
            for given in combinations(neighbors, size):
                others = [v for v in sorted(adjacent[node]) if v not in given and not kept[node, v]]
                p_values = tests.test(node, others, given)[1].tolist() if others else []
                for other, p_value in zip(others, p_values, strict=True):
                    if p_value > alpha:
                        adjacent[node].remove(other)
                        adjacent[other].remove(node)
                        pair = min(node, other), max(node, other)
                        separators[pair], certainty[pair] = given, round(p_value, 9)
    return adjacent, separators, certainty


def _colliders(adjacent: list[set[int]], separators: _Separators) -> Iterator[tuple[int, int, int]]:
    for middle, others in enumerate(adjacent):
        for pair in combinations(sorted(others), 2):
            if middle not in separators.get(pair, (middle,)):
                yield pair[0], middle, pair[1]
