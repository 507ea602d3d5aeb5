"""numpy's functions that reshape, join and repeat arrays."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastinfer.arguments import choice
from fastinfer.errors import ShapeError
from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import MEANINGS, Expr, Shape, as_expr, broadcast_shape
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops import shapes
from fastinfer.expr.recipe import map_operands, remembered
from fastinfer.expr.tracing.dispatch import means, one_axis, several_axes


def _as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))


@means("reshape")
@remembered
def reshape(a: Expr, shape: Any, order: str = "C") -> Expr:
    """`np.reshape`."""
    if choice("order", order, ("C", "F")) == "F":
        return reshape(a.T, _as_shape(shape)[::-1]).T
    wanted = new = _as_shape(shape)
    if wanted.count(-1) == 1 and (known := -math.prod(wanted)) > 0:
        new = tuple(a.size // known if length == -1 else length for length in wanted)
    if math.prod(new) != a.size or min(new, default=0) < 0:
        raise ShapeError(f"The {a.describe()}, of shape {a.shape}, cannot take the shape {wanted}.")
    return shapes.reshape(a, new)


@means("ravel")
def ravel(a: Expr, order: str = "C") -> Expr:
    """`np.ravel`."""
    return reshape(a, -1, order)


@means("expand_dims")
def expand_dims(a: Any, axis: Any) -> Expr:
    """`np.expand_dims`."""
    x = as_expr(a)
    ndim = x.ndim + len(_as_shape(axis))
    new = several_axes(axis, ndim)
    return x[tuple(None if k in new else slice(None) for k in range(ndim))]


@means("squeeze")
@remembered
def squeeze(a: Expr, axis: Any = None) -> Expr:
    """`np.squeeze`."""
    axes = several_axes(axis, a.ndim)
    if axis is not None and any(a.shape[k] != 1 for k in axes):
        raise ShapeError(f"squeeze: axis {axis} of the shape {a.shape} does not have length 1.")
    return shapes.reshape(a, tuple(n for k, n in enumerate(a.shape) if n != 1 or k not in axes))


def _at_least(ndim: int, a: Any) -> Expr:
    x = as_expr(a)
    return x[(None,) * (ndim - x.ndim)] if x.ndim < ndim else x


@means("transpose")
@remembered
def transpose(a: Expr, axes: Any = None) -> Expr:
    """`np.transpose`."""
    order = several_axes(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ShapeError(f"transpose: axes {axes} do not match the shape {a.shape}.")
    return shapes.transpose(a, order)


@means("swapaxes")
def swapaxes(a: Expr, axis1: int, axis2: int) -> Expr:
    """`np.swapaxes`."""
    order = list(range(a.ndim))
    first, second = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return transpose(a, order)


@means("moveaxis")
def moveaxis(a: Expr, source: Any, destination: Any) -> Expr:
    """`np.moveaxis`."""
    sources, destinations = several_axes(source, a.ndim), several_axes(destination, a.ndim)
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return transpose(a, order)


@means("broadcast_to")
@remembered
def broadcast_to(array: Any, shape: Any) -> Expr:
    """`np.broadcast_to`."""
    x, wanted = as_expr(array), _as_shape(shape)
    pairs = zip(reversed(x.shape), reversed(wanted), strict=False)
    if x.ndim > len(wanted) or any(old not in (1, new) for old, new in pairs):
        raise ShapeError(f"The {x.describe()}, of shape {x.shape}, cannot broadcast to {wanted}.")
    return shapes.broadcast(x, wanted)


@remembered
def broadcast_with(x: Any, *others: Any) -> Expr:
    """`x`, broadcast against the others."""
    args = [as_expr(arg) for arg in (x, *others)]
    return shapes.broadcast(args[0], broadcast_shape("broadcast", args))


@means("concatenate")
@remembered
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Expr:
    """`np.concatenate`."""
    parts = [as_expr(part) for part in arrays]
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if not all(part.ndim for part in parts):
        raise ShapeError("concatenate: a scalar has no axis to join along. Use np.hstack.")
    axis = one_axis(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        found = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ShapeError(f"concatenate: the shapes {found} differ in more than axis {axis}.")
    return shapes.concatenate(parts, axis)


@means("stack")
@remembered
def stack(arrays: Sequence[Any], axis: int = 0) -> Expr:
    """`np.stack`."""
    parts = [as_expr(part) for part in arrays]
    found = list(dict.fromkeys(part.shape for part in parts))
    if len(found) != 1:
        raise ShapeError(f"stack: the parts must have one shape, not {', '.join(map(str, found))}.")
    axis = one_axis(axis, len(found[0]) + 1)
    shape = (*found[0][:axis], 1, *found[0][axis:])
    return shapes.concatenate([shapes.reshape(part, shape) for part in parts], axis)


@means("hstack")
def hstack(tup: Sequence[Any]) -> Expr:
    """`np.hstack`."""
    parts = [_at_least(1, part) for part in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@means("column_stack")
def column_stack(tup: Sequence[Any]) -> Expr:
    """`np.column_stack`."""
    parts = [_at_least(1, part) for part in tup]
    return concatenate([part[:, None] if part.ndim == 1 else part for part in parts], 1)


@means("append")
def append(arr: Any, values: Any, axis: int | None = None) -> Expr:
    """`np.append`."""
    return concatenate([arr, values], axis)


@means("block")
def block(arrays: list[Any]) -> Expr:
    """`np.block`, for a row or a matrix of blocks."""
    if not isinstance(arrays[0], list):
        return concatenate([_at_least(1, part) for part in arrays], -1)
    return concatenate([block([_at_least(2, part) for part in row]) for row in arrays], -2)


@means("insert", unless_data=True)
@remembered
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Expr:
    """`np.insert`."""
    old, new = as_expr(arr), as_expr(values)
    places = obj if isinstance(obj, slice) else evaluate([as_expr(obj)])[0].astype(int)
    of_old, of_new = (np.arange(x.size).reshape(x.shape) for x in (old, new))
    return concatenate([old, new], None)[np.insert(of_old, places, of_new + old.size, axis)]


@means("flip")
def flip(m: Expr, axis: Any = None) -> Expr:
    """`np.flip`."""
    axes = several_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@means("diagonal")
@remembered
def diagonal(a: Expr, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Expr:
    """`np.diagonal`."""
    matrices = moveaxis(a, (axis1, axis2), (-2, -1))
    *stacked, rows, columns = matrices.shape
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    flat = shapes.reshape(matrices, (*stacked, rows * columns))
    on_diagonal = range(start, start + count * (columns + 1), columns + 1)
    return shapes.select(flat, shapes.along(flat.shape, flat.ndim - 1, on_diagonal))


@means("diag")
@remembered
def diag(v: Any, k: int = 0) -> Expr:
    """`np.diag`."""
    x = as_expr(v)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"diag needs a vector or a matrix, not the shape {x.shape}.")
    size = len(x) + abs(k)
    start = k if k >= 0 else -k * size
    on_diagonal = range(start, start + len(x) * (size + 1), size + 1)
    return shapes.reshape(shapes.place((size * size,), [(on_diagonal,)], [x]), (size, size))


@means("tril")
@remembered
def tril(m: Expr, k: int = 0) -> Expr:
    """`np.tril`."""
    return ew.where(np.tri(m.shape[-2], m.shape[-1], k), m, 0.0)


@means("triu")
@remembered
def triu(m: Expr, k: int = 0) -> Expr:
    """`np.triu`."""
    return ew.where(np.tri(m.shape[-2], m.shape[-1], k - 1), 0.0, m)


@remembered
def rearranged(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Expr:
    """Apply a numpy function that only copies elements, by applying it to their positions."""
    x = as_expr(a)
    args, kwargs = map_operands(lambda counts: evaluate([counts])[0].astype(int), (args, kwargs))
    return ravel(x)[function(np.arange(x.size).reshape(x.shape), *args, **kwargs)]


def _split(function: Callable[..., Any], ary: Expr, sections: Any, axis: int = 0) -> list[Expr]:
    count = len(sections) + 1 if np.ndim(sections) else sections
    return [_piece(function, ary, sections, one_axis(axis, ary.ndim), k) for k in range(count)]


@remembered
def _piece(function: Callable[..., Any], x: Expr, sections: Any, axis: int, number: int) -> Expr:
    cuts = evaluate([as_expr(sections)])[0].astype(int)[()]
    try:
        piece = function(np.arange(x.shape[axis]), cuts)[number]
    except ValueError as error:
        raise ShapeError(f"The {x.describe()}, of shape {x.shape}: {error}.") from None
    return x[(*[slice(None)] * axis, slice(piece[0], piece[-1] + 1) if len(piece) else slice(0))]


MEANINGS.update(
    {
        "shape": lambda a: a.shape,
        "ndim": lambda a: a.ndim,
        "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
        "atleast_1d": functools.partial(_at_least, 1),
        "atleast_2d": functools.partial(_at_least, 2),
        "matrix_transpose": lambda x: swapaxes(x, -1, -2),
        "vstack": lambda tup: concatenate([_at_least(2, part) for part in tup]),
        "zeros_like": lambda a, dtype=None: broadcast_with(0.0, a),
        "ones_like": lambda a, dtype=None: broadcast_with(1.0, a),
        "full_like": lambda a, fill_value, dtype=None: broadcast_with(fill_value, a),
        "broadcast_arrays": lambda *args: tuple(broadcast_with(arg, *args) for arg in args),
        "split": functools.partial(_split, np.split),
        "hsplit": lambda ary, sections: _split(np.split, ary, sections, min(ary.ndim - 1, 1)),
        "vsplit": functools.partial(_split, np.split),
        "array_split": functools.partial(_split, np.array_split),
    }
)
for _function in (np.repeat, np.tile, np.roll, np.delete, np.fliplr, np.flipud, np.resize):
    MEANINGS[_function.__name__] = functools.partial(rearranged, _function)
