"""The face that every posterior shows, whichever method made it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer.arguments import Array, require_memory
from fastinfer.check import Check
from fastinfer.errors import InputError, unknown_name
from fastinfer.expr import Expr, as_expr
from fastinfer.inference.results.draws import Draws
from fastinfer.inference.results.marginal import (
    DrawnMarginal,
    Marginal,
    checked_levels,
    equal_tails,
    plain,
)
from fastinfer.inference.results.table import Table

if TYPE_CHECKING:
    from fastinfer.model import Density, Model

#: A name, an element's label as `summary` prints it, or an expression of the unknowns.
Quantity: TypeAlias = str | Expr


class Posterior(ABC):
    """What a method found out about a model's unknowns.

    Every `q` is a name, a label such as ``"theta[A]"``, or an expression of the unknowns. Scalar
    quantities give floats, and others arrays of their own shape.

    A method supplies `_sample`, and overrides those of the other private hooks that it can answer
    better than draws do. Hooks receive expressions of ``density.x``.

    Attributes
    ----------
    method : str
    check : Check
        How far to trust the result.
    log_evidence, log_evidence_error : float or None
        The log integral of the density as written and its error, where the method gives them.
    rejected : dict of str to str
        The cheaper methods that `infer` tried first, and why each would not do.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> x = m.param("x", fi.dist.Normal(0, 1))
    >>> post = SampledPosterior(m.compile(), Draws(np.array([[[-1.0], [1.0], [3.0]]])))
    >>> post.mean("x"), post.sd(2 * x), round(post.prob(x > 0), 3)
    (1.0, 4.0, 0.667)
    """

    def __init__(
        self,
        density: Density,
        *,
        method: str = "draws",
        check: Check | None = None,
        log_evidence: float | None = None,
        log_evidence_error: float | None = None,
    ) -> None:
        self.density = density
        self.method = method
        self.check = Check.skipped() if check is None else check
        self.log_evidence = log_evidence
        self.log_evidence_error = log_evidence_error
        self.rejected: dict[str, str] = {}
        self._named: dict[str, Expr] = {}
        self._latest_values: tuple[Expr, Array] | None = None

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.density.model

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the unknowns, then of the derived quantities."""
        return (*self.model.unknown_names, *self.model.derived_names)

    def mean(self, q: Quantity) -> Any:
        """Return the posterior mean of `q`."""
        return plain(self._mean(self._resolve(q)))

    def sd(self, q: Quantity) -> Any:
        """Return the posterior standard deviation of `q`."""
        return plain(self._sd(self._resolve(q)))

    def var(self, q: Quantity) -> Any:
        """Return the posterior variance of `q`."""
        return self.sd(q) ** 2

    def cov(self, q: Quantity, other: Quantity | None = None) -> Any:
        """Return the covariances between the elements of `q` and those of `other`.

        The result has shape ``q.shape + other.shape``, and `other` defaults to `q`.
        """
        return self._paired(self._covariance, q, other)

    def quantile(self, q: Quantity, level: ArrayLike) -> Any:
        """Return the quantiles of `q`, with the axes of `level` first."""
        levels, expression = checked_levels(level), self._resolve(q)
        found = self._quantiles(expression, levels.ravel())
        return plain(found.reshape(levels.shape + expression.shape))

    def median(self, q: Quantity) -> Any:
        """Return the posterior median of `q`."""
        return self.quantile(q, 0.5)

    def interval(self, q: Quantity, level: float = 0.95) -> tuple[Any, Any]:
        """Return the equal-tailed credible interval of `q`, as ``(lower, upper)``."""
        lower, upper = self.quantile(q, equal_tails(level))
        return plain(lower), plain(upper)

    def prob(self, condition: Quantity) -> Any:
        """Return the posterior probability of a condition, such as ``theta[0] > theta[1]``."""
        return plain(np.clip(self._probability(self._resolve(condition)), 0, 1))

    def marginal(self, q: Quantity) -> Any:
        """Return the `Marginal` of a scalar `q`, or an array with one for each element."""
        expression = self._resolve(q)
        labels = self._labels(q, expression, "")
        found = np.empty(expression.shape, dtype=object)
        for index, label in zip(np.ndindex(expression.shape), labels, strict=True):
            marginal = self._marginal(expression[index] if index else expression)
            marginal.name, found[index] = label, marginal
        return found.item() if found.size == 1 else found

    def predictive_density(self, distribution: Any, values: ArrayLike, *, log: bool = False) -> Any:
        """Return the posterior predictive density, or mass, of a new observation at `values`.

        `distribution` is one whose arguments depend on the unknowns, such as
        ``dist.Poisson(rate)``, or the name of an observed term. It broadcasts against `values`.
        """
        if isinstance(distribution, str):
            distribution = self.model.observed_distribution(distribution)
        logs = self._log_mean_exp(self._resolve(as_expr(distribution.logpdf(values))))
        return plain(logs if log else np.exp(logs))

    def draws(self, q: Quantity) -> Array:
        """Return equally weighted draws of `q`, with shape ``(chain, draw, ...)``."""
        return self._drawn(self._resolve(q))

    @np.errstate(invalid="ignore", over="ignore")  # The check reports draws that are not finite.
    def summary(
        self, quantities: Quantity | Iterable[Quantity] | None = None, level: float = 0.95
    ) -> Table:
        """Tabulate the mean, sd, median and interval of each element, with the check beneath.

        `quantities` defaults to every unknown and derived name. A mapping names its expressions.
        """
        lower, upper = equal_tails(level)
        levels = np.array([lower, 0.5, upper])
        labels: list[str] = []
        parts: dict[str, list[NDArray[Any]]] = {}
        for own_labels, expression in self._listed(quantities):
            labels += own_labels
            columns = {"mean": self._mean(expression), "sd": self._sd(expression)}
            headings = (f"{100 * each:.6g}%" for each in levels)
            columns.update(zip(headings, self._quantiles(expression, levels), strict=True))
            for heading, values in {**columns, **self._extra_columns(expression)}.items():
                parts.setdefault(heading, []).append(np.ravel(values))
        joined = {heading: np.concatenate(values) for heading, values in parts.items()}
        title = f"Posterior by {self.method}"
        return Table(labels, joined, title=title, notes=self._notes(), formats=_FORMATS)

    def plot(
        self,
        quantities: Quantity | Iterable[Quantity] | None = None,
        *,
        level: float = 0.95,
        axes: Any = None,
    ) -> Any:
        """Draw each scalar's density and each array's intervals, and return the figure."""
        from fastinfer.plot.posterior import plot_posterior

        return plot_posterior(self, self._listed(quantities), level, axes)

    def to_arviz(self, *, log_likelihood: bool = True) -> Any:
        """Return the draws as ArviZ data, whose ``to_netcdf`` stores them.

        Plates become labelled dimensions. `log_likelihood=False` leaves out the pointwise log
        likelihood, which ``az.loo`` needs and which takes 8 bytes per draw and observation.
        """
        from fastinfer.inference.results.arviz_export import export

        return export(self, log_likelihood)

    def __repr__(self) -> str:
        unknowns = ", ".join(self.model.unknown_names)
        return "\n".join([f"Posterior of {unknowns} by {self.method}", *self._notes()])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest_values": None}

    @abstractmethod
    def _sample(self) -> Draws:
        """Return points that stand for the posterior. Called once, when first needed."""

    def _mean(self, expression: Expr) -> Array:
        return self._draws.mean(self._values(expression))

    def _sd(self, expression: Expr) -> Array:
        return self._draws.sd(self._values(expression))

    def _covariance(self, expression: Expr) -> Array:
        """Return the covariance matrix of a vector."""
        return self._draws.covariance(self._values(expression))

    def _quantiles(self, expression: Expr, levels: Array) -> Array:
        return self._draws.quantiles(self._values(expression), levels)

    def _probability(self, expression: Expr) -> Array:
        values = self._values(expression)
        if not ((values == 0) | (values == 1)).all():
            raise InputError("prob takes a condition, such as mu > 0; for an average use mean.")
        return self._draws.mean(values)

    def _log_mean_exp(self, expression: Expr) -> Array:
        values = self._values(expression)
        top = np.nan_to_num(values.max(axis=0), neginf=0.0)
        with np.errstate(divide="ignore"):
            return np.asarray(top + np.log(self._draws.mean(np.exp(values - top))))

    def _marginal(self, expression: Expr) -> Marginal:
        return DrawnMarginal(self._values(expression), self._draws.weights)

    def _extra_columns(self, expression: Expr) -> Mapping[str, NDArray[Any]]:
        """Return further columns of the summary, each of the expression's size."""
        return {}

    def _sample_stats(self) -> Mapping[str, NDArray[Any]]:
        """Return the sampler's statistics, each of shape (chain, draw), under ArviZ's names."""
        return {}

    def _notes(self) -> list[str]:
        """Return the lines beneath the summary."""
        notes = [str(self.check), *(f"not by {name}: {why}" for name, why in self.rejected.items())]
        if self.log_evidence is None:
            return notes
        error = "" if self.log_evidence_error is None else f" +/- {self.log_evidence_error:.2g}"
        return [f"log evidence {self.log_evidence:.6f}{error}", *notes]

    @cached_property
    def _draws(self) -> Draws:
        return self._sample()

    def _values(self, expression: Expr) -> Array:
        """Evaluate at `_draws.flat`. The last answer is kept: a summary asks several times."""
        latest = self._latest_values
        if latest is None or latest[0] is not expression:
            values = self._evaluated(expression, self._draws.flat)
            latest = self._latest_values = expression, np.asarray(values, dtype=np.float64)
        return latest[1]

    def _drawn(self, expression: Expr) -> Array:
        chains, count, dim = self._draws.equally_weighted.shape
        points = self._draws.equally_weighted.reshape(chains * count, dim)
        values = self._evaluated(expression, points).reshape(chains, count, *expression.shape)
        return values.copy() if np.may_share_memory(values, points) else values

    def _evaluated(self, expression: Expr, points: Array) -> Array:
        size = math.prod(expression.shape)
        require_memory(
            f"A quantity of {size:,} elements at {len(points):,} draws",
            16.0 * size * len(points),
            "Ask for a part of it, name the quantities in summary, or pass log_likelihood=False.",
        )
        return self.density.values(expression, points)

    def _paired(self, covariance: Any, q: Quantity, other: Quantity | None) -> Any:
        first = self._resolve(q)
        if other is None:
            return plain(covariance(np.ravel(first)).reshape(first.shape * 2))
        second, split = self._resolve(other), math.prod(first.shape)
        joint = covariance(np.concatenate([np.ravel(first), np.ravel(second)]))
        return plain(joint[:split, split:].reshape(first.shape + second.shape))

    def _resolve(self, q: Quantity) -> Expr:
        if not isinstance(q, str):
            return self.density.resolve(q)
        if q not in self._named:
            self._named[q] = self._resolve_label(q)
        return self._named[q]

    def _resolve_label(self, label: str) -> Expr:
        name = label.partition("[")[0]
        if label in self.names or name not in self.names:
            return self.density.resolve(label)
        labels = list(self.model.labels(name))
        if label not in labels:
            raise unknown_name("element", label, labels)
        whole = self._resolve(name)
        return whole[tuple(map(int, np.unravel_index(labels.index(label), whole.shape)))]

    def _labels(self, q: Quantity, expression: Expr, stem: str) -> list[str]:
        if isinstance(q, str):
            if q in self.names:
                return list(self.model.labels(q))
            stem = q
        indices = np.ndindex(expression.shape)
        return [f"{stem}[{', '.join(map(str, index))}]" if index else stem for index in indices]

    def _listed(
        self, quantities: Quantity | Iterable[Quantity] | None
    ) -> list[tuple[list[str], Expr]]:
        """Return the labels and the expression of each quantity."""
        if quantities is None:
            quantities = self.names
        elif isinstance(quantities, str | Expr) or not isinstance(quantities, Iterable):
            quantities = [quantities]
        if isinstance(quantities, Mapping):
            stems = [(str(stem), self._resolve(q)) for stem, q in quantities.items()]
            return [(self._labels(found, found, stem), found) for stem, found in stems]
        pairs = [(q, self._resolve(q)) for q in quantities]
        return [(self._labels(q, found, f"q{n}"), found) for n, (q, found) in enumerate(pairs)]


_FORMATS = {"r_hat": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f", "ess": ".0f"}


class SampledPosterior(Posterior):
    """A posterior that is a stored set of draws, in chains or with weights.

    Parameters
    ----------
    density : Density
        The space in which the points lie.
    draws : Draws
    sample_stats : mapping of str to ndarray, optional
        Each of shape (chain, draw), for `to_arviz`.
    **summary
        `method`, `check`, `log_evidence` and `log_evidence_error`, as for `Posterior`.
    """

    def __init__(
        self,
        density: Density,
        draws: Draws,
        *,
        sample_stats: Mapping[str, NDArray[Any]] | None = None,
        **summary: Any,
    ) -> None:
        super().__init__(density, **summary)
        self._stored = draws
        self.sample_stats = dict(sample_stats or {})

    def _sample(self) -> Draws:
        return self._stored

    def _sample_stats(self) -> Mapping[str, NDArray[Any]]:
        return self.sample_stats
