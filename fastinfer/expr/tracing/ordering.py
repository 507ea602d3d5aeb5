"""numpy's functions that sort and search."""

import math
from typing import Any

import numpy as np

from fastinfer.errors import InputError, ShapeError
from fastinfer.expr.node import Expr, as_expr, constant
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.gathers import take
from fastinfer.expr.ops.reductions import ARGSORT
from fastinfer.expr.ops.shapes import broadcast, move_axis, reshape
from fastinfer.expr.recipe import remembered
from fastinfer.expr.tracing.arranging import concatenate
from fastinfer.expr.tracing.dispatch import means
from fastinfer.expr.tracing.indexing import take_along_axis
from fastinfer.expr.tracing.reducing import along_one_axis, largest, smallest


def _last(a: Any, axis: int | None) -> tuple[Expr, int]:
    """`a` with an axis moved to the end, and where that axis was."""
    x, axis = along_one_axis(a, axis)
    return move_axis(x, axis, -1), axis


@means("argsort", unless_data=True)
@remembered
def argsort(a: Expr, axis: int | None = -1, kind: str | None = None) -> Expr:
    """`np.argsort`, always stable."""
    x, axis = _last(a, axis)
    return move_axis(ARGSORT(x), -1, axis)


@means("sort", unless_data=True)
@remembered
def sort(a: Expr, axis: int | None = -1, kind: str | None = None) -> Expr:
    """`np.sort`."""
    x, axis = along_one_axis(a, axis)
    return take_along_axis(x, argsort(x, axis), axis)


@means("argmax", unless_data=True)
@remembered
def argmax(a: Expr, axis: int | None = None) -> Expr:
    """`np.argmax`."""
    x, _ = _last(a, axis)
    attained = (x == largest(x, -1, keepdims=True)) | (x != x)
    return smallest(ew.where(attained, np.arange(x.shape[-1]), math.inf), -1)


@means("argmin", unless_data=True)
def argmin(a: Expr, axis: int | None = None) -> Expr:
    """`np.argmin`."""
    return argmax(-a, axis)


@means("quantile", unless_data=True)
@remembered
def quantile(a: Any, q: Any, axis: int | None = None) -> Expr:
    """`np.quantile`, with linear interpolation."""
    x, _ = _last(a, axis)
    if not x.shape[-1]:
        raise ShapeError("A quantile needs at least one value.")
    position = as_expr(q) * (x.shape[-1] - 1)
    rows = move_axis(sort(x), -1, 0)
    below, above = rows[ew.floor(position)], rows[ew.ceil(position)]
    share = reshape(position - ew.floor(position), position.shape + (1,) * (x.ndim - 1))
    between = below + ew.strong_multiply(share, ew.gap(above, below))
    return ew.where(rows[-1] == rows[-1], between, rows[-1])  # NaN sorts last.


@means("percentile", unless_data=True)
def percentile(a: Any, q: Any, axis: int | None = None) -> Expr:
    """`np.percentile`."""
    return quantile(a, as_expr(q) / 100, axis)


@means("median", unless_data=True)
def median(a: Any, axis: int | None = None) -> Expr:
    """`np.median`."""
    return quantile(a, 0.5, axis)


@means("searchsorted", unless_data=True)
@remembered
def searchsorted(a: Any, v: Any, side: str = "left") -> Expr:
    """`np.searchsorted`, by halving for all values at once."""
    grid, values = as_expr(a), as_expr(v)
    if side not in ("left", "right") or grid.ndim != 1:
        raise InputError("searchsorted needs a sorted vector, and side='left' or 'right'.")
    precedes = ew.less if side == "left" else ew.less_equal
    flat = reshape(values, (values.size,))
    count = broadcast(constant(0.0), flat.shape)
    for bit in reversed(range(len(grid).bit_length())):
        # Past the end, `take` gives NaN, which precedes nothing.
        count = count + 2**bit * precedes(take(grid, count + (2**bit - 1)), flat)
    return reshape(count, values.shape)


@means("interp", unless_data=True)
@remembered
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Expr:
    """`np.interp`, in which the points, the knots and their values may all be unknown."""
    x, xp, fp = as_expr(x), as_expr(xp), as_expr(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"interp needs xp and fp of one length, not {xp.shape} and {fp.shape}.")
    slopes = concatenate([(fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1]), [0.0]])
    knot = searchsorted(xp[1:], x, "right")
    inside = fp[knot] + slopes[knot] * (x - xp[knot])
    outside = ew.where(
        x < xp[0], fp[0] if left is None else left, fp[-1] if right is None else right
    )
    return ew.where((x < xp[0]) | (x > xp[-1]), outside, inside)
