"""A ridge regression in the basis of its design's singular vectors, where it is diagonal.

The model is y ~ Normal(X w, noise precision) and w ~ Normal(0, weight precision). Both coordinate
ascent and the exact posterior then cost O(columns) a step, whatever the number of rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.cavi.factors import LOG_2PI, GammaPrecision, KnownPrecision, Precision

_ROWS_PER_BLOCK = 4096
_SEARCH_REACH = 60.0
_NEGLIGIBLE_NATS = 30.0


@dataclass(frozen=True)
class Spectrum:
    """X = U diag(singular) basis', with `projected` = U'y and what is left of y in `residual`."""

    rows: int
    basis: Array
    singular: Array
    projected: Array
    residual: float

    @classmethod
    def of(cls, table: Array, rows: int) -> Spectrum:
        """Reduce the matrix [X, y], which has this many degrees of freedom."""
        columns = table.shape[1] - 1
        triangle: Any = np.zeros((columns + 1, columns + 1))
        step = max(_ROWS_PER_BLOCK, 4 * columns)  # Blocks stay in cache, and let Ctrl-C through.
        for start in range(0, len(table), step):
            triangle = np.linalg.qr(np.vstack([triangle, table[start : start + step]]), mode="r")
        left, singular, right = np.linalg.svd(triangle[:-1, :-1])
        return cls(rows, right.T, singular, left.T @ triangle[:-1, -1], triangle[-1, -1] ** 2)

    def conditional(self, weight: float, noise: float) -> tuple[Array, Array]:
        """Return the rotated weights' means and variances, given the two precisions."""
        variances = 1 / (weight + noise * self.singular**2)
        return noise * variances * self.singular * self.projected, variances


@dataclass(frozen=True)
class Factors:
    """q(w) in the rotated basis, q(weight precision) and q(noise precision)."""

    means: Array
    variances: Array
    weight: Precision
    noise: Precision
    trace: list[float]
    converged: bool


def ascend(
    spectrum: Spectrum, weight_prior: Precision, noise_prior: Precision, tol: float, limit: int
) -> Factors:
    """Update the three factors in turn, until neither expected precision moves by `tol`."""
    singular, columns = spectrum.singular, len(spectrum.singular)
    total = spectrum.residual + float(spectrum.projected @ spectrum.projected)
    weight = weight_prior.given(columns, columns * total / (float(singular @ singular) or 1))
    noise, converged = noise_prior.given(spectrum.rows, total), False
    trace: list[float] = []
    while not converged and len(trace) < limit:
        before = weight.mean, noise.mean
        means, variances = spectrum.conditional(*before)
        misfit = spectrum.projected - singular * means
        sizes = columns, float(means @ means + variances.sum())
        errors = spectrum.rows, spectrum.residual + float(misfit @ misfit + singular**2 @ variances)
        weight, noise = weight_prior.given(*sizes), noise_prior.given(*errors)
        entropy = (columns * (1 + LOG_2PI) + float(np.log(variances).sum())) / 2
        trace.append(
            weight_prior.log_marginal(*sizes) + noise_prior.log_marginal(*errors) + entropy
        )
        converged = max(abs(weight.mean / before[0] - 1), abs(noise.mean / before[1] - 1)) < tol
    return Factors(means, variances, weight, noise, trace, converged)


@dataclass(frozen=True)
class Exact:
    """The exact posterior means and variances of the weights as given, and the log evidence."""

    means: Array
    variances: Array
    log_evidence: float


def integrate(spectrum: Spectrum, weight: Precision, noise: Precision, around: float) -> Exact:
    """Integrate over the ratio of the two precisions, which lies near `around`.

    Given that ratio the model is conjugate. Two passes narrow the grid to where the mass is.
    """
    both_known = isinstance(weight, KnownPrecision) and isinstance(noise, KnownPrecision)
    grid = math.log(around) + np.linspace(-1, 1, 1 if both_known else 121) * (
        0 if both_known else _SEARCH_REACH
    )
    logs, noise_variances = _log_joint(spectrum, weight, noise, np.exp(grid))
    for _ in range(0 if both_known else 2):
        kept = np.flatnonzero(logs > logs.max() - _NEGLIGIBLE_NATS)
        step = grid[1] - grid[0]
        grid = np.linspace(grid[kept[0]] - step, grid[kept[-1]] + step, len(grid))
        logs, noise_variances = _log_joint(spectrum, weight, noise, np.exp(grid))
    log_total = float(np.logaddexp.reduce(logs))
    shares = np.exp(logs - log_total)
    shrunk = 1 / (np.exp(grid)[:, None] + spectrum.singular**2)
    means = (shrunk * spectrum.singular * spectrum.projected) @ spectrum.basis.T
    within = spectrum.basis**2 @ ((shares * noise_variances) @ shrunk)
    variances = within + shares @ (means - shares @ means) ** 2
    return Exact(
        shares @ means, variances, log_total + (0 if both_known else math.log(grid[1] - grid[0]))
    )


def _log_joint(
    spectrum: Spectrum, weight: Precision, noise: Precision, ratios: Array
) -> tuple[Array, Array]:
    """Return log p(y, log ratio) and the expected noise variance, at each ratio."""
    inflation = 1 + spectrum.singular**2 / ratios[:, None]
    squares = spectrum.residual + (1 / inflation) @ spectrum.projected**2
    # As a function of the noise precision t, the joint density is e^logs t^power e^(-decay t).
    logs = -(np.log(inflation).sum(axis=1) + spectrum.rows * LOG_2PI) / 2
    power, decay = spectrum.rows / 2, squares / 2
    for prior, multiple in ((weight, ratios), (noise, 1.0)):
        if isinstance(prior, GammaPrecision):
            logs += prior.shape * np.log(prior.rate * multiple) - math.lgamma(prior.shape)
            power, decay = power + prior.shape, decay + prior.rate * multiple
    if isinstance(noise, KnownPrecision) or isinstance(weight, KnownPrecision):
        fixed = (
            np.full_like(ratios, noise.mean)
            if isinstance(noise, KnownPrecision)
            else weight.mean / ratios
        )
        return logs + power * np.log(fixed) - decay * fixed, 1 / fixed
    return logs + math.lgamma(power) - power * np.log(decay), decay / max(power - 1, 1e-12)
