import math
import tracemalloc

import numpy as np
import pytest

import fastinfer as fi
from fastinfer import dist

METHODS = ["plain", "antithetic", "sobol"]
STANDARD = dist.Normal(0, 1)


def test_value_and_error_are_those_of_all_the_values():
    seen = []

    def function(x):
        seen.append(1e9 + x)
        return seen[-1]

    estimate = fi.expectation(function, STANDARD, 150_001, rng=0)
    values = np.concatenate(seen) - 1e9
    assert estimate.draws == len(values) == 150_001
    assert estimate.value - 1e9 == pytest.approx(values.mean(), abs=1e-6)
    assert estimate.se == pytest.approx(values.std(ddof=1) / math.sqrt(len(values)))


@pytest.mark.parametrize("method", METHODS)
def test_intervals_cover_at_their_level(method):
    repeats = 40 if method == "sobol" else 300
    estimates = [
        fi.expectation(np.exp, dist.Uniform(0, 1), 512, method=method, rng=s)
        for s in range(repeats)
    ]
    covered = [low < math.e - 1 < high for low, high in (each.interval(0.8) for each in estimates)]
    assert np.mean(covered) == pytest.approx(0.8, abs=1.2 / math.sqrt(repeats))


def test_antithetic_and_sobol_draws_cut_the_error():
    plain, paired, sobol = (
        fi.expectation(np.exp, dist.Uniform(0, 1), 2**14, method=m, rng=1).se for m in METHODS
    )
    assert sobol * 100 < paired * 4 < plain


@pytest.mark.parametrize("method", METHODS)
def test_several_distributions_and_array_values(method):
    laws = (
        dist.MultivariateNormal([1, 2], cov=[[1, 0.5], [0.5, 2]]),
        dist.Exponential([1 / 3, 1 / 4]),
    )
    estimate = fi.expectation(lambda x, k: x * x[:, :1] + k, laws, 8192, method=method, rng=2)
    assert (abs(estimate.value - [5, 6.5]) < 4 * estimate.se).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_tolerance_is_met_without_much_waste(method):
    estimate = fi.expectation(np.cos, STANDARD, atol=1e-3, method=method, rng=3)
    low, high = estimate.interval()
    assert high - low <= 2e-3
    assert estimate.value == pytest.approx(math.exp(-0.5), abs=2e-3)
    assert estimate.draws < 2e6


def test_a_rare_event_is_not_taken_for_zero():
    estimate = fi.expectation(lambda x: x > 4.3, STANDARD, rtol=0.5, rng=4)
    assert estimate.value == pytest.approx(8.54e-6, rel=0.6)
    with pytest.warns(fi.InferenceWarning, match="same value"):
        fi.expectation(lambda x: x > 7, STANDARD, 10_000, rng=4)


@pytest.mark.parametrize(
    "law", [dist.Cauchy(0, 1), dist.StudentT(1.5, 100, 1), dist.StudentT(2, 0, 1)]
)
@pytest.mark.parametrize("size", [{"draws": 1_000_000}, {"atol": 1e-4}])
def test_an_infinite_variance_is_noticed(law, size):
    with pytest.warns(fi.InferenceWarning, match="variance"):
        estimate = fi.expectation(lambda x: x, law, rng=5, **size)
    assert estimate.draws < 5e6


@pytest.mark.parametrize(
    ("function", "law"),
    [
        (np.exp, STANDARD),
        (lambda x: x, dist.StudentT(4, 0, 1)),
        (lambda x: x**4, STANDARD),
        (lambda x: x + 1000 * (x > 2.8), STANDARD),
        (lambda k: k, dist.Poisson(0.3)),
    ],
)
def test_a_finite_variance_passes(function, law):
    assert all(fi.expectation(function, law, rng=seed).check.passed for seed in range(5))


def test_an_unreachable_tolerance_fails_the_check():
    with pytest.warns(fi.InferenceWarning, match="max_draws"):
        assert fi.expectation(np.sin, STANDARD, atol=1e-9, max_draws=50_000, rng=6).draws == 50_000


def test_memory_does_not_grow_with_the_draws():
    tracemalloc.start()
    fi.expectation(np.square, STANDARD, 10_000_000, rng=7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("method", METHODS)
def test_threads_do_not_change_the_result(method):
    one, three = (
        fi.expectation(np.cos, STANDARD, 300_000, method=method, rng=8, threads=n) for n in (1, 3)
    )
    assert (one.value, one.se) == (three.value, three.se)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.sum, STANDARD), {}, "one per row"),
        ((lambda x: np.where(x > 3, np.nan, x), STANDARD), {}, "gave nan at 3"),
        ((np.sin, STANDARD, 10), {"atol": 0.1}, "not both"),
        ((np.sin, STANDARD), {"atol": 0}, "atol must be positive"),
        ((np.sin, dist.Dirichlet([1, 1])), {"method": "sobol"}, "quantiles"),
        ((STANDARD, np.sin), {}, "callable"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(fi.FastinferError, match=message):
        fi.expectation(*arguments, rng=0, **options)


def test_a_scalar_function_is_told_how_to_vectorize():
    with pytest.raises(TypeError, match="np.vectorize"):
        fi.expectation(math.sin, STANDARD)


def test_the_running_mean_ends_at_the_estimate():
    estimate = fi.expectation(np.cos, STANDARD, rng=9)
    _, running = estimate.plot().axes
    assert tuple(running.lines[0].get_xydata()[-1]) == (100_000, estimate.value)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_error_scales_with_the_values(unit):
    plain = fi.expectation(np.cos, dist.Normal(0, 1), rng=0)
    scaled = fi.expectation(lambda x: unit * np.cos(x), dist.Normal(0, 1), rng=0)
    assert scaled.se / unit == pytest.approx(plain.se)


@pytest.mark.parametrize("weights", [[1.0], [1.0, 50.0]])
def test_sobol_sequences_that_agree_by_chance_do_not_end_the_search(weights):
    edge = (300 + 0.01) / 1024
    estimate = fi.expectation(
        lambda x: np.outer(x < edge, weights), dist.Uniform(0, 1), rtol=1e-5, method="sobol", rng=0
    )
    assert estimate.value == pytest.approx(edge * np.array(weights), rel=1e-5)


def test_integers_that_overflow_are_refused():
    with pytest.raises(fi.InputError, match="astype"):
        fi.expectation(lambda x: x**10, dist.Poisson(100), rng=0)
