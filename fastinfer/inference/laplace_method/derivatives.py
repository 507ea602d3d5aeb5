"""The derivatives beyond the Hessian that the expansions need, of a density and of a quantity."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.errors import LimitError
from fastinfer.expr import Expr

if TYPE_CHECKING:
    from fastinfer.model import Density

#: The third derivatives of this many unknowns take 216 MB, and 600 Hessians to find.
MOST_FOR_HIGHER_ORDER = 300
# In posterior sds. A callable's Hessian is itself a difference, so a short step would be all noise.
_CALLABLE_STEP = 0.1
_KINKED_OPERATIONS = frozenset(
    {"absolute", "sign", "floor", "ceil", "rint", "maximum", "minimum", "max"}
    | {"less", "less_equal", "equal", "not_equal", "argsort", "fmod"}
)

Graph = tuple[list[Expr], list[Expr]]


@dataclass(frozen=True)
class HigherDerivatives:
    """Derivatives of the log density l at a mode, in coordinates in which its Hessian is -I."""

    third: Array  #: l_ijk
    fourth: Array  #: l_ijkk, summed over k

    @cached_property
    def skew(self) -> Array:
        """l_ijj, summed over j: twice the distance from the mode to the mean."""
        return np.asarray(np.einsum("ijj->i", self.third))

    def integral_correction(self) -> float:
        """Return c, where the second-order integral is the first-order one times 1 + c."""
        cubic = self.skew @ self.skew / 8 + np.vdot(self.third, self.third) / 12
        return float(np.trace(self.fourth) / 8 + cubic)


def require_higher_order(dim: int, request: str) -> None:
    """Refuse a request that needs the third derivatives of too many unknowns."""
    if dim > MOST_FOR_HIGHER_ORDER:
        raise LimitError(
            f"{request} takes at most {MOST_FOR_HIGHER_ORDER} unknowns, and this model has {dim}. "
            "Declare its random effects with m.latent, or use fi.sample or fi.variational."
        )


def higher_derivatives(density: Density, point: Array, factor: Array) -> HigherDerivatives:
    """Differentiate the Hessian twice along each column of `factor`, a root of the covariance."""
    dim = len(point)
    third, fourth = np.empty((dim, dim, dim)), np.zeros((dim, dim))
    for index, direction in enumerate(np.ascontiguousarray(factor.T)):
        first, second = _hessian_changes(density, point, direction)
        third[index] = factor.T @ first @ factor
        fourth += second
    return HigherDerivatives(third, factor.T @ fourth @ factor)


def _hessian_changes(density: Density, point: Array, direction: Array) -> tuple[Array, ...]:
    if density.traced:
        return tuple(density.function.derive(_hessian_changes_rule)(point, direction))
    step = _CALLABLE_STEP
    behind, here, ahead = (density.hessian(point + t * direction) for t in (-step, 0, step))
    return (ahead - behind) / (2 * step), (ahead - 2 * here + behind) / step**2


def derivatives_along(density: Density, point: Array, direction: Array, order: int) -> Array:
    """Return the derivatives of the log density along a line, from the first to `order`."""
    return np.array(density.function.derive(_line_rule, order)(point, direction))


class Smooth:
    """A quantity g(x), flattened, whose derivatives are compiled when first asked for."""

    def __init__(self, density: Density, expression: Expr) -> None:
        self.size = math.prod(expression.shape)
        self._density, self._flat = density, expression.reshape(-1)

    @cached_property
    def has_kinks(self) -> bool:
        """Whether g has a corner or a jump, of which derivatives at a mode know nothing."""
        moving = {self._density.x}
        for node in expr.walk([self._flat]):
            # The maximum that softmax subtracts cancels, and says so by stopping its gradient.
            if node.op.name != "stop_gradient" and not moving.isdisjoint(node.args):
                moving.add(node)
        return any(node.op.name in _KINKED_OPERATIONS for node in moving)

    @cached_property
    def is_affine(self) -> bool:
        """Whether the second derivatives of g are zero everywhere."""
        return not (self.has_kinks or expr.jacobian(self._flat, self._density.x).varies)

    @cached_property
    def _function(self) -> expr.Function:
        return self._density.compile([self._flat])

    def at(self, points: Array) -> Array:
        """Return g at each of many points, with shape (count, size)."""
        return self._function.map(np.ascontiguousarray(points), threads=1)[0]

    def linearised(self, point: Array) -> tuple[Array, ...]:
        """Return g and its Jacobian."""
        return tuple(self._function.derive(_linearised_rule)(point))

    def element(self, point: Array, index: int) -> tuple[float, Array, Array]:
        """Return one element of g, its gradient and its Hessian."""
        if self.is_affine:
            offset, slopes = self._affine_form
            return offset[index] + slopes[index] @ point, slopes[index], np.zeros(())
        choice = np.zeros(self.size)
        choice[index] = 1
        values, gradient, hessian = self._function.derive(_combination_rule)(point, choice)
        return values[index], gradient, hessian

    def jacobian_changes(self, point: Array, direction: Array) -> tuple[Array, ...]:
        """Return the first and second derivatives of the Jacobian along a line."""
        return tuple(self._function.derive(_jacobian_changes_rule)(point, direction))

    @cached_property
    def _affine_form(self) -> tuple[Array, ...]:
        return self.linearised(np.zeros(self._density.dim))


def _changes(output: Expr, x: Expr, count: int) -> Graph:
    """Return the graph of the first `count` derivatives of `output` along a direction."""
    direction = expr.variable("direction", x.shape)
    seed, changes = direction[:, np.newaxis], [output]
    for _ in range(count):
        changes.append(expr.jacobian(changes[-1], x, seed=seed)[..., 0])
    return [x, direction], changes[1:]


def _hessian_changes_rule(inputs: list[Expr], outputs: list[Expr]) -> Graph:
    return _changes(expr.hessian(outputs[0], inputs[0]), inputs[0], 2)


def _jacobian_changes_rule(inputs: list[Expr], outputs: list[Expr]) -> Graph:
    return _changes(expr.jacobian(outputs[0], inputs[0]), inputs[0], 2)


def _line_rule(inputs: list[Expr], outputs: list[Expr], order: int) -> Graph:
    return _changes(outputs[0], inputs[0], order)


def _linearised_rule(inputs: list[Expr], outputs: list[Expr]) -> Graph:
    return list(inputs), [outputs[0], expr.jacobian(outputs[0], inputs[0])]


def _combination_rule(inputs: list[Expr], outputs: list[Expr]) -> Graph:
    (x,), (values,) = inputs, outputs
    weights = expr.variable("weights", values.shape)
    total = np.sum(weights * values)
    return [x, weights], [values, *expr.gradient(total, [x]), expr.hessian(total, x)]
