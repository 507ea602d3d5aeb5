"""Values that the formula as written would lose, and NaN that must not leak."""

import mpmath
import numpy as np
import pytest
import scipy.special as sp

import fastinfer as fi
from fastinfer import expr


def derivatives(function, at):
    """A scalar function's value and first two derivatives, the second in both modes."""
    x = expr.variable("x", (1,))
    (value,) = expr.simplify([function(x[0])])
    (first,) = expr.gradient(value, [x])
    outputs = [value, first[0], expr.jacobian(first, x)[0, 0], expr.gradient(first[0], [x])[0][0]]
    return np.array(expr.Function([x], outputs)([at]))


@pytest.mark.parametrize(
    ("function", "at", "value", "slope"),
    [
        (lambda x: np.log(sp.expit(x)), -800, -800, 1),
        (lambda x: np.log(1 / (1 + np.exp(-x))), -800, -800, 1),
        (lambda x: np.log(1 - np.exp(x) / (1 + np.exp(x))), 800, -800, -1),
        (lambda x: np.log1p(-sp.expit(x)), 800, -800, -1),
        (lambda x: np.log(1 + np.exp(x)), 800, 800, 1),
        (lambda x: np.log(1 + np.exp(x)), -50, np.exp(-50), np.exp(-50)),
        (lambda x: np.log(2 * np.exp(x)), 800, 800 + np.log(2), 1),
        (lambda x: np.log(1 - np.exp(x)), -1e-20, np.log(1e-20), -1e20),
        (lambda x: np.log(1 - sp.ndtr(x)), 50, sp.log_ndtr(-50), -50.01998403190564),
        (lambda x: np.log(fi.math.softmax(np.stack([x, 0]))[0]), -800, -800, 1),
        (lambda x: np.log(np.stack([sp.expit(x), 1 - sp.expit(x)]))[1], 800, -800, -1),
        (lambda x: np.logaddexp(x, -np.inf), 2, 2, 1),
        (lambda x: fi.math.logsumexp(np.stack([x, -np.inf, x])), 900, 900 + np.log(2), 1),
        (lambda x: np.floor(x / 49), 49, 1, 0),
        (lambda x: np.floor(2**x) + (10**x == 1e7), 7, 129, 0),
        (lambda x: x % 0.1 + x // 0.1, 1.3, 1.3 % 0.1 + 1.3 // 0.1, 1),
        (lambda x: np.hypot(3e200, x), 4e200, 5e200, 0.8),
    ],
)
def test_links_are_fused(function, at, value, slope):
    result = derivatives(function, at)
    np.testing.assert_allclose(result[:2], [value, slope], rtol=1e-12)
    assert np.isfinite(result).all()


@pytest.mark.parametrize(
    "untaken",
    [np.sqrt, np.log, lambda x: 1 / (x + 2), lambda x: np.exp(-900 * x), lambda x: x * x**1.5],
)
def test_the_branch_not_taken_leaves_no_nan(untaken):
    result = derivatives(lambda x: np.where(x > 0, untaken(x), x**3), -2.0)
    np.testing.assert_array_equal(result, [-8, 12, -12, -12])


def test_long_rows_hide_the_branch_not_taken_too():
    y = np.linspace(-1, 1, 3001) + 1e-4
    result = derivatives(lambda x: np.sum(np.where(y > 0, np.sqrt(x * y), 0)), 4.0)
    total = np.sqrt(y[y > 0]).sum()
    np.testing.assert_allclose(result, np.array([2, 1 / 4, -1 / 32, -1 / 32]) * total)


def test_zero_times_log_zero_is_zero():
    result = derivatives(lambda x: np.sum(sp.xlogy([0, 2], x * np.array([0, 1]))), 1.0)
    np.testing.assert_array_equal(result, [0, 2, -2, -2])


def test_a_sum_of_squares_keeps_its_digits_far_from_zero():
    y = 1e9 + np.arange(-500, 501) / 64
    assert derivatives(lambda x: np.sum((y - x) ** 2), 1e9)[0] == pytest.approx(
        np.sum((y - 1e9) ** 2), 1e-6
    )


def test_a_sum_of_tiny_softplus_terms_keeps_its_digits():
    y = np.linspace(60, 70, 5000)
    value = derivatives(lambda x: np.sum(fi.math.softplus(x - y)), 0.0)[0]
    assert value == pytest.approx(np.exp(-y).sum(), rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("a", "x"),
    [(1e-3, 0.2), (1e-3, 0.9), (0.5, 1e-9), (3, 3.9), (3, 2000), (40, 0.1), (1e4, 1.01e4)],
)
@pytest.mark.parametrize("upper", [False, True])
def test_incomplete_gamma_and_its_shape_derivatives(a, x, upper):
    def exact(shape):
        return mpmath.log(
            mpmath.gammainc(shape, *((x, mpmath.inf) if upper else (0, x)), regularized=True)
        )

    function = fi.math.log_gammaincc if upper else fi.math.log_gammainc
    with mpmath.workdps(50):
        expected = [float(term) for term in mpmath.diffs(exact, a, 2)]
    np.testing.assert_allclose(derivatives(lambda s: function(s, x), a)[:3], expected, 1e-9, 1e-45)


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [
        (0.01, 0.5, 0.3),
        (2, 3, 0.4),
        (2, 3, 0.999999),
        (500, 0.5, 0.2),
        (1e3, 0.5, 0.999),
        (300, 400, 0.43),
    ],
)
def test_incomplete_beta_and_its_shape_derivatives(a, b, x):
    def exact(t):
        return mpmath.log(mpmath.betainc(a * t, b * t**2, 0, x, regularized=True))

    with mpmath.workdps(50):
        expected = [float(term) for term in mpmath.diffs(exact, 1, 2)]
    actual = derivatives(lambda t: fi.math.log_betainc(a * t, b * t**2, x), 1.0)
    np.testing.assert_allclose(actual[:3], expected, 1e-9)


def test_a_third_derivative_in_a_shape_is_refused_by_name():
    a = expr.variable("a")
    second = expr.gradient(expr.gradient(sp.gammainc(a, 2.0), [a])[0], [a])[0]
    with pytest.raises(fi.UnsupportedError, match="third derivative of gammainc"):
        expr.gradient(second, [a])
