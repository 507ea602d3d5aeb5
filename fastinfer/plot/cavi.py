"""Pictures of the closed-form variational fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import InputError
from fastinfer.plot.figure import panels

if TYPE_CHECKING:
    from fastinfer.cavi import MixtureFit, NormalFit, RegressionFit

_SIZE = (5.5, 4.0)
_MOST_POINTS = 5000


def plot_normal(fit: NormalFit, ax: Any) -> Any:
    """Draw contours at the same fractions of each density's peak."""
    figure, (ax,) = panels(1, ax, size=_SIZE)
    exact = fit.exact_precision
    axes = (np.linspace(law.ppf(5e-4), law.ppf(1 - 5e-4), 200) for law in (fit.exact_mean, exact))
    mean, precision = np.meshgrid(*axes)
    count = exact.rate / (exact.shape * fit.exact_mean.scale**2)
    given = (np.log(precision) - count * precision * (mean - fit.exact_mean.loc) ** 2) / 2
    densities = {
        "exact": exact.logpdf(precision) + given,
        "mean field": fit.precision.logpdf(precision) + fit.mean.logpdf(mean),
    }
    for (label, logs), colour, style in zip(
        densities.items(), ("C0", "C1"), ("-", "--"), strict=True
    ):
        ax.contour(
            mean, precision, logs - logs.max(), [-4.5, -2, -0.5], colors=colour, linestyles=style
        )
        ax.plot([], [], color=colour, linestyle=style, label=label)
    ax.set(xlabel="mean", ylabel="precision")
    ax.legend(frameon=False)
    return figure


def plot_regression(fit: RegressionFit, x: Array, y: Array, level: float, ax: Any) -> Any:
    """Draw the data, the mean, and the bands of the curve and of new observations."""
    figure, (ax,) = panels(1, ax, size=_SIZE)
    grid, step = np.linspace(x.min(), x.max(), 300), -(-len(x) // _MOST_POINTS)
    for noise, alpha, label in ((True, 0.15, "new observations"), (False, 0.35, "the curve")):
        band = fit.predict(grid, level, noise=noise)
        label = f"{100 * level:g}% for {label}"
        ax.fill_between(grid, band.lower, band.upper, color="C0", alpha=alpha, lw=0, label=label)
    ax.plot(grid, band.mean, color="C0")
    ax.plot(x[::step], y[::step], ".", color="0.2", markersize=4)
    ax.set(xlabel="x", ylabel="y")
    ax.legend(frameon=False)
    return figure


def plot_mixture(fit: MixtureFit, data: Array, columns: tuple[int, int], ax: Any) -> Any:
    """Draw each component that holds a row as its two-sd ellipse, or the density of one column."""
    dim, pair = data.shape[1], list(columns)
    if dim > 1 and not (len(set(pair)) == len(pair) == 2 and set(pair) <= set(range(dim))):
        raise InputError(f"columns must be two different positions under {dim}, not {columns}.")
    figure, (ax,) = panels(1, ax, size=_SIZE)
    if dim == 1:
        grid = np.linspace(data.min(), data.max(), 400)
        ax.hist(data[:, 0], bins=60, density=True, color="0.85")
        ax.plot(grid, np.exp(fit.logpdf(grid)))
        ax.set(ylabel="density")
        return figure
    shown = data[:: -(-len(data) // _MOST_POINTS)]
    labels, circle = fit.labels(shown), np.exp(2j * np.pi * np.linspace(0, 1, 100))
    for k in np.flatnonzero(fit.counts > 0.5):
        root = np.linalg.cholesky(fit.covariances[k][np.ix_(pair, pair)])
        ax.plot(*shown[labels == k][:, pair].T, ".", color=f"C{k}", markersize=3, alpha=0.4)
        ax.plot(*(fit.means[k, pair, None] + 2 * root @ [circle.real, circle.imag]), color=f"C{k}")
    ax.set(xlabel=f"column {pair[0]}", ylabel=f"column {pair[1]}")
    return figure
