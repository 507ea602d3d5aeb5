"""Posteriors that defeat simple methods, each as (model, {name: (exact mean, exact sd)})."""

import functools

import numpy as np

import fastinfer as fi
from fastinfer import dist


def funnel(dim, spread=3.0):
    m = fi.Model()
    v = m.param("v", dist.Normal(0, spread))
    m.param("x", dist.Normal(0, np.exp(v / 2)), shape=dim - 1)
    return m, {"v": (0, spread), "x": (0, np.exp(spread**2 / 4))}


def banana(dim, bend=1.0, width=0.5):
    def log_density(x):
        across = (x[1::2] - bend * x[::2] ** 2) / width
        return -0.5 * np.sum(x[::2] ** 2 + across**2)

    moments = np.tile([[0, bend], [1, np.hypot(width, bend * 2**0.5)]], dim // 2)
    return fi.Model.from_function(log_density, np.full(dim, 0.1)), {"x": tuple(moments)}


def student(dim, df):
    m = fi.Model()
    m.param("x", dist.StudentT(df, 3, 2), shape=dim)
    return m, {"x": (3, 2 * np.sqrt(df / (df - 2)) if df > 2 else np.inf)}


def joint_student(dim, df):
    model = fi.Model.from_function(lambda x: -(df + dim) / 2 * np.log1p(x @ x / df), np.ones(dim))
    return model, {"x": (0, np.sqrt(df / (df - 2)))}


def two_modes(dim, apart, share=0.3, narrow=0.5):
    def log_density(x):
        left = np.log(1 - share) - 0.5 * np.sum(x**2)
        right = np.log(share / narrow**dim) - 0.5 * np.sum((x - apart) ** 2) / narrow**2
        return np.logaddexp(left, right)

    variance = 1 - share + share * narrow**2 + share * (1 - share) * apart**2
    return fi.Model.from_function(log_density, np.zeros(dim)), {"x": (share * apart, variance**0.5)}


def on_a_bound(dim):
    """No events were seen, so each rate's density is highest at 0."""
    m = fi.Model()
    rate = m.param("rate", shape=dim, lower=0)
    m.observe("y", dist.Poisson(4 * rate), np.zeros(dim))
    return m, {"rate": (0.25, 0.25)}


def centred_groups(groups, noise, latent=False):
    """Normal means around an unknown level, in the form that makes a funnel of their spread."""
    y = np.random.default_rng(groups).normal(0, np.hypot(1, noise), groups)
    m = fi.Model()
    level, spread = m.param("level", dist.Normal(0, 5)), m.param("spread", dist.HalfNormal(3))
    means = (m.latent if latent else m.param)("means", dist.Normal(level, spread), shape=groups)
    m.observe("y", dist.Normal(means, noise), y)

    spreads = (np.arange(20_000) + 0.5) / 1000
    variances = spreads**2 + noise**2
    precisions = 1 / 25 + groups / variances
    levels = y.sum() / variances / precisions
    logs = (
        -(
            spreads**2 / 9
            + groups * np.log(variances)
            + np.log(precisions)
            + y @ y / variances
            - levels**2 * precisions
        )
        / 2
    )
    weights = np.exp(logs - np.logaddexp.reduce(logs))

    def moments(given, variance):
        return weights @ given, np.sqrt(weights @ (variance + (given - weights @ given) ** 2))

    return m, {"spread": moments(spreads, 0), "level": moments(levels, 1 / precisions)}


MUST_PASS = {
    **{f"banana {dim}": functools.partial(banana, dim) for dim in (2, 6)},
    **{f"bound {dim}": functools.partial(on_a_bound, dim) for dim in (1, 5, 30)},
    **{f"t5 {dim}": functools.partial(student, dim, 5) for dim in (1, 5, 20)},
    "latent groups 8": functools.partial(centred_groups, 8, 2.0, latent=True),
    "joint t5 10": functools.partial(joint_student, 10, 5),
}
MAY_FAIL = {
    **{f"funnel {dim}": functools.partial(funnel, dim) for dim in (2, 5, 10)},
    **{
        f"centred {n}, noise {s}": functools.partial(centred_groups, n, s)
        for n, s in [(3, 1), (8, 0.4), (8, 2), (30, 1)]
    },
    "mild funnel 10": functools.partial(funnel, 10, 1.5),
    "thin banana 4": functools.partial(banana, 4, 3.0, 0.1),
    **{
        f"t{df} {dim}": functools.partial(student, dim, df)
        for df, dim in [(3, 5), (2.5, 4), (1, 5)]
    },
    "joint t3 10": functools.partial(joint_student, 10, 3),
    **{
        f"two modes {dim}, {apart} apart": functools.partial(two_modes, dim, apart)
        for dim, apart in [(1, 20), (2, 8), (5, 4), (10, 3), (10, 10), (30, 5)]
    },
}


def worst_errors(posterior, truth):
    """The largest error of a mean, in sds, and the largest relative error of an sd."""
    with np.errstate(all="ignore"):
        means = [np.max(abs(posterior.mean(n) - mean) / sd) for n, (mean, sd) in truth.items()]
        sds = [np.max(abs(posterior.sd(n) / sd - 1)) for n, (_, sd) in truth.items()]
    return max(means), max(sds)
