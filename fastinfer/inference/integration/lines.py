"""The distribution of a scalar quantity, from the density on a bundle of parallel lines.

A condition such as q <= c makes an integrand jump. Along each line the jump is located and the
density integrated up to it, and what remains to sum across the lines is smooth again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastinfer.arguments import Array
from fastinfer.inference.integration.grids import log_stretch_slope, stretch
from fastinfer.inference.results import Marginal

_STENCILS = (2, 4, 8)
_BISECTIONS = 8
_MOST_CROSSINGS = 1 << 19
_LEAST_CELL = 1e-16


class Bundle(NamedTuple):
    """Lines ``origin + direction * stretch(s)``, with the mass at evenly spaced s on each."""

    origins: Array
    direction: Array
    first: float
    step: float
    masses: Array


class Quantity(NamedTuple):
    """A scalar function of points (count, dim), and its gradient."""

    values: Callable[[Array], Array]
    gradient: Callable[[Array], Array]


def _interpolated(masses: Array, parts: int) -> Array:
    """Return the masses at ``parts + 1`` even steps across each cell, interpolated in logarithms.

    Near a zero, or where a polynomial swings wildly, fewer nodes take part.
    """
    fractions, logs = np.linspace(0, 1, parts + 1), np.log(masses)
    left, right = masses[:, :-1, None], masses[:, 1:, None]
    found, ceiling = left + (right - left) * fractions, 2 * np.maximum(left, right)
    for size in _STENCILS:
        margin = size // 2 - 1
        basis = np.linalg.solve(np.vander(np.arange(size) - margin).T, np.vander(fractions, size).T)
        padded = np.pad(logs, [(0, 0), (margin, margin)], constant_values=np.nan)
        curve = np.exp(sliding_window_view(padded, size, axis=1) @ basis)
        np.copyto(found, curve, where=(curve > 0) & (curve <= ceiling))
    return found


class _Cells:
    """The short stretches of one bundle's lines, in each of which the quantity is monotone."""

    def __init__(self, bundle: Bundle, quantity: Quantity, parts: int) -> None:
        self.bundle, self.quantity, self.width = bundle, quantity, bundle.step / parts
        fine = _interpolated(bundle.masses, 2 * parts) / parts
        shape = (len(bundle.origins), -1)
        parabolas = [
            each.reshape(shape) for each in (fine[..., :-1:2], fine[..., 1::2], fine[..., 2::2])
        ]
        masses = (parabolas[0] + 4 * parabolas[1] + parabolas[2]) / 6
        kept = masses > _LEAST_CELL / masses.size
        self.lines, positions = np.nonzero(kept)
        self.starts = bundle.first + self.width * positions
        self.masses, self.parabolas = masses[kept], np.array([each[kept] for each in parabolas])
        every = np.arange(len(self.masses))
        self.left = self._values(every, 0.0)
        self.right = np.roll(self.left, -1)
        is_last = np.append((np.diff(positions) != 1) | (np.diff(self.lines) != 0), True)
        self.right[is_last] = self._values(every[is_last], 1.0)
        self.low, self.high = np.minimum(self.left, self.right), np.maximum(self.left, self.right)

    def _points(self, cells: Any, fractions: Array | float) -> Array:
        along = stretch(self.starts[cells] + self.width * fractions)
        return np.asarray(
            self.bundle.origins[self.lines[cells]] + np.outer(along, self.bundle.direction)
        )

    def _values(self, cells: Any, fractions: Array | float) -> Array:
        return np.array(self.quantity.values(self._points(cells, fractions)), dtype=np.float64)

    def _crossings(self, thresholds: Array) -> tuple[Any, Any, Array]:
        """Return each cell that a sorted threshold crosses, which threshold, and how far along."""
        first, stop = np.searchsorted(thresholds, self.low), np.searchsorted(thresholds, self.high)
        cells = np.repeat(np.arange(len(first)), stop - first)
        which = np.arange(len(cells)) - (np.cumsum(stop - first) - stop)[cells]
        start, width = np.zeros(len(cells)), 1.0
        left, right = self.left[cells] - thresholds[which], self.right[cells] - thresholds[which]
        for _ in range(_BISECTIONS if len(cells) else 0):
            width /= 2
            middle = self._values(cells, start + width) - thresholds[which]
            onward = (middle <= 0) == (left <= 0)
            start += width * onward
            left, right = np.where(onward, middle, left), np.where(onward, right, middle)
        return cells, which, start + width * np.nan_to_num(left / (left - right), nan=0.5)

    def mass_below(self, thresholds: Array) -> Array:
        count = len(thresholds)
        whole = np.bincount(np.searchsorted(thresholds, self.high), self.masses, count + 1)
        cells, which, t = self._crossings(thresholds)
        shares = [
            t * (1 - t * (1.5 - t * 2 / 3)),
            t * t * (2 - t * 4 / 3),
            t * t * (t * 2 / 3 - 0.5),
        ]
        before = (self.parabolas[:, cells] * shares).sum(axis=0)
        partial = np.where(
            self.left[cells] < self.right[cells], before, self.masses[cells] - before
        )
        return np.asarray(np.cumsum(whole[:count]) + np.bincount(which, partial, count))

    def density(self, thresholds: Array) -> Array:
        cells, which, t = self._crossings(thresholds)
        if not len(cells):
            return np.zeros(len(thresholds))
        shares = [(1 - t) * (1 - 2 * t), 4 * t * (1 - t), t * (2 * t - 1)]
        heights = np.maximum((self.parabolas[:, cells] * shares).sum(axis=0), 0)
        slopes = self.quantity.gradient(self._points(cells, t)) @ self.bundle.direction
        slopes *= self.width * np.exp(log_stretch_slope(self.starts[cells] + self.width * t))
        return np.asarray(np.bincount(which, heights / abs(slopes), len(thresholds)))


class LineMarginal(Marginal):
    """The marginal of a quantity over bundles of lines, one bundle for each peak.

    Attributes
    ----------
    error : float
        An estimate of the error of its cdf.
    """

    error = np.inf

    def __init__(self, bundles: Sequence[Bundle], quantity: Quantity, cells: int) -> None:
        parts = int(np.clip(cells / sum(bundle.masses.size for bundle in bundles), 1, 256))
        self._cells = [_Cells(bundle, quantity, parts) for bundle in bundles]
        self._total = sum(float(each.masses.sum()) for each in self._cells)
        self._chunk = max(_MOST_CROSSINGS // max(len(bundle.origins) for bundle in bundles), 1)

    @property
    def is_defined(self) -> bool:
        """Whether the quantity is a number wherever there is mass."""
        return not np.isnan(self._joined("high")).any()

    def _joined(self, field: str) -> Array:
        return np.concatenate([getattr(each, field) for each in self._cells])

    def _summed(self, measure: Callable[[_Cells, Array], Array], x: Array) -> Array:
        thresholds, positions = np.unique(np.where(np.isnan(x), 0, x), return_inverse=True)
        found = np.zeros(len(thresholds))
        for start in range(0, len(thresholds), self._chunk):
            part = slice(start, start + self._chunk)
            found[part] = sum(measure(each, thresholds[part]) for each in self._cells)
        return np.where(np.isnan(x), np.nan, found[positions].reshape(x.shape) / self._total)

    def _cdf(self, x: Array) -> Array:
        return self._summed(_Cells.mass_below, x)

    def _logpdf(self, x: Array) -> Array:
        return np.log(self._summed(_Cells.density, x))

    @cached_property
    def _atoms(self) -> tuple[Array, Array]:
        """Simpson's rule in each cell."""
        middles = [each._values(np.arange(len(each.masses)), 0.5) for each in self._cells]
        values = np.concatenate([self._joined("left"), *middles, self._joined("right")])
        weights = np.hstack([each.parabolas for each in self._cells]) * [[1], [4], [1]]
        return values, weights.ravel() / weights.sum()

    @cached_property
    def _sorted_ends(self) -> list[tuple[Array, Array]]:
        masses, tables = self._joined("masses") / self._total, []
        for ends in (self._joined("low"), self._joined("high")):
            order = np.argsort(ends)
            tables.append((ends[order], np.cumsum(masses[order])[:-1]))
        return tables

    def bracket(self, levels: Array) -> list[Array]:
        """Return values between which each quantile must lie."""
        return [ends[np.searchsorted(below, levels)] for ends, below in self._sorted_ends]

    def _ppf(self, levels: Array) -> Array:
        """Close in on each quantile by the Illinois variant of false position."""
        old, new = self.bracket(levels)
        old_excess, excess = self._cdf(np.array([old, new])) - levels
        is_atom, lowest = old_excess >= 0, old
        tolerance = 1e-10 * np.minimum(levels, 1 - levels) + 1e-15
        for _ in range(40):
            active = (abs(excess) > tolerance) & (excess * old_excess < 0) & (old != new)
            if not active.any():
                break
            trial = np.where(active, new - excess * (new - old) / (excess - old_excess), new)
            found = self._cdf(trial) - levels
            crossed = found * excess < 0
            old, old_excess = np.where(crossed, new, old), np.where(crossed, excess, old_excess / 2)
            new, excess = trial, found
        return np.where(is_atom, lowest, new)
