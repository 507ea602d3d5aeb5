"""The marginal likelihood and its derivatives, for each structure, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse, stats

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.latent import Marginal, cholesky
from fastinfer.inference.latent.split import split_of

RNG = np.random.default_rng(0)
ROWS = 40
X, COUNTS = RNG.normal(size=ROWS), RNG.poisson(3, ROWS)
INNER, OTHER = np.arange(ROWS) % 8, RNG.integers(5, size=ROWS)


def counts_model(effect):
    m = fi.Model()
    b, s, r = m.param("b"), m.param("s", lower=0), m.param("r", lower=-1, upper=1)
    m.observe("y", dist.Poisson(log_rate=1 + b * X + effect(m, s, r)), COUNTS)
    return m


def normal(m, name, scale, size):
    return m.latent(name, dist.Normal(0, scale), shape=size)


def slopes(m, s, r):
    u = m.latent(
        "u",
        dist.MultivariateNormal(cov=s * np.array([[1.0, 0], [0, 2]]) + r * s * (1 - np.eye(2))),
        shape=(8, 2),
    )
    return np.sum(u[INNER] * np.column_stack([np.ones(ROWS), X]), axis=1)


def nested_means(m, s, r):
    outer = normal(m, "outer", s, 4)
    return m.latent("inner", dist.Normal(outer[np.arange(8) % 4], 1 + r))[INNER]


def walk_by_factor(m, s, r):
    u = m.latent("u", dist.Flat(), shape=ROWS)
    steps = np.concatenate([u[:1], u[1:] - r * u[:-1]])
    m.factor("walk", -0.5 * np.sum(steps**2) / s**2 - ROWS * np.log(s))
    return u


def chain_by_loop(m, s, r):
    chain = [normal(m, "u0", s, ())]
    for t in range(1, 8):
        chain.append(m.latent(f"u{t}", dist.Normal(r * chain[-1], s)))
    return np.stack(chain)[INNER]


def chain_by_scan(m, s, r):
    _, path = fi.scan(lambda u, z: (r * u + z,) * 2, 0.0, normal(m, "z", s, 8))
    return path[INNER] + normal(m, "v", 0.5, 5)[OTHER]


def nonlinear(m, s, r):
    return np.tanh(normal(m, "u", s, 8)[INNER] * X + r) * np.exp(normal(m, "v", 0.3, 8)[INNER])


def paired(m, s, r):
    u = normal(m, "u", s, 8)
    return u[INNER] + r * u[OTHER]  # Some rows read one latent twice.


# Each effect, with the size of its largest block and of its dense border.
STRUCTURES = {
    "one grouping": (lambda m, s, r: normal(m, "u", s, 8)[INNER] + r, 1, 0),
    "written standard": (lambda m, s, r: (s * normal(m, "z", 1, 8) + r)[INNER], 1, 0),
    "dense indicators": (lambda m, s, r: np.eye(30)[INNER] @ normal(m, "u", s, 30), 1, 0),
    "sparse indicators": (
        lambda m, s, r: sparse.csr_array(np.eye(8)[INNER]) @ normal(m, "u", s, 8),
        1,
        0,
    ),
    "gamma frailty": (
        lambda m, s, r: np.log(m.latent("u", dist.Gamma(1 / s, 1 / s), shape=8))[INNER],
        1,
        0,
    ),
    "heavy tails": (
        lambda m, s, r: m.latent("u", dist.StudentT(5 + r, 0, s), shape=8)[INNER],
        1,
        0,
    ),
    "slopes": (slopes, 2, 0),
    "nonlinear": (nonlinear, 2, 0),
    "nested": (
        lambda m, s, r: normal(m, "u", s, 4)[INNER % 4] + normal(m, "v", 1 + r, 8)[INNER],
        3,
        0,
    ),
    "nested means": (nested_means, 3, 0),
    "crossed": (
        lambda m, s, r: normal(m, "u", s, 8)[INNER] + normal(m, "v", 1 + r, 5)[OTHER],
        13,
        0,
    ),
    "paired": (paired, 8, 0),
    "series": (lambda m, s, r: m.latent("u", dist.AutoRegressive(r, s), shape=ROWS), ROWS, 0),
    "series by factor": (walk_by_factor, ROWS, 0),
    "series by loop": (chain_by_loop, 8, 0),
    "series by scan": (chain_by_scan, 13, 8),
}
THETA = np.array([0.2, -0.7, 0.5])


def differences(function, x, step=1e-4):
    return np.array([function(x + e) - function(x - e) for e in step * np.eye(len(x))]) / (2 * step)


def dense_laplace(model, theta):
    """Newton's method on the model's own density, which shares nothing with the sparse route."""
    density, count = model.compile(jacobian=False, priors=False), len(theta)
    u = np.zeros(density.dim - count)
    for _ in range(40):
        value, gradient, hessian = density.value_grad_hessian(np.r_[theta, u])
        step = np.linalg.solve(-hessian[count:, count:], gradient[count:])
        u += step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-11:
            break
    value += density.values(density.log_jacobian, np.r_[theta, u]) - density.values(
        density.log_jacobian, np.r_[theta, 0 * u]
    )
    return value - 0.5 * np.linalg.slogdet(-hessian[count:, count:] / (2 * np.pi))[1]


@pytest.mark.parametrize("kind", STRUCTURES)
def test_laplace_and_its_derivatives(kind):
    effect, largest_block, border = STRUCTURES[kind]
    model = counts_model(effect)
    marginal = Marginal(split_of(model, bayesian=False), nodes=1)
    joint = marginal.split.joint
    assert (joint.block_sizes.max(), joint.border) == (largest_block, border)
    value, gradient, hessian = marginal.value_grad_hessian(THETA)
    if kind != "gamma frailty":  # Its Jacobian moves the mode; a later test has its closed form.
        assert value == pytest.approx(dense_laplace(model, THETA), abs=1e-8)
    assert_allclose(gradient, differences(marginal.logp, THETA), rtol=1e-5, atol=1e-5)
    assert_allclose(
        hessian, differences(lambda x: marginal.value_and_grad(x)[1], THETA), 1e-5, 1e-5
    )


def test_a_series_keeps_its_factor_banded():
    joint = split_of(counts_model(STRUCTURES["series"][0]), bayesian=False).joint
    assert len(joint.pattern.rows) == 2 * ROWS - 1


@pytest.mark.parametrize("kind", ["one grouping", "slopes", "nested"])
@pytest.mark.parametrize("nodes", [None, 3])
def test_the_gradient_of_quadrature_is_that_of_its_value(kind, nodes):
    marginal = Marginal(split_of(counts_model(STRUCTURES[kind][0]), bayesian=False), nodes)
    _, gradient, hessian = marginal.value_grad_hessian(THETA)
    assert_allclose(gradient, differences(marginal.logp, THETA), rtol=1e-5, atol=2e-5)
    if nodes is None:
        assert_allclose(
            hessian, differences(lambda x: marginal.value_and_grad(x)[1], THETA), 1e-3, 1e-3
        )


def test_quadrature_finds_the_integral():
    marginal = Marginal(split_of(counts_model(STRUCTURES["one grouping"][0]), bayesian=False))
    eta, scale = 1 + THETA[0] * X + np.tanh(THETA[2] / 2), np.exp(THETA[1])

    def joint(u, rows):
        return stats.poisson.pmf(COUNTS[rows], np.exp(eta[rows] + u)).prod() * stats.norm.pdf(
            u, 0, scale
        )

    parts = [integrate.quad(joint, -4, 4, (g == INNER,), epsabs=0)[0] for g in range(8)]
    assert marginal.logp(THETA) == pytest.approx(np.log(parts).sum(), abs=1e-8)


def test_a_gamma_frailty_gives_the_negative_binomial():
    m = fi.Model()
    mean, k = m.param("mean", lower=0), m.param("k", lower=0)
    m.observe("y", dist.Poisson(mean * m.latent("u", dist.Gamma(k, k), shape=ROWS)), COUNTS)
    exact = stats.nbinom.logpmf(COUNTS, 2.5, 2.5 / 5.5).sum()
    assert Marginal(split_of(m, bayesian=False)).logp(np.log([3, 2.5])) == pytest.approx(
        exact, abs=1e-7
    )


def test_a_dense_tail_gives_what_dense_algebra_gives():
    rng, size = np.random.default_rng(1), 150
    links = np.tril(rng.random((size, size)) < np.where(np.arange(size) < 40, 0.05, 0.9), -1)
    matrices = np.where(links, rng.normal(size=(3, size, size)), 0)
    matrices = matrices + matrices.mT + np.eye(size) * [[[60]], [[1]], [[2]]]
    pattern = cholesky.Pattern(size, *np.nonzero(links))
    assert 0 < pattern.head < size
    entries = matrices[:, pattern.rows, pattern.columns]
    factor, inverse = cholesky.Factor(pattern, entries[0].copy()), np.linalg.inv(matrices[0])
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrices[0])[1])
    assert_allclose(factor.solve(np.eye(size)), inverse, atol=1e-14)
    assert_allclose(factor.inverse, inverse[pattern.rows, pattern.columns], atol=1e-14)
    root = factor.solve(np.eye(size), half=True)
    assert_allclose(root @ root.T, inverse, atol=1e-14)
    products = inverse @ matrices[1:]
    assert_allclose(
        factor.metric(entries[1:].T.copy()), np.einsum("aij,bji->ab", products, products)
    )
    assert not cholesky.Factor(pattern, entries[1].copy()).is_definite


def test_a_structure_too_dense_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(cholesky, "memory_limit", lambda: 8 * 21 * 30)
    for kind in ("crossed", "series by scan"):
        with pytest.raises(fi.LimitError, match="too densely linked"):
            fi.mle(counts_model(STRUCTURES[kind][0]))


@pytest.mark.slow
def test_a_block_too_long_for_plain_sampling_still_gets_a_verdict():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(dist.AutoRegressive(0.5, 1.0).sample(8000, rng)))
    m = fi.Model()
    u = m.latent("u", dist.AutoRegressive(0.5, m.param("scale", lower=0)), shape=len(y))
    m.observe("y", dist.Poisson(log_rate=u), y)
    with pytest.warns(fi.InferenceWarning, match="would move scale"):
        check = fi.mle(m, starts=1).check
    assert check.passed is False
    assert np.isfinite(check.loglik_error)


def test_too_many_nodes_are_refused():
    with pytest.raises(fi.LimitError, match="13 linked latents"):
        fi.mle(counts_model(STRUCTURES["crossed"][0]), nodes=9)
    with pytest.raises(fi.InputError, match="nodes must be a whole number"):
        fi.mle(counts_model(STRUCTURES["crossed"][0]), nodes=0)
