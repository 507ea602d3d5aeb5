"""The engine's elementwise opcodes, from numpy, scipy and their defining integrals."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer.arguments import Array


def named(name: str) -> Callable[..., Any]:
    """The function of one opcode."""
    if name in _FORMULAS:
        return _FORMULAS[name]
    if name.startswith(("log_gammainc", "log_betainc")):
        family, _, shapes = name.removeprefix("log_").partition("_")
        return np.vectorize(functools.partial(_incomplete, family, shapes), otypes=[np.float64])
    function: Callable[..., Any] = getattr(np, name, None) or getattr(_special(), name)
    return function


def _special() -> Any:
    import scipy.special

    return scipy.special


def _log1mexp(x: Array) -> Array:
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "multiply_add": lambda a, b, c: a * b + c,
    "multiply_subtract": lambda a, b, c: a * b - c,
    "subtract_product": lambda a, b, c: c - a * b,
    "strong_multiply": lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    "gap": lambda a, b: np.where(a == b, 0.0, a - b),
    "decay": lambda x: np.exp(-np.abs(x)),
    "expit_from_decay": lambda x, decay: np.where(x >= 0, 1.0, decay) / (1 + decay),
    "log1mexp": _log1mexp,
    "polygamma": lambda order, x: _special().polygamma(np.asarray(order).astype(int), x),
}


def _incomplete(family: str, shapes: str, *args: float) -> float:
    """The log of a tail probability or, for `shapes` such as "ab", one of its derivatives.

    With the log density written as a·u(t) + b·v(t) - log Z(a, b), the derivatives are the cumulants
    of u and v in the tail, less those over the whole range.
    """
    special = _special()
    *parameters, x = args
    a, b, top = parameters[0], parameters[-1], 1.0 if family == "betainc" else math.inf
    if not (0 < a < math.inf and 0 < b < math.inf and 0 <= x <= top):
        return math.nan
    if x in (0, top):
        empty = (x == 0) != (family == "gammaincc")
        return -math.inf if empty and not shapes else 0.0
    probability = getattr(special, family)(*args)
    if not shapes and probability > 1e-300:
        opposite = {"gammainc": "gammaincc", "gammaincc": "gammainc", "betainc": "betaincc"}[family]
        return (
            math.log(probability)
            if probability < 0.5
            else math.log1p(-getattr(special, opposite)(*args))
        )

    # The trapezoid rule, after t = exp(s) or expit(s) and a double-exponential map of s.
    steps = np.arange(-5.0, 4.0, 1 / 512)
    distances = np.exp(np.pi / 2 * np.sinh(steps))
    log_widths = np.log(distances * np.pi / 2 * np.cosh(steps) / 512)
    if family == "betainc":
        s = special.logit(x) - distances
        statistics = {"a": special.log_expit(s), "b": special.log_expit(-s)}
        log_terms = a * statistics["a"] + b * statistics["b"] - special.betaln(a, b) + log_widths
    else:
        s = math.log(x) + (distances if family == "gammaincc" else -distances)
        statistics = {"a": s}
        log_terms = a * s - np.exp(s) - special.gammaln(a) + log_widths
    if not shapes:
        return float(special.logsumexp(log_terms))
    weights = special.softmax(log_terms)
    first, last = statistics[shapes[0]], statistics[shapes[-1]]
    in_tail = weights @ first
    if len(shapes) == 2:
        in_tail = weights @ ((first - in_tail) * (last - weights @ last))
    overall = special.polygamma(len(shapes) - 1, a if shapes[0] == "a" else b) * (shapes != "ab")
    if family == "betainc":
        overall -= special.polygamma(len(shapes) - 1, a + b)
    return float(in_tail - overall)
