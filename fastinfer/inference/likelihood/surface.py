"""The function that a fit maximises, and the model's quantities as functions of its argument."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.arguments import Array, require_memory
from fastinfer.distributions.operands import current_value
from fastinfer.errors import ModelError
from fastinfer.expr import Expr
from fastinfer.inference.peak import has_costly_hessian
from fastinfer.model import Density, Model
from fastinfer.model.density import Graph, with_hessian
from fastinfer.model.nodes import leaves
from fastinfer.model.replacement import rebound

_MOST_REMEMBERED = 64


def with_jacobian(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Graph:
    """The rule that adds the Jacobian to a quantity."""
    return inputs, [outputs[0], expr.jacobian(outputs[0], inputs[0])]


class Surface:
    """A log likelihood or log posterior of the unconstrained coordinates of `parameters`.

    As it stands it is the density itself. A marginal likelihood is a subclass whose parameters
    leave out the latents: it overrides the three evaluations, `expand` and the quantities.

    Attributes
    ----------
    free : ndarray
        The positions of its coordinates in the density's vector.
    label : str
        What the fit is, for titles and warnings.
    restricted : bool
        Whether it is a REML criterion, which cannot compare different fixed effects.
    """

    restricted = False

    def __init__(self, density: Density, parameters: Iterable[str] | None = None) -> None:
        # The density refers to its model weakly, and would lose the names derived since.
        self.density, self._kept_alive = density, density.model
        self.parameters = tuple(density.slices if parameters is None else parameters)
        self.label = "Posterior mode" if density.priors else "Maximum likelihood"
        self.slices: dict[str, slice] = {}
        free: list[int] = []
        for name in self.parameters:
            span = density.slices[name]
            self.slices[name] = slice(len(free), len(free) + span.stop - span.start)
            free += range(span.start, span.stop)
        self.free, self.dim = np.array(free, dtype=np.intp), len(free)
        self._functions: dict[Expr, expr.Function] = {}
        self._natural_calls = 0

    @property
    def model(self) -> Model:
        """The model as it was fitted, even if terms have been added to it since."""
        return self.density.model

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_functions": {}}

    # The objective.

    def logp(self, x: Array) -> Any:
        return self.density.logp(x)

    def value_and_grad(self, x: Array) -> tuple[Any, Array]:
        return self.density.value_and_grad(x)

    def value_grad_hessian(self, x: Array) -> tuple[Any, Array, Array]:
        return self.density.value_grad_hessian(x)

    def initial_point(self) -> Array:
        return self.density.initial_point()[self.free]

    def explain(self, x: Array) -> str:
        """Say which terms are not finite at a point."""
        return self.density.explain(self.expand(x))

    def expand(self, x: Array) -> Array:
        """Return the density's whole vector at a point."""
        return x

    def constrain(self, whole: Array) -> dict[str, Array]:
        """Return each unknown at the density's whole vector, without compiling anything."""
        natural = self.density.natural
        with np.errstate(all="ignore"):
            values = expr.evaluate(list(natural.values()), {self.density.x: whole})
        return dict(zip(natural, values, strict=True))

    # What is known of it.

    @property
    def unimodal(self) -> bool:
        """Whether it is known to have a single maximum."""
        priors = self.density.priors and any(u.prior for u in self.model.unknowns.values())
        return not priors and self.density.unimodal

    @property
    def costly(self) -> bool:
        """Whether it pays to take BFGS steps between Hessians."""
        return self.dim == self.density.dim and has_costly_hessian(self.density)

    @property
    def has_scores(self) -> bool:
        """Whether it is a sum over rows whose gradients can be had."""
        return self.density.traced and self.dim == self.density.dim and bool(self.rows > 1)

    @functools.cached_property
    def rows(self) -> float:
        """The number of observations, counting weights; NaN if the model does not show it."""
        count = 0.0
        for node in self.model.observations.values():
            if node.conditioned and not any(part.varies for part in node.inputs()):
                continue  # A parameter that was fixed.
            size = math.prod(node.row_shape)
            count += size if node.weights is None else float(self._weights(node.name).sum())
        sizes = (math.prod(factor.shape) for factor in self.model.factors.values())
        return count or float(sum(size for size in sizes if size > 1)) or math.nan

    @functools.cached_property
    def transformed(self) -> NDArray[np.bool_]:
        """Which coordinates are logarithms or logits, and so have units of about 1."""
        probe = np.full(self.density.dim, -0.37)
        mask = np.ones(self.dim, dtype=bool)
        for name, value in self.constrain(probe).items():
            span = self.slices.get(name)
            if span is not None and np.size(value) == span.stop - span.start:
                mask[span] = np.ravel(value) != -0.37
        return mask

    @functools.cached_property
    def natural(self) -> Expr:
        """Every element of every parameter, in one vector."""
        parts = [self.density.natural[name].reshape(-1) for name in self.parameters]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]  # type: ignore[return-value]

    @functools.cached_property
    def names(self) -> list[str]:
        """A label for each element of `natural`."""
        return [label for name in self.parameters for label in self.model.labels(name)]

    # Quantities.

    def resolve(self, quantity: str | Expr, model: Model | None = None) -> Expr:
        """Return a quantity as an expression of the density's vector, on the data of `model`."""
        if model is None:
            return self.density.resolve(quantity)
        own = model[quantity] if isinstance(quantity, str) else rebound(quantity, model)
        used = {str(leaf.name) for leaf in leaves([own]) if leaf.varies}
        stand_ins = self.density.natural
        for name in sorted(used):
            if stand_ins[name].shape != model[name].shape:
                raise ModelError(
                    f"The new data give {name!r} the shape {model[name].shape}, but it was fitted "
                    f"with shape {stand_ins[name].shape}. To predict for groups that the fit has "
                    "not seen, declare their effects with m.latent."
                )
        return expr.substitute([own], {model[name]: stand_ins[name] for name in used})[0]

    def values(self, expression: Expr, x: Array) -> Array:
        """Evaluate a resolved quantity."""
        if self._is_one_off(expression):
            return self._evaluated([expression], x)[0]
        return self._compiled(expression)(self.expand(x))[0]

    def linearize(self, expression: Expr, x: Array) -> tuple[Array, Array, Array | float]:
        """Return a quantity's elements, their Jacobian, and their variances given `x`."""
        size = math.prod(expression.shape)
        require_memory(f"The errors of {size:,} values", 24.0 * size * self.density.dim)
        if self._is_one_off(expression):
            value, jacobian = self._evaluated([expression, self._natural_jacobian], x)
        else:
            value, jacobian = self._compiled(expression).derive(with_jacobian)(self.expand(x))
        jacobian = jacobian.reshape(size, self.density.dim)
        whole = self.dim == self.density.dim
        return value.reshape(size), jacobian if whole else jacobian[:, self.free], 0.0

    def element(
        self, expression: Expr, index: int
    ) -> Callable[[Array], tuple[float, Array, Array]]:
        """Return a function for the value, gradient and Hessian of one element of a quantity."""
        function = self.density.compile([expression.reshape(-1)[index]]).derive(with_hessian)
        rest = self.density.initial_point()

        def derivatives(x: Array) -> tuple[float, Array, Array]:
            rest[self.free] = x
            value, gradient, hessian = function(rest)
            return float(value), gradient[self.free], hessian[np.ix_(self.free, self.free)]

        return derivatives

    def scores(self, x: Array) -> Iterable[tuple[str, Array, Array | float]]:
        """Yield each term's name, the gradient of each of its rows, and their weights."""
        for name, rows in self.density.pointwise.items():
            if rows.varies:
                node = self.model.observations.get(name)
                weights = 1.0 if node is None or node.weights is None else self._weights(name)
                yield name, self.linearize(rows, x)[1], weights

    def _is_one_off(self, expression: Expr) -> bool:
        """Whether to do without compiling, which takes as long as a dozen small evaluations."""
        self._natural_calls += expression is self.natural
        return expression is self.natural and self._natural_calls < 8

    @functools.cached_property
    def _natural_jacobian(self) -> Expr:
        return expr.jacobian(self.natural, self.density.x)

    def _evaluated(self, expressions: list[Expr], x: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return list(expr.evaluate(expressions, {self.density.x: self.expand(x)}))

    def _weights(self, name: str) -> Array:
        node = self.model.observations[name]
        return np.broadcast_to(current_value(node.weights), node.row_shape).ravel()

    def _compiled(self, expression: Expr) -> expr.Function:
        if expression not in self._functions:
            if len(self._functions) >= _MOST_REMEMBERED:
                self._functions.clear()
            self._functions[expression] = self.density.compile([expression])
        return self._functions[expression]
