"""Markov equivalence classes, as partly directed graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

from fastinfer.graph.ordering import Adjacency, Edge, Node, reachable

if TYPE_CHECKING:
    from fastinfer.graph.dag import DAG


@dataclass(frozen=True)
class EquivalenceClass:
    """All the graphs that imply the same independences (a CPDAG).

    Attributes
    ----------
    nodes
        The nodes, in order.
    directed
        The edges that point the same way in every member.
    undirected
        The edges that point one way in some members and the other way in the rest.
    """

    nodes: list[Node]
    directed: list[Edge]
    undirected: list[Edge]

    def to_dag(self) -> DAG:
        """One member of the class, the same on every run.

        Examples
        --------
        >>> import fastinfer as fi
        >>> fi.DAG([("b", "a")], nodes="ab").equivalence_class().to_dag().edges
        [('a', 'b')]
        """
        from fastinfer.graph.dag import DAG

        graph = PartlyDirectedGraph(self.nodes, [*self.directed, *self.undirected])
        for tail, head in self.directed:
            graph.orient(tail, head)
        for tail, head in self.undirected:
            if graph.orient(tail, head) or graph.orient(head, tail):
                graph.propagate([tail, head])
        return DAG(graph.freeze().directed, self.nodes)


class PartlyDirectedGraph:
    """A skeleton whose edges are oriented one by one, never closing a cycle.

    Orientations that come from one DAG cannot close any, and `from_dag` saves the search for them.
    """

    def __init__(
        self, nodes: Sequence[Node], skeleton: Iterable[Edge], from_dag: bool = False
    ) -> None:
        self._from_dag = from_dag
        self._position = {node: index for index, node in enumerate(nodes)}
        self._adjacent: dict[Node, set[Node]] = {node: set() for node in nodes}
        for first, second in skeleton:
            self._adjacent[first].add(second)
            self._adjacent[second].add(first)
        self._undirected = {node: set(others) for node, others in self._adjacent.items()}
        self._parents: dict[Node, list[Node]] = {node: [] for node in nodes}

    def orient(self, tail: Node, head: Node) -> bool:
        """Direct an undirected edge, unless that closes a cycle; say whether it was done."""
        if head not in self._undirected[tail] or not self.may_orient(tail, head):
            return False
        self._undirected[tail].remove(head)
        self._undirected[head].remove(tail)
        self._parents[head].append(tail)
        return True

    def may_orient(self, tail: Node, head: Node) -> bool:
        """Whether the edge points from tail to head, or could without closing a cycle."""
        return self._from_dag or head not in reachable(self._parents, [tail])

    def propagate(self, changed: Iterable[Node]) -> None:
        """Orient every edge that Meek's (1995) rules compel, starting around `changed`."""
        pending = dict.fromkeys(near for node in changed for near in self._around(node))
        while pending:
            head, _ = pending.popitem()
            for tail in self._in_order(self._undirected[head]):
                if self._is_compelled(tail, head) and self.orient(tail, head):
                    pending.update(dict.fromkeys([*self._around(tail), *self._around(head)]))

    def freeze(self) -> EquivalenceClass:
        """The current orientation, with its edges in the order of the nodes."""
        position = self._position
        directed = [(p, node) for node in position for p in self._in_order(self._parents[node])]
        undirected = [
            (node, other)
            for node in position
            for other in self._in_order(self._undirected[node])
            if position[node] < position[other]
        ]
        return EquivalenceClass(list(position), directed, undirected)

    def _around(self, node: Node) -> list[Node]:
        return [node, *self._in_order(self._adjacent[node])]

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._position.__getitem__)

    def _is_compelled(self, tail: Node, head: Node) -> bool:
        adjacent, parents, beside = self._adjacent, self._parents, self._undirected[tail]
        if any(parent not in adjacent[head] for parent in parents[tail]):
            return True
        if any(tail in parents[middle] for middle in parents[head]):
            return True
        flanks = [node for node in parents[head] if node in beside]
        if any(second not in adjacent[first] for first, second in combinations(flanks, 2)):
            return True
        return any(
            far in beside and far not in adjacent[head]
            for near in parents[head]
            if near in adjacent[tail]
            for far in parents[near]
        )


def v_structures(parents: Adjacency) -> Iterator[tuple[Node, Node, Node]]:
    """Each (parent, collider, parent) whose two parents are not adjacent."""
    above = {node: set(others) for node, others in parents.items()}
    for node, others in parents.items():
        for first, second in combinations(others, 2):
            if first not in above[second] and second not in above[first]:
                yield first, node, second


def equivalence_class(parents: Adjacency) -> EquivalenceClass:
    """The skeleton, with the v-structures and whatever they compel (Verma and Pearl, 1990)."""
    nodes = list(parents)
    graph = PartlyDirectedGraph(nodes, [(p, node) for node in nodes for p in parents[node]], True)
    for first, collider, second in v_structures(parents):
        graph.orient(first, collider)
        graph.orient(second, collider)
    graph.propagate(nodes)
    return graph.freeze()
