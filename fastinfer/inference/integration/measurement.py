"""Measures an approximation's error against quadrature or, failing that, importance sampling."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array
from fastinfer.errors import InferenceError
from fastinfer.inference.integration.by_importance import (
    TOLERANCE,
    ImportancePosterior,
    importance_posterior,
)
from fastinfer.inference.integration.by_quadrature import QuadraturePosterior, quadrature_posterior
from fastinfer.inference.integration.compiled import Workers, density_of, point_cost, target_of
from fastinfer.inference.integration.landscape import Landscape, survey
from fastinfer.inference.results import Check, Posterior

if TYPE_CHECKING:
    from fastinfer.inference.peak import Peak
    from fastinfer.model import Model

# By number of unknowns: the tolerance to aim for, and the rough seconds to spend on it.
_AIMS = {1: (1e-9, 1), 2: (1e-7, 1), 3: (1e-5, 1), 4: (3e-4, 0.3), 5: (1e-3, 0.2), 6: (1e-3, 0.2)}
_SOUND_ERROR = 0.1 * TOLERANCE
_MORE_DRAWS_SECONDS = 2.0
_MOST_DRAWS = 128_000


@dataclass(frozen=True)
class MeasuredError:
    """How far an approximation is from a reference. Errors are signed: its value less the truth.

    Attributes
    ----------
    check : Check
        Passed if the reference is sound, every mean is within 0.05 sd and every sd within 5%.
    mean_error : dict
        For each name, in posterior sds.
    sd_error : dict
        For each name, relative.
    log_evidence_error : float or None
    reference : Posterior
    """

    check: Check
    mean_error: dict[str, Array]
    sd_error: dict[str, Array]
    log_evidence_error: float | None
    reference: Posterior


class _Comparison:
    """The errors against one reference, and their standard errors, by (moment, name)."""

    def __init__(
        self,
        reference: QuadraturePosterior | ImportancePosterior,
        means: Mapping[str, ArrayLike],
        sds: Mapping[str, ArrayLike],
    ) -> None:
        self.reference = reference
        self.errors: dict[tuple[str, str], Array] = {}
        noises = [np.zeros(0)]
        for name in means:
            if isinstance(reference, ImportancePosterior):
                mean, sd, *noise = reference.moments(name)
            else:
                mean, sd = np.asarray(reference.mean(name)), np.asarray(reference.sd(name))
                noise = [np.zeros_like(sd)] * 2
            with np.errstate(all="ignore"):
                unit = np.maximum(sd, 1e-9 * abs(mean) + 1e-300)  # A constant has no error.
                self.errors["mean", name] = np.asarray((np.asarray(means[name]) - mean) / unit)
                relative = np.where(np.isinf(sd), -1, (np.asarray(sds[name]) - sd) / unit)
            self.errors["sd", name] = relative
            noises += [each.ravel() for each in noise]
        self.sizes = _sizes(np.concatenate([[], *(e.ravel() for e in self.errors.values())]))
        self.noises = np.concatenate(noises)

    @property
    def is_decided(self) -> bool:
        """Whether more draws could hardly change the verdict."""
        surely_out = self.sizes - 3.5 * self.noises > TOLERANCE
        return bool(surely_out.any() or (self.sizes + 1.5 * self.noises <= TOLERANCE).all())

    def worst(self, moment: str) -> tuple[float, str]:
        """Return the largest error in the means or the sds, and the label of its element."""
        sizes = {
            name: _sizes(e) for (kind, name), e in self.errors.items() if kind == moment and e.size
        }
        if not sizes:
            return 0.0, ""
        name = max(sizes, key=lambda name: float(sizes[name].max()))
        label = list(self.reference.model.labels(name))[int(sizes[name].argmax())]
        return float(sizes[name].max()), label


def _sizes(errors: Array) -> Array:
    return np.where(np.isnan(errors), np.inf, abs(errors))


def _by_quadrature(
    model: Model, land: Landscape, options: dict[str, Any]
) -> QuadraturePosterior | None:
    if (dim := land.frames[0].rank) not in _AIMS:
        return None
    rtol, seconds = _AIMS[dim]
    try:
        found = quadrature_posterior(model, peaks=land, rtol=rtol, seconds=seconds, **options)
    except InferenceError:  # The density is too costly for any rule in that time.
        return None
    is_usable = found.check.error < _SOUND_ERROR or found.is_improper
    return found if is_usable else None


def _by_importance(
    first: ImportancePosterior, means: Mapping[str, ArrayLike], sds: Mapping[str, ArrayLike]
) -> _Comparison:
    """Double the draws until their own noise no longer hides the verdict."""
    density = first.density
    affordable = _MORE_DRAWS_SECONDS / (point_cost(density) + 1e-7 * density.dim)
    most = min(max(affordable, 4 * len(first.weights)), _MOST_DRAWS)
    reference, comparison = first, _Comparison(first, means, sds)
    while 2 * (count := len(reference.weights)) <= most and not reference.landscape.reasons:
        is_hopeless = reference.ess < count / 50 or (reference.flaws and count >= 16_000)
        if is_hopeless or (comparison.is_decided and not reference.flaws):
            break
        reference = reference.extended(count)
        comparison = _Comparison(reference, means, sds)
    return comparison


def _reasons(comparison: _Comparison) -> list[str]:
    reference = comparison.reference
    if isinstance(reference, ImportancePosterior):
        reasons = list(reference.flaws)
    else:
        is_sound = not (reference.is_improper or reference.landscape.reasons)
        reasons = [] if is_sound else list(reference.check.reasons)
    if reasons:
        return reasons
    (mean_error, mean_label), (sd_error, sd_label) = map(comparison.worst, ("mean", "sd"))
    if math.isinf(mean_error):
        reasons.append(f"the mean of {mean_label} does not exist or could not be found")
    elif mean_error > TOLERANCE:
        reasons.append(
            f"the mean of {mean_label} is {mean_error:.2g} sd from that by {reference.method}"
        )
    if sd_error > TOLERANCE:
        reasons.append(f"the sd of {sd_label} is {sd_error:.1%} from that by {reference.method}")
    noise = float(comparison.noises.max(initial=0))
    if not reasons and 2 * noise > TOLERANCE:
        reasons.append(f"importance sampling can measure the error only to {2 * noise:.2g} sd")
    return reasons


def measure_error(
    model: Model,
    means: Mapping[str, ArrayLike],
    sds: Mapping[str, ArrayLike],
    log_evidence: float | None = None,
    *,
    peaks: Sequence[Peak] | Landscape = (),
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> MeasuredError:
    """Measure approximate moments and evidence against whichever exact method applies.

    It emits no warning.

    Parameters
    ----------
    model : Model
    means, sds : mapping
        On the natural scale, by the name of an unknown or a derived quantity.
    log_evidence : float, optional
    peaks : sequence of Peak, or Landscape
        Any that are known of ``model.compile()``, or a finished survey.
    rng, threads, progress : optional

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> _ = m.param("x", fi.dist.Normal(0, 2))
    >>> measured = measure_error(m, {"x": 0.2}, {"x": 2.0})
    >>> round(float(measured.mean_error["x"]), 6), measured.check.passed
    (0.1, False)
    """
    density = density_of(model)
    if isinstance(peaks, Landscape):
        land = peaks
    else:
        quantities = model.unknown_names if density.dim in _AIMS else ()
        land = survey(density, target_of(density, quantities, Workers(threads)), peaks)
    options: dict[str, Any] = {"rng": rng, "threads": threads, "progress": progress}
    if (exact := _by_quadrature(model, land, options)) is not None:
        comparison = _Comparison(exact, means, sds)
    else:
        first = importance_posterior(model, peaks=land, **options)
        comparison = _by_importance(first, means, sds)
    return _report(comparison, log_evidence)


def _report(comparison: _Comparison, log_evidence: float | None) -> MeasuredError:
    reference = comparison.reference
    figures: dict[str, Any] = {"against": reference.method}
    figures |= {f"{kind}_error": comparison.worst(kind)[0] for kind in ("mean", "sd")}
    gap = None
    if log_evidence is not None and reference.log_evidence is not None:
        gap = figures["log_evidence_error"] = log_evidence - reference.log_evidence
    if isinstance(reference, ImportancePosterior):
        figures |= {"k_hat": reference.k_hat, "ess": reference.ess}
    mean_error, sd_error = (
        {name: error for (kind, name), error in comparison.errors.items() if kind == moment}
        for moment in ("mean", "sd")
    )
    check = Check.of(_reasons(comparison), **figures)
    return MeasuredError(check, mean_error, sd_error, gap, reference)
