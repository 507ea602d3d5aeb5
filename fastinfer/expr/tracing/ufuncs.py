"""The ufuncs of numpy and scipy.special that are not primitives themselves."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer.errors import InputError, TraceError
from fastinfer.expr.node import MEANINGS, OPS, Expr, as_expr
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.incomplete import log_betainc, log_gammainc, log_gammaincc
from fastinfer.expr.recipe import remembered
from fastinfer.expr.tracing.dispatch import means

_HIGHEST_POLYGAMMA = 20
_LARGEST = float(np.finfo(float).max)
_ROOT_2 = math.sqrt(2)
_STIRLING_FROM = 200.0


def _log_rising(a: Expr, n: Expr) -> Expr:
    """gammaln(a + n) - gammaln(a), by Stirling's series where the difference would cancel."""

    def remainder(x: Expr) -> Expr:
        return (1 / 12 - (1 / 360) / ew.square(x)) / x

    stirling = (a - 0.5) * ew.log1p(n / a) + n * (ew.log(a + n) - 1)
    stirling = stirling + (remainder(a + n) - remainder(a))
    large = ew.minimum(a, a + n) > _STIRLING_FROM
    return ew.where(large, stirling, ew.gammaln(a + n) - ew.gammaln(a))


def _betaln(a: Expr, b: Expr) -> Expr:
    smaller, larger = ew.where(a < b, a, b), ew.where(a < b, b, a)
    return ew.gammaln(smaller) - _log_rising(larger, smaller)


def _gamma_sign(x: Expr) -> Expr:
    return ew.where((x < 0) & (ew.floor(x) % 2 == 1), -1.0, 1.0)


def _gamma(x: Expr) -> Expr:
    return _gamma_sign(x) * ew.exp(ew.gammaln(x))


def _beta(a: Expr, b: Expr) -> Expr:
    return _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * ew.exp(_betaln(a, b))


def _student_cdf(df: Expr, t: Expr) -> Expr:
    tail = 0.5 * ew.exp(log_betainc(df / 2, 0.5, df / (df + ew.square(t))))
    # The tail's formula has no derivative at 0, and loses digits near it.
    density_at_0 = ew.exp(-_betaln(df / 2, as_expr(0.5))) / ew.sqrt(df)
    centre = 0.5 + density_at_0 * t * (1 - (df + 1) / (6 * df) * ew.square(t))
    near_centre = ew.square(t) < 1e-6 * ew.minimum(df, 1.0)
    return ew.where(near_centre, centre, ew.where(t < 0, tail, 1 - tail))


def _exprel(x: Expr) -> Expr:
    series = as_expr(1.0)
    for order in range(14, 1, -1):
        series = 1 + series * x / order
    return ew.where(abs(x) < 0.25, series, ew.expm1(x) / x)


def _erfinv(x: Expr) -> Expr:
    sign = ew.where(x < 0, -1.0, 1.0)
    rough = -sign * ew.ndtri((1 - sign * x) / 2) / _ROOT_2
    # 1 - x rounds a small x away, and a Newton step restores it.
    refined = rough - (ew.erf(rough) - x) * ew.exp(ew.square(rough)) * (math.sqrt(math.pi) / 2)
    return ew.where(abs(x) < 0.5, refined, rough)


def _pochhammer(a: Expr, n: Expr) -> Expr:
    return ew.where(ew.minimum(a, a + n) > 0, ew.exp(_log_rising(a, n)), _gamma(a + n) / _gamma(a))


def _xlogy(x: Expr, y: Expr) -> Expr:
    return ew.strong_multiply(x, ew.log(y))


def _remainder(a: Expr, b: Expr) -> Expr:
    """With the sign of `b`, as in Python."""
    rest = ew.fmod(a, b)
    return ew.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _huber(delta: Expr, r: Expr) -> Expr:
    return ew.where(abs(r) <= delta, 0.5 * ew.square(r), delta * (abs(r) - 0.5 * delta))


def _relative_entropy(x: Expr, y: Expr) -> Expr:
    return ew.where((x < 0) | (y < 0), math.inf, _xlogy(x, x / y))


def _inverse_boxcox(y: Expr, power: Expr) -> Expr:
    z = power * y
    series = as_expr(0.0)  # Of log1p(z) / z, which has no derivatives at 0 as written.
    for order in range(12, 0, -1):
        series = 1 / order - z * series
    return ew.exp(ew.where(abs(z) < 0.03, y * series, ew.log1p(z) / power))


def _sinc(x: Expr) -> Expr:
    angle, series = math.pi * x, as_expr(1.0)
    for order in range(12, 0, -2):
        series = 1 - series * ew.square(angle) / (order * (order + 1))
    return ew.where(abs(angle) < 0.25, series, ew.sin(angle) / angle)


def _trunc(x: Expr) -> Expr:
    return ew.sign(x) * ew.floor(abs(x))


_COMPOSITES: dict[str, Callable[..., Expr]] = {
    "greater": lambda a, b: ew.less(b, a),
    "greater_equal": lambda a, b: ew.less_equal(b, a),
    "logical_xor bitwise_xor": lambda a, b: ew.not_equal(~a, ~b),
    "bitwise_and": ew.logical_and,
    "bitwise_or": ew.logical_or,
    "invert": ew.logical_not,
    "fabs": ew.absolute,
    "conjugate copy real": ew.positive,
    "float_power": ew.power,
    "fmax": lambda a, b: ew.where((a < b) | (a != a), b, a),
    "fmin": lambda a, b: ew.where((b < a) | (a != a), b, a),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "floor_divide": lambda a, b: ew.rint((a - _remainder(a, b)) / b),
    "remainder": _remainder,
    "trunc fix": _trunc,
    "sinc": _sinc,
    "copysign": lambda a, b: ew.where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
    "heaviside": lambda x, at_0: ew.where(x == 0, at_0, x > 0),
    "cbrt": lambda x: ew.sign(x) * abs(x) ** (1 / 3),
    "exp2": lambda x: 2.0**x,
    "exp10": lambda x: 10.0**x,
    "log2": lambda x: ew.log(x) / math.log(2),
    "log10": lambda x: ew.log(x) / math.log(10),
    "logaddexp2": lambda a, b: ew.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "deg2rad radians": lambda x: x * (math.pi / 180),
    "rad2deg degrees": lambda x: x * (180 / math.pi),
    "log_expit": lambda x: -ew.softplus(-x),
    "logit": lambda p: ew.log(p) - ew.log1p(-p),
    "xlogy": _xlogy,
    "xlog1py": lambda x, y: ew.strong_multiply(x, ew.log1p(y)),
    "entr": lambda x: ew.where(x < 0, -math.inf, -_xlogy(x, x)),
    "rel_entr": _relative_entropy,
    "kl_div": lambda x, y: _relative_entropy(x, y) - x + y,
    "huber": _huber,
    "pseudo_huber": lambda delta, r: ew.square(r) / (1 + ew.sqrt(1 + ew.square(r / delta))),
    "inv_boxcox": _inverse_boxcox,
    "gammasgn": _gamma_sign,
    "exprel": _exprel,
    "boxcox": lambda x, power: ew.log(x) * _exprel(power * ew.log(x)),
    "boxcox1p": lambda x, power: ew.log1p(x) * _exprel(power * ew.log1p(x)),
    "erfinv": _erfinv,
    "erfcinv": lambda x: -ew.ndtri(x / 2) / _ROOT_2,
    "gamma": _gamma,
    "rgamma": lambda x: 1 / _gamma(x),
    "loggamma": lambda x: ew.gammaln(x) + ew.log(ew.sign(x) + (x == 0)),
    "psi digamma": lambda x: ew.polygamma(0.0, x),
    "log_rising": _log_rising,
    "poch": _pochhammer,
    "betaln": _betaln,
    "beta": _beta,
    "binom": lambda n, k: 1 / ((n + 1) * _beta(n - k + 1, k + 1)),
    "log_gammainc": log_gammainc,
    "log_gammaincc": log_gammaincc,
    "log_betainc": log_betainc,
    "gammainc": lambda a, x: ew.exp(log_gammainc(a, x)),
    "gammaincc": lambda a, x: ew.exp(log_gammaincc(a, x)),
    "betainc": lambda a, b, x: ew.exp(log_betainc(a, b, x)),
    "betaincc": lambda a, b, x: ew.exp(log_betainc(b, a, 1 - x)),
    "chdtr": lambda df, x: ew.exp(log_gammainc(df / 2, x / 2)),
    "chdtrc": lambda df, x: ew.exp(log_gammaincc(df / 2, x / 2)),
    "gdtr": lambda rate, a, x: ew.exp(log_gammainc(a, rate * x)),
    "gdtrc": lambda rate, a, x: ew.exp(log_gammaincc(a, rate * x)),
    "pdtr": lambda k, mean: ew.exp(log_gammaincc(ew.floor(k) + 1, mean)),
    "pdtrc": lambda k, mean: ew.exp(log_gammainc(ew.floor(k) + 1, mean)),
    "stdtr": _student_cdf,
    "i0e": lambda x: ew.ive(0.0, x),
    "i1e": lambda x: ew.ive(1.0, x),
    "i0": lambda x: ew.ive(0.0, x) * ew.exp(abs(x)),
    "i1": lambda x: ew.ive(1.0, x) * ew.exp(abs(x)),
}


def _on_expressions(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *operands: function(*map(as_expr, operands))


MEANINGS.update({name: op for name, op in OPS.items() if isinstance(op, ew.Elementwise)})
del MEANINGS["ive"]  # scipy's takes any order, and ours only whole ones.
for _names, _function in _COMPOSITES.items():
    means(*_names.split())(_on_expressions(_function))


@means("polygamma")
def polygamma(order: int, x: Any) -> Expr:
    """The derivative of this order of the digamma function."""
    if np.ndim(order) or order not in range(_HIGHEST_POLYGAMMA + 1):
        raise InputError(
            f"polygamma: the order must be a whole number up to {_HIGHEST_POLYGAMMA}, not {order}."
        )
    return ew.polygamma(float(order), x)


@means("where")
def where(condition: Any, chosen: Any, otherwise: Any, /) -> Expr:
    """Select elementwise. Neither the value nor its derivatives see the other branch."""
    return ew.where(condition, chosen, otherwise)


@means("select", unless_data=True)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Expr:
    """The choice of the first condition that holds."""
    if len(condlist) != len(choicelist):
        raise InputError("select needs as many choices as conditions.")
    result = as_expr(default)
    for position in reversed(range(len(condlist))):
        result = ew.where(condlist[position], choicelist[position], result)
    return result


@means("nan_to_num", unless_data=True)
def nan_to_num(x: Expr, *, nan: Any = 0.0, posinf: Any = _LARGEST, neginf: Any = -_LARGEST) -> Expr:
    """Replace what is not finite."""
    return select([x != x, x == math.inf, x == -math.inf], [nan, posinf, neginf], x)


@means("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Expr:
    """Limit values to a range, with either of numpy's spellings of its ends."""
    result = as_expr(a)
    lower, upper = min if a_min is None else a_min, max if a_max is None else a_max
    result = result if lower is None else ew.maximum(result, lower)
    return result if upper is None else ew.minimum(result, upper)


@means("round", "around")
def round_to(a: Expr, decimals: int = 0) -> Expr:
    """Round half to even."""
    return ew.rint(a * 10.0**decimals) / 10.0**decimals


@means("polyval")
@remembered
def polyval(p: Any, x: Any) -> Expr:
    """A polynomial with coefficients from the highest power down, by Horner's rule."""
    x = as_expr(x)
    result: Expr = MEANINGS["zeros_like"](x)
    for coefficient in as_expr(p):
        result = result * x + coefficient
    return result


@means("astype")
def astype(x: Expr, dtype: Any) -> Expr:
    """Convert as numpy would, though an expression always holds float64."""
    kind = np.dtype(dtype).kind
    if kind not in "biuf":
        raise TraceError(f"astype: an expression cannot have the type {np.dtype(dtype)}.")
    return x != 0 if kind == "b" else x * 1.0 if kind == "f" else _trunc(x)
