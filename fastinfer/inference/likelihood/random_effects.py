"""Maximum likelihood and REML with the random effects integrated out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.errors import InferenceError, ModelError, ShapeError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.inference.latent.accuracy import assess
from fastinfer.inference.latent.fixed_effects import fixed_effects_of, require_identified
from fastinfer.inference.latent.marginal import Marginal
from fastinfer.inference.latent.prediction import Linearized
from fastinfer.inference.latent.split import Split, split_of
from fastinfer.inference.likelihood.estimates import ByName, DeltaMethod, Estimate
from fastinfer.inference.likelihood.fit import Fit
from fastinfer.inference.likelihood.maximum import Maximum
from fastinfer.inference.likelihood.profile import Profiles
from fastinfer.inference.likelihood.selection import Selection, select
from fastinfer.inference.likelihood.surface import Surface, with_jacobian
from fastinfer.inference.likelihood.variances import (
    higher_inside,
    settled_on_bounds,
    starts_from_data,
)
from fastinfer.inference.likelihood.verdict import judge
from fastinfer.inference.peak import Peak
from fastinfer.inference.results import Quantity, Table
from fastinfer.model import Model
from fastinfer.model.concavity import is_generalized_linear
from fastinfer.model.density import with_hessian
from fastinfer.model.nodes import leaves
from fastinfer.model.replacement import on_plates, rebound

_MOST_REMEMBERED = 16
_MOST_ESCAPES = 4
_DEAR_QUADRATURE = 5e5  # Rows times nodes.


def fit_random_effects(
    model: Model, *, nodes: int | None, reml: bool | Collection[str], fit: functools.partial[Fit]
) -> MixedFit:
    """Fit a model with latents, given the function that maximises a surface."""
    if not (model.observations or model.factors):
        raise ModelError("The model has no likelihood to maximise; add one with m.observe.")
    split = split_of(model, bayesian=False, fixed_effects=fixed_effects_of(model, reml))
    surface = MarginalSurface(Marginal(split, nodes))
    start = fit.keywords["values"]
    try:
        found = _first_fit(surface, fit, starts_from_data(surface) if start is None else start)
    except InferenceError:
        require_identified(split, surface.initial_point(), split.cold_start)
        raise
    peak, check = found.peak, found.check
    # Rounding can let a singular curvature be factored.
    require_identified(split, peak.point, surface.marginal.required_mode(peak.point).u)
    if not peak.converged:
        peak = _best_on_bounds(surface, peak, fit)
        check = judge(surface, Maximum(peak, searches=check.starts))
    root = DeltaMethod(surface, peak).root
    own = assess(surface.marginal, peak.point, root @ root.T)
    reasons = (*check.reasons, *own.reasons)
    check = Check(False if reasons else own.passed, reasons, {**check.figures, **own.figures})
    return MixedFit(surface, peak.point, peak, method=found.method, check=check)


def _first_fit(surface: MarginalSurface, fit: Callable[..., Fit], values: Any) -> Fit:
    """Where quadrature is dear, it starts from the maximum of Laplace's approximation."""
    marginal = surface.marginal
    if marginal.nodes != 1 and marginal.work(marginal.nodes or 11) > _DEAR_QUADRATURE:
        rough = fit(MarginalSurface(Marginal(marginal.split, nodes=1)), None, values=values)
        if rough.peak.converged:
            return fit(surface, rough.point)
    return fit(surface, None, values=values)


def _best_on_bounds(surface: Surface, peak: Peak, fit: Callable[..., Fit]) -> Peak:
    for _ in range(_MOST_ESCAPES):
        peak = settled_on_bounds(surface, peak)
        if (inside := higher_inside(surface, peak)) is None:
            return peak
        if (peak := fit(surface, inside).peak).converged:
            return peak
    return settled_on_bounds(surface, peak)


class MarginalSurface(Surface):
    """The marginal likelihood. Its resolved quantities are expressions of theta and the latents."""

    has_scores = False
    unimodal = False

    def __init__(self, marginal: Marginal) -> None:
        self.marginal, self.split = marginal, marginal.split
        super().__init__(self.split.density, self.split.parameters)
        self.restricted = bool(self.split.fixed_effects)
        self.label = "REML" if self.restricted else "Marginal maximum likelihood"
        # Such a model is concave given its variances, and all but never has two regular maxima.
        model = self.model
        self.unimodal = model.remembered(
            is_generalized_linear, lambda: is_generalized_linear(model)
        )
        self._extended: list[Marginal] = []
        self._linearized: dict[Expr, Linearized] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_linearized": {}, "_extended": []}

    def logp(self, x: Array) -> float:
        return self.marginal.logp(x)

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        return self.marginal.value_and_grad(x)

    def value_grad_hessian(self, x: Array) -> tuple[float, Array, Array]:
        return self.marginal.value_grad_hessian(x)

    def explain(self, x: Array) -> str:
        return self.marginal.explain(x)

    def expand(self, x: Array) -> Array:
        return self.values(self._coordinates, x)

    @functools.cached_property
    def _coordinates(self) -> Expr:
        return self.split.coordinates()

    @property
    def natural(self) -> Expr:
        return self.split.natural

    def resolve(self, quantity: str | Expr, model: Model | None = None) -> Expr:
        model = self.model if model is None else model
        own = model[quantity] if isinstance(quantity, str) else rebound(quantity, model)
        used = {str(leaf.name): leaf for leaf in leaves([own]) if leaf.varies}
        split = self.split
        if any(name not in split.unknowns for name in model.unknowns):
            raise ModelError("The model has gained unknowns since it was fitted; fit it again.")
        if resized := [n for n, leaf in used.items() if leaf.shape != split.unknowns[n].shape]:
            split = self._with_new_groups(model, resized)
        contents = {
            leaf: split.values[split.unknowns[name].variable] for name, leaf in used.items()
        }
        return expr.substitute([own], contents)[0]

    def _with_new_groups(self, model: Model, resized: list[str]) -> Split:
        """The fitted data on the plates of `model`, where a group that is new has no rows."""
        try:
            extended = on_plates(self.density.snapshot, model.plates)
        except ShapeError as error:
            raise ModelError(f"The fitted data do not fit the new groups: {error}") from None
        for name, unknown in self.split.unknowns.items():
            grew = extended[name].shape != unknown.shape
            if (grew and not unknown.latent) or (name in resized and not grew):
                raise ModelError(
                    f"The new data give {name!r} the shape {model[name].shape}, but it was fitted "
                    f"with shape {unknown.shape}. Only a latent along a plate can have new groups."
                )
        density = extended.compile(jacobian=False, priors=False)
        split = Split(density, self.split.fixed_effects, self.split.theta)
        self._extended = [*self._extended[-_MOST_REMEMBERED:], Marginal(split, nodes=1)]
        return split

    def _marginal_of(self, expression: Expr) -> Marginal | None:
        """The marginal whose latents an expression reads, if it reads any."""
        if expression is self.split.natural:
            return None
        candidates = (self.marginal, *reversed(self._extended))
        return next((each for each in candidates if each.split.reads(expression)), None)

    def linearize(self, expression: Expr, x: Array) -> tuple[Array, Array, Array]:
        """A quantity's elements, their Jacobian in theta, and their variances given theta."""
        marginal = self._marginal_of(expression)
        if marginal is None:
            value, jacobian = self._compiled(expression).derive(with_jacobian)(x)
            return value.reshape(-1), jacobian.reshape(value.size, self.dim), np.zeros(value.size)
        if expression not in self._linearized:
            if len(self._linearized) >= _MOST_REMEMBERED:
                self._linearized.clear()
            self._linearized[expression] = Linearized(marginal.split.joint, expression)
        values, direct, through, variances = self._linearized[expression].at(
            marginal.required_mode(x)
        )
        # By convention, REML's fixed effects have the errors that they have at known variances.
        if set(marginal.split.reads(expression)) <= set(self.split.fixed_effects):
            return values, direct, variances
        return values, direct + through, variances

    def values(self, expression: Expr, x: Array) -> Array:
        if self._marginal_of(expression) is None:
            return self._compiled(expression)(x)[0]
        try:
            return self.linearize(expression, x)[0].reshape(expression.shape)
        except InferenceError:
            return np.full(expression.shape, np.nan)

    def element(self, expression: Expr, index: int) -> Callable[[Array], Any]:
        return self._compiled(expression.reshape(-1)[index]).derive(with_hessian)

    def _compiled(self, expression: Expr) -> expr.Function:
        if expression is self.split.natural:
            return self.split.natural_function
        return self.split.joint.compile([self.split.theta], [expression])


class MixedFit(Fit):
    """A `Fit` of a model with random effects.

    `estimate` of a latent is its conditional mode. Its `se` includes the uncertainty of the
    parameters; `conditional` leaves that out.
    """

    surface: MarginalSurface

    def conditional(self, quantity: Quantity, data: Any = None) -> Estimate:
        """Return the mode and sd of latents, or of any quantity, given the data and the estimates.

        Examples
        --------
        >>> import fastinfer as fi
        >>> frame = {"y": [1.0, 3.0, 5.0, 7.0], "g": list("aabb")}
        >>> fit = fi.mle(fi.Model.from_formula("y ~ 1 + (1 | g)", frame))
        >>> np.round(fit.conditional("1|g"), 3)
        array([[-1.5  ,  1.5  ],
               [ 0.866,  0.866]])
        """
        chosen = select(
            self.surface, quantity, None if data is None else self.model.with_data(data)
        )
        values, _, variances = self.surface.linearize(chosen.expression, self.point)
        return Estimate(chosen.pick(values), chosen.pick(np.sqrt(variances)))

    @property
    def _estimated(self) -> tuple[str, ...]:
        split = self.surface.split
        return tuple(name for name, unknown in split.unknowns.items() if not unknown.latent)

    @property
    def names(self) -> list[str]:
        return [label for name in self._estimated for label in self.model.labels(name)]

    @property
    def cov(self) -> Array:
        """As for any fit. REML's fixed effects are taken as independent of the variances."""
        split, own = self.surface.split, super().cov
        if not split.fixed_effects:
            return own
        fixed = np.array(
            [n in split.fixed_effects for n in self._estimated for _ in self.model.labels(n)]
        )
        covariance = np.zeros((len(fixed), len(fixed)))
        covariance[np.ix_(~fixed, ~fixed)] = own
        effects = Linearized(split.joint, split.vector_of(split.fixed_effects))
        mode = self.surface.marginal.required_mode(self.point)
        covariance[np.ix_(fixed, fixed)] = effects.border_covariance(mode)
        return covariance

    def _profiles(self, chosen: Selection) -> Profiles:
        split = self.surface.split
        if set(split.reads(chosen.expression)) & set(split.fixed_effects):
            raise UnsupportedError(
                "REML integrates the fixed effects out, so they have no profile. Use "
                "wald_interval, or refit with reml=False."
            )
        return super()._profiles(chosen)

    @property
    def estimate(self) -> ByName:
        return ByName(self._estimated, self._estimate)

    @property
    def se(self) -> ByName:
        return ByName(self._estimated, lambda quantity: self.predict(quantity).se)

    @property
    def n_parameters(self) -> int:
        split = self.surface.split
        return self.surface.dim + sum(split.sources[name].size for name in split.fixed_effects)

    def summary(
        self,
        quantities: Quantity | Iterable[Quantity] | None = None,
        level: float = 0.95,
        *,
        intervals: str = "wald",
    ) -> Table:
        """Tabulate the parameters, and the derived quantities that no latent enters."""
        if quantities is None:
            latents = {self.model[name] for name in self.model.latent_names}
            derived = [
                n for n in self.model.derived_names if latents.isdisjoint(leaves([self.model[n]]))
            ]
            integrated_too = intervals == "wald"
            quantities = [
                *(self._estimated if integrated_too else self.surface.parameters),
                *derived,
            ]
        return super().summary(quantities, level, intervals=intervals)
