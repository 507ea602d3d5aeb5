"""One battery for every scalar family: values, tails, edges, derivatives and draws."""

import itertools
import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastinfer as fi
from fastinfer import dist, expr
from tests.distributions.scalar_cases import CASES

LEVELS = np.array([1e-4, 0.03, 0.31, 0.52, 0.83, 0.999])


@pytest.fixture(params=CASES)
def case(request):
    with mp.workdps(40):
        yield CASES[request.param]


def peer_logpdf(case, x):
    return case.peer.logpmf(x) if case.ours.support.discrete else case.peer.logpdf(x)


def test_values_match_scipy(case):
    ours, peer, x = case.ours, case.peer, case.peer.ppf(LEVELS)
    assert_allclose(ours.logpdf(x), peer_logpdf(case, x), rtol=1e-10, atol=1e-11)
    for name in ("cdf", "sf", "logcdf", "logsf"):
        expected = getattr(peer, name)(x)
        finite = expected > -30
        assert_allclose(getattr(ours, name)(x)[finite], expected[finite], 1e-8, 1e-13, err_msg=name)
    assert_allclose(ours.ppf(LEVELS), x, rtol=1e-9)
    assert np.ndim(ours.logpdf(x[0])) == np.ndim(ours.cdf(x[0])) == np.ndim(ours.ppf(0.5)) == 0


def test_expressions_give_what_numbers_give(case):
    points = np.r_[case.peer.ppf(LEVELS), -7.0, 0.5, 1e3]
    x, theta = expr.variable("x", points.shape), expr.variable("theta", (len(case.parameters) + 1,))
    traced = case.make(*(theta[k] for k in range(len(case.parameters))))
    names = ("logpdf", "logcdf", "logsf")
    function = expr.Function([x, theta], [getattr(traced, name)(x) for name in names])
    for name, found in zip(names, function(points, np.r_[case.parameters, 0]), strict=True):
        assert_allclose(found, getattr(case.ours, name)(points), 1e-9, 1e-13, err_msg=name)


def test_the_edges_of_the_support(case):
    ours = case.ours
    lower, upper = float(ours.support.lower), float(ours.support.upper)
    outside = np.array([-np.inf, lower - 1, upper + 1, np.inf])
    assert_array_equal(ours.logpdf(outside), -np.inf)
    assert_array_equal(ours.cdf(outside), [0, 0, 1, 1])
    assert_array_equal(ours.sf(outside), [1, 1, 0, 0])
    assert_array_equal(ours.ppf([0, 1]), [lower, upper])
    assert np.isnan(ours.logpdf(np.nan))
    edges = np.array([edge for edge in (lower, upper) if np.isfinite(edge)])
    assert_allclose(ours.logpdf(edges), peer_logpdf(case, edges), rtol=1e-10)
    if ours.support.discrete:
        assert ours.logpdf(lower + 0.5) == -np.inf
        assert ours.cdf(lower + 0.5) == ours.cdf(lower)
        values = np.unique(case.peer.ppf(LEVELS))
        assert_array_equal(ours.ppf(ours.cdf(values)), values)


def test_far_quantiles_invert_the_tails_and_have_exact_densities(case):
    ours, support = case.ours, case.ours.support
    for p in (1e-12, 1 - 1e-12) if support.lower not in (0, -np.inf) else (1e-40, 1 - 1e-12):
        x = ours.ppf(p)
        exact = case.exact(mp.mpf(x), *map(mp.mpf, case.parameters))
        assert_allclose(ours.logpdf(x), float(exact), rtol=1e-10, atol=1e-11)
        if not support.discrete and type(ours) is not dist.Truncated:
            tail = ours.cdf(x) if p < 0.5 else ours.sf(x)
            assert_allclose(tail, min(p, 1 - p), rtol=2e-3 if support.closed else 1e-8)


def test_three_derivatives_match_mpmath(case):
    value = float(case.peer.ppf(0.62))
    if not case.parameters:
        return
    m = fi.Model()
    theta = m.param("theta", shape=len(case.parameters))
    m.observe("y", case.make(*(theta[k] for k in range(len(case.parameters)))), [value])
    density, point = m.compile(), np.array(case.parameters)
    found = density.value_grad_hessian(point)
    hessian = expr.hessian(density.log_density, density.x)
    found += density.compile([expr.jacobian(hessian, density.x)])(point)
    for order, derivatives in enumerate(found):
        for axes in itertools.combinations_with_replacement(range(len(point)), order):
            counts = tuple(np.bincount(axes, minlength=len(point)).tolist()) if axes else 0
            with mp.workdps(60):
                log_density = lambda *p: case.exact(mp.mpf(value), *p)  # noqa: E731
                exact = (
                    mp.diff(log_density, case.parameters, counts) if axes else log_density(*point)
                )
            assert_allclose(
                np.asarray(derivatives)[axes], float(exact), 1e-6, 1e-9, err_msg=str(axes)
            )


def test_draws_follow_the_distribution(case):
    ours, count = case.ours, 20_000
    draws = ours.sample(count, rng=1)
    assert draws.dtype == (np.int64 if ours.support.discrete else np.float64)
    cuts = np.unique(case.peer.ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]))
    expected = count * np.diff(case.peer.cdf(cuts), prepend=0, append=1)
    found = np.bincount(np.searchsorted(cuts, draws), minlength=len(cuts) + 1)
    possible = expected > 1e-6
    assert found[~possible].sum() == 0
    assert stats.chisquare(found[possible], expected[possible]).pvalue > 1e-4
    assert_array_equal(
        ours.sample((2, 3), rng=5), pickle.loads(pickle.dumps(ours)).sample((2, 3), 5)
    )
    assert np.ndim(ours.sample(rng=0)) == 0


def test_guesses_are_valid_and_near(case):
    family = type(case.ours)
    guess = family.guess(case.ours.sample(4000, rng=2).astype(float))
    for name, value in guess.items():
        assert family.domains[name].contains(value)
        if name in case.ours.parameters and case.ours.parameters[name] < 20:
            assert_allclose(value, case.ours.parameters[name], rtol=0.45, atol=0.1, err_msg=name)


def student_tail(df, t):
    return mp.betainc(df / 2, 0.5, 0, df / (df + mp.mpf(t) ** 2), regularized=True) / 2


FAR_TAILS = [
    (dist.Normal(0, 1).logsf, 1e3, lambda x: mp.ncdf(-x)),
    (dist.HalfNormal(1).logsf, 90, lambda x: 2 * mp.ncdf(-x)),
    (dist.HalfNormal(1).logcdf, 1e-200, lambda x: mp.erf(x / mp.sqrt(2))),
    (dist.Cauchy(0, 1).logcdf, -1e200, lambda x: mp.atan(-1 / x) / mp.pi),
    (dist.HalfCauchy(1).logsf, 1e200, lambda x: 2 * mp.atan(1 / x) / mp.pi),
    (dist.StudentT(30).logsf, 1e20, lambda x: student_tail(30, x)),
    (dist.StudentT(3).logcdf, 1e-9, lambda x: 1 - student_tail(3, x)),
    (dist.Logistic(0, 1).logsf, 2e3, lambda x: 1 / (1 + mp.exp(x))),
    (dist.Gumbel(0, 1).logsf, 2e3, lambda x: -mp.expm1(-mp.exp(-x))),
    (dist.Laplace(0, 1).logsf, 2e3, lambda x: mp.exp(-x) / 2),
    (dist.Gamma(2.5, 1).logsf, 5e3, lambda x: mp.gammainc(2.5, x, regularized=True)),
    (dist.Gamma(300, 1).logcdf, 0.01, lambda x: mp.gammainc(300, 0, x, regularized=True)),
    (dist.InverseGamma(2, 1).logcdf, 1e-4, lambda x: mp.gammainc(2, 1 / x, regularized=True)),
    (dist.LogNormal(0, 1).logcdf, 1e-100, lambda x: mp.ncdf(mp.log(x))),
    (dist.Weibull(5, 1).logcdf, 1e-100, lambda x: -mp.expm1(-(x**5))),
    (dist.Exponential(1).logcdf, 1e-200, lambda x: -mp.expm1(-x)),
    (dist.Beta(200, 3).logcdf, 1e-3, lambda x: mp.betainc(200, 3, 0, x, regularized=True)),
    (dist.Beta(3, 900).logsf, 0.75, lambda x: mp.betainc(900, 3, 0, 1 - x, regularized=True)),
    (dist.Beta(0.01, 2).logsf, 1e-30, lambda x: 1 - mp.betainc(0.01, 2, 0, x, regularized=True)),
    (dist.Poisson(2).logsf, 500, lambda x: mp.gammainc(x + 1, 0, 2, regularized=True)),
    (dist.Poisson(3000).logcdf, 2, lambda x: mp.gammainc(x + 1, 3000, regularized=True)),
    (dist.Binomial(5000, 0.5).logcdf, 1, lambda x: 5001 / mp.mpf(2) ** 5000),
    (dist.Binomial(3, logit=60).logcdf, 2, lambda x: 1 - (1 + mp.exp(-60)) ** -3),
    (dist.NegativeBinomial(1, 1).logsf, 3000, lambda x: mp.mpf(2) ** -(x + 1)),
    (dist.Bernoulli(logit=800).logpdf, 0, lambda x: 1 / (1 + mp.exp(800))),
    (dist.Truncated(dist.Normal(), 50, 60).logsf, 55, lambda x: mp.ncdf(-x) / mp.ncdf(-50)),
    (dist.NegativeBinomial(3, 1e15).logpdf, 2, lambda x: mp.exp(-3) * 4.5),
    (dist.StudentT(1e14).logpdf, 2, lambda x: mp.npdf(x)),
]


@pytest.mark.parametrize(("function", "x", "exact"), FAR_TAILS)
def test_far_tails_match_mpmath(function, x, exact):
    with mp.workdps(80):
        assert_allclose(function(x), float(mp.log(exact(mp.mpf(x)))), rtol=1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dist.Normal(0, -1), "Normal: scale takes finite numbers > 0, but got -1"),
        (lambda: dist.Normal([0, np.nan], 1), "loc .* NaN at row 1"),
        (lambda: dist.Normal([0, 1], [1, 2, 3]), r"\(2,\) and \(3,\) do not broadcast"),
        (lambda: dist.Normal("a", 1), "loc must be an array of real numbers"),
        (lambda: dist.Poisson(1, log_rate=0), "exactly one of rate and log_rate"),
        (lambda: dist.Binomial(2.5, 0.5), "n takes whole numbers"),
        (lambda: dist.Bernoulli(1.2), "p takes finite numbers >= 0 and <= 1"),
        (lambda: dist.NegativeBinomial(2), "dispersion is required"),
        (lambda: dist.Uniform(2, 1), "low must be less than high"),
        (lambda: dist.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: dist.Truncated(dist.Gamma(2, 1), upper=-1), "lower must be less than upper"),
        (lambda: dist.Truncated(dist.Dirichlet([1, 1]), 0), "scalar distribution"),
        (lambda: dist.Truncated(dist.Normal, 0), r"call the family"),
        (lambda: dist.Mixture([0.5, 0.5], [dist.Normal()]), "2 probabilities but 1 components"),
        (lambda: dist.Mixture([0.5, 0.5], [dist.Normal(), dist.Poisson(1)]), "all discrete"),
        (lambda: dist.Normal().ppf(1.5), "ppf takes"),
        (lambda: dist.Normal([0, 1, 2], 1).sample(5), r"ask for size \(5, 3\)"),
        (lambda: dist.Normal().sample(-1), "size must be a count"),
        (lambda: dist.Normal(expr.variable("m", ()), 1).sample(), "fi.simulate"),
        (lambda: dist.Dirichlet([1, 1]).cdf([0.5, 0.5]), "no distribution function"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(fi.FastinferError, match=message):
        make()


def test_parameters_are_copied():
    scales = np.ones(3)
    normal = dist.Normal(0, scales)
    scales[:] = -1
    assert_allclose(normal.logpdf(0), stats.norm.logpdf(np.zeros(3)))


def test_certain_outcomes_have_log_probability_zero():
    assert_array_equal(dist.Bernoulli([0, 1]).logpdf([[0, 1], [1, 0]]), [[0, 0], [-np.inf] * 2])
    assert dist.Poisson(0).logpdf(0) == dist.Geometric(1).logpdf(1) == 0
    assert_allclose(dist.Binomial([0, 3], [0.5, 1]).logpdf([0, 3]), 0, atol=1e-15)
    assert dist.Gamma(1, 2).logpdf(0) == dist.Weibull(1, 0.5).logpdf(0) == pytest.approx(np.log(2))
