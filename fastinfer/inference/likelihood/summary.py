"""The table of a fit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.arguments import Array, choice
from fastinfer.inference.likelihood.selection import Selection
from fastinfer.inference.results import Table
from fastinfer.inference.results.marginal import equal_tails
from fastinfer.model.unknowns import settled_part

if TYPE_CHECKING:
    from fastinfer.inference.likelihood.fit import Fit

_MOST_PROFILED_UNASKED = 20
_SOURCES = {
    "hessian": "the Hessian",
    "sandwich": "the sandwich",
    "scores": "the scores, as the maximum is a corner",
}


def summarize(fit: Fit, selections: list[Selection], level: float, intervals: str) -> Table:
    """Return a row for each element of each selection."""
    choice("intervals", intervals, ("wald", "profile"))
    headings = ["estimate", "se", *(f"{100 * tail:.6g}%" for tail in equal_tails(level))]
    labels: list[str] = []
    blocks = [np.empty((4, 0))]
    profiled: list[str] = []
    for chosen in selections:
        estimate = fit.predict(chosen)
        block = np.reshape([*estimate, *estimate.interval(level)], (4, -1))
        irregular = ~np.isfinite(block[1]) & bool(fit.peak.flat_directions.size)
        irregular |= _crosses_bounds(fit, chosen, block[2], block[3])
        if intervals == "profile":
            block[2:] = np.reshape(fit.profile_interval(chosen, level), (2, -1))
        elif 0 < irregular.sum() <= _MOST_PROFILED_UNASKED:
            for place, element in enumerate(chosen.elements()):
                if irregular[place]:
                    block[2:, place] = fit.profile_interval(element, level)
                    profiled.append(element.name)
        labels += chosen.labels
        blocks.append(block)
    columns: dict[str, Any] = dict(zip(headings, np.hstack(blocks), strict=True))
    kind = "profile" if intervals == "profile" else "Wald"
    exceptions = f", but profile for {', '.join(profiled)}" if profiled else ""
    notes = [
        f"Errors from {_SOURCES[fit.errors]}; {kind} intervals{exceptions}.",
        _criteria(fit),
        str(fit.check),
    ]
    return Table(labels, columns, title=f"{fit.surface.label} by {fit.method}", notes=notes)


def _crosses_bounds(fit: Fit, chosen: Selection, low: Array, high: Array) -> Any:
    """Which of a parameter's Wald intervals reach past its fixed bounds, and have a better one."""
    if chosen.name not in fit.surface.parameters or not chosen.model or fit.errors == "sandwich":
        return False
    support = settled_part(chosen.model.unknowns[chosen.name].support)
    low, high = low.reshape(chosen.shape), high.reshape(chosen.shape)
    return np.ravel((low < support.lower) | (high > support.upper))


def _criteria(fit: Fit) -> str:
    parts = [f"log likelihood {fit.loglik:.4f}", f"AIC {fit.aic:.2f}"]
    if math.isfinite(rows := fit.n_observations):
        parts += [f"BIC {fit.bic:.2f}", f"{rows:,.10g} observations"]
    return ", ".join(parts)
