"""A model's log density as a function of one flat vector: what every method works on."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array, float_array
from fastinfer.errors import InputTypeError, ModelError, ShapeError
from fastinfer.expr import Expr
from fastinfer.model import concavity, diagnosis
from fastinfer.model.layout import Layout
from fastinfer.model.nodes import Factor, Observation, Unknown
from fastinfer.model.ranges import Ranges
from fastinfer.model.replacement import rebound
from fastinfer.model.terms import Term, likelihood_term, prior_term
from fastinfer.model.validation import blaming, check

if TYPE_CHECKING:
    from fastinfer._kernels.functions import BatchFunction, PointFunction
    from fastinfer.model.model import Model

Graph = tuple[Sequence[Expr], Sequence[Expr]]
_MOST_REMEMBERED_QUANTITIES = 256


def with_hessian(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Graph:
    """The rule that adds the gradient and the Hessian to a log density."""
    value, gradient = expr.with_gradient(inputs, outputs)[1]
    return inputs, [value, gradient, expr.jacobian(gradient, inputs[0])]


class Density:
    """The log density of a model on a flat vector. `Model.compile` makes it.

    Attributes
    ----------
    dim : int
        The length of the vector.
    slices : dict
        The coordinates of each unknown.
    x : Expr
        The vector as an expression, of which `log_density` and `natural` are functions.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Exponential(1))
    >>> density = m.compile()
    >>> density.value_and_grad([np.log(2)])[1]
    array([-1.])
    >>> float(density.constrain([0.0])["rate"])
    1.0
    """

    traced = True
    has_gradient = True

    def __init__(self, model: Model, *, space: str, jacobian: bool, priors: bool) -> None:
        self.space, self.jacobian, self.priors = space, jacobian, priors
        # The model remembers its densities, so a strong link back would keep both from being freed.
        self._live: weakref.ref[Model] | None = weakref.ref(model)
        self.snapshot = copy.copy(model)
        unknowns = model.unknowns
        _require_continuous(unknowns, priors=priors)
        self.layout = Layout(unknowns, [*model.observations.values()], natural=space == "natural")
        self.dim, self.x, self.slices = self.layout.dim, self.layout.x, self.layout.slices
        self._quantities: dict[Any, tuple[Any, expr.Function]] = {}

    @property
    def model(self) -> Model:
        """The model that it was compiled from; a copy as it then was, if that has gained terms."""
        live = None if self._live is None else self._live()
        return self.snapshot if live is None else live

    def detach(self, model: Model) -> None:
        """From now on belong to this copy of the model, which is about to change."""
        self._live, self.snapshot = None, model

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if not isinstance(v, expr.Function)}
        return state | {"_live": None, "snapshot": self.model, "_quantities": {}}

    def __repr__(self) -> str:
        return f"<Density of {', '.join(self.slices)}: {self.dim} {self.space} coordinates>"

    # Coordinates.

    @functools.cached_property
    def names(self) -> list[str]:
        """A label for each coordinate."""
        return self.layout.names()

    @functools.cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The fixed lower and upper bounds of the coordinates; infinite if unconstrained."""
        return self.layout.box()

    @functools.cached_property
    def natural(self) -> dict[str, Expr]:
        """Each unknown as an expression of `x`."""
        return {name: self.layout.values[u.variable] for name, u in self.layout.unknowns.items()}

    @functools.cached_property
    def _start(self) -> Array:
        return self.layout.initial_point()

    def initial_point(self) -> Array:
        """The coordinates of each unknown's `init`, or else of a typical value of its prior."""
        return self._start.copy()

    def constrain(self, x: Any) -> dict[str, Any]:
        """The value of each unknown at a point, or at each of a batch (..., dim)."""
        values = self._at(self._constraining, x)
        return {name: value[()] for name, value in zip(self.slices, values, strict=True)}

    def unconstrain(self, values: Mapping[str, Any]) -> Array:
        """The point at which the unknowns have these values."""
        return self.layout.unconstrain(values)

    # The density as expressions of x.

    @functools.cached_property
    def terms(self) -> dict[str, Term]:
        """The part of the log density that each unknown, observation and factor gives."""
        written = list(self.written_terms())
        parts = [part for term in written for part in term.expressions()]
        new = dict(zip(parts, expr.substitute(parts, self.layout.values), strict=True))
        return {term.node.name: term.replaced(new) for term in written}

    def written_terms(self) -> Iterable[Term]:
        """The terms as expressions of the unknowns themselves."""
        ranges, natural = Ranges(self.layout.unknowns), self.space == "natural"
        for node in self.snapshot.nodes.values():
            with blaming(node.title), np.errstate(all="ignore"):
                if node.name in self.snapshot.unchecked:
                    check(node, set())
                if isinstance(node, Unknown):
                    term = prior_term(
                        node, ranges, counted=self.priors or node.latent, natural=natural
                    )
                elif isinstance(node, Observation | Factor):
                    bounded = node.name in self.layout.bounded_terms
                    term = likelihood_term(node, ranges, bounded=bounded)
                else:
                    continue
            yield term

    @functools.cached_property
    def pointwise(self) -> dict[str, Expr]:
        """The log likelihood of each row, for each observation and factor."""
        return {n: t.pointwise() for n, t in self.terms.items() if not isinstance(t.node, Unknown)}

    @functools.cached_property
    def log_likelihood(self) -> Expr:
        """The sum over observations and factors."""
        return _sum(t.total() for t in self.terms.values() if not isinstance(t.node, Unknown))

    @functools.cached_property
    def log_prior(self) -> Expr:
        """The sum over the priors that count."""
        terms = (t for t in self.terms.values() if isinstance(t.node, Unknown))
        return _sum(term.total() for term in terms if term.guards or self._counts(term.node))

    def _counts(self, node: Any) -> bool:
        return node.prior is not None and (self.priors or node.latent)

    @functools.cached_property
    def log_jacobian(self) -> Expr:
        """The log of the change of volume from `x` to the unknowns, whether or not it counts."""
        return _sum(np.sum(part) for part in self.layout.jacobians)

    @functools.cached_property
    def log_density(self) -> Expr:
        """What `logp` computes."""
        total = self.log_likelihood + self.log_prior
        return total + self.log_jacobian if self.jacobian else total

    @functools.cached_property
    def unimodal(self) -> bool:
        """Whether the density is known to have no local maximum but the global one."""
        return concavity.is_unimodal(self.snapshot, priors=self.priors)

    def resolve(self, quantity: str | Expr) -> Expr:
        """A name, or an expression of the unknowns, as an expression of `x`."""
        if isinstance(quantity, str):
            if quantity in self.natural:
                return self.natural[quantity]
            quantity = self.model[quantity]
        if not isinstance(quantity, Expr):
            raise InputTypeError(
                f"A quantity is a name or an expression of the unknowns, not {quantity!r}."
            )
        own = rebound(quantity, self.snapshot, keep=self.x)
        return expr.substitute([own], self.layout.values)[0]

    # Compiled functions.

    def compile(self, outputs: Sequence[Expr], extra_inputs: Sequence[Expr] = ()) -> expr.Function:
        """A function of `x`, and of any other variables, that shares the model's compiled work."""
        return expr.Function([self.x, *extra_inputs], list(outputs), cache=self.snapshot.plans)

    @functools.cached_property
    def function(self) -> expr.Function:
        """The compiled `log_density`."""
        return self.compile([self.log_density])

    @functools.cached_property
    def _with_gradient(self) -> expr.Function:
        return self.function.derive(expr.with_gradient)

    @functools.cached_property
    def _with_hessian(self) -> expr.Function:
        return self.function.derive(with_hessian)

    @functools.cached_property
    def _constraining(self) -> expr.Function:
        return self.compile(list(self.natural.values()))

    def logp(self, x: Any, *, threads: int | None = None) -> Any:
        """The log density at a point, or at each of a batch (..., dim); -inf where undefined."""
        return _defined(self._at(self.function, x, threads)[0])

    def value_and_grad(self, x: Any, *, threads: int | None = None) -> tuple[Any, Array]:
        """The log density and its gradient, at a point or at each of a batch."""
        value, gradient = self._at(self._with_gradient, x, threads)
        return _defined(value), gradient

    def value_grad_hessian(self, x: Any, *, threads: int | None = None) -> tuple[Any, Array, Array]:
        """The log density with its first and second derivatives."""
        value, gradient, hessian = self._at(self._with_hessian, x, threads)
        return _defined(value), gradient, hessian

    def hessian(self, x: Any, *, threads: int | None = None) -> Array:
        """The matrix of second derivatives of the log density."""
        return self.value_grad_hessian(x, threads=threads)[2]

    def values(self, quantity: str | Expr, points: Any, threads: int | None = None) -> Array:
        """A quantity at a point, or at each of a batch (..., dim)."""
        key = quantity if isinstance(quantity, str) else id(quantity)
        if key not in self._quantities:
            if len(self._quantities) >= _MOST_REMEMBERED_QUANTITIES:
                self._quantities.clear()
            self._quantities[key] = quantity, self.compile([self.resolve(quantity)])
        return self._at(self._quantities[key][1], points, threads)[0]

    def point_function(self) -> PointFunction:
        """A handle on the value and gradient for C loops, with a workspace of its own."""
        return self._with_gradient.point_function()

    def batch_function(self, quantities: Sequence[str | Expr] = ()) -> BatchFunction:
        """A handle on batches of points: row 0 is the log density, then come the quantities."""
        if not len(quantities):
            return self.function.batch_function()
        return self.compile([self.log_density, *map(self.resolve, quantities)]).batch_function()

    def low_level(self) -> Any:
        """A `scipy.LowLevelCallable` of the value and gradient; make one for each thread.

        Its signature is ``int f(const double *x, double *logp, double *grad, void *workspace)``.
        """
        return self.point_function().low_level()

    def explain(self, x: Any) -> str:
        """In words, which terms or gradients are not finite at a point."""
        return diagnosis.explain(self, self._points(x))

    def _points(self, x: Any) -> Array:
        points = x if type(x) is np.ndarray and x.dtype == np.float64 else float_array("x", x)
        if points.shape[-1:] != (self.dim,):
            if points.ndim or self.dim != 1:
                raise ShapeError(
                    f"x must have shape ({self.dim},), or (count, {self.dim}) for a batch of "
                    f"points, not {points.shape}."
                )
            return points.reshape(1)
        return points

    def _at(self, function: expr.Function, x: Any, threads: int | None = None) -> Sequence[Array]:
        points = self._points(x)
        if points.ndim == 1:
            return function(points)
        results = function.map(points.reshape(-1, self.dim), threads=threads)
        return [result.reshape(points.shape[:-1] + result.shape[1:]) for result in results]


def _defined(value: Array) -> Any:
    if value.ndim:
        return np.where(np.isnan(value), -np.inf, value)
    number = float(value)
    return number if number == number else -np.inf


def _sum(parts: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda total, part: total + part, parts, expr.as_expr(0.0))


def _require_continuous(unknowns: dict[str, Unknown], *, priors: bool) -> None:
    if not unknowns:
        raise ModelError("The model has no unknowns to infer; declare one with m.param.")
    for unknown in unknowns.values():
        if unknown.support.discrete:
            raise ModelError(
                f"{unknown.title} is discrete, which only fi.simulate and m.condition can take. "
                "Sum it out with dist.Mixture, or use fastinfer.bayesnet for a discrete network."
            )
        if not priors and not unknown.latent and unknown.hierarchical:
            raise ModelError(
                f"{unknown.title}: its prior depends on another unknown, but a likelihood ignores "
                "priors. Declare it with m.latent to integrate it out as a random effect."
            )
