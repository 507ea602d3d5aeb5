"""Points that stand for a posterior, weighted or not, and the statistics of values at them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array


class Draws:
    """Points in the space of a density.

    Parameters
    ----------
    points : ndarray, shape (chain, draw, dim)
    log_weights : array_like, shape (chain, draw), optional
        Unnormalised. Without them the points count equally.
    rng : optional
        Seeds the resampling of weighted points.
    count : int, optional
        How many points resampling gives; by default as many as there are.

    Examples
    --------
    >>> draws = Draws(np.array([[[0.0], [1.0]]]), np.log([[1.0, 3.0]]))
    >>> draws.mean(draws.flat).round(2)
    array([0.75])
    """

    def __init__(
        self,
        points: Array,
        log_weights: ArrayLike | None = None,
        rng: Any = None,
        *,
        count: int | None = None,
    ) -> None:
        self.points = points
        #: The points that carry weight, shape (count, dim). Statistics take values at these.
        self.flat = points.reshape(points.shape[0] * points.shape[1], points.shape[2])
        #: The normalised weights of `flat`, or None.
        self.weights: Array | None = None
        self._count = len(self.flat) if count is None else count
        if log_weights is not None:
            logs = np.asarray(log_weights, dtype=np.float64).ravel()
            weights = np.exp(logs - np.nanmax(logs))
            # A point of no weight may lie where a quantity is NaN, and 0 * NaN is NaN.
            kept = weights > 0
            if not kept.all():
                self.flat, weights = self.flat[kept], weights[kept]
            self.weights = weights / weights.sum()
            self._seed = int(np.random.default_rng(rng).integers(2**63))

    def __getstate__(self) -> dict[str, Any]:
        # Pickle would store a view as a second copy.
        is_view = len(self.flat) == self.points.shape[0] * self.points.shape[1]
        return {**self.__dict__, "flat": None} if is_view else self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if state["flat"] is None:
            chains, draws, dim = self.points.shape
            self.flat = self.points.reshape(chains * draws, dim)

    @cached_property
    def equally_weighted(self) -> Array:
        """The points as they are or, if weighted, one chain resampled systematically."""
        if self.weights is None:
            return self.points
        generator = np.random.default_rng(self._seed)
        positions = (np.arange(self._count) + generator.random()) / self._count
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], positions, side="right")
        return np.take(self.flat, generator.permutation(chosen), axis=0)[np.newaxis]

    def resampled_to(self, count: int) -> Draws:
        """Return the same weighted points, of which `equally_weighted` takes `count`."""
        other = copy.copy(self)
        vars(other).pop("equally_weighted", None)
        other._count = count
        return other

    def moved(self, change: Callable[[Array], Array]) -> Draws:
        """Return the same draws in other coordinates; `change` maps rows of points."""
        other = self.resampled_to(self._count)
        other.flat = change(self.flat)
        chains = len(self.points) if self.weights is None else 1
        other.points = other.flat.reshape(chains, -1, other.flat.shape[1])
        return other

    def mean(self, values: Array) -> Array:
        """Average `values`, one per point of `flat`, over their first axis."""
        if self.weights is None:
            return np.asarray(values.mean(axis=0))
        return np.tensordot(self.weights, values, axes=1)

    def sd(self, values: Array) -> Array:
        """Return the standard deviation of `values` over their first axis."""
        return np.sqrt(self.mean((values - self.mean(values)) ** 2) * self._bessel_factor())

    def covariance(self, values: Array) -> Array:
        """Return the covariance matrix of the flattened `values`."""
        centred = (values - self.mean(values)).reshape(len(values), -1)
        weights = 1 / len(values) if self.weights is None else self.weights
        return (centred.T * weights) @ centred * self._bessel_factor()

    def quantiles(self, values: Array, levels: Array) -> Array:
        """Return quantiles over the first axis of `values`, levels first."""
        if self.weights is None:
            return np.quantile(values, levels, axis=0)
        columns = values.reshape(len(values), -1).T
        found = np.empty((len(levels), len(columns)))
        for index, column in enumerate(columns):
            found[:, index] = weighted_quantiles(column, self.weights, levels)
        return found.reshape(len(levels), *values.shape[1:])

    def _bessel_factor(self) -> float:
        count = len(self.flat)
        return count / (count - 1) if self.weights is None and count > 1 else 1.0


def weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Interpolate between the sorted values, each placed at the middle of its own weight."""
    order = np.argsort(values)
    if np.isnan(values[order[-1]]):
        return np.full(np.shape(levels), np.nan)
    mass = weights[order]
    return np.asarray(np.interp(levels, np.cumsum(mass) - mass / 2, values[order]))
