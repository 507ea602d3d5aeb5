"""The maximum along axes, running sums, and the order that sorts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastinfer.expr.node import Expr, Op, Shape, Values
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.shapes import SUM, move_axis, restore_axes


class _Max(Op):
    """The maximum over the axes from `start` up to `stop`. Ties share the derivative."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return SUM.shape(args, *params)

    def compute(self, node: Expr, /, *values: Values) -> Any:
        floats = np.asarray(values[0], dtype=np.float64)
        return np.max(floats, axis=tuple(range(*node.params)), initial=-np.inf)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        attained = ew.equal(node.args[0], restore_axes(node, node))
        share = cotangent / SUM(attained, params=node.params)
        return ew.where(attained, restore_axes(node, share), 0.0)


class _Cumsum(Op):
    """Running sums; the parameters are the axis and whether to run backwards."""

    linear = True

    def compute(self, node: Expr, /, *values: Values) -> Any:
        axis, backwards = node.params
        flipped = (axis,) if backwards else ()
        return np.flip(np.cumsum(np.flip(values[0], flipped), axis, dtype=np.float64), flipped)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr:
        axis, backwards = node.params
        return self(cotangent, params=(axis, not backwards))


class _Argsort(Op):
    """The positions that sort the last axis, with ties in their own order and NaN last."""

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return np.argsort(values[0], kind="stable")

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        return move_axis(self(move_axis(args[0], -1, 0)), 0, -1)


MAX, CUMSUM, ARGSORT = _Max("max"), _Cumsum("cumsum"), _Argsort("argsort")
