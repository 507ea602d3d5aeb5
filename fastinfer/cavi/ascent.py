"""What the closed-form fits share: their inputs, the record of the ascent, and its check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer.arguments import Array, float_array
from fastinfer.check import Check
from fastinfer.distributions.operands import first_failure
from fastinfer.errors import InputError, ShapeError

MEAN_TOLERANCE = SD_TOLERANCE = 0.05
_LARGEST_VALUE = 1e140  # Sums of squares must stay finite.


@dataclass(frozen=True, eq=False, repr=False)
class AscentFit:
    """The part that every closed-form fit has.

    Attributes
    ----------
    elbo_trace : ndarray
        The evidence lower bound after each round of updates, all constants included.
    converged : bool
    check : Check
    """

    elbo_trace: Array
    converged: bool
    check: Check

    @property
    def elbo(self) -> float:
        """The evidence lower bound at the end."""
        return float(self.elbo_trace[-1])

    @property
    def iterations(self) -> int:
        """The number of rounds of updates."""
        return len(self.elbo_trace)

    def _footer(self) -> str:
        return f"ELBO {self.elbo:.4f} after {self.iterations} iterations\n{self.check}"


def observations(name: str, values: Any, *, matrix: bool = False) -> Array:
    """Return finite numbers with a row per observation: a vector, or else a matrix."""
    array = float_array(name, values)
    if matrix and array.ndim < 2:
        array = array.reshape(-1, 1)
    if array.ndim != 1 + matrix or not array.size:
        wanted = "(rows, columns)" if matrix else "(rows,)"
        raise ShapeError(
            f"{name} must have shape {wanted} and not be empty, but has {array.shape}."
        )
    largest = np.maximum(-array.min(), array.max())
    if 0 < largest < 1 / _LARGEST_VALUE:
        raise InputError(f"{name} is nowhere over 1e-140 in size, too small to square; rescale it.")
    if not largest < _LARGEST_VALUE:
        found = first_failure(abs(array) < _LARGEST_VALUE, array)
        raise InputError(
            f"{name} must be finite and under 1e140 in size, but holds {found}. Drop that row or "
            "fill it in."
        )
    return array


def convergence_reasons(converged: bool, iterations: int) -> list[str]:
    """Return the reason against a fit that ran out of iterations, if it did."""
    return [] if converged else [f"no convergence in {iterations} iterations; raise max_iterations"]


def check_against_exact(
    reasons: list[str],
    labels: list[str],
    fitted: tuple[Any, Any],
    exact: tuple[Any, Any],
    **figures: float,
) -> Check:
    """Compare the factors' (means, sds) with those of the exact posterior."""
    with np.errstate(all="ignore"):
        mean_errors = np.nan_to_num(abs(np.subtract(fitted[0], exact[0])) / exact[1])
        sd_errors = np.nan_to_num(abs(np.divide(fitted[1], exact[1]) - 1))
    mend = "; factors that are independent cannot do better here, so use fi.infer"
    if (worst := mean_errors.max(initial=0)) > MEAN_TOLERANCE:
        reasons.append(f"the mean of {labels[mean_errors.argmax()]} is {worst:.2g} sd off{mend}")
    elif (worst := sd_errors.max(initial=0)) > SD_TOLERANCE:
        reasons.append(f"the sd of {labels[sd_errors.argmax()]} is {worst:.0%} off{mend}")
    return Check.of(
        reasons,
        mean_error=float(mean_errors.max(initial=0)),
        sd_error=float(sd_errors.max(initial=0)),
        **figures,
    )
