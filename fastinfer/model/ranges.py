"""Interval analysis, which proves that a parameter stays in its domain so that no row tests it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from fastinfer.distributions import Support
from fastinfer.distributions.operands import Operand
from fastinfer.expr import Expr
from fastinfer.model.nodes import Unknown

Range: TypeAlias = tuple[float, float]

ANY: Range = (-math.inf, math.inf)
_POSITIVE: Range = (0.0, math.inf)
_UNIT: Range = (0.0, 1.0)


def _product(left: Range, right: Range) -> Range:
    corners = [a * b if a and b else 0.0 for a in left for b in right]
    return min(corners), max(corners)


def _quotient(left: Range, right: Range) -> Range:
    if right[0] < 0 or right[1] == 0:
        return ANY
    return _product(left, (1 / right[1], 1 / right[0] if right[0] else math.inf))


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _keeps_sign(*ranges: Range) -> Range:
    return _POSITIVE if ranges[0][0] >= 0 else ANY


_RULES: dict[str, Callable[..., Range]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "negative": lambda a: (-a[1], -a[0]),
    "multiply": _product,
    "divide": _quotient,
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "where": lambda _, a, b: _hull(a, b),
    **dict.fromkeys(["product", "contract"], lambda a, b: _keeps_sign(_hull(a, b))),
    **dict.fromkeys(["exp", "sqrt", "square", "absolute", "softplus"], lambda _: _POSITIVE),
    **dict.fromkeys(["expit", "ndtr"], lambda _: _UNIT),
    **dict.fromkeys(["sum", "cumsum", "power", "segment_sum"], _keeps_sign),
    **dict.fromkeys(
        ["positive", "take", "slice", "reshape", "transpose", "broadcast"], lambda a, *_: a
    ),
    "place": lambda *parts: _keeps_sign(_hull(*parts)),
}
_ARGUMENTS_THAT_COUNT = {
    **dict.fromkeys(["exp", "sqrt", "square", "absolute", "softplus", "expit", "ndtr"], 0),
    **dict.fromkeys(["take", "segment_sum", "power"], 1),
}


class Ranges:
    """Bounds on expressions, given that each unknown lies in its support."""

    def __init__(self, unknowns: Mapping[str, Unknown]) -> None:
        self._unknowns = unknowns
        self._known: dict[Expr, Range] = {}
        for unknown in unknowns.values():
            support = unknown.support
            self._known[unknown.variable] = (self.of(support.lower)[0], self.of(support.upper)[1])

    def of(self, value: Operand) -> Range:
        """An interval that holds every element of `value`."""
        if not isinstance(value, Expr):
            return (value, value) if isinstance(value, float) else _extent(value)
        # Data can be long, so only the arguments of an operation with a rule are visited.
        pending = [value]
        while pending:
            node = pending[-1]
            args = node.args if node.op.name in _RULES and node not in self._known else ()
            args = args[: _ARGUMENTS_THAT_COUNT.get(node.op.name)]
            if waiting := [arg for arg in args if arg not in self._known]:
                pending += waiting
            elif pending.pop() not in self._known:
                self._known[node] = self._from_arguments(node)
        return self._known[value]

    def _from_arguments(self, node: Expr) -> Range:
        if node.op.name in _RULES:
            low, high = _RULES[node.op.name](*(self._known.get(arg, ANY) for arg in node.args))
            return (low, high) if low <= high else ANY
        return ANY if node.value is None else _extent(node.value)

    def proves(self, value: Expr, domain: Support) -> bool:
        """Whether `value` lies in the closure of `domain` whatever the unknowns are."""
        if domain.discrete:
            return False
        if domain.structure == "simplex":
            unknown = self._unknowns.get(value.name or "")
            return unknown is not None and unknown.support.structure == "simplex"
        if not (domain.has_lower or domain.has_upper):
            return True
        low, high = self.of(value)
        return bool(low >= domain.lower - 1e-300 and high <= domain.upper)


def _extent(values: Operand) -> Range:
    if not isinstance(values, np.ndarray | np.generic) or not values.size:
        return ANY
    return float(values.min()), float(values.max())
