"""What the optimisers need of a function to maximise. A `Density` is one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array

Bounds: TypeAlias = tuple[Array, Array]
Derivatives: TypeAlias = tuple[Any, Array, Array]


class Objective(Protocol):
    """A function of a flat vector, on the scale of a log density. NaN counts as minus infinity.

    Arrays come back as new, C-ordered float64.
    """

    def logp(self, x: Array, /) -> Any:
        """Return the value."""

    def value_and_grad(self, x: Array, /) -> tuple[Any, Array]:
        """Return the value and gradient."""

    def value_grad_hessian(self, x: Array, /) -> Derivatives:
        """Return the value, gradient and Hessian."""


@dataclass(frozen=True)
class FromDerivatives:
    """The objective of one function that returns (value, gradient, Hessian)."""

    value_grad_hessian: Callable[[Array], Derivatives]

    def logp(self, x: Array) -> Any:
        return self.value_grad_hessian(x)[0]

    def value_and_grad(self, x: Array) -> tuple[Any, Array]:
        return self.value_grad_hessian(x)[:2]


class Restricted:
    """An objective of the coordinates `free` alone, with the others held as they are in `point`."""

    def __init__(self, objective: Objective, point: Array, free: ArrayLike) -> None:
        self._objective = objective
        self._point = point
        self._free = np.arange(point.size)[np.asarray(free)]
        self.start: Array = point[self._free]

    def whole(self, x: Array) -> Array:
        """Return the full point whose free coordinates are `x`."""
        point = self._point.copy()
        point[self._free] = x
        return point

    def logp(self, x: Array) -> Any:
        return self._objective.logp(self.whole(x))

    def value_and_grad(self, x: Array) -> tuple[Any, Array]:
        value, gradient = self._objective.value_and_grad(self.whole(x))
        return value, gradient[self._free]

    def value_grad_hessian(self, x: Array) -> Derivatives:
        value, gradient, hessian = self._objective.value_grad_hessian(self.whole(x))
        return value, gradient[self._free], hessian.take(self._free, 0).take(self._free, 1)
