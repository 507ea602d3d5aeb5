"""From the peaks that a search found to the modes that count, and what is wrong with them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import UnsupportedError
from fastinfer.inference.laplace_method.irregular import bound_mode, flat_mode
from fastinfer.inference.laplace_method.modes import Mode
from fastinfer.inference.peak import Peak

if TYPE_CHECKING:
    from fastinfer.model import Density

_NEGLIGIBLE_NATS = 25.0
_MOST_NAMED = 6


def survey(density: Density, peaks: Sequence[Peak], order: int) -> tuple[list[Mode], list[str]]:
    """Return the modes, largest mass first, and the reasons that Laplace's method does not apply.

    A search that ran away from a true local maximum is no reason by itself: whether mass lies out
    there is for the check to measure.
    """
    # A search that ends far down a funnel or a tail is often flat there, and dear to expand.
    lowest = max(peak.value if peak.converged else -math.inf for peak in peaks) - _NEGLIGIBLE_NATS
    candidates = [peak for peak in peaks if peak.converged or peak.value > lowest]
    modes: list[Mode] = []
    for peak in candidates:
        if (mode := _expand(density, peak)) and not any(_repeats(mode, other) for other in modes):
            modes.append(mode)
    if not modes:
        best = peaks[0]
        missing = Mode("missing", best.point, math.nan, density, best)
        return [missing], [_fault(density, best)]
    top = max(mode.log_integral for mode in modes)
    modes = [mode for mode in modes if mode.log_integral > top - _NEGLIGIBLE_NATS]
    for mode in modes:
        mode.rivals = [other.peak for other in modes if other is not mode and not other.axes]
        if order == 2 and mode.kind == "regular":
            mode.correct_to_second_order()
    modes.sort(key=lambda mode: -mode.log_integral)
    flat = [mode.peak for mode in modes if mode.kind == "flat-topped" and density.dim > 1]
    return modes, [_fault(density, peak) for peak in flat[:1]]


def _expand(density: Density, peak: Peak) -> Mode | None:
    if peak.converged:
        return Mode("regular", peak.point, peak.log_integral, density, peak)
    # A search can take a very flat top for an endless slope. On a line, its width settles that.
    if peak.status not in ("bound", "flat") and (peak.status, density.dim) != ("diverging", 1):
        return None
    try:
        with np.errstate(all="ignore"):
            mode = (bound_mode if peak.status == "bound" else flat_mode)(density, peak)
    except (np.linalg.LinAlgError, UnsupportedError):
        return None
    return mode if mode and math.isfinite(mode.log_integral) else None


def _repeats(mode: Mode, other: Mode) -> bool:
    """Whether two searches stopped at different places on one irregular peak."""
    irregular = bool(mode.axes or other.axes)
    return irregular and bool(np.linalg.norm(other.whitening @ (mode.point - other.point)) < 0.1)


def _fault(density: Density, peak: Peak) -> str:
    if peak.status == "flat":
        named = [_in_words(density, column) for column in peak.flat_directions.T[:_MOST_NAMED]]
        return (
            f"the peak is flat (its curvature is zero) in the direction of {' and of '.join(named)}"
            ": if the data cannot identify that, give it a prior or drop it; if they can, use "
            "fi.quadrature or fi.sample"
        )
    if peak.status == "diverging":
        return (
            f"there is no mode, because the density keeps rising in the direction of "
            f"{_in_words(density, peak.drift)}: the posterior is improper, so give a proper prior"
        )
    mend = "space='unconstrained'" if density.space == "natural" else "fi.sample"
    return f"there is no smooth mode to expand around, because {peak.reason}: use {mend}"


def _in_words(density: Density, direction: Array) -> str:
    """Write a direction as a sum of the coordinates that it moves most, such as 'a - 0.5 b'."""
    chosen = sorted(np.argsort(-abs(direction))[:_MOST_NAMED])
    shares = direction / abs(direction).max()
    terms = [(shares[at], density.names[at]) for at in chosen if abs(shares[at]) > 1e-6]
    text = " ".join(
        f"{'-' if share * terms[0][0] < 0 else '+'} {abs(share):.2g} {name}".replace(" 1 ", " ", 1)
        for share, name in terms
    )
    more = " + ..." if np.count_nonzero(abs(shares) > 1e-6) > len(terms) else ""
    return text.removeprefix("+ ") + more
