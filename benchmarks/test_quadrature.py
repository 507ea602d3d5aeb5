"""The evidence and moments of built models to 1e-8, beside scipy.integrate.cubature.

scipy gets vectorised numpy, the mode, the smallest whitened box that reaches the accuracy, and the
quicker of its two product rules. None of that search is timed. fastinfer gets the model.
"""

import time

import numpy as np
import pytest
from scipy import integrate, special

import fastinfer as fi
from fastinfer import dist
from fastinfer.inference.peak import find_peak

ACCURACY = 1e-8


def normal_sample(rows):
    y = np.random.default_rng(0).normal(3, 2, rows)
    m = fi.Model()
    mu, sigma = m.param("mu", dist.Normal(0, 10)), m.param("sigma", dist.HalfNormal(5))
    m.observe("y", dist.Normal(mu, sigma), y)
    centre, squares = y.mean(), rows * y.var()

    def log_density(x):
        mu, sigma = x[:, 0], np.exp(x[:, 1])
        misfit = (squares + rows * (mu - centre) ** 2) / (2 * sigma**2)
        return (1 - rows) * x[:, 1] - misfit - mu**2 / 200 - sigma**2 / 50, [mu, sigma]

    return m, log_density


def logistic(rows, columns):
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
    y = rng.random(rows) < special.expit(design @ np.linspace(-0.5, 1, columns))
    m = fi.Model()
    beta = m.param("beta", dist.Normal(0, 2.5), shape=columns)
    m.observe("y", dist.Bernoulli(logit=design @ beta), y)
    totals = y @ design

    def log_density(x):
        normaliser = np.log1p(np.exp(x @ design.T)).sum(axis=1)
        return x @ totals - normaliser - (x**2).sum(axis=1) / 12.5, x.T

    return m, log_density


def robust_line(rows):
    rng = np.random.default_rng(2)
    t = rng.normal(size=rows)
    y = 1 + 2 * t + rng.standard_t(4, rows)
    m = fi.Model()
    a, b = m.param("a", dist.Normal(0, 10)), m.param("b", dist.Normal(0, 10))
    m.observe("y", dist.StudentT(4, a + b * t, m.param("sigma", dist.HalfNormal(5))), y)

    def log_density(x):
        a, b, sigma = x[:, :1], x[:, 1:2], np.exp(x[:, 2:])
        misfit = 2.5 * np.log1p(((y - a - b * t) / sigma) ** 2 / 4).sum(axis=1)
        prior = (a**2 + b**2) / 200 + sigma**2 / 50
        return (1 - rows) * x[:, 2] - misfit - prior[:, 0], [a[:, 0], b[:, 0], sigma[:, 0]]

    return m, log_density


JOBS = {
    "2-D normal, 30 rows": lambda: normal_sample(30),
    "2-D logistic, 100 rows": lambda: logistic(100, 2),
    "2-D logistic, 3000 rows": lambda: logistic(3000, 2),
    "3-D logistic, 200 rows": lambda: logistic(200, 3),
    "3-D Student t line, 50 rows": lambda: robust_line(50),
}


def answer_of(post, offset):
    names = post.model.unknown_names
    moments = [np.hstack([moment(name) for name in names]) for moment in (post.mean, post.sd)]
    return post.log_evidence - offset, *moments


def error_of(answer, exact):
    moments = [(answer[1] - exact[1]) / exact[2], answer[2] / exact[2] - 1]
    return max(abs(answer[0] - exact[0]), np.abs(moments).max())


def scipy_call(log_density, peak, radius, tolerance, rule):
    top, at_mode = log_density(peak.point[None])
    log_volume, ends = np.linalg.slogdet(peak.root)[1], np.full(len(peak.point), radius)

    def integrand(z):
        heights, quantities = log_density(peak.point + z @ peak.root.T)
        weights, gaps = np.exp(heights - top), np.subtract(quantities, at_mode)
        return np.vstack([weights, weights * gaps, weights * gaps**2]).T

    def call():
        atol = tolerance * (2 * np.pi) ** (len(ends) / 2)
        sums = integrate.cubature(integrand, -ends, ends, rule=rule, rtol=0, atol=atol).estimate
        first, second = sums[1:].reshape(2, -1) / sums[0]
        return np.log(sums[0]) + log_volume, np.ravel(at_mode) + first, np.sqrt(second - first**2)

    return call


def quickest_scipy_call(log_density, peak, exact):
    radius = next(
        radius
        for radius in (6.5, 7, 7.5, 8, 9, 10, 11, 12, 14, 16, 20, 25)
        if error_of(scipy_call(log_density, peak, radius, 1e-6, "gk21")(), exact) < 0.7 * ACCURACY
    )
    timed = []
    for rule in ("gk15", "gk21"):
        call, start = scipy_call(log_density, peak, radius, ACCURACY, rule), time.perf_counter()
        if error_of(call(), exact) < ACCURACY:
            timed.append((time.perf_counter() - start, call))
    return min(timed, key=lambda pair: pair[0])[1]


@pytest.mark.parametrize("library", ["fastinfer", "scipy cubature"])
@pytest.mark.parametrize("job", JOBS)
def test_evidence_and_moments(benchmark, job, library):
    model, log_density = JOBS[job]()
    peak = find_peak(model.compile())
    exact = answer_of(fi.quadrature(model, rtol=1e-11), peak.value)
    benchmark.group = job
    if library == "fastinfer":
        answer = benchmark(lambda: answer_of(fi.quadrature(model, threads=1), peak.value))
    else:
        answer = benchmark(quickest_scipy_call(log_density, peak, exact))
    assert error_of(answer, exact) < ACCURACY
