"""The compiled density: values against scipy, transforms, and its face to other libraries."""

import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import fastinfer as fi
from fastinfer import dist
from tests import reference_posteriors


def differences(function, x, step=1e-6):
    return np.array([function(x + e) - function(x - e) for e in step * np.eye(len(x))]) / (2 * step)


def regression():
    m = fi.Model()
    x = m.data("x", [0.0, 1.0, 2.0])
    slope = m.param("slope", dist.Normal(1, 2))
    sigma = m.param("sigma", dist.Gamma(2, 3))
    m.observe("y", dist.Normal(slope * x, sigma), [0.1, 0.9, 2.3])
    return m


def test_priors_and_the_jacobian_count_as_asked():
    m, slope, sigma = regression(), 0.7, 1.3
    likelihood = stats.norm.logpdf([0.1, 0.9, 2.3], slope * np.arange(3), sigma)
    prior = stats.norm.logpdf(slope, 1, 2) + stats.gamma.logpdf(sigma, 2, scale=1 / 3)
    free = [slope, np.log(sigma)]
    assert m.compile().logp(free) == pytest.approx(likelihood.sum() + prior + np.log(sigma))
    assert m.compile(jacobian=False).logp(free) == pytest.approx(likelihood.sum() + prior)
    natural = m.compile(space="natural", priors=False)
    assert natural.logp([slope, sigma]) == pytest.approx(likelihood.sum())
    assert natural.logp([slope, -1]) == -np.inf
    assert_allclose(natural.bounds, [[-np.inf, 0], [np.inf, np.inf]])
    assert_allclose(natural.values(natural.pointwise["y"], [slope, sigma]), likelihood)


def test_batches_agree_with_single_points():
    density, points = regression().compile(), np.random.default_rng(0).normal(size=(2, 5, 2))
    values, gradients = density.value_and_grad(points)
    assert_allclose(density.logp(points), values)
    assert_allclose(gradients[1, 3], density.value_and_grad(points[1, 3])[1])
    assert_allclose(density.constrain(points)["sigma"], np.exp(points[..., 1]))
    rows = density.batch_function(["sigma"])(points[0].T)
    assert_allclose(rows, [values[0], np.exp(points[0, :, 1])])
    with pytest.raises(fi.ShapeError, match=r"x must have shape \(2,\)"):
        density.logp([1, 2, 3])


def dependent_bounds(m):
    a = m.param("a", lower=0, upper=1)
    m.param("b", shape=2, lower=-a, upper=1 - a)


DECLARATIONS = {
    "lower": lambda m: m.param("v", shape=2, lower=[1, -3]),
    "upper": lambda m: m.param("v", upper=2),
    "interval": lambda m: m.param("v", shape=(2, 2), lower=-1, upper=[3, 4]),
    "mixed": lambda m: m.param("v", lower=[0, 1, -np.inf, -np.inf], upper=[np.inf, 2, 3, np.inf]),
    "dependent": dependent_bounds,
    "ordered": lambda m: m.param("v", shape=(2, 3), constraint="ordered"),
    "ordered-lower": lambda m: m.param("v", shape=3, lower=1, constraint="ordered"),
    "ordered-upper": lambda m: m.param("v", shape=3, upper=1, constraint="ordered"),
    "ordered-interval": lambda m: m.param("v", dist.Beta(2, 2), shape=3, constraint="ordered"),
    "simplex": lambda m: m.param("v", shape=(2, 4), constraint="simplex"),
    "correlation": lambda m: m.param("v", shape=(4, 4), constraint="corr_cholesky"),
    "correlations": lambda m: m.param("v", dist.LKJCholesky(2), shape=(3, 2, 2)),
    "single": lambda m: (m.param("v", shape=1, constraint="simplex"), m.param("w", lower=0)),
}


@pytest.mark.parametrize("kind", DECLARATIONS)
def test_transforms_invert_and_have_the_right_jacobian(kind):
    m = fi.Model()
    DECLARATIONS[kind](m)
    free, natural = m.compile(), m.compile(space="natural")
    x = np.random.default_rng(0).normal(size=free.dim)
    values = free.constrain(x)
    assert_allclose(free.unconstrain(values), x)
    point = natural.unconstrain(values)
    for name, value in natural.constrain(point).items():
        assert_allclose(value, values[name], atol=1e-14)
    jacobian = differences(lambda y: natural.unconstrain(free.constrain(y)), x)
    assert free.logp(x) - natural.logp(point) == pytest.approx(np.linalg.slogdet(jacobian)[1])
    assert_allclose(free.value_and_grad(x)[1], differences(free.logp, x), atol=1e-7)
    assert len(free.names) == free.dim == natural.dim
    assert np.isfinite([d.logp(d.initial_point()) for d in (free, natural)]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"prior": dist.Normal(1, 2), "lower": 0},
        {"prior": dist.StudentT(5, 0, 2), "lower": 0},
        {"prior": dist.Gamma(2, 1), "upper": 1.5},
        {"prior": dist.Normal(0, 1), "lower": 9, "upper": 10},
        {"prior": dist.Normal(0, 1), "shape": 2, "constraint": "ordered"},
        {"prior": dist.Normal([1, 1], 1), "lower": 0, "constraint": "ordered"},
        {"prior": dist.Dirichlet([2, 3, 1.5])},
        {"prior": dist.LKJCholesky(2, 1.5)},
    ],
)
def test_restricted_priors_are_renormalised(options):
    m = fi.Model()
    m.param("v", **options)
    density, axis = m.compile(), np.linspace(-24, 24, 601)
    heights = np.exp(density.logp(np.stack(np.meshgrid(*[axis] * density.dim), axis=-1)))
    assert heights.sum() * 0.08**density.dim == pytest.approx(1, rel=1e-6)
    assert m.unnormalized_priors == ()


def test_a_truncation_that_moves_keeps_the_prior_of_its_bound():
    m = fi.Model()
    a = m.param("a", dist.Normal(0, 1))
    m.param("b", dist.Normal(0, 1), lower=a)
    density = m.compile(space="natural")
    marginal = integrate.quad(lambda b: np.exp(density.logp([0.8, b])), 0.8, 12)[0]
    assert marginal == pytest.approx(stats.norm.pdf(0.8))
    assert density.logp([0.8, 0.7]) == -np.inf


def test_flat_and_cut_priors_are_listed_as_unnormalised():
    m = fi.Model()
    m.param("flat", lower=0, upper=2)
    m.param("cut", dist.Normal([0, 1], 1), constraint="ordered")
    m.param("proper", dist.Normal(0, 1))
    assert m.unnormalized_priors == ("flat", "cut")


@pytest.mark.parametrize(
    ("make", "value", "outside"),
    [
        (dist.Poisson, 0, -0.5),
        (dist.Bernoulli, 1, 1.5),
        (lambda a: dist.Gamma(a, 1), 1.0, -0.5),
        (lambda a: dist.Uniform(0, 2 * a), 1.0, 0.4),
        (lambda a: dist.Mixture([a, 0.5], dist.Normal([0, 1], 1)), 0.0, 0.7),
    ],
)
def test_a_parameter_outside_its_domain_gives_no_density(make, value, outside):
    m = fi.Model()
    m.observe("y", make(m.param("a")), [value, value])
    density = m.compile()
    assert density.logp([outside]) == -np.inf
    assert density.logp([0.5]) == pytest.approx(2 * make(0.5).logpdf(value))
    assert 'observe("y")' in density.explain([outside])


def test_parameters_that_cannot_leave_their_domain_are_not_tested():
    m = fi.Model()
    rate, p = m.param("rate", lower=0, shape=2), m.param("p", dist.Beta(2, 2))
    m.observe("y", dist.Poisson(rate[[0, 1, 1]] * [1.0, 2.0, 3.0] + np.exp(p)), [1, 2, 3])
    m.observe("z", dist.Bernoulli(1 - p), [1, 0])
    assert not any(term.guards for term in m.compile().terms.values())


def test_values_bound_the_unknown_that_ends_their_support():
    m = fi.Model()
    m.observe("y", dist.Uniform(0, m.param("top", dist.Pareto(2, 1))), [3.0, 41.5, 7.0])
    assert m.compile(space="natural").bounds[0] == [41.5]
    density = m.compile()
    evidence = integrate.quad(lambda x: np.exp(density.logp([x])), -30, 30, epsabs=0)[0]
    assert evidence == pytest.approx(2 / 5 * 41.5**-5)
    assert m.with_data(y=[50.0]).compile(space="natural").bounds[0] == [50.0]


@pytest.mark.parametrize(
    ("make", "peer"),
    [
        (lambda a: dist.Weibull(a, 2), stats.weibull_min(1.4, 0, 2)),
        (dist.Exponential, stats.expon(0, 1 / 1.4)),
        (lambda a: dist.Gamma(a, 2), stats.gamma(1.4, 0, 0.5)),
        (lambda a: dist.StudentT(4, a, 2), stats.t(4, 1.4, 2)),
        (dist.Poisson, stats.poisson(1.4)),
    ],
)
@pytest.mark.parametrize("left", [None, [False, False, True, False]])
@pytest.mark.parametrize("first", [0.0, 2.0])
def test_censoring_and_weights(make, peer, left, first):
    y, right, weights = np.array([first, 1, 3, 4]), [True, False, False, True], [1, 0.5, 2, 0]
    m = fi.Model()
    a = m.param("a", lower=0)
    m.observe("y", make(a), y, right_censored=right, left_censored=left, weights=weights)
    discrete = hasattr(peer.dist, "pmf")
    rows = np.where(right, peer.logsf(y), peer.logpmf(y) if discrete else peer.logpdf(y))
    rows = np.where(left or False, peer.logcdf(y - discrete), rows)
    density, x = m.compile(jacobian=False), np.log([1.4])
    assert density.logp(x) == pytest.approx(rows @ weights)
    assert_allclose(density.value_and_grad(x)[1], differences(density.logp, x), rtol=1e-6)
    assert_allclose(
        density.hessian(x), differences(lambda y: density.value_and_grad(y)[1], x), 1e-5
    )


def test_a_negative_binomial_reaches_its_poisson_limit():
    m = fi.Model()
    m.observe("y", dist.NegativeBinomial(3, m.param("r", lower=0)), y := [0, 1, 4, 9])
    limit = stats.poisson.logpmf(y, 3).sum()
    assert m.compile(jacobian=False).logp([35.0]) == pytest.approx(limit, abs=1e-12)


def test_starts_come_from_init_then_from_the_prior():
    m = fi.Model()
    a = m.param("a", dist.Normal(1000, 1))
    m.param("b", dist.Normal(a, 1), shape=2)
    m.param("c", lower=a)
    m.param("d", dist.Gamma(2, 1), init=7)
    start = m.compile().constrain(m.compile().initial_point())
    assert_allclose(np.hstack(list(start.values())), [1000, 1000, 1000, 1001, 7])


def test_explain_names_the_term_the_row_and_the_values():
    m = fi.Model()
    a = m.param("a")
    m.factor("logs", np.log(a - np.array([0.0, 2.0])))
    m.factor("root", np.sqrt(a - 3))
    text = m.compile().explain([1.0])
    assert 'factor("logs"): the log density is NaN at row 1 (with a = 1' in text
    assert 'factor("root"): the slope in a is not finite' in m.compile().explain([3.0])


def test_which_likelihoods_are_known_to_have_one_maximum():
    def unimodal(make, prior=None):
        m = fi.Model()
        eta = np.array([[1.0, 2], [1, 3]]) @ m.param("beta", prior, shape=2) + 1
        m.observe("y", make(eta, m.param("s", lower=0)), [1, 1])
        return m.compile().unimodal

    assert unimodal(lambda eta, s: dist.Bernoulli(special.expit(eta)), dist.Normal(0, 1))
    assert unimodal(lambda eta, s: dist.Poisson(log_rate=eta / 2))
    assert unimodal(dist.Normal)
    assert unimodal(lambda eta, s: dist.Weibull(s, np.exp(eta)))
    assert unimodal(lambda eta, s: dist.Weibull(np.exp(-s), np.exp(eta)))
    assert not unimodal(dist.Cauchy)
    assert not unimodal(dist.Normal, dist.Normal(0, 1))
    assert not unimodal(lambda eta, s: dist.Normal(eta * s, 1))
    assert not unimodal(lambda eta, s: dist.Normal(np.sin(eta), s))
    assert not unimodal(lambda eta, s: dist.Poisson(log_rate=eta), dist.Cauchy(0, 1))


def test_models_and_densities_pickle():
    m = regression()
    density, x = m.compile(), [0.3, -0.2]
    value = density.value_and_grad(x)[0]
    assert pickle.loads(pickle.dumps(m)).compile().logp(x) == pytest.approx(value)
    restored = pickle.loads(pickle.dumps(density))
    assert restored.value_and_grad(x)[0] == value
    assert restored.values(2 * m["slope"], x) == 0.6


def test_a_compiled_model_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        m = regression()
        m.compile().logp([0, 0])
        assert m.compile().model is m
        density = weakref.ref(m.compile())
        del m
        assert density() is None
    finally:
        gc.enable()


def test_the_low_level_callable_serves_a_c_caller_and_a_new_model():
    density, x = regression().compile(), np.array([0.3, -0.2])
    value, gradient = density.value_and_grad(x)
    wrapped = fi.Model.from_callable(density.low_level(), x).compile()
    assert wrapped.logp(x) == pytest.approx(value)
    assert_allclose(wrapped.hessian(x), density.hessian(x), rtol=1e-7)
    callable_, api = density.low_level(), ctypes.PyDLL(None)
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    address = api.PyCapsule_GetPointer(
        ctypes.py_object(callable_.function), callable_.signature.encode()
    )
    workspace = api.PyCapsule_GetPointer(ctypes.py_object(callable_.user_data), None)
    out = np.empty(3)
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(address)
    assert call(x.ctypes.data, out.ctypes.data, out[1:].ctypes.data, workspace) == 0
    assert_allclose(out, [value, *gradient])


def test_from_function_traces_and_keeps_bounds():
    m = fi.Model.from_function(lambda x: 3 * np.log(x) - x, 2.0, lower=0)
    assert m.compile().constrain(m.compile().initial_point())["x"] == pytest.approx(2)
    assert m.compile().logp([np.log(5)]) == pytest.approx(4 * np.log(5) - 5)
    with pytest.raises(fi.TraceError):
        fi.Model.from_function(lambda x: x if x > 0 else -x, 1.0)
    with pytest.raises(fi.ModelError, match="must return an expression"):
        fi.Model.from_function(lambda x: None, 1.0)


@pytest.mark.parametrize("with_gradient", [True, False])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_from_callable_has_derivatives_at_any_scale(with_gradient, unit):
    def log_density(x):
        value = -np.cosh(x / unit).sum()
        return (value, -np.sinh(x / unit) / unit) if with_gradient else value

    x = unit * np.array([0.0, 0.7])
    density = fi.Model.from_callable(log_density, x).compile()
    assert (density.traced, density.has_gradient) == (False, with_gradient)
    _, gradient, hessian = density.value_grad_hessian(x)
    assert_allclose(gradient * unit, -np.sinh([0, 0.7]), atol=1e-8)
    assert_allclose(hessian * unit**2, -np.diag(np.cosh([0, 0.7])), atol=1e-5)
    assert_allclose(density.batch_function(["x"])(x[:, None])[:, 0], [density.logp(x), *x])


def test_from_callable_checks_what_it_is_given():
    with pytest.raises(fi.ShapeError, match="gradient of shape"):
        fi.Model.from_callable(lambda x: (0.0, [1.0]), [0, 0])
    with pytest.raises(fi.InputError, match="At init the log density is nan"):
        fi.Model.from_callable(lambda x: np.nan, [0, 0])
    with pytest.raises(fi.ModelError, match="only derived"):
        fi.Model.from_callable(lambda x: 0.0, [0, 0]).param("more")


@pytest.mark.parametrize("name", reference_posteriors.NAMES)
def test_reference_models_have_the_gradient_of_their_value(shared_data, name):
    density = reference_posteriors.model(shared_data, name).compile()
    x = density.initial_point() + 0.01 * np.cos(np.arange(density.dim))
    value, gradient = density.value_and_grad(x)
    assert_allclose(gradient, differences(density.logp, x, 1e-5), 1e-4, 1e-4 + 1e-9 * abs(value))


# The joint modes of the three hierarchical models lie far from their means.
@pytest.mark.parametrize(
    "name", [n for n in reference_posteriors.NAMES if not n.startswith(("eight", "gp", "radon"))]
)
def test_reference_models_peak_near_their_reference_means(shared_data, name):
    fit = fi.posterior_mode(reference_posteriors.model(shared_data, name), starts=1)
    for quantity, moments in reference_posteriors.reference(shared_data, name).items():
        assert np.all(abs(fit.estimate[quantity] - moments["mean"]) < 1.2 * moments["sd"])
