"""Operands: the numbers, arrays and expressions on which every density formula works alike."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.arguments import Array as Array
from fastinfer.arguments import float_array
from fastinfer.errors import InputTypeError, ShapeError
from fastinfer.expr import Expr

Operand: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def as_operand(value: object, what: str) -> Operand:
    """An expression as it is, a list that holds some as their stack, else a float64 copy."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, float | int):
        return np.float64(value)
    if holds_expression(value):
        assert isinstance(value, list | tuple)
        parts = [as_operand(part, what) for part in value]
        shape = common_shape(what, [shape_of(part) for part in parts])
        return np.stack([broadcast(part, shape) for part in parts])
    if value is None:
        raise InputTypeError(f"{what} is required.")
    return float_array(what, value, copy=True)[()]


def holds_expression(value: object) -> bool:
    """Whether a nested list or tuple has an expression in it."""
    if isinstance(value, list | tuple):
        return any(map(holds_expression, value))
    return isinstance(value, Expr)


def shape_of(value: Operand) -> Shape:
    """The shape of an expression, array or number."""
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)


def common_shape(what: str, shapes: list[Shape]) -> Shape:
    """The shape to which `shapes` broadcast."""
    distinct = {shape for shape in shapes if shape}
    if len(distinct) <= 1:
        return next(iter(distinct), ())
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes if shape)
        raise ShapeError(f"{what}: the shapes {listed} do not broadcast together.") from None


def fits_within(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target` without making it larger."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, room) for size, room in pairs)


def broadcast(value: Operand, shape: Shape) -> Operand:
    """`value` with exactly this shape."""
    return value if shape_of(value) == shape else np.broadcast_to(value, shape)


def varies(value: object) -> bool:
    """Whether `value` depends on an unknown."""
    return isinstance(value, Expr) and value.varies


def current_value(value: Operand) -> NDArray[Any]:
    """The numbers behind an operand that depends on no unknown."""
    if not isinstance(value, Expr):
        return np.asarray(value)
    return np.asarray(expr.evaluate([value], {})[0] if value.args else value.value)


def is_number(value: Operand, number: float) -> bool:
    """Whether `value` is this number throughout, whatever the data and the unknowns."""
    if isinstance(value, float):
        return value == number
    return not isinstance(value, Expr) and bool(np.all(value == number))


def choose(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    """`np.where` that leaves no trace in an expression when the condition is settled."""
    if not isinstance(condition, Expr):
        settled = if_true if np.all(condition) else None if np.any(condition) else if_false
        if isinstance(settled, Expr):
            shapes = [shape_of(part) for part in (condition, if_true, if_false)]
            return broadcast(settled, np.broadcast_shapes(*shapes))
    return np.where(condition, if_true, if_false)


def shifted(value: Operand, shift: Operand) -> Operand:
    """Value + shift, with no trace of a shift of 0."""
    return value if is_number(shift, 0.0) else value + shift


def times_log(factor: Operand, x: Operand) -> Operand:
    """Factor * log(x), where 0 log 0 is 0; a plain product if it can be, for the simplifier."""
    if varies(factor) or (not isinstance(factor, Expr) and np.all(factor != 0)):
        return factor * np.log(x)
    return expr.math.xlogy(factor, x)


def times_log1m(factor: Operand, x: Operand) -> Operand:
    """Factor * log(1 - x), in the manner of `times_log`."""
    if varies(factor) or (not isinstance(factor, Expr) and np.all(factor != 0)):
        return factor * np.log1p(-x)
    return expr.math.xlog1py(factor, -x)


def log_complement(log_p: Operand) -> Operand:
    """log(1 - p) from log p."""
    return expr.math.log1mexp(log_p)


def first_failure(passes: NDArray[np.bool_], values: NDArray[Any]) -> str:
    """The first entry of `values` that fails, and its place, as in "-1.0 at row 3"."""
    passes = np.asarray(passes)
    place = tuple(int(i) for i in np.unravel_index(np.argmin(passes), passes.shape))
    if values.ndim > passes.ndim:
        return np.array2string(values[place], threshold=12).replace("\n", "") + place_text(place)
    value = np.broadcast_to(values, passes.shape)[place]
    return ("NaN" if np.isnan(value) else f"{value:.12g}") + place_text(place)


def place_text(place: Shape) -> str:
    """A position in an array, as in " at row 3, column 1"."""
    if not place:
        return ""
    if len(place) == 2:
        return f" at row {place[0]}, column {place[1]}"
    return f" at row {place[0]}" + (f" (index {place})" if len(place) > 2 else "")
