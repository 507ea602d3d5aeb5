"""The linear map from whitened steps to a chain's steps, and the choice of its structure."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastinfer.arguments import Array

#: The most unknowns for which a dim x dim matrix is made.
DENSE_LIMIT = 2000

_LARGEST_STRETCH = 1e7


class Metric(NamedTuple):
    """The map ``T = diag(scale) (I + directions' diag(stretch - 1) directions)``.

    ``T T'`` is the inverse mass matrix, and stands for the posterior covariance. The rows of
    `directions` are orthonormal. A dense metric also has a lower triangular `factor` of ``T T'``,
    which the kernels use instead.
    """

    scale: Array
    directions: Array
    stretch: Array
    factor: Array | None = None

    @classmethod
    def diagonal(cls, scale: Array) -> Metric:
        return cls(scale, np.empty((0, len(scale))), np.empty(0))

    @classmethod
    def from_covariance(cls, covariance: Array, scale: Array) -> Metric:
        """Express a covariance matrix as stretches of the axes that `scale` gives."""
        variances, vectors = np.linalg.eigh(covariance / scale / scale[:, np.newaxis])
        return cls(scale, vectors.T.copy(), bounded_stretch(np.sqrt(np.abs(variances))))

    @property
    def kind(self) -> str:
        """One of "diagonal", "low_rank" and "dense"."""
        if self.factor is not None:
            return "dense"
        return "low_rank" if len(self.stretch) else "diagonal"

    def dense(self) -> Metric:
        root = self._stretched(np.eye(len(self.scale)), self.stretch)
        factor = self.scale[:, np.newaxis] * np.transpose(np.linalg.qr(root, mode="r"))
        return self._replace(factor=np.ascontiguousarray(factor))

    def steps(self, whitened: Array) -> Array:
        """Apply T to each row."""
        return self._stretched(whitened, self.stretch) * self.scale

    def whiten_steps(self, steps: Array) -> Array:
        """Apply the inverse of T to each row."""
        return self._stretched(steps / self.scale, 1 / self.stretch)

    def whiten_gradients(self, gradients: Array) -> Array:
        """Apply T' to each row."""
        return self._stretched(gradients * self.scale, self.stretch)

    def _stretched(self, rows: Array, stretch: Array) -> Array:
        if not len(stretch):
            return rows
        return rows + (rows @ self.directions.T * (stretch - 1)) @ self.directions


def bounded_stretch(stretch: Array) -> Array:
    """Keep stretches within the range where rounding leaves the map invertible."""
    return np.fmin(np.fmax(stretch, 1 / _LARGEST_STRETCH), _LARGEST_STRETCH)


def leapfrog_seconds(gradient_seconds: float, dim: int) -> float:
    """Estimate a step's time under a diagonal metric. Nothing is timed, so runs repeat exactly."""
    return gradient_seconds + 4e-8 + 2e-9 * dim


def with_structure(full: Metric, kind: str, gradient_seconds: float, noise: float = 0.0) -> Metric:
    """Reduce a metric to the given kind or, for "auto", to the one that makes draws cheapest.

    `noise` is the error of the log stretches: smaller ones are no reason to keep a direction.
    """
    dim, logs = len(full.scale), np.log(full.stretch)
    if kind == "diagonal" or not len(logs):
        return Metric.diagonal(full.scale)
    if kind == "dense":
        return full.dense()
    order = np.argsort(-np.abs(logs))
    steps = _steps_by_rank(logs[order], dim, noise)
    ranks = np.arange(len(steps))
    base = leapfrog_seconds(gradient_seconds, dim)
    costs = steps * (base + np.where(ranks, 2e-8 + ranks * (6e-9 + 3e-10 * dim), 0))
    rank = int(costs.argmin())
    dense_cost = steps[-1] * (base + 1e-8 + 1.4e-10 * dim**2) if dim <= DENSE_LIMIT else math.inf
    if kind == "auto" and dense_cost < costs[rank]:
        return full.dense()
    return Metric(full.scale, full.directions[order[:rank]], full.stretch[order[:rank]])


def _steps_by_rank(logs: Array, dim: int, noise: float) -> Array:
    """Predict the steps per draw when the first 0, 1, 2... of these log stretches are undone.

    For a normal with standard deviations s it is max(s) (sum of s^-4)^(1/4), up to a constant
    (Langmore and others, 2019).
    """
    left = np.append(logs - np.clip(logs, -noise, noise), 0.0)[::-1]
    widest = np.exp(np.maximum.accumulate(left))
    stiffness = dim + np.cumsum(np.expm1(-4 * left))
    return np.asarray((widest * stiffness**0.25)[::-1])
