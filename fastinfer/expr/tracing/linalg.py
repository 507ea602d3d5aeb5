"""numpy's products and linear algebra, with scipy.sparse matrices as data."""

import functools
import math
import string
from typing import Any

import numpy as np

from fastinfer.errors import InputError, ShapeError, TraceError
from fastinfer.expr.node import MEANINGS, Expr, as_expr
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops import factorizations, gathers
from fastinfer.expr.ops.products import contract, product, stacked_product, swap_last
from fastinfer.expr.ops.shapes import SUM, broadcast, move_axis, reduce, reshape, transpose
from fastinfer.expr.recipe import remembered
from fastinfer.expr.tracing.arranging import diagonal
from fastinfer.expr.tracing.dispatch import means, several_axes
from fastinfer.expr.tracing.reducing import largest, total


@means("matmul", "linalg.matmul")
def matmul(left: Any, right: Any) -> Expr:
    """``left @ right``."""
    if hasattr(right, "tocoo"):
        return matmul(right.T, left.T).T
    if not hasattr(left, "tocoo"):
        return _dense_product(as_expr(left), as_expr(right))
    entries = left.tocoo()
    return _sparse_product(left.shape, entries.row, entries.col, entries.data, right)


def _require_inner_match(left: tuple[int, ...], right: Expr) -> None:
    if not left or not right.ndim or left[-1] != right.shape[-min(2, right.ndim)]:
        raise ShapeError(
            f"The shapes {left} and {right.shape} ({right.describe()}) do not fit a matrix product."
        )


@remembered
def _dense_product(left: Expr, right: Expr) -> Expr:
    _require_inner_match(left.shape, right)
    if left.ndim == 1:
        return contract(move_axis(right, -min(2, right.ndim), 0), left)
    if right.ndim == 1:
        rows = reshape(left, (math.prod(left.shape[:-1]), len(right)))
        return reshape(product(rows, right), left.shape[:-1])
    return stacked_product(left, right)


@remembered
def _sparse_product(
    shape: tuple[int, int], rows: Expr, columns: Expr, values: Expr, x: Expr
) -> Expr:
    _require_inner_match(shape, x)
    if x.ndim > 2 or len(shape) != 2:
        raise ShapeError(f"A sparse product needs a matrix and at most two axes, not {x.shape}.")
    terms = reshape(values, values.shape + (1,) * (x.ndim - 1)) * gathers.take(x, columns)
    return gathers.segment_sum(terms, rows, shape[0])


@means("tensordot")
@remembered
def tensordot(a: Any, b: Any, axes: Any = 2) -> Expr:
    """`np.tensordot`."""
    a, b = as_expr(a), as_expr(b)
    if isinstance(axes, int):
        axes = list(range(a.ndim - axes, a.ndim)), list(range(axes))
    summed_a, summed_b = several_axes(axes[0], a.ndim), several_axes(axes[1], b.ndim)
    inner = [a.shape[axis] for axis in summed_a]
    if inner != [b.shape[axis] for axis in summed_b]:
        raise ShapeError(f"The shapes {a.shape} and {b.shape} do not match on the axes {axes}.")
    kept_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    kept_b = [axis for axis in range(b.ndim) if axis not in summed_b]
    shape_a, shape_b = tuple(a.shape[k] for k in kept_a), tuple(b.shape[k] for k in kept_b)
    matrix = reshape(transpose(a, kept_a + summed_a), (math.prod(shape_a), math.prod(inner)))
    right = reshape(transpose(b, summed_b + kept_b), (math.prod(inner), *shape_b))
    return reshape(product(matrix, right), shape_a + shape_b)


@means("dot")
def dot(a: Any, b: Any) -> Expr:
    """`np.dot`."""
    if not np.ndim(a) or not np.ndim(b):
        return ew.multiply(a, b)
    return matmul(a, b) if np.ndim(b) <= 2 else tensordot(a, b, (-1, -2))


@means("einsum")
@remembered
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Expr:
    """`np.einsum`, contracting from left to right."""
    arrays = [as_expr(operand) for operand in operands]
    inputs, output = _einsum_letters(subscripts, arrays)
    terms = [_without_repeats(x, letters) for x, letters in zip(arrays, inputs, strict=True)]
    result, letters = as_expr(1.0), ""
    for position, (x, new) in enumerate(terms):
        needed = output + "".join(later for _, later in terms[position + 1 :])
        shared = [letter for letter in letters if letter in new]
        axes = [letters.index(c) for c in shared], [new.index(c) for c in shared]
        lengths = [result.shape[k] for k in axes[0]], [x.shape[k] for k in axes[1]]
        if shared and not any(c in needed for c in shared) and lengths[0] == lengths[1]:
            result = tensordot(result, x, axes)
            letters = "".join(letter for letter in letters + new if letter not in shared)
        else:
            union = "".join(dict.fromkeys(letters + new))
            result, letters = _aligned(result, letters, union) * _aligned(x, new, union), union
        result = reduce(SUM, result, [k for k, c in enumerate(letters) if c not in needed])
        letters = "".join(letter for letter in letters if letter in needed)
    return _aligned(result, letters, output)


def _einsum_letters(subscripts: str, arrays: list[Expr]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with ellipses and defaults written out."""
    if not isinstance(subscripts, str):
        raise TraceError("np.einsum is supported with its subscripts as text.")
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    hidden = [
        x.ndim - len(term) + 3 if "..." in term else 0
        for x, term in zip(arrays, written, strict=False)
    ]
    common = spare[: max(hidden)]
    inputs = [
        term.replace("...", common[len(common) - n :])
        for term, n in zip(written, hidden, strict=False)
    ]
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = output.replace("...", common)
    fits = len(written) == len(arrays) and list(map(len, inputs)) == [x.ndim for x in arrays]
    if not fits or len(set(output) & set("".join(inputs))) != len(output):
        raise ShapeError(f"einsum: {subscripts!r} does not fit {[x.shape for x in arrays]}.")
    return inputs, output


def _without_repeats(x: Expr, letters: str) -> tuple[Expr, str]:
    while repeated := [letter for letter in letters if letters.count(letter) > 1]:
        first = letters.index(repeated[0])
        x = diagonal(x, 0, first, letters.index(repeated[0], first + 1))
        letters = letters.replace(repeated[0], "", 2) + repeated[0]
    return x, letters


def _aligned(x: Expr, letters: str, wanted: str) -> Expr:
    shape = tuple(x.shape[letters.index(c)] if c in letters else 1 for c in wanted)
    return reshape(transpose(x, [letters.index(c) for c in wanted if c in letters]), shape)


def _square(name: str, a: Any) -> Expr:
    matrix = as_expr(a)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ShapeError(f"{name} needs a square matrix, not the shape {matrix.shape}.")
    return matrix


@means("linalg.cholesky")
def cholesky(a: Any, *, upper: bool = False) -> Expr:
    """`np.linalg.cholesky`; NaN where the matrix is not positive definite."""
    if upper:
        return cholesky(a.swapaxes(-1, -2)).swapaxes(-1, -2)
    return factorizations.CHOLESKY(_square("cholesky", a))


def _solved(name: str, solver: Any, a: Any, b: Any) -> Expr:
    matrix, right = _square(name, a), as_expr(b)
    _require_inner_match(matrix.shape, right)
    columns = ew.with_last_axis(right) if right.ndim == 1 else right
    if matrix.ndim == 2:
        rows = move_axis(columns, -2, 0)
        flat = solver(matrix, reshape(rows, (len(rows), math.prod(rows.shape[1:]))))
        solution = move_axis(reshape(flat, rows.shape), 0, -2)
    else:
        stack = np.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
        solution = solver(*[broadcast(x, stack + x.shape[-2:]) for x in (matrix, columns)])
    return reshape(solution, solution.shape[:-1]) if right.ndim == 1 else solution


@means("linalg.solve")
@remembered
def solve(a: Any, b: Any) -> Expr:
    """`np.linalg.solve`."""
    return _solved("solve", factorizations.SOLVE, a, b)


@means("solve_triangular")
@remembered
def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: bool = False) -> Expr:
    """`scipy.linalg.solve_triangular`."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InputError(f"solve_triangular: trans must be 0, 1, 'N' or 'T', not {trans!r}.")
    matrix = _square("solve_triangular", a)
    transposed = (trans not in (0, "N")) == bool(lower)
    solver = functools.partial(factorizations.solve_triangular, transposed=transposed)
    return _solved("solve_triangular", solver, matrix if lower else swap_last(matrix), b)


@means("linalg.inv")
@remembered
def inv(a: Any) -> Expr:
    """`np.linalg.inv`."""
    return factorizations.inverse(_square("inv", a))


class _SignAndLog(tuple[Expr, Expr]):
    """The result of `np.linalg.slogdet`, with numpy's field names."""

    sign = property(lambda self: self[0])
    logabsdet = property(lambda self: self[1])


@means("linalg.slogdet")
def slogdet(a: Any) -> tuple[Expr, Expr]:
    """`np.linalg.slogdet`."""
    both = factorizations.DETERMINANT(_square("slogdet", a))
    return _SignAndLog((both[..., 0], both[..., 1]))


@means("linalg.det")
def det(a: Any) -> Expr:
    """`np.linalg.det`."""
    sign, log_magnitude = slogdet(a)
    return sign * ew.exp(log_magnitude)


@means("logdet")
def logdet(a: Any) -> Expr:
    """The log of the determinant; NaN where that is negative."""
    sign, log_magnitude = slogdet(a)
    return log_magnitude + ew.log(ew.stop_gradient(sign))


@means("linalg.norm")
def norm(x: Expr, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expr:
    """`np.linalg.norm`: any norm of vectors, and the Frobenius norm of matrices."""
    of_vectors = len(several_axes(axis, x.ndim)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return ew.sqrt(total(ew.square(x), axis, keepdims=keepdims))
    if not of_vectors or isinstance(ord, str) or ord <= 0:
        raise TraceError(f"np.linalg.norm with ord={ord!r} is not supported on {x!r}.")
    if ord == math.inf:
        return largest(abs(x), axis, keepdims=keepdims)
    return ew.power(total(abs(x) ** ord, axis, keepdims=keepdims), 1 / ord)


@means("linalg.matrix_power")
@remembered
def matrix_power(a: Expr, n: int) -> Expr:
    """`np.linalg.matrix_power`, by repeated squaring."""
    return _power(inv(a), -n) if n < 0 else _power(a, n)


def _power(a: Expr, n: int) -> Expr:
    if n == 0:
        return ew.add(np.zeros_like(a), np.eye(a.shape[-1]))
    if n == 1:
        return _square("matrix_power", a)
    even = _power(a @ a, n // 2)
    return even @ a if n % 2 else even


@means("kron")
@remembered
def kron(a: Any, b: Any) -> Expr:
    """`np.kron`."""
    a, b = as_expr(a), as_expr(b)
    ndim = max(a.ndim, b.ndim)
    shape_a, shape_b = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    spread_a = reshape(a, tuple(n for length in shape_a for n in (length, 1)))
    spread_b = reshape(b, tuple(n for length in shape_b for n in (1, length)))
    return reshape(spread_a * spread_b, tuple(m * n for m, n in zip(shape_a, shape_b, strict=True)))


MEANINGS.update(
    {
        "outer": lambda a, b: as_expr(a).reshape(-1, 1) * as_expr(b).ravel(),
        "inner": lambda a, b: tensordot(a, b, (-1, -1)) if np.ndim(a) * np.ndim(b) else dot(a, b),
        "vdot": lambda a, b: matmul(as_expr(a).ravel(), as_expr(b).ravel()),
        "vecdot": lambda a, b: total(ew.multiply(a, b), -1),
        "trace": lambda a, offset=0, axis1=0, axis2=1: total(diagonal(a, offset, axis1, axis2), -1),
        "linalg.multi_dot": lambda arrays: functools.reduce(matmul, arrays),
    }
)
