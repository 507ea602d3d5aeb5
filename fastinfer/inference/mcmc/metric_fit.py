"""Fits a metric to a window of warm-up draws.

With gradients, the fit minimises the Fisher divergence between the whitened posterior and a
standard normal, as nutpie does. For a normal posterior that is exact once the draws span the
space, however poorly they cover it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.mcmc.metric import Metric, bounded_stretch

_RIDGE = 1e-9


class Window(NamedTuple):
    """Draws and the gradients at them, each less its mean."""

    points: Array
    gradients: Array

    @classmethod
    def centred(cls, points: Array, gradients: Array) -> Window:
        return cls(_centred(points), _centred(gradients))

    def rows(self, chosen: slice) -> Window:
        return Window(self.points[chosen], self.gradients[chosen])

    def whitened(self, metric: Metric) -> Window:
        return Window(metric.whiten_steps(self.points), metric.whiten_gradients(self.gradients))

    def balance(self) -> Array:
        """Return the best scale of each column: the root of sd(points) / sd(gradients)."""
        spreads, slopes = (np.einsum("ij,ij->j", part, part) for part in self)
        return np.asarray((spreads / slopes) ** 0.25)


class Misfit(NamedTuple):
    """How a metric suits a window."""

    divergence: float  # Fisher's, at the best overall scale: zero for a whitened normal.
    force: float  # The size of the whitened gradients, to which the step size is inverse.

    @classmethod
    def of(cls, metric: Metric, window: Window) -> Misfit:
        points, gradients = window.whitened(metric)
        spread, force = np.sqrt(np.vdot(points, points)), np.sqrt(np.vdot(gradients, gradients))
        alignment = abs(np.vdot(points, gradients)) / (spread * force)
        return cls(2 * points.shape[1] * (1 / alignment - 1), force)


def fit_scale(window: Window, current: Metric) -> Array:
    """Fit the diagonal part of a metric. Coordinates that did not move keep their scale."""
    if current.kind == "low_rank":  # Or else a wide direction would inflate every scale.
        scale = current.scale * window.whitened(current).balance()
    else:
        scale = window.balance()
    if 0 < scale.min() <= scale.max() < math.inf:
        return scale
    # Where the density is flat or log-linear, the gradient does not vary.
    scale = np.where(_usable(scale), scale, window.points.std(axis=0))
    return np.where(_usable(scale), scale, current.scale)


def fit_stretches(scale: Array, training: Window, held_out: Window) -> Metric:
    """Find directions on some draws and measure their stretches on others.

    A direction that only chance singled out then gets a stretch near 1.
    """
    diagonal = Metric.diagonal(scale)
    directions = _principal_directions(*training.whitened(diagonal))
    stretch = Window(*(part @ directions.T for part in held_out.whitened(diagonal))).balance()
    return Metric(scale, directions, bounded_stretch(np.where(_usable(stretch), stretch, 1.0)))


def stretch_fit_seconds(draws: int, dim: int) -> float:
    """Estimate the time that `fit_stretches` takes to train on this many draws."""
    size = min(2 * draws, dim)
    return 3e-4 + 2e-7 * size**2 + 6e-10 * size**3 + 1e-9 * draws * dim * size


def fit_to_draws(points: Array, current: Metric, dense: bool) -> Metric | None:
    """Fit a random walk's metric to the draws alone, or return None if they did not move.

    Correlations beyond those that `current` holds count for less the fewer the draws.
    """
    count, dim = points.shape
    spread = _centred(points).std(axis=0)
    if not _usable(spread).all():
        return None
    if not dense:
        return Metric.diagonal(spread)
    whitened = current.whiten_steps(_centred(points))
    covariance = whitened.T @ whitened / count
    trust = count / (count + 4 * dim)
    covariance = trust * covariance + (1 - trust) * np.diag(covariance.diagonal())
    return Metric.from_covariance(current.steps(current.steps(covariance).T), spread).dense()


def autocorrelation_time(points: Array) -> float:
    """Estimate the slowest coordinate's, as if it were an autoregression of order 1."""
    centred = _centred(points)
    lagged = np.einsum("ij,ij->j", centred[1:], centred[:-1])
    correlation = np.fmax.reduce(lagged / np.einsum("ij,ij->j", centred, centred), initial=0.0)
    return float((1 + correlation) / (1 - correlation))


def _principal_directions(points: Array, gradients: Array) -> Array:
    """Return the eigenvectors, as rows, of the S for which S cov(gradients) S = cov(points)."""
    if 2 * len(points) < points.shape[1]:
        span = np.linalg.qr(np.concatenate([points, gradients]).T)[0]
        return np.asarray(_principal_directions(points @ span, gradients @ span) @ span.T)
    root = np.linalg.cholesky(_scatter(gradients))
    squares, vectors = np.linalg.eigh(root.T @ _scatter(points) @ root)
    half = np.linalg.solve(root.T, vectors * np.abs(squares) ** 0.25)
    return np.linalg.eigh(half @ half.T)[1].T.copy()


def _scatter(rows: Array) -> Array:
    scatter, (count, dim) = rows.T @ rows, rows.shape
    ridge = _RIDGE * scatter.trace() / dim
    if count <= dim:
        # Directions that the draws miss are taken to be like the ordinary ones that they reach.
        ridge += np.linalg.eigvalsh(rows @ rows.T)[count // 2]
    scatter.flat[:: dim + 1] += ridge
    return scatter


def _centred(rows: Array) -> Array:
    moved = rows - rows[0]  # So that a constant column becomes exactly zero.
    moved -= np.full(len(rows), 1 / len(rows)) @ moved
    return np.asarray(moved)


def _usable(scales: Array) -> np.typing.NDArray[np.bool_]:
    return (scales > 0) & (scales < math.inf)
