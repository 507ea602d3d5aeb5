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


MUST_PASS = {
    **{f"banana {dim}": functools.partial(banana, dim) for dim in (2, 6)},
    **{f"bound {dim}": functools.partial(on_a_bound, dim) for dim in (1, 5, 30)},
    **{f"t5 {dim}": functools.partial(student, dim, 5) for dim in (1, 5, 20)},
    "joint t5 10": functools.partial(joint_student, 10, 5),
}
MAY_FAIL = {
    **{f"funnel {dim}": functools.partial(funnel, dim) for dim in (2, 5, 10)},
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
