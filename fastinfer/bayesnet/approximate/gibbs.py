"""Gibbs sampling, with standard errors from the spread of independent chains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastinfer._kernels import network_sampling, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, whole_number
from fastinfer.bayesnet.approximate.audit import MEND, audited
from fastinfer.bayesnet.approximate.problem import LOG_ZERO, Estimate, Problem
from fastinfer.bayesnet.approximate.weighting import resampled_states
from fastinfer.bayesnet.layout import Integers, Mask, running_sum
from fastinfer.check import Check
from fastinfer.seeding import Seed, as_generator, new_streams

_MOST_R_HAT = 1.05
_SECONDS_PER_UPDATE = 5e-8


class Blankets(NamedTuple):
    """Each variable's children, as csrc/network_sampling/network_sampling.h describes."""

    log_tables: Array
    child_start: Integers
    children: Integers
    child_strides: Integers
    informed: Integers


def find_blankets(problem: Problem) -> Blankets:
    """List the children that carry evidence."""
    sizes = problem.layout.sizes.tolist()
    links: list[list[tuple[int, int]]] = [[] for _ in sizes]
    for *parents, child in problem.families:
        stride = sizes[child]
        for parent in reversed(parents) if problem.informed[child] else ():
            links[parent].append((child, stride))
            stride *= sizes[parent]
    pairs = np.array([pair for some in links for pair in some], np.int32).reshape(-1, 2)
    children, strides = pairs.T.copy()
    starts, informed = running_sum(map(len, links), np.int32), problem.informed.astype(np.int32)
    return Blankets(problem.log_tables(), starts, children, strides, informed)


def gibbs(
    problem: Problem,
    *,
    draws: int = 2000,
    warmup: int = 500,
    chains: int = 16,
    check: bool = True,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Averages of each variable's full conditional over `draws` sweeps of each chain."""
    draws, warmup = whole_number("draws", draws), whole_number("warmup", warmup, minimum=0)
    chains, generator = whole_number("chains", chains, minimum=2), as_generator(rng)
    states, streams = resampled_states(problem, chains, generator), new_streams(generator, chains)
    model = problem.layout, find_blankets(problem), problem.codes

    def task(chain: int, control: Control) -> Array | None:
        _, least = network_sampling.gibbs(*model, states[chain], warmup, streams[chain], control)
        if least <= LOG_ZERO:
            return None
        sums, _ = network_sampling.gibbs(*model, states[chain], draws, streams[chain], control)
        return sums / draws

    sweeps = chains * (draws + warmup)
    bar, seconds = runner.Progress("sweeps", sweeps, progress), sweeps * _SECONDS_PER_UPDATE
    done = runner.run(
        task, chains, seconds=seconds * states.shape[1], threads=threads, progress=bar
    )
    means = np.array([mean for mean in done if mean is not None])
    if len(means) < 2:
        raise problem.no_support("the chains found no states that agree with the evidence")
    estimate = _pool(means[:, problem.target_states], problem.is_unobserved, chains, draws)
    return audited(problem, estimate, means.mean(axis=0), check)


def _pool(means: Array, is_unobserved: Mask, chains: int, draws: int) -> Estimate:
    values, between = means.mean(axis=0), means.var(axis=0, ddof=1)
    # A state's indicator has variance p (1 - p), of which chains that mix put little between them.
    share = np.max(between / (values * (1 - values) + 1 / draws), initial=0)
    r_hat = float(max(1 - share, 1e-12) ** -0.5)
    reasons = []
    if r_hat > _MOST_R_HAT:
        reasons.append(f"the chains disagree (R-hat {r_hat:.3g}); {MEND}")
    if len(means) < chains:
        reasons.append(f"{chains - len(means)} chains never found states that fit the evidence")
    # A state that the chains seldom reached is no surer than one more effective draw.
    one_draw = is_unobserved * max(share, 1 / draws) / len(means)
    errors = np.sqrt(between / len(means) + one_draw**2)
    return Estimate(values, None, Check.of(reasons, r_hat=r_hat), errors)
