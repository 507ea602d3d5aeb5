"""The benchmark posteriors in PyMC's language, for nutpie. Each runs inside a ``pm.Model``."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms


def coefficients(count, prior):
    return pm.Flat("beta", shape=count) if prior is None else pm.Normal("beta", *prior, shape=count)


def linear(X, y, prior=None, cauchy=None, half_normal=None):
    beta = coefficients(X.shape[1], prior)
    if cauchy or half_normal:
        sigma = pm.HalfCauchy("sigma", cauchy) if cauchy else pm.HalfNormal("sigma", half_normal)
    else:
        sigma = pm.HalfFlat("sigma")
    pm.Normal("y", X @ beta, sigma, observed=y)


def logistic(X, y, prior_sd=None):
    pm.Bernoulli("y", logit_p=X @ coefficients(X.shape[1], prior_sd and (0, prior_sd)), observed=y)


def diamonds(X, y):
    mean = pm.StudentT("intercept", nu=3, mu=8, sigma=10) + X @ coefficients(X.shape[1], (0, 1))
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def eight_schools(data):
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", theta, data["sigma"], observed=data["y"])


def radon(data):
    a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
    county = pm.Normal("county", a, pm.HalfNormal("spread", 1), shape=int(data["J"]))
    mean = county[data["county_idx"] - 1] + b * data["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("noise", 1), observed=data["log_radon"])


def gp_pois_regr(data):
    x = data["x"]
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    kernel = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(len(x))
    f = pt.linalg.cholesky(kernel, on_error="nan") @ pm.Normal("z", shape=len(x))
    pm.Poisson("k", pt.exp(f), observed=data["k"])


def low_dim_gauss_mix(data):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first, second = (pm.logp(pm.Normal.dist(mu[k], sigma[k]), data["y"]) for k in range(2))
    pm.Potential("y", pt.logaddexp(pt.log(theta) + first, pt.log1p(-theta) + second))


def garch(data):
    y, first = data["y"], pt.constant(data["sigma1"] ** 2, dtype="float64")
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    later = pytensor.scan(
        lambda shock, last, beta1: shock + beta1 * last,
        sequences=[alpha0 + alpha1 * (y[:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[pm.Uniform("beta1", 0, 1 - alpha1)],
        return_updates=False,
    )
    pm.Potential("flat_on_the_triangle", pt.log1p(-alpha1))
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def hmm_example(data):
    moves = pm.Dirichlet("moves", np.ones(2), shape=(2, 2))
    mu = pm.Normal("mu", [3, 10], 1, transform=transforms.Ordered(positive=True), initval=[3, 10])
    emissions = pm.logp(pm.Normal.dist(mu, 1), data["y"][:, None])
    forward = pytensor.scan(
        lambda emission, last, logs: emission + pt.logaddexp(last[0] + logs[0], last[1] + logs[1]),
        sequences=[emissions[1:]],
        outputs_info=[emissions[0]],
        non_sequences=[pt.log(moves)],
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))
