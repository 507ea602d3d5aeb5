"""Fuses link functions into forms that neither overflow nor cancel."""

from collections.abc import Callable

from fastinfer.expr.node import Expr, Op
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.gathers import TAKE
from fastinfer.expr.ops.shapes import PLACE, RESHAPE, SLICE, TRANSPOSE, is_tiling
from fastinfer.expr.simplification.algebra import negated

_LOG_OF: dict[Op, Callable[[Expr], Expr]] = {
    ew.exp: lambda x: x,
    ew.expit: lambda x: -ew.softplus(-x),
    ew.ndtr: ew.log_ndtr,
    ew.sqrt: lambda x: 0.5 * ew.log(x),
    ew.reciprocal: lambda x: -ew.log(x),
}
_ONE_MINUS: dict[Op, Callable[[Expr], Expr]] = {
    ew.exp: lambda x: -ew.expm1(x),
    ew.expit: lambda x: ew.expit(-x),
    ew.ndtr: lambda x: ew.ndtr(-x),
}
_MOVES = (RESHAPE, SLICE, TRANSPOSE, TAKE)
_POSITIVE = (ew.exp, ew.expit, ew.ndtr)


def _after_one(x: Expr) -> Expr | None:
    """`y`, if `x` is 1 + y."""
    return x.args[1] if x.op is ew.add and x.args[0].number == 1 else None


def _one_plus(x: Expr) -> Expr | None:
    """1 + x in a form that does not cancel, if `x` is the negative of a probability."""
    probability = negated(x)
    if probability is None or probability.op not in _ONE_MINUS:
        return None
    return _ONE_MINUS[probability.op](probability.args[0])


def _is_positive_link(x: Expr) -> bool:
    while x.op in _MOVES:
        x = x.args[0]
    return x.op in _POSITIVE


def _log(node: Expr) -> Expr | None:
    (x,) = node.args
    if x.op in _LOG_OF:
        return _LOG_OF[x.op](x.args[0])
    if x.op in _MOVES and _is_positive_link(x):
        return x.op(ew.log(x.args[0]), *x.args[1:], params=x.params)
    if x.op is PLACE and is_tiling(*x.params) and any(map(_is_positive_link, x.args)):
        return PLACE(*map(ew.log, x.args), params=x.params)
    if (rest := _after_one(x)) is not None:
        return ew.log1p(rest)
    if (opposite := negated(x)) is not None and opposite.op is ew.expm1:
        return ew.log1mexp(opposite.args[0])
    if x.op is ew.multiply and any(map(_is_positive_link, x.args)):
        return ew.log(x.args[0]) + ew.log(x.args[1])
    return None


def _log1p(node: Expr) -> Expr | None:
    (x,) = node.args
    if x.op is ew.exp:
        return ew.softplus(x.args[0])
    complement = _one_plus(x)
    return None if complement is None else ew.log(complement)


def _add(node: Expr) -> Expr | None:
    rest = _after_one(node)
    return None if rest is None else _one_plus(rest)


def _reciprocal(node: Expr) -> Expr | None:
    rest = _after_one(node.args[0])
    return ew.expit(-rest.args[0]) if rest is not None and rest.op is ew.exp else None


def _multiply(node: Expr) -> Expr | None:
    for odds, complement in (node.args, node.args[::-1]):
        if odds.op is ew.exp and complement.op is ew.expit:
            (x,), (opposite,) = odds.args, complement.args
            if negated(opposite) is x or negated(x) is opposite:
                return ew.expit(x)
    return None


RULES: dict[Op, Callable[[Expr], Expr | None]] = {
    ew.log: _log,
    ew.log1p: _log1p,
    ew.add: _add,
    ew.reciprocal: _reciprocal,
    ew.multiply: _multiply,
}
