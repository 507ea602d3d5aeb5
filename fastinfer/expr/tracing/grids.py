"""numpy's functions on sequences and grids: padding, differences, filters and integrals."""

from typing import Any

import numpy as np

from fastinfer.errors import InputError, ShapeError, TraceError
from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import Expr, as_expr
from fastinfer.expr.ops.products import product
from fastinfer.expr.ops.shapes import add_all, broadcast, move_axis, select
from fastinfer.expr.recipe import remembered
from fastinfer.expr.tracing.arranging import broadcast_with, concatenate, rearranged
from fastinfer.expr.tracing.dispatch import means, one_axis
from fastinfer.expr.tracing.reducing import total

_MOST_SHIFTED_COPIES = 32


@remembered
def _extended(a: Any, before: Any, after: Any, axis: int, widths: Any = (1, 1)) -> Expr:
    """`a` between two ends, of which a scalar is repeated to its width and None is left out."""
    x = as_expr(a)

    def end(value: Any, width: int) -> list[Expr]:
        if value is None:
            return []
        part = as_expr(value)
        return [
            part if part.ndim else broadcast(part, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
        ]

    return concatenate([*end(before, widths[0]), x, *end(after, widths[1])], axis)


@means("pad", unless_data=True)
@remembered
def pad(array: Expr, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Expr:
    """`np.pad`, with constants or with copies of the array's own values."""
    widths = np.broadcast_to(evaluate([as_expr(pad_width)])[0].astype(int), (array.ndim, 2))
    if widths.min(initial=0) < 0:
        raise InputError("pad: a width cannot be negative.")
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return rearranged(np.pad, array, widths, mode)
    if mode != "constant":
        raise TraceError(f"np.pad with mode={mode!r} is not supported on unknowns.")
    values = np.broadcast_to(as_expr(constant_values), widths.shape)
    for axis, pair in enumerate(widths.tolist()):
        array = _extended(array, values[axis, 0], values[axis, 1], axis, pair)
    return array


@means("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Expr:
    """`np.diff`."""
    x = as_expr(a)
    axis = one_axis(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        x = _extended(x, prepend, append, axis)
    leading = (slice(None),) * axis
    for _ in range(n):
        x = x[(*leading, slice(1, None))] - x[(*leading, slice(None, -1))]
    return x


@means("trapezoid", "trapz", unless_data=True)
@remembered
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Expr:
    """`np.trapezoid`."""

    def last(values: Any) -> Expr:
        array = as_expr(values)
        return array if array.ndim == 1 else move_axis(array, one_axis(axis, array.ndim), -1)

    heights, widths = last(y), dx if x is None else diff(last(x))
    return total(widths * (heights[..., 1:] + heights[..., :-1]), -1) / 2


@means("convolve", unless_data=True)
@remembered
def convolve(a: Any, v: Any, mode: str = "full") -> Expr:
    """`np.convolve`."""
    short, long = sorted([as_expr(a), as_expr(v)], key=lambda x: x.size)
    if short.ndim != 1 or long.ndim != 1 or not short.size:
        raise ShapeError(f"convolve needs two vectors, not shapes {short.shape} and {long.shape}.")
    taps = len(short)
    margins = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}
    if mode not in margins:
        raise InputError(f"convolve: mode must be 'full', 'same' or 'valid', not {mode!r}.")
    padded, weights = _extended(long, 0.0, 0.0, 0, margins[mode]), short[::-1]
    count = len(padded) - taps + 1
    if taps > _MOST_SHIFTED_COPIES:
        return product(padded[np.arange(count)[:, None] + np.arange(taps)], weights)
    return add_all([weights[k] * select(padded, (range(k, k + count),)) for k in range(taps)])


@means("linspace", unless_data=True)
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Expr:
    """`np.linspace`."""
    shares = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * max(np.ndim(start), np.ndim(stop)))
    return as_expr(1 - shares) * as_expr(start) + as_expr(shares) * as_expr(stop)


@means("vander", unless_data=True)
@remembered
def vander(x: Expr, N: int | None = None, increasing: bool = False) -> Expr:
    """`np.vander`."""
    powers = range(len(x) if N is None else N)
    return as_expr([x**power for power in powers[:: 1 if increasing else -1]]).T


@means("meshgrid")
def meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Expr, ...]:
    """`np.meshgrid`."""
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        as_expr(x).reshape([-1 if k == axis else 1 for k in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(broadcast_with(line, *lines) for line in lines)
