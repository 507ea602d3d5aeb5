"""Strided copies: the one instruction behind slices, transposes, broadcasts and concatenation."""

import itertools
from collections.abc import Sequence

from fastinfer.expr.lowering.memory import Operation, Place
from fastinfer.expr.node import Expr, Shape
from fastinfer.expr.ops.shapes import BROADCAST, TRANSPOSE, Window

_MOST_AXES = 4


def strides_of(shape: Shape) -> list[int]:
    """The strides, in elements, of a contiguous array."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def window_layout(shape: Shape, window: Window) -> tuple[int, list[int]]:
    """The offset and strides of a window into a contiguous array."""
    pairs = list(zip(strides_of(shape), window, strict=True))
    return sum([stride * span.start for stride, span in pairs]), [
        stride * span.step for stride, span in pairs
    ]


def source_layout(node: Expr) -> tuple[int, list[int]]:
    """The offset and strides at which a broadcast, transpose or slice reads its argument."""
    shape = node.args[0].shape
    if node.op is BROADCAST:
        strides = [stride * (n > 1) for stride, n in zip(strides_of(shape), shape, strict=True)]
        return 0, [0] * (node.ndim - len(shape)) + strides
    if node.op is TRANSPOSE:
        return 0, [strides_of(shape)[axis] for axis in node.params]
    return window_layout(shape, node.params)


def is_contiguous(shape: Shape, strides: Sequence[int]) -> bool:
    """Whether these strides go through an array of this shape in order, without gaps."""
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, strides_of(shape), strict=True))


def copy(
    to: Place,
    source: Place,
    shape: Shape,
    strides: tuple[Sequence[int], Sequence[int]],
    *,
    add: bool = False,
    by_rows: bool = False,
) -> list[Operation]:
    """Copy an array between two layouts. With `by_rows`, a loop supplies the first axis."""
    if not all(shape):
        return []
    axes = [list(axis) for axis in zip(shape, *strides, strict=True)]
    merged = [[1, *axes.pop(0)[1:]]] if by_rows else []
    for length, to_stride, from_stride in axes:
        if length == 1:
            continue
        if merged and merged[-1][1:] == [length * to_stride, length * from_stride]:
            merged[-1] = [merged[-1][0] * length, to_stride, from_stride]
        else:
            merged.append([length, to_stride, from_stride])
    # The rare axes beyond the instruction's own become further instructions.
    extra = sorted(merged[1:])[: max(len(merged) - _MOST_AXES, 0)]
    kept = [axis for axis in merged if not any(axis is other for other in extra)] or [[1, 1, 1]]
    sizes = (int(add), *itertools.chain(*kept))
    operations = []
    for position in itertools.product(*[range(axis[0]) for axis in extra]):
        shifts = [
            sum([i * axis[k] for i, axis in zip(position, extra, strict=True)]) for k in (1, 2)
        ]
        operations.append(
            Operation("copy", (to.shifted(shifts[0]), source.shifted(shifts[1])), sizes)
        )
    return operations


def copy_flat(to: Place, source: Place, size: int, *, repeat: bool = False) -> list[Operation]:
    """Copy contiguous elements or, with `repeat`, fill them with one value."""
    return [Operation("copy", (to, source), (0, size, 1, int(not repeat)))] if size else []
