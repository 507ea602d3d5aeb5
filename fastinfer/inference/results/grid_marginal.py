"""A marginal from a tabulated log density, interpolated without the import time of scipy."""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array
from fastinfer.errors import InputError
from fastinfer.inference.results.marginal import Marginal

_STENCIL = 6


class GridMarginal(Marginal):
    """A density known at some values, interpolated in logarithms and normalised.

    Parameters
    ----------
    values : array_like
        Two or more distinct values. The density is zero outside their range.
    log_density : array_like
        At those values, up to a constant. Entries that are not finite are dropped.
    support : (float, float)
        A finite end makes interpolation run on the log or logit scale, on which a density that
        behaves as a power at that end is smooth.
    """

    def __init__(
        self,
        values: ArrayLike,
        log_density: ArrayLike,
        support: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self.support = (float(support[0]), float(support[1]))
        x = np.asarray(values, dtype=np.float64)
        with np.errstate(all="ignore"):
            nodes = self._unbounded(x)
            heights = np.asarray(log_density, dtype=np.float64) + self._log_stretch(x)
        usable = np.isfinite(nodes + heights)
        self._nodes, first = np.unique(nodes[usable], return_index=True)
        if len(first) < 2:
            raise InputError("a marginal needs a finite density at two or more distinct values.")
        heights = heights[usable][first]
        self._curve = _PiecewisePolynomial(self._nodes, heights - heights.max())
        cells = np.arange(len(first) - 1)
        totals = np.cumsum(self._cell_atoms(cells, self._nodes[1:])[1].sum(axis=-1))
        self._total = float(totals[-1])
        self._below = np.concatenate([[0.0], totals / self._total])
        #: The log integral of the density as it was given.
        self.log_integral = float(heights.max()) + math.log(self._total)

    def _unbounded(self, x: Array) -> Array:
        lower, upper = self.support
        if math.isinf(lower) and math.isinf(upper):
            return x
        from_lower = 0.0 if math.isinf(lower) else np.log(np.maximum(x - lower, 0))
        from_upper = 0.0 if math.isinf(upper) else np.log(np.maximum(upper - x, 0))
        return np.asarray(from_lower - from_upper)

    def _bounded(self, t: Array) -> Array:
        lower, upper = self.support
        if math.isinf(lower):
            return t if math.isinf(upper) else upper - np.exp(-t)
        if math.isinf(upper):
            return lower + np.exp(t)
        return np.asarray(lower + (upper - lower) / (1 + np.exp(-t)))

    def _log_stretch(self, x: Array) -> Array:
        """Return log dx/dt, where t is the scale of interpolation."""
        gaps = [np.log(abs(x - end)) for end in self.support if math.isfinite(end)]
        width = math.log(self.support[1] - self.support[0]) if len(gaps) == 2 else 0.0
        return np.asarray(sum(gaps, np.zeros_like(x)) - width)

    def _cell_atoms(self, cells: Any, stop: Array) -> tuple[Array, Array]:
        """Return Gauss nodes and their masses from the left end of each cell to `stop`."""
        fractions, weights = _gauss_rule()
        start = self._nodes[cells][..., np.newaxis]
        width = stop[..., np.newaxis] - start
        t = start + width * fractions
        return t, width * weights * np.exp(self._curve(t, cells[..., np.newaxis]))

    def _mass_below(self, cells: Any, t: Array) -> Array:
        partial = self._cell_atoms(cells, t)[1].sum(axis=-1)
        return np.asarray(self._below[cells] + partial / self._total)

    @cached_property
    def _atoms(self) -> tuple[Array, Array]:
        t, masses = self._cell_atoms(np.arange(len(self._nodes) - 1), self._nodes[1:])
        return self._bounded(t.ravel()), masses.ravel() / self._total

    def _logpdf(self, x: Array) -> Array:
        t = self._unbounded(x)
        inside = self._curve(t, self._curve.cell_of(t)) - self._log_stretch(x)
        outside = (t < self._nodes[0]) | (t > self._nodes[-1])
        return np.where(outside, -np.inf, inside - math.log(self._total))

    def _cdf(self, x: Array) -> Array:
        t = np.asarray(np.clip(self._unbounded(x), self._nodes[0], self._nodes[-1]))
        return self._mass_below(self._curve.cell_of(t), t)

    def _ppf(self, levels: Array) -> Array:
        cells = np.asarray(np.searchsorted(self._below[1:-1], levels))
        low, high = self._nodes[cells], self._nodes[cells + 1]
        t = np.asarray(np.clip(np.interp(levels, self._below, self._nodes), low, high))
        tolerance = 1e-7 * (high - low)
        for _ in range(60):  # Newton's method, bisecting when it leaves the bracket
            excess = self._mass_below(cells, t) - levels
            low, high = np.where(excess < 0, t, low), np.where(excess > 0, t, high)
            newton = t - excess * self._total / np.exp(self._curve(t, cells))
            previous, t = t, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            if (abs(t - previous) <= tolerance).all():
                break
        return self._bounded(t)


@cache
def _gauss_rule() -> tuple[Array, Array]:
    """Return eight Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    return (nodes + 1) / 2, weights / 2


class _PiecewisePolynomial:
    """In each cell between increasing `nodes`, the quintic through the six nearest of them.

    Next to a jump a quintic swings wildly, which `exp` would turn into false mass. So each cell's
    curve is held within the range of its two ends, widened by what a smooth peak could add.
    """

    def __init__(self, nodes: Array, heights: Array) -> None:
        self._nodes = nodes
        size = min(_STENCIL, len(nodes))
        first = np.clip(np.arange(len(nodes) - 1) - (size // 2 - 1), 0, len(nodes) - size)
        stencil = first + np.arange(size)[:, np.newaxis]
        self._centres, self._differences = nodes[stencil], heights[stencil]
        for order in range(1, size):  # Newton's divided differences
            rise = self._differences[order:] - self._differences[order - 1 : -1]
            self._differences[order:] = rise / (self._centres[order:] - self._centres[:-order])
        widths = np.diff(nodes)
        steepness = np.pad(abs(np.diff(heights)) / widths, 1, "reflect")
        margin = widths * np.minimum(steepness[:-2], steepness[2:])
        self._floor = np.minimum(heights[:-1], heights[1:]) - margin
        self._ceiling = np.maximum(heights[:-1], heights[1:]) + margin

    def cell_of(self, t: Array) -> Any:
        """Return the index of the cell that holds each `t`, or of the nearest."""
        return np.asarray(np.searchsorted(self._nodes[1:-1], t))

    def __call__(self, t: Array, cells: Any) -> Array:
        """Evaluate the polynomials of `cells` at `t`."""
        centres, differences = self._centres[:, cells], self._differences[:, cells]
        value = differences[-1]
        for centre, difference in zip(centres[-2::-1], differences[-2::-1], strict=True):
            value = value * (t - centre) + difference
        return np.asarray(np.minimum(np.maximum(value, self._floor[cells]), self._ceiling[cells]))
