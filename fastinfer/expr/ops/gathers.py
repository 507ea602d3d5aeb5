"""Gathering rows by index, and its adjoint, summing rows by index.

A position outside the axis gathers NaN, and is left out of a sum. That can happen only to an index
that is computed from variables: one that comes from data is checked as the graph is built.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastinfer.expr.node import Expr, Op, Shape, Values, as_expr
from fastinfer.expr.ops.shapes import all_batched, move_axis, reshape
from fastinfer.reference import engine_arrays


class _Take(Op):
    """``x[index]`` for an index with one axis."""

    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return args[1].shape + args[0].shape[1:]

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return engine_arrays.take_rows(*values)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr | None:
        source, index = node.args
        return None if position else segment_sum(cotangent, index, len(source))

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        source, index = args
        if not batched[1]:
            return self(source, index)
        if batched[0]:
            source, index = _fold_batch(source), _interleave(index)
        return _unfold_batch(take(source, reshape(index, (index.size,))), index.shape)


class _SegmentSum(Op):
    """The sum of the rows of `x` that have each index; the parameter is the number of sums."""

    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return (params[0], *args[0].shape[1:])

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return engine_arrays.sum_segments(values[0], values[1], len(node))

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr | None:
        return None if position else take(cotangent, node.args[1])

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        if not batched[1]:
            return self(*args, params=node.params)
        rows, index = all_batched(args, batched)
        size = index.shape[-1]
        flat_index = reshape(_interleave(index), (index.size,))
        sums = segment_sum(_fold_batch(rows), flat_index, len(node) * size)
        return _unfold_batch(sums, (len(node), size))


def _fold_batch(x: Expr) -> Expr:
    """Merge the batch axis into the rows."""
    return reshape(move_axis(x, -1, 1), (x.shape[0] * x.shape[-1], *x.shape[1:-1]))


def _unfold_batch(x: Expr, rows_and_batch: Shape) -> Expr:
    return move_axis(reshape(x, rows_and_batch + x.shape[1:]), 1, -1)


def _interleave(index: Expr) -> Expr:
    """A batched index as positions in folded rows."""
    size = index.shape[-1]
    return index * size + as_expr(np.arange(size))


TAKE, SEGMENT_SUM = _Take("take"), _SegmentSum("segment_sum")


def take(x: Expr, index: Expr) -> Expr:
    """The rows of `x` at an index with one axis."""
    return TAKE(x, index)


def segment_sum(x: Expr, index: Expr, count: int) -> Expr:
    """`count` sums, of the rows of `x` that have each index."""
    return SEGMENT_SUM(x, index, params=(count,))
