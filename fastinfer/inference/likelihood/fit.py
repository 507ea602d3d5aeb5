"""The result of a maximisation: estimates, their errors, and what follows from them."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from fastinfer.arguments import Array, positive_number, whole_number
from fastinfer.check import Check
from fastinfer.errors import (
    InferenceError,
    InputError,
    ShapeError,
    UnsupportedError,
    warn,
)
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.estimates import (
    ByName,
    DeltaMethod,
    Elements,
    Estimate,
)
from fastinfer.inference.likelihood.profile import Profiles
from fastinfer.inference.likelihood.sandwich import score_products
from fastinfer.inference.likelihood.selection import Selection, select, select_all
from fastinfer.inference.likelihood.summary import summarize
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.likelihood.without_curvature import drifting_estimates
from fastinfer.inference.peak import Peak, newton
from fastinfer.inference.results import Quantity, Table
from fastinfer.model import Model


class Fit:
    """A maximum of the likelihood or of the posterior. `fi.mle` and its relatives return one.

    A quantity `q` is a name, an element's label such as ``"beta[1]"``, or an expression.

    Attributes
    ----------
    method : str
    check : Check
        It fails unless the maximum is regular. Its `on_bound`, `infinite` and `unidentified` name
        the elements at fault.
    errors : str
        Where the standard errors come from: "hessian", "sandwich", or at a corner "scores".
    point : ndarray
        The unconstrained coordinates of the maximum.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", lower=0)
    >>> counts = m.observe("counts", fi.dist.Poisson(rate), [3, 5, 4, 4])
    >>> fit = fi.mle(m)
    >>> round(fit.estimate["rate"], 6), round(fit.se["rate"], 6), round(fit.se[np.log(rate)], 6)
    (4.0, 1.0, 0.25)
    >>> np.round(fit.profile_interval("rate"), 3)
    array([2.346, 6.292])
    """

    def __init__(
        self,
        surface: Surface,
        point: Array,
        peak: Peak | None,
        *,
        method: str,
        check: Check,
        drift: Array | None = None,
    ) -> None:
        self.surface, self.point = surface, point
        self.method, self.check = method, check
        self.errors = "scores" if peak is not None and peak.status == "corner" else "hessian"
        self._score_products: Array | None = None
        self._drift = drift
        if peak is not None:
            self.peak = peak

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.surface.model

    # Estimates.

    @property
    def names(self) -> list[str]:
        """A label for each element of each parameter: the rows and columns of `cov`."""
        return list(self.surface.names)

    @property
    def estimate(self) -> ByName:
        """The value of any quantity: ``fit.estimate["beta"]``, ``fit.estimate[a / b]``."""
        return ByName(self.surface.parameters, self._estimate)

    @property
    def se(self) -> ByName:
        """The standard error of any quantity: NaN on a bound, inf if infinite or unidentified."""
        return ByName(self.surface.parameters, lambda quantity: self.predict(quantity).se)

    @property
    def cov(self) -> Array:
        """The covariance of the parameters as written, in the order of `names`."""
        elements = self._parameters
        regular = np.isfinite(elements.errors)
        covariance = np.where(
            regular & regular[:, None], elements.loadings @ elements.loadings.T, np.nan
        )
        np.fill_diagonal(covariance, elements.errors**2)
        return covariance

    def predict(self, quantity: Quantity | Selection, data: Any = None) -> Estimate:
        """Return a quantity's value and standard error, on new `data` if that is given.

        `data` is a dict or a data frame of what `Model.with_data` takes.
        """
        if isinstance(quantity, str) and quantity in self.model.observations:
            raise InputError(
                f"{quantity!r} is observed. Name its mean with m.derived and predict that, or "
                "draw new values with fi.simulate(m, draws, posterior=fit)."
            )
        chosen = select(
            self.surface, quantity, None if data is None else self.model.with_data(data)
        )
        elements = self._elements(chosen.expression)
        return Estimate(chosen.pick(elements.values), chosen.pick(elements.errors))

    def sandwich(self, clusters: Any = None) -> Self:
        """Return this fit with errors that hold even if the model's variance is wrong.

        With `clusters`, a label for each row, they also allow for dependence within a cluster.
        No small-sample correction is made. Profile intervals do not change.
        """
        if not self.surface.has_scores:
            raise UnsupportedError(
                "Sandwich errors need a likelihood that is a sum over several rows, from m.observe "
                "or an unsummed m.factor, and no latents."
            )
        robust = copy.copy(self)
        for cached in ("_delta", "_parameters"):
            vars(robust).pop(cached, None)
        robust._score_products = score_products(self.surface, self.point, clusters)
        robust.errors = "sandwich"
        return robust

    # The height of the maximum.

    @functools.cached_property
    def log_density(self) -> float:
        """The height of the maximum: the log likelihood, plus the log prior at a posterior mode."""
        return self.peak.value if "peak" in vars(self) else float(self.surface.logp(self.point))

    @functools.cached_property
    def loglik(self) -> float:
        """The log likelihood, all constants included; its supremum if an estimate is infinite."""
        density = self.surface.density
        if not (density.priors and density.traced):
            return self.log_density
        return float(self.surface.values(density.log_likelihood, self.point))

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return self.surface.dim

    @property
    def n_observations(self) -> float:
        """The number of rows, counting their weights."""
        return self.surface.rows

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2 k - 2 loglik."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, k log n - 2 loglik."""
        return self.n_parameters * math.log(self.n_observations) - 2 * self.loglik

    # Intervals.

    def wald_interval(self, quantity: Quantity, level: float = 0.95) -> tuple[Any, Any]:
        """Return the estimate give or take a multiple of its standard error."""
        return self.predict(quantity).interval(level)

    def profile_interval(
        self, quantity: Quantity | Selection, level: float = 0.95
    ) -> tuple[Any, Any]:
        """Return the values that a likelihood-ratio test would not reject, as (lower, upper).

        An end at which the likelihood never falls far enough is the bound there, or infinite.
        """
        chosen = select(self.surface, quantity)
        profiles = self._profiles(chosen)
        ends = np.reshape([profiles.interval(index, level) for index in chosen.indices], (-1, 2))
        if (rise := profiles.highest - self.peak.value) > 1e-3 + self.peak.rounding:
            warn(
                f"The profile of {chosen.labels[0]} rises {rise:.3g} above the fit, which is only "
                "a local maximum. Refit with more starts=, or bound the unknowns."
            )
        return chosen.shaped(ends[:, 0]), chosen.shaped(ends[:, 1])

    def interval_fall(self, element: Selection, level: float) -> float:
        """Return how far below the maximum the profile interval of one element ends."""
        return self._profiles(element).fall(element.indices[0], level)

    def profile(
        self, quantity: Quantity | Selection, *, fall: float = 4.5, points: int = 41
    ) -> tuple[Array, Array]:
        """Return values of a scalar and the profile at each, out to `fall` below the maximum."""
        chosen = select(self.surface, quantity)
        if len(chosen.indices) != 1:
            raise ShapeError(
                f"profile takes a scalar, but this has shape {chosen.shape}; choose an element, "
                f"such as {chosen.labels[0]!r}."
            )
        fall, points = positive_number("fall", fall), whole_number("points", points, 3)
        return self._profiles(chosen).curve(chosen.indices[0], fall, points)

    # Presentation.

    def summary(
        self,
        quantities: Quantity | Iterable[Quantity] | None = None,
        level: float = 0.95,
        *,
        intervals: str = "wald",
    ) -> Table:
        """Tabulate the estimates, errors and intervals, with the check beneath.

        `quantities` defaults to the parameters and derived names; a mapping names its
        expressions. `intervals` is "wald" or "profile". An element with no standard error, or whose
        Wald interval would cross its bounds, always gets its profile interval.
        """
        return summarize(self, select_all(self.surface, quantities, derived=True), level, intervals)

    def plot(
        self,
        quantities: Quantity | Iterable[Quantity] | None = None,
        *,
        level: float = 0.95,
        axes: Any = None,
    ) -> Any:
        """Draw the likelihood curve of each element, with its interval, and return the figure."""
        from fastinfer.plot.likelihood import plot_fit

        return plot_fit(self, select_all(self.surface, quantities, derived=False), level, axes)

    def __repr__(self) -> str:
        verdict = {True: "passed", False: "FAILED", None: "not made"}[self.check.passed]
        return (
            f"<Fit of {', '.join(self.surface.parameters)}: {self.surface.label.lower()}, "
            f"loglik {self.loglik:.6g}, check {verdict}>"
        )

    # Work that waits until it is asked for.

    @functools.cached_property
    def peak(self) -> Peak:
        """The maximum and its curvature, in unconstrained coordinates."""
        return newton(self.surface, self.point)

    @functools.cached_property
    def _delta(self) -> DeltaMethod:
        return DeltaMethod(self.surface, self.peak, self._score_products)

    @functools.cached_property
    def _parameters(self) -> Elements:
        return self._delta.of(self.surface.natural)

    def _elements(self, expression: Expr) -> Elements:
        return (
            self._parameters if expression is self.surface.natural else self._delta.of(expression)
        )

    def _estimate(self, quantity: Quantity) -> Any:
        chosen = select(self.surface, quantity)
        if "peak" in vars(self) and self.peak.status == "diverging":
            return chosen.pick(self._elements(chosen.expression).values)
        if self._drift is not None and self._drift.any():
            found = drifting_estimates(self.surface, chosen.expression, self.point, self._drift)
            return chosen.pick(found[0])
        return chosen.pick(self.surface.values(chosen.expression, self.point))

    def _profiles(self, chosen: Selection) -> Profiles:
        if self.peak.status in ("unbounded", "exhausted"):
            raise InferenceError(f"There is no maximum to profile from: {self.peak.reason}.")
        return Profiles(self._delta, chosen.expression, self._elements(chosen.expression))
