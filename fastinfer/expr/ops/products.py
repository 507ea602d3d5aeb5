"""Matrix products, in the two forms that can run a block of rows at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastinfer.expr.node import Expr, Op, Shape, Values
from fastinfer.expr.ops.shapes import SUM, move_axis, reduce, reshape, transpose
from fastinfer.reference import engine_arrays


class _Product(Op):
    """A matrix (m, k) times an array (k, ...)."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return args[0].shape[:1] + args[1].shape[1:]

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.reshape(
            engine_arrays.as_matrix(values[0]) @ engine_arrays.as_matrix(values[1]), node.shape
        )

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        matrix, right = node.args
        if position:
            return contract(matrix, cotangent)
        return product(as_matrix(cotangent), swap_last(as_matrix(right)))

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        matrix, right = args
        if not batched[0]:
            return product(matrix, right)
        columns = transpose(matrix, (1, 0, 2))
        return _contract_batched(columns, right, batched[1])


class _Contract(Op):
    """The sum, over their common first axis, of the outer product of two arrays' rows."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return args[0].shape[1:] + args[1].shape[1:]

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.reshape(
            engine_arrays.as_matrix(values[0]).T @ engine_arrays.as_matrix(values[1]), node.shape
        )

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        left, right = map(as_matrix, node.args)
        if position:
            result = product(left, reshape(cotangent, left.shape[1:] + node.args[1].shape[1:]))
        else:
            result = product(right, swap_last(reshape(cotangent, left.shape[1:] + right.shape[1:])))
        return reshape(result, node.args[position].shape)

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        left, right = args
        return _contract_batched(left, right, batched[1]) if batched[0] else contract(left, right)


def _contract_batched(left: Expr, right: Expr, right_is_batched: bool) -> Expr:
    if not right_is_batched:
        return move_axis(contract(left, right), left.ndim - 2, -1)
    spread_left = reshape(left, left.shape[:-1] + (1,) * (right.ndim - 2) + left.shape[-1:])
    spread_right = reshape(right, right.shape[:1] + (1,) * (left.ndim - 2) + right.shape[1:])
    return reduce(SUM, spread_left * spread_right, [0])


PRODUCT, CONTRACT = _Product("product"), _Contract("contract")


def as_matrix(x: Expr) -> Expr:
    """`x` with all its axes but the first merged."""
    return reshape(x, (x.shape[0], math.prod(x.shape[1:])))


def swap_last(x: Expr) -> Expr:
    """The transpose of a matrix, or of each in a stack."""
    return move_axis(x, -1, -2)


def product(matrix: Expr, right: Expr) -> Expr:
    """A matrix (m, k) times an array (k, ...)."""
    if matrix.shape[1] == 1:
        column = reshape(matrix, matrix.shape[:1] + (1,) * (right.ndim - 1))
        return column * reshape(right, right.shape[1:])
    return PRODUCT(matrix, right)


def contract(left: Expr, right: Expr) -> Expr:
    """``left.T @ right``, for any number of further axes."""
    if left.ndim == right.ndim == 1:
        return reduce(SUM, left * right, [0])
    return CONTRACT(left, right)


def stacked_product(left: Expr, right: Expr) -> Expr:
    """``left @ right`` for matrices or stacks of them."""
    if right.ndim == 2:
        rows = reshape(left, (math.prod(left.shape[:-1]), left.shape[-1]))
        return reshape(product(rows, right), left.shape[:-1] + right.shape[1:])
    if left.ndim == 2:
        return move_axis(product(left, move_axis(right, -2, 0)), 0, -2)
    spread_right = reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    terms = reshape(left, (*left.shape, 1)) * spread_right
    return reduce(SUM, terms, [terms.ndim - 2])
