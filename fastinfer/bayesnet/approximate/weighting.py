"""Likelihood weighting (Fung and Chang, 1989; Shachter and Peot, 1989)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastinfer._kernels import runner, tallies
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, whole_number
from fastinfer.bayesnet.ancestral import CHUNK_ROWS
from fastinfer.bayesnet.approximate.audit import MEND, audited
from fastinfer.bayesnet.approximate.problem import Estimate, Problem
from fastinfer.bayesnet.layout import Codes
from fastinfer.check import Check
from fastinfer.seeding import Seed, Words, as_generator, stream_key

_CHUNKS_PER_TASK = 8
_FEWEST_EFFECTIVE_DRAWS = 100
_SECONDS_PER_CELL = 4e-9


class _Sums(NamedTuple):
    """Sums of weights and of their squares, relative to the largest.

    Each has its total first. Then the weights are by every state, and the squares by the targets'.
    """

    log_largest: float
    weights: Array
    squares: Array


def likelihood_weighting(
    problem: Problem,
    *,
    draws: int = 100_000,
    check: bool = True,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Self-normalised estimates with their delta-method standard errors."""
    draws = whole_number("draws", draws, minimum=2)
    sums = _weighted_sums(problem, draws, stream_key(rng), threads, progress)
    if sums is None:
        raise problem.no_support(f"none of {draws:,} draws agrees with the evidence")
    total, total_square = sums.weights[0], sums.squares[0]
    reached, squares = sums.weights[1:] / total, sums.squares[1:]
    values = reached[problem.target_states]
    spread = squares * (1 - values) ** 2 + np.maximum(total_square - squares, 0) * values**2
    # A state that few draws reached is no surer than one more draw of the largest weight.
    spread += problem.is_unobserved
    effective = float(total**2 / total_square)
    reasons = []
    if effective < min(_FEWEST_EFFECTIVE_DRAWS, draws / 2):
        reasons.append(
            f"the weights leave only {effective:.1f} effective draws of {draws:,}, too few to "
            f"trust the estimates or their errors; {MEND}"
        )
    estimate = Estimate(
        values,
        sums.log_largest + math.log(total / draws) + problem.log_scale,
        Check.of(reasons, ess=effective),
        np.sqrt(spread) / total,
        math.sqrt(max(draws / effective - 1, 0) / (draws - 1)),
    )
    return audited(problem, estimate, reached, check)


def _weighted_sums(
    problem: Problem, draws: int, key: Words, threads: int | None, progress: bool | None
) -> _Sums | None:
    span, sampler = _CHUNKS_PER_TASK * CHUNK_ROWS, problem.sampler
    sizes = problem.layout.sizes.tolist()

    def task(index: int, control: Control) -> _Sums | None:
        rows, chunk = min(span, draws - index * span), index * _CHUNKS_PER_TASK
        codes, log_weights = sampler.draw_weighted(problem.codes, rows, key, chunk, control)
        if (largest := float(log_weights.max())) == -math.inf or control.stopped:
            return None

        def by_state(weights: Array, variables: Iterable[int]) -> Array:
            counts = (tallies.count_table([codes[v]], [sizes[v]], weights) for v in variables)
            return np.concatenate([[weights.sum()], *counts])

        weights = np.exp(log_weights - largest)
        squares = by_state(weights**2, problem.targets)
        return _Sums(largest, by_state(weights, range(len(sizes))), squares)

    bar, seconds = runner.Progress("draws", draws, progress), draws * len(sizes) * _SECONDS_PER_CELL
    done = runner.run(task, -(-draws // span), seconds=seconds, threads=threads, progress=bar)
    if not (parts := [part for part in done if part is not None]):
        return None
    logs, weights, squares = map(np.array, zip(*parts, strict=True))
    scales = np.exp(logs - logs.max())[:, None]
    return _Sums(float(logs.max()), (scales * weights).sum(0), (scales**2 * squares).sum(0))


def resampled_states(problem: Problem, count: int, rng: Seed) -> Codes:
    """Rows near the posterior and independent of each other: each is picked from its own batch."""
    generator, states = as_generator(rng), np.empty((count, len(problem.codes)), np.int16)
    key = stream_key(generator)
    for index in range(count):
        codes, logs = problem.sampler.draw_weighted(
            problem.codes, CHUNK_ROWS, key, index, Control()
        )
        states[index] = codes[:, np.argmax(logs + generator.gumbel(size=CHUNK_ROWS))]
    return states
