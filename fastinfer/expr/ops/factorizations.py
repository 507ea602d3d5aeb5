"""Cholesky factors, linear solves and determinants, of one matrix or a stack of them.

A matrix that is not positive definite, or is singular, gives NaN or infinities and no exception.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastinfer.expr.node import Expr, Op, Shape, Values, as_expr
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.products import stacked_product, swap_last
from fastinfer.expr.ops.shapes import all_batched, broadcast, move_axis, reshape
from fastinfer.reference import engine_arrays


class OnMatrices(Op):
    """A function of each matrix in a stack."""

    def compute(self, node: Expr, /, *values: Values) -> Any:
        floats = [np.asarray(value, dtype=np.float64) for value in values]
        return engine_arrays.MATRIX_FUNCTIONS[self.name](*floats, *node.params)

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        stacks = [move_axis(arg, -1, 0) for arg in all_batched(args, batched)]
        return move_axis(self(*stacks, params=node.params), 0, -1)


class _Cholesky(OnMatrices):
    """The lower factor. Like numpy's, it reads only the lower triangle."""

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        # Murray (2016), "Differentiation of the Cholesky decomposition", arXiv 1602.07527.
        size = node.shape[-1]
        lower_with_half_diagonal = as_expr(np.tri(size) - np.eye(size) / 2)
        inner = stacked_product(swap_last(node), _lower(cotangent)) * lower_with_half_diagonal
        half_solved = solve_triangular(node, inner + swap_last(inner), transposed=True)
        solved = solve_triangular(node, swap_last(half_solved), transposed=True)
        return solved * lower_with_half_diagonal


class _Solve(OnMatrices):
    """The solution for a matrix (..., n, n) and columns (..., n, r)."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return args[1].shape

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        of_columns = self(swap_last(node.args[0]), cotangent)
        return of_columns if position else -stacked_product(of_columns, swap_last(node))

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        if batched[0]:
            return super().vectorize(node, args, batched)
        matrix, columns = args
        merged = reshape(columns, (*node.shape[:-1], node.shape[-1] * columns.shape[-1]))
        return reshape(self(matrix, merged, params=node.params), columns.shape)


class _SolveTriangular(_Solve):
    """`_Solve` with the lower triangle, or with its transpose if the parameter is true."""

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        (transposed,) = node.params
        of_columns = solve_triangular(node.args[0], cotangent, transposed=not transposed)
        if position:
            return of_columns
        left, right = (node, of_columns) if transposed else (of_columns, node)
        return -_lower(stacked_product(left, swap_last(right)))


class _Determinant(OnMatrices):
    """The sign of the determinant and the log of its magnitude, along a last axis of length 2."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return (*args[0].shape[:-2], 2)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return cotangent[..., 1, None, None] * swap_last(inverse(node.args[0]))


CHOLESKY, DETERMINANT = _Cholesky("cholesky"), _Determinant("determinant")
SOLVE, SOLVE_TRIANGULAR = _Solve("solve"), _SolveTriangular("solve_triangular")


def _lower(matrix: Expr) -> Expr:
    return ew.where(np.tri(matrix.shape[-1]), matrix, 0.0)


def solve_triangular(lower: Expr, columns: Expr, *, transposed: bool = False) -> Expr:
    """Solve with a lower-triangular matrix, or with its transpose."""
    return SOLVE_TRIANGULAR(lower, columns, params=(transposed,))


def inverse(matrix: Expr) -> Expr:
    """The inverse of a matrix, or of each in a stack."""
    return SOLVE(matrix, broadcast(as_expr(np.eye(matrix.shape[-1])), matrix.shape))
