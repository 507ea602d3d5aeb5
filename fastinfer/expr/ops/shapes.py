"""Operations that move values without changing them, and the sums that undo a broadcast."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fastinfer.expr.node import OPS, Expr, Op, Shape, Values, constant

# The positions taken along each axis.
Window: TypeAlias = tuple[range, ...]


class _Reshape(Op):
    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return params

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.reshape(values[0], node.shape)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return reshape(cotangent, node.args[0].shape)

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        return reshape(args[0], node.shape + args[0].shape[-1:])


class _Broadcast(Op):
    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return params

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.broadcast_to(values[0], node.shape)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return sum_to(cotangent, node.args[0].shape)

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        return broadcast(args[0], node.shape + args[0].shape[-1:])


class _Transpose(Op):
    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return tuple([args[0].shape[axis] for axis in params])

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.transpose(values[0], node.params)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return transpose(cotangent, [node.params.index(axis) for axis in range(node.ndim)])

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        return transpose(args[0], (*node.params, node.ndim))


class _Slice(Op):
    """The values in a window; its parameters are the window's ranges."""

    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return tuple(map(len, params))

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return values[0][_as_key(node.params)]

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return place(node.args[0].shape, [node.params], [cotangent])

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        return select(args[0], (*node.params, range(args[0].shape[-1])))


class _Place(Op):
    """Zeros of a shape, with each argument added in its window: padding and concatenation."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return tuple(params[0])

    def compute(self, node: Expr, /, *values: Values) -> Any:
        result = np.zeros(node.shape, dtype=np.result_type(*{value.dtype for value in values}))
        for window, value in zip(node.params[1], values, strict=True):
            result[_as_key(window)] += value
        return result

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return select(cotangent, node.params[1][position])

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        size = batch_size(args, batched)
        windows = [(*window, range(size)) for window in node.params[1]]
        return place((*node.shape, size), windows, all_batched(args, batched))


class _Sum(Op):
    """The sum over the axes from `start` up to `stop`."""

    linear = True

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return args[0].shape[: params[0]] + args[0].shape[params[1] :]

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.sum(values[0], axis=tuple(range(*node.params)), dtype=np.float64)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        return broadcast(restore_axes(node, cotangent), node.args[0].shape)


RESHAPE, BROADCAST, TRANSPOSE = (
    _Reshape("reshape"),
    _Broadcast("broadcast"),
    _Transpose("transpose"),
)
SLICE, PLACE, SUM = _Slice("slice"), _Place("place"), _Sum("sum")


def _as_key(window: Window) -> tuple[slice, ...]:
    return tuple([slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in window])


def reshape(x: Expr, shape: Shape) -> Expr:
    """`x` in another shape of the same size."""
    if x.op is RESHAPE:
        x = x.args[0]
    return x if x.shape == shape else Expr(RESHAPE, (x,), shape, shape)


def broadcast(x: Expr, shape: Shape) -> Expr:
    """`x` repeated to a shape that it broadcasts to."""
    if x.size == math.prod(shape) > 0:
        return reshape(x, shape)
    return x if x.shape == shape else Expr(BROADCAST, (x,), shape, shape)


def zeros(shape: Shape) -> Expr:
    """An array of zeros that takes no memory."""
    return broadcast(constant(0.0), shape)


def transpose(x: Expr, axes: Sequence[int]) -> Expr:
    """`x` with its axes in this order."""
    long_axes = [axis for axis in axes if x.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return reshape(x, TRANSPOSE.shape([x], *axes))
    return TRANSPOSE(x, params=tuple(axes))


def move_axis(x: Expr, source: int, destination: int) -> Expr:
    """`x` with one axis moved; either position may count from the end."""
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def whole(shape: Shape) -> Window:
    """The window over all of an array."""
    return tuple(map(range, shape))


def along(shape: Shape, axis: int, positions: range) -> Window:
    """The window that restricts one axis."""
    return (*whole(shape[:axis]), positions, *whole(shape[axis + 1 :]))


def select(x: Expr, window: Window) -> Expr:
    """The part of `x` in a window."""
    if not all(window):
        return zeros(tuple(map(len, window)))
    return x if window == whole(x.shape) else SLICE(x, params=window)


def place(shape: Shape, windows: Sequence[Window], parts: Sequence[Expr]) -> Expr:
    """Zeros with each part added in its window."""
    kept = [position for position, window in enumerate(windows) if all(window)]
    if not kept:
        return zeros(shape)
    if len(kept) == 1 and windows[kept[0]] == whole(shape):
        return parts[kept[0]]
    params = (shape, tuple([windows[position] for position in kept]))
    return Expr(PLACE, tuple([parts[position] for position in kept]), params, shape)


def is_tiling(shape: Shape, windows: Sequence[Window]) -> bool:
    """Whether the windows cover an array exactly once, end to end along one axis."""
    cut = {axis for window in windows for axis, n in enumerate(shape) if window[axis] != range(n)}
    if len(cut) != 1:
        return False
    (axis,) = cut
    end = 0
    for span in sorted((window[axis] for window in windows), key=lambda span: span.start):
        if span != range(end, end := end + len(span)):
            return False
    return end == shape[axis]


def concatenate(parts: Sequence[Expr], axis: int) -> Expr:
    """The parts end to end along an axis."""
    windows, end = [], 0
    for part in parts:
        windows.append(along(part.shape, axis, range(end, end := end + part.shape[axis])))
    shape = parts[0].shape
    return place((*shape[:axis], end, *shape[axis + 1 :]), windows, parts)


def reduce(op: Op, x: Expr, axes: Sequence[int]) -> Expr:
    """Apply a reduction to each run of neighbouring axes, from the last to the first."""
    remaining = sorted(axes)
    while remaining:
        start = remaining.pop()
        stop = start + 1
        while remaining and remaining[-1] == start - 1:
            start = remaining.pop()
        if math.prod(x.shape[start:stop]) == 1:
            x = reshape(x, x.shape[:start] + x.shape[stop:])
        else:
            x = op(x, params=(start, stop))
    return x


def sum_all(x: Expr) -> Expr:
    """The sum of every element."""
    return reduce(SUM, x, range(x.ndim))


def sum_to(x: Expr, shape: Shape) -> Expr:
    """Undo a broadcast from `shape` by summing."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length == 1]
    return reshape(reduce(SUM, x, axes), shape)


def restore_axes(reduction: Expr, x: Expr) -> Expr:
    """`x`, shaped like the result of `reduction`, made to broadcast against its argument."""
    start, stop = reduction.params
    return reshape(x, x.shape[:start] + (1,) * (stop - start) + x.shape[start:]) if start else x


def add_all(terms: Sequence[Expr]) -> Expr:
    """The sum of terms of one shape, with all the placed ones merged in one step."""
    placed = [term for term in terms if term.op is PLACE]
    if len(placed) > 1:
        windows = [window for term in placed for window in term.params[1]]
        parts = [part for term in placed for part in term.args]
        others = [term for term in terms if term.op is not PLACE]
        terms = [*others, place(placed[0].shape, windows, parts)]
    total = terms[0]
    for term in terms[1:]:
        total = OPS["add"](total, term)
    return total


def batch_size(args: Sequence[Expr], batched: Sequence[bool]) -> int:
    """The length of the extra axis, in a vectorizing rule."""
    return args[batched.index(True)].shape[-1]


def repeat_last(x: Expr, size: int) -> Expr:
    """`x` repeated along a new last axis."""
    return broadcast(reshape(x, (*x.shape, 1)) if x.shape else x, (*x.shape, size))


def all_batched(args: Sequence[Expr], batched: Sequence[bool]) -> list[Expr]:
    """The arguments of a vectorizing rule, each with the extra axis."""
    size = batch_size(args, batched)
    pairs = zip(args, batched, strict=True)
    return [arg if is_batched else repeat_last(arg, size) for arg, is_batched in pairs]
