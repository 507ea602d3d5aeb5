"""AᵀB for two sparse matrices with entries in the same rows, as in a sparse regression's XᵀWX."""

from collections.abc import Sequence
from typing import Any

from fastinfer.expr.node import Expr, Op, Shape, Values
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.gathers import segment_sum, take
from fastinfer.expr.ops.reductions import ARGSORT
from fastinfer.expr.ops.shapes import concatenate, reshape
from fastinfer.expr.vectorization import vectorize
from fastinfer.reference import engine_arrays


class _SparseContract(Op):
    """Takes the entries of A and B (2, entries), and their rows and two columns (3, entries).

    The rows are sorted. The parameters are the result's shape and the number of rows.
    """

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return params[:2]

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return engine_arrays.contract_sparse(values[0], values[1], node.shape)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        columns = node.args[1][1:]
        parts = [
            (take(matrix, columns[side]) * _dense_rows(node, 1 - side)).sum(1)
            for side, matrix in enumerate((cotangent, cotangent.T))
        ]
        return _stacked(parts)

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        entries, places = node.args
        terms = ew.with_last_axis(entries[0]) * _dense_rows(node, 1)
        return vectorize([segment_sum(terms, places[1], len(node))], {entries: args[0]})[0]


def _stacked(vectors: Sequence[Expr]) -> Expr:
    return concatenate([reshape(x, (1, len(x))) for x in vectors], 0)


def _dense_rows(node: Expr, side: int) -> Expr:
    """For each entry, its whole row of A or of B."""
    (entries, places), width, count = node.args, node.shape[side], node.params[2]
    cells = segment_sum(entries[side], places[0] * width + places[1 + side], count * width)
    return take(reshape(cells, (count, width)), places[0])


SPARSE_CONTRACT = _SparseContract("sparse_contract")


def sparse_contract(
    entries: Sequence[Expr], rows: Expr, columns: Sequence[Expr], shape: Shape, row_count: int
) -> Expr:
    """AᵀB, from the entries and the columns of each. Rows and columns must be data."""
    order = ARGSORT(rows)
    args = [_stacked([take(x, order) for x in vectors]) for vectors in (entries, [rows, *columns])]
    return SPARSE_CONTRACT(*args, params=(*shape, row_count))
