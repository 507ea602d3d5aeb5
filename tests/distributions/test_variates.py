"""The samplers against exact distributions, tails included."""

import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer._kernels import runner
from fastinfer.distributions import variates

SIZES = [200_000, pytest.param(20_000_000, marks=pytest.mark.slow)]
CONTINUOUS = [
    ("uniform", (-1.0, 3.0), stats.uniform(-1, 4)),
    ("normal", (1.0, 2.0), stats.norm(1, 2)),
    ("exponential", (3.0,), stats.expon(0, 3)),
    *(("gamma", (a, 2.0), stats.gamma(a, 0, 2)) for a in (0.05, 0.999, 1.0, 2.5, 40.0, 1e5)),
    ("gamma", (1e22,), stats.norm(1e22, 1e11)),
    *(("log_gamma", (a,), stats.loggamma(a)) for a in (1e-3, 3.0)),
    *(("beta", ab, stats.beta(*ab)) for ab in [(0.5, 0.5), (0.05, 3), (2, 5), (1e6, 0.7), (1, 1)]),
]
DISCRETE = [
    *(("poisson", (m,), stats.poisson(m)) for m in (1e-3, 0.7, 9, 23.99, 24, 61.5, 1e4)),
    ("poisson", (1e9,), stats.norm(1e9 - 0.5, 1e9**0.5)),
    ("poisson", (4e18,), stats.norm(4e18, 2e9)),
    *(
        ("binomial", both, stats.binom(*both))
        for both in [(1, 0.3), (47, 0.5), (48, 0.5), (30, 0.97), (500, 0.9), (10**12, 3e-11)]
    ),
    ("binomial", (2**53, 0.25), stats.norm(2**51, (3 * 2**49) ** 0.5)),
]


def fit_probability(values, law):
    """Chi-square over cells that are even in log odds, out to about ten expected draws."""
    reach = np.log(len(values) / 10)
    edges = np.unique(law.ppf(special.expit(np.linspace(-reach, reach, 101))))
    edges = edges[law.sf(edges) * len(values) > 3]
    observed = np.diff(
        np.searchsorted(np.sort(values), edges, "right"), prepend=0, append=len(values)
    )
    expected = np.diff(law.cdf(edges), prepend=0, append=1) * len(values)
    return stats.chisquare(observed, expected).pvalue


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("name", "parameters", "law"), CONTINUOUS + DISCRETE)
def test_goodness_of_fit(name, parameters, law, size):
    assert fit_probability(getattr(variates, name)(1, (size,), *parameters), law) > 1e-4


def test_the_fit_test_notices_a_wrong_scale():
    assert fit_probability(variates.normal(1, (200_000,), 0.0, 1.02), stats.norm()) < 1e-4


@pytest.mark.parametrize(
    ("name", "columns", "family"),
    [
        ("gamma", ([0.2, 30, 1.5],), stats.gamma),
        ("beta", ([0.4, 3, 9], [2, 0.6, 9]), stats.beta),
        ("poisson", ([0.5, 300, 20, 26, 3],), stats.poisson),
        ("binomial", ([5, 900, 70], [0.8, 0.4, 0.9]), stats.binom),
    ],
)
def test_each_column_follows_its_own_parameters(name, columns, family):
    values = getattr(variates, name)(2, (100_000, len(columns[0])), *columns)
    for column, *parameters in zip(values.T, *columns, strict=True):
        assert fit_probability(column, family(*parameters)) > 1e-4


def test_normals_of_one_block_and_of_different_streams_are_independent():
    values = variates.normal(3, (4, 1 << 17))
    for rows in (values, values.reshape(-1, 32).T):
        different = np.tile(1 - np.eye(len(rows)), (2, 2))
        correlations = np.corrcoef(rows, rows**2) * different
        assert abs(correlations).max() * np.sqrt(rows.shape[1]) < 4.5


def test_beta_of_tiny_shapes_picks_each_end_with_the_right_odds():
    values = variates.beta(4, (100_000,), 1e-6, 3e-6)
    assert values.mean() == pytest.approx(0.25, abs=0.005)


def test_degenerate_counts():
    assert not variates.poisson(0, (100,), 0).any()
    assert (variates.binomial(0, (50, 3), [7, 7, 0], [0, 1, 0.5]) == [0, 7, 0]).all()


def test_categories_follow_their_rows_and_skip_zero_weights():
    weights = np.array([[0, 2, 0, 1, 1, 0], [5, 0, 0, 0, 0, 5]])
    values = variates.categorical(5, (100_000, 2), weights)
    for column, row in zip(values.T, weights, strict=True):
        shares = np.bincount(column, minlength=6) / len(column)
        np.testing.assert_allclose(shares, row / row.sum(), rtol=0.02)


def test_results_depend_on_the_seed_but_not_on_the_threads(monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(runner, "thread_count", lambda _, threads=threads: threads)
        results.append(variates.gamma(6, (600_000,), 2.0))
    np.testing.assert_array_equal(*results)
    rng = np.random.default_rng(6)
    assert variates.gamma(rng, (), 2.0) != variates.gamma(rng, (), 2.0)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3)])
def test_shapes(shape):
    assert variates.poisson(0, shape, 2).shape == shape
    assert variates.categorical(0, shape, [1, 2]).shape == shape


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gamma", ((2,), [1, np.nan]), "shape must be positive and finite, not nan"),
        ("poisson", ((), 1e19), "rate must be between 0 and 9e18"),
        ("binomial", ((), 2.5, 0.5), "whole number"),
        ("beta", ((3,), [1, 2], 1), "does not broadcast"),
        ("categorical", ((), [0, 0]), "sum of the weights"),
        ("categorical", ((), []), "sum of the weights"),
        ("normal", ((10**14,),), "GiB"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(fi.InputError, match=message):
        getattr(variates, name)(0, *arguments)


def test_a_bad_seed_is_named():
    with pytest.raises(fi.InputError, match="rng must be"):
        variates.normal(-1, ())
