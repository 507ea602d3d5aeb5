"""Where a search for a maximum ended, and what the function looks like there."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

Status: TypeAlias = Literal[
    "converged",
    "bound",
    "corner",
    "flat",
    "diverging",
    "unbounded",
    "stalled",
    "exhausted",
    "not finite",
]

_REASONS: dict[Status, str] = {
    "converged": "",
    "bound": "the maximum lies on a bound",
    "corner": "the maximum is a corner, where the density has no curvature",
    "flat": "the curvature at the maximum is zero in some direction",
    "diverging": "the density keeps rising towards a limit, so it has no finite maximum",
    "unbounded": "the density grows without bound",
    "stalled": "the search stopped at a kink, a jump or the edge of the density's support",
    "exhausted": "the search had not converged at its limit of iterations",
    "not finite": "the density or its derivatives are not finite at the start",
}


@dataclass(eq=False)
class Peak:
    """The best point that a search reached.

    Attributes
    ----------
    point, value, gradient
        The position, and the objective and its gradient there.
    curvature : ndarray
        Minus the Hessian.
    status : str
        "converged" for a regular interior maximum. Otherwise `reason` says what was found.
    factor : ndarray or None
        The lower Cholesky factor of the curvature, where that is positive definite.
    decrement : float
        The length of the last Newton step, in standard errors.
    iterations : int
        The number of Newton steps taken.
    on_bound : ndarray of bool
        The coordinates that lie on a bound.
    flat_directions : ndarray
        Columns that span the directions without curvature, if "flat" or "diverging".
    drift : ndarray
        The direction in which the objective keeps rising, if "diverging"; else zero.
    flat_scale : ndarray or None
        A scale for each coordinate, from before its curvature vanished.
    """

    point: Array
    value: float
    gradient: Array = field(repr=False)
    curvature: Array = field(repr=False)
    status: Status
    factor: Array | None = field(repr=False)
    decrement: float
    iterations: int
    on_bound: NDArray[np.bool_] = field(repr=False)
    flat_directions: Array = field(repr=False)
    drift: Array = field(repr=False)
    flat_scale: Array | None = field(repr=False, default=None)

    @property
    def converged(self) -> bool:
        """Whether this is an interior maximum with positive definite curvature."""
        return self.status == "converged"

    @property
    def reason(self) -> str:
        """Why it is not, as a clause; empty if it is."""
        return _REASONS[self.status]

    @cached_property
    def root(self) -> Array:
        """A square root of the covariance: `point + root @ z` has z in standard errors.

        Without a factor it comes from the sizes of the curvature's eigenvalues, so it is finite
        and gives a rough scale only.
        """
        if self.factor is not None:
            return np.asarray(np.linalg.inv(self.factor.T), dtype=np.float64)
        curvature = np.nan_to_num(self.curvature, posinf=0.0, neginf=0.0)
        scale = diagonal_scale(curvature)
        values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
        sizes = np.where(np.abs(values) > 1e-14, np.abs(values), 1.0)
        return np.asarray(vectors / np.sqrt(sizes) / scale[:, None])

    @cached_property
    def covariance(self) -> Array:
        """The inverse of the curvature."""
        return self.root @ self.root.T

    @property
    def log_det(self) -> float:
        """The log determinant of the curvature; NaN unless that is positive definite."""
        return math.nan if self.factor is None else 2 * float(np.log(self.factor.diagonal()).sum())

    @property
    def log_integral(self) -> float:
        """Laplace's first-order approximation to the log integral of exp(objective)."""
        return self.value + (self.point.size * math.log(2 * math.pi) - self.log_det) / 2

    @property
    def rounding(self) -> float:
        """The difference in value below which another peak is no higher than this one."""
        resolution = math.ulp(1.0) * math.sqrt(np.abs(self.curvature.diagonal()) @ self.point**2)
        return 1e-8 + 1e-12 * abs(self.value) + min(100 * resolution, 1.0)

    def distance(self, point: Array) -> float:
        """Return how many standard errors away `point` is."""
        offset = point - self.point
        return math.sqrt(abs(offset.dot(self.curvature.dot(offset))))


def diagonal_scale(matrix: Array) -> Array:
    """Return the scale that gives `matrix` a unit diagonal, and 1 where its diagonal is zero."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    return np.where(scale > 1e-150, scale, 1.0)
