"""The terms diag(weights) A J of a long vector's tangent, and their sums over rows.

A is a data matrix, a gather, a column of ones, a sparse matrix or the identity, and J is the
`tangent` of the few values behind it.
"""

import math

import numpy as np

from fastinfer.expr.node import Expr, Shape, as_expr
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.gathers import segment_sum, take
from fastinfer.expr.ops.products import contract, product, swap_last
from fastinfer.expr.ops.shapes import SUM, reduce, reshape, sum_all
from fastinfer.expr.ops.sparse import sparse_contract

FEWEST_SPARSE_COLUMNS = 32  # With fewer directions, dense rows cost no more.
_IDENTITY = (np.eye,)  # The parameters that mark a seed as the identity.


def identity(shape: Shape) -> Expr:
    """The tangent of a variable with respect to its own elements."""
    size = math.prod(shape)
    seed = as_expr(np.eye(size).reshape(*shape, size))
    seed.params = _IDENTITY
    return seed


class Design:
    """A J where A is the identity; and for the other kinds, what they do no better."""

    def __init__(self, tangent: Expr):
        self.tangent = tangent
        self.tainted = False  # Whether a row of it, or its weight, may be a hidden NaN.

    def dense(self) -> Expr:
        """A J, or an array that broadcasts to it."""
        return self.tangent

    def expanded(self, weights: Expr) -> Expr:
        """The term as an array (rows, columns), or as one that broadcasts to it."""
        multiply = ew.strong_multiply if self.tainted and type(self) is Design else ew.multiply
        return multiply(ew.with_last_axis(weights), self.dense())

    def summed(self, weights: Expr) -> Expr:
        """The sum of the term's rows."""
        if self.tainted and self.tangent.params != _IDENTITY:
            return reduce(SUM, self.expanded(weights), [0])
        return self._times_tangent(weights)

    def contracted(self, weights: Expr, left: Expr) -> Expr:
        """`left`, transposed, times the term."""
        return contract(left, self.expanded(weights))

    def grouped(self, weights: Expr, index: Expr, count: int) -> Expr:
        """The sums of the term's rows in each group."""
        return segment_sum(self.expanded(weights), index, count)

    def taken(self, index: Expr) -> "Design":
        """The design of some of its rows."""
        return Gather(self.dense(), index)

    def _times_tangent(self, block: Expr) -> Expr:
        if self.tangent.params == _IDENTITY:
            return block
        return contract(block, self.tangent) if block.ndim == 1 else product(block, self.tangent)


class Ones(Design):
    """A scalar, repeated in every row."""

    def summed(self, weights: Expr) -> Expr:
        return sum_all(weights) * self.tangent

    def contracted(self, weights: Expr, left: Expr) -> Expr:
        return ew.with_last_axis(contract(left, weights)) * self.tangent

    def grouped(self, weights: Expr, index: Expr, count: int) -> Expr:
        return ew.with_last_axis(segment_sum(weights, index, count)) * self.tangent

    def taken(self, index: Expr) -> Design:
        return self


class Matrix(Design):
    """A dense matrix times a vector."""

    def __init__(self, tangent: Expr, values: Expr):
        super().__init__(tangent)
        self.values = values

    def dense(self) -> Expr:
        return product(self.values, self.tangent)

    def summed(self, weights: Expr) -> Expr:
        return self._times_tangent(contract(self.values, weights))

    def contracted(self, weights: Expr, left: Expr) -> Expr:
        if left.ndim != 2:
            return super().contracted(weights, left)
        return self._times_tangent(contract(left, ew.with_last_axis(weights) * self.values))

    def grouped(self, weights: Expr, index: Expr, count: int) -> Expr:
        weighted = ew.with_last_axis(weights) * self.values
        return self._times_tangent(segment_sum(weighted, index, count))

    def taken(self, index: Expr) -> Design:
        return Matrix(self.tangent, take(self.values, index))


class Gather(Design):
    """The effect of each row's group."""

    def __init__(self, tangent: Expr, index: Expr):
        super().__init__(tangent)
        self.index = index

    def dense(self) -> Expr:
        return take(self.tangent, self.index)

    def summed(self, weights: Expr) -> Expr:
        return self._times_tangent(segment_sum(weights, self.index, len(self.tangent)))

    def contracted(self, weights: Expr, left: Expr) -> Expr:
        if left.ndim != 2:
            return super().contracted(weights, left)
        sums = segment_sum(ew.with_last_axis(weights) * left, self.index, len(self.tangent))
        return self._times_tangent(swap_last(sums))

    def grouped(self, weights: Expr, index: Expr, count: int) -> Expr:
        own, columns = self.tangent.shape
        if index is self.index and own == count:
            return ew.with_last_axis(segment_sum(weights, index, count)) * self.tangent
        is_worth_a_table = columns >= FEWEST_SPARSE_COLUMNS and count * own <= 4 * len(index)
        if index.varies or self.index.varies or not is_worth_a_table:
            return super().grouped(weights, index, count)
        table = segment_sum(weights, index * own + self.index, count * own)
        return self._times_tangent(reshape(table, (count, own)))

    def taken(self, index: Expr) -> Design:
        return Gather(self.tangent, take(self.index, index))


class Sparse(Design):
    """A sparse matrix times a vector: gathered `columns` times `entries`, summed into `rows`."""

    def __init__(self, columns: Gather, entries: Expr, rows: Expr, count: int):
        super().__init__(columns.tangent)
        self.columns, self.entries, self.rows, self.count = columns, entries, rows, count

    def dense(self) -> Expr:
        return segment_sum(self.columns.expanded(self.entries), self.rows, self.count)

    def summed(self, weights: Expr) -> Expr:
        return self.columns.summed(self._per_entry(weights))

    def contracted(self, weights: Expr, left: Expr) -> Expr:
        return self.columns.contracted(self._per_entry(weights), take(left, self.rows))

    def grouped(self, weights: Expr, index: Expr, count: int) -> Expr:
        return self.columns.grouped(self._per_entry(weights), take(index, self.rows), count)

    def taken(self, index: Expr) -> Design:
        return _SparseByEntry(self) if index is self.rows else super().taken(index)

    def _per_entry(self, weights: Expr) -> Expr:
        return take(weights, self.rows) * self.entries


class _SparseByEntry(Design):
    """A sparse design's row once for each entry in it, which is what its gradient reads."""

    def __init__(self, matrix: Sparse):
        super().__init__(matrix.tangent)
        self.matrix = matrix

    def dense(self) -> Expr:
        return take(self.matrix.dense(), self.matrix.rows)

    def summed(self, weights: Expr) -> Expr:
        return self.matrix.summed(segment_sum(weights, self.matrix.rows, self.matrix.count))

    def grouped(self, weights: Expr, index: Expr, count: int) -> Expr:
        if index.varies:
            return super().grouped(weights, index, count)
        matrix, shape = self.matrix, (count, len(self.tangent))
        entries, columns = (weights, matrix.entries), (index, matrix.columns.index)
        return self._times_tangent(
            sparse_contract(entries, matrix.rows, columns, shape, matrix.count)
        )
