"""Pictures of Markov chains: traces, each chain's density, and pairs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.errors import InputError
from fastinfer.inference.results import DrawnMarginal
from fastinfer.plot.figure import literal, panels
from fastinfer.plot.posterior import plot_marginal

_MOST_SHOWN = {"trace": 10, "density": 12, "pair": 6}
_MOST_POINTS = 5000
_DIVERGENCE_COLOUR = "crimson"
_CHAIN_COLOURS = ("C0", "C1", "C2", "C4", "C5", "C6", "C7", "C8", "C9")  # Red means divergence.


class _Element(NamedTuple):
    label: str
    draws: Array  # (chain, draw)


def plot_chains(
    kind: str, quantities: list[tuple[list[str], Array]], diverging: NDArray[np.bool_], axes: Any
) -> Any:
    """Draw labelled draws of shape (chain, draw, ...), and return the figure."""
    elements = _first_of_each(quantities, _MOST_SHOWN[kind])
    if kind == "pair":
        figure = _plot_pairs(elements, diverging, axes)
    elif kind == "trace":
        figure, chosen = panels(2 * len(elements), axes, columns=2, size=(4.6, 1.7))
        for element, left, right in zip(elements, chosen[::2], chosen[1::2], strict=True):
            _plot_densities(left, element)
            _plot_trace(right, element, diverging)
    else:
        figure, chosen = panels(len(elements), axes, size=(3.4, 2.2))
        for element, ax in zip(elements, chosen, strict=True):
            _plot_densities(ax, element)
    total = sum(len(labels) for labels, _ in quantities)
    notes = [f"{len(elements)} of {total} elements"] * (len(elements) < total)
    if diverging.any() and kind != "density":
        notes.append(f"{diverging.sum()} divergences in red")
    if axes is None and notes:
        figure.suptitle("; ".join(notes))
    return figure


def _first_of_each(quantities: list[tuple[list[str], Array]], most: int) -> list[_Element]:
    """Share the room between the quantities, so that a long array does not crowd out the rest."""
    places = sorted(
        (element, number)
        for number, (labels, _) in enumerate(quantities)
        for element in range(min(len(labels), most))
    )
    elements = []
    for number, element in sorted(place[::-1] for place in places[:most]):
        labels, draws = quantities[number]
        elements.append(
            _Element(labels[element], draws.reshape(*draws.shape[:2], -1)[..., element])
        )
    return elements


def _colour(chain: int) -> str:
    return _CHAIN_COLOURS[chain % len(_CHAIN_COLOURS)]


def _plot_densities(ax: Any, element: _Element) -> None:
    for chain, draws in enumerate(element.draws):
        if np.ptp(draws) == 0:
            ax.axvline(draws[0], color=_colour(chain), lw=1)
        else:
            plot_marginal(DrawnMarginal(draws), ax, level=None, color=_colour(chain), lw=1)
    ax.set(xlabel=literal(element.label), yticks=[])


def _plot_trace(ax: Any, element: _Element, diverging: NDArray[np.bool_]) -> None:
    shown = np.arange(0, diverging.shape[1], diverging.shape[1] // _MOST_POINTS + 1)
    for chain, draws in enumerate(element.draws):
        ax.plot(shown, draws[shown], color=_colour(chain), lw=0.4, alpha=0.7)
    marks = np.flatnonzero(diverging.any(axis=0))
    ax.vlines(marks, 0, 0.07, color=_DIVERGENCE_COLOUR, lw=1, transform=ax.get_xaxis_transform())
    ax.set(xlabel="draw", ylabel=literal(element.label))
    ax.margins(x=0)
    ax.spines[["right", "top"]].set_visible(False)


def _plot_pairs(elements: list[_Element], diverging: NDArray[np.bool_], axes: Any) -> Any:
    side = len(elements) - 1
    if side < 1:
        raise InputError("A pair plot needs at least two elements.")
    inches = max(10 / max(side, 2), 2.0)
    figure, chosen = panels(side**2, axes, columns=side, size=(inches, inches))
    shown = slice(None, None, diverging.size // _MOST_POINTS + 1)
    for (row, place), ax in zip(np.ndindex(side, side), chosen, strict=True):
        if place > row:
            ax.set_axis_off()
            continue
        across, up = elements[place], elements[row + 1]
        ax.plot(across.draws.ravel()[shown], up.draws.ravel()[shown], ".", ms=2, mew=0, alpha=0.4)
        ax.plot(across.draws[diverging], up.draws[diverging], ".", ms=3, color=_DIVERGENCE_COLOUR)
        ax.set(xlabel=literal(across.label), ylabel=literal(up.label))
        ax.spines[["right", "top"]].set_visible(False)
        ax.tick_params(labelbottom=row == side - 1, labelleft=place == 0)
        ax.xaxis.label.set_visible(row == side - 1)
        ax.yaxis.label.set_visible(place == 0)
    return figure
