"""Nested Laplace: latents by Laplace's method, the rest by quadrature or importance sampling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array, require_memory, whole_number
from fastinfer.check import Check
from fastinfer.distributions import variates
from fastinfer.errors import InferenceError, LimitError, ModelError
from fastinfer.expr import Expr
from fastinfer.inference.integration import (
    Frame,
    Target,
    WeightedDraws,
    integrate,
    sample_importance,
)
from fastinfer.inference.latent.accuracy import reference_nodes
from fastinfer.inference.latent.blocks import GaussHermite, Importance
from fastinfer.inference.latent.marginal import Marginal
from fastinfer.inference.latent.mode import Mode
from fastinfer.inference.latent.rows import filled
from fastinfer.inference.latent.split import split_of
from fastinfer.inference.peak import Peak, find_peaks
from fastinfer.inference.results import Draws, SampledPosterior
from fastinfer.model import Model
from fastinfer.seeding import as_generator

MOST_PARAMETERS = 200
_MOST_FOR_QUADRATURE = 3
_INNER_DRAWS = 32
# Noise of this sd in each log weight costs about a third of the effective draws.
_LOUDEST_CORRECTION = 0.6
_K_HAT_LIMIT, _WORST_ERROR = 0.7, 0.05


def nested_laplace(
    model: Model, *, check: bool = True, draws: int = 4000, rng: Any = None, threads: Any = None
) -> NestedPosterior:
    """The posterior of a model with latents, with no warning.

    Each of `draws` values of the parameters is weighted by Laplace's integral over the latents,
    and that by a measure of its error, so the result is exact apart from Monte Carlo error. It
    runs on one thread whatever `threads` is.
    """
    if not model.latent_names:
        raise ModelError("Nested Laplace needs random effects; declare them with m.latent.")
    marginal, draws = (
        Marginal(split_of(model, bayesian=True), nodes=1),
        whole_number("draws", draws, 20),
    )
    if marginal.dim > MOST_PARAMETERS:
        raise LimitError(
            f"Nested Laplace takes at most {MOST_PARAMETERS} unknowns besides the latents, and "
            f"there are {marginal.dim:,}. Use fi.sample."
        )
    size = marginal.split.density.dim
    require_memory(
        f"Keeping {draws:,} draws of {size:,} unknowns", 24.0 * draws * size, "Use fi.mle."
    )
    posterior = NestedPosterior(marginal, draws, as_generator(rng))
    if not check:
        posterior.check = Check.skipped(**posterior.check.figures)
    return posterior


class NestedPosterior(SampledPosterior):
    """Weighted draws of the parameters, each with draws of the latents given it."""

    def __init__(self, marginal: Marginal, draws: int, rng: np.random.Generator) -> None:
        split = marginal.split
        peaks = find_peaks(marginal, 4) if marginal.dim else []
        peaks = [
            p for p in peaks if p is peaks[0] or (p.converged and p.value > peaks[0].value - 20)
        ]
        frames = [Frame(peak.point, peak.root) for peak in peaks]
        centre = peaks[0].point if peaks else np.empty(0)
        marginal.value_and_grad(centre)
        correction = _Correction(marginal, marginal.required_mode(centre), rng)
        if frames:
            outer = sample_importance(_target(marginal, []), frames, draws=draws, rng=rng)
        else:
            outer = WeightedDraws(
                np.empty((draws, 0)),
                np.full(draws, marginal.logp(centre)),
                np.zeros(draws, np.intp),
            )
        points, corrections = correction.draw(outer)
        corrected = WeightedDraws(outer.points, outer.log_ratios + corrections, outer.strata)
        repeats = len(points) // len(outer.points)
        super().__init__(
            split.density,
            Draws(points[None], np.repeat(corrected.log_weights, repeats)[None], rng, count=draws),
            method="nested laplace",
            log_evidence=corrected.log_integral,
            log_evidence_error=corrected.log_integral_error,
        )
        self._moments: dict[Expr, tuple[Array, Array]] = {}
        figures = self._errors(outer, corrected, points[::repeats])
        if 0 < marginal.dim <= _MOST_FOR_QUADRATURE and peaks[0].converged:
            self._sharpen(marginal, frames, outer, corrected)
        self.check = Check.of(_reasons(peaks, correction, figures), **figures)

    def _errors(
        self, outer: WeightedDraws, corrected: WeightedDraws, points: Array
    ) -> dict[str, Any]:
        """Monte Carlo errors, and how far the correction moved the plain nested answer."""
        mean, sd, mean_errors, sd_errors = corrected.moments(points)
        plain_mean = outer.weights @ points
        flat = np.ptp(corrected.log_ratios) < 1e-9
        return {
            "k_hat": -math.inf if flat else corrected.k_hat,
            "ess": corrected.ess,
            "mean_error": float(mean_errors.max()),
            "sd_error": float(sd_errors.max()),
            "laplace_shift": float(
                np.max(np.abs(mean - plain_mean) / np.where(sd > 0, sd, np.inf))
            ),
            "laplace_evidence_error": outer.log_integral - corrected.log_integral,
        }

    def _sharpen(
        self,
        marginal: Marginal,
        frames: list[Frame],
        outer: WeightedDraws,
        corrected: WeightedDraws,
    ) -> None:
        """Take the evidence and the parameters' moments from quadrature, with the correction."""
        split = marginal.split
        values = [split.values[split.unknowns[name].variable] for name in split.parameters]
        try:
            found = integrate(
                _target(marginal, values), frames, rtol=1e-4, budget=2 * len(outer.points) + 4000
            )
        except InferenceError:
            return
        if not found.error < outer.log_integral_error:
            return
        change = corrected.weights - outer.weights
        pairs = change[: len(change) // 2 * 2].reshape(-1, 2).sum(axis=1)
        self.log_evidence = found.log_integral + corrected.log_integral - outer.log_integral
        self.log_evidence_error = math.hypot(found.error, float(np.linalg.norm(pairs)))
        at_draws = split.joint.compile([split.theta], values).map(outer.points)
        start = 0
        for name, column in zip(split.parameters, at_draws, strict=True):
            span = slice(start, start := start + column[0].size)
            (mean, sd), (plain_mean, plain_sd) = (
                each.moments(column.reshape(len(column), -1))[:2] for each in (corrected, outer)
            )
            ratio = np.divide(sd, plain_sd, out=np.ones_like(sd), where=plain_sd > 0)
            moments = found.mean[span] + mean - plain_mean, found.sd[span] * ratio
            self._moments[self._resolve(name)] = tuple(m.reshape(column.shape[1:]) for m in moments)  # type: ignore[assignment]

    def _mean(self, expression: Expr) -> Array:
        return (
            self._moments[expression][0]
            if expression in self._moments
            else super()._mean(expression)
        )

    def _sd(self, expression: Expr) -> Array:
        return (
            self._moments[expression][1] if expression in self._moments else super()._sd(expression)
        )


def _target(marginal: Marginal, quantities: list[Expr]) -> Target:
    split = marginal.split
    function = split.joint.compile([split.theta], quantities) if quantities else None

    def evaluate(columns: Array) -> Array:
        points = np.ascontiguousarray(columns.T)
        found = function.map(points, threads=1) if function else ()
        return np.vstack(
            [[marginal.logp(p) for p in points], *(v.reshape(len(v), -1).T for v in found)]
        )

    width = 1 + sum(quantity.size for quantity in quantities)
    cost = 4e-5 + 4 * split.joint.inner.cost
    return Target(BatchFunction.from_python(evaluate, marginal.dim, width), cost, progress=False)


class _Correction:
    """Draws the latents at each value of the parameters, and weighs Laplace's integral there."""

    def __init__(self, marginal: Marginal, centre: Mode, rng: np.random.Generator) -> None:
        self.marginal, self.rng, self.joint = marginal, rng, centre.joint
        self.noise, self.nodes = 0.0, 0
        if not self.joint.is_quadratic:
            self.noise = Importance(centre, 8 * _INNER_DRAWS, rng).value_error * math.sqrt(8)
        if self.noise > _LOUDEST_CORRECTION / 2 and marginal.rules:
            self.noise, self.nodes = 0.0, reference_nodes(marginal)
        wanted = _INNER_DRAWS * (self.noise / _LOUDEST_CORRECTION) ** 2
        self.measurable = wanted <= 4 * _INNER_DRAWS
        self.inner_draws = (
            2 * math.ceil(max(wanted, _INNER_DRAWS) / 2) if self.measurable else _INNER_DRAWS
        )

    def draw(self, outer: WeightedDraws) -> tuple[Array, Array]:
        """Points of the whole density, a few for each of `outer`, and each one's log correction."""
        split, count = self.marginal.split, len(outer.points)
        repeats = 2 if count * self.joint.size < 2e7 else 1
        latents, corrections = np.zeros((count, repeats, self.joint.size)), np.zeros(count)
        for row in np.flatnonzero(outer.log_ratios > -np.inf):
            if (mode := self.marginal.mode(outer.points[row])) is None:
                corrections[row] = -np.inf
            else:
                latents[row], corrections[row] = self._at(mode, repeats)
        z, outputs = self.joint.packed(filled([split.coordinates()], self.joint.contents))
        points = np.hstack(
            [np.repeat(outer.points, repeats, axis=0), latents.reshape(count * repeats, -1)]
        )
        return self.joint.compile([z], outputs).map(points)[0], corrections

    def _at(self, mode: Mode, repeats: int) -> tuple[Array, float]:
        if self.joint.is_quadratic:
            offset = mode.factor.solve(variates.normal(self.rng, mode.u.shape), half=True)
            return np.array([mode.u + offset, mode.u - offset][:repeats]), 0.0
        inner = Importance(mode, self.inner_draws, self.rng)
        if not math.isfinite(inner.value):
            return np.tile(mode.u, (repeats, 1)), -math.inf
        value = GaussHermite(mode, self.nodes).value if self.nodes else inner.value
        return inner.resampled(repeats, self.rng), value - mode.laplace if self.measurable else 0.0


def _reasons(peaks: list[Peak], correction: _Correction, figures: dict[str, Any]) -> list[str]:
    reasons = []
    if peaks and not peaks[0].converged:
        reasons.append(f"with the latents integrated out, {peaks[0].reason}; add proper priors")
    if not correction.measurable:
        reasons.append(
            "the error of Laplace's integral over the latents could not be measured, for they are "
            "too many and too far from normal; use fi.sample"
        )
    if not figures["k_hat"] < _K_HAT_LIMIT:
        reasons.append(
            f"k-hat is {figures['k_hat']:.2f}, above {_K_HAT_LIMIT}, so the draws miss part of the "
            "posterior; use fi.sample"
        )
    if (error := max(figures["mean_error"], figures["sd_error"])) > _WORST_ERROR:
        reasons.append(f"the Monte Carlo error is {error:.2g} posterior sd; ask for more draws")
    return reasons
