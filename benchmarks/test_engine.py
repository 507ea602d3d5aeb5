"""The log density and its derivatives, beside hand-written numpy and jitted JAX."""

import numpy as np
import pytest
from scipy.special import gammaln

import fastinfer as fi
from fastinfer import dist

SHAPES = [(200, 5), (10_000, 25), (30_000, 60), (1_000_000, 8)]
LINKS = ["logistic", "poisson"]


def problem(link, rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    beta = rng.normal(size=columns) / np.sqrt(columns)
    y = rng.poisson(np.exp(X @ beta)) if link == "poisson" else rng.logistic(X @ beta) > 0
    return X, y.astype(float), beta


def with_fastinfer(link, X, y):
    m = fi.Model()
    eta = X @ m.param("beta", shape=X.shape[1])
    m.observe(
        "y", dist.Poisson(log_rate=eta) if link == "poisson" else dist.Bernoulli(logit=eta), y
    )
    return m.compile().value_and_grad


def with_numpy(link, X, y):
    X, constant = np.asfortranarray(X), gammaln(y + 1).sum()
    score = y @ X

    def logistic(beta):
        eta = X @ beta
        decay = np.exp(-np.abs(eta))
        value = score @ beta - np.maximum(eta, 0).sum() - np.log1p(decay).sum()
        return value, score - (0.5 + np.copysign(1 / (1 + decay) - 0.5, eta)) @ X

    def poisson(beta):
        rate = np.exp(X @ beta)
        return score @ beta - rate.sum() - constant, score - rate @ X

    return poisson if link == "poisson" else logistic


def with_jax(link, X, y):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    constant, score = gammaln(y + 1).sum(), y @ X
    partition = jax.numpy.exp if link == "poisson" else jax.nn.softplus
    compiled = jax.jit(jax.value_and_grad(lambda b: score @ b - partition(X @ b).sum() - constant))
    return lambda beta: jax.block_until_ready(compiled(beta))


@pytest.mark.parametrize("build", [with_fastinfer, with_numpy, with_jax])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "{}x{}".format(*shape))
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.benchmark(max_time=0.2)
def test_value_and_gradient(benchmark, link, shape, build):
    X, y, beta = problem(link, *shape)
    function = build(link, X, y)
    expected = np.hstack(with_numpy(link, X, y)(beta))
    np.testing.assert_allclose(np.hstack(function(beta)), expected, rtol=1e-9, atol=1e-8)
    benchmark.group = "value and gradient, {} {:,} x {}".format(link, *shape)
    benchmark(function, beta)
