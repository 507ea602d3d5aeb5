"""The directed acyclic graph behind a Bayesian network or a continuous model."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, cast

from fastinfer.errors import InputError, unknown_name
from fastinfer.extras import require
from fastinfer.graph import drawing, equivalence
from fastinfer.graph.ordering import Edge, Node, reachable, topological_order
from fastinfer.graph.separation import Independence, OpenPath, find_open_path

Nodes = Node | Iterable[Node]


class DAG:
    """A directed acyclic graph, which cannot be changed once made.

    Parameters
    ----------
    edges
        Pairs (parent, child). A node's parents keep the order of its edges.
    nodes
        Nodes to list first, such as those without edges.
    observed
        Nodes to draw shaded.
    deterministic
        Nodes that are functions of their parents, and so are known whenever those are.
    plates, plate_sizes
        For each plate, the nodes that it repeats and how many times.
    descriptions
        Text to draw under a node's name.

    Examples
    --------
    >>> dag = DAG([("rain", "wet"), ("sprinkler", "wet")])
    >>> dag.d_separated("rain", "sprinkler"), dag.d_separated("rain", "sprinkler", given="wet")
    (True, False)
    >>> dag.factorization()
    'P(rain) P(sprinkler) P(wet | rain, sprinkler)'
    """

    def __init__(
        self,
        edges: Iterable[Edge] = (),
        nodes: Iterable[Node] = (),
        *,
        observed: Nodes = (),
        deterministic: Nodes = (),
        plates: Mapping[str, Nodes] | None = None,
        plate_sizes: Mapping[str, int] | None = None,
        descriptions: Mapping[Any, str] | None = None,
    ) -> None:
        self._edges = list(dict.fromkeys(map(as_edge, edges)))
        named = [*nodes, *(end for edge in self._edges for end in edge)]
        self._parents: dict[Node, list[Node]] = {node: [] for node in named}
        self._children: dict[Node, list[Node]] = {node: [] for node in self._parents}
        for parent, child in self._edges:
            self._parents[child].append(parent)
            self._children[parent].append(child)
        self._order = topological_order(self._parents, self._children)
        self._position = {node: index for index, node in enumerate(self._parents)}
        self.observed = frozenset(self._select(observed))
        self.deterministic = frozenset(self._select(deterministic))
        self.plates = {name: self._select(members) for name, members in (plates or {}).items()}
        self.plate_sizes = dict(plate_sizes or {})
        self.descriptions = dict(descriptions or {})

    @property
    def nodes(self) -> list[Node]:
        """The nodes, in the order in which they were first named."""
        return list(self._parents)

    @property
    def edges(self) -> list[Edge]:
        """The (parent, child) pairs."""
        return list(self._edges)

    def parents(self, node: Node) -> list[Node]:
        """The nodes with an edge into `node`, in the order of those edges."""
        return list(self._parents[self._known(node)])

    def children(self, node: Node) -> list[Node]:
        """The nodes with an edge from `node`."""
        return list(self._children[self._known(node)])

    def ancestors(self, node: Node) -> list[Node]:
        """The nodes with a directed path to `node`."""
        return self._in_order(reachable(self._parents, self.parents(node)))

    def descendants(self, node: Node) -> list[Node]:
        """The nodes with a directed path from `node`."""
        return self._in_order(reachable(self._children, self.children(node)))

    def topological_order(self) -> list[Node]:
        """The nodes with parents before children, and otherwise in their own order."""
        return list(self._order)

    def markov_blanket(self, node: Node) -> list[Node]:
        """Parents, children and the children's other parents: given them, the rest is irrelevant.

        Examples
        --------
        >>> DAG([("a", "c"), ("b", "c"), ("c", "d")]).markov_blanket("a")
        ['c', 'b']
        """
        children = self.children(node)
        spouses = (parent for child in children for parent in self._parents[child])
        return self._in_order({*self._parents[node], *children, *spouses} - {node})

    def d_separated(self, first: Nodes, second: Nodes, given: Nodes | None = ()) -> bool:
        """Whether the graph makes two nodes, or sets of nodes, independent once `given` is known.

        Examples
        --------
        >>> DAG([("a", "b"), ("b", "c")]).d_separated("a", "c", given=["b"])
        True
        """
        return self.open_path(first, second, given) is None

    def open_path(self, first: Nodes, second: Nodes, given: Nodes | None = ()) -> OpenPath | None:
        """A shortest path that connects `first` with `second`, or None if they are d-separated.

        Examples
        --------
        >>> DAG([("a", "b"), ("a", "c")]).open_path("b", "c")
        b <- a -> c
          a is a fork and is not given, so dependence passes through it
        """
        known = set(self._select(() if given is None else given))
        for node in self._order if self.deterministic else ():
            if node in self.deterministic and known.issuperset(self._parents[node]):
                known.add(node)
        starts, ends = self._select(first), set(self._select(second))
        return find_open_path(self._parents, self._children, starts, ends, known)

    def independences(self) -> list[Independence]:
        """Each node's independence of its non-descendants given its parents.

        Every other independence that the graph implies follows from these.

        Examples
        --------
        >>> DAG([("a", "b"), ("b", "c")]).independences()
        [c _|_ a | b]
        """
        statements = []
        for node, parents in self._parents.items():
            related = reachable(self._children, [node]).union(parents)
            if others := tuple(other for other in self._parents if other not in related):
                statements.append(Independence((node,), others, tuple(parents)))
        return statements

    def moral_graph(self) -> list[Edge]:
        """The undirected edges left after joining each node's parents and dropping the arrows.

        Examples
        --------
        >>> DAG([("a", "c"), ("b", "c")], nodes="abc").moral_graph()
        [('a', 'b'), ('a', 'c'), ('b', 'c')]
        """
        nodes, position = self.nodes, self._position
        families = (sorted(position[n] for n in (node, *self._parents[node])) for node in nodes)
        pairs = {pair for family in families for pair in combinations(family, 2)}
        return [(nodes[first], nodes[second]) for first, second in sorted(pairs)]

    def v_structures(self) -> list[tuple[Node, Node, Node]]:
        """Each (parent, collider, parent) whose two parents are not adjacent."""
        return list(equivalence.v_structures(self._parents))

    def equivalence_class(self) -> equivalence.EquivalenceClass:
        """Which arrows independences can determine, and which they cannot.

        Examples
        --------
        >>> DAG([("a", "b"), ("b", "c")]).equivalence_class().undirected
        [('a', 'b'), ('b', 'c')]
        """
        return equivalence.equivalence_class(self._parents)

    def is_equivalent(self, other: DAG) -> bool:
        """Whether both graphs imply the same independences."""
        if self._parents.keys() != other._parents.keys():
            return False
        return self.equivalence_class() == DAG(other.edges, self.nodes).equivalence_class()

    def factorization(self) -> str:
        """The joint distribution as a product of conditionals, in topological order."""
        return " ".join(
            f"P({node} | {', '.join(map(str, parents))})" if parents else f"P({node})"
            for node, parents in zip(self._order, map(self.parents, self._order), strict=True)
        )

    def n_parameters(self, states: int | Mapping[Any, int] = 2) -> int:
        """The free parameters of full tables, given the number of states of all or of each node.

        Examples
        --------
        >>> DAG([("a", "b")]).n_parameters({"a": 3, "b": 2})
        5
        """
        size = states if isinstance(states, Mapping) else dict.fromkeys(self._parents, states)
        if missing := [node for node in self._parents if node not in size]:
            raise InputError(f"states gives no number of states for {missing[0]!r}.")
        return sum(
            (int(size[node]) - 1) * math.prod(int(size[parent]) for parent in parents)
            for node, parents in self._parents.items()
        )

    def to_dot(self) -> str:
        """The graph in plate notation, as Graphviz source."""
        return drawing.to_dot(self)

    def to_svg(self) -> str:
        """The graph in plate notation, as an SVG document. This needs Graphviz's `dot`."""
        return drawing.to_svg(self)

    def to_networkx(self) -> Any:
        """A `networkx.DiGraph`, with the annotations as node and graph attributes."""
        networkx = require("networkx", "to_networkx")
        graph = networkx.DiGraph(plates=dict(self.plates), plate_sizes=dict(self.plate_sizes))
        for node in self._parents:
            graph.add_node(
                node,
                observed=node in self.observed,
                deterministic=node in self.deterministic,
                description=self.descriptions.get(node, ""),
            )
        graph.add_edges_from(self._edges)
        return graph

    @classmethod
    def from_networkx(cls, graph: Any) -> DAG:
        """The DAG of a directed networkx graph, such as a pgmpy model."""
        if not graph.is_directed():
            raise InputError("from_networkx needs a directed graph, and this one is undirected.")
        notes = dict(graph.nodes(data=True))
        return cls(
            [(parent, node) for node in notes for parent in graph.predecessors(node)],
            notes,
            observed=[node for node in notes if notes[node].get("observed")],
            deterministic=[node for node in notes if notes[node].get("deterministic")],
            plates=graph.graph.get("plates"),
            plate_sizes=graph.graph.get("plate_sizes"),
            descriptions={n: text for n in notes if (text := notes[n].get("description"))},
        )

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Hashable) and node in self._parents

    def __iter__(self) -> Iterator[Node]:
        return iter(self._parents)

    def __len__(self) -> int:
        return len(self._parents)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DAG):
            return NotImplemented
        same_nodes = self._parents.keys() == other._parents.keys()
        return same_nodes and set(self._edges) == set(other._edges)

    def __hash__(self) -> int:
        return hash((frozenset(self._parents), frozenset(self._edges)))

    def __repr__(self) -> str:
        return f"<DAG with {len(self)} nodes and {len(self._edges)} edges>"

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if drawing.can_render() else None

    def _known(self, node: Node) -> Node:
        if node not in self:
            raise unknown_name("node", node, self._parents)
        return node

    def _select(self, nodes: Nodes) -> list[Node]:
        if isinstance(nodes, str) or not isinstance(nodes, Iterable) or nodes in self:
            return [self._known(cast(Node, nodes))]
        return [self._known(node) for node in nodes]

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._position.__getitem__)


def as_edge(edge: Any) -> Edge:
    """A checked (parent, child) pair."""
    ends = () if isinstance(edge, str) or not isinstance(edge, Iterable) else tuple(edge)
    if len(ends) != 2:
        raise InputError(f"an edge is a pair (parent, child), not {edge!r}.")
    return ends[0], ends[1]
