import numpy as np
import pytest
from scipy import sparse

import fastinfer as fi
from fastinfer import ising
from tests.ising.truth import SMALL, grid_matrix

FIELD = np.random.default_rng(0).integers(-3, 4, (6, 8))
ZEROS = np.zeros((3, 4))


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a.astype(np.int8),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.float16),
        lambda a: np.repeat(a.astype(np.float32), 2, axis=1)[:, ::2],
        lambda a: np.ma.array(a, dtype=np.float32),
        lambda a: pytest.importorskip("pandas").DataFrame(a),
    ],
)
def test_any_array_like_is_a_field(convert):
    np.testing.assert_array_equal(ising.grid(convert(FIELD)).field, FIELD)


def test_a_model_keeps_its_own_copy():
    field, matrix = np.ones(3), 1 - np.eye(3)
    models = ising.grid(field), ising.graph(field, matrix)
    field[:] = matrix[:] = np.nan
    assert [model.energy([1, 1, 1]) for model in models] == [-4.6, -6]


@pytest.mark.parametrize("name", SMALL)
def test_energy(name):
    model, field, matrix = SMALL[name]
    spins = np.random.default_rng(0).choice([-1, 1], (5, field.size))
    spins = np.where(np.isinf(field.ravel()), np.sign(field.ravel()), spins)
    gain = spins @ np.nan_to_num(field.ravel(), posinf=0, neginf=0)
    gain += (spins @ matrix * spins).sum(axis=1) / 2
    np.testing.assert_allclose(model.energy(spins.reshape(5, *field.shape)), -gain, atol=1e-12)


def test_couplings_may_leave_out_the_open_edges():
    full = np.random.default_rng(0).normal(size=(4, 3, 4))
    trimmed = full[0, :-1], full[1, :, :-1], full[2, :-1, :-1], full[3, :-1, 1:]
    for coupling in (full, trimmed):
        first, second, values = ising.grid(ZEROS, coupling, 8).bonds
        np.testing.assert_array_equal(values, grid_matrix((3, 4), full, 8)[first, second])
    assert ising.grid(np.zeros(4), [1, 2, 3]).bonds.coupling.tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", [sparse.coo_matrix, sparse.csc_array, sparse.lil_array, list])
def test_any_matrix_is_a_coupling(kind):
    matrix = grid_matrix((3, 4), 2).astype(int)
    assert ising.graph(0, kind(matrix)).energy(np.ones(12)) == -34


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ising.grid([[0, 1], [np.nan, 0]]), r"field\[1, 0\] is NaN: use 0"),
        (lambda: ising.grid(np.zeros((0, 3))), "field is empty"),
        (lambda: ising.grid(1.0), "1 to 3 axes"),
        (lambda: ising.grid(np.zeros((2,) * 4)), "1 to 3 axes"),
        (lambda: ising.grid([["a"]]), "field must be an array of real numbers"),
        (lambda: ising.grid(ZEROS + 1j), "field must be an array of real numbers"),
        (lambda: ising.grid(ZEROS, np.nan), "coupling is NaN"),
        (lambda: ising.grid(ZEROS, (1, np.inf)), "must be finite"),
        (lambda: ising.grid(ZEROS, ZEROS), "each of the 2 directions"),
        (lambda: ising.grid(ZEROS, (ZEROS.T, 1)), r"direction \(1, 0\) has shape \(4, 3\)"),
        (lambda: ising.grid(ZEROS, neighbors=6), "neighbors must be one of 4, 8"),
        (lambda: ising.grid(ZEROS, periodic="yes"), "periodic"),
        (lambda: ising.grid(ZEROS, temperature=0), "temperature must be positive"),
        (lambda: ising.graph(0, np.zeros((2, 2)), -1), "temperature must be positive"),
        (lambda: ising.graph(0, [[0, 1], [0, 0]]), r"symmetric.*J \+ J.T"),
        (lambda: ising.graph(0, sparse.csr_array([[0, 1], [2, 0]])), "symmetric"),
        (lambda: ising.graph(0, np.eye(2)), "diagonal"),
        (lambda: ising.graph(0, sparse.eye(2)), "diagonal"),
        (lambda: ising.graph(0, ZEROS), "square"),
        (lambda: ising.graph([0, 0, 0], np.zeros((2, 2))), r"needs \(2,\)"),
        (lambda: ising.potts(np.zeros((3, 3, 1))), "at least 2 labels"),
        (lambda: ising.potts([[0, np.inf]]), r"log_prob\[0, 1\] is inf"),
        (lambda: ising.potts([[0, 0], [-np.inf] * 2]), r"log_prob\[1\].*every label"),
        (lambda: ising.potts(np.zeros((3, 4, 2)), guide=ZEROS.T), "guide has shape"),
        (lambda: ising.potts(np.zeros((3, 4, 2)), guide=ZEROS + np.nan), "guide must be finite"),
        (lambda: ising.grid(ZEROS).energy(ZEROS), "a spin is"),
        (lambda: ising.mean_field(ZEROS), "must come from ising.grid"),
        (lambda: ising.mean_field(ising.grid(ZEROS), tol=-1), "tol"),
        (lambda: ising.mean_field(ising.grid(ZEROS), init=ZEROS + 2), "between -1 and 1"),
        (lambda: ising.mean_field(ising.grid(ZEROS), anneal=[2, 0]), "anneal must be positive"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(fi.FastinferError, match=message):
        make()
