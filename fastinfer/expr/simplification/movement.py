"""Rules for the linear operations: zeros vanish, moves merge and scalar factors pass through."""

import itertools
import math
from collections.abc import Callable, Sequence

from fastinfer.expr.node import Expr, Op
from fastinfer.expr.ops.factorizations import SOLVE, SOLVE_TRIANGULAR
from fastinfer.expr.ops.gathers import SEGMENT_SUM, TAKE
from fastinfer.expr.ops.products import CONTRACT, PRODUCT, contract, product
from fastinfer.expr.ops.reductions import CUMSUM
from fastinfer.expr.ops.shapes import (
    BROADCAST,
    PLACE,
    RESHAPE,
    SLICE,
    SUM,
    TRANSPOSE,
    Window,
    add_all,
    broadcast,
    place,
    reduce,
    reshape,
    select,
    transpose,
    zeros,
)
from fastinfer.expr.simplification.algebra import ONE, split_scale

_MOST_PARTS_SEARCHED = 64  # Or a loop that indexes a stacked list would take quadratic time.


def repeated_scalar(x: Expr) -> Expr | None:
    """The scalar, if `x` holds nothing but copies of one."""
    if x.op is BROADCAST or x.op is RESHAPE:
        x = x.args[0]
    return None if x.shape else x


def _is_zero(x: Expr) -> bool:
    scalar = repeated_scalar(x)
    return not x.size or (scalar is not None and scalar.number == 0)


def _moved_scalar(node: Expr) -> Expr | None:
    """Moving copies of a scalar about gives copies of it."""
    source = node.args[0]
    scalar = repeated_scalar(source) if source.op is BROADCAST else None
    return None if scalar is None else broadcast(scalar, node.shape)


def _scale_outside(node: Expr, position: int = 0) -> Expr | None:
    args = list(node.args)
    if _is_zero(args[position]):
        return zeros(node.shape)
    scale, args[position] = split_scale(args[position])
    return None if scale is ONE else scale * node.op(*args, params=node.params)


def _first(*candidates: Expr | None) -> Expr | None:
    return next((candidate for candidate in candidates if candidate is not None), None)


def _reshape(node: Expr) -> Expr | None:
    (x,) = node.args
    if x.op is RESHAPE or x.shape == node.shape:
        return reshape(x, node.shape)
    if not x.shape:
        return None
    return _first(_moved_scalar(node), _scale_outside(node) if x.varies else None)


def _broadcast(node: Expr) -> Expr | None:
    (x,) = node.args
    if x.op is BROADCAST or (x.op is RESHAPE and not x.args[0].shape):
        return broadcast(x.args[0], node.shape)
    return None


def _transpose(node: Expr) -> Expr | None:
    (x,) = node.args
    if x.op is TRANSPOSE:
        return transpose(x.args[0], [x.params[axis] for axis in node.params])
    return _moved_scalar(node)


def _within(outer: range, inner: range) -> range:
    """The positions of `outer` that `inner` picks."""
    start, step = outer[inner.start], outer.step * inner.step
    return range(start, start + step * len(inner), step)


def _overlap(first: Window, second: Window) -> bool:
    """Whether the windows' bounding boxes meet."""
    return all(
        max(a[0], a[-1]) >= min(b[0], b[-1]) and max(b[0], b[-1]) >= min(a[0], a[-1])
        for a, b in zip(first, second, strict=True)
    )


def _relative(outer: Window, inner: Window) -> Window | None:
    """`inner` as a window into `outer`, if it lies inside and both are unbroken."""
    pairs = list(zip(outer, inner, strict=True))
    if all(a.step == b.step == 1 and a.start <= b.start and b.stop <= a.stop for a, b in pairs):
        return tuple(range(b.start - a.start, b.stop - a.start) for a, b in pairs)
    return None


def _slice(node: Expr) -> Expr | None:
    (x,) = node.args
    if x.op is SLICE:
        return select(x.args[0], tuple(map(_within, x.params, node.params)))
    if x.op is not PLACE or len(x.args) > _MOST_PARTS_SEARCHED:
        return _moved_scalar(node)
    pieces = []
    for window, part in zip(x.params[1], x.args, strict=True):
        if _overlap(window, node.params):
            if (inside := _relative(window, node.params)) is None:
                return None
            pieces.append(select(part, inside))
    return add_all(pieces) if pieces else zeros(node.shape)


def _place(node: Expr) -> Expr | None:
    parts: dict[Window, list[Expr]] = {}
    for window, part in zip(node.params[1], node.args, strict=True):
        if part.op is PLACE:
            for inner, inner_part in zip(part.params[1], part.args, strict=True):
                parts.setdefault(tuple(map(_within, window, inner)), []).append(inner_part)
        elif not _is_zero(part):
            parts.setdefault(window, []).append(part)
    if tuple(parts) == node.params[1] and all(part.op is not PLACE for part in node.args):
        return _rejoined(node.params[1], node.args, node.shape)
    return place(node.shape, list(parts), [add_all(same) for same in parts.values()])


def _rejoined(
    windows: Sequence[Window], parts: Sequence[Expr], shape: tuple[int, ...]
) -> Expr | None:
    """One slice, if the parts are neighbouring slices of one vector, end to end."""
    if len(shape) != 1 or any(
        p.op is not SLICE or p.args[0] is not parts[0].args[0] for p in parts
    ):
        return None
    taken, put = [part.params[0] for part in parts], [window[0] for window in windows]
    neighbours = itertools.chain(itertools.pairwise(taken), itertools.pairwise(put))
    unbroken = all(span.step == 1 for span in taken + put) and sum(map(len, put)) == shape[0]
    if unbroken and all(first.stop == second.start for first, second in neighbours):
        return select(parts[0].args[0], (range(taken[0].start, taken[-1].stop),))
    return None


def _sum(node: Expr) -> Expr | None:
    (x,), (start, stop) = node.args, node.params
    if x.op is not BROADCAST or not x.size:
        return _scale_outside(node)
    source = reshape(x.args[0], (1,) * (x.ndim - x.args[0].ndim) + x.args[0].shape)
    copies = math.prod(x.shape[start:stop]) // math.prod(source.shape[start:stop])
    return broadcast(copies * reduce(SUM, source, range(start, stop)), node.shape)


def _take(node: Expr) -> Expr | None:
    return None if node.args[1].varies else _moved_scalar(node)


def _product(node: Expr) -> Expr | None:
    matrix, right = node.args
    if _is_zero(matrix) or _is_zero(right):
        return zeros(node.shape)
    if matrix.op is TRANSPOSE:
        return contract(matrix.args[0], right)
    scale, core = split_scale(matrix)
    return None if scale is ONE else product(core, scale * right)


def _contract(node: Expr) -> Expr | None:
    left, right = node.args
    if left.op is TRANSPOSE and left.ndim == 2:
        return product(left.args[0], right)
    if right.ndim == 1 and (scalar := repeated_scalar(right)) is not None:
        return scalar * reduce(SUM, left, [0])
    return _first(_scale_outside(node, 1), _scale_outside(node, 0))


def _solve(node: Expr) -> Expr | None:
    return zeros(node.shape) if _is_zero(node.args[1]) else None


RULES: dict[Op, Callable[[Expr], Expr | None]] = {
    RESHAPE: _reshape,
    BROADCAST: _broadcast,
    TRANSPOSE: _transpose,
    SLICE: _slice,
    PLACE: _place,
    SUM: _sum,
    CUMSUM: _scale_outside,
    TAKE: _take,
    SEGMENT_SUM: _scale_outside,
    PRODUCT: _product,
    CONTRACT: _contract,
    SOLVE: _solve,
    SOLVE_TRIANGULAR: _solve,
}
