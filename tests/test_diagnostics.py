import dataclasses

import numpy as np
import pytest
from scipy.signal import lfilter

from fastinfer.diagnostics import diagnose
from fastinfer.errors import InputTypeError, ShapeError


def autoregression(rng, shape, correlation):
    return lfilter([1], [1, -correlation], rng.normal(size=shape), axis=1)


def with_repeats(rng, shape):
    """Like a Metropolis chain, which stays put when it rejects."""
    moves = np.cumsum(rng.random(shape) < 0.4, axis=1)
    return np.take_along_axis(rng.normal(size=(shape[0], shape[1] + 1)), moves, axis=1)


TRACES = {
    "independent": lambda rng, shape: rng.normal(size=shape),
    "sticky": lambda rng, shape: autoregression(rng, shape, 0.95),
    "antithetic": lambda rng, shape: autoregression(rng, shape, -0.8),
    "walk": lambda rng, shape: autoregression(rng, shape, 1.0),
    "apart": lambda rng, shape: rng.normal(size=shape) + np.arange(shape[0])[:, None],
    "unequal spread": lambda rng, shape: rng.normal(size=shape) * rng.gamma(2, size=(shape[0], 1)),
    "cauchy": lambda rng, shape: rng.standard_cauchy(size=shape),
    "counts": lambda rng, shape: 1.0 * rng.poisson(3, size=shape),
    "repeats": with_repeats,
}


@pytest.mark.parametrize("shape", [(4, 1000), (2, 51), (3, 777), (2, 20)])
@pytest.mark.parametrize("kind", TRACES)
def test_figures_agree_with_arviz(kind, shape, monkeypatch):
    az = pytest.importorskip("arviz")
    if hasattr(az, "Numba"):  # That path of ArviZ 0.23 fails on numpy 2.4.
        monkeypatch.setattr(az.Numba, "numba_flag", False)
    draws = TRACES[kind](np.random.default_rng(1), shape)
    expected = (
        az.rhat(draws),
        az.ess(draws, method="bulk"),
        az.ess(draws, method="tail", prob=(0.05, 0.95)),
        az.mcse(draws, method="mean"),
        az.mcse(draws, method="sd"),
    )
    np.testing.assert_allclose(dataclasses.astuple(diagnose(draws)), np.ravel(expected), rtol=1e-9)


@pytest.mark.parametrize("correlation", [0.0, 0.9, 0.99])
def test_effective_size_of_an_autoregression_is_the_known_one(correlation):
    draws = autoregression(np.random.default_rng(2), (4, 100_000), correlation)
    expected = draws.size * (1 - correlation) / (1 + correlation)
    assert diagnose(draws).ess_bulk == pytest.approx(expected, rel=0.15)


def test_a_chain_stuck_at_the_centre_gets_no_credit():
    draws = np.random.default_rng(3).normal(size=(4, 1000))
    draws[1:] = 0.0
    found = diagnose(draws)
    assert found.ess_bulk <= diagnose(draws[0]).ess_bulk
    assert found.mcse_mean >= diagnose(draws[0]).mcse_mean
    assert found.r_hat > 1.1


def test_chains_that_are_all_stuck_have_no_effective_draws():
    found = diagnose(np.repeat([[0.1], [0.2], [0.3]], 100, axis=1))
    assert (found.ess_bulk, found.ess_tail, found.r_hat) == (0, 0, np.inf)


@pytest.mark.parametrize(
    "draws", [np.full((2, 50), 0.1), [[1, 2, 3]], [[1, 2, 3, np.nan, 4]], np.empty((0, 9))]
)
def test_what_cannot_be_diagnosed_gives_nan(draws):
    assert np.isnan(dataclasses.astuple(diagnose(draws))).all()


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_figures_do_not_depend_on_units(unit):
    draws = autoregression(np.random.default_rng(4), (2, 200), 0.5)
    plain, scaled = diagnose(draws), diagnose(unit * draws)
    assert scaled.ess_bulk == plain.ess_bulk
    assert scaled.mcse_sd / unit == pytest.approx(plain.mcse_sd)


def test_each_element_of_an_array_is_diagnosed_alone():
    draws = np.random.default_rng(5).normal(size=(4, 1000, 5, 7))
    found = diagnose(draws, threads=2)
    assert found.ess_tail.shape == (5, 7)
    assert found.ess_tail[4, 3] == diagnose(draws[:, :, 4, 3]).ess_tail


def test_bad_draws_are_refused():
    with pytest.raises(ShapeError, match="chain, draw"):
        diagnose(1.0)
    with pytest.raises(InputTypeError, match="draws"):
        diagnose(["a", "b"])
