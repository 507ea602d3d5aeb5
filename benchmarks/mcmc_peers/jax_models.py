"""The benchmark posteriors in NumPyro's language, from which BlackJAX takes its density too."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import factor, sample
from numpyro.distributions import constraints


def flat(name, support=constraints.real, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def coefficients(count, prior):
    if prior is None:
        return flat("beta", shape=(count,))
    return sample("beta", dist.Normal(*prior).expand([count]))


def linear(X, y, prior=None, cauchy=None, half_normal=None):
    beta = coefficients(X.shape[1], prior)
    if cauchy or half_normal:
        sigma = sample("sigma", dist.HalfCauchy(cauchy) if cauchy else dist.HalfNormal(half_normal))
    else:
        sigma = flat("sigma", constraints.positive)
    sample("y", dist.Normal(X @ beta, sigma), obs=y)


def logistic(X, y, prior_sd=None):
    beta = coefficients(X.shape[1], prior_sd and (0, prior_sd))
    sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def diamonds(X, y):
    beta = coefficients(X.shape[1], (0, 1))
    intercept = sample("intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(intercept + X @ beta, sigma), obs=y)


def eight_schools(data):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(0, 1).expand([8]))
    sample("y", dist.Normal(mu + tau * z, 1.0 * data["sigma"]), obs=1.0 * data["y"])


def radon(data):
    a, b = sample("a", dist.Normal(0, 10)), sample("b", dist.Normal(0, 10))
    spread, noise = sample("spread", dist.HalfNormal(1)), sample("noise", dist.HalfNormal(1))
    county = sample("county", dist.Normal(a, spread).expand([int(data["J"])]))
    mean = county[data["county_idx"] - 1] + b * data["floor_measure"]
    sample("y", dist.Normal(mean, noise), obs=data["log_radon"])


def gp_pois_regr(data):
    x = data["x"]
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    z = sample("z", dist.Normal(0, 1).expand([len(x)]))
    kernel = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(len(x))
    sample("k", dist.Poisson(jnp.exp(jnp.linalg.cholesky(kernel) @ z)), obs=data["k"])


def low_dim_gauss_mix(data):
    mu = flat("mu", constraints.ordered_vector, (2,))
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(data["y"]) for k in range(2))
    factor("prior", dist.Normal(0, 2).log_prob(mu).sum())
    factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second).sum())


def garch(data):
    y, first = data["y"], jnp.array([data["sigma1"] ** 2])
    mu, alpha0 = flat("mu"), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1))
    shocks = alpha0 + alpha1 * (y[:-1] - mu) ** 2
    _, later = jax.lax.scan(lambda last, shock: (shock + beta1 * last,) * 2, first[0], shocks)
    factor("flat_on_the_triangle", jnp.log1p(-alpha1))
    sample("y", dist.Normal(mu, jnp.sqrt(jnp.concatenate([first, later]))), obs=y)


def hmm_example(data):
    moves = sample("moves", dist.Dirichlet(jnp.ones(2)).expand([2]))
    mu = flat("mu", constraints.positive_ordered_vector, (2,))
    emissions, logs = dist.Normal(mu, 1).log_prob(data["y"][:, None]), jnp.log(moves)

    def step(last, emission):
        return emission + jnp.logaddexp(last[0] + logs[0], last[1] + logs[1]), None

    factor("prior", dist.Normal(np.array([3.0, 10.0]), 1).log_prob(mu).sum())
    factor("y", jax.nn.logsumexp(jax.lax.scan(step, emissions[0], emissions[1:])[0]))
