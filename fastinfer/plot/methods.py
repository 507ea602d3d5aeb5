"""Pictures of how methods compare, and of how a variational fit climbed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.plot.figure import panels
from fastinfer.plot.posterior import plot_marginal

if TYPE_CHECKING:
    from fastinfer.inference.results import Posterior

_DEFAULT_PANELS = 9


def plot_marginals(
    posteriors: Mapping[str, Posterior], reference: str, quantities: Any, axes: Any
) -> Any:
    """Draw a panel for each element, with the reference shaded and failed methods dashed."""
    best = posteriors[reference]
    names = best.model.unknown_names
    wanted = names if quantities is None else quantities
    labels = [label for own, _ in best._listed(wanted) for label in own]
    labels = labels[:_DEFAULT_PANELS] if quantities is None else labels
    figure, chosen = panels(len(labels), axes, size=(3.8, 2.9) if len(labels) > 1 else (6, 4))
    order = [reference, *(method for method in posteriors if method != reference)]
    for number, method in enumerate(order):
        posterior = posteriors[method]
        elements = [
            whole[index] if index else whole
            for _, whole in posterior._listed(wanted)
            for index in np.ndindex(whole.shape)
        ]
        style = {"color": f"C{number - 1}" if number else "black", "lw": 1.2}
        style |= {"ls": "-" if posterior.check.passed else "--"}
        legend = method if posterior.check.passed else f"{method} (failed)"
        for ax, label, element in zip(chosen, labels, elements, strict=False):
            marginal, limits = posterior._marginal(element), ax.get_xlim()
            marginal.name = label
            plot_marginal(marginal, ax, level=None if number else 0.95, label=legend, **style)
            if number:
                ax.set_xlim(limits)
    handles, names_shown = chosen[0].get_legend_handles_labels()
    if axes is None:
        figure.legend(handles, names_shown, loc="outside upper center", ncols=3, frameon=False)
    else:
        chosen[0].legend(frameon=False)
    return figure


def plot_elbo(trace: Array, elbo: float, ax: Any) -> Any:
    """Draw the objective's distance below its last value, which spans many orders of magnitude."""
    figure, (ax,) = panels(1, ax, size=(5.0, 3.4))
    ax.plot(trace - trace[-1], ".-")
    ax.set_yscale("symlog", linthresh=0.01)
    ax.set(xlabel="step", ylabel="objective, less its last value", title=f"ELBO {elbo:.4f}")
    return figure
