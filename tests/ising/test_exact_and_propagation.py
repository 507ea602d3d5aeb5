import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp

import fastinfer as fi
from fastinfer import ising
from fastinfer.ising import elimination
from tests.ising.truth import SMALL, enumerate_spins, grid_matrix, random_couplings


@pytest.mark.parametrize("temperature", [0.002, 1.0])
@pytest.mark.parametrize("name", SMALL)
def test_exact_agrees_with_brute_force(name, temperature):
    model, field, matrix = SMALL[name]
    found = ising.exact(model.with_temperature(temperature))
    truth = enumerate_spins(field, matrix, temperature)
    assert found.log_z == pytest.approx(truth.log_z, rel=1e-12)
    np.testing.assert_allclose(found.mean.ravel(), truth.mean, atol=1e-10)


def test_tables_that_are_computed_again_give_the_same(monkeypatch):
    monkeypatch.setattr(elimination, "_STORED_ENTRIES", 40)
    model, field, matrix = SMALL["cylinder"]
    np.testing.assert_allclose(ising.exact(model).mean.ravel(), enumerate_spins(field, matrix).mean)


def test_known_partition_functions():
    small = ising.grid(np.zeros((4, 4)), 0.3, periodic=True)
    critical = ising.grid(np.zeros((16, 16)), np.log(1 + np.sqrt(2)) / 2, periodic=True)
    assert ising.exact(small).log_z == pytest.approx(12.7855233257137, rel=1e-13)
    assert ising.exact(critical).log_z == pytest.approx(238.642256635133, rel=1e-13)


@pytest.mark.parametrize("coupling", [0.1, 0.44, 0.9])
@pytest.mark.parametrize("shape", [(2, 9), (5, 40), (41, 3)])
def test_the_transfer_matrix_agrees_with_kaufmans_formula(shape, coupling):
    by_formula = ising.exact(ising.grid(np.zeros(shape), coupling, periodic=True))
    by_tables = ising.exact(ising.grid(np.zeros(shape), (coupling, coupling), periodic=True))
    assert by_tables.log_z == pytest.approx(by_formula.log_z, rel=1e-12)


def test_exact_potts():
    log_prob = np.random.default_rng(0).normal(size=(2, 3, 3))
    log_prob[0, 1, 2] = -np.inf
    states = np.array(list(itertools.product(range(3), repeat=6)))
    agree = states[:, :, None] == states[:, None, :]
    gain = log_prob.reshape(6, 3)[np.arange(6), states].sum(axis=1)
    gain += (agree * grid_matrix((2, 3), 0.7)).sum(axis=(1, 2)) / 2
    model = ising.potts(log_prob, 0.7)
    found = ising.exact(model)
    expected = np.tensordot(np.exp(gain - logsumexp(gain)), np.eye(3)[states], 1)
    assert found.log_z == pytest.approx(logsumexp(gain))
    np.testing.assert_allclose(found.probabilities.reshape(6, 3), expected, atol=1e-12)
    np.testing.assert_allclose(model.energy(states.reshape(-1, 2, 3)), -gain)


def test_kl_is_the_divergence_of_the_product_distribution():
    model, field, matrix = SMALL["chain"]
    fit, truth = ising.mean_field(model), ising.exact(model)
    spins = np.array(list(itertools.product([-1, 1], repeat=9)))
    log_q = np.log((1 + spins * fit.mean) / 2).sum(axis=1)
    log_p = spins @ field + (spins @ matrix * spins).sum(axis=1) / 2 - truth.log_z
    assert truth.kl(fit) == pytest.approx(np.exp(log_q) @ (log_q - log_p))
    with pytest.raises(fi.InputError, match="a fit of"):
        truth.kl(ising.mean_field(model.with_temperature(2)))


@pytest.mark.parametrize("shape", [(40, 40), (6, 6, 6), (2000, 2000)])
def test_a_wide_model_is_refused(shape):
    with pytest.raises(fi.LimitError, match="too large for exact"):
        ising.exact(ising.grid(np.ones(shape)))


@pytest.mark.parametrize("scale", [0.7, 30])
def test_belief_propagation_is_exact_on_a_tree(scale):
    rng = np.random.default_rng(0)
    children = np.arange(1, 40)
    parents = np.maximum(children - rng.integers(1, 4, 39), 0)
    upper = sparse.coo_array((rng.normal(0, scale, 39), (parents, children)), shape=(40, 40))
    field = rng.normal(size=40)
    field[[3, 20]] = np.inf, -np.inf
    model = ising.graph(field, upper + upper.T, temperature=1.3)
    beliefs, truth = ising.belief_propagation(model, 1e-12), ising.exact(model)
    np.testing.assert_allclose(beliefs.mean, truth.mean, atol=1e-10)
    assert beliefs.log_z == pytest.approx(truth.log_z, rel=1e-11)


@pytest.mark.parametrize("damping", [0, 0.5])
def test_belief_propagation_beats_mean_field_on_a_grid(damping):
    rng = np.random.default_rng(0)
    model = ising.grid(rng.normal(0, 0.5, (8, 20)), random_couplings(rng, (8, 20), scale=0.35))
    truth, fit = ising.exact(model), ising.mean_field(model)
    beliefs = ising.belief_propagation(model, damping=damping)
    assert np.abs(beliefs.mean - truth.mean).mean() < np.abs(fit.mean - truth.mean).mean() / 10
    assert abs(beliefs.log_z - truth.log_z) < truth.kl(fit) / 10


def test_belief_propagation_orders_below_the_bethe_temperature():
    message = 1.0
    for _ in range(500):
        message = np.arctanh(np.tanh(0.5) * np.tanh(3 * message))
    beliefs = ising.belief_propagation(ising.grid(np.zeros((6, 7)), 0.5, periodic=True))
    np.testing.assert_allclose(beliefs.mean, np.tanh(4 * message), atol=1e-5)


def test_belief_propagation_that_does_not_settle_says_so():
    with pytest.warns(fi.InferenceWarning, match="damping"):
        assert not ising.belief_propagation(SMALL["dense"][0], max_sweeps=2).converged
