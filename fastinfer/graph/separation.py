"""d-separation, and the open path that explains its absence."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fastinfer.graph.ordering import Adjacency, Node, reachable

# A step of the search: a node, and whether it was entered along an arrow that points at it.
_Visit = tuple[Node, bool]


@dataclass(frozen=True, repr=False)
class Independence:
    """The statement that `first` is independent of `second`, once `given` is known."""

    first: tuple[Node, ...]
    second: tuple[Node, ...]
    given: tuple[Node, ...]

    def __repr__(self) -> str:
        first, second, given = (
            ", ".join(map(str, part)) for part in (self.first, self.second, self.given)
        )
        return f"{first} _|_ {second}" + (f" | {given}" if given else "")


@dataclass(frozen=True, repr=False)
class OpenPath:
    """A path along which dependence flows.

    Attributes
    ----------
    nodes
        The path, from one end to the other.
    forward
        For each link, whether its arrow points along the path.
    opened_by
        For each collider on the path, the given node that opens it: itself or a descendant.
    """

    nodes: tuple[Node, ...]
    forward: tuple[bool, ...]
    opened_by: dict[Node, Node]

    @property
    def roles(self) -> list[str]:
        """``"chain"``, ``"fork"`` or ``"collider"``, for each node between the ends."""
        return [
            "chain" if before == after else "collider" if before else "fork"
            for before, after in pairwise(self.forward)
        ]

    def __repr__(self) -> str:
        links = zip(self.forward, self.nodes[1:], strict=True)
        path = str(self.nodes[0]) + "".join(f" {'->' if f else '<-'} {node}" for f, node in links)
        return "\n".join([path, *(f"  {reason}" for reason in self._reasons())])

    def _reasons(self) -> Iterator[str]:
        for index, role in enumerate(self.roles):
            before, node, after = self.nodes[index : index + 3]
            if role != "collider":
                yield f"{node} is a {role} and is not given, so dependence passes through it"
                continue
            opener = self.opened_by[node]
            cause = "is given" if opener == node else f"its descendant {opener} is given"
            yield (
                f"{node} is a collider and {cause}, so {before} and {after} "
                "compete to explain it (explaining away)"
            )


def find_open_path(
    parents: Adjacency,
    children: Adjacency,
    starts: Sequence[Node],
    ends: Collection[Node],
    given: Collection[Node],
) -> OpenPath | None:
    """A shortest open path, by breadth-first Bayes ball (Shachter, 1998), in linear time."""
    opens_collider = reachable(parents, given)
    came_from: dict[_Visit, _Visit | None] = {(n, False): None for n in starts if n not in given}
    frontier = deque(came_from)
    while frontier:
        visit = node, along_arrow = frontier.popleft()
        if node in ends and node not in given:
            return _trace_back(visit, came_from, children, given)
        onward = [] if node in given else [(child, True) for child in children[node]]
        if node in opens_collider if along_arrow else node not in given:
            onward += [(parent, False) for parent in parents[node]]
        for step in onward:
            if step not in came_from:
                came_from[step] = visit
                frontier.append(step)
    return None


def _trace_back(
    last: _Visit,
    came_from: dict[_Visit, _Visit | None],
    children: Adjacency,
    given: Collection[Node],
) -> OpenPath:
    visits = [last]
    while (previous := came_from[visits[-1]]) is not None:
        visits.append(previous)
    visits.reverse()
    opened_by = {
        node: _nearest_given(node, children, given)
        for (node, entered), (_, left) in pairwise(visits)
        if entered and not left
    }
    nodes, along_arrow = zip(*visits, strict=True)
    return OpenPath(nodes, along_arrow[1:], opened_by)


def _nearest_given(collider: Node, children: Adjacency, given: Collection[Node]) -> Node:
    frontier, seen = deque([collider]), {collider}
    while (node := frontier.popleft()) not in given:
        fresh = [child for child in children[node] if child not in seen]
        seen.update(fresh)
        frontier.extend(fresh)
    return node
