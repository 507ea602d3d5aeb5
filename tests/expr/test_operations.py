"""Every operation against numpy itself, and its derivatives against finite differences."""

import functools

import numpy as np
import pytest

from fastinfer import expr
from tests.expr.examples import DIM, EXAMPLES, point

X = expr.variable("x", (DIM,))
each_example = pytest.mark.parametrize("name", EXAMPLES)


@functools.cache
def traced(name):
    return EXAMPLES[name](X)


def assert_close(actual, expected, tolerance=1e-11):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * (1 + np.abs(expected).max())
    )


def slope(function, x, direction, step=1e-5):
    """A central difference of fourth order."""
    near, far = (
        function(x + h * direction) - function(x - h * direction) for h in (step, 2 * step)
    )
    return (8 * near - far) / (12 * step)


@each_example
def test_values_are_numpys(name):
    expected = EXAMPLES[name](point())
    assert_close(expr.evaluate([traced(name)], {X: point()})[0], expected)
    assert_close(expr.Function([X], [traced(name)])(point())[0], expected)


@each_example
def test_a_batch_gives_each_points_value(name):
    points = np.stack([point(seed) for seed in range(3)], axis=1)
    batch = expr.variable("points", points.shape)
    (values,) = expr.Function([batch], expr.vectorize([traced(name)], {X: batch}))(points)
    assert_close(values, np.stack([EXAMPLES[name](x) for x in points.T], axis=-1))


@each_example
def test_derivatives_agree_with_differences(name):
    rng = np.random.default_rng(2)
    output = traced(name)
    weights, direction = rng.normal(size=output.shape), rng.normal(size=DIM)
    scalar = np.sum(weights * output)
    first = expr.Function([X], [scalar]).derive(expr.with_gradient)
    jacobian, hessian = expr.Function([X], [expr.jacobian(output, X), expr.hessian(scalar, X)])(
        point()
    )

    assert_close(jacobian @ direction, slope(EXAMPLES[name], point(), direction), 1e-7)
    assert_close(first(point())[1], np.tensordot(weights, jacobian, output.ndim), 1e-10)
    assert_close(hessian @ direction, slope(lambda x: first(x)[1], point(), direction), 1e-6)
    assert_close(hessian, hessian.T, 1e-9)


@pytest.mark.parametrize("name", ["logistic", "crossed groups", "cholesky", "garch", "nested scan"])
def test_a_hessian_can_be_differentiated_again(name):
    weights, direction = np.outer(point(3), point(4)), point(5)
    contracted = np.sum(weights * expr.hessian(np.sum(traced(name)), X))
    function = expr.Function([X], [contracted])
    third = function.derive(expr.with_gradient)(point())[1]
    assert_close(third @ direction, slope(lambda x: function(x)[0], point(), direction), 1e-6)


@pytest.mark.parametrize("name", ["logistic", "crossed groups", "rows out", "solve", "garch"])
@pytest.mark.parametrize("columns", [1, 3])
def test_a_seed_gives_directional_derivatives(name, columns):
    seed = np.random.default_rng(6).normal(size=(DIM, columns))
    outputs = [expr.jacobian(traced(name), X, seed), expr.jacobian(traced(name), X)]
    seeded, whole = expr.Function([X], outputs)(point())
    assert_close(seeded, whole @ seed)
