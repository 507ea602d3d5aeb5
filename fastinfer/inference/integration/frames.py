"""Where a density's mass lies: a frame for each peak, and mixtures of Student t on frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.inference.peak import Peak


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates z in which a peak is about a standard normal: ``x = centre + factor @ z``.

    A factor with fewer columns than rows moves only some coordinates; its other rows are zero.

    Examples
    --------
    >>> frame = Frame(np.array([1.0, 0.0]), np.diag([2.0, 3.0]))
    >>> frame.whitened(np.array([5.0, 3.0]))
    array([2., 1.])
    """

    centre: Array
    factor: Array

    @classmethod
    def of(cls, peak: Peak) -> Frame:
        """Return the frame of a peak's curvature."""
        frame = cls(peak.point, np.ascontiguousarray(peak.root))
        if (
            peak.factor is not None
        ):  # These are in hand, and LAPACK's overhead shows on small models.
            whitener = np.ascontiguousarray(peak.factor.T)
            vars(frame).update(whitener=whitener, log_volume=-peak.log_det / 2)
        return frame

    @property
    def rank(self) -> int:
        """The number of coordinates that move."""
        return int(self.factor.shape[1])

    @cached_property
    def moving(self) -> NDArray[np.intp]:
        """The coordinates that move."""
        return np.flatnonzero(self.factor.any(axis=1))

    @cached_property
    def log_volume(self) -> float:
        """The log Jacobian from z to x."""
        square = self.factor if self.rank == len(self.centre) else self.factor[self.moving]
        return float(np.linalg.slogdet(square)[1])

    @cached_property
    def whitener(self) -> Array:
        """The matrix that takes ``x - centre`` to z."""
        if self.rank == len(self.centre):
            return np.asarray(np.linalg.inv(self.factor), dtype=np.float64)
        whitener = np.zeros(self.factor.shape[::-1])
        whitener[:, self.moving] = np.linalg.inv(self.factor[self.moving])
        return whitener

    def points(self, z: Array) -> Array:
        """Return x for each column of `z`."""
        return self.centre[:, None] + self.factor @ z

    def whitened(self, points: Array) -> Array:
        """Return z for a point, or for each row of `points`."""
        return (points - self.centre) @ self.whitener.T

    def stretched(self, widths: Array | float) -> Frame:
        """Return the frame with each axis lengthened by its entry of `widths`."""
        return Frame(self.centre, self.factor * widths)

    def restricted(self, coordinates: Sequence[int], rest: Array) -> Frame:
        """Return the frame of only these coordinates, with the others held at `rest`.

        The first coordinate listed then depends on the first axis alone, and rises with it.
        """
        chosen = list(coordinates)
        triangle = np.linalg.qr(self.factor[chosen].T)[1].T
        centre, factor = rest.copy(), np.zeros((len(rest), len(chosen)))
        centre[chosen], factor[chosen] = (
            self.centre[chosen],
            triangle * np.sign(triangle.diagonal()),
        )
        return Frame(centre, factor)

    def holds(self, point: Array, radius: float = 1.0) -> bool:
        """Whether a point lies within `radius` standard deviations of the centre."""
        return math.hypot(*self.whitened(point)) < radius


class Mixture(NamedTuple):
    """Student t kernels, laid out for the C code; `heights` are their logs at the centres."""

    centres: Array
    whiteners: Array
    dofs: Array
    heights: Array

    @classmethod
    def on(cls, frames: Sequence[Frame], dofs: Array, heights: Array) -> Mixture:
        """Put a kernel on each frame."""
        centres = np.array([frame.centre for frame in frames])
        return cls(centres, np.array([frame.whitener for frame in frames]), dofs, heights)


def log_t_constant(dof: float, rank: int) -> float:
    """Return the log density of a standard multivariate Student t at its centre."""
    normaliser = rank / 2 * math.log(dof * math.pi)
    return math.lgamma((dof + rank) / 2) - math.lgamma(dof / 2) - normaliser
