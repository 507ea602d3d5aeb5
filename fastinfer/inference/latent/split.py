"""A model's unknowns split into the parameters that remain and the latents to integrate out."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.distributions.operands import broadcast
from fastinfer.errors import ModelError
from fastinfer.expr import Expr
from fastinfer.expr.ops.elementwise import where
from fastinfer.inference.latent.joint import Joint
from fastinfer.model import Density, Model, Unknown
from fastinfer.model.nodes import leaves

# Standardising a latent whose mean is another makes its rows read both, so chains stay as written.
_DEEPEST_STANDARDIZED = 3


class Split:
    """A density in terms of `theta` and of one vector for each unknown that is integrated out.

    A latent of a location-scale family is held as (value - loc) / scale. Laplace's method gives
    the same answer either way, but this form stays well conditioned as a variance goes to 0.

    Parameters
    ----------
    density : Density
        In unconstrained space.
    fixed_effects : tuple of str
        Parameters to integrate out too, for REML.
    theta : Expr, optional
        The vector of another split with the same parameters.
    """

    def __init__(
        self, density: Density, fixed_effects: tuple[str, ...] = (), theta: Expr | None = None
    ) -> None:
        self.density, self.fixed_effects = density, fixed_effects
        self.unknowns = density.layout.unknowns
        self.parameters = tuple(
            name for name, u in self.unknowns.items() if not u.latent and name not in fixed_effects
        )
        spans = [density.slices[name] for name in self.parameters]
        self.free = np.array([i for span in spans for i in range(span.start, span.stop)], np.intp)
        self.theta = expr.variable("(parameters)", self.free.shape) if theta is None else theta
        self.sources: dict[str, Expr] = {}
        self.values: dict[Expr, Expr] = {}
        self._jacobians: list[Expr] = []
        self._standard_rows: dict[str, Expr] = {}
        self._standardizes = _depth(self.unknowns.values()) <= _DEEPEST_STANDARDIZED
        start = 0
        for name, unknown in self.unknowns.items():
            size = density.slices[name].stop - density.slices[name].start
            if name in self.parameters:
                self._place(unknown, self.theta, slice(start, start := start + size))
            else:
                source = self.sources[name] = expr.variable(f"({name})", (size,))
                self._place(unknown, source, slice(0, size))

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in {"joint", "natural_function"}
        }

    def _place(self, unknown: Unknown, vector: Expr, span: slice) -> None:
        layout = self.density.layout
        untouched = layout.transforms[unknown.name].support is unknown.support
        if unknown.latent and self._standardizes and untouched:
            inputs = unknown.inputs()
            own = dict(zip(inputs, expr.substitute(inputs, self.values), strict=True))
            if parts := unknown.distribution.replaced(own).standardized():
                (standard, restore), held = parts, vector.reshape(unknown.shape)
                self.values[unknown.variable] = restore(held)
                self._standard_rows[unknown.name] = standard.log_density(held)
                return
        value, jacobian = layout.constrained(unknown.name, vector, span, self.values)
        if vector is self.theta and self.reads(value):
            raise ModelError(
                f"{unknown.title}: its bounds depend on a latent, so the latents cannot be "
                "integrated out. Declare it with m.latent too, or use fi.sample."
            )
        self.values[unknown.variable] = value
        if jacobian is not None and (unknown.latent or self.density.jacobian):
            self._jacobians.append(jacobian)

    def reads(self, expression: Expr) -> list[str]:
        """The names of the integrated unknowns on which an expression depends."""
        met = set(expr.walk([expression]))
        return [name for name, source in self.sources.items() if source in met]

    def _arrays(self) -> Iterator[Expr]:
        """Arrays that add up to the log density. Rows stay apart, and so do the tests on them."""
        for term in self.density.written_terms():
            rows = self._standard_rows.get(term.node.name, term.rows)
            yield rows
            yield from (where(test, 0.0, -np.inf) for _, test in term.guards)

    @functools.cached_property
    def joint(self) -> Joint:
        """The compiled joint density."""
        terms = [*expr.substitute(list(self._arrays()), self.values), *self._jacobians]
        dense = {self.sources[name] for name in self.fixed_effects}
        plans = self.density.snapshot.plans
        return Joint(self.theta, list(self.sources.values()), dense, terms, plans)

    @functools.cached_property
    def natural(self) -> Expr:
        """Every element of every parameter, in one vector."""
        return self.vector_of(self.parameters)

    def vector_of(self, names: tuple[str, ...]) -> Expr:
        """Every element of these unknowns, in one vector."""
        parts = [self.values[self.unknowns[name].variable].reshape(-1) for name in names]
        return expr.as_expr(np.concatenate([np.empty(0), *parts]))

    @functools.cached_property
    def natural_function(self) -> expr.Function:
        """`natural`, compiled."""
        return self.joint.compile([self.theta], [self.natural])

    @functools.cached_property
    def cold_start(self) -> Array:
        """Latents from which to look for their mode."""
        start, u = self.density.initial_point(), np.zeros(self.joint.size)
        for name, source in self.sources.items():
            if name not in self._standard_rows:
                u[self.joint.places[source]] = start[self.density.slices[name]]
        return u

    def coordinates(self) -> Expr:
        """The density's own vector, as an expression of `theta` and the sources."""
        parts, start = [], 0
        for name, unknown in self.unknowns.items():
            if name in self._standard_rows:
                value = broadcast(self.values[unknown.variable], unknown.shape).reshape(-1)
                parts.append(np.log(value) if unknown.support.has_lower else value)
            elif name in self.sources:
                parts.append(self.sources[name])
            else:
                span = self.density.slices[name]
                parts.append(self.theta[start : (start := start + span.stop - span.start)])
        return expr.as_expr(np.concatenate(parts))


def split_of(model: Model, *, bayesian: bool, fixed_effects: tuple[str, ...] = ()) -> Split:
    """The split of a model's posterior or likelihood, which the model remembers."""
    density = model.compile(jacobian=bayesian, priors=bayesian)
    return model.remembered((Split, bayesian, fixed_effects), lambda: Split(density, fixed_effects))


def _depth(unknowns: Collection[Unknown]) -> int:
    """The length of the longest chain of latents in which each depends on the one before."""
    depths: dict[Expr, int] = {}
    for unknown in unknowns:
        if unknown.latent:
            parents = (depths.get(leaf, 0) for leaf in leaves(unknown.inputs()))
            depths[unknown.variable] = 1 + max(parents, default=0)
    return max(depths.values(), default=0)
