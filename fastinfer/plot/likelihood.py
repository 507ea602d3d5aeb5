"""Likelihood curves: each profile beside the parabola that its standard error implies."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.errors import LimitError
from fastinfer.plot.figure import literal, panels

if TYPE_CHECKING:
    from fastinfer.inference.likelihood import Fit
    from fastinfer.inference.likelihood.selection import Selection

_MOST_PANELS = 60


def plot_fit(fit: Fit, selections: list[Selection], level: float, axes: Any) -> Any:
    """Draw a panel for each element, and return the figure."""
    elements = [element for chosen in selections for element in chosen.elements()]
    if len(elements) > _MOST_PANELS:
        raise LimitError(
            f"There are {len(elements)} curves to draw, and the limit is {_MOST_PANELS}. Choose "
            f"some, as in fit.plot([{elements[0].name!r}, {elements[1].name!r}])."
        )
    figure, chosen_axes = panels(len(elements), axes)
    for ax, element in zip(chosen_axes, elements, strict=True):
        _plot_curve(ax, fit, element, level)
    if axes is None and elements:
        entries = {
            label: handle
            for ax in chosen_axes
            for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
        }
        figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=3,
            frameon=False,
            fontsize=8,
        )
        figure.suptitle(fit.surface.label + (", check FAILED" if fit.check.passed is False else ""))
    return figure


def _plot_curve(ax: Any, fit: Fit, element: Selection, level: float) -> None:
    fall = fit.interval_fall(element, level)
    depth, top = 2 * fall + 0.5, fit.log_density
    values, heights = fit.profile(element, fall=depth, points=61)
    ends = fit.profile_interval(element, level)
    estimate, error = fit.predict(element)
    ax.plot(values, heights - top, color="C0", label="profile")
    if math.isfinite(error) and error:
        reach = error * math.sqrt(2 * depth)
        near = np.linspace(max(estimate - reach, values[0]), min(estimate + reach, values[-1]), 101)
        parabola = -0.5 * ((near - estimate) / error) ** 2
        ax.plot(near, parabola, color="C1", ls="--", lw=1, label="normal approximation")
    low, high = max(ends[0], values[0]), min(ends[1], values[-1])
    ax.hlines(-fall, low, high, color="0.3", lw=2, label=f"{100 * level:g}% interval")
    for end, shown, arrow in zip(ends, (low, high), "<>", strict=True):
        ax.plot(shown, -fall, arrow if math.isinf(end) else "|", color="0.3", markersize=7)
    if math.isfinite(estimate):
        ax.plot(estimate, 0, "o", color="C0", markersize=4)
    if values[0] > 0 and values[-1] > 50 * values[0] and ends[0] != 0:
        ax.set_xscale("log")
    kind = "posterior" if fit.surface.density.priors else "likelihood"
    ax.set(
        xlabel=literal(element.name), ylabel=f"log {kind} - maximum", ylim=(-depth, 0.08 * depth)
    )
    ax.spines[["right", "top"]].set_visible(False)
