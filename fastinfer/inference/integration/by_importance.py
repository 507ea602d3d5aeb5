"""`fi.importance`: a model's posterior by Pareto-smoothed importance sampling."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array, require_memory, whole_number
from fastinfer.errors import LimitError
from fastinfer.expr import Expr
from fastinfer.inference.integration.compiled import Workers, density_of, target_of
from fastinfer.inference.integration.landscape import Landscape, survey
from fastinfer.inference.integration.weighted import Sampler, WeightedDraws
from fastinfer.inference.results import Check, Draws, Quantity, SampledPosterior
from fastinfer.inference.results.marginal import plain

if TYPE_CHECKING:
    from fastinfer.inference.peak import Peak
    from fastinfer.model import Density, Model

MAX_DIM = 1000
#: What a check allows: the error of a mean, in posterior sds, and the relative error of an sd.
TOLERANCE = 0.05
_K_HAT_LIMIT = 0.7
_STANDARD_ERRORS = 2.0
_LEAST_DRAWS = 100


def importance(
    model: Model,
    draws: int = 4000,
    *,
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ImportancePosterior:
    """Sample a posterior from a heavy-tailed proposal, and correct it with weights.

    The proposal starts as a Student t on each peak of the density. It is refitted on pilot draws
    while that helps, and the largest weights are Pareto-smoothed.

    Parameters
    ----------
    model : Model
        With at most 1,000 unknowns; unless it is nearly normal, a few dozen.
    draws : int
        At least 100. Pilot draws come on top.
    rng : optional
    threads : int, optional
    progress : bool, optional

    Returns
    -------
    Posterior
        With `k_hat`, `ess`, `weights` and `mcse(q)`. Its check passes if k-hat is under 0.7 and two
        standard errors are within 0.05 sd for every mean and 5% for every sd.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> p = m.param("p", fi.dist.Uniform(0, 1))
    >>> _ = m.observe("k", fi.dist.Binomial(10, p), 3)
    >>> post = fi.importance(m, rng=0)
    >>> round(post.mean("p"), 2), round(math.exp(-post.log_evidence)), post.check.passed
    (0.33, 11, True)
    """
    count = whole_number("draws", draws, _LEAST_DRAWS)
    posterior = importance_posterior(
        model, draws=count, rng=rng, threads=threads, progress=progress
    )
    posterior.check.warn("Importance sampling")
    return posterior


def importance_posterior(
    model: Model,
    *,
    peaks: Sequence[Peak] | Landscape = (),
    draws: int = 4000,
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ImportancePosterior:
    """Do the work of `importance`, with no warning.

    `peaks` are any that are known of ``model.compile()``, or a finished survey.
    """
    density, workers = density_of(model), Workers(threads, progress)
    _require_room(density, draws)
    target = target_of(density, (), workers)
    land = peaks if isinstance(peaks, Landscape) else survey(density, target, peaks)
    sampler = Sampler.on_peaks(target, land.frames, rng)
    return ImportancePosterior(density, land, sampler, sampler.sample(draws), workers)


def _require_room(density: Density, draws: int) -> None:
    if density.dim > MAX_DIM:
        raise LimitError(
            f"Importance sampling takes at most {MAX_DIM:,} unknowns, and there are "
            f"{density.dim:,}. Use fi.sample."
        )
    job = f"Keeping {draws:,} draws of {density.dim} unknowns"
    require_memory(job, 8.0 * draws * (6 * density.dim + 8), "Ask for fewer draws.")


class ImportancePosterior(SampledPosterior):
    """A posterior of weighted draws.

    Attributes
    ----------
    k_hat : float
        The Pareto shape of the largest weights. Above 0.7 the estimates cannot be trusted.
    ess : float
        The effective sample size.
    weights : ndarray
        The smoothed weight of each proposed point. They sum to 1.
    flaws : list of str
        The reasons to fail the check that more draws would not remove.
    """

    def __init__(
        self,
        density: Density,
        land: Landscape,
        sampler: Sampler,
        sample: WeightedDraws,
        workers: Workers,
    ) -> None:
        self.landscape, self._weighted, self._workers = land, sample, workers
        self._cores, self._seed = sampler.cores, int(sampler.rng.integers(2**63))
        self.k_hat, self.ess, self.weights = sample.k_hat, sample.ess, sample.weights
        super().__init__(
            density,
            Draws(sample.points[np.newaxis], sample.log_weights[np.newaxis], sampler.rng),
            method="importance",
            log_evidence=sample.log_integral,
            log_evidence_error=sample.log_integral_error,
        )
        self._named_moments: dict[Expr, tuple[Array, ...]] = {}
        self.flaws = list(land.reasons)
        if not self.k_hat < _K_HAT_LIMIT:
            self.flaws.append(
                f"k-hat is {self.k_hat:.2f}, above {_K_HAT_LIMIT}, so the proposal misses part of "
                "the posterior; use fi.sample"
            )
        if land.unreachable > 1e-3:
            self.flaws.append(f"{land.unreachable:.1g} of the mass is lost to rounding at a bound")
        self.check = self._checked()

    def mcse(self, q: Quantity) -> Any:
        """Return the Monte Carlo standard error of `mean(q)`."""
        return plain(self._extra_columns(self._resolve(q))["mcse"])

    def moments(self, q: Quantity) -> tuple[Array, ...]:
        """Return the mean and sd of `q`, then the standard errors of both, in sds."""
        expression = self._resolve(q)
        if expression in self._named_moments:
            return self._named_moments[expression]
        if not (isinstance(q, str) and q in self.names):
            return self._moments_of(expression, expression)
        return self._named_moments.setdefault(expression, self._moments_of(q, expression))

    def _mean(self, expression: Expr) -> Array:
        known = self._named_moments.get(expression)
        return super()._mean(expression) if known is None else np.array(known[0])

    def _sd(self, expression: Expr) -> Array:
        known = self._named_moments.get(expression)
        return super()._sd(expression) if known is None else np.array(known[1])

    def _moments_of(self, q: Quantity, expression: Expr) -> tuple[Array, ...]:
        points = self._weighted.points
        values = self.density.values(q, points)
        found = self._weighted.moments(values.reshape(len(points), -1))
        return tuple(each.reshape(expression.shape) for each in found)

    def extended(self, draws: int) -> ImportancePosterior:
        """Return the posterior with about this many more draws from the same proposal."""
        _require_room(self.density, len(self.weights) + draws)
        target = target_of(self.density, (), self._workers)
        sampler = Sampler(target, self._cores, self._seed)
        sample = self._weighted.joined(sampler.draw(draws))
        return ImportancePosterior(self.density, self.landscape, sampler, sample, self._workers)

    def _extra_columns(self, expression: Expr) -> Mapping[str, NDArray[Any]]:
        _, sd, mean_error, _ = self.moments(expression)
        return {"mcse": sd * mean_error}

    def _checked(self) -> Check:
        errors = {name: self.moments(name)[2:] for name in self.model.unknown_names}
        worst = [
            {
                name: float(np.fmin(pair[kind].max(), np.inf))  # NaN counts as infinite.
                for name, pair in errors.items()
            }
            for kind in (0, 1)
        ]
        mean_mcse, sd_mcse = (max(each.values()) for each in worst)
        excess = _STANDARD_ERRORS * max(mean_mcse, sd_mcse) / TOLERANCE
        reasons = list(self.flaws)
        if excess > 1 and not reasons:
            name = max(errors, key=lambda name: max(worst[0][name], worst[1][name]))
            needed = 1000 * math.ceil(min(1.5 * excess**2 * len(self.weights), 1e12) / 1000)
            reasons.append(
                f"the moments of {name} are known only to {excess * TOLERANCE:.2g} sd; try "
                f"draws={needed}, or fi.sample"
            )
        figures = {"k_hat": self.k_hat, "ess": self.ess, "mean_mcse": mean_mcse, "sd_mcse": sd_mcse}
        return Check.of(reasons, **figures, peaks=len(self.landscape.frames))
