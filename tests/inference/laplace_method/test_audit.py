import numpy as np

from fastinfer.inference.laplace_method.audit import refutes_moments
from fastinfer.inference.results import Draws


def test_one_huge_value_of_no_weight_refutes_nothing():
    values = np.random.default_rng(0).normal(size=(4000, 1))
    log_weights = np.zeros((1, 4000))
    draws = Draws(values[None].copy(), log_weights, rng=0)
    assert refutes_moments(draws, values, np.ones(1), np.ones(1)).all()

    values[0], log_weights[0, 0] = 1e250, -80
    draws = Draws(values[None].copy(), log_weights, rng=0)
    assert not refutes_moments(draws, values, np.zeros(1), np.ones(1)).any()
