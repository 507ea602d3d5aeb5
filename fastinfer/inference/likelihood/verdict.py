"""The check of a fit: what, by name, keeps it from being a regular maximum."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.inference.likelihood.estimates import DeltaMethod, Kind
from fastinfer.inference.likelihood.maximum import Maximum
from fastinfer.inference.likelihood.surface import Surface

_MOST_NAMED = 8
_FIGURES = {Kind.BOUND: "on_bound", Kind.INFINITE: "infinite", Kind.UNIDENTIFIED: "unidentified"}


def judge(surface: Surface, maximum: Maximum, **figures: Any) -> Check:
    """Return the check of a maximum."""
    peak = maximum.peak
    named: dict[str, tuple[str, ...]] = dict.fromkeys(_FIGURES.values(), ())
    reasons: list[str] = []
    if peak.flat_directions.size:
        elements = DeltaMethod(surface, peak).of(surface.natural)
        reasons, named = irregular_estimates(surface.names, elements.values, elements.kinds)
        reasons = reasons or [peak.reason]
    elif peak.status not in ("converged", "corner"):
        reasons = [_failure(surface, maximum)]
    return Check.of(
        [*reasons, *_higher_ground(maximum)],
        status="bound" if named["on_bound"] and not named["infinite"] else peak.status,
        step=peak.decrement,
        iterations=peak.iterations,
        starts=maximum.searches,
        maxima=1 + sum(other.converged for other in maximum.others),
        **named,
        **figures,
    )


def irregular_estimates(
    labels: Sequence[str], values: Array, kinds: NDArray[np.intp]
) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """Return a reason for each kind of irregular estimate, and the labels of each kind."""
    named = {kind: tuple(itertools.compress(labels, kinds == kind)) for kind in _FIGURES}
    limits, reasons = dict(zip(labels, values, strict=True)), []
    if names := named[Kind.INFINITE]:
        listed = _listed([f"{name} = {limits[name]:+}" for name in names])
        reasons.append(
            f"the estimate is infinite ({listed}): it diverges, as the likelihood keeps rising "
            "that way. Use the one-sided profile_interval, or a prior"
        )
    if names := named[Kind.BOUND]:
        listed = _listed([f"{name} = {limits[name]:.6g}" for name in names])
        reasons.append(
            f"the estimate lies on a boundary ({listed}), where a standard error has no meaning. "
            "Use the one-sided profile_interval"
        )
    if names := named[Kind.UNIDENTIFIED]:
        reasons.append(
            f"unidentified: {_listed(names)}. The likelihood is flat along a direction in which "
            "they change; remove or fix whatever is redundant"
        )
    return reasons, {figure: named[kind] for kind, figure in _FIGURES.items()}


def _failure(surface: Surface, maximum: Maximum) -> str:
    peak = maximum.peak
    values = surface.values(surface.natural, peak.point)
    pairs = [f"{name} = {value:.4g}" for name, value in zip(surface.names, values, strict=True)]
    extreme = np.argsort(-np.abs(np.log(np.abs(values) + 1e-300)), kind="stable")
    escaped = np.abs(peak.point[surface.transformed]).max(initial=0) > 30
    if escaped and peak.status == "stalled":  # Stopped only by overflow or rounding.
        peak = dataclasses.replace(peak, status="unbounded")
    advice = {
        "unbounded": "The model can fit some or all values exactly; bound its scales or add priors",
        "stalled": "Declare the edges as bounds with lower= and upper=",
    }.get(peak.status, "Give better starting values with init=, or raise max_iterations")
    return f"{peak.reason} (at {_listed([pairs[index] for index in extreme])}). {advice}"


def _higher_ground(maximum: Maximum) -> list[str]:
    """A reason, if a search that found no regular maximum still rose above this one."""
    peak = maximum.peak
    rises = [
        other.value - peak.value
        for other in maximum.others
        if other.status in ("diverging", "flat", "exhausted")
    ]
    if not rises or max(rises) < 1e-3 + peak.rounding or peak.status == "unbounded":
        return []
    return [
        f"this maximum is only local: another start rose {max(rises):.3g} higher, towards an "
        "infinite or unidentified estimate"
    ]


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
