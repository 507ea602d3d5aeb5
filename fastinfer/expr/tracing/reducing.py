"""numpy's reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

from fastinfer.errors import ShapeError
from fastinfer.expr.node import Expr, as_expr, constant, variable
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.reductions import CUMSUM, MAX
from fastinfer.expr.ops.shapes import (
    SUM,
    along,
    broadcast,
    concatenate,
    move_axis,
    reduce,
    reshape,
    select,
)
from fastinfer.expr.recipe import remembered
from fastinfer.expr.recurrence import histories, recurrence
from fastinfer.expr.tracing.dispatch import means, one_axis, several_axes


def _reduced(
    over: Callable[[Expr, list[int]], Expr], a: Any, axis: Any, keepdims: bool = False
) -> Expr:
    x = as_expr(a)
    axes = several_axes(axis, x.ndim)
    result = over(x, axes)
    if keepdims:
        return reshape(result, tuple(1 if k in axes else n for k, n in enumerate(x.shape)))
    return result


def _count(a: Any, axis: Any) -> int:
    shape = as_expr(a).shape
    return math.prod(shape[k] for k in several_axes(axis, len(shape)))


@means("sum")
@remembered
def total(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Expr:
    """`np.sum`."""
    a = a if where is True else ew.where(where, a, 0.0)
    return _reduced(lambda x, axes: reduce(SUM, x, axes), a, axis, keepdims)


@means("max", "amax")
@remembered
def largest(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.max`."""
    if not _count(a, axis):
        raise ShapeError("max and min need at least one value.")
    return _reduced(lambda x, axes: reduce(MAX, x, axes), a, axis, keepdims)


@means("min", "amin")
def smallest(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.min`."""
    return -largest(-as_expr(a), axis, keepdims=keepdims)


@means("any")
def any_true(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.any`."""
    return total(as_expr(a) != 0, axis, keepdims=keepdims) > 0


@means("all")
def all_true(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.all`."""
    return total(~as_expr(a), axis, keepdims=keepdims) == 0


@means("mean")
@remembered
def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.mean`."""
    return total(a, axis, keepdims=keepdims) / _count(a, axis)


@means("average")
@remembered
def average(a: Any, axis: Any = None, weights: Any = None) -> Expr:
    """`np.average`."""
    if weights is None:
        return mean(a, axis)
    x, weights = as_expr(a), as_expr(weights)
    if weights.shape != x.shape:
        if not isinstance(axis, int) or weights.shape != (x.shape[one_axis(axis, x.ndim)],):
            raise ShapeError(f"average: weights {weights.shape} do not fit the values {x.shape}.")
        x, axis = move_axis(x, axis, -1), -1
    return total(x * weights, axis) / total(weights, axis)


@means("var")
@remembered
def variance(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Expr:
    """`np.var`."""
    deviations = as_expr(a) - mean(a, axis, keepdims=True)
    return total(ew.square(deviations), axis, keepdims=keepdims) / (_count(a, axis) - ddof)


@means("std")
def deviation(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Expr:
    """`np.std`."""
    return ew.sqrt(variance(a, axis, ddof=ddof, keepdims=keepdims))


@means("prod")
@remembered
def prod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.prod`, by multiplying halves, so that its derivatives are exact at zeros too."""
    return _reduced(_multiply_along, a, axis, keepdims)


def _multiply_along(x: Expr, axes: list[int]) -> Expr:
    for axis in sorted(axes, reverse=True):
        while (length := x.shape[axis]) > 1:
            half = length // 2
            spans = (range(half), range(half, 2 * half), range(2 * half, length))
            first, second, odd = (select(x, along(x.shape, axis, span)) for span in spans)
            x = concatenate([first * second, odd], axis)
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        x = reshape(x, shape) if length else broadcast(constant(1.0), shape)
    return x


def _shifted(x: Expr, axis: Any) -> tuple[Expr, Expr]:
    """`x` less its largest value, and that value, which has no part in any derivative."""
    peak = _reduced(lambda x, axes: reduce(MAX, x, axes), ew.stop_gradient(x), axis, keepdims=True)
    return ew.gap(x, peak), peak


@means("logsumexp")
@remembered
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """log(sum(exp(a))) without overflow."""
    shifted, peak = _shifted(as_expr(a), axis)
    logs = ew.log(total(ew.exp(shifted), axis, keepdims=keepdims))
    return logs + reshape(peak, logs.shape)


@means("log_softmax")
@remembered
def log_softmax(x: Any, axis: Any = None) -> Expr:
    """`x` less its logsumexp."""
    shifted, _ = _shifted(as_expr(x), axis)
    return shifted - ew.log(total(ew.exp(shifted), axis, keepdims=True))


@means("softmax")
def softmax(x: Any, axis: Any = None) -> Expr:
    """exp(x), normalised. Written as an exponential, so that its logarithm cannot underflow."""
    return ew.exp(log_softmax(x, axis))


def along_one_axis(a: Any, axis: int | None) -> tuple[Expr, int]:
    """`a` and the axis, where None means the only axis of `a` flattened."""
    x = as_expr(a)
    return (reshape(x, (x.size,)), 0) if axis is None else (x, one_axis(axis, x.ndim))


@means("cumsum")
@remembered
def cumsum(a: Any, axis: int | None = None) -> Expr:
    """`np.cumsum`."""
    x, axis = along_one_axis(a, axis)
    return x if x.shape[axis] < 2 else CUMSUM(x, params=(axis, False))


@means("cumprod")
def cumprod(a: Any, axis: int | None = None) -> Expr:
    """`np.cumprod`."""
    return running(ew.multiply, a, axis)


@means("running")
@remembered
def running(op: ew.Elementwise, a: Any, axis: int | None) -> Expr:
    """The `accumulate` of a ufunc."""
    x, axis = along_one_axis(a, axis)
    if x.shape[axis] < 2:
        return x
    rows = move_axis(x, axis, 0)
    carry, row = variable("total", rows.shape[1:]), variable("term", rows.shape[1:])
    loop = recurrence({carry: rows[0]}, [op(carry, row)], {row: rows[1:]}, {}, len(rows) - 1, False)
    return move_axis(histories(loop)[0], 0, axis)


@means("cov", unless_data=True)
@remembered
def cov(m: Any, y: Any = None, rowvar: bool = True, *, ddof: float = 1) -> Expr:
    """`np.cov`."""
    parts = [as_expr(part) for part in (m, y) if part is not None]
    rows = concatenate([x[None] if x.ndim == 1 else x if rowvar else x.T for x in parts], 0)
    deviations = rows - mean(rows, 1, keepdims=True)
    return (deviations @ deviations.T / (rows.shape[1] - ddof)).squeeze()


@means("ptp", unless_data=True)
def peak_to_peak(a: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.ptp`."""
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@means("count_nonzero", unless_data=True)
def count_nonzero(a: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.count_nonzero`."""
    return total(a != 0, axis, keepdims=keepdims)


@means("nansum", unless_data=True)
def nansum(a: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    """`np.nansum`."""
    return total(a, axis, keepdims=keepdims, where=a == a)
