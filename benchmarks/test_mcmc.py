"""NUTS and its diagnostics beside BlackJAX, NumPyro, nutpie and ArviZ.

Samplers are compared by least bulk ESS per second, in a table of their own. To run one posterior:
``pytest benchmarks/test_mcmc.py -k "ess_per_second and radon"``.
"""

import functools
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy.signal import lfilter

import fastinfer as fi
from benchmarks.mcmc_peers import problems, samplers
from fastinfer.diagnostics import diagnose
from tests import reference_posteriors

SCHOOLS, RADON = map(reference_posteriors.full_name, ["eight_schools", "radon"])
HEADLINE = SCHOOLS, RADON, problems.LOGISTIC
SAMPLERS = "fastinfer", *samplers.JAX_CHAINS, "nutpie-diagonal", "nutpie-low-rank"
# These take minutes, at several hundred gradients a draw.
HOPELESS = {("diamonds-diamonds", "blackjax-diagonal"), ("diamonds-diamonds", "nutpie-diagonal")}
PAIRS = [
    pytest.param(name, sampler, id=f"{name.partition('-')[0]}-{sampler}")
    for name in [*reference_posteriors.NAMES, problems.LOGISTIC]
    for sampler in SAMPLERS
    if (name, sampler) not in HOPELESS and (sampler != "numpyro" or name in HEADLINE)
]


def our_model(shared_data, name):
    if name != problems.LOGISTIC:
        return reference_posteriors.model(shared_data, name)
    data, m = problems.logistic_data(), fi.Model()
    beta = m.param("beta", fi.dist.Normal(0, 2.5), shape=data["X"].shape[1])
    m.observe("y", fi.dist.Bernoulli(logit=data["X"] @ beta), data["y"])
    return m


@functools.lru_cache(maxsize=1)
def nutpie_samplers(shared_data, name):
    return samplers.nutpie_samplers(*problems.load(shared_data, name))


def prepared(shared_data, name, sampler):
    if sampler in samplers.JAX_CHAINS:
        return samplers.jax_sampler(samplers.JAX_CHAINS[sampler], *problems.load(shared_data, name))
    if sampler != "fastinfer":
        return nutpie_samplers(shared_data, name)[sampler]
    m = our_model(shared_data, name)
    fi.sample(m, 10, 10, 1, check=False)
    return (
        lambda seed: fi.sample(m, rng=seed, threads=1, check=False),
        lambda post: samplers.stacked(map(post.draws, m.unknown_names)),
    )


@pytest.fixture(scope="module")
def rates(request):
    """Least bulk ESS per second by posterior and sampler, printed at the end."""
    found = {}
    yield found
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("\nleast bulk ESS per second")
        ratios = []
        for name, row in found.items():
            print(name, *(f"{sampler} {rate:,.0f}" for sampler, rate in row.items()), sep=" | ")
            if (ours := row.pop("fastinfer", None)) and row:
                print(f"  {ours / max(row.values()):.1f}x the best peer")
                ratios += [ours / max(row.values())] * (name != problems.LOGISTIC)
        if len(ratios) > 1:
            print(f"geometric mean over {len(ratios)}: {statistics.geometric_mean(ratios):.1f}x")


@pytest.mark.parametrize(("name", "sampler"), PAIRS)
def test_ess_per_second(rates, shared_data, name, sampler):
    """The median over up to 9 seeds, or as many as start within half a second."""
    run, draws = prepared(shared_data, name, sampler)
    seconds, results = [], []
    while len(seconds) < 9 and sum(seconds) < 0.5:
        began = time.perf_counter()
        results.append(run(len(results) + 1))
        seconds.append(time.perf_counter() - began)
    sizes = [diagnose(draws(result)).ess_bulk.min() for result in results]
    rate = statistics.median(np.divide(sizes, seconds))
    rates.setdefault(name, {})[sampler] = rate


@pytest.mark.parametrize("library", ["fastinfer", "numpyro", "pymc", "nutpie"])
@pytest.mark.parametrize("name", [SCHOOLS, RADON])
def test_new_process_to_summary(benchmark, shared_data, name, library):
    """Run it twice, so that PyMC and nutpie find their compiled code on disk."""
    benchmark.group = f"new process to summary, {name}"
    command = [
        sys.executable,
        "-m",
        "benchmarks.mcmc_peers.first_answer",
        library,
        shared_data,
        name,
    ]
    finished = benchmark.pedantic(
        subprocess.run,
        [command],
        {"check": True, "capture_output": True, "text": True},
        rounds=5 if library == "fastinfer" else 1,
    )
    assert "r_hat" in finished.stdout


@pytest.mark.parametrize("library", ["fastinfer", "arviz"])
@pytest.mark.parametrize(
    ("shape", "correlation"),
    [((4, 1000, 100), 0.3), ((4, 1000, 100), 0.999), ((4, 100_000, 1), 0.3)],
    ids=str,
)
def test_diagnostics(benchmark, monkeypatch, shape, correlation, library):
    benchmark.group = f"R-hat, ESS and MCSE of {shape}, autocorrelation {correlation}"
    draws = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=shape), axis=1)
    draws = np.ascontiguousarray(draws)
    if library == "fastinfer":
        benchmark.pedantic(diagnose, [draws], {"threads": 1}, rounds=10)
        return
    az = pytest.importorskip("arviz")
    if hasattr(az, "Numba"):  # That path of ArviZ 0.23 fails on numpy 2.4.
        monkeypatch.setattr(az.Numba, "numba_flag", False)
    data = az.convert_to_dataset(draws)

    def all_five():
        sizes = [az.ess(data, method=method) for method in ("bulk", "tail")]
        return az.rhat(data), sizes, [az.mcse(data, method=method) for method in ("mean", "sd")]

    benchmark.pedantic(all_five, rounds=2)


@pytest.mark.all_cpus
@pytest.mark.parametrize("threads", [2, 1], ids=["fastinfer-2-threads", "1-thread"])
@pytest.mark.parametrize(
    ("name", "draws", "rounds"),
    [
        (problems.LOGISTIC, 1000, 2),
        (RADON, 1000, 15),
        (RADON, 10_000, 3),
        (SCHOOLS, 1000, 15),
        (SCHOOLS, 10_000, 7),
    ],
)
def test_four_chains_on_two_threads(benchmark, shared_data, name, draws, rounds, threads):
    benchmark.group = f"four chains of {draws:,} draws, with the check, {name}"
    m, options = our_model(shared_data, name), {"rng": 0, "threads": threads, "warn": False}
    fi.sample(m, 10, 10, warn=False)
    benchmark.pedantic(fi.sample, [m, draws], options, rounds=rounds)
