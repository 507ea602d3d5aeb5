"""Finding the sparse structure of an expression: which few latents each of its rows reads.

Every gather, slice and short sum is pushed down to the latents. What remains is an elementwise
function of a few *slots*, each of which holds one latent for each row, so that its derivatives in
the slots are the nonzero entries of the Jacobian and the Hessian.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fastinfer import expr
from fastinfer.expr import Expr
from fastinfer.expr.ops.elementwise import Elementwise, where
from fastinfer.expr.ops.gathers import take
from fastinfer.expr.ops.shapes import broadcast, reshape
from fastinfer.expr.recipe import replace
from fastinfer.expr.reverse import dependents
from fastinfer.inference.latent.cholesky import Indices

# A row's Hessian has a formula for each pair of slots; past this many, dense algebra is cheaper.
MOST_SLOTS = 24
_MOVES = {"broadcast", "transpose", "slice"}
_KEEPS_SUM = {"positive", "sum", "reshape", "transpose", "segment_sum", "place"}


@dataclass(frozen=True, eq=False)
class Slot:
    """Element `index[r]` of the vector `source` in each row r; -1 where the row reads none."""

    variable: Expr
    source: Expr
    index: Indices


@dataclass(frozen=True, eq=False)
class Rows:
    """A vector that is an elementwise function of its slots."""

    values: Expr
    slots: tuple[Slot, ...]


class DenseError(Exception):
    """Some rows read too many elements of these vectors."""

    def __init__(self, sources: Iterable[Expr]) -> None:
        self.sources = set(sources)


def gathered(source: Expr, index: Indices) -> Expr:
    """`source[index]` for a vector and positions that are known to be valid."""
    first, count = int(index[0]), len(index)
    if index[-1] == first + count - 1 and np.array_equal(index, np.arange(first, first + count)):
        return source if count == source.size else source[first : first + count]
    return take(source, expr.data("(positions)", index, copy=False))


def total_of(parts: Iterable[Expr]) -> Expr:
    """The sum of any number of expressions."""
    listed = list(parts)
    return functools.reduce(operator.add, listed) if listed else expr.as_expr(0.0)


def split_sum(total: Expr, sources: Collection[Expr]) -> tuple[list[Expr], Expr]:
    """The sum of `total` as that of some arrays that read `sources`, and a scalar that does not."""
    _, active = dependents([total], list(sources))
    by_shape: dict[tuple[int, ...], list[Expr]] = {}
    rest, pending = [], [(total, expr.as_expr(1.0))]
    while pending:
        node, weight = pending.pop()
        if node not in active:
            rest.append(weight * np.sum(node))
        elif parts := list(_summands(node, weight, active)):
            pending += parts
        else:
            by_shape.setdefault(node.shape, []).append(
                node if weight.number == 1 else weight * node
            )
    return [total_of(parts) for parts in by_shape.values()], total_of(rest)


def _summands(node: Expr, weight: Expr, active: set[Expr]) -> Iterator[tuple[Expr, Expr]]:
    name, args = node.op.name, node.args
    if name in _KEEPS_SUM:
        yield from ((arg, weight) for arg in (args if name == "place" else args[:1]))
    elif name in {"add", "subtract", "negative", "broadcast"}:
        for position, arg in enumerate(args):
            negated = name == "negative" or (name == "subtract" and position)
            repeats = node.size / arg.size * (-1 if negated else 1)
            yield arg, weight if repeats == 1 else weight * repeats
    elif name in {"multiply", "divide"}:
        for part, scalar in [args, args[::-1]][: 2 if name == "multiply" else 1]:
            if not scalar.shape and scalar not in active:
                yield part, node.op(weight, scalar)


def as_rows(array: Expr, sources: Collection[Expr]) -> Rows:
    """`array`, flattened, in terms of slots of the vectors `sources`; or else a `DenseError`."""
    reader = _Reader(array, sources)
    try:
        values = reader.read(array, reader.interned(np.arange(array.size)))
    except RecursionError:
        raise DenseError(reader.sources_of(array)) from None
    (values,) = expr.simplify([broadcast(values, (array.size,))])
    return Rows(values, tuple(reader.slots))


def filled(expressions: Iterable[Expr], contents: dict[Expr, Expr]) -> list[Expr]:
    """The expressions with slots, or other variables, replaced by what they hold."""
    return replace(list(expressions), contents)


class _Reader:
    """Rewrites the elements of a node at flat positions, one for each row."""

    def __init__(self, root: Expr, sources: Collection[Expr]) -> None:
        self.sources = set(sources)
        _, self.active = dependents([root], list(sources))
        self.slots: list[Slot] = []
        self._arrays: dict[bytes, Indices] = {}
        self._read: dict[tuple[Expr, int], Expr] = {}

    def interned(self, index: Indices) -> Indices:
        """One array for all equal ones, so that two reads of the same latents share a slot."""
        key = np.asarray(index, dtype=np.intp).tobytes()
        return self._arrays.setdefault(key, np.frombuffer(key, dtype=np.intp))

    def sources_of(self, node: Expr) -> set[Expr]:
        return self.sources.intersection(expr.walk([node]))

    def read(self, node: Expr, index: Indices) -> Expr:
        key = node, id(index)
        if key not in self._read:
            self._read[key] = self._rewritten(node, index)
        return self._read[key]

    def _rewritten(self, node: Expr, index: Indices) -> Expr:
        if node not in self.active:
            if node.size == 1:
                return reshape(node, ())
            return self._constant_part(node, np.maximum(index, 0))
        if node in self.sources:
            return self._new_slot(node, index)
        name, args = node.op.name, node.args
        if isinstance(node.op, Elementwise):
            return node.op(*(self._operand(arg, node, index) for arg in args))
        if name == "reshape":
            return self.read(args[0], index)
        if name in _MOVES:
            return self._through(args[0], node.op.compute(node, _numbered(args[0])), index)
        if name == "take" and not args[1].varies:
            return self._through(args[0], _numbered(args[0])[_positions(args[1])], index)
        rule = getattr(self, f"_parts_of_{name}", None)
        if rule is None:
            raise DenseError(self.sources_of(node))
        return total_of(rule(node, index))

    def _constant_part(self, node: Expr, index: Indices) -> Expr:
        if node.size < len(index) and index[0] == index[-1] and np.all(index == index[0]):
            return reshape(node, (node.size,))[int(index[0])]
        return gathered(reshape(node, (node.size,)), index)

    def _new_slot(self, source: Expr, index: Indices) -> Expr:
        self.slots.append(Slot(expr.variable("(slot)", index.shape), source, index))
        if len(self.slots) > MOST_SLOTS:
            used = Counter(slot.source for slot in self.slots)
            raise DenseError([max(used, key=lambda source: used[source] / source.size)])
        return self.slots[-1].variable

    def _operand(self, arg: Expr, node: Expr, index: Indices) -> Expr:
        if arg.size == node.size or (arg.size == 1 and arg not in self.active):
            return self.read(arg, index)
        return self._through(arg, np.broadcast_to(_numbered(arg), node.shape), index)

    def _through(self, arg: Expr, table: Indices, index: Indices) -> Expr:
        """Read `arg` where `table` says, for each position of a node, that its value comes from."""
        return self.read(arg, self.interned(np.append(table, -1)[index]))

    def _masked(self, arg: Expr, table: Indices, index: Indices) -> Iterator[Expr]:
        """`_through` for a table with -1 where the node holds 0."""
        present = np.append(table, -1)[index] >= 0
        if present.any():
            part = self._through(arg, table, index)
            yield part if present.all() else where(present, part, 0.0)

    def _require_short(self, node: Expr, count: int) -> None:
        if count > MOST_SLOTS:
            raise DenseError(self.sources_of(node))

    def _parts_of_place(self, node: Expr, index: Indices) -> Iterator[Expr]:
        self._require_short(node, len(node.args))
        for arg, window in zip(node.args, node.params[1], strict=True):
            table = np.full(node.shape, -1)
            table[np.ix_(*window)] = _numbered(arg)
            yield from self._masked(arg, table, index)

    def _parts_of_sum(self, node: Expr, index: Indices) -> Iterator[Expr]:
        (arg,), (start, stop) = node.args, node.params
        count = math.prod(arg.shape[start:stop])
        self._require_short(node, count)
        table = _numbered(arg).reshape(math.prod(arg.shape[:start]), count, -1)
        return (self._through(arg, table[:, k], index) for k in range(count))

    def _parts_of_segment_sum(self, node: Expr, index: Indices) -> Iterator[Expr]:
        arg, segments = node.args
        if segments.varies:
            raise DenseError(self.sources_of(node))
        for members in self._members(node, _positions(segments), len(node)):
            table = _numbered(arg).reshape(len(arg), -1)[members]
            yield from self._masked(arg, np.where(members[:, None] < 0, -1, table), index)

    def _members(self, node: Expr, segments: Indices, count: int) -> Indices:
        """Row k holds the k-th member of each segment, or -1."""
        sizes = np.bincount(segments, minlength=count)
        self._require_short(node, sizes.max())
        order = np.argsort(segments, kind="stable")
        members = np.full((sizes.max(), count), -1)
        members[
            np.arange(len(order)) - (np.cumsum(sizes) - sizes)[segments[order]], segments[order]
        ] = order
        return members

    def _parts_of_product(self, node: Expr, index: Indices) -> Iterator[Expr]:
        matrix, right = node.args
        (height, inner), width = matrix.shape, node.size // len(node)
        if matrix.varies:
            self._require_short(node, inner)
            choices = np.broadcast_to(np.arange(inner)[:, None], (inner, height))
        else:
            rows, columns = np.nonzero(expr.evaluate([matrix])[0])
            choices = np.append(columns, -1)[self._members(node, rows, height)]
        for chosen in choices[:, :, None]:
            entries = np.arange(height)[:, None] * inner + np.maximum(chosen, 0)
            table = np.where(chosen < 0, -1, chosen * width + np.arange(width))
            for part in self._masked(right, table, index):
                yield self._through(matrix, np.broadcast_to(entries, table.shape), index) * part

    def _parts_of_contract(self, node: Expr, index: Indices) -> Iterator[Expr]:
        left, right = node.args
        self._require_short(node, len(left))
        tables = (_numbered(arg).reshape(len(arg), -1) for arg in node.args)
        for of_left, of_right in zip(*tables, strict=True):
            first, second = np.meshgrid(of_left, of_right, indexing="ij")
            yield self._through(left, first, index) * self._through(right, second, index)


def _numbered(node: Expr) -> Indices:
    return np.arange(node.size).reshape(node.shape)


def _positions(index: Expr) -> Indices:
    return expr.evaluate([index])[0].astype(np.intp, copy=False)
