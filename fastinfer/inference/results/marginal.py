"""The distribution of one scalar quantity, and its forms that need no grid."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array, float_array, fraction
from fastinfer.errors import InputError
from fastinfer.inference.results.draws import weighted_quantiles


def checked_levels(levels: ArrayLike) -> Array:
    """Return the levels of quantiles as an array, refusing any that is not a probability."""
    array = float_array("level", levels)
    if not ((array >= 0) & (array <= 1)).all():
        raise InputError(f"the level of a quantile must lie in [0, 1], not {levels!r}.")
    return array


def equal_tails(level: float) -> Array:
    """Return the levels of the two ends of an equal-tailed interval."""
    level = fraction("level", level)
    return np.array([(1 - level) / 2, (1 + level) / 2])


def plain(values: ArrayLike) -> Any:
    """Return a float for a scalar, and otherwise an array that the caller may keep."""
    array = np.array(values, dtype=np.float64)
    return array if array.ndim else float(array)


class Marginal(ABC):
    """The posterior distribution of one scalar. Methods take numbers or arrays, as scipy's do.

    Examples
    --------
    >>> from fastinfer.inference.results import GridMarginal
    >>> x = np.linspace(-8, 8, 33)
    >>> normal = GridMarginal(x, -(x**2) / 2)
    >>> round(normal.cdf(1.0), 6), round(normal.ppf(0.975), 6)
    (0.841345, 1.959964)
    """

    #: What the axis of a plot is called.
    name = ""

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density at `x`."""
        return plain(np.exp(self.logpdf(x)))

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the log density at `x`."""
        with np.errstate(all="ignore"):
            return plain(self._logpdf(float_array("x", x)))

    def cdf(self, x: ArrayLike) -> Any:
        """Return the probability of a value at most `x`."""
        with np.errstate(all="ignore"):
            return plain(np.clip(self._cdf(float_array("x", x)), 0, 1))

    def sf(self, x: ArrayLike) -> Any:
        """Return the probability of a value above `x`."""
        return 1 - self.cdf(x)

    def ppf(self, level: ArrayLike) -> Any:
        """Return the quantile at `level`."""
        with np.errstate(all="ignore"):
            return plain(self._ppf(checked_levels(level)))

    quantile = ppf

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the equal-tailed interval that holds `level` of the mass."""
        lower, upper = self.ppf(equal_tails(level))
        return float(lower), float(upper)

    def median(self) -> float:
        """Return the median."""
        return float(self.ppf(0.5))

    def mode(self) -> float:
        """Return the value of highest density."""
        x = self.ppf(np.linspace(1e-9, 1 - 1e-9, 257))
        for _ in range(4):
            best = int(np.argmax(self.logpdf(x)))
            x = np.linspace(x[max(best - 1, 0)], x[min(best + 1, len(x) - 1)], 65)
        return float(x[np.argmax(self.logpdf(x))])

    def mean(self) -> float:
        """Return the mean."""
        values, weights = self._atoms
        return float(weights @ values)

    def sd(self) -> float:
        """Return the standard deviation."""
        values, weights = self._atoms
        return math.sqrt(weights @ (values - self.mean()) ** 2)

    def plot(self, ax: Any = None, *, level: float | None = 0.95, **style: Any) -> Any:
        """Draw the density, with the `level` interval shaded, and return the axes."""
        from fastinfer.plot.posterior import plot_marginal

        return plot_marginal(self, ax, level=level, **style)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        head = f"{self.name}: " if self.name else ""
        moments = f"mean {self.mean():.4g}, sd {self.sd():.4g}"
        return f"<Marginal {head}{moments}, 95% in ({lower:.4g}, {upper:.4g})>"

    @property
    @abstractmethod
    def _atoms(self) -> tuple[Array, Array]:
        """Values and normalised weights whose sums give the moments."""

    @abstractmethod
    def _logpdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _cdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _ppf(self, levels: Array) -> Array: ...


class DrawnMarginal(Marginal):
    """The distribution of draws: their own cdf and quantiles, and a kernel density estimate.

    Parameters
    ----------
    values : array_like
    weights : array_like, optional
        Not negative, with any sum.
    """

    def __init__(self, values: ArrayLike, weights: ArrayLike | None = None) -> None:
        flat = np.asarray(values, dtype=np.float64).ravel()
        if not flat.size or not np.isfinite(flat).all():
            raise InputError("a marginal needs a quantity that is finite at every draw.")
        mass = np.ones(len(flat)) if weights is None else np.ravel(weights).astype(np.float64)
        order = np.argsort(flat)
        self._values, self._weights = flat[order], mass[order] / mass.sum()

    @property
    def _atoms(self) -> tuple[Array, Array]:
        return self._values, self._weights

    def _cdf(self, x: Array) -> Array:
        below = np.concatenate([[0.0], np.cumsum(self._weights)])
        return np.where(np.isnan(x), np.nan, below[np.searchsorted(self._values, x, side="right")])

    def _ppf(self, levels: Array) -> Array:
        return weighted_quantiles(self._values, self._weights, levels)

    def _logpdf(self, x: Array) -> Array:
        return np.asarray(np.log(np.interp(x, *self._smoothed, left=0.0, right=0.0)))

    @cached_property
    def _smoothed(self) -> tuple[Array, Array]:
        """A binned Gaussian estimate, reflected at the extremes so that none crosses a bound."""
        lower, upper = self.interval(0.5)
        spread = min(self.sd(), (upper - lower) / 1.349) or self.sd()
        if self._values[0] == self._values[-1] or spread == 0:
            return self._values[:1], np.array([np.inf])
        bandwidth = 0.9 * spread * float(self._weights @ self._weights) ** 0.2  # Silverman's rule
        start = max(self._values[0], lower - 4000 * bandwidth)
        stop = min(self._values[-1], upper + 4000 * bandwidth)
        bins = int(np.clip(8 * (stop - start) / bandwidth, 64, 2**16))
        mass, edges = np.histogram(self._values, bins, (start, stop), weights=self._weights)
        step = (stop - start) / bins
        reach = math.ceil(5 * bandwidth / step)
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / bandwidth) ** 2)
        smooth = np.convolve(np.pad(mass, reach, "symmetric"), kernel / kernel.sum(), "valid")
        centres = np.concatenate([[start], edges[:-1] + step / 2, [stop]])
        return centres, np.pad(smooth / step, 1, "edge")


class MixedMarginal(Marginal):
    """A mixture of marginals, such as one for each mode, with weights of any sum."""

    def __init__(self, parts: Sequence[Marginal], weights: ArrayLike) -> None:
        shares = np.asarray(weights, dtype=np.float64)
        self._parts = list(zip(parts, shares / shares.sum(), strict=True))

    @property
    def _atoms(self) -> tuple[Array, Array]:
        values = [part._atoms[0] for part, _ in self._parts]
        weights = [part._atoms[1] * share for part, share in self._parts]
        return np.concatenate(values), np.concatenate(weights)

    def _logpdf(self, x: Array) -> Array:
        terms = [part._logpdf(x) + np.log(share) for part, share in self._parts]
        return np.asarray(np.logaddexp.reduce(terms))

    def _cdf(self, x: Array) -> Array:
        return np.asarray(sum(part._cdf(x) * share for part, share in self._parts))

    def _ppf(self, levels: Array) -> Array:
        own = np.array([part._ppf(levels) for part, _ in self._parts])
        low, high = own.min(axis=0), own.max(axis=0)
        for _ in range(60):
            middle = (low + high) / 2
            short = self._cdf(middle) < levels
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.asarray((low + high) / 2)
