"""Finite results that hide an infinite or NaN row must have finite, right derivatives."""

import numpy as np
import pytest
import scipy.special as sp

import fastinfer as fi
from fastinfer import expr

AT = np.array([0.8, 0.6, 1.3])
SITES = np.array([[0.0, 1.0], [1.0, 2.0], [3.0, 1.0]])


def path(step, start, rows):
    """`fi.scan`'s carries, or a plain loop's for numbers."""
    if isinstance(start, expr.Expr):
        return fi.scan(lambda carry, row: (step(carry, row),) * 2, start, rows)[1]
    return np.array([start := step(start, row) for row in rows])


def groups(d):
    return np.arange(len(d)) % 3


# The first dose `d` is 0, and the first of the signed values `s` is negative.
CURVES = {
    "hill": lambda x, d, s: x[2] * (d / x[0]) ** x[1] / (1 + (d / x[0]) ** x[1]),
    "inverse hill": lambda x, d, s: x[2] / (1 + (x[0] / d) ** x[1]),
    "log-logistic": lambda x, d, s: x[2] / (1 + np.exp(x[1] * (np.log(d) - np.log(x[0])))),
    "probit": lambda x, d, s: x[2] * sp.ndtr((np.log(d) - x[0]) / x[1]),
    "weibull": lambda x, d, s: np.exp(-((d / np.exp(x[groups(d)])) ** x[1])),
    "roots": lambda x, d, s: np.sqrt(x[0] * d) + (x[1] * d) ** 1.5 + np.hypot(x[0] * d, x[2] * d),
    "gamma curve": lambda x, d, s: sp.gammainc(x[1], x[0] * d),
    "distances": lambda x, d, s: np.linalg.norm((SITES[:, None] - SITES) / x[:2], axis=-1),
    "floor": lambda x, d, s: x[1] * np.maximum(np.log(x[0] * d), -5),
    "mixture": lambda x, d, s: fi.math.logsumexp(np.stack([np.log(x[0] * d), x[1] * d]), 0),
    "mask": lambda x, d, s: (x[1] * np.log(x[0] * s))[s > 0],
    "slice": lambda x, d, s: (x[1] * np.log(x[0] * s))[1:],
    "gather": lambda x, d, s: np.where(groups(d) != 1, np.log(x - 0.7)[groups(d)] * d, 0),
    "product": lambda x, d, s: np.where(s > 0, np.log(s[:, None] * x) @ x, 0),
    "product with data": lambda x, d, s: np.where(d > 0, np.log(np.outer(d, AT)) @ x, 0),
    "where in a scan": lambda x, d, s: path(
        lambda c, row: np.where(row > 0, np.sqrt(row * x[0]) + c / 2, c), x[1], s
    ),
    "scan in a where": lambda x, d, s: np.where(
        s[::-1] > 0, path(lambda c, row: np.sqrt(row * x[0] * c), x[1], s[::-1]), 0
    ),
}


def differences(function, at, step=1e-4):
    return np.array([function(at + h) - function(at - h) for h in step * np.eye(3)]) / (2 * step)


@pytest.mark.parametrize("rows", [5, 40])
@pytest.mark.parametrize("name", CURVES)
@np.errstate(all="ignore")
def test_derivatives_agree_with_differences(name, rows):
    positive = np.linspace(0.5, 2, rows - 1)

    def loss(x):
        return np.mean(
            (CURVES[name](x, np.append(0, positive), np.append(-1, positive)) - 0.3) ** 2
        )

    x = expr.variable("x", (3,))
    value, gradient = expr.Function([x], [loss(x)]).derive(expr.with_gradient)(AT)
    (hessian,) = expr.Function([x], [expr.hessian(loss(x), x)])(AT)
    assert value == pytest.approx(loss(AT))
    np.testing.assert_allclose(gradient, differences(loss, AT), 1e-5, 1e-7, equal_nan=False)
    expected = differences(lambda at: differences(loss, at), AT)
    np.testing.assert_allclose(hessian, expected, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.parametrize("factor", [np.linalg.cholesky, np.linalg.inv])
def test_a_matrix_that_cannot_be_factored_is_hidden(factor):
    x = expr.variable("x", (3,))
    value = np.where(x[0] > 1, factor((x[0] - 0.8) * np.ones((2, 2))).sum(), x[1] ** 2)
    gradient, hessian = expr.Function([x], [*expr.gradient(value, [x]), expr.hessian(value, x)])(AT)
    np.testing.assert_array_equal(gradient, [0, 1.2, 0])
    np.testing.assert_array_equal(hessian, np.diag([0, 2, 0]))


def test_a_plan_for_finite_data_is_not_reused_for_infinite_data():
    x, plans = expr.variable("x", (1,)), expr.PlanCache()
    for logs, slope in [([0.0, 1.0], np.e), ([-np.inf, 1.0], np.e)]:
        function = expr.Function([x], [np.exp(x * expr.data("logs", logs)).sum()], plans)
        assert function.derive(expr.with_gradient)([1.0])[1] == pytest.approx([slope])
