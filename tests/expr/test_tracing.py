import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special as sp

import fastinfer as fi
from fastinfer import expr

X = expr.variable("beta", (3,))
AT = np.array([1.0, 2.0, 3.0])


def value(output):
    return expr.Function([X], [output])(AT)[0]


def add_in_place():
    total = np.zeros(3)
    total += X


@pytest.mark.parametrize(
    ("attempt", "builtin", "advice"),
    [
        (lambda: 1 if X[0] > 0 else 2, TypeError, r"`if`.*'beta'.*np\.where"),
        (lambda: max(X[0], 0), TypeError, "np.maximum"),
        (lambda: math.exp(X[0]), TypeError, "np.exp"),
        (lambda: np.array([X[0], X[1]]), TypeError, "np.stack"),
        (lambda: np.eye(3).dot(X), TypeError, "X @ b"),
        (lambda: pd.DataFrame(np.eye(3)) @ X, TypeError, "to_numpy"),
        (lambda: sp.logsumexp(X), TypeError, "fi.math"),
        (lambda: np.unique(X), TypeError, r"np\.unique is not supported.*'beta'"),
        (lambda: np.linalg.eigvalsh(np.outer(X, X)), TypeError, r"np\.linalg\.eigvalsh"),
        (lambda: sp.jv(1, X), TypeError, "jv is not supported"),
        (lambda: np.max(X, initial=0), TypeError, r"np\.max.*initial"),
        (lambda: X[X > 0], TypeError, "np.where"),
        (add_in_place, TypeError, r"total = total \+ term"),
        (lambda: X.__setitem__(0, 1), TypeError, "in place"),
        (lambda: X + "a", TypeError, "real numbers"),
        (lambda: X[0.5], TypeError, "0.5"),
        (lambda: X + np.ones(4), ValueError, r"\(3,\) \('beta'\) and \(4,\)"),
        (lambda: np.ones((2, 4)) @ X, ValueError, "matrix product"),
        (lambda: X.reshape(2, -1), ValueError, "cannot take the shape"),
        (lambda: X.sum(axis=1), ValueError, "axis 1"),
        (lambda: X[3], IndexError, "index 3.*length 3"),
        (lambda: X[[0, 1, 3]], IndexError, r"row 2.*start at 0"),
        (lambda: X[np.array([0.5])], IndexError, "whole"),
        (lambda: X[0, 0], IndexError, "Too many"),
        (lambda: X["Oslo"], IndexError, "no labels"),
        (lambda: fi.scan(lambda c, x: c + x, 0.0, X), ValueError, r"\(carry, y\)"),
        (lambda: fi.scan(lambda c, x: (c[:2], x), X, X), ValueError, "carry"),
        (lambda: fi.scan(lambda c, x: (c, c), 0.0, (X, X[1:])), ValueError, "one length"),
        (lambda: expr.Function([], [X]), TypeError, "'beta' has no value"),
    ],
)
def test_what_cannot_be_traced_names_the_mend(attempt, builtin, advice):
    with pytest.raises(builtin, match=advice) as raised:
        attempt()
    assert isinstance(raised.value, fi.FastinferError)


@pytest.mark.parametrize(
    "column", [list, np.array, pd.Series, lambda v: pd.Series(v, dtype="Int64")]
)
def test_a_column_works_on_either_side(column):
    values = column([4, 5, 7])
    np.testing.assert_allclose(
        value((values - X) * (X / values) + (values > 2 * X)),
        (np.array([4, 5, 7]) - AT) * AT / [4, 5, 7] + 1,
    )
    np.testing.assert_array_equal(value(X[column([2, 0])]), [3, 1])


def test_a_polars_column_is_data():
    np.testing.assert_array_equal(
        value(X * pl.Series([1, 0, 2]) + X[pl.Series([2, 2, 2])]), [4, 3, 9]
    )
    np.testing.assert_array_equal(value(X[pl.Series([False, True, True])]), [2, 3])


def test_data_are_copied_on_entry():
    values = np.ones(3)
    outputs = values @ X + np.sum(X[values > 0] * values)
    values[:] = 0
    assert value(outputs) == 12


def test_any_numpy_function_works_on_data():
    y = expr.data("y", [5.0, 1.0, 2.0])
    output = X[0] * np.median(y) + np.sort(y)[0]
    assert value(output) == 3
    assert value(expr.substitute([output], {y: expr.data("y", [9, 7, 8, 6])})[0]) == 13.5
    totals = np.add.reduceat(y, np.array([0, 1]))
    np.testing.assert_array_equal(value(totals + np.bincount(np.array([1, 1, 0]), y)), [7, 9])


@pytest.mark.parametrize("length", [2, 40, 3000])
def test_data_of_another_length_flow_through_every_shape(length):
    def function(beta, y, group):
        _, path = fi.scan(lambda level, row: (beta[0] / 4 * level + row, level), y.mean(), y[::-1])
        table = np.stack([path, beta[group], np.zeros_like(y) + beta[1]], axis=1)
        return (table[1:] @ beta).std() + np.sum((y[y > 0] - beta[2]) ** 2) + table.ravel()[-1]

    rng = np.random.default_rng(length)
    y, group = expr.data("y", rng.normal(size=5)), expr.data("group", [0, 1, 2, 0, 1])
    new_y, new_group = rng.normal(size=length), rng.integers(0, 3, length)
    replaced = {y: expr.data("y", new_y), group: expr.data("group", new_group)}
    (output,) = expr.substitute([function(X, y, group)], replaced)
    assert value(output) == pytest.approx(function(AT, new_y, new_group), rel=1e-11)


@pytest.mark.parametrize(
    "function",
    [
        lambda beta, y: np.split(beta[0] * y, [2])[1],
        lambda beta, y: np.array_split(beta[0] * y, 2)[1],
        lambda beta, y: np.polyval(y, beta),
        lambda beta, y: np.linalg.matrix_power(np.outer(y, y) * beta[0], 0),
        lambda beta, y: np.convolve(np.pad(y * beta[1], 1), beta) + np.median(y * beta[0]),
        lambda beta, y: fi.math.logdet(np.diag(y * beta[1])) + sp.loggamma(y * beta[0]),
    ],
)
def test_a_model_follows_data_of_another_length(function):
    m, new = fi.Model(), np.linspace(0.1, 1, 9)
    m.factor("f", function(m.param("beta", shape=3), m.data("y", [0.5, 0.2, 0.7])))
    assert m.with_data(y=new).compile().logp(AT) == pytest.approx(np.sum(function(AT, new)))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y.sum() / len(y),
        lambda y: sum(2 * y),
        lambda y: y.sum() / y.size,
        lambda y: y.sum() / (y + 1).shape[0],
    ],
)
def test_a_length_that_python_has_used_cannot_change(function):
    m = fi.Model()
    m.factor("f", m.param("a") * function(m.data("y", [1.0, 2.0])))
    refit = pickle.loads(pickle.dumps(m)).with_data(y=[3.0, 5.0])
    assert refit.compile().logp([1.0]) == function(np.array([3.0, 5.0]))
    with pytest.raises(fi.ShapeError, match=r"or a Python loop fixed the length"):
        refit.with_data(y=[1.0, 2.0, 3.0]).compile()


def test_a_replaced_index_is_checked_again():
    group = expr.data("group", [0, 1])
    with pytest.raises(IndexError, match="index 7"):
        expr.substitute([X[group]], {group: expr.data("group", [7, 1])})


def test_shared_plans_use_each_functions_own_data():
    plans, rng = expr.PlanCache(), np.random.default_rng(0)
    functions = []
    for _ in range(3):
        design, y = rng.normal(size=(50, 3)), rng.normal(size=50)
        functions.append(expr.Function([X], [np.sum((y - design @ X) ** 2)], plans))
        gradient = functions[-1].derive(expr.with_gradient)(AT)[1]
        np.testing.assert_allclose(gradient, 2 * design.T @ (design @ AT - y))
    assert functions[0]._plan is functions[2]._plan


def test_a_deep_graph_needs_no_recursion():
    total = X[0]
    for _ in range(3000):
        total = np.sin(total) + X[1]
    x, output = pickle.loads(pickle.dumps((X, total)))
    level, slope = 1.0, 0.0
    for _ in range(3000):
        level, slope = math.sin(level) + 2, math.cos(level) * slope + 1
    result, gradient = expr.Function([x], [output]).derive(expr.with_gradient)(AT)
    assert (result, gradient[1]) == pytest.approx((level, slope))


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_a_map_is_the_same_on_any_number_of_threads(count):
    design = np.random.default_rng(0).normal(size=(200, 3))
    function = expr.Function([X], [np.tanh(design @ X).sum(), 2 * X])
    points = np.random.default_rng(1).normal(size=(count, 3))
    totals, doubled = function.map(points, threads=1)
    np.testing.assert_allclose(totals, np.tanh(points @ design.T).sum(axis=1), atol=1e-12)
    np.testing.assert_array_equal(doubled, 2 * points)
    np.testing.assert_array_equal(function.map(points, threads=3)[0], totals)


def test_threads_can_share_a_function():
    y = np.linspace(0, 1, 20_000)
    function = expr.Function([X], [np.exp(X[0] * y).sum()])
    slopes = np.linspace(-1, 1, 200)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda slope: function([slope, 0, 0])[0], slopes))
    np.testing.assert_allclose(results, np.exp(np.outer(slopes, y)).sum(axis=1))
