"""A mixture of 10 components on 100,000 x 10, beside scikit-learn, each with its default priors."""

import numpy as np
import pytest
from sklearn.mixture import BayesianGaussianMixture

from fastinfer import cavi

ROWS, DIM, COUNT, ITERATIONS = 100_000, 10, 10, 10

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def data():
    """Overlapping clusters: rows to fit, and as many to score on."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 2, (COUNT, DIM))
    roots = np.eye(DIM) + rng.normal(0, 0.3, (COUNT, DIM, DIM))
    sizes = rng.multinomial(2 * ROWS, rng.dirichlet(np.full(COUNT, 5)))
    parts = [
        c + rng.normal(size=(n, DIM)) @ r for c, r, n in zip(centres, roots, sizes, strict=True)
    ]
    return np.split(rng.permutation(np.vstack(parts)), 2)


def peer(**options):
    kind = "dirichlet_distribution"
    return BayesianGaussianMixture(
        n_components=COUNT, weight_concentration_prior_type=kind, random_state=0, **options
    )


@pytest.mark.benchmark(group="10 iterations")
def test_iterations_fastinfer(benchmark, data):
    """The clustering that starts it is counted too."""
    options = {"tol": 0, "max_iterations": ITERATIONS, "starts": 1, "rng": 0}
    fit = benchmark.pedantic(cavi.gaussian_mixture, (data[0], COUNT), options, rounds=3)
    assert fit.iterations == ITERATIONS


@pytest.mark.benchmark(group="10 iterations")
def test_iterations_sklearn(benchmark, data):
    model = peer(tol=0, max_iter=1, warm_start=True, init_params="random_from_data").fit(data[0])
    benchmark.pedantic(model.set_params(max_iter=ITERATIONS).fit, (data[0],), rounds=1)
    assert model.n_iter_ == ITERATIONS


@pytest.mark.benchmark(group="whole fit")
def test_fit_fastinfer(benchmark, data):
    fit = benchmark.pedantic(cavi.gaussian_mixture, (data[0], COUNT), {"rng": 0}, rounds=3)
    print("held-out log density", fit.logpdf(data[1]).mean(), "iterations", fit.iterations)


@pytest.mark.benchmark(group="whole fit")
def test_fit_sklearn(benchmark, data):
    model = benchmark.pedantic(peer(tol=0.1, max_iter=40).fit, (data[0],), rounds=1)
    print("held-out log density", model.score(data[1]), "iterations", model.n_iter_)
