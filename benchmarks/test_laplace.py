"""Laplace's method beside numpy, pymc-extras and the peers' NUTS, and from a new process."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import linalg

import fastinfer as fi
from benchmarks.mcmc_peers import problems

PRIOR_SD = 2.5
SIZES = {"10000x25": (10_000, 25), "200x3": (200, 3), "100000x10": (100_000, 10)}
WELLS = """
import json, sys
import numpy as np
import fastinfer as fi

data = json.load(open(sys.argv[1]))
m = fi.Model()
X = np.column_stack([np.divide(data["dist"], 100), data["arsenic"]])
logit = m.param("alpha") + X @ m.param("beta", shape=2)
m.observe("switched", fi.dist.Bernoulli(logit=logit), data["switched"])
post = fi.laplace(m, threads=1)
assert post.check.passed
print(post.summary())
"""


def logistic_model(X, y):
    m = fi.Model()
    beta = m.param("beta", fi.dist.Normal(0, PRIOR_SD), shape=X.shape[1])
    m.observe("y", fi.dist.Bernoulli(logit=X @ beta), y)
    return m


def numpy_newton(columns, y):
    """The mode, covariance and log evidence, with X'WX as one symmetric rank update."""
    dim = len(columns)
    beta, precision = np.zeros(dim), np.eye(dim) / PRIOR_SD**2
    while True:
        logit = beta @ columns
        p = 1 / (1 + np.exp(-logit))
        gradient = columns @ (y - p) - precision @ beta
        scaled = columns * np.sqrt(p * (1 - p))
        factor = linalg.cho_factor(scaled @ scaled.T + precision, check_finite=False)
        step = linalg.cho_solve(factor, gradient, check_finite=False)
        if step @ gradient < 1e-16:
            break
        beta += step
    height = y @ logit + np.log1p(-p).sum() - beta @ precision @ beta / 2
    log_evidence = height - np.log(factor[0].diagonal() * PRIOR_SD).sum()
    return beta, linalg.cho_solve(factor, np.eye(dim), check_finite=False), log_evidence


def our_fit(model):
    post = fi.laplace(model, check=False)
    return post.modes[0].point, post.modes[0].covariance, post.log_evidence


@pytest.mark.parametrize("library", ["fastinfer", "numpy"])
@pytest.mark.parametrize("size", SIZES)
def test_fit(benchmark, size, library):
    benchmark.group = f"Laplace fit, logistic {size}"
    X, y = problems.logistic_data(*SIZES[size]).values()
    calls = {"fastinfer": (our_fit, logistic_model(X, y)), "numpy": (numpy_newton, X.T.copy(), y)}
    answers = [function(*arguments) for function, *arguments in calls.values()]
    for ours, theirs in zip(*answers, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-7)
    benchmark(*calls[library])


def test_fit_pymc_extras(benchmark):
    benchmark.group = "Laplace fit, logistic 10000x25"
    extras, pymc = pytest.importorskip("pymc_extras"), pytest.importorskip("pymc")
    from benchmarks.mcmc_peers import pymc_models

    X, y = problems.logistic_data().values()
    with pymc.Model() as model:
        pymc_models.logistic(X, y, PRIOR_SD)
    options = {"model": model, "draws": 1, "progressbar": False}
    fit = benchmark.pedantic(extras.fit_laplace, kwargs=options, rounds=3, warmup_rounds=1)
    assert fit.fit["mean_vector"].values == pytest.approx(numpy_newton(X.T, y)[0], abs=1e-3)


def tierney_kadane(model):
    post = fi.laplace(model, check=False)
    return post.mean("beta"), post.sd("beta")


def test_moments_fastinfer(benchmark):
    benchmark.group = "means and sds, logistic 10000x25"
    model = logistic_model(**problems.logistic_data())
    tierney_kadane(model)
    benchmark(tierney_kadane, model)


@pytest.mark.parametrize("sampler", ["blackjax-diagonal", "blackjax-dense", "numpyro"])
def test_moments_by_nuts(benchmark, shared_data, sampler):
    benchmark.group = "means and sds, logistic 10000x25"
    from benchmarks.mcmc_peers import samplers

    problem = problems.load(shared_data, problems.LOGISTIC)
    run, _ = samplers.jax_sampler(samplers.JAX_CHAINS[sampler], *problem)
    benchmark.pedantic(run, (1,), rounds=1)


def test_moments_agree_with_importance_sampling(capsys):
    model = logistic_model(**problems.logistic_data())
    mean, sd = tierney_kadane(model)
    truth = fi.importance(model, draws=400_000, rng=0)
    mean_gap = abs((mean - truth.mean("beta")) / truth.sd("beta")).max()
    sd_gap = abs(sd / truth.sd("beta") - 1).max()
    with capsys.disabled():
        print(f"\nESS {truth.check.ess:.0f}: means within {mean_gap:.4f} sd, sds {sd_gap:.4f}")
    assert truth.check.ess > 250_000
    assert max(mean_gap, sd_gap) < 0.01


def test_summary_fastinfer(benchmark):
    benchmark.group = "checked fit and summary, logistic 10000x25"
    model = logistic_model(**problems.logistic_data())
    benchmark.pedantic(lambda: fi.laplace(model, threads=1).summary(), rounds=3, warmup_rounds=1)


@pytest.mark.parametrize("script", ["fastinfer", "imports"])
def test_new_process_on_wells(benchmark, shared_data, script):
    benchmark.group = "new process to a checked summary, wells"
    code = {"fastinfer": WELLS, "imports": "import numpy, scipy.linalg"}[script]
    command = [sys.executable, "-c", code, shared_data / "posteriors/wells-logistic/data.json"]
    run_process(benchmark, command)


def test_demo_fastinfer(benchmark, tmp_path):
    benchmark.group = "the demo command"
    run_process(benchmark, [sys.executable, "-m", "fastinfer", "demo", "--folder", tmp_path])


def run_process(benchmark, command):
    options = {"check": True, "stdout": subprocess.DEVNULL}
    benchmark.pedantic(subprocess.run, (command,), options, rounds=5, warmup_rounds=1)
