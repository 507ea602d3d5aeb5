"""The default picture of a posterior: densities of scalars, and intervals of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.inference.results.marginal import Marginal, equal_tails
from fastinfer.plot.figure import literal, panels

if TYPE_CHECKING:
    from fastinfer.expr import Expr
    from fastinfer.inference.results import Posterior

_MOST_DENSITIES = 3
_MOST_LABELLED = 25


def plot_marginal(
    marginal: Marginal, ax: Any = None, *, level: float | None = 0.95, **style: Any
) -> Any:
    """Draw one density, with the `level` interval shaded, and return the axes."""
    _, (ax,) = panels(1, ax)
    low, inner_low, inner_high, high = marginal.ppf([0.0005, 0.025, 0.975, 0.9995])
    reach = (inner_high - inner_low) / 2  # a heavy tail would leave the body a sliver
    x = np.linspace(max(low, inner_low - reach), min(high, inner_high + reach), 400)
    (line,) = ax.plot(x, marginal.pdf(x), **style)
    if level is not None:
        inside = np.linspace(*marginal.interval(level), 400)
        ax.fill_between(inside, marginal.pdf(inside), color=line.get_color(), alpha=0.2, lw=0)
    ax.set(xlabel=literal(marginal.name), yticks=[])
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    ax.spines[["left", "right", "top"]].set_visible(False)
    return ax


def plot_posterior(
    posterior: Posterior, quantities: list[tuple[list[str], Expr]], level: float, axes: Any
) -> Any:
    """Draw a panel for each labelled quantity, or for each element of a short one."""
    shown: list[tuple[list[str], Expr]] = []
    for labels, expression in quantities:
        if len(labels) > _MOST_DENSITIES:
            shown.append((labels, expression))
        else:
            elements = zip(labels, np.ndindex(expression.shape), strict=True)
            shown += [([label], expression[at] if at else expression) for label, at in elements]
    lower, upper = equal_tails(level)
    figure, chosen = panels(len(shown), axes)
    for ax, (labels, expression) in zip(chosen, shown, strict=True):
        if len(labels) == 1:
            marginal = posterior._marginal(expression)
            marginal.name = labels[0]
            plot_marginal(marginal, ax, level=level)
        else:
            levels = np.array([lower, 0.25, 0.5, 0.75, upper])
            _plot_intervals(ax, labels, posterior._quantiles(expression, levels).reshape(5, -1))
    if axes is None:
        failed = ", check FAILED" if posterior.check.passed is False else ""
        figure.suptitle(f"{posterior.method}, {100 * level:g}% intervals{failed}")
    return figure


def _plot_intervals(ax: Any, labels: list[str], quantiles: Any) -> None:
    lowest, low, median, high, highest = quantiles
    rows = np.arange(len(labels))
    if len(labels) > _MOST_LABELLED:
        ax.vlines(rows, lowest, highest, color="C0", alpha=0.4, lw=1)
        ax.plot(rows, median, ".", color="C0", markersize=3)
        ax.set(xlabel="position", ylabel=literal(labels[0].partition("[")[0]))
    else:
        ax.hlines(rows, lowest, highest, color="C0", lw=1)
        ax.hlines(rows, low, high, color="C0", lw=3)
        ax.plot(median, rows, "o", color="C0", markerfacecolor="white", markersize=4)
        ax.set_yticks(rows, map(literal, labels), fontsize=min(10, 150 / len(labels)))
        ax.invert_yaxis()
    ax.spines[["right", "top"]].set_visible(False)
