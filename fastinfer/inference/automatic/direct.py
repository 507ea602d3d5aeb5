"""The attempts that need no Markov chain. Each gives a posterior, or says why it has none."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastinfer.check import Check
from fastinfer.errors import InferenceError
from fastinfer.inference.automatic.aim import STANDARD_ERRORS, Aim, Precision, checked_names
from fastinfer.inference.automatic.costs import Costs
from fastinfer.inference.integration import (
    Frame,
    ImportancePosterior,
    Landscape,
    quadrature_posterior,
)
from fastinfer.inference.integration.compiled import Workers, target_of
from fastinfer.inference.integration.weighted import MOST_ROUNDS, Sampler, WeightedDraws, pilot_size
from fastinfer.inference.results import Posterior
from fastinfer.model import Density, Model

MOST_FOR_QUADRATURE = 3
_QUADRATURE_RTOL = {1: 1e-8, 2: 1e-6, 3: 1e-4}
_QUADRATURE_SECONDS = 1.0
# Below this share of effective draws, NUTS is both quicker and safer.
_LEAST_EFFICIENCY = 0.1
_GOOD_EFFICIENCY, _GOOD_K_HAT = 0.6, 0.55
_K_HAT_LIMIT = 0.7
_FIRST_DRAWS = 2000
_MOST_EXTENSIONS = 4
# In sds: a smaller shift gains nothing, and a larger one is beyond what a cubic describes.
_LEAST_SHIFT, _MOST_SHIFT = 0.2, 3.0


def by_quadrature(model: Model, land: Landscape, aim: Aim) -> Posterior:
    """Integrate far more accurately than asked, since that costs little more."""
    rtol = max(min(_QUADRATURE_RTOL[land.frames[0].rank], aim.accuracy / 10), 1e-12)
    posterior = quadrature_posterior(
        model, peaks=land, rtol=rtol, seconds=_QUADRATURE_SECONDS, rng=aim.rng, **aim.workers
    )
    check = posterior.check
    if not (land.reasons or posterior.is_improper) and check.error <= aim.accuracy / 10:
        posterior.check = Check.of(**check.figures)
    return posterior


def by_importance(model: Model, land: Landscape, aim: Aim) -> Posterior:
    """Correct the Laplace fit with weights; adapt it and add draws while that beats NUTS."""
    if land.reasons:
        raise InferenceError(land.reasons[0].partition(";")[0])
    density, workers = model.compile(), Workers(aim.threads, aim.progress)
    costs = Costs(density, aim.effective_size)
    # Chains rarely pass between peaks, so then this is the best hope, whatever it costs.
    patience = 1 if len(land.frames) == 1 else math.inf
    frames = land.frames
    if len(frames) == 1 and land.peaks[0].converged and density.traced:
        frames = [_at_the_mean(density, frames[0], aim.threads)]
    sampler = Sampler.on_peaks(target_of(density, (), workers), frames, aim.rng)
    sample = sampler.draw(min(_FIRST_DRAWS, aim.max_draws))
    size = pilot_size(density.dim, _FIRST_DRAWS)
    rounds = int(min(patience * costs.allowance / costs.adaptation_round(size), MOST_ROUNDS))
    if not _is_good(sample) and sample.ess > _LEAST_EFFICIENCY * len(sample.weights):
        sampler.refit(sample)
        sample = sampler.draw(len(sample.weights))
    if not _is_good(sample) and rounds > 2:
        sampler.adapt(size, rounds)
        sample = sampler.draw(len(sample.weights))
    if (efficiency := sample.ess / len(sample.weights)) < _LEAST_EFFICIENCY:
        raise InferenceError(f"only {efficiency:.1%} of its draws are effective")
    posterior = ImportancePosterior(density, land, sampler, sample, workers)
    return _extended(
        posterior, aim, lambda draws: costs.importance(draws) < patience * costs.chains
    )


@np.errstate(all="ignore")
def _at_the_mean(density: Density, frame: Frame, threads: int | None) -> Frame:
    """Move a mode's frame by the leading term of the skew, which often saves a round of draws.

    That term is the covariance times half the sum of the gradient's second differences.
    """
    points = frame.centre + np.vstack([frame.factor.T, -frame.factor.T])
    shift = density.value_and_grad(points, threads=threads)[1].sum(axis=0) @ frame.factor / 2
    if not _LEAST_SHIFT < math.hypot(*shift) < _MOST_SHIFT:
        return frame
    centre = frame.centre + frame.factor @ shift
    height, _, hessian = density.value_grad_hessian(centre)
    curvature = -frame.factor.T @ hessian @ frame.factor
    if not (math.isfinite(height) and np.isfinite(curvature).all()):
        return frame
    values, vectors = np.linalg.eigh(curvature)
    is_alike = values[0] > 1 / 3 and values[-1] < 3
    return Frame(centre, frame.factor @ vectors / np.sqrt(values)) if is_alike else frame


def _is_good(sample: WeightedDraws) -> bool:
    return sample.ess > _GOOD_EFFICIENCY * len(sample.weights) and sample.k_hat < _GOOD_K_HAT


def _extended(
    posterior: ImportancePosterior, aim: Aim, is_affordable: Callable[[float], bool]
) -> ImportancePosterior:
    for extension in range(_MOST_EXTENSIONS + 1):
        precision, count = _precision(posterior), len(posterior.weights)
        reasons = posterior.flaws or precision.shortfall(posterior.model, aim.accuracy)
        wanted = 1.3 * count * min(precision.error / aim.accuracy, 1e6) ** 2
        is_hopeless = posterior.flaws or wanted > aim.max_draws or not is_affordable(wanted)
        if not reasons or is_hopeless or extension == _MOST_EXTENSIONS:
            break
        posterior = posterior.extended(int(wanted) - count)
    posterior.check = Check.of(reasons, **{**posterior.check.figures, **precision.figures})
    return posterior


def by_nesting(model: Model, aim: Aim) -> Posterior:
    """Integrate the latents out by Laplace's method, and correct that with weights."""
    from fastinfer.inference.latent import nested_laplace

    draws = min(max(math.ceil(2 * aim.effective_size), _FIRST_DRAWS), aim.max_draws)
    for _ in range(2):
        posterior = nested_laplace(model, draws=draws, rng=aim.rng)
        check = posterior.check
        error = STANDARD_ERRORS * max(check.mean_error, check.sd_error)
        if check.passed and not error <= aim.accuracy:
            reason = f"its moments are known only to {error:.2g} sd"
            posterior.check = Check.of([reason], **check.figures)
        draws = int(draws * max(1.3 * min(error / aim.accuracy, 1e3) ** 2, 1))
        may_pass_again = check.passed or _K_HAT_LIMIT <= check.k_hat < 1
        if (
            posterior.check
            or not may_pass_again
            or draws > min(10 * aim.effective_size, aim.max_draws)
        ):
            break
    return posterior


def _precision(posterior: ImportancePosterior) -> Precision:
    errors = [posterior.moments(name)[2:] for name in checked_names(posterior.model)]
    return Precision(*(np.concatenate(kind, axis=None) for kind in zip(*errors, strict=True)))
