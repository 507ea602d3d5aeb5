"""The instruction for each operation that takes exactly one, with its sizes."""

import math
from collections.abc import Callable

from fastinfer.expr.lowering.fusion import DOT, GRAM, SCALE_ROWS, SUM_LOG1P
from fastinfer.expr.node import Expr, Op
from fastinfer.expr.ops.factorizations import CHOLESKY, DETERMINANT, SOLVE, SOLVE_TRIANGULAR
from fastinfer.expr.ops.gathers import SEGMENT_SUM, TAKE
from fastinfer.expr.ops.products import CONTRACT, PRODUCT
from fastinfer.expr.ops.reductions import ARGSORT, CUMSUM, MAX
from fastinfer.expr.ops.shapes import SUM
from fastinfer.expr.ops.sparse import SPARSE_CONTRACT


def sizes_of(node: Expr, length: int) -> tuple[int, ...]:
    """The sizes of a node's instruction, per row in a loop over `length` rows; else it is 1."""
    if node.op.elementwise:
        scalars = sum([(arg.size == 1) << position for position, arg in enumerate(node.args)])
        return node.size // length, scalars
    return _SIZES[node.op](node, length)


def scratch_size(node: Expr) -> int:
    """The room that an LU factorisation needs: its factors, its pivots and the columns."""
    order = node.args[0].shape[-1]
    return order * (order + 1 + node.shape[-1]) if node.op in (SOLVE, DETERMINANT) else 0


def _width(x: Expr) -> int:
    return math.prod(x.shape[1:])


def _around(x: Expr, start: int, stop: int) -> tuple[int, int, int]:
    return math.prod(x.shape[:start]), math.prod(x.shape[start:stop]), math.prod(x.shape[stop:])


def _reduction(node: Expr, length: int) -> tuple[int, ...]:
    outer, reduced, inner = _around(node.args[0], *node.params)
    if node.params[0] == 0:
        return 1, reduced // length, inner, int(length > 1)
    return outer // length, reduced, inner, 0


def _contraction(node: Expr, length: int) -> tuple[int, ...]:
    left, right = node.args
    return len(left) // length, _width(left), _width(right), int(length > 1), int(node.op is GRAM)


def _matrices(node: Expr) -> tuple[int, int]:
    shape = node.args[0].shape
    return math.prod(shape[:-2]), shape[-1]


def _lu(node: Expr, _: int) -> tuple[int, ...]:
    return *_matrices(node), node.shape[-1], scratch_size(node)


_SIZES: dict[Op, Callable[[Expr, int], tuple[int, ...]]] = {
    **dict.fromkeys((SUM, DOT, MAX, SUM_LOG1P), _reduction),
    **dict.fromkeys((CONTRACT, GRAM), _contraction),
    **dict.fromkeys((SOLVE, DETERMINANT), _lu),
    CUMSUM: lambda x, _: (*_around(x, x.params[0], x.params[0] + 1), int(x.params[1])),
    ARGSORT: lambda x, _: (math.prod(x.shape[:-1]), x.shape[-1]),
    SCALE_ROWS: lambda x, length: (len(x) // length, _width(x)),
    PRODUCT: lambda x, length: (len(x) // length, len(x.args[1]), _width(x)),
    TAKE: lambda x, length: (len(x) // length, len(x.args[0]), _width(x)),
    SEGMENT_SUM: lambda x, length: (len(x.args[0]) // length, len(x), _width(x)),
    SPARSE_CONTRACT: lambda x, _: (x.args[0].shape[1], *x.params, 2, 3),
    CHOLESKY: lambda x, _: _matrices(x),
    SOLVE_TRIANGULAR: lambda x, _: (*_matrices(x), x.shape[-1], int(x.params[0])),
}
