"""Indexing by numpy's rules, and by a plate's labels."""

import math
import numbers
from typing import Any

import numpy as np

from fastinfer.errors import InputTypeError, PositionError, ShapeError, TraceError
from fastinfer.expr.evaluation import evaluate, precompute
from fastinfer.expr.node import Expr, Values, as_expr, broadcast_shape
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops import gathers
from fastinfer.expr.ops.shapes import broadcast, reshape, select, transpose
from fastinfer.expr.recipe import remembered
from fastinfer.expr.tracing.dispatch import means, one_axis

_CONDITIONS = (
    ew.less, ew.less_equal, ew.equal, ew.not_equal, ew.logical_and, ew.logical_or, ew.logical_not
)  # fmt: skip


@means("getitem")
def getitem(x: Any, key: Any) -> Expr:
    """``x[key]``, where text selects by label."""
    x = as_expr(x)
    items = list(key) if isinstance(key, tuple) else [key]
    for position, item in enumerate(items):
        if _is_labels(item):
            items[position] = _locate(x, items, position)
        elif isinstance(item, list | range):
            plain = not any(isinstance(part, Expr) for part in item)
            items[position] = as_expr(np.asarray(item) if plain else item)
    return _indexed(x, tuple(items))


def _is_labels(item: Any) -> bool:
    return isinstance(item, str) or (
        isinstance(item, list) and any(isinstance(part, str) for part in item)
    )


def _locate(x: Expr, items: list[Any], position: int) -> Expr:
    counted = [item for item in items[:position] if item is not None]
    axis = len(counted)
    if any(item is ... for item in counted):
        axis = x.ndim - sum(item is not None for item in items[position:])
    plate = x.plates[axis] if 0 <= axis < len(x.plates) else None
    if plate is None:
        raise PositionError(
            f"Axis {axis} of the {x.describe()} has no labels, so {items[position]!r} selects "
            "nothing. Use a position, or give the unknown a plate as its shape."
        )
    return as_expr(plate.locate(items[position]))


@remembered
def _indexed(x: Expr, key: tuple[Any, ...]) -> Expr:
    items = _one_item_per_axis(x, key)
    window: list[range] = []
    shape: list[int] = []
    arrays: dict[int, Expr] = {}
    gathering = any(isinstance(item, Expr) for item in items)
    for item in items:
        if item is None or item is ...:
            shape += [1] * (item is None)
            continue
        length = x.shape[len(window)]
        if isinstance(item, slice):
            window.append(_sliced(item, length))
        elif gathering:
            arrays[len(shape)] = positions(as_expr(item), length, x)
            window.append(range(length))
        else:
            start = int(_checked(np.asarray(item), length, x) % length)
            window.append(range(start, start + 1))
            continue
        shape.append(len(window[-1]))
    result = reshape(select(x, tuple(window)), tuple(shape))
    if not gathering:
        return result
    at = [k for k, item in enumerate(items) if isinstance(item, Expr | numbers.Integral)]
    return _gathered(result, arrays, in_place=at[-1] - at[0] == len(at) - 1)


def _one_item_per_axis(x: Expr, key: tuple[Any, ...]) -> list[Any]:
    """The key with masks turned into positions and with a slice for each axis left out."""
    masks = {k: mask for k, item in enumerate(key) if (mask := _mask(item)) is not None}
    named = sum(item is not None and item is not ... for item in key)
    named += sum(mask.ndim - 1 for mask in masks.values())
    ellipses = sum(item is ... for item in key)
    if named > x.ndim or ellipses > 1:
        raise PositionError(f"Too many indices for the {x.describe()}, of shape {x.shape}.")
    items: list[Any] = []
    for k, item in enumerate(key if ellipses else (*key, ...)):
        if k in masks:
            axis = sum(item is not None and item is not ... for item in items)
            if masks[k].shape != x.shape[axis : axis + masks[k].ndim]:
                raise ShapeError(f"A mask of shape {masks[k].shape} does not fit {x!r}.")
            found = precompute(np.argwhere, masks[k])
            items += [found[:, column] for column in range(masks[k].ndim)]
        elif item is ...:
            items += [..., *[slice(None)] * (x.ndim - named)]
        elif item is None or isinstance(item, slice | Expr) or _is_position(item):
            items.append(item.item() if isinstance(item, np.ndarray) else item)
        elif isinstance(item, tuple):
            items.append(as_expr(item))
        else:
            raise InputTypeError(f"The {x.describe()} cannot be indexed by {item!r}.")
    return items


def _is_position(item: Any) -> bool:
    return np.ndim(item) == 0 and np.asarray(item).dtype.kind in "iu"


def _mask(item: Any) -> Expr | None:
    if not isinstance(item, Expr):
        return None
    if not item.varies:
        return item if evaluate([item])[0].dtype.kind == "b" and item.ndim else None
    if item.ndim and any(item.op is condition for condition in _CONDITIONS):
        raise TraceError(
            f"A mask that depends on unknowns ({item.describe()}) would give a result of unknown "
            "length. Use np.where(mask, values, 0)."
        )
    return None


def _sliced(item: slice, length: int) -> range:
    try:
        return range(length)[item]
    except (TypeError, ValueError):
        raise InputTypeError(f"A slice needs plain integers and a step, not {item}.") from None


def positions(index: Expr, length: int, indexed: Expr) -> Expr:
    """An index counted from the front. One that comes from data is checked now."""
    if not index.varies and _checked(evaluate([index])[0], length, indexed).min(initial=0) >= 0:
        return index
    return ew.where(index < 0, index + length, index)


def _checked(index: Values, length: int, indexed: Expr) -> Values:
    fits = (index >= -length) & (index < length)
    if index.dtype.kind == "f":
        fits &= index == np.floor(index)
    if not fits.all():
        row = int(np.argmin(fits))
        raise PositionError(
            f"The index {index.flat[row]:g}{f' (at row {row})' if index.ndim else ''} is not a "
            f"position in the {indexed.describe()}, whose axis has length {length}. Positions "
            "are whole numbers that start at 0."
        )
    return index


def _gathered(x: Expr, arrays: dict[int, Expr], *, in_place: bool) -> Expr:
    """Index several axes at once. The index's own axes replace them if `in_place`, else lead."""
    axes = list(arrays)
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    other_shape = tuple(x.shape[axis] for axis in others)
    index_shape = broadcast_shape("indexing", list(arrays.values()))
    flat = arrays[axes[0]]
    for axis in axes[1:]:
        flat = flat * x.shape[axis] + arrays[axis]
    row_count = math.prod(x.shape[axis] for axis in axes)
    rows = reshape(transpose(x, axes + others), (row_count, *other_shape))
    flat = reshape(broadcast(flat, index_shape), (math.prod(index_shape),))
    result = reshape(gathers.take(rows, flat), index_shape + other_shape)
    order = list(range(result.ndim))
    if in_place:
        end = len(index_shape) + axes[0]
        order = order[len(index_shape) : end] + order[: len(index_shape)] + order[end:]
    return transpose(result, order)


@means("take")
def take(a: Any, indices: Any, axis: int | None = None) -> Expr:
    """`np.take`."""
    x = as_expr(a)
    if axis is None:
        return x.ravel()[indices]
    return x[(*[slice(None)] * one_axis(axis, x.ndim), indices)]


@means("take_along_axis")
@remembered
def take_along_axis(arr: Expr, indices: Expr, axis: int = -1) -> Expr:
    """`np.take_along_axis`."""
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[one_axis(axis, arr.ndim)] = indices
    return arr[tuple(key)]


@means("segment_sum")
@remembered
def segment_sum(values: Any, index: Any, count: int) -> Expr:
    """The sum of the rows of `values` in each of `count` groups."""
    values, index = as_expr(values), as_expr(index)
    if index.shape != values.shape[:1] or not values.ndim:
        raise ShapeError(f"segment_sum: the index {index.shape} does not fit rows {values.shape}.")
    return gathers.segment_sum(values, positions(index, count, values), count)


@means("bincount", unless_data=True)
@remembered
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Expr:
    """`np.bincount` of unknown weights."""
    index = precompute(np.asarray, as_expr(x), dtype=np.intp)
    return segment_sum(weights, x, len(precompute(np.bincount, index, minlength=minlength)))
