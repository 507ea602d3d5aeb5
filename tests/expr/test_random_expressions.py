"""Random expressions and their first three derivatives, against autograd."""

import autograd
import autograd.numpy as anp
import autograd.scipy.special as asp
import numpy as np
import pytest
import scipy.special as sp

from fastinfer import expr

DIM = 3

# Each takes the numpy and scipy.special to use, the data, and two vectors of rows.
STEPS = [
    lambda n, s, d, a, b: a + b,
    lambda n, s, d, a, b: a - 0.5 * b,
    lambda n, s, d, a, b: a * b,
    lambda n, s, d, a, b: a / (1 + b**2),
    lambda n, s, d, a, b: -a * d["y"] + 2,
    lambda n, s, d, a, b: (a - d["y"]) ** 2 / 4,
    lambda n, s, d, a, b: n.exp(n.sin(a)) * b[0],
    lambda n, s, d, a, b: n.log(1 + n.exp(a)),
    lambda n, s, d, a, b: n.log(s.expit(n.tanh(a)) * n.exp(n.cos(b))),
    lambda n, s, d, a, b: (1 + a**2) ** n.tanh(b),
    lambda n, s, d, a, b: n.sqrt(1 + n.square(a)) / n.exp(n.mean(n.tanh(b))),
    lambda n, s, d, a, b: n.logaddexp(a, b),
    lambda n, s, d, a, b: s.gammaln(1 + a**2) + s.erf(b),
    lambda n, s, d, a, b: n.where(d["y"] > 0, a, n.arctan(b)),
    lambda n, s, d, a, b: n.maximum(a, 0.1 * d["y"]),
    lambda n, s, d, a, b: a - n.mean(b),
    lambda n, s, d, a, b: a * n.mean((d["y"] - b) ** 2) / 4,
    lambda n, s, d, a, b: a[::-1] + b[:DIM][d["group"]],
    lambda n, s, d, a, b: n.concatenate([a[2:], b[:2]]),
    lambda n, s, d, a, b: n.cumsum(a) / len(d["y"]),
    lambda n, s, d, a, b: d["X"] @ (d["X"].T @ a) / len(d["y"]),
    lambda n, s, d, a, b: n.mean(n.tanh(a[:, None] * d["X"] + b[:DIM]), axis=1),
]


def random_function(seed):
    rng = np.random.default_rng(seed)
    rows = (5, 40, 1100)[seed % 3]
    d = {"X": rng.normal(size=(rows, DIM)), "y": rng.normal(size=rows)}
    d["group"] = rng.integers(0, DIM, rows)
    choices = [(rng.choice(STEPS), *rng.integers(0, 4 + k, 2)) for k in range(7)]

    def function(n, s, x):
        values = [d["X"] @ x / 2, x[d["group"]], x[0] * d["y"] + x[1], x[2] + 0 * d["y"]]
        for step, first, second in choices:
            values.append(step(n, s, d, values[first], values[second]))
        return n.mean(values[-1] + values[-2] * d["y"] + values[-3] ** 2)

    return function, rng.normal(size=(3, DIM)) / 2


@pytest.mark.parametrize(
    "seed", [*range(45), *(pytest.param(k, marks=pytest.mark.slow) for k in range(45, 300))]
)
def test_three_derivatives_are_autograds(seed):
    function, (at, u, v) = random_function(seed)
    x = expr.variable("x", (DIM,))
    value = function(np, sp, x)
    hessian = expr.hessian(value, x)
    actual = expr.Function([x], [value]).derive(expr.with_gradient)(at)
    actual += expr.Function([x], [hessian @ u, *expr.gradient(v @ hessian @ u, [x])])(at)

    def oracle(point):
        return function(anp, asp, point)

    first = autograd.grad(oracle)
    second = autograd.grad(lambda point: first(point) @ u)
    third = autograd.grad(lambda point: second(point) @ v)
    for ours, theirs in zip(actual, (oracle, first, second, third), strict=True):
        expected = theirs(at)
        np.testing.assert_allclose(ours, expected, 0, 1e-10 * (1 + np.abs(expected).max()))
