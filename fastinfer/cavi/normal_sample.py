"""A normal sample with unknown mean and precision (Bishop, 2006, section 10.1.3)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import positive_number, real_number, whole_number
from fastinfer.cavi.ascent import AscentFit, check_against_exact, convergence_reasons, observations
from fastinfer.cavi.factors import LOG_2PI, GammaPrecision, gamma_prior
from fastinfer.distributions import Gamma, Normal, StudentT


@dataclass(frozen=True, eq=False, repr=False)
class NormalFit(AscentFit):
    """The two factors, beside the exact posterior that they approximate.

    Attributes
    ----------
    mean : dist.Normal
    precision : dist.Gamma
    exact_mean : dist.StudentT
    exact_precision : dist.Gamma
    log_evidence : float
        Exact; its gap to `elbo` is the divergence of the factors from the posterior.
    """

    mean: Normal
    precision: Gamma
    exact_mean: StudentT
    exact_precision: Gamma
    log_evidence: float

    def plot(self, ax: Any = None) -> Any:
        """Draw the contours of the factors' product over the exact ones; return the figure."""
        from fastinfer.plot.cavi import plot_normal

        return plot_normal(self, ax)

    def __repr__(self) -> str:
        return f"mean ~ {self.mean}\nprecision ~ {self.precision}\n{self._footer()}"


def normal(
    values: ArrayLike,
    *,
    prior_mean: float | None = None,
    prior_count: float = 1e-3,
    precision: Gamma | None = None,
    tol: float = 1e-10,
    max_iterations: int = 1000,
) -> NormalFit:
    """Fit q(mean) q(precision) to a normal sample.

    The priors are ``mean ~ Normal(prior_mean, 1 / sqrt(prior_count * precision))`` and
    ``precision ~ Gamma``. The defaults are vague, and follow the units of the values.

    Parameters
    ----------
    values : array_like, shape (rows,)
    prior_mean : float, optional
        By default the sample's mean.
    prior_count : float
        How many observations the prior of the mean is worth.
    precision : dist.Gamma, optional
        By default Gamma(0.001, 0.001 times the sample's variance).
    tol : float
        Stop when the expected precision changes by less than this fraction.
    max_iterations : int

    Examples
    --------
    >>> fit = normal(np.random.default_rng(0).normal(3, 2, 1000))
    >>> round(float(fit.mean.loc), 1), fit.check.passed
    (2.9, True)
    """
    sample = observations("values", values)
    rows, average, variance = len(sample), float(sample.mean()), float(sample.var())
    centre = average if prior_mean is None else real_number("prior_mean", prior_mean)
    worth = positive_number("prior_count", prior_count)
    prior = gamma_prior("precision", precision, GammaPrecision(1e-3, 1e-3 * (variance or 1)))
    tol, limit = (
        positive_number("tol", tol, or_zero=True),
        whole_number("max_iterations", max_iterations),
    )

    count = worth + rows
    location = average + (centre - average) * worth / count
    squares = rows * (variance + worth / count * (average - centre) ** 2)
    factor, converged = prior, False
    trace: list[float] = []
    while not converged and len(trace) < limit:
        before, spread = factor.mean, 1 / (count * factor.mean)
        deviates = rows + 1, squares + count * spread
        factor = prior.given(*deviates)
        entropy = (1 + LOG_2PI + math.log(spread)) / 2
        trace.append(prior.log_marginal(*deviates) + math.log(worth) / 2 + entropy)
        converged = abs(factor.mean / before - 1) < tol and len(trace) > 1

    exact = prior.given(rows, squares)
    log_evidence = prior.log_marginal(rows, squares) + math.log(worth / count) / 2
    exact_variance = exact.rate / (count * (exact.shape - 1)) if exact.shape > 1 else math.inf
    check = check_against_exact(
        convergence_reasons(converged, limit),
        ["the mean", "the precision"],
        ([location, factor.mean], [spread**0.5, factor.shape**0.5 / factor.rate]),
        ([location, exact.mean], [exact_variance**0.5, exact.shape**0.5 / exact.rate]),
        divergence=log_evidence - trace[-1],
    )
    check.warn("cavi.normal")
    exact_mean = StudentT(2 * exact.shape, location, (count * exact.mean) ** -0.5)
    return NormalFit(
        np.array(trace),
        converged,
        check,
        Normal(location, spread**0.5),
        factor.public(),
        exact_mean,
        exact.public(),
        log_evidence,
    )
