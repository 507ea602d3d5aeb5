"""One mode of a density, with the Laplace integral around it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.laplace_method.derivatives import HigherDerivatives, higher_derivatives
from fastinfer.inference.peak import FromDerivatives, Peak, newton

if TYPE_CHECKING:
    from fastinfer.model import Density

# A variance is a second difference of log integrals, and each is off by as much as its mode is.
_TILT_TOLERANCE = 1e-11
_TILT_ITERATIONS = 60


@dataclass(frozen=True)
class Axis:
    """A line along which a peak has a shape of its own, as a rule for integrating over it."""

    direction: Array
    offsets: Array
    weights: Array
    log_integral: float

    @property
    def mean(self) -> float:
        """The mean offset."""
        return float(self.weights @ self.offsets)

    @property
    def sd(self) -> float:
        """The standard deviation of the offset."""
        return math.sqrt(self.weights @ (self.offsets - self.mean) ** 2)


@dataclass(eq=False)
class Mode:
    """A local maximum and the mass around it.

    Attributes
    ----------
    kind : str
        "regular", "on a bound", "flat-topped", or "missing" where the search found no maximum.
    point : ndarray
        In the coordinates of the density that was expanded.
    log_integral : float
    axes : tuple of Axis
        The shape of a peak that is on a bound or flat-topped.
    """

    kind: Literal["regular", "on a bound", "flat-topped", "missing"]
    point: Array
    log_integral: float
    density: Density = field(repr=False)
    peak: Peak = field(repr=False)
    axes: tuple[Axis, ...] = field(default=(), repr=False)
    rivals: list[Peak] = field(default_factory=list, repr=False)

    @cached_property
    def factor(self) -> Array:
        """A square root of `covariance`."""
        if self.axes:
            return np.transpose([axis.direction * axis.sd for axis in self.axes])
        return self.peak.root

    @cached_property
    def whitening(self) -> Array:
        """The inverse of `factor`."""
        return np.asarray(np.linalg.inv(self.factor), dtype=np.float64)

    @property
    def covariance(self) -> Array:
        """The covariance of the peak's approximation: the inverse curvature, if it is regular."""
        return self.factor @ self.factor.T

    @cached_property
    def higher(self) -> HigherDerivatives:
        """The third and fourth derivatives."""
        return higher_derivatives(self.density, self.point, self.factor)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "higher"}

    def correct_to_second_order(self) -> None:
        """Multiply the integral by 1 + c, or by exp(c) where that would not be positive."""
        correction = self.higher.integral_correction()
        self.log_integral += math.log1p(correction) if correction > -1 else correction

    def steepest_line(self, slopes: Array, sds: Array) -> Array:
        """Return points along which a quantity with these slopes per sd climbs, within bounds."""
        direction = self.factor @ slopes / math.hypot(*slopes)
        return np.clip(self.point + np.outer(sds, direction), *self.density.bounds)

    def log_tilted_ratio(self, tilt: Callable[[Array], tuple[float, Array, Array]]) -> float:
        """Return the log ratio of the Laplace integrals of exp(tilt) p and of p.

        It is NaN if the product has no regular peak of its own next to this one.
        """

        def product(x: Array) -> tuple[float, Array, Array]:
            own, extra = self.density.value_grad_hessian(x), tilt(x)
            return own[0] + extra[0], own[1] + extra[1], own[2] + extra[2]

        tilted = self._climb(FromDerivatives(product))
        distance = self.peak.distance(tilted.point)
        if not tilted.converged or any(r.distance(tilted.point) < distance for r in self.rivals):
            return math.nan
        return tilted.log_integral - self._polished.log_integral

    @cached_property
    def _polished(self) -> Peak:
        return self.peak if self.peak.decrement < _TILT_TOLERANCE else self._climb(self.density)

    def _climb(self, objective: FromDerivatives | Density) -> Peak:
        bounds = self.density.bounds if self.density.space == "natural" else None
        return newton(
            objective,
            self.point,
            bounds=bounds,
            tolerance=_TILT_TOLERANCE,
            max_iterations=_TILT_ITERATIONS,
        )
