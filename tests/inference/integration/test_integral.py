"""The rules on plain batch functions, with no model."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer._kernels.functions import BatchFunction
from fastinfer.inference.integration import Frame, Target, integrate
from fastinfer.inference.integration.box_rules import GaussKronrod, GenzMalik


def with_coordinates(log_density, dim):
    return BatchFunction.from_python(lambda x: np.vstack([log_density(x), x]), dim, 1 + dim)


def unit_frame(dim):
    return [Frame(np.zeros(dim), np.eye(dim))]


def sheared_log_gamma(x):
    y = np.cumsum(x, axis=0)
    with np.errstate(all="ignore"):
        return np.sum(6 * y - 6 * np.exp(y), axis=0)


def assert_within_error(found, log_integral, mean, sd):
    assert abs(found.log_integral - log_integral) <= found.error
    assert np.abs((found.mean - mean) / sd).max() <= found.error
    assert np.abs(found.sd / sd - 1).max() <= found.error


@pytest.mark.parametrize(
    ("rule", "dim", "rtol"),
    [
        ("gauss_hermite", 1, 1e-8),
        ("gauss_hermite", 3, 1e-5),
        ("double_exponential", 1, 1e-12),
        ("double_exponential", 3, 1e-8),
        ("gauss_kronrod", 1, 1e-12),
        ("gauss_kronrod", 2, 1e-9),
        ("cubature", 3, 1e-3),
        ("cubature", 4, 2e-2),
        ("sobol", 2, 1e-4),
        ("sobol", 7, 3e-3),
    ],
)
def test_each_rule_meets_its_tolerance(rule, dim, rtol):
    frame = Frame(np.zeros(dim), np.linalg.inv(np.tri(dim)) / math.sqrt(6))
    found = integrate(with_coordinates(sheared_log_gamma, dim), [frame], rtol=rtol, rule=rule)
    mean = np.eye(dim)[0] * (special.digamma(6) - math.log(6))
    sd = np.sqrt(special.polygamma(1, 6) * (2 - np.eye(dim)[0]))
    assert found.error <= rtol
    assert_within_error(found, dim * (math.lgamma(6) - 6 * math.log(6)), mean, sd)


def test_kronrod_rule_is_exact_to_degree_22():
    rule = GaussKronrod(1)
    for power in range(0, 24, 2):
        assert rule.weights @ rule.nodes[0] ** power == pytest.approx(2 / (power + 1), abs=1e-14)


@pytest.mark.parametrize("rank", [4, 6])
def test_genz_malik_is_exact_to_degree_7_and_sees_no_error_to_degree_5(rank):
    rule = GenzMalik(rank)
    for powers in itertools.product(range(8), repeat=3):
        if sum(powers) <= 7:
            values = np.prod(rule.nodes[:3].T ** powers, axis=1)
            exact = 2**rank * math.prod((1 - power % 2) / (power + 1) for power in powers)
            assert rule.weights @ values == pytest.approx(exact, abs=1e-12)
            assert sum(powers) > 5 or rule.errors(values[None])[0] < 1e-12


@pytest.mark.parametrize("seed", range(12))
def test_a_jump_is_found_wherever_it_lies(seed):
    edge = np.random.default_rng(seed).uniform(-3, -0.01)
    cut = with_coordinates(lambda x: np.where(x > edge, -(x**2) / 2, np.nan), 1)
    found, exact = integrate(cut, unit_frame(1)), stats.truncnorm(edge, np.inf)
    assert found.error <= 1e-8
    total = math.log(2 * math.pi) / 2 + special.log_ndtr(-edge)
    assert_within_error(found, total, exact.mean(), exact.std())


@pytest.mark.parametrize("width", [1e-30, 1e-4, 1e4, 1e30])
def test_a_frame_of_the_wrong_width_is_corrected(width):
    found = integrate(with_coordinates(lambda x: -((x / width) ** 4), 1), unit_frame(1))
    assert found.error <= 1e-8
    exact = stats.gennorm(4, scale=width)
    assert_within_error(found, math.log(2 * math.gamma(1.25) * width), 0, exact.std())


def test_independent_kinks_are_integrated_one_by_one():
    at = np.linspace(-0.4, 0.7, 12)
    function = with_coordinates(lambda x: -abs(x.T - at).sum(axis=1), 12)
    found = integrate(function, unit_frame(12))
    assert found.error <= 1e-8
    assert_within_error(found, 12 * math.log(2), at, math.sqrt(2))


def test_dependence_only_in_a_tail_prevents_a_split():
    def cut_corner(x):
        return np.where(x[0] + x[1] < 5, -np.sum(abs(x), axis=0), -np.inf)

    found = integrate(with_coordinates(cut_corner, 2), unit_frame(2), rtol=1e-3)
    assert abs(found.log_integral - math.log(4 - 7 * math.exp(-5))) <= found.error <= 1e-3


def test_mass_that_runs_to_the_end_of_the_rule_is_improper():
    found = integrate(with_coordinates(lambda x: -np.log1p(x**2) / 2, 1), unit_frame(1))
    assert found.improper
    assert found.error == math.inf


def test_the_budget_is_kept_and_the_error_stays_honest():
    cone = with_coordinates(lambda x: -np.hypot(x[0] - 0.3, x[1]), 2)
    found = integrate(cone, unit_frame(2), budget=30_000)
    assert found.evaluations <= 30_000
    assert found.error > 1e-8
    assert_within_error(found, math.log(2 * math.pi), [0.3, 0], math.sqrt(3))


@pytest.mark.parametrize("rule", ["cubature", "sobol"])
def test_threads_do_not_change_the_answer(rule):
    def answer(threads):
        target = Target(lambda: with_coordinates(sheared_log_gamma, 3), threads=threads)
        found = integrate(target, unit_frame(3), rule=rule, budget=700_000)
        return found.log_integral, found.error, *found.mean, *found.sd

    assert answer(1) == answer(3)


def test_an_error_in_the_function_is_raised():
    def fragile(x):
        if x.shape[1] > 5:
            raise ZeroDivisionError
        return -(x**2)

    with pytest.raises(ZeroDivisionError):
        integrate(BatchFunction.from_python(fragile, 1, 1), unit_frame(1))


def test_a_budget_too_small_for_any_answer_is_an_error():
    with pytest.raises(fi.InferenceError, match="too few"):
        integrate(with_coordinates(sheared_log_gamma, 3), unit_frame(3), budget=5)


def test_tails_and_kinks_across_the_axes_are_aligned():
    mixing = np.array([[1, 0, 0, 0], [0.5, 1, 0, 0], [-0.3, 0.4, 1, 0], [0.2, -0.6, 0.7, 1]])

    def log_density(x):
        y = np.linalg.solve(mixing, x)
        return -abs(y[0]) - y[1] ** 4 - 3 * np.log1p(y[2] ** 2 / 5) - np.log1p(y[3] ** 2)

    found = integrate(with_coordinates(log_density, 4), unit_frame(4))
    total = math.log(4 * math.gamma(1.25) * math.pi) - stats.t(5).logpdf(0)
    assert abs(found.log_integral - total) <= found.error <= 1e-8
    variances = mixing[:3, :3] ** 2 @ [2, stats.gennorm(4).var(), 5 / 3]
    assert found.sd == pytest.approx([*np.sqrt(variances), math.inf], rel=1e-8)
