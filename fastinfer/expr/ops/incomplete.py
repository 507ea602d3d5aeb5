"""Logarithms of the regularised incomplete gamma and beta functions, and their derivatives.

Each is the log L of a probability under a density p. In the limit x, L' = ±exp(log p - L), which
gives every derivative that involves x. Those in the shapes alone have kernels, up to the second.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from fastinfer.errors import UnsupportedError
from fastinfer.expr.node import OPS, Expr
from fastinfer.expr.ops import elementwise as ew


def _gamma_log_density(shapes: str, a: Expr, x: Expr) -> Expr:
    """Log p, differentiated once in each of the letters `shapes`."""
    if not shapes:
        return ew.strong_multiply(a - 1, ew.log(x)) - x - ew.gammaln(a)
    return ew.log(x) - ew.polygamma(0.0, a) if shapes == "a" else -ew.polygamma(1.0, a)


def _beta_log_density(shapes: str, a: Expr, b: Expr, x: Expr) -> Expr:
    """Log p, differentiated once in each of the letters `shapes`."""
    logs = {"a": ew.log(x), "b": ew.log1p(-x)}
    if not shapes:
        kernel = ew.strong_multiply(a - 1, logs["a"]) + ew.strong_multiply(b - 1, logs["b"])
        return kernel + (ew.gammaln(a + b) - ew.gammaln(a) - ew.gammaln(b))
    order = len(shapes) - 1.0
    result = ew.polygamma(order, a + b)
    if shapes != "ab":
        result = result - ew.polygamma(order, a if shapes[0] == "a" else b)
    return result + logs[shapes] if len(shapes) == 1 else result


class _Family:
    """One function with its shape derivatives, which are operations named like log_betainc_ab."""

    def __init__(self, name: str, letters: str, log_density: Callable[..., Expr], sign: float):
        self.name, self.log_density, self.sign = name, log_density, sign
        for order in range(3):
            for shapes in map("".join, itertools.combinations_with_replacement(letters, order)):
                in_shapes = [functools.partial(self._in_shape, shapes + new) for new in letters]
                in_limit = functools.partial(self._in_limit, shapes)
                ew.Elementwise(self._name(shapes), *in_shapes, in_limit, steep=True)

    def _name(self, shapes: str) -> str:
        return f"{self.name}_{''.join(sorted(shapes))}".rstrip("_")

    def derivative(self, shapes: str, *args: Any) -> Expr:
        if len(shapes) > 2:
            raise UnsupportedError(
                f"This needs a third derivative of {self.name.removeprefix('log_')} (a "
                "distribution function) in its shape, and only two are available. Use a method "
                "that needs fewer, such as fi.mle, fi.importance or fi.sample."
            )
        return OPS[self._name(shapes)](*args)

    def _in_shape(self, shapes: str, _: Expr, *args: Expr) -> Expr:
        return self.derivative(shapes, *args)

    def _in_limit(self, shapes: str, _: Expr, *args: Expr) -> Expr:
        def log_slope(shapes: str) -> Expr:
            return self.log_density(shapes, *args) - self.derivative(shapes, *args)

        slope = self.sign * ew.exp(log_slope(""))
        if len(shapes) == 2:
            factor = log_slope(shapes[0]) * log_slope(shapes[1]) + log_slope(shapes)
            return ew.strong_multiply(slope, factor)
        return ew.strong_multiply(slope, log_slope(shapes)) if shapes else slope


log_gammainc, log_gammaincc, log_betainc = (
    functools.partial(family.derivative, "")
    for family in (
        _Family("log_gammainc", "a", _gamma_log_density, 1.0),
        _Family("log_gammaincc", "a", _gamma_log_density, -1.0),
        _Family("log_betainc", "ab", _beta_log_density, 1.0),
    )
)
