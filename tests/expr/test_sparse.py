"""Hessians that keep the structure of sparse matrices and crossed groups, against dense ones."""

import numpy as np
import pytest
import scipy.sparse

from fastinfer import expr

DIM = 48
X = expr.variable("x", (DIM,))


def predictor(form, rows):
    """A linear predictor, and the dense matrix that it stands for."""
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((rows, DIM), density=0.06, format="csc", random_state=rng)
    dense, first, second = rng.normal(size=(rows, 3)), *rng.integers(0, 7, (2, rows))
    functions = {
        "alone": lambda x: sparse @ x,
        "crossed": lambda x: x[:7][first] - x[7:][second] * dense[:, 0],
        "mixed": lambda x: (
            x[0] + dense @ x[1:4] + x[4:][first] + sparse[:, :20] @ x[:20] + sparse[:, 9:] @ x[9:]
        ),
    }
    return functions[form](X), np.column_stack([functions[form](unit) for unit in np.eye(DIM)])


@pytest.mark.parametrize("rows", [60, 1100])
@pytest.mark.parametrize("form", ["alone", "crossed", "mixed"])
def test_a_hessian_is_the_weighted_gram_matrix(form, rows):
    eta, design = predictor(form, rows)
    at = np.random.default_rng(1).normal(size=DIM) / 4
    hessian = expr.hessian(np.exp(eta).sum(), X)
    expected = design.T * np.exp(design @ at) @ design
    np.testing.assert_allclose(expr.Function([X], [hessian])(at)[0], expected, 1e-11, 1e-11)
    np.testing.assert_allclose(expr.evaluate([hessian], {X: at})[0], expected, 1e-11, 1e-11)


def test_a_sparse_hessian_can_be_differentiated_and_batched():
    eta, design = predictor("mixed", 60)
    at, u, v = np.random.default_rng(2).normal(size=(3, DIM)) / 4
    form = u @ expr.hessian(np.exp(eta).sum(), X) @ v
    weights = np.exp(design @ at) * (design @ u) * (design @ v)
    outputs = [*expr.gradient(form, [X]), expr.jacobian(form, X, np.eye(DIM)[:, :2])]
    reverse, forward = expr.Function([X], outputs)(at)
    np.testing.assert_allclose(reverse, weights @ design, 1e-10, 1e-12)
    np.testing.assert_allclose(forward, weights @ design[:, :2], 1e-10)
    points = expr.variable("points", (DIM, 2))
    (batch,) = expr.Function([points], expr.vectorize([form], {X: points}))(np.c_[u, at])
    assert batch[1] == pytest.approx(weights.sum())


def test_a_sparse_hessian_needs_no_dense_rows():
    eta, design = predictor("alone", 5000)
    function = expr.Function([X], [expr.hessian(np.exp(eta).sum(), X)])
    assert function._plan.lowered.workspace_size < design.size / 2
