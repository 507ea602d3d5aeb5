"""Warm time to `fi.infer`'s default accuracy, beside our own NUTS and the peers'.

A sampler's time for 4 x (1000 + 1000) is scaled to that accuracy: its warm-up half is kept, and its
sampling half grows or shrinks with the square of its Monte Carlo error.
"""

import statistics
import time

import numpy as np
import pytest

import fastinfer as fi
from benchmarks.test_mcmc import prepared
from fastinfer.diagnostics import diagnose
from tests import reference_posteriors as rp

REGRESSIONS = "kidiq", "earnings", "mesquite", "kilpisjarvi", "sblrc", "diamonds", "arK", "wells"
PEERS = "blackjax-diagonal", "blackjax-dense", "nutpie-diagonal", "nutpie-low-rank"


def timed(run, seconds=0.3):
    found = []
    while len(found) < 9 and sum(taken for taken, _ in found) < seconds:
        began = time.perf_counter()
        result = run(len(found) + 1)
        found.append((time.perf_counter() - began, result))
    return found


def read_moments(post):
    return [(post.mean(name), post.sd(name)) for name in post.model.unknown_names]


def sampler_seconds(run, draws):
    scaled = []
    for seconds, result in timed(run):
        values = draws(result)
        found = diagnose(values)
        error = 2 * np.nanmax([found.mcse_mean, found.mcse_sd] / values.std(axis=(0, 1)))
        scaled.append(seconds * (1 + (error / 0.05) ** 2) / 2)
    return statistics.median(scaled)


def infer_seconds(shared_data, name):
    model = rp.model(shared_data, name)

    def run(seed):
        return read_moments(fi.infer(model, rng=seed, threads=1))

    run(0)
    return statistics.median(seconds for seconds, _ in timed(run))


def report(capsys, name, ours, rival, theirs):
    with capsys.disabled():
        times = f"infer {1e3 * ours:8.1f} ms | {rival} {1e3 * theirs:8.1f} ms"
        print(f"\n{name[:14]:14} {times} | {theirs / ours:.2f}x", end="")


@pytest.mark.parametrize("name", rp.NAMES)
def test_against_own_nuts(capsys, shared_data, name):
    """Once as users call it, with its check, and once with sampling alone."""
    model, ours = rp.model(shared_data, name), infer_seconds(shared_data, name)
    bare, draws = prepared(shared_data, name, "fastinfer")

    def checked(seed):
        post = fi.sample(model, rng=seed, threads=1, warn=False)
        read_moments(post)
        return post

    checked(0)
    report(capsys, name, ours, "fi.sample", sampler_seconds(checked, draws))
    report(capsys, name, ours, "unchecked", sampler_seconds(bare, draws))


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("name", map(rp.full_name, REGRESSIONS))
def test_against_peers(capsys, shared_data, name, peer):
    if name.startswith("diamonds") and peer.endswith("diagonal"):
        pytest.skip("takes minutes")
    report(
        capsys,
        name,
        infer_seconds(shared_data, name),
        peer,
        sampler_seconds(*prepared(shared_data, name, peer)),
    )
