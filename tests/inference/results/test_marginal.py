import numpy as np
import pytest
from scipy import stats

import fastinfer as fi
from fastinfer.inference.results import DrawnMarginal, GridMarginal, MixedMarginal

LEVELS = np.array([1e-4, 0.025, 0.3, 0.5, 0.9, 0.999])


@pytest.mark.parametrize(
    ("truth", "values", "support"),
    [
        (stats.norm(3e6, 0.01), 3e6 + np.linspace(-0.08, 0.08, 21), (-np.inf, np.inf)),
        (stats.gamma(0.5, loc=2), 2 + np.exp(np.linspace(-30, 3.5, 150)), (2, np.inf)),
        (stats.beta(2, 0.7), 1 / (1 + np.exp(-np.linspace(-12, 25, 110))), (0, 1)),
        (stats.weibull_max(2), -np.exp(np.linspace(-10, 1.7, 90)), (-np.inf, 0)),
        (stats.expon(), np.linspace(0, 30, 31), (-np.inf, np.inf)),
    ],
)
def test_a_tabulated_density_gives_the_whole_distribution(truth, values, support):
    marginal = GridMarginal(values[::-1], truth.logpdf(values[::-1]) + 700, support)
    x = truth.ppf(LEVELS)
    assert marginal.log_integral == pytest.approx(700, abs=1e-5)
    assert marginal.pdf(x) == pytest.approx(truth.pdf(x), rel=1e-4)
    assert marginal.cdf(x) == pytest.approx(LEVELS, abs=1e-5)
    assert marginal.sf(x[1]) == pytest.approx(0.975, abs=1e-5)
    assert marginal.ppf(LEVELS) == pytest.approx(x, abs=1e-4 * truth.std())
    assert marginal.mean() == pytest.approx(truth.mean(), abs=1e-4 * truth.std())
    assert marginal.sd() == pytest.approx(truth.std(), rel=1e-4)


def test_there_is_no_mass_beyond_the_support():
    x = np.exp(np.linspace(-10, 4, 60))
    marginal = GridMarginal(x, stats.gamma(3).logpdf(x), (0, np.inf))
    assert marginal.pdf([-1, 0, np.inf]).tolist() == [0, 0, 0]
    assert marginal.cdf([-np.inf, -1, np.inf]) == pytest.approx([0, 0, 1], abs=1e-15)
    assert np.isnan(marginal.pdf(np.nan))
    assert marginal.mode() == pytest.approx(2, abs=1e-3)


def test_a_cliff_adds_no_false_mass():
    x = np.linspace(0, 2, 41)
    marginal = GridMarginal(x, np.where(x <= 1, 0.0, -500.0))
    assert np.exp(marginal.log_integral) == pytest.approx(1, abs=0.05)


def test_weighted_draws_give_the_target_and_respect_its_bound():
    values = np.random.default_rng(0).exponential(2, 200_000)
    marginal = DrawnMarginal(values, np.exp(-values / 2))
    assert marginal.interval(0.9) == pytest.approx(stats.expon.interval(0.9), rel=0.03)
    assert marginal.cdf(1.0) == pytest.approx(stats.expon.cdf(1), abs=0.005)
    assert marginal.pdf([0.01, 1, 2]) == pytest.approx(np.exp([-0.01, -1, -2]), rel=0.06)
    assert marginal.pdf(-0.01) == 0
    assert (marginal.mean(), marginal.sd()) == pytest.approx((1, 1), abs=0.01)


def test_a_mixture_weighs_its_parts():
    z = np.linspace(-8, 8, 33)
    parts = [GridMarginal(z + centre, -(z**2) / 2) for centre in (0, 100)]
    mixture = MixedMarginal(parts, [1, 3])
    assert mixture.ppf([0.125, 0.625]) == pytest.approx([0, 100], abs=1e-6)
    assert mixture.pdf(100) == pytest.approx(0.75 * stats.norm.pdf(0))
    assert mixture.sd() == pytest.approx(np.sqrt(1 + 1e4 * 3 / 16))


def test_a_percentage_is_not_taken_for_a_level():
    marginal = DrawnMarginal([1.0, 2.0])
    with pytest.raises(fi.FastinferError, match="between 0 and 1"):
        marginal.interval(95)
    with pytest.raises(fi.FastinferError, match="must lie in"):
        marginal.ppf([0.5, np.nan])
