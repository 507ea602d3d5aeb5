"""The flat vector of a density: which coordinates hold which unknown, and where to start."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import float_array
from fastinfer.distributions import Distribution, Support
from fastinfer.distributions.operands import (
    Array,
    Operand,
    current_value,
    first_failure,
    fits_within,
    varies,
)
from fastinfer.errors import InputError, ModelError, ShapeError
from fastinfer.expr import Expr
from fastinfer.model.nodes import Observation, Unknown
from fastinfer.model.plates import element_labels
from fastinfer.model.transforms import Transform, tightened, transform_for
from fastinfer.model.unknowns import settled_part


class Layout:
    """The unknowns of a model, one after another in one vector `x`."""

    def __init__(
        self, unknowns: dict[str, Unknown], observations: list[Observation], *, natural: bool
    ) -> None:
        self.unknowns = unknowns
        supports, self.bounded_terms = _supports_given_data(unknowns, observations)
        self.support_ends = set(supports)
        self.transforms: dict[str, Transform] = {
            name: transform_for(supports.get(name, unknown.support), unknown.shape, natural=natural)
            for name, unknown in unknowns.items()
        }
        self.slices: dict[str, slice] = {}
        self.dim = 0
        for name, transform in self.transforms.items():
            start, self.dim = self.dim, self.dim + math.prod(transform.free_shape)
            self.slices[name] = slice(start, self.dim)
        self.x = expr.variable("(coordinates)", (self.dim,))
        self.values: dict[Expr, Expr] = {}
        self.jacobians: list[Expr] = []
        for name, unknown in unknowns.items():
            value, jacobian = self.constrained(name, self.x, self.slices[name], self.values)
            self.values[unknown.variable] = value
            self.jacobians += [] if jacobian is None else [jacobian]

    def constrained(
        self, name: str, vector: Expr, span: slice, earlier: Mapping[Expr, Expr]
    ) -> tuple[Expr, Expr | None]:
        """An unknown's value from part of a vector, and the parts of its log Jacobian."""
        transform = self.transforms[name]
        shape = transform.free_shape
        free = vector[span].reshape(shape) if shape else vector[span.start]
        lower, upper = (
            expr.substitute([bound], earlier)[0] if varies(bound) else bound
            for bound in (transform.support.lower, transform.support.upper)
        )
        return transform.constrain(free, lower, upper)

    def names(self) -> list[str]:
        """A label for each coordinate."""
        names = []
        for name, unknown in self.unknowns.items():
            labels = element_labels(name, unknown.shape, unknown.plates)
            names += [labels[place] for place in self.transforms[name].free_elements()]
        return names

    def box(self) -> tuple[Array, Array]:
        """The fixed lower and upper bounds of the coordinates."""
        lower, upper = np.empty(self.dim), np.empty(self.dim)
        for name, transform in self.transforms.items():
            for side, bound in zip((lower, upper), transform.box(), strict=True):
                side[self.slices[name]] = np.broadcast_to(bound, transform.free_shape).ravel()
        return lower, upper

    def whole_values(self, values: Mapping[str, Any]) -> dict[Expr, Array]:
        """A value for each unknown, as an array of its full shape."""
        if missing := [name for name in self.unknowns if name not in values]:
            raise InputError(f"unconstrain needs a value for {', '.join(map(repr, missing))}.")
        return {u.variable: _whole(u, values[name]) for name, u in self.unknowns.items()}

    def unconstrain(self, values: Mapping[str, Any]) -> Array:
        """The coordinates of a value for each unknown."""
        given, point = self.whole_values(values), np.empty(self.dim)
        for name, unknown in self.unknowns.items():
            value, support = given[unknown.variable], self._support_at(name, given)
            if not np.all(inside := support.contains(value, edges=True)):
                raise InputError(f"{name} takes {support}, but got {first_failure(inside, value)}.")
            point[self.slices[name]] = self._coordinates(name, value, support).ravel()
        return point

    def _support_at(self, name: str, given: Mapping[Expr, Array]) -> Support:
        support = self.transforms[name].support
        lower, upper = _evaluated(support.lower, given), _evaluated(support.upper, given)
        return Support(lower, upper, support.closed, structure=support.structure)

    def _coordinates(self, name: str, value: Array, support: Support) -> Array:
        with np.errstate(all="ignore"):
            return self.transforms[name].unconstrain(value, support.lower, support.upper)

    def starting_values(self) -> dict[Expr, Array]:
        """For each unknown its `init`, else a typical value of its prior, else one in its range."""
        chosen: dict[Expr, Array] = {}
        for name, unknown in self.unknowns.items():
            support = self._support_at(name, chosen)
            wish = unknown.init if unknown.init is not None else unknown.distribution.typical()
            wish = _evaluated(np.nan if wish is None else wish, chosen)
            chosen[unknown.variable] = _moved_inside(wish, support, unknown.shape)
        return chosen

    def initial_point(self) -> Array:
        """The coordinates of `starting_values`."""
        chosen, point = self.starting_values(), np.empty(self.dim)
        for name, unknown in self.unknowns.items():
            support = self._support_at(name, chosen)
            point[self.slices[name]] = self._coordinates(
                name, chosen[unknown.variable], support
            ).ravel()
        return point


def _moved_inside(wish: Array, support: Support, shape: tuple[int, ...]) -> Array:
    """`wish`, with the coordinates that it has no finite value for set to 0."""
    wish = (
        np.broadcast_to(wish, shape) if fits_within(wish.shape, shape) else np.full(shape, np.nan)
    )
    transform = transform_for(support, shape, natural=False)
    with np.errstate(all="ignore"):
        free = transform.unconstrain(wish, support.lower, support.upper)
        finite = np.isfinite(free)
        if finite.all() and free.size:
            return wish
        free = np.where(finite, free, 0.0)
        return current_value(transform.constrain(free, support.lower, support.upper)[0])


def _evaluated(value: Operand, given: Mapping[Expr, Array]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(
            expr.evaluate([value], given)[0] if varies(value) else current_value(value)
        )


def _whole(unknown: Unknown, value: Any) -> Array:
    array = float_array(unknown.name, value)
    if not fits_within(array.shape, unknown.shape):
        raise ShapeError(f"{unknown.name} has shape {unknown.shape}, but got {array.shape}.")
    return np.broadcast_to(array, unknown.shape)


def _supports_given_data(
    unknowns: dict[str, Unknown], observations: list[Observation]
) -> tuple[dict[str, Support], set[str]]:
    """The support of each unknown that bounds some values' support, cut by them; and those terms.

    With y ~ Uniform(0, theta), theta lies above every y: a bound, not a wall to run into.
    """
    supports: dict[str, Support] = {}
    bounded_terms = set()
    for node in observations:
        support = node.distribution.support
        if not (varies(support.lower) or varies(support.upper)):
            continue
        sides = [(support.lower, "upper"), (support.upper, "lower")]
        moving = [(bound, side) for bound, side in sides if varies(bound)]
        direct = [
            entry for entry in moving if entry[0].op.name == "variable" and not entry[0].shape
        ]
        for bound, side in direct:
            so_far = supports.get(bound.name, unknowns[bound.name].support)
            supports[bound.name] = tightened(so_far, **{side: _extreme(node, side)})
            _require_room(node, bound.name, supports[bound.name])
        plain = type(node.distribution).contains is Distribution.contains
        if len(direct) == len(moving) and plain:
            bounded_terms.add(node.name)
    return supports, bounded_terms


def _extreme(node: Observation, side: str) -> Operand:
    """The `side` bound on an end of the support, from the rows that must lie within that end."""
    upper = side == "upper"
    values: Operand = node.values
    free = np.inf if upper else -np.inf
    if (beyond := node.right_censored if upper else node.left_censored) is not None:
        values = np.where(beyond != 0, free, values)
    if node.weights is not None:
        values = np.where(node.weights > 0, values, free)
    return np.min(values) if upper else np.max(values)


def _require_room(node: Observation, name: str, support: Support) -> None:
    known = settled_part(support)
    if not known.lower < known.upper:
        raise ModelError(
            f"{node.title}: no value of {name!r} within its bounds allows all the observed values."
        )
