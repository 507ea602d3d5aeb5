"""Maps between an unknown's value and its coordinates in a density's flat vector."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from fastinfer.distributions import Support
from fastinfer.distributions.operands import (
    LOG_2,
    Array,
    Operand,
    Shape,
    broadcast,
    current_value,
    is_number,
    shape_of,
    shifted,
    varies,
)
from fastinfer.expr import Expr
from fastinfer.expr import math as special
from fastinfer.model.unknowns import settled_part

Constrained = tuple[Operand, Operand]


class Transform:
    """Values that are their own coordinates.

    `constrain` works on expressions and `unconstrain` on arrays, which may have leading axes.
    """

    def __init__(self, support: Support, shape: Shape) -> None:
        self.support, self.shape = support, shape

    @property
    def free_shape(self) -> Shape:
        """The shape of the coordinates."""
        return self.shape

    def free_elements(self) -> Any:
        """The flat position of the element after which each coordinate is named."""
        return np.arange(math.prod(self.shape))

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        """The value, and the log of the Jacobian's determinant in parts to be summed."""
        return free, None

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        """The coordinates of a value."""
        return value

    def box(self) -> tuple[Operand, Operand]:
        """The fixed bounds of the coordinates."""
        known = settled_part(self.support)
        return known.lower, known.upper


class Unbounded(Transform):
    """A map from coordinates that have no bounds."""

    def box(self) -> tuple[Operand, Operand]:
        return -np.inf, np.inf


class Bounded(Unbounded):
    """An exponential from one bound, or a logistic curve between two."""

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        below, above = _is_finite(lower), _is_finite(upper)
        if below.all() and above.all():
            return _between(free, lower, upper)
        if below.all() and not above.any():
            return shifted(np.exp(free), lower), free
        if above.all() and not below.any():
            return upper - np.exp(free), free
        lower, upper = np.where(below, lower, 0.0), np.where(above, upper, 0.0)
        inner, inner_jacobian = _between(free, lower, np.where(below & above, upper, lower + 1))
        outer = np.where(below, lower + np.exp(free), np.where(above, upper - np.exp(free), free))
        outer_jacobian = np.where(below | above, free, 0.0)
        both = below & above
        return np.where(both, inner, outer), np.where(both, inner_jacobian, outer_jacobian)

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        below, above = np.isfinite(lower), np.isfinite(upper)
        rise, room = np.log(value - lower), np.log(upper - value)
        return np.where(below, np.where(above, rise - room, rise), np.where(above, room, value))


def _is_finite(bound: Operand) -> Any:
    return np.True_ if varies(bound) else np.isfinite(current_value(bound))


def _between(free: Expr, lower: Operand, upper: Operand) -> tuple[Expr, Expr]:
    share, jacobian = special.expit(free), free - 2 * special.softplus(free)
    width = upper if is_number(lower, 0.0) else upper - lower
    if not is_number(width, 1.0):
        share, jacobian = width * share, jacobian + np.log(width)
    return shifted(share, lower), jacobian


class Ordered(Bounded):
    """Running sums of positive steps along the last axis."""

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        below, above = _is_finite(lower), _is_finite(upper)
        if below.all() and not above.any():
            return shifted(np.cumsum(np.exp(free), axis=-1), lower), free
        first = np.arange(self.shape[-1]) == 0
        rising = np.cumsum(np.where(first, free, np.exp(free)), axis=-1)
        steps = np.where(first, 0.0, free)
        if not (below.any() or above.any()):
            return rising, steps
        # The map from a lone upper bound falls, so it is fed a falling sequence.
        value, jacobian = super().constrain(np.where(above & ~below, -rising, rising), lower, upper)
        return value, steps + jacobian

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        below, above = np.isfinite(lower), np.isfinite(upper)
        if below.all() and not above.any():
            return np.asarray(np.log(np.diff(value - lower, axis=-1, prepend=0.0)))
        rising = super().unconstrain(value, lower, upper) * np.where(above & ~below, -1, 1)
        return np.concatenate([rising[..., :1], np.log(np.diff(rising, axis=-1))], axis=-1)


class NaturalSimplex(Transform):
    """All but the last element, which makes the sum 1."""

    @property
    def free_shape(self) -> Shape:
        return (*self.shape[:-1], self.shape[-1] - 1)

    def free_elements(self) -> Any:
        return super().free_elements().reshape(self.shape)[..., :-1].ravel()

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        return np.concatenate([free, 1 - np.sum(free, axis=-1, keepdims=True)], axis=-1), None

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        return value[..., :-1]


class Simplex(NaturalSimplex, Unbounded):
    """Stick breaking, shifted so that zeros give equal shares."""

    @property
    def _offsets(self) -> Array:
        return np.asarray(np.log(np.arange(self.shape[-1] - 1, 0, -1.0)))

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        odds = free - self._offsets
        log_left = -np.cumsum(special.softplus(odds), axis=-1)
        logs = np.concatenate([odds + log_left, log_left[..., -1:]], axis=-1)
        return np.exp(logs), logs

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        left = np.cumsum(value[..., :0:-1], axis=-1)[..., ::-1]
        return np.asarray(np.log(value[..., :-1] / left) + self._offsets)


class NaturalCorrelation(Transform):
    """The entries below the diagonal, which gives each row length 1."""

    @property
    def _below(self) -> Any:
        return np.tri(self.shape[-1], k=-1, dtype=bool)

    @property
    def free_shape(self) -> Shape:
        return (*self.shape[:-2], int(self._below.sum()))

    def free_elements(self) -> Any:
        return super().free_elements().reshape(self.shape)[..., self._below].ravel()

    def _triangle(self, free: Expr) -> Expr:
        places = np.maximum(np.cumsum(self._below) - 1, 0)
        triangle: Expr = free[..., places].reshape(self.shape) * (1.0 * self._below)
        return triangle

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        triangle = self._triangle(free)
        diagonal = np.sqrt(1 - np.sum(np.square(triangle), axis=-1, keepdims=True))
        return triangle + diagonal * np.eye(self.shape[-1]), None

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        return np.asarray(value[..., self._below])

    def box(self) -> tuple[Operand, Operand]:
        return -1.0, 1.0


class Correlation(Unbounded, NaturalCorrelation):
    """Partial correlations as hyperbolic tangents, each taking a share of its row's length."""

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        triangle, below = self._triangle(free), 1.0 * self._below
        log_sech = (LOG_2 - triangle - special.softplus(-2 * triangle)) * below
        log_left = np.cumsum(log_sech, axis=-1) - log_sech
        value = (np.tanh(triangle) + np.eye(self.shape[-1])) * np.exp(log_left)
        return value, 2 * log_sech + log_left * below

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        squares = np.square(value)
        after = np.cumsum(squares[..., ::-1], axis=-1)[..., ::-1] - squares
        return np.asarray(np.arcsinh(value / np.sqrt(after))[..., self._below])


class Fixed(Unbounded):
    """A simplex or correlation factor of size 1, which can only be 1."""

    @property
    def free_shape(self) -> Shape:
        return (0,)

    def free_elements(self) -> Any:
        return np.arange(0)

    def constrain(self, free: Operand, lower: Operand, upper: Operand) -> Constrained:
        return broadcast(np.sum(free) + 1.0, self.shape), None

    def unconstrain(self, value: Array, lower: Array, upper: Array) -> Array:
        return np.empty((*shape_of(value)[: value.ndim - len(self.shape)], 0))


def transform_for(support: Support, shape: Shape, *, natural: bool) -> Transform:
    """The transform of an unknown with this support, in natural or unconstrained space."""
    if support.structure in {"simplex", "corr_cholesky"} and shape[-1] == 1:
        return Fixed(support, shape)
    if support.structure == "simplex":
        return (NaturalSimplex if natural else Simplex)(support, shape)
    if support.structure == "corr_cholesky":
        return (NaturalCorrelation if natural else Correlation)(support, shape)
    if natural:
        return Transform(support, shape)
    if support.structure == "ordered":
        return Ordered(support, shape)
    return (Bounded if support.has_lower or support.has_upper else Unbounded)(support, shape)


def tightened(support: Support, *, lower: Operand = None, upper: Operand = None) -> Support:
    """`support` with a further bound on either side."""
    if lower is not None:
        lower = np.maximum(support.lower, lower) if support.has_lower else lower
        support = dataclasses.replace(support, lower=lower)
    if upper is not None:
        upper = np.minimum(support.upper, upper) if support.has_upper else upper
        support = dataclasses.replace(support, upper=upper)
    return support
