"""Convergence diagnostics for the draws of any Markov chain."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer._kernels import convergence, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, float_array, require_memory
from fastinfer.errors import LimitError, ShapeError

FEWEST_DRAWS = 4
MOST_DRAWS = 2**32 - 1
WORKSPACE_BYTES_PER_DRAW = 150  # At most, on each thread.

_SECONDS_PER_VALUE = 3e-8
_VALUES_PER_TASK = 40_000


@dataclass(frozen=True)
class Diagnosis:
    """Each figure is a float for a scalar quantity, and otherwise an array of its shape.

    Attributes
    ----------
    r_hat
        Rank-normalised split R-hat: the larger of those for location and for spread.
    ess_bulk, ess_tail
        The effective sample size of the ranks, and the lesser of those of the 5% and 95% quantiles.
    mcse_mean, mcse_sd
        The Monte Carlo standard errors of the mean and of the standard deviation.
    """

    r_hat: Any
    ess_bulk: Any
    ess_tail: Any
    mcse_mean: Any
    mcse_sd: Any


def diagnose(draws: ArrayLike, *, threads: int | None = None) -> Diagnosis:
    """Return R-hat, effective sample sizes and Monte Carlo errors.

    The definitions are those of Vehtari and others (2021), as in ArviZ, except that a chain which
    never moves adds nothing to the effective size. A quantity that is the same in every draw, is
    not finite, or has fewer than 4 draws in a chain gives NaN.

    Parameters
    ----------
    draws : array_like, shape (chain, draw, ...)
        One axis means a single chain.
    threads : int, optional

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> diagnose(draws).r_hat < 1.01
    True
    >>> diagnose(draws + [[0], [0], [0], [1]]).r_hat < 1.01
    False
    """
    values = float_array("draws", draws)
    if values.ndim == 0:
        raise ShapeError("draws must have the shape (chain, draw, ...), but it is one number.")
    values = np.atleast_2d(values)
    shape = values.shape[2:]
    traces = values.reshape(*values.shape[:2], math.prod(shape))
    if traces.shape[1] < FEWEST_DRAWS or traces.size == 0:
        figures = np.full((traces.shape[2], 5), np.nan)
    else:
        figures = _figures(traces, threads)
        _discount_stuck_chains(figures, traces)
    return Diagnosis(*(each.reshape(shape) if shape else each.item() for each in figures.T))


def _figures(traces: Array, threads: int | None) -> Array:
    chains, draws, columns = traces.shape
    if chains * draws > MOST_DRAWS:
        raise LimitError(f"Diagnostics take at most {MOST_DRAWS:,} draws; thin them first.")
    workers = min(runner.thread_count(threads), columns)
    width = min(max(_VALUES_PER_TASK // (chains * draws), 1), math.ceil(columns / workers))
    tasks = math.ceil(columns / width)
    require_memory("Diagnosing the draws", WORKSPACE_BYTES_PER_DRAW * chains * draws * workers)

    def task(index: int, control: Control) -> Array:
        last = min((index + 1) * width, columns)
        return convergence.diagnose(traces, index * width, last, control)

    seconds = _SECONDS_PER_VALUE * traces.size
    return np.concatenate(runner.run(task, tasks, seconds=seconds, threads=workers))


def _discount_stuck_chains(figures: Array, traces: Array) -> None:
    """Make no figure better than the moving chains alone would give.

    A chain stuck near the centre has no autocovariance, which the formulas take for good mixing.
    """
    probes = traces[:, :: max(traces.shape[1] // 8, 1)]
    suspects = (probes == probes[:, :1]).all(axis=1).any(axis=0) & ~np.isnan(figures[:, 1])
    for column in np.flatnonzero(suspects):
        trace, row = traces[:, :, column], figures[column]
        moving = (trace != trace[:, :1]).any(axis=1)
        if not moving.any():
            row[1:] = 0, 0, np.inf, np.inf
        elif not moving.all():
            alone = _figures(trace[moving][..., np.newaxis].copy(), threads=1)[0]
            row[1:] = *np.minimum(row[1:3], alone[1:3]), *np.maximum(row[3:], alone[3:])
