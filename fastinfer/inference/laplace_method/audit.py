"""Whether weighted draws refute what an expansion says of a quantity that the check never saw.

Draws refute only what they can measure, so an answer that lies in the far tails is left alone.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.inference.results import Draws, Marginal

_TOLERANCE = 0.05  # The check's own, in sds.
_STANDARD_ERRORS = 3.0
_LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


@np.errstate(all="ignore")
def refutes_moments(draws: Draws, values: Array, mean: Array, variance: Array) -> NDArray[np.bool_]:
    """Mark each column of `values` whose mean or sd is further off than the check allows."""
    centre, sd = draws.mean(values), draws.sd(values)
    standard = (values - centre) / sd
    mean_gap, sd_gap = (mean - centre) / sd, np.sqrt(variance) / sd - 1
    is_measured = (sd > 1e-9 * abs(centre)) & np.isfinite(sd)
    return is_measured & (
        _refutes(draws, mean_gap, standard) | _refutes(draws, sd_gap, standard**2 / 2)
    )


def refutes_log_mean(draws: Draws, logs: Array, log_mean: Array) -> NDArray[np.bool_]:
    """Mark each column of `logs` for which the mean of its exponential is not exp(`log_mean`)."""
    ratios = np.exp(logs - log_mean)
    mean = draws.mean(ratios)
    return _refutes(draws, np.log(mean), ratios / mean)


def refutes_marginal(draws: Draws, values: Array, marginal: Marginal) -> bool:
    """Whether the marginal's quantiles cut off the wrong shares of `values`."""
    spread = np.sqrt(_LEVELS * (1 - _LEVELS))
    excess = ((values[:, np.newaxis] <= marginal.ppf(_LEVELS)) - _LEVELS) / spread
    return bool(_refutes(draws, draws.mean(excess), excess).any())


def _refutes(draws: Draws, gap: Array, terms: Array) -> NDArray[np.bool_]:
    """Whether `gap`, which is as noisy as the mean of `terms`, is surely past the tolerance."""
    assert draws.weights is not None
    noise = np.sqrt(draws.weights**2 @ (terms - draws.mean(terms)) ** 2)
    return np.asarray((noise < 2 * _TOLERANCE) & (abs(gap) > _TOLERANCE + _STANDARD_ERRORS * noise))
