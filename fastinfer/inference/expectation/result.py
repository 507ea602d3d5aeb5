"""A Monte Carlo estimate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fastinfer.arguments import Array, choice, fraction
from fastinfer.check import Check

_NORMAL_FROM_DOF = 10_000


def critical_value(level: float, dof: int) -> float:
    """Return how many standard errors an interval reaches to each side."""
    upper = (1 + fraction("level", level)) / 2
    if dof >= _NORMAL_FROM_DOF:
        return NormalDist().inv_cdf(upper)
    from scipy.special import stdtrit

    return float(stdtrit(dof, upper)) if dof else math.inf


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """What `expectation` found.

    Attributes
    ----------
    value, se : float or ndarray
        The sample mean and its standard error.
    draws : int
    method : str
    check : Check
        Fails if the variance looks infinite, a few draws carry it, or a tolerance was not met.
    dof : int
        The degrees of freedom of `se`.
    sample : ndarray
        The first few thousand values.
    trace : tuple of ndarray
        Numbers of draws, and the mean and standard error after each.
    """

    value: Any
    se: Any
    draws: int
    method: str
    check: Check
    dof: int
    sample: Array
    trace: tuple[Array, Array, Array]

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return the central-limit confidence interval, as ``(lower, upper)``."""
        reach = critical_value(level, self.dof) * self.se
        return self.value - reach, self.value + reach

    def plot(self, kind: str = "both", *, element: int = 0, axes: Any = None) -> Any:
        """Draw the "histogram" of the values, the "running_mean" or "both"; return the figure.

        `element` picks from the flattened value, where that is an array.
        """
        from fastinfer.plot.expectation import plot_estimate

        kind = choice("kind", kind, ("both", "histogram", "running_mean"))
        return plot_estimate(self, kind, element, axes)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            head = f"{self.value}\n+/- {self.se}\n"
        else:
            head = f"{self.value:.7g} +/- {self.se:.2g} "
        return f"{head}from {self.draws:,} {self.method} draws\n{self.check}"
