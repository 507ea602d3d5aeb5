"""The attempts that need no Markov chain. Each gives a posterior, or says why it has none."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.check import Check
from fastinfer.inference.automatic.aim import Aim, Precision, checked_names
from fastinfer.inference.integration import (
    ImportancePosterior,
    Landscape,
    importance_posterior,
    quadrature_posterior,
)
from fastinfer.inference.results import Posterior
from fastinfer.model import Model

MOST_FOR_QUADRATURE = 3
_QUADRATURE_RTOL = {1: 1e-8, 2: 1e-6, 3: 1e-4}
_QUADRATURE_SECONDS = 1.0
# Below this share of effective draws, NUTS is both quicker and safer.
_LEAST_EFFICIENCY = 0.1
_MOST_EXTENSIONS = 4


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
    """Correct the Laplace fit with weights, and add draws while that can reach the accuracy."""
    first = min(math.ceil(1.25 * aim.effective_size), aim.max_draws)
    posterior = importance_posterior(
        model, peaks=land, draws=max(first, 1000), rng=aim.rng, **aim.workers
    )
    for extension in range(_MOST_EXTENSIONS + 1):
        precision, count = _precision(posterior), len(posterior.weights)
        reasons = posterior.flaws or precision.shortfall(model, aim.accuracy)
        if not posterior.flaws and posterior.ess < _LEAST_EFFICIENCY * count:
            reasons = [f"only {posterior.ess / count:.1%} of the draws are effective"]
            break
        wanted = 1.3 * count * min(precision.error / aim.accuracy, 1e6) ** 2
        is_hopeless = posterior.flaws or wanted > min(3 * first / _LEAST_EFFICIENCY, aim.max_draws)
        if not reasons or is_hopeless or extension == _MOST_EXTENSIONS:
            break
        posterior = posterior.extended(int(wanted) - count)
    posterior.check = Check.of(reasons, **{**posterior.check.figures, **precision.figures})
    return posterior


def _precision(posterior: ImportancePosterior) -> Precision:
    errors = [posterior.moments(name)[2:] for name in checked_names(posterior.model)]
    return Precision(*np.hstack([np.reshape(pair, (2, -1)) for pair in errors]))
