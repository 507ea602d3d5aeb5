"""The 14 reference posteriors of the shared test data, as models, with their reference moments.

``model(shared_data, name)`` builds one, and ``reference(shared_data, name)`` gives the moments
under the names of the model's own unknowns and derived quantities.
"""

import json
import re

import numpy as np

import fastinfer as fi
from fastinfer import dist


def flat_regression(columns, y, sigma_prior=None):
    m = fi.Model()
    X = np.column_stack([np.ones(len(y)), *columns])
    beta = m.param("beta", shape=X.shape[1])
    sigma = m.param("sigma", sigma_prior, lower=0)
    m.observe("y", dist.Normal(X @ beta, sigma), y)
    return m


def kidiq(d):
    h, q = d["mom_hs"], d["mom_iq"]
    return flat_regression([h, q, h * q], d["kid_score"], dist.HalfCauchy(2.5))


def earnings(d):
    h, male = d["height"], d["male"]
    return flat_regression([h, male, h * male], np.log(d["earn"]))


def mesquite(d):
    sizes = ["diam1", "diam2", "canopy_height", "total_height", "density"]
    return flat_regression([*(np.log(d[size]) for size in sizes), d["group"]], np.log(d["weight"]))


def kilpisjarvi(d):
    m = fi.Model()
    alpha = m.param("alpha", dist.Normal(d["pmualpha"], d["psalpha"]))
    beta = m.param("beta", dist.Normal(d["pmubeta"], d["psbeta"]))
    sigma = m.param("sigma", lower=0)
    m.observe("y", dist.Normal(alpha + beta * d["x"], sigma), d["y"])
    return m


def sblrc(d):
    m = fi.Model()
    beta = m.param("beta", dist.Normal(0, 10), shape=d["D"])
    sigma = m.param("sigma", dist.HalfNormal(10))
    m.observe("y", dist.Normal(d["X"] @ beta, sigma), d["y"])
    return m


def diamonds(d):
    Z = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    m = fi.Model()
    b = m.param("b", dist.Normal(0, 1), shape=Z.shape[1])
    intercept = m.param("Intercept", dist.StudentT(3, 8, 10))
    sigma = m.param("sigma", dist.StudentT(3, 0, 10), lower=0)
    m.observe("Y", dist.Normal(intercept + Z @ b, sigma), d["Y"])
    return m


def eight_schools(d):
    m = fi.Model()
    school = m.plate("school", list("ABCDEFGH"))
    mu = m.param("mu", dist.Normal(0, 5))
    tau = m.param("tau", dist.HalfCauchy(5))
    z = m.param("z", dist.Normal(0, 1), shape=school)
    theta = m.derived("theta", mu + tau * z)
    m.observe("y", dist.Normal(theta, d["sigma"]), d["y"])
    return m


def gp_pois_regr(d):
    m = fi.Model()
    rho = m.param("rho", dist.Gamma(25, 4))
    alpha = m.param("alpha", dist.HalfNormal(2))
    z = m.param("z", dist.Normal(0, 1), shape=d["N"])
    squares = np.subtract.outer(d["x"], d["x"]) ** 2
    covariance = alpha**2 * np.exp(-squares / (2 * rho**2)) + 1e-10 * np.eye(d["N"])
    f = m.derived("f", np.linalg.cholesky(covariance) @ z)
    m.observe("k", dist.Poisson(log_rate=f), d["k"])
    return m


def low_dim_gauss_mix(d):
    m = fi.Model()
    mu = m.param("mu", dist.Normal(0, 2), shape=2, constraint="ordered")
    sigma = m.param("sigma", dist.HalfNormal(2), shape=2)
    theta = m.param("theta", dist.Beta(5, 5))
    m.observe("y", dist.Mixture([theta, 1 - theta], dist.Normal(mu, sigma)), d["y"])
    return m


def autoregression(d):
    y, order = d["y"], d["K"]
    lags = np.column_stack([y[order - k : -k] for k in range(1, order + 1)])
    m = fi.Model()
    alpha = m.param("alpha", dist.Normal(0, 10))
    beta = m.param("beta", dist.Normal(0, 10), shape=order)
    sigma = m.param("sigma", dist.HalfCauchy(2.5))
    m.observe("y", dist.Normal(alpha + lags @ beta, sigma), y[order:])
    return m


def garch(d):
    m = fi.Model()
    y = m.data("y", d["y"])
    mu = m.param("mu")
    alpha0 = m.param("alpha0", lower=0)
    alpha1 = m.param("alpha1", lower=0, upper=1)
    beta1 = m.param("beta1", lower=0, upper=1 - alpha1)

    def step(variance, news):
        return news + beta1 * variance, variance

    _, variance = fi.scan(step, d["sigma1"] ** 2, alpha0 + alpha1 * (y - mu) ** 2)
    m.observe("y", dist.Normal(mu, np.sqrt(variance)), y)
    return m


def hmm(d):
    m = fi.Model()
    theta1 = m.param("theta1", dist.Dirichlet([1, 1]))
    theta2 = m.param("theta2", dist.Dirichlet([1, 1]))
    mu = m.param("mu", dist.Normal([3, 10], 1), lower=0, constraint="ordered")
    m.observe("y", dist.HiddenMarkov([0.5, 0.5], [theta1, theta2], dist.Normal(mu, 1)), d["y"])
    return m


def wells(d):
    m = fi.Model()
    alpha = m.param("alpha")
    beta = m.param("beta", shape=2)
    X = np.column_stack([d["dist"] / 100, d["arsenic"]])
    m.observe("switched", dist.Bernoulli(logit=alpha + X @ beta), d["switched"])
    return m


def radon(d):
    m = fi.Model()
    county = m.index("county", d["county_idx"])
    sigma_group = m.param("sigma_group", dist.HalfNormal(1))
    sigma_y = m.param("sigma_y", dist.HalfNormal(1))
    a = m.param("a", dist.Normal(0, 10))
    b = m.param("b", dist.Normal(0, 10))
    a_county = m.param("a_county", dist.Normal(a, sigma_group), shape=county.plate)
    mean = a_county[county] + b * d["floor_measure"]
    m.observe("log_radon", dist.Normal(mean, sigma_y), d["log_radon"])
    return m


BUILDERS = {
    "kidiq-kidscore_interaction": kidiq,
    "earnings-logearn_interaction": earnings,
    "mesquite-logmesquite": mesquite,
    "kilpisjarvi_mod-kilpisjarvi": kilpisjarvi,
    "sblrc-blr": sblrc,
    "diamonds-diamonds": diamonds,
    "eight_schools-eight_schools_noncentered": eight_schools,
    "gp_pois_regr-gp_pois_regr": gp_pois_regr,
    "low_dim_gauss_mix-low_dim_gauss_mix": low_dim_gauss_mix,
    "arK-arK": autoregression,
    "garch-garch11": garch,
    "hmm_example-hmm_example": hmm,
    "wells-logistic": wells,
    "radon-varying_intercept": radon,
}
NAMES = list(BUILDERS)


def full_name(name):
    """The folder name that begins with `name`, so that "radon" is enough."""
    (found,) = [full for full in NAMES if full.startswith(name)]
    return found


def data(shared_data, name):
    """The data file, with lists as arrays."""
    raw = json.loads((shared_data / "posteriors" / full_name(name) / "data.json").read_text())
    return {
        key: np.array(value) if isinstance(value, list) else value for key, value in raw.items()
    }


def model(shared_data, name):
    return BUILDERS[full_name(name)](data(shared_data, name))


def reference(shared_data, name):
    """{quantity: {"mean", "sd", "mcse_mean", "mcse_sd"}}, each shaped like the quantity.

    A Monte Carlo error that the file lacks is 0.
    """
    path = shared_data / "posteriors" / full_name(name) / "reference.json"
    elements = {}
    for label, moments in json.loads(path.read_text())["parameters"].items():
        quantity, index = re.fullmatch(r"(\w+)(?:\[(\d+)\])?", label).groups()
        elements.setdefault(quantity, {})[int(index or 0)] = moments
    return {
        quantity: {
            key: np.array([found[i].get(key) or 0.0 for i in sorted(found)]).reshape(
                () if 0 in found else -1
            )
            for key in ("mean", "sd", "mcse_mean", "mcse_sd")
        }
        for quantity, found in elements.items()
    }
