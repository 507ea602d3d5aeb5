"""Groups the work on long arrays into loops over blocks of rows, so that data are read once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastinfer.expr.lowering.costs import BLAS_FROM
from fastinfer.expr.lowering.fusion import DOT, GRAM, LONGEST_LOG1P_SUM, SCALE_ROWS, SUM_LOG1P
from fastinfer.expr.node import Expr, walk
from fastinfer.expr.ops.gathers import SEGMENT_SUM, TAKE
from fastinfer.expr.ops.products import CONTRACT, PRODUCT
from fastinfer.expr.ops.reductions import MAX
from fastinfer.expr.ops.shapes import BROADCAST, PLACE, RESHAPE, SLICE, SUM, TRANSPOSE

_FEWEST_ROWS = 16
_BLOCK_ELEMENTS = 2048  # Of the widest array: half of a first-level cache.
_MOST_BLOCK_ROWS = 256
_ROWS_PER_MATRIX_UPDATE = 64  # Each block reads and writes the whole of a contraction's result.


class Role(NamedTuple):
    """How a node can run on some of `length` rows: which arguments it reads by rows."""

    length: int
    by_rows: tuple[int, ...]
    reduces: bool = False


class Loop(NamedTuple):
    """Nodes that run together, `block` rows at a time."""

    length: int
    block: int
    nodes: list[Expr]


class Schedule:
    """The order of work: nodes that are computed whole, and loops."""

    def __init__(self, outputs: Sequence[Expr], given: set[Expr], *, in_blocks: bool):
        self.given = given
        # A gradient before its value: a sampler's next step waits only on the gradient.
        order = walk(reversed(outputs), lambda node: () if node in given else node.args)
        self.nodes = [node for node in order if node not in given and node.op is not RESHAPE]
        self.roles = _roles(self.nodes) if in_blocks else {}
        self.stored = set(map(self.source, outputs))  # Needed whole, even if made in a loop.
        self.steps: Sequence[Expr | Loop] = self._with_loops() if self.roles else self.nodes

    def source(self, node: Expr) -> Expr:
        """The node that holds the values; a reshape is only another view of them."""
        while node.op is RESHAPE and node not in self.given:
            node = node.args[0]
        return node

    def _with_loops(self) -> list[Expr | Loop]:
        needs = {node: self._needs(node) for node in self.nodes}
        stage: dict[Expr, int] = {}
        for node in self.nodes:
            stage[node] = max([0, *[stage[source] + wait for source, wait in needs[node]]])
        # Rows are made as late as they can be, so that they are used while they are in the cache.
        latest: dict[Expr, int] = {}
        for node in reversed(self.nodes):
            if node in self.roles and not self.roles[node].reduces:
                stage[node] = latest.get(node, stage[node])
            for source, wait in needs[node]:
                latest[source] = min(latest.get(source, stage[node]), stage[node] - wait)

        groups: defaultdict[tuple[int, int], list[Expr]] = defaultdict(list)
        for node in self.nodes:
            groups[stage[node], self.roles[node].length if node in self.roles else 0].append(node)
            self.stored.update(source for source, _ in needs[node] if stage[source] != stage[node])
        steps: list[Expr | Loop] = []
        for (_, length), nodes in sorted(groups.items()):
            steps += [Loop(length, self._block(nodes), nodes)] if length else nodes
        return steps

    def _needs(self, node: Expr) -> list[tuple[Expr, int]]:
        """Each computed source, with 1 if its loop must have finished and otherwise 0."""
        role = self.roles.get(node)
        needs = []
        for position, source in enumerate(map(self.source, node.args)):
            if source not in self.given:
                made = self.roles.get(source)
                by_rows = role is not None and position in role.by_rows
                flows = (
                    by_rows and made is not None and role is not None and made.length == role.length
                )
                needs.append((source, int(made is not None and (made.reduces or not flows))))
        return needs

    def _block(self, nodes: list[Expr]) -> int:
        length = self.roles[nodes[0]].length
        width = max(_largest(node, self.roles[node]) for node in nodes) // length
        block = min(_BLOCK_ELEMENTS // max(width, 1), _MOST_BLOCK_ROWS)
        if any(node.op in (CONTRACT, GRAM) and node.size > width for node in nodes):
            block = max(block, _ROWS_PER_MATRIX_UPDATE * (4 if width >= BLAS_FROM else 1))
        return min(length, max(block - block % 8, 4))


def _largest(node: Expr, role: Role) -> int:
    """The size of the largest array that a node goes through by rows."""
    return max([0 if role.reduces else node.size, *[node.args[k].size for k in role.by_rows]])


def _roles(nodes: Sequence[Expr]) -> dict[Expr, Role]:
    """The roles of the nodes that run in loops: all on a length that any large array has."""
    roles = {node: role for node in nodes if node.size and (role := _role(node)) is not None}
    large = {role.length for n, role in roles.items() if _largest(n, role) > LONGEST_LOG1P_SUM}
    return {node: role for node, role in roles.items() if role.length in large}


def _role(node: Expr) -> Role | None:
    op, args = node.op, node.args
    reduction = op in (SUM, DOT, SUM_LOG1P, MAX)
    reduces = op in (CONTRACT, GRAM, SEGMENT_SUM) or (reduction and node.params[0] == 0)
    length = (args[0].shape if reduces else node.shape or (0,))[0]
    if length < _FEWEST_ROWS or (reduces and op is MAX):
        return None
    every = tuple(range(len(args)))
    if reduces or reduction or op is SCALE_ROWS:
        return Role(length, every, reduces)
    if op.elementwise:
        return Role(length, tuple([k for k in every if args[k].size > 1]))
    if op is BROADCAST:
        return Role(length, every if args[0].ndim == node.ndim and len(args[0]) > 1 else ())
    if op is TAKE:
        return Role(length, (1,))
    if op is PRODUCT:
        return None if min(len(args[1]), node.size // length) >= BLAS_FROM else Role(length, (0,))
    if op is TRANSPOSE:
        keeps_rows = node.params[0] == 0
    elif op is SLICE:
        keeps_rows = node.params[0] == range(len(args[0]))
    else:
        keeps_rows = op is PLACE and all(window[0] == range(length) for window in node.params[1])
    return Role(length, every) if keeps_rows else None
