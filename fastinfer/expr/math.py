"""Functions that work on numbers and on expressions alike.

Most of `scipy.special` works on expressions directly. This module has what cannot, because scipy
does not hand it over, and a few stable forms that scipy lacks.
"""

from collections.abc import Callable
from typing import Any

from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import MEANINGS, Expr, as_expr

__all__ = [
    "betainc", "betaln", "digamma", "erf", "erfc", "erfcx", "expit", "gammainc", "gammaincc",
    "gammaln", "log1mexp", "log_betainc", "log_expit", "log_gammainc", "log_gammaincc", "log_ndtr",
    "log_rising", "log_softmax", "logdet", "logit", "logsumexp", "ndtr", "ndtri", "polygamma",
    "segment_sum", "softmax", "softplus", "solve_triangular", "stop_gradient", "xlog1py", "xlogy",
]  # fmt: skip


def _apply(name: str, operands: tuple[Any, ...], *options: Any, **keywords: Any) -> Any:
    """The expression if any operand is or holds one, and otherwise its value."""
    args = [as_expr(operand) for operand in operands]
    result = MEANINGS[name](*args, *options, **keywords)
    if any(type(old) is Expr or new.args for old, new in zip(operands, args, strict=True)):
        return result
    return evaluate([result])[0].copy()[()]


def _elementwise(name: str, meaning: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        return _apply(name, operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = meaning
    return function


softplus = _elementwise("softplus", "softplus(x): log(1 + exp(x)).")
expit = _elementwise("expit", "expit(x): the logistic function, 1 / (1 + exp(-x)).")
log_expit = _elementwise("log_expit", "log_expit(x): log(expit(x)).")
logit = _elementwise("logit", "logit(p): log(p / (1 - p)).")
log1mexp = _elementwise("log1mexp", "log1mexp(x): log(1 - exp(x)), for x <= 0.")
xlogy = _elementwise("xlogy", "xlogy(x, y): x log(y), and 0 where x is 0.")
xlog1py = _elementwise("xlog1py", "xlog1py(x, y): x log(1 + y), and 0 where x is 0.")
gammaln = _elementwise("gammaln", "gammaln(x): log |Gamma(x)|.")
log_rising = _elementwise("log_rising", "log_rising(a, n): gammaln(a + n) - gammaln(a).")
betaln = _elementwise("betaln", "betaln(a, b): the log of the beta function, for a, b > 0.")
digamma = _elementwise("digamma", "digamma(x): the derivative of gammaln.")
erf = _elementwise("erf", "erf(x): the error function.")
erfc = _elementwise("erfc", "erfc(x): 1 - erf(x).")
erfcx = _elementwise("erfcx", "erfcx(x): exp(x^2) erfc(x).")
ndtr = _elementwise("ndtr", "ndtr(x): the standard normal distribution function.")
log_ndtr = _elementwise("log_ndtr", "log_ndtr(x): log(ndtr(x)).")
ndtri = _elementwise("ndtri", "ndtri(p): the inverse of ndtr.")
gammainc = _elementwise("gammainc", "gammainc(a, x): the regularised lower incomplete gamma.")
gammaincc = _elementwise("gammaincc", "gammaincc(a, x): 1 - gammainc(a, x).")
betainc = _elementwise("betainc", "betainc(a, b, x): the regularised incomplete beta function.")
log_gammainc = _elementwise("log_gammainc", "log_gammainc(a, x): log(gammainc(a, x)).")
log_gammaincc = _elementwise("log_gammaincc", "log_gammaincc(a, x): log(gammaincc(a, x)).")
log_betainc = _elementwise("log_betainc", "log_betainc(a, b, x): log(betainc(a, b, x)).")
stop_gradient = _elementwise("stop_gradient", "stop_gradient(x): x, with derivatives of zero.")


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """log(sum(exp(a))) over an axis, or over all, without overflow.

    Examples
    --------
    >>> print(logsumexp([1000.0, 1000.0]).round(4))
    1000.6931
    """
    return _apply("logsumexp", (a,), axis, keepdims=keepdims)


def softmax(x: Any, axis: Any = None) -> Any:
    """exp(x), normalised to sum to 1 over an axis or, as in scipy, over all.

    Examples
    --------
    >>> softmax([[0.0, 0.0], [5.0, 5.0]], axis=-1)
    array([[0.5, 0.5],
           [0.5, 0.5]])
    """
    return _apply("softmax", (x,), axis)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """The logarithm of `softmax`."""
    return _apply("log_softmax", (x,), axis)


def polygamma(n: int, x: Any) -> Any:
    """The derivative of order `n` of the digamma function.

    Examples
    --------
    >>> print(polygamma(1, 1.0).round(6))
    1.644934
    """
    result = MEANINGS["polygamma"](n, x)
    return result if isinstance(x, Expr) else evaluate([result])[0][()]


def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: bool = False) -> Any:
    """Solve ``a @ x = b`` for a triangular `a`, with the arguments of scipy's function.

    Examples
    --------
    >>> solve_triangular([[2.0, 0.0], [1.0, 1.0]], [2.0, 4.0], lower=True)
    array([1., 3.])
    """
    return _apply("solve_triangular", (a, b), trans, lower)


def logdet(a: Any) -> Any:
    """The log of a matrix's determinant; NaN where that is negative."""
    return _apply("logdet", (a,))


def segment_sum(values: Any, index: Any, count: int) -> Any:
    """The sum of the rows of `values` in each of `count` groups, numbered by `index`.

    Examples
    --------
    >>> segment_sum([1.0, 2.0, 4.0], [1, 0, 1], 3)
    array([2., 5., 0.])
    """
    return _apply("segment_sum", (values, index), count)
