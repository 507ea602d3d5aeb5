"""The two normal families, each as a chart around its present member.

A step of 0 leaves the member as it is, and the ELBO's curvature in the step is about the identity.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

_ROOT_HALF = math.sqrt(0.5)


@dataclass(frozen=True)
class MeanField:
    """Independent normals. `frame`, a root of the posterior's covariance, steers the search."""

    loc: Array
    scale: Array
    frame: Array | None = None

    @property
    def size(self) -> int:
        return 2 * len(self.loc)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum())

    @property
    def root(self) -> Array:
        """A root of the covariance; here its diagonal alone."""
        return self.scale

    def points(self, noise: Array) -> Array:
        return self.loc + self.scale * noise

    def moved(self, step: Array) -> MeanField:
        shift, stretch = step.reshape(2, -1)
        loc = self.loc + (self.scale * shift if self.frame is None else self.frame @ shift)
        return MeanField(loc, self.scale * np.exp(_ROOT_HALF * stretch), self.frame)

    def slope(self, step: Array, noise: Array, gradients: Array) -> Array:
        """Return the ELBO's gradient in the step, from the density's at the moved points."""
        pull, scale = gradients.mean(axis=0), self.moved(step).scale
        spread = 1 + scale * np.einsum("ij,ij->j", gradients, noise) / len(noise)
        return np.append(
            self.scale * pull if self.frame is None else pull @ self.frame, _ROOT_HALF * spread
        )

    def distance(self, step: Array) -> float:
        """Return the largest change of a mean, in posterior sds, or of a log scale."""
        sds = self.scale if self.frame is None else np.linalg.norm(self.frame, axis=1)
        shifts = (self.moved(step).loc - self.loc) / sds
        return float(abs(np.append(shifts, _ROOT_HALF * step[len(sds) :])).max())

    def narrowed(self, factor: float) -> MeanField:
        return MeanField(self.loc, self.scale * factor, self.frame)


@dataclass(frozen=True)
class FullRank:
    """A normal with covariance ``root @ root.T``. A step multiplies the root by a triangle."""

    loc: Array
    root: Array

    @property
    def size(self) -> int:
        return len(self.loc) * (len(self.loc) + 3) // 2

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @cached_property
    def _below(self) -> tuple[NDArray[np.intp], ...]:
        return np.tril_indices(len(self.loc), -1)

    def points(self, noise: Array) -> Array:
        return self.loc + noise @ self.root.T

    def moved(self, step: Array) -> FullRank:
        dim = len(self.loc)
        triangle = np.diag(np.exp(_ROOT_HALF * step[dim : 2 * dim]))
        triangle[self._below] = step[2 * dim :]
        return FullRank(self.loc + self.root @ step[:dim], self.root @ triangle)

    def slope(self, step: Array, noise: Array, gradients: Array) -> Array:
        dim, whitened = len(self.loc), gradients @ self.root
        products = whitened.T @ noise / len(noise)
        spread = 1 + np.exp(_ROOT_HALF * step[dim : 2 * dim]) * products.diagonal()
        return np.concatenate([whitened.mean(axis=0), _ROOT_HALF * spread, products[self._below]])

    def distance(self, step: Array) -> float:
        moved, sds = self.moved(step), np.linalg.norm(self.root, axis=1)
        stretches = np.log(np.linalg.norm(moved.root, axis=1) / sds)
        return float(abs(np.append((moved.loc - self.loc) / sds, stretches)).max())

    def narrowed(self, factor: float) -> FullRank:
        return FullRank(self.loc, self.root * factor)


Family: TypeAlias = MeanField | FullRank
