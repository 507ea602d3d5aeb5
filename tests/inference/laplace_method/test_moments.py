import pickle

import numpy as np
import pytest
from scipy import special, stats

import fastinfer as fi
from fastinfer import dist

MIXING = np.array([[1.0, 0.4, -0.3], [0.2, 1.5, 0.5], [-0.6, 0.1, 0.8]])
SHAPES = np.array([6.0, 9.0, 14.0])


def mixed_log_gammas(x):
    """MIXING @ x holds the logs of independent Gamma variables, so all its moments are known."""
    return np.sum(SHAPES * (MIXING @ x) - np.exp(MIXING @ x))


@pytest.fixture(scope="module")
def skewed():
    return fi.laplace(fi.Model.from_function(mixed_log_gammas, np.zeros(3)), check=False)


@pytest.fixture(scope="module")
def normal():
    model = fi.Model()
    model.param("x", dist.Normal(0.3, 1))
    return fi.laplace(model, draws=40_000, rng=0)


def test_second_order_in_three_dimensions_adds_up_stirlings_corrections(skewed):
    second = fi.laplace(skewed.model, order=2, check=False).log_evidence
    assert second - skewed.log_evidence == pytest.approx(np.log1p(np.sum(1 / (12 * SHAPES))))
    exact = special.gammaln(SHAPES).sum() - np.linalg.slogdet(MIXING)[1]
    assert second == pytest.approx(exact, abs=5e-4)


def test_mgf_moments_are_the_series_of_digamma_and_trigamma(skewed):
    unmix = np.linalg.inv(MIXING)
    assert skewed.mean("x") == pytest.approx(unmix @ (np.log(SHAPES) - 1 / (2 * SHAPES)))
    assert skewed.cov("x") == pytest.approx(unmix * (1 / SHAPES + 1 / (2 * SHAPES**2)) @ unmix.T)
    assert skewed.cov("x", method="normal") == pytest.approx(unmix / SHAPES @ unmix.T)


def test_the_mgf_formula_is_the_derivative_of_the_tilted_integral(skewed):
    def g(x):
        return np.sin(x[0]) * x[1] + x[2] ** 3 / 10

    def tilted(s):
        model = fi.Model.from_function(lambda x: mixed_log_gammas(x) + s * g(x), skewed.mode["x"])
        return fi.laplace(model, check=False, starts=0).log_evidence

    step = 5e-4
    behind, here, ahead = map(tilted, (-step, 0.0, step))
    quantity = g(skewed.model["x"])
    assert skewed.mean(quantity, "mgf") == pytest.approx((ahead - behind) / (2 * step), rel=1e-5)
    curvature = (ahead - 2 * here + behind) / step**2
    assert skewed.var(quantity, "mgf") == pytest.approx(curvature, rel=1e-4)


def test_covariances_of_positive_and_negative_quantities(skewed):
    gammas = np.exp(MIXING @ skewed.model["x"])
    pair = np.stack([gammas[0] + gammas[1], -gammas[1] - gammas[2]])
    assert skewed.mean(pair) == pytest.approx([15, -23], rel=3e-3)
    assert skewed.cov(pair) == pytest.approx(np.array([[15, -9], [-9, 23]]), rel=0.02)
    assert np.diag(skewed.cov(pair)) == pytest.approx(skewed.var(pair))


def test_a_square_beside_its_zero_is_not_put_through_a_logarithm(normal):
    square = normal.model["x"] ** 2
    assert (normal.mean(square), normal.var(square)) == pytest.approx((1.09, 2.36))


@pytest.mark.parametrize(
    "g",
    [
        np.abs,
        lambda x: x > 1,
        lambda x: np.maximum(x, 0),
        lambda x: np.cos(4 * x),
        lambda x: (x - 0.3) ** 4,
    ],
)
def test_a_quantity_that_no_series_describes_is_still_right(normal, g):
    x = np.linspace(-9, 9, 200_001)
    weights = stats.norm(0.3).pdf(x) * (x[1] - x[0])
    mean = weights @ g(x)
    sd = np.sqrt(weights @ (g(x) - mean) ** 2)
    assert normal.mean(g(normal.model["x"])) == pytest.approx(mean, abs=0.03 * sd)
    assert normal.sd(g(normal.model["x"])) == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize("method", ["auto", "fully_exponential", "mgf", "normal"])
def test_a_variance_survives_a_huge_mean_and_is_never_negative(normal, method):
    x = normal.model["x"]
    assert normal.sd(1e9 + x, method) == pytest.approx(1, rel=1e-6)
    assert normal.var(3 + np.sin(3 * x), method) > 0


def test_a_softmax_is_smooth(skewed):
    shares = fi.math.softmax(MIXING @ skewed.model["x"])
    dirichlet = SHAPES / SHAPES.sum()
    assert skewed.mean(shares, "fully_exponential") == pytest.approx(dirichlet, rel=3e-3)


def test_a_constant_has_no_spread(normal):
    constant = 0 * normal.model["x"] + 2
    assert (normal.mean(constant), normal.sd(constant)) == (2, 0)


def test_a_named_method_that_cannot_apply_says_so(normal):
    x = normal.model["x"]
    with pytest.raises(fi.InputError, match="corner or a jump"):
        normal.mean(abs(x), "mgf")
    with pytest.raises(fi.InputError, match="method must be one of"):
        normal.mean(x, "exact")
    with pytest.raises(fi.InferenceError, match="no smooth peak"):
        normal.mean(np.exp(x**2), "fully_exponential")


def test_predictive_mass_matches_the_negative_binomial():
    model = fi.Model()
    rate = model.param("rate", dist.Gamma(2, 1))
    model.observe("y", dist.Poisson(rate), [3, 5, 4, 6, 2, 7])
    post, counts = fi.laplace(model), np.arange(-1, 25)
    truth = stats.nbinom(29, 7 / 8).pmf(counts)
    assert post.predictive_density("y", counts) == pytest.approx(truth, rel=2e-3, abs=0)
    doubled = post.predictive_density(dist.Poisson(2 * rate), 9, log=True)
    assert doubled == pytest.approx(stats.nbinom(29, 7 / 9).logpmf(9), abs=2e-3)


def test_an_untraced_callable_gives_the_same_moments(skewed):
    def value_and_grad(x):
        return mixed_log_gammas(x), (SHAPES - np.exp(MIXING @ x)) @ MIXING

    post = fi.laplace(fi.Model.from_callable(value_and_grad, np.zeros(3)), check=False)
    assert post.mean("x") == pytest.approx(skewed.mean("x"), abs=1e-3)
    assert post.sd("x") == pytest.approx(skewed.sd("x"), rel=1e-3)


def test_a_pickled_result_gives_the_same_answers_and_draws(normal):
    copy = pickle.loads(pickle.dumps(normal))
    assert copy.mean(np.exp(copy.model["x"])) == pytest.approx(np.exp(0.8))
    assert np.array_equal(copy.draws("x"), normal.draws("x"))


@pytest.mark.parametrize("check", [True, False])
def test_a_cube_keeps_the_variance_of_its_cubic_term(normal, check):
    post = fi.laplace(normal.model, check=check, rng=0)
    truth = stats.norm(0.3)
    sd = np.sqrt(truth.moment(6) - truth.moment(3) ** 2)
    assert post.sd(normal.model["x"] ** 3) == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize("space", ["unconstrained", "natural"])
def test_a_passed_check_reaches_expressions_that_it_did_not_see(normal, space):
    post, x = fi.laplace(normal.model, space, rng=0), normal.model["x"]
    assert post.mean(special.ndtr(3 * x)) == pytest.approx(special.ndtr(0.9 / 10**0.5), abs=0.01)
    cubes = np.power(stats.norm(0.3).interval(0.95), 3)
    assert post.interval(x**3) == pytest.approx(cubes, rel=0.06)
    at = np.array([0.0, 1.0, 3.0])
    voigt = special.voigt_profile(at - 0.3, 1, 0.2)
    assert post.predictive_density(dist.Cauchy(x, 0.2), at) == pytest.approx(voigt, rel=0.05)
    assert post.draws("x").shape == (1, 4000)


def test_draws_do_not_overrule_what_lies_beyond_their_reach(normal):
    x = normal.model["x"]
    assert normal.sd(np.exp(3 * x)) == pytest.approx(stats.lognorm(3, scale=np.exp(0.9)).std())
    far = normal.predictive_density(dist.Normal(x, 1), 30, log=True)
    assert far == pytest.approx(stats.norm(0.3, 2**0.5).logpdf(30))


def test_quadrature_predicts_to_its_tolerance(normal):
    at, post = np.array([0.0, 1.0, 3.0]), fi.quadrature(normal.model)
    found = post.predictive_density(dist.Cauchy(normal.model["x"], 0.2), at)
    assert found == pytest.approx(special.voigt_profile(at - 0.3, 1, 0.2), rel=1e-6)
