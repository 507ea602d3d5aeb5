import math

import autograd
import autograd.numpy as anp
import numpy as np
import pytest

import fastinfer as fi
from fastinfer.inference.peak import Restricted, find_peak, find_peaks, lbfgs, newton


class Traced:
    def __init__(self, function, **attributes):
        self.logp = function
        self.value_and_grad = autograd.value_and_grad(function)
        self._hessian = autograd.hessian(function)
        self.calls = 0
        vars(self).update(attributes)

    def value_grad_hessian(self, x):
        self.calls += 1
        return *self.value_and_grad(x), np.ascontiguousarray(self._hessian(x))


pytestmark = pytest.mark.filterwarnings("ignore:Output seems independent")

X = np.arange(12) * 200.0
COUNTS = np.array([3, 5, 4, 8, 6, 9, 12, 10, 15, 14, 19, 23])
CAUCHY = np.array([-4.1, -3.9, -4.0, 3.8, 4.0, 4.3, 3.5])


def poisson(x):
    return Traced(lambda b: anp.sum(COUNTS * (b[0] + b[1] * x) - anp.exp(b[0] + b[1] * x)))


def logistic(x, y):
    sign = 1 - 2 * np.array(y)
    return Traced(lambda b: -anp.sum(anp.logaddexp(0, sign * (b[0] + b[1] * np.array(x)))))


def cauchy():
    return Traced(lambda x: -anp.sum(anp.log1p((CAUCHY - x[0]) ** 2)) - 7 * math.log(math.pi))


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_the_peak_and_the_path_to_it_do_not_depend_on_units(unit):
    peak = newton(poisson(X * unit), np.zeros(2))
    assert peak.converged
    assert peak.iterations == newton(poisson(X), np.zeros(2)).iterations
    np.testing.assert_allclose(peak.point * [1, unit], [1.3228273727502717, 8.110975221497867e-4])
    errors = np.sqrt(peak.covariance.diagonal()) * [1, unit]
    np.testing.assert_allclose(errors, [0.22340589001693148, 1.401423916074712e-4], rtol=1e-8)


def test_log_integral_is_stirlings_formula():
    peak = find_peak(Traced(lambda x: 10 * anp.log(x[0]) - x[0]), [1.0])
    assert math.exp(peak.log_integral) == pytest.approx(3598695.618741036, rel=1e-9)


def test_follows_a_narrow_curved_ridge():
    peak = newton(Traced(lambda x: -1e6 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2), [-1.2, 1])
    assert peak.converged
    assert peak.iterations < 60
    np.testing.assert_allclose(peak.point, 1)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_scale_that_starts_far_off_is_found(unit):
    y = (50 + np.random.default_rng(0).normal(size=30)) * unit
    normal = Traced(lambda x: -anp.sum((y - x[0]) ** 2) * anp.exp(-2 * x[1]) / 2 - 30 * x[1])
    peak = newton(normal, np.zeros(2))
    assert peak.converged
    np.testing.assert_allclose([peak.point[0], np.exp(peak.point[1])], [y.mean(), y.std()])


def test_leaves_a_saddle_point():
    peak = newton(Traced(lambda x: -((x[0] * x[1] - 4) ** 2) - (x[0] - x[1]) ** 2), np.zeros(2))
    assert peak.converged
    np.testing.assert_allclose(np.abs(peak.point), 2)


@pytest.mark.parametrize("shift", [0, 1])
def test_separation_diverges(shift):
    x = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1]) + shift
    peak = newton(logistic(x, [0, 1, 0, 1, 1, 0, 1, 1, 1]), np.zeros(2))
    assert peak.status == "diverging"
    assert peak.value == pytest.approx(-4.1588830833596715, abs=1e-9)
    np.testing.assert_allclose(peak.drift / abs(peak.drift[1]), [-shift, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("function", "status", "flat"),
    [
        (lambda x: -(x[0] ** 4) - (x[1] - 1) ** 2, "flat", 1),
        (lambda x: -((x[0] + 3 * x[1] - 1) ** 2), "flat", 1),
        (lambda x: -((x[0] * x[1] - 3) ** 2), "flat", 1),
        (lambda x: -((x[0] - 3) ** 2), "flat", 1),
        (lambda x: -anp.exp(x[0]) - anp.cosh(x[1]), "diverging", 1),
        (lambda x: -anp.exp(x[0]) - anp.exp(-x[1]), "diverging", 2),
        (lambda x: -((x[0] - 3) ** 2) * anp.exp(-2 * x[1]) - 5 * x[1], "unbounded", 0),
        (lambda x: x[0] - x[1] ** 2, "unbounded", 0),
        (lambda x: -anp.abs(x[0] - 0.123) - x[0] ** 2 - x[1] ** 2, "stalled", 0),
    ],
)
def test_irregular_ends_are_told_apart(function, status, flat):
    peak = newton(Traced(function), np.array([0.7, 0.4]))
    assert (peak.status, peak.flat_directions.shape[1]) == (status, flat)
    assert peak.reason
    assert np.isfinite(peak.covariance).all()


def test_a_maximum_on_a_bound_keeps_its_score():
    y = np.array([-0.9, 0.4, -1.3, 0.2, -0.4])
    bounds = np.array([0, -np.inf]), np.full(2, np.inf)
    density = Traced(
        lambda x: -anp.sum((y - x[0]) ** 2) / 2 - (x[1] - x[0] - 1) ** 2, bounds=bounds
    )
    peak = find_peak(density, [2.0, 0.0])
    assert (peak.status, list(peak.on_bound)) == ("bound", [True, False])
    np.testing.assert_allclose(peak.point, [0, 1], atol=1e-12)
    np.testing.assert_allclose(peak.gradient, [-2, 0], atol=1e-8)


def test_a_bound_where_the_density_vanishes_is_avoided():
    bounds = np.zeros(1), np.full(1, np.inf)
    peak = find_peak(Traced(lambda x: anp.log(x[0]) - 500 * x[0], bounds=bounds), [3.0])
    assert peak.converged
    assert peak.point[0] == pytest.approx(1 / 500)


def test_several_starts_find_both_modes_best_first():
    peaks = find_peaks(Traced(cauchy().logp, initial_point=lambda: np.array([-1.0])))
    np.testing.assert_allclose(
        [p.point[0] for p in peaks], [3.7800444488876885, -3.821234380713555]
    )
    assert peaks[0].log_integral == pytest.approx(-20.72093209177528, abs=1e-8)


def test_a_search_stops_early_at_a_known_peak():
    first = newton(objective := cauchy(), [3.0])
    alone = objective.calls
    assert newton(objective, [3.0], known=[first]) is first
    assert objective.calls - alone < alone


def test_a_start_outside_the_support_is_moved_or_explained():
    assert find_peak(Traced(lambda x: anp.log(x[0] - 5) - x[0]), [0.0]).point == pytest.approx(6)
    nowhere = Traced(lambda x: x[0] * np.nan, explain=lambda x: "Term 'y' is NaN.")
    with pytest.raises(fi.InferenceError, match="Term 'y' is NaN"):
        find_peak(nowhere, [0.0])


def test_restricted_maximises_over_the_rest():
    rest = Restricted(poisson(X), np.zeros(2), [0])
    assert rest.whole(newton(rest, rest.start).point) == pytest.approx([math.log(COUNTS.mean()), 0])


class ManyGammas:
    def __init__(self, dim):
        self.shape, self.unit = np.linspace(1, 50, dim), np.geomspace(0.01, 10, dim)

    def logp(self, x):
        return np.sum(self.shape * x * self.unit - np.exp(x * self.unit))

    def value_and_grad(self, x):
        return self.logp(x), self.unit * (self.shape - np.exp(x * self.unit))

    def value_grad_hessian(self, x):
        return *self.value_and_grad(x), np.diag(-(self.unit**2) * np.exp(x * self.unit))


def test_lbfgs_learns_the_units():
    gammas = ManyGammas(300)
    ascent = lbfgs(gammas.value_and_grad, np.zeros(300))
    assert ascent.converged
    np.testing.assert_allclose(np.exp(ascent.point * gammas.unit), gammas.shape, rtol=1e-4)


def test_many_unknowns():
    gammas = ManyGammas(300)
    peak = find_peak(gammas, np.zeros(300))
    assert peak.converged
    np.testing.assert_allclose(peak.covariance.diagonal(), 1 / (gammas.shape * gammas.unit**2))


def test_an_interior_maximum_is_not_mistaken_for_a_bound():
    beta = Traced(lambda t: 4 * anp.log(t[0]) + 7 * anp.log(1 - t[0]))
    peak = newton(beta, [0.3], bounds=(np.zeros(1), np.ones(1)), tolerance=1e-11)
    assert (peak.status, peak.point[0]) == ("converged", pytest.approx(4 / 11))


@pytest.mark.parametrize("separated", [False, True])
def test_gradient_steps_spare_hessians_and_change_nothing_else(separated):
    rng = np.random.default_rng(0)
    design = np.column_stack([rng.normal(size=(2000, 5)), np.arange(2000) < 30])
    y = (rng.random(2000) < 1 / (1 + np.exp(-design.sum(axis=1)))) | (
        separated & (design[:, 5] > 0)
    )
    plain, spared = (
        Traced(lambda b: -anp.sum(anp.logaddexp(0, (1 - 2 * y) * anp.dot(design, b))))
        for _ in range(2)
    )
    expected, peak = newton(plain, np.zeros(6)), newton(spared, np.zeros(6), costly=True)
    assert peak.status == expected.status == ("diverging" if separated else "converged")
    np.testing.assert_allclose(peak.point[:5], expected.point[:5], rtol=1e-9)
    np.testing.assert_allclose(peak.covariance.diagonal()[:5], expected.covariance.diagonal()[:5])
    assert spared.calls <= (plain.calls if separated else 2)
