"""Arithmetic rules.

Their normal form is ``scale * core``, with every scalar factor gathered in the first argument,
where it costs nothing per row and meets other scalars.
"""

import math
from collections.abc import Callable

from fastinfer.expr.node import Expr, Op, constant
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.shapes import BROADCAST, PLACE, add_all, broadcast, zeros

ONE = constant(1.0)

_POWERS: dict[float | None, Callable[[Expr], Expr]] = {
    0: lambda x: broadcast(ONE, x.shape),
    1: lambda x: x,
    2: ew.square,
    3: lambda x: x * ew.square(x),
    4: lambda x: ew.square(ew.square(x)),
    0.5: ew.sqrt,
    1.5: lambda x: x * ew.sqrt(x),
    -0.5: lambda x: ew.reciprocal(ew.sqrt(x)),
    -1: ew.reciprocal,
    -2: lambda x: ew.square(ew.reciprocal(x)),
}


def split_scale(x: Expr) -> tuple[Expr, Expr]:
    """The scale and the core. A scalar's own scale is its factor that does not vary."""
    if x.op is ew.multiply and x.varies:
        scale, core = x.args
        if not scale.shape and (core.shape or not scale.varies):
            return scale, core
    return ONE, x


def negated(x: Expr) -> Expr | None:
    """`y`, if `x` is -y."""
    return x.args[1] if x.op is ew.multiply and x.args[0].number == -1 else None


def times(a: Expr, b: Expr) -> Expr:
    """``a * b``, without making a node for a factor of one."""
    return b if a is ONE else a if b is ONE else ew.multiply(a, b)


def on_smaller_arguments(node: Expr) -> Expr | None:
    """Fold constants, and broadcast the result of an elementwise operation, not its arguments."""
    foldable = True
    for arg in node.args:
        if arg.op is BROADCAST:
            sources = [arg.args[0] if arg.op is BROADCAST else arg for arg in node.args]
            return broadcast(node.op(*sources), node.shape)
        foldable = foldable and arg.number is not None
    return node.op(*node.args) if foldable else None


def _without_identity(node: Expr) -> Expr | None:
    a, b = node.args
    identity = 0 if node.op is ew.add else 1
    if identity and 0 in (a.number, b.number):
        return zeros(node.shape)
    return b if a.number == identity else a if b.number == identity else None


def _where(node: Expr) -> Expr | None:
    condition, chosen, otherwise = node.args
    if condition.number is not None or chosen is otherwise:
        return broadcast(otherwise if condition.number == 0 else chosen, node.shape)
    if condition.op is ew.logical_not:
        return ew.where(condition.args[0], otherwise, chosen)
    return None


def _multiply(node: Expr) -> Expr | None:
    a, b = node.args
    if a is b:
        return ew.square(a)
    scale_b, core_b = split_scale(b)
    if not a.shape and (b.shape or not a.varies):
        if scale_b is not ONE:
            return (a * scale_b) * core_b
    else:
        scale_a, core_a = split_scale(a)
        if scale_a is not ONE or scale_b is not ONE:
            return times(scale_a, scale_b) * (core_a * core_b)
        if b.op is ew.multiply and _is_data_vector(a) and _is_data_vector(b.args[0]):
            return (a * b.args[0]) * b.args[1]
    return None


def _is_data_vector(x: Expr) -> bool:
    return not x.varies and x.ndim == 1


def in_order(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The arguments of a commutative operation: scalars first, and constants and data before."""
    ranks = [(bool(x.shape), x.varies, x.number is None) for x in (a, b)]
    return (b, a) if ranks[1] < ranks[0] else (a, b)


def _strong_multiply(node: Expr) -> Expr | None:
    for factor, other in (node.args, node.args[::-1]):
        if _is_ordinary(factor):
            return factor * other
        scale, core = split_scale(factor)
        if scale is not ONE and _is_ordinary(scale):
            return scale * ew.strong_multiply(core, other)
    return None


def _is_ordinary(x: Expr) -> bool:
    return x.number is not None and x.number != 0 and math.isfinite(x.number)


def _add(node: Expr) -> Expr | None:
    a, b = node.args
    (scale_a, core_a), (scale_b, core_b) = split_scale(a), split_scale(b)
    if core_a is core_b:
        return (scale_a + scale_b) * core_a
    if scale_a is scale_b and scale_a is not ONE:
        return scale_a * (core_a + core_b)
    if a.op is PLACE and b.op is PLACE and a.shape == b.shape:
        return add_all([a, b])
    if a.op is ew.where and b.op is ew.where and a.args[0] is b.args[0]:
        return ew.where(a.args[0], a.args[1] + b.args[1], a.args[2] + b.args[2])
    return None


def _square(node: Expr) -> Expr | None:
    scale, core = split_scale(node.args[0])
    return None if scale is ONE else ew.square(scale) * ew.square(core)


def _reciprocal(node: Expr) -> Expr | None:
    scale, core = split_scale(node.args[0])
    return None if scale is ONE else ew.reciprocal(scale) * ew.reciprocal(core)


def _power(node: Expr) -> Expr | None:
    base, exponent = node.args
    if exponent.number in _POWERS:
        return _POWERS[exponent.number](base)
    if base.op is ew.exp or (_is_ordinary(base) and base.value > 0):
        return ew.exp(ew.strong_multiply(exponent, ew.log(base)))
    return None


# These change no bit of a finite result, so they apply to data too.
EXACT: dict[Op, Callable[[Expr], Expr | None]] = {
    ew.add: _without_identity,
    ew.multiply: _without_identity,
    ew.strong_multiply: _without_identity,
    ew.positive: lambda node: node.args[0],
    ew.where: _where,
}

RULES: dict[Op, Callable[[Expr], Expr | None]] = {
    ew.negative: lambda node: -1.0 * node.args[0],
    ew.subtract: lambda node: node.args[0] + -1.0 * node.args[1],
    ew.divide: lambda node: node.args[0] * ew.reciprocal(node.args[1]),
    ew.multiply: _multiply,
    ew.strong_multiply: _strong_multiply,
    ew.add: _add,
    ew.square: _square,
    ew.reciprocal: _reciprocal,
    ew.power: _power,
}
