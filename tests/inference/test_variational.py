import pickle

import numpy as np
import pytest
from scipy import special

import fastinfer as fi
from fastinfer import dist
from fastinfer._kernels import runner
from tests import reference_posteriors as rp


def correlated_normal(dim):
    rng = np.random.default_rng(dim)
    root = (np.eye(dim) + rng.normal(size=(dim, dim))) * 10 ** rng.uniform(-2, 2, (dim, 1))
    mean, cov = rng.normal(size=dim), root @ root.T
    precision = np.linalg.inv(cov)
    model = fi.Model.from_function(
        lambda x: -0.5 * (x - mean) @ precision @ (x - mean), np.zeros(dim)
    )
    return model, mean, cov, precision


@pytest.mark.parametrize("dim", [1, 2, 10, 60])
def test_mean_field_on_a_normal_is_exact(dim):
    model, mean, cov, precision = correlated_normal(dim)
    post, sd = fi.variational(model, rng=0), np.sqrt(cov.diagonal())
    assert post.check.passed
    np.testing.assert_allclose(post.factors["x"].scale, precision.diagonal() ** -0.5, rtol=1e-6)
    np.testing.assert_allclose((post.mean("x") - mean) / sd, 0, atol=1e-6)
    np.testing.assert_allclose((post.cov("x") - cov) / np.outer(sd, sd), 0, atol=1e-6)
    np.testing.assert_allclose((post.interval("x")[1] - mean) / sd, special.ndtri(0.975), atol=1e-6)
    assert post.elbo == pytest.approx(np.log(2 * np.pi / precision.diagonal()).sum() / 2, abs=1e-6)


def test_the_search_reaches_the_optimum_without_a_laplace_start():
    m = fi.Model()
    a = m.param("a", dist.Normal(300, 20))
    m.param("b", dist.Normal(a, 0.1), shape=3)
    post = fi.variational(m, rng=1)
    assert post.mean("a") == pytest.approx(300, abs=20e-6)
    assert post.sd("a") == pytest.approx(20, rel=1e-6)
    assert post.uncorrected.sd("b") == pytest.approx(0.1, rel=1e-6)
    assert (np.diff(post.elbo_trace) > 0).all()


def test_full_rank_on_a_normal_attains_the_evidence():
    model, _, cov, _ = correlated_normal(5)
    post = fi.variational(model, "full_rank", rng=2)
    np.testing.assert_allclose(post.covariance, cov, rtol=1e-6)
    assert post.elbo == pytest.approx(np.linalg.slogdet(2 * np.pi * cov)[1] / 2, abs=1e-6)


@pytest.mark.parametrize("family", ["mean_field", "full_rank"])
def test_a_gamma_has_its_known_lognormal_optimum(family):
    m = fi.Model()
    m.param("x", dist.Gamma(3, 2))
    post = fi.variational(m, family, check=False, tol=0.002, rng=3)
    assert post.factors["x"].scale == pytest.approx(3**-0.5, rel=0.01)
    assert post.factors["x"].loc == pytest.approx(np.log(1.5) - 1 / 6, abs=0.005)
    best = 2.5 * np.log(3) - 3 + np.log(2 * np.pi) / 2 - special.gammaln(3)
    assert post.elbo == pytest.approx(best, abs=4 * post.elbo_error + 1e-3)


def test_the_correction_is_the_response_of_the_means_to_a_tilt():
    def fit(tilt):
        def log_density(x):
            return (
                2 * x[0] + x[1] - np.exp(x[0]) - np.exp(x[0] + x[1]) - x[1] ** 2 / 8 + tilt * x[0]
            )

        model = fi.Model.from_function(log_density, np.zeros(2))
        return fi.variational(model, check=False, fit_draws=64, tol=1e-5, rng=4)

    response = (fit(1e-3).loc - fit(-1e-3).loc) / 2e-3
    np.testing.assert_allclose(fit(0).covariance[0], response, rtol=2e-3)


@pytest.mark.parametrize("name", ["wells", "kidiq", "diamonds"])
def test_regressions_match_their_references(shared_data, name):
    post = fi.variational(rp.model(shared_data, name), rng=5)
    assert post.check.passed
    for quantity, truth in rp.reference(shared_data, name).items():
        assert np.max(abs(post.mean(quantity) - truth["mean"]) / truth["sd"]) < 0.06
        np.testing.assert_allclose(post.sd(quantity), truth["sd"], rtol=0.05)


def test_it_knows_when_it_is_off():
    m = fi.Model()
    x = m.param("x", dist.Normal(0, 1))
    m.param("y", dist.Normal(x**2, 0.3))
    with pytest.warns(fi.InferenceWarning, match="sd"):
        assert not fi.variational(m, rng=6).check.passed


def test_an_improper_posterior_fails_even_unchecked():
    model = fi.Model.from_function(lambda x: -((x[0] - x[1]) ** 2) - np.exp(-x[0]), np.zeros(2))
    with pytest.warns(fi.InferenceWarning):
        assert fi.variational(model, check=False, rng=7).check.passed is False


def test_a_callable_with_a_gradient_works_and_results_pickle():
    model = fi.Model.from_callable(lambda x: (-x @ x / 8, -x / 4), [1.0, 2.0])
    np.testing.assert_allclose(fi.variational(model, check=False, rng=8).sd("x"), 2, rtol=1e-4)
    post = fi.variational(correlated_normal(3)[0], rng=8)
    assert pickle.loads(pickle.dumps(post)).summary().to_text() == post.summary().to_text()
    assert len(post.plot_elbo().axes[0].lines[0].get_xdata()) == len(post.elbo_trace)


def test_bad_input_is_named():
    with pytest.raises(fi.InputError, match="family must be"):
        fi.variational(correlated_normal(2)[0], "meanfield")
    with pytest.raises(fi.ModelError, match="gradient"):
        fi.variational(fi.Model.from_callable(lambda x: -x @ x, [1.0]))


def test_curved_quantities_take_their_own_response():
    """Under a tilt by t x a gamma stays a gamma, whose mean the fit finds exactly."""
    m, shapes = fi.Model(), np.array([3.0, 5.0, 9.0])
    m.param("x", dist.Gamma(shapes, 2))
    post = fi.variational(m, tol=0.005, rng=9)
    assert post.check.passed
    np.testing.assert_allclose(post.mean("x"), shapes / 2, rtol=0.003)
    np.testing.assert_allclose(post.sd("x"), np.sqrt(shapes) / 2, rtol=0.025)
    np.testing.assert_allclose(post.cov("x").diagonal(), post.sd("x") ** 2)


def test_curved_quantities_keep_the_correlations():
    m = fi.Model()
    x = m.param("x", dist.MultivariateNormal([0, 0], cov=[[1, 0.8], [0.8, 1]]))
    post = fi.variational(m, check=False, draws=40_000, rng=10)
    assert post.mean(x[0] * x[1]) == pytest.approx(0.8, rel=1e-6)
    assert post.sd(x[0] * x[1]) == pytest.approx(np.sqrt(1.64), rel=0.03)


@pytest.mark.parametrize(("most", "fitted"), [(8192, 128), (32, 80)])
def test_a_set_too_small_to_whiten_gives_way_to_one_that_is(monkeypatch, most, fitted):
    monkeypatch.setattr("fastinfer.inference.variational_fit.fit._MOST_FIT_DRAWS", most)
    monkeypatch.setattr("fastinfer.inference.variational_fit.search._first_pairs", lambda *_: 16)
    model, _, _, precision = correlated_normal(40)
    post = fi.variational(model, check=False, rng=11)
    assert post.fitted_draws == fitted
    np.testing.assert_allclose(post.factors["x"].scale, precision.diagonal() ** -0.5, rtol=2e-3)


def test_progress_and_threads_reach_the_fit(capsys, monkeypatch):
    asked, run = set(), runner.run

    def recording(*args, **options):
        asked.add(options.get("threads"))
        return run(*args, **options)

    monkeypatch.setattr(runner, "run", recording)
    model = correlated_normal(3)[0]
    post = fi.variational(model, check=False, rng=12, threads=1, progress=True)
    assert np.isfinite([post.elbo, *post.covariance.ravel()]).all()
    assert asked == {1}
    assert {"fitting:", "correcting:"} <= set(capsys.readouterr().err.split())
    fi.variational(model, rng=12, progress=False)
    assert not capsys.readouterr().err
