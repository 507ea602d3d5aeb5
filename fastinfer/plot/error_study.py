"""Errors against size, on axes where an order of error is a slope."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from fastinfer.plot.figure import panels

if TYPE_CHECKING:
    from fastinfer.inference.laplace_method import ErrorStudy

_COLOURS = {"order 1": "C0", "normal": "C0", "order 2": "C1", "mgf": "C1"}


def plot_error_study(study: ErrorStudy, axes: Any) -> Any:
    """Draw a panel each for the evidence, the mean and the variance, and return the figure."""
    subjects = list(dict.fromkeys(name.partition(", ")[0] for name in study.errors))
    figure, chosen = panels(len(subjects), axes, size=(4.2, 3.6))
    for name, errors in study.errors.items():
        subject, _, method = name.partition(", ")
        order = study.order[name]
        rate = "unresolved" if math.isnan(order) else f"slope {-order:.2f}"
        chosen[subjects.index(subject)].plot(
            study.sizes,
            abs(errors),
            "o-",
            color=_COLOURS.get(method, "C2"),
            label=f"{method}: {rate}",
        )
    for subject, ax in zip(subjects, chosen, strict=True):
        ax.set(xscale="log", title=subject, xlabel="size n", ylabel="relative error")
        ax.set_yscale("log", nonpositive="mask")
        ax.legend(frameon=False, fontsize="small")
        ax.spines[["right", "top"]].set_visible(False)
    return figure
