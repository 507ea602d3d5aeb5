import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import optimize, sparse, special

import fastinfer as fi
from fastinfer import ising
from tests.ising.truth import SMALL, enumerate_spins, grid_matrix, random_couplings

SHAPES = [(1,), (2,), (37,), (1, 1), (1, 9), (9, 1), (2, 3), (7, 13), (6, 10), (3, 4, 5), (5, 1, 7)]
LATTICES = [(shape, None) for shape in SHAPES] + [(s, 8) for s in SHAPES if len(s) == 2]


def elbo_of(means, field, matrix, temperature=1.0):
    m, h = np.ravel(means).astype(float), np.ravel(field)
    gain = np.where(np.isinf(h), 0, h) @ m + m @ matrix @ m / 2
    return gain / temperature + special.entr([(1 + m) / 2, (1 - m) / 2]).sum()


def neighbour_sum(values):
    padded = np.pad(values, 1)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


@pytest.mark.parametrize("per_bond", [False, True])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("shape", "neighbors"), LATTICES)
def test_it_climbs_to_a_fixed_point_on_every_lattice(shape, neighbors, periodic, per_bond):
    rng = np.random.default_rng(0)
    field = rng.normal(size=shape)
    coupling = random_couplings(rng, shape, neighbors, 1.5) if per_bond else -0.9
    matrix = grid_matrix(shape, coupling, neighbors, periodic)
    for model in (
        ising.grid(field, coupling, neighbors, periodic, 1.2),
        ising.graph(field.ravel(), matrix, 1.2),
    ):
        q = ising.mean_field(model, tol=1e-9, max_sweeps=5000, trace=True)
        m = q.mean.ravel()
        np.testing.assert_allclose(m, np.tanh((field.ravel() + matrix @ m) / 1.2), atol=1e-7)
        assert q.elbo == pytest.approx(elbo_of(m, field, matrix, 1.2), rel=1e-12)
        assert (len(q.elbo_trace), q.elbo_trace[-1]) == (q.sweeps, q.elbo)
        assert (np.diff(q.elbo_trace) > -1e-11).all()


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_full_sweeps_are_red_black_sweeps(dtype, atol):
    field = np.random.default_rng(0).normal(size=(611, 523)).astype(dtype)
    expected, red = np.tanh(field, dtype=float), np.indices(field.shape).sum(axis=0) % 2 == 0
    for colour in [red, ~red] * 11:
        expected = np.where(colour, np.tanh(field + 0.25 * neighbour_sum(expected)), expected)
    q = ising.mean_field(ising.grid(field, 0.25), tol=0, max_sweeps=11)
    assert (q.sweeps, q.mean.dtype, q.check.passed) == (11, dtype, None)
    np.testing.assert_allclose(q.mean, expected, atol=atol, rtol=0)


def test_skipping_settled_tiles_still_converges_everywhere():
    field = np.where(np.random.default_rng(0).random((300, 400)) < 0.2, -0.7, 0.7)
    field[100:200] *= -1
    q = ising.mean_field(ising.grid(field, 0.8), tol=1e-6, max_sweeps=5000)
    assert np.abs(np.tanh(field + 0.8 * neighbour_sum(q.mean)) - q.mean).max() < 4e-6


@pytest.mark.parametrize(
    ("shape", "neighbors", "periodic"),
    [
        ((700, 900), 4, False),
        ((901, 703), 8, True),
        ((151, 64, 67), 6, True),
        ((700_001,), 2, True),
    ],
)
@pytest.mark.parametrize("tol", [0, 1e-2])
def test_threads_do_not_change_the_result(shape, neighbors, periodic, tol):
    field = np.random.default_rng(0).standard_normal(shape, np.float32)
    model = ising.grid(field, 1.2 / neighbors, neighbors, periodic)
    one, three = (ising.mean_field(model, tol, 200 if tol else 9, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.mean, three.mean)
    assert (one.elbo, one.sweeps) == (three.elbo, three.sweeps)


@pytest.mark.parametrize("name", SMALL)
def test_the_elbo_bounds_log_z(name):
    model, field, matrix = SMALL[name]
    q = ising.mean_field(model, max_sweeps=10_000)
    assert q.elbo == pytest.approx(elbo_of(q.mean, field, matrix), rel=1e-6)
    assert q.elbo <= enumerate_spins(field, matrix).log_z + 1e-9
    clamped = np.isinf(field)
    np.testing.assert_array_equal(q.mean[clamped], np.sign(field[clamped]))


@pytest.mark.parametrize("init", [None, 0])
@pytest.mark.parametrize("field", [0.0, 1e-9, -1e-9])
@pytest.mark.parametrize("coupling", [0.4, -0.4, (0.4, -0.4)])
def test_it_orders_below_the_critical_temperature(coupling, field, init):
    order = optimize.brentq(lambda m: np.tanh(1.6 * m) - m, 0.1, 1)
    q = ising.mean_field(ising.grid(np.full((8, 6), field), coupling, periodic=True), init=init)
    np.testing.assert_allclose(np.abs(q.mean), order, atol=1e-3)
    assert coupling != 0.4 or (q.mean * field >= 0).all()


def test_a_part_with_no_field_orders_too():
    ring = grid_matrix((6,), 1.0, periodic=True)
    q = ising.mean_field(ising.graph(np.repeat([1.0, 0.0], 6), sparse.block_diag([ring, -ring])))
    assert (np.abs(q.mean) > 0.9).all()


def test_above_the_critical_temperature_there_is_no_order():
    assert not ising.mean_field(ising.grid(np.zeros((8, 8)), 0.24)).mean.any()


def test_annealing_reaches_a_better_optimum_and_a_warm_start_stays_there():
    model = ising.grid(np.random.default_rng(0).normal(0, 0.7, (64, 64)), 1.5)
    annealed = ising.mean_field(model, anneal=30)
    assert annealed.elbo > ising.mean_field(model).elbo + 50
    assert ising.mean_field(model, init=pickle.loads(pickle.dumps(annealed))).sweeps == 1
    by_list = ising.mean_field(model, anneal=1 / np.linspace(1 / 6, 1, 30, endpoint=False))
    assert by_list.elbo == pytest.approx(annealed.elbo)


def test_running_out_of_sweeps_fails_the_check():
    with pytest.warns(fi.InferenceWarning, match="after 2 sweeps"):
        q = ising.mean_field(SMALL["chain"][0], 1e-12, 2)
    assert (q.converged, q.check.passed) == (False, False)


def test_memory_stays_under_three_fields():
    field = np.ones((2048, 2048), np.float32)
    tracemalloc.start()
    ising.mean_field(ising.grid(field))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.7 * field.nbytes


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-4), (np.float64, 1e-5)])
@pytest.mark.parametrize("offset", [0, -200, 200])
@pytest.mark.parametrize(("shape", "periodic"), [((9, 11), False), ((3, 4, 5), True)])
def test_potts_fixed_point_with_a_guide(shape, periodic, offset, dtype, atol):
    rng = np.random.default_rng(0)
    log_prob = (rng.normal(size=(*shape, 5)) + offset).astype(dtype)
    log_prob[1, ..., 2] = -np.inf
    guide = rng.integers(0, 256, (*shape, 3), np.uint8)
    colours = guide.reshape(-1, 3).astype(float)
    gaps, bonds = ((colours[:, None] - colours) ** 2).sum(-1), grid_matrix(shape, 1, None, periodic)
    matrix = 1.5 * bonds * np.exp(-gaps / (2 * gaps[bonds > 0].mean()))
    fit = ising.mean_field(
        ising.potts(log_prob, 1.5, guide, periodic=periodic), atol / 3, trace=True
    )
    q, theta = fit.probabilities.reshape(-1, 5).astype(float), log_prob.reshape(-1, 5)
    np.testing.assert_allclose(q, special.softmax(theta + matrix @ q, axis=1), atol=atol)
    elbo = q[q > 0] @ (theta + matrix @ q / 2)[q > 0] + special.entr(q).sum()
    assert fit.elbo == pytest.approx(elbo, rel=atol / 50)
    assert (np.diff(fit.elbo_trace) > -abs(elbo) * atol / 50).all()
    np.testing.assert_array_equal(fit.labels.ravel(), q.argmax(axis=1))


def test_two_potts_labels_are_spins():
    field = np.random.default_rng(0).normal(size=(40, 50))
    labels = ising.mean_field(ising.potts(np.stack([-field, field], -1), 1.0), 0, 20)
    spins = ising.mean_field(ising.grid(field, 0.5), 0, 20)
    np.testing.assert_allclose(labels.probabilities, spins.probabilities, atol=1e-10)
    assert not hasattr(labels, "mean")


@pytest.mark.parametrize("init", [None, 0.25])
def test_potts_orders_without_a_field(init):
    fit = ising.mean_field(ising.potts(np.zeros((6, 6, 4)), 2.0), init=init)
    assert fit.probabilities.max(axis=-1).min() > 0.9
