"""Site means of spin models, and the traces of their chains."""

from typing import Any

from fastinfer.extras import require
from fastinfer.ising.marginals import Marginals
from fastinfer.ising.monte_carlo.run import Run
from fastinfer.plot.figure import panels


def plot_marginals(result: Marginals, axes: Any = None) -> Any:
    """Draw the mean spins, or the most probable labels and their probabilities."""
    if result.model.labels is None:
        figure, (panel,) = panels(1, axes)
        _draw_means(panel, result.mean)
        return figure
    figure, (left, right) = panels(2, axes)
    _draw(left, result.labels, "label", "turbo", 0, result.model.labels - 1)
    _draw(right, result.probabilities.max(axis=-1), "its probability", "viridis", 0, 1)
    return figure


def plot_run(run: Run, axes: Any = None) -> Any:
    """Draw each chain's energy and magnetisation, and the site means."""
    figure, (left, middle, right) = panels(3, axes)
    for panel, trace, name in (
        (left, run.energy, "energy"),
        (middle, run.magnetization, "magnetisation"),
    ):
        panel.plot(trace.T, linewidth=0.6)
        panel.set(xlabel="sweep", title=f"{name} per site")
    _draw_means(right, run.mean)
    return figure


def _draw_means(panel: Any, means: Any) -> None:
    _draw(panel, means, "mean spin", "RdBu_r", -1, 1)


def _draw(panel: Any, values: Any, title: str, colours: str, low: float, high: float) -> None:
    """Draw a list of sites as points, a grid as an image, and of a volume the middle slice."""
    panel.set_title(title)
    if values.ndim == 1:
        panel.plot(values, ".")
        panel.set_xlabel("site")
        return
    plane = values[len(values) // 2] if values.ndim == 3 else values
    shown = panel.imshow(plane, colours, vmin=low, vmax=high, interpolation="nearest")
    whole = require("matplotlib.ticker", "A plot").MaxNLocator(integer=True)
    panel.figure.colorbar(shown, ax=panel, ticks=whole if values.dtype.kind == "i" else None)
