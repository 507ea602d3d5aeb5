"""The table of elementwise operations: a name, which is also the opcode, and the partials."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastinfer._kernels import engine
from fastinfer.expr.node import Expr, Op, Values, as_expr, broadcast_shape, constant
from fastinfer.expr.ops.shapes import reshape

# Takes the result and then the arguments. None stands for a derivative of zero.
Partial: TypeAlias = Callable[..., Any] | None


class Elementwise(Op):
    """A function of broadcast arguments: by default numpy's of that name, or else the kernel."""

    elementwise = True

    def __init__(
        self,
        name: str,
        *partials: Partial,
        meaning: Callable[..., Any] | None = None,
        steep: bool = False,
    ):
        super().__init__(name)
        self.partials, self.steep = partials, steep
        self.meaning = meaning or getattr(np, name, None) or functools.partial(_kernel, name)

    def __call__(self, *operands: Any, params: tuple[Any, ...] = ()) -> Expr:
        args = tuple([arg if type(arg) is Expr else as_expr(arg) for arg in operands])
        node = Expr(self, args, (), broadcast_shape(self.name, args))
        foldable = True
        for arg in args:
            if arg.number is None:
                foldable = False
                if arg.plates and arg.shape == node.shape:
                    node.plates = arg.plates
        if foldable:
            with np.errstate(all="ignore"):
                return constant(self.compute(node, *[arg.value for arg in args]))
        return node

    def compute(self, node: Expr, /, *values: Values) -> Any:
        floats = [np.asarray(value, dtype=np.float64) for value in values]
        return self.meaning(*floats)

    def partial(self, node: Expr, position: int) -> Expr | None:
        rule = self.partials[position]
        return None if rule is None else as_expr(rule(node, *node.args))

    def chain(self, partial: Expr, change: Expr, *, guarded: bool = False) -> Expr:
        """Pass a tangent or cotangent through a partial; a `guarded` zero survives NaN."""
        if partial.number == 1:
            return change
        is_finite = partial.number is not None and math.isfinite(partial.number)
        return (strong_multiply if guarded and not is_finite else multiply)(change, partial)

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        pairs = zip(args, batched, strict=True)
        return self(*[arg if is_batched else with_last_axis(arg) for arg, is_batched in pairs])


class Selection(Elementwise):
    """An operation that passes one argument on. Its partials are conditions, not factors."""

    def chain(self, partial: Expr, change: Expr, *, guarded: bool = False) -> Expr:
        return where(partial, change, 0.0)

    def masks(self, node: Expr, /) -> bool:
        return self is where


class _StrongMultiply(Elementwise):
    """A product that is zero where either factor is, whatever the other."""

    def chain(self, partial: Expr, change: Expr, *, guarded: bool = False) -> Expr:
        return self(change, partial)

    def masks(self, node: Expr, /) -> bool:
        return True


def with_last_axis(x: Expr) -> Expr:
    """`x`, ready to broadcast against an array with an extra last axis."""
    return reshape(x, (*x.shape, 1)) if x.shape else x


def _kernel(name: str, *values: Values) -> Values:
    return engine.elementwise(name, values)


def _one(*_: Expr) -> float:
    return 1.0


def _power_partial(_: Expr, base: Expr, exponent: Expr) -> Expr:
    lowered = power(base, exponent - 1)
    return exponent * lowered if exponent.number else strong_multiply(exponent, lowered)


def _normal_hazard(x: Expr) -> Expr:
    """pdf(x) / cdf(x), without the underflow of either."""
    tail = math.sqrt(2 / math.pi) / erfcx(minimum(x, 0.0) * -math.sqrt(0.5))
    return where(x < 0, tail, _normal_density(x) / ndtr(x))


def _normal_density(x: Expr) -> Expr:
    return exp(-0.5 * square(x)) / math.sqrt(2 * math.pi)


_ERF_SLOPE = 2 / math.sqrt(math.pi)

positive = Elementwise("positive", _one)
negative = Elementwise("negative", lambda y, x: -1.0)
add = Elementwise("add", _one, _one)
subtract = Elementwise("subtract", _one, lambda y, a, b: -1.0)
multiply = Elementwise("multiply", lambda y, a, b: b, lambda y, a, b: a)
strong_multiply = _StrongMultiply("strong_multiply", lambda y, a, b: b, lambda y, a, b: a)
divide = Elementwise("divide", lambda y, a, b: reciprocal(b), lambda y, a, b: -y * reciprocal(b))
reciprocal: Elementwise = Elementwise("reciprocal", lambda y, x: -square(y))
square: Elementwise = Elementwise("square", lambda y, x: 2 * x)
sqrt = Elementwise("sqrt", lambda y, x: 0.5 / y, steep=True)
power = Elementwise("power", _power_partial, lambda y, a, b: strong_multiply(y, log(a)), steep=True)
hypot = Elementwise("hypot", lambda y, a, b: a / y, lambda y, a, b: b / y, steep=True)
fmod: Elementwise = Elementwise("fmod", _one, lambda y, a, b: rint((y - a) / b))
absolute = Elementwise("absolute", lambda y, x: sign(x))

exp = Elementwise("exp", lambda y, x: y)
expm1 = Elementwise("expm1", lambda y, x: exp(x))
log: Elementwise = Elementwise("log", lambda y, x: reciprocal(x))
log1p = Elementwise("log1p", lambda y, x: reciprocal(1 + x))
log1mexp = Elementwise("log1mexp", lambda y, x: exp(x) / expm1(x))
softplus = Elementwise("softplus", lambda y, x: expit(x), meaning=lambda x: np.logaddexp(0.0, x))
expit: Elementwise = Elementwise(
    "expit",
    lambda y, x: y * expit(-x),
    meaning=lambda x: _kernel("expit_from_decay", x, _kernel("decay", x)),
)
# a - b, but zero between equal infinities.
gap = Elementwise("gap", _one, lambda y, a, b: -1.0)
logaddexp = Elementwise(
    "logaddexp", lambda y, a, b: expit(gap(a, b)), lambda y, a, b: expit(-gap(a, b))
)

sin = Elementwise("sin", lambda y, x: cos(x))
cos: Elementwise = Elementwise("cos", lambda y, x: -sin(x))
tan = Elementwise("tan", lambda y, x: 1 + square(y))
arcsin = Elementwise("arcsin", lambda y, x: 1 / sqrt((1 - x) * (1 + x)))
arccos = Elementwise("arccos", lambda y, x: -1 / sqrt((1 - x) * (1 + x)))
arctan = Elementwise("arctan", lambda y, x: 1 / (1 + square(x)))
arctan2 = Elementwise(
    "arctan2",
    lambda y, a, b: b / (square(a) + square(b)),
    lambda y, a, b: -a / (square(a) + square(b)),
)
sinh = Elementwise("sinh", lambda y, x: cosh(x))
cosh: Elementwise = Elementwise("cosh", lambda y, x: sinh(x))
tanh = Elementwise("tanh", lambda y, x: 4 * expit(2 * x) * expit(-2 * x))
arcsinh = Elementwise("arcsinh", lambda y, x: 1 / sqrt(square(x) + 1))
arccosh = Elementwise("arccosh", lambda y, x: 1 / sqrt((x - 1) * (x + 1)))
arctanh = Elementwise("arctanh", lambda y, x: 1 / ((1 - x) * (1 + x)))

erf = Elementwise("erf", lambda y, x: _ERF_SLOPE * exp(-square(x)))
erfc = Elementwise("erfc", lambda y, x: -_ERF_SLOPE * exp(-square(x)))
erfcx = Elementwise("erfcx", lambda y, x: 2 * x * y - _ERF_SLOPE)
ndtr = Elementwise("ndtr", lambda y, x: _normal_density(x))
log_ndtr = Elementwise("log_ndtr", lambda y, x: _normal_hazard(x))
ndtri = Elementwise("ndtri", lambda y, x: 1 / _normal_density(y))
gammaln = Elementwise("gammaln", lambda y, x: polygamma(0.0, x))
polygamma: Elementwise = Elementwise("polygamma", None, lambda y, order, x: polygamma(order + 1, x))
# exp(-|x|) I_n(x), the scaled modified Bessel function of whole order n.
ive: Elementwise = Elementwise(
    "ive", None, lambda y, n, x: 0.5 * (ive(absolute(n - 1), x) + ive(n + 1, x)) - sign(x) * y
)

where = Selection("where", None, lambda y, c, a, b: c, lambda y, c, a, b: logical_not(c))
maximum = Selection("maximum", lambda y, a, b: b <= a, lambda y, a, b: a < b)
minimum = Selection("minimum", lambda y, a, b: a <= b, lambda y, a, b: b < a)

stop_gradient = Elementwise("stop_gradient", None, meaning=np.positive)
sign: Elementwise = Elementwise("sign", None)
logical_not: Elementwise = Elementwise("logical_not", None)
rint: Elementwise = Elementwise("rint", None)
floor, ceil = Elementwise("floor", None), Elementwise("ceil", None)
less, less_equal, equal, not_equal, logical_and, logical_or = (
    Elementwise(name, None, None)
    for name in ("less", "less_equal", "equal", "not_equal", "logical_and", "logical_or")
)
