"""Topological order and reachability on adjacency mappings."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

from fastinfer.errors import ModelError

Node: TypeAlias = Hashable
Edge: TypeAlias = tuple[Node, Node]
Adjacency: TypeAlias = Mapping[Node, Sequence[Node]]


def topological_order(parents: Adjacency, children: Adjacency) -> list[Node]:
    """Parents before children, and otherwise the order of `parents`; a cycle is an error."""
    nodes = list(parents)
    position = {node: index for index, node in enumerate(nodes)}
    waiting = {node: len(above) for node, above in parents.items()}
    ready = [position[node] for node in nodes if not waiting[node]]
    order = []
    while ready:
        node = nodes[heapq.heappop(ready)]
        order.append(node)
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, position[child])
    if len(order) < len(nodes):
        cycle = " -> ".join(map(str, _find_cycle(parents, waiting)))
        raise ModelError(f"the graph has a cycle: {cycle}. Remove or reverse one of these edges.")
    return order


def _find_cycle(parents: Adjacency, waiting: Mapping[Node, int]) -> list[Node]:
    """Every node that was never ready has such a parent, so climbing them must loop."""
    node = next(node for node in parents if waiting[node])
    visited: dict[Node, int] = {}
    while node not in visited:
        visited[node] = len(visited)
        node = next(parent for parent in parents[node] if waiting[parent])
    return [node, *reversed(list(visited)[visited[node] :])]


def reachable(links: Adjacency, starts: Iterable[Node]) -> set[Node]:
    """The starts, and every node that following `links` leads to."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        for node in links[frontier.pop()]:
            if node not in found:
                found.add(node)
                frontier.append(node)
    return found
