"""`fi.quadrature`: a model's posterior by deterministic integration."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array, fraction, whole_number
from fastinfer.errors import InputError, warn
from fastinfer.expr import Expr
from fastinfer.inference.integration import grids
from fastinfer.inference.integration.compiled import Workers, by_name, density_of, target_of
from fastinfer.inference.integration.conditions import violation
from fastinfer.inference.integration.ends import continued, find_ends
from fastinfer.inference.integration.integral import (
    Integral,
    default_budget,
    integrate,
    require_rank,
)
from fastinfer.inference.integration.landscape import Landscape, survey
from fastinfer.inference.integration.target import Target
from fastinfer.inference.peak import Peak, find_peak
from fastinfer.inference.results import Check, Draws, Marginal, Posterior, Quantity
from fastinfer.inference.results.marginal import plain
from fastinfer.seeding import as_generator

if TYPE_CHECKING:
    from fastinfer.inference.integration.lines import LineMarginal
    from fastinfer.inference.integration.marginals import Slicer
    from fastinfer.model import Density, Model

_LEAST_RTOL = 1e-13
_CENTRING = 1e-4  # In sds. A rule need not sit exactly on the peak.
_DRAWS = 4000
_LATER_SECONDS = 5.0  # The budget of each pass that a question asked of the result sets off.
_WORTH_A_WARNING = 2e-3
_MOST_REMEMBERED = 64
_MOST_PREDICTED = 1000


def quadrature(
    model: Model,
    rtol: float = 1e-8,
    *,
    rule: str = "auto",
    max_evaluations: int | None = None,
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> QuadraturePosterior:
    """Integrate a posterior of few unknowns, to a tolerance.

    The rules are centred and scaled at each peak and work in logarithms. One pass gives the
    evidence and the mean and sd of every unknown.

    Parameters
    ----------
    model : Model
        With at most 24 unknowns. Past about 6 that depend on each other, expect errors of 1e-4.
    rtol : float
        The error allowed in the log evidence, in each mean (in sds) and in each sd (relative).
    rule : str
        "auto" tries the rules from the quickest to the most robust. The others are
        "gauss_hermite", "double_exponential", "gauss_kronrod", "cubature" and "sobol".
    max_evaluations : int, optional
        By default, as many as take at most about 20 seconds.
    rng : optional
        Seeds `draws`, and nothing else.
    threads : int, optional
    progress : bool, optional

    Returns
    -------
    Posterior
        Its check passes if the tolerance was met and the far tails fall away.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> p = m.param("p", fi.dist.Uniform(0, 1))
    >>> _ = m.observe("k", fi.dist.Binomial(10, p), 3)
    >>> post = fi.quadrature(m)
    >>> round(post.mean("p"), 8), round(math.exp(-post.log_evidence), 6), post.check.passed
    (0.33333333, 11.0, True)
    """
    if fraction("rtol", rtol) < _LEAST_RTOL:
        raise InputError(f"rtol must be at least {_LEAST_RTOL}, not {rtol!r}: rounding is larger.")
    if max_evaluations is not None:
        max_evaluations = whole_number("max_evaluations", max_evaluations)
    posterior = quadrature_posterior(
        model,
        rtol=float(rtol),
        rule=rule,
        max_evaluations=max_evaluations,
        rng=rng,
        threads=threads,
        progress=progress,
    )
    posterior.check.warn("Quadrature")
    return posterior


def quadrature_posterior(
    model: Model,
    *,
    peaks: Sequence[Peak] | Landscape = (),
    rtol: float = 1e-8,
    rule: str = "auto",
    max_evaluations: int | None = None,
    seconds: float = 20.0,
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> QuadraturePosterior:
    """Do the work of `quadrature`, with no warning.

    `peaks` are any that are known of ``model.compile()``, or a finished survey. `seconds` sets the
    default of `max_evaluations`.
    """
    density, workers = density_of(model), Workers(threads, progress)
    require_rank(rule, density.dim)
    target = target_of(density, tuple(density.natural), workers)
    if not isinstance(peaks, Landscape):
        peaks = survey(density, target, peaks or [find_peak(density, tolerance=_CENTRING)])
    budget = max_evaluations or default_budget(target, seconds)
    return QuadraturePosterior(density, peaks, target, (rtol, rule, budget), workers, rng)


class QuadraturePosterior(Posterior):
    """A posterior that answers each question with a further integral.

    A mean that does not exist is NaN, and such an sd is infinite.
    """

    def __init__(
        self,
        density: Density,
        land: Landscape,
        target: Target,
        aim: tuple[float, str, int],
        workers: Workers,
        rng: Any,
    ) -> None:
        self.landscape, self._workers = land, workers
        self._rtol, self._rule, budget = aim
        self._seed = None if rng is None else int(as_generator(rng).integers(2**63))
        is_cut = land.unreachable > 1e-3 * self._rtol
        self._ends = find_ends(target, land.frames[0]) if is_cut else None
        lost = sum(end.error for end in self._ends) if self._ends else land.unreachable
        found = self._first = self._integrate(self._continued(target), budget)
        # No rule can see rounding in the density's constants, so the claim has a floor.
        error = max(found.error + lost, min(self._rtol / 10, 1e-9))
        error = self._error = math.inf if land.improper else error
        self._means, self._sds = by_name(density, found.mean), by_name(density, found.sd)
        super().__init__(
            density,
            method="quadrature",
            check=_check(density, land, found, (error, lost), self._rtol),
            log_evidence=found.log_integral,
            log_evidence_error=error,
        )
        self._remembered: dict[tuple[str, int], tuple[Expr, Any]] = {}

    @property
    def is_improper(self) -> bool:
        """Whether the probes or the rule found that the mass does not run out."""
        return self.landscape.improper or self._first.improper

    def error(self, q: Quantity) -> float:
        """Return a bound on the errors of `mean(q)` and `sd(q)`, in sds."""
        return self._moments(self._resolve(q))[2]

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_remembered": {}}
        return {name: value for name, value in state.items() if name != "_slicer"}

    def _continued(self, target: Target) -> Target:
        return continued(target, self._ends) if self._ends else target

    def _target(self, *quantities: Expr) -> Target:
        return self._continued(target_of(self.density, quantities, self._workers))

    def _integrate(self, target: Target, budget: int) -> Integral:
        frames, rule = self.landscape.frames, self._rule
        if self.landscape.improper:  # Only a rule that stays near the mode has an answer.
            frames, budget = frames[:1], min(budget, default_budget(target, 0.1))
            rule = "gauss_hermite" if frames[0].rank <= grids.MAX_RANK else "sobol"
        return integrate(target, frames, rtol=self._rtol, rule=rule, budget=budget)

    def _recalled(self, kind: str, expression: Expr, compute: Callable[[Expr], Any]) -> Any:
        key = kind, id(expression)
        if key not in self._remembered:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = expression, compute(expression)
        return self._remembered[key][1]

    def _doubt(self, what: str, error: float) -> None:
        if self.check.passed and error > max(_WORTH_A_WARNING, 10 * self._rtol):
            warn(f"Quadrature could find {what} only to within {error:.1g}.")

    def _moments(self, expression: Expr) -> tuple[Array, Array, float]:
        for name, natural in self.density.natural.items():
            if natural is expression:
                return self._means[name], self._sds[name], self._error
        moments: tuple[Array, Array, float] = self._recalled("moments", expression, self._pass)
        return moments

    def _pass(self, expression: Expr) -> tuple[Array, Array, float]:
        target = self._target(expression)
        budget = max(default_budget(target, _LATER_SECONDS), 2 * self._first.evaluations)
        found = self._integrate(target, budget)
        self._doubt("these moments", found.error)
        return found.mean.reshape(expression.shape), found.sd.reshape(expression.shape), found.error

    def _mean(self, expression: Expr) -> Array:
        if violation(expression) is not None:
            return self._probability(expression)
        return self._moments(expression)[0]

    def _sd(self, expression: Expr) -> Array:
        if violation(expression) is not None:
            chance = np.clip(self._probability(expression), 0, 1)
            return np.asarray(np.sqrt(chance * (1 - chance)))
        return self._moments(expression)[1]

    def _log_mean_exp(self, expression: Expr) -> Array:
        """Integrate on the scale that the draws suggest, where nothing overflows."""
        rough = super()._log_mean_exp(expression)
        if expression.size > _MOST_PREDICTED or self.is_improper:
            return rough
        scale = np.nan_to_num(rough, neginf=0.0)
        scaled = expr.as_expr(np.exp(expression - scale))
        with np.errstate(divide="ignore"):
            return np.asarray(scale + np.log(self._pass(scaled)[0]))

    def _covariance(self, expression: Expr) -> Array:
        """Integrate sums of standardised pairs, whose variances are 2 + 2 * correlation."""
        sd, (rows, columns) = self._sd(expression), np.triu_indices(expression.shape[0], 1)
        correlation = np.eye(len(sd))
        if len(rows):
            scaled = expression / np.where((sd > 0) & (sd < np.inf), sd, 1)
            paired = self._sd(scaled[rows] + scaled[columns]) ** 2 / 2 - 1
            correlation[rows, columns] = correlation[columns, rows] = paired
        return np.asarray(correlation * np.outer(sd, sd))

    @functools.cached_property
    def _slicer(self) -> Slicer:
        from fastinfer.inference.integration.marginals import Slicer

        target = self._target()
        is_near_normal = self._first.rule == "gauss_hermite"
        return Slicer(target, self.landscape.frames, self._rtol, is_near_normal)

    def _sliced(self, scalar: Expr, at: Array | None = None) -> LineMarginal | None:
        from fastinfer.inference.integration import lines

        if self.is_improper:
            return None
        values = functools.partial(self.density.values, scalar)
        found = self._slicer.marginal(lines.Quantity(values, _Gradient(self.density, scalar)), at)
        if found is not None:
            self._doubt("this distribution", found.error)
        return found

    def _marginal(self, expression: Expr) -> Marginal:
        return self._sliced(expression) or super()._marginal(expression)

    def _quantiles(self, expression: Expr, levels: Array) -> Array:
        def marginals(whole: Expr) -> list[Marginal]:
            return [self._marginal(element) for element in _elements(whole)]

        each = [found.ppf(levels) for found in self._recalled("marginals", expression, marginals)]
        return np.reshape(np.transpose(each), (len(levels), *expression.shape))

    def _probability(self, expression: Expr) -> Array:
        margin = violation(expression)
        if margin is None:
            super()._probability(expression)  # Refuses anything but zeros and ones.
            margin = 0.5 - expression
        chances = []
        for element in _elements(margin):
            found = self._sliced(element, np.zeros(1))
            chances.append(found.cdf(0.0) if found else plain(super()._mean(element <= 0)))
        return np.reshape(chances, expression.shape)

    def _sample(self) -> Draws:
        from fastinfer.inference.integration.node_draws import node_draws
        from fastinfer.inference.integration.weighted import Sampler

        target, rng = self._target(), np.random.default_rng(self._seed)
        frames = self.landscape.frames
        found = None if self.landscape.improper else node_draws(target, frames, 8 * _DRAWS, rng)
        if found is None:
            count = min(max(default_budget(target, 0.5), 4 * _DRAWS), 100 * _DRAWS)
            sample = Sampler.on_peaks(target, frames, rng).sample(count)
            found = sample.points, sample.log_weights
            self._doubt("draws", math.inf if sample.k_hat > 0.7 and sample.ess < _DRAWS else 0)
        return Draws(found[0][np.newaxis], found[1][np.newaxis], rng, count=_DRAWS)


class _Gradient:
    """The gradient of a scalar at points, derived only if a density is asked for."""

    def __init__(self, density: Density, scalar: Expr) -> None:
        self.density, self.scalar = density, scalar

    @functools.cached_property
    def expression(self) -> Expr:
        return expr.gradient(self.scalar, [self.density.x])[0]

    def __call__(self, points: Array) -> Array:
        return self.density.values(self.expression, points)


def _elements(expression: Expr) -> list[Expr]:
    return [expression[index] if index else expression for index in np.ndindex(expression.shape)]


def _check(
    density: Density, land: Landscape, found: Integral, errors: tuple[float, float], rtol: float
) -> Check:
    """Judge the whole error and the part of it that rounding at a bound causes."""
    reasons, (error, lost) = list(land.reasons), errors
    if found.improper and not land.improper:
        reasons.append(
            "the mass runs to the end of the rule, so the posterior appears improper; add proper "
            "priors or bounds"
        )
    elif lost > rtol / 2 and error > rtol:
        reasons.append(
            f"the error is {error:.1e}, since mass lies so near a bound that an unknown rounds to "
            "it; make the distance from that bound the unknown, or raise rtol"
        )
    elif not land.improper and not error <= rtol:
        reasons.append(
            f"the error is {error:.1e} after {found.evaluations:,} evaluations, above rtol = "
            f"{rtol:g}; raise rtol or max_evaluations, or use fi.sample"
        )
    figures: dict[str, Any] = {"error": error, "rtol": rtol, "rule": found.rule}
    figures |= {"evaluations": found.evaluations, "peaks": len(land.frames)}
    if math.inf in found.sd.tolist():
        sds = by_name(density, found.sd)
        figures["infinite_variance"] = " ".join(n for n, sd in sds.items() if np.isinf(sd).any())
    return Check.of(reasons, **figures)
