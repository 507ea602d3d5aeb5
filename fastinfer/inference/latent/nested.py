"""Nested Laplace: latents by Laplace's method, the rest by quadrature or importance sampling."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array, memory_limit, require_memory, whole_number
from fastinfer.check import Check
from fastinfer.errors import InferenceError, LimitError, ModelError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.inference.integration import (
    Target,
    WeightedDraws,
    integrate,
)
from fastinfer.inference.integration.weighted import Sampler
from fastinfer.inference.latent.coordinates import Shifted
from fastinfer.inference.latent.correction import REPEATS, Correction
from fastinfer.inference.latent.marginal import Marginal
from fastinfer.inference.latent.mode import SETTLED, Mode, find_mode
from fastinfer.inference.latent.rows import filled
from fastinfer.inference.latent.split import Split, split_of
from fastinfer.inference.peak import find_peaks
from fastinfer.inference.results import Draws, Quantity, SampledPosterior
from fastinfer.model import Model
from fastinfer.seeding import as_generator

MOST_PARAMETERS = 200
_MOST_FOR_QUADRATURE = 3
_K_HAT_LIMIT = 0.7
# Monte Carlo errors in posterior sds: the one to draw more for, and the one to fail at.
_GOOD_ERROR, _WORST_ERROR = 0.03, 0.05
# Entries of factors that may be kept between weighing the parameters and drawing the latents.
_MOST_KEPT = 1 << 22
# The correction of a draw makes up for a rough mode.
_ROUGHLY_SETTLED = 1e-4


def nested_laplace(
    model: Model,
    *,
    check: bool = True,
    draws: int = 4000,
    starts: int = 4,
    rng: Any = None,
    threads: Any = None,
    progress: bool | None = None,
) -> NestedPosterior:
    """The posterior of a model with latents, with no warning.

    Each of `draws` values of the parameters is weighted by Laplace's integral over the latents,
    and that by a measure of its error, so the result is exact apart from Monte Carlo error. It
    takes up to 4 times as many draws if that error needs it, and one thread whatever `threads` is.
    """
    if not model.latent_names:
        raise ModelError("Nested Laplace needs random effects; declare them with m.latent.")
    draws = 2 * math.ceil(whole_number("draws", draws, 20) / 2)
    marginal = Marginal(split_of(model, bayesian=True), nodes=1)
    if marginal.dim > MOST_PARAMETERS:
        raise LimitError(
            f"Nested Laplace takes at most {MOST_PARAMETERS} unknowns besides the latents, and "
            f"there are {marginal.dim:,}. Use fi.sample."
        )
    size = marginal.split.density.dim
    require_memory(
        f"Keeping {draws:,} draws of {size:,} unknowns", 64.0 * draws * size, "Use fi.mle."
    )
    generator = as_generator(rng)
    posterior = NestedPosterior(_Source(marginal, generator, starts, progress), draws, generator)
    if not check:
        posterior.check = Check.skipped(**posterior.check.figures)
    return posterior


class _Draws(NamedTuple):
    """Parameters weighted by Laplace's integral and by the true one, and latents at each."""

    plain: WeightedDraws
    corrected: WeightedDraws
    latents: Array

    def joined(self, other: _Draws) -> _Draws:
        latents = np.concatenate([self.latents, other.latents])
        return _Draws(
            self.plain.joined(other.plain), self.corrected.joined(other.corrected), latents
        )


class _Source:
    """Makes the draws."""

    def __init__(
        self, marginal: Marginal, rng: np.random.Generator, starts: int, progress: bool | None
    ) -> None:
        self.marginal, self.joint, self._progress = marginal, marginal.split.joint, progress
        found = find_peaks(marginal, starts) if marginal.dim else []
        self.peaks = found[:1] + [
            p for p in found[1:] if p.converged and p.value > found[0].value - 20
        ]
        # Quadrature needs a smooth integrand, so neither an end in the coordinates nor rough modes.
        only_drawn = marginal.dim > _MOST_FOR_QUADRATURE
        regular = only_drawn and found[0].converged
        self._coordinates = Shifted(marginal.split, found[0] if regular else None)
        self._settled = _ROUGHLY_SETTLED if only_drawn else SETTLED
        self.frames = [self._coordinates.frame(peak) for peak in self.peaks]
        centre = found[0].point if found else np.empty(0)
        if found:
            marginal.value_and_grad(centre)  # Every search for a mode now starts from this one.
        self._centre = marginal.required_mode(centre)
        self.correction = Correction(marginal, self._centre, rng)
        self._modes: dict[bytes, Mode | Array | None] = {}
        self._sampler = Sampler.on_peaks(self.target([]), self.frames, rng) if found else None

    def _mode(self, theta: Array) -> Mode | None:
        """The mode at `theta`. Where there is no room to keep its factor, its place is kept."""
        key = theta.tobytes()
        known = self._modes[key] if key in self._modes else self._centre.predicted(theta)
        if not isinstance(known, np.ndarray):
            return known
        cold = self.marginal.split.cold_start
        mode = find_mode(self.joint, theta.copy(), known, cold, self._settled)
        has_room = len(self._modes) * (len(self.joint.pattern.rows) + 100) < _MOST_KEPT
        self._modes[key] = mode if has_room or mode is None else mode.u
        return mode

    def target(self, quantities: list[Expr]) -> Target:
        """Laplace's marginal density of the parameters, with some functions of them."""
        function = self.joint.compile([self.joint.theta], quantities) if quantities else None

        def evaluate(columns: Array) -> Array:
            points, heights = self._coordinates.thetas(columns.T)
            for row in np.flatnonzero(heights > -np.inf):
                heights[row] += mode.laplace if (mode := self._mode(points[row])) else -math.inf
            found = function.map(points, threads=1) if function else ()
            return np.vstack([heights, *(values.reshape(len(values), -1).T for values in found)])

        width = 1 + sum(quantity.size for quantity in quantities)
        source = BatchFunction.from_python(evaluate, self.marginal.dim, width)
        return Target(source, 4e-5 + 4 * self.joint.inner.cost, progress=self._progress)

    def draw(self, count: int, *, adapt: bool) -> _Draws:
        if self._sampler is None:
            heights = np.full(count, self.marginal.logp(np.empty(0)))
            plain = WeightedDraws(np.empty((count, 0)), heights, np.zeros(count, np.intp))
        else:
            plain = self._sampler.sample(count) if adapt else self._sampler.draw(count)
            thetas = self._coordinates.thetas(plain.points)[0]
            plain = WeightedDraws(thetas, plain.log_ratios, plain.strata)
        latents = np.zeros((len(plain.points), REPEATS, self.joint.size))
        ratios = np.full(len(latents), -np.inf)
        rows, step = np.flatnonzero(plain.log_ratios > -np.inf), self.correction.chunk
        for start in range(0, len(rows), step):
            pairs = ((row, self._mode(plain.points[row])) for row in rows[start : start + step])
            if modes := {row: mode for row, mode in pairs if mode}:
                latents[[*modes]], ratios[[*modes]] = self.correction.at([*modes.values()])
        self._modes.clear()
        return _Draws(
            plain, WeightedDraws(plain.points, plain.log_ratios + ratios, plain.strata), latents
        )


class NestedPosterior(SampledPosterior):
    """Weighted draws of the parameters, each with draws of the latents given it."""

    def __init__(self, source: _Source, count: int, rng: np.random.Generator) -> None:
        marginal, split = source.marginal, source.marginal.split
        draws = source.draw(count, adapt=True)
        points, figures = _measured(split, draws)
        error = max(figures["mean_error"], figures["sd_error"]) / _GOOD_ERROR
        affordable = 256.0 * count * split.density.dim < memory_limit() / 4
        if 1 < error < 4 and figures["k_hat"] < _K_HAT_LIMIT and affordable:
            more = 2 * math.ceil(count * min(1.2 * error**2 - 1, 3) / 2)
            draws = draws.joined(source.draw(more, adapt=False))
            points, figures = _measured(split, draws)
        log_weights = np.repeat(draws.corrected.log_weights, REPEATS)
        super().__init__(
            split.density,
            Draws(points[None], log_weights[None], rng, count=count),
            method="nested laplace",
            check=Check.of(_reasons(source, figures), **figures),
            log_evidence=draws.corrected.log_integral,
            log_evidence_error=draws.corrected.log_integral_error,
        )
        self._moments: dict[Expr, Array] = {}
        if 0 < marginal.dim <= _MOST_FOR_QUADRATURE and source.peaks[0].converged:
            self._sharpen(source, draws.plain, draws.corrected)

    def _sharpen(self, source: _Source, outer: WeightedDraws, corrected: WeightedDraws) -> None:
        """Take the evidence and the parameters' moments from quadrature, with the correction."""
        split = source.marginal.split
        values = [split.values[split.unknowns[name].variable] for name in split.parameters]
        try:
            found = integrate(
                source.target(values), source.frames, rtol=1e-4, budget=3 * len(outer.points)
            )
        except InferenceError:
            return
        if not found.error < outer.log_integral_error:
            return
        change = corrected.weights - outer.weights
        pairs = change[: len(change) // 2 * 2].reshape(-1, 2).sum(axis=1)
        self.log_evidence = found.log_integral + corrected.log_integral - outer.log_integral
        self.log_evidence_error = math.hypot(found.error, float(np.linalg.norm(pairs)))
        at_draws = split.joint.compile([split.theta], values).map(outer.points, threads=1)
        start = 0
        for name, column in zip(split.parameters, at_draws, strict=True):
            span = slice(start, start := start + column[0].size)
            (mean, sd), (plain_mean, plain_sd) = (
                each.moments(column.reshape(len(column), -1))[:2] for each in (corrected, outer)
            )
            ratio = np.divide(sd, plain_sd, out=np.ones_like(sd), where=plain_sd > 0)
            moments = np.array([found.mean[span] + mean - plain_mean, found.sd[span] * ratio])
            self._moments[self._resolve(name)] = moments.reshape(2, *column.shape[1:])

    def mean(self, q: Quantity, method: str = "auto") -> Any:
        """Return the posterior mean of `q`."""
        _require_auto(method)
        return super().mean(q)

    def sd(self, q: Quantity, method: str = "auto") -> Any:
        """Return the posterior standard deviation of `q`."""
        _require_auto(method)
        return super().sd(q)

    def _mean(self, expression: Expr) -> Array:
        known = self._moments.get(expression)
        return super()._mean(expression) if known is None else np.array(known[0])

    def _sd(self, expression: Expr) -> Array:
        known = self._moments.get(expression)
        return super()._sd(expression) if known is None else np.array(known[1])


def _require_auto(method: str) -> None:
    if method != "auto":
        raise UnsupportedError(
            f"A model with latents is fitted by nested Laplace, which has no method={method!r}: "
            "its moments come from quadrature and weighted draws. Leave method out."
        )


def _measured(split: Split, draws: _Draws) -> tuple[Array, dict[str, Any]]:
    """The draws as points of the whole density; their errors, and the size of the correction."""
    joint, (plain, corrected, latents) = split.joint, draws
    inner = np.hstack([np.repeat(plain.points, REPEATS, axis=0), latents.reshape(-1, joint.size)])
    z, outputs = joint.packed(filled([split.coordinates()], joint.contents))
    points = joint.compile([z], outputs).map(inner, threads=1)[0]
    values = split.density.constrain(points[::REPEATS]).values()
    columns = np.hstack([value.reshape(len(value), -1) for value in values])
    mean, sd, mean_errors, sd_errors = corrected.moments(columns)
    with np.errstate(all="ignore"):
        shifts = np.abs(mean - plain.moments(columns)[0]) / np.where(sd > 0, sd, np.inf)
        is_exact = np.ptp(corrected.log_ratios) < 1e-9
    return points, {
        "k_hat": -math.inf if is_exact else corrected.k_hat,
        "ess": corrected.ess,
        "mean_error": float(mean_errors.max()),
        "sd_error": float(sd_errors.max()),
        "laplace_shift": float(shifts.max()),
        "laplace_evidence_error": plain.log_integral - corrected.log_integral,
    }


def _reasons(source: _Source, figures: dict[str, Any]) -> list[str]:
    peaks, reasons = source.peaks, []
    if peaks and not peaks[0].converged:
        reasons.append(f"with the latents integrated out, {peaks[0].reason}; add proper priors")
    if not source.correction.measurable:
        reasons.append(
            "the error of Laplace's integral over the latents could not be measured, for they are "
            "too many and too far from normal; use fi.sample"
        )
    if not figures["k_hat"] < _K_HAT_LIMIT:
        reasons.append(
            f"k-hat is {figures['k_hat']:.2f}, above {_K_HAT_LIMIT}, so the draws miss part of the "
            "posterior; use fi.sample"
        )
    if not (error := max(figures["mean_error"], figures["sd_error"])) <= _WORST_ERROR:
        reasons.append(f"the Monte Carlo error is {error:.2g} posterior sd; use fi.sample")
    return reasons
