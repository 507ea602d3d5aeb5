"""How the error of each approximation falls as a family of posteriors sharpens."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.arguments import Array, positive_number
from fastinfer.errors import (
    InferenceError,
    InputError,
    InputTypeError,
    ShapeError,
    UnsupportedError,
    warn,
)
from fastinfer.inference.laplace_method.fit import Space, laplace_posterior
from fastinfer.inference.laplace_method.moments import METHODS
from fastinfer.inference.results import Quantity, Table

if TYPE_CHECKING:
    from fastinfer.model import Model

_TRUTHS = ("log_evidence", "mean", "variance")
_QUADRATURE_TOLERANCE = 1e-11
_ROUNDING = 1e-13


class ErrorStudy(Table):
    """Relative errors, with a row for each approximation and a column for each size.

    Rows are named ``"evidence, order 1"``, ``"evidence, order 2"``, and ``"mean, METHOD"`` and
    ``"variance, METHOD"`` for ``normal``, ``fully_exponential`` and ``mgf``.

    Attributes
    ----------
    sizes : ndarray
    errors : dict of str to ndarray
        Approximation / truth - 1, at each size.
    order : dict of str to float
        The p of a least-squares fit of |error| = c size^-p. Errors that the reference cannot
        resolve are left out, and p is NaN if fewer than two remain.
    local_orders : dict of str to ndarray
        The p between each size and the next.
    """

    def __init__(self, sizes: Array, errors: dict[str, Array], resolution: Array) -> None:
        self.sizes, self.errors = sizes, errors
        self.order: dict[str, float] = {}
        self.local_orders: dict[str, Array] = {}
        for name, values in errors.items():
            resolved = abs(values) > resolution
            logs = np.log(np.where(resolved, abs(values), np.nan))
            self.local_orders[name] = -np.diff(logs) / np.diff(np.log(sizes))
            self.order[name] = math.nan
            if resolved.sum() > 1:
                self.order[name] = -float(np.polyfit(np.log(sizes[resolved]), logs[resolved], 1)[0])
        by_size = np.transpose(list(errors.values()))
        columns = dict(zip((f"{size:.12g}" for size in sizes), by_size, strict=True))
        formats = {**dict.fromkeys(columns, ".2e"), "order": ".2f"}
        columns["order"] = list(self.order.values())
        super().__init__(errors, columns, title="Relative error by size", formats=formats)

    def plot(self, axes: Any = None) -> Any:
        """Draw the errors against size on logarithmic axes, and return the figure."""
        from fastinfer.plot.error_study import plot_error_study

        return plot_error_study(self, axes)


def error_study(
    family: Callable[[Any], Model],
    sizes: Iterable[float],
    quantity: str | Callable[[Model], Quantity] | None = None,
    *,
    space: Space = "unconstrained",
    exact: Callable[[Any], Mapping[str, float]] | None = None,
) -> ErrorStudy:
    """Measure each Laplace approximation over a family of models, and fit its order of error.

    Parameters
    ----------
    family : callable
        Makes the model of one size: a sample size n, or the M of exp(M f).
    sizes : iterable of numbers
        Two or more, positive and increasing.
    quantity : str or callable, optional
        The scalar whose mean and variance are studied: a name, or a function from a model to an
        expression. By default it is the model's unknown if that is one scalar; otherwise only the
        evidence is studied.
    space : {"unconstrained", "natural"}
        Where the density is expanded.
    exact : callable, optional
        Gives, for a size, a dict of the true ``log_evidence``, ``mean`` and ``variance``, or of
        those to be studied. By default they come from quadrature.

    Returns
    -------
    ErrorStudy

    Examples
    --------
    >>> import fastinfer as fi
    >>> def factorial(n):
    ...     return fi.Model.from_function(lambda x: n * np.log(x) - x, 1.0, lower=0)
    >>> study = fi.error_study(factorial, [10, 30, 100], space="natural")
    >>> round(study.order["evidence, order 1"], 1), round(study.order["evidence, order 2"], 1)
    (1.0, 2.0)
    """
    if not callable(family):
        raise InputTypeError("family must be a function that makes a model from a size.")
    given = list(sizes)
    numbers = np.array([positive_number("each size", size) for size in given])
    if len(numbers) < 2 or (np.diff(numbers) <= 0).any():
        raise InputError(f"sizes must be two or more increasing numbers, not {given}.")
    rows, resolution = [], []
    for size in given:
        model = family(size)
        q = _scalar(model, quantity)
        truth, tolerance = (exact(size), 0.0) if exact else _by_quadrature(model, q, size)
        if not isinstance(truth, Mapping) or not truth or not set(truth) <= set(_TRUTHS):
            raise InputError(f"exact must return a dict with keys among {_TRUTHS}, not {truth!r}.")
        rows.append(_errors(model, q, space, truth))
        resolution.append(max(tolerance, _ROUNDING * (1 + abs(truth.get("log_evidence", 0)) / 100)))
    names = dict.fromkeys(name for row in rows for name in row)
    if not names:
        raise InputError(
            "There is nothing to study: name a quantity, or give exact a log_evidence."
        )
    errors = {name: np.array([row.get(name, math.nan) for row in rows]) for name in names}
    return ErrorStudy(numbers, errors, np.array(resolution))


def _scalar(model: Model, quantity: str | Callable[[Model], Quantity] | None) -> Quantity | None:
    if quantity is None:
        return model.unknown_names[0] if model.compile().dim == 1 else None
    return quantity(model) if callable(quantity) else quantity


def _by_quadrature(model: Model, q: Quantity | None, size: float) -> tuple[dict[str, Any], float]:
    from fastinfer.inference.integration import quadrature_posterior

    reference = quadrature_posterior(model, rtol=_QUADRATURE_TOLERANCE)
    error = reference.log_evidence_error or 0.0
    if not reference.check.passed and not error < 1e-6:
        reasons = "; ".join(reference.check.reasons)
        warn(f"At size {size} the quadrature is no sound reference: {reasons}")
    truth = {"log_evidence": reference.log_evidence}
    if q is not None:
        truth.update(mean=reference.mean(q), variance=reference.var(q))
    return truth, error


def _errors(model: Model, q: Quantity | None, space: Space, truth: Mapping[str, Any]) -> Any:
    first = laplace_posterior(model, space, check=False)
    errors = {}
    if "log_evidence" in truth:
        for order, post in ((1, first), (2, laplace_posterior(model, space, 2, check=False))):
            errors[f"evidence, order {order}"] = np.expm1(post.log_evidence - truth["log_evidence"])
    if q is None:
        return errors
    for name, moment in (("mean", first.mean), ("variance", first.var)):
        for method in reversed(METHODS[1:]) if name in truth else ():
            if np.size(truth[name]) != 1:
                raise ShapeError("quantity must be one scalar, such as 'theta[0]'.")
            with contextlib.suppress(InputError, InferenceError, UnsupportedError):
                errors[f"{name}, {method}"] = _relative(moment(q, method), truth[name])
    return errors


def _relative(estimate: Any, truth: Any) -> float:
    estimate, truth = np.ravel(estimate).item(), np.ravel(truth).item()
    return float(estimate / truth - 1) if truth else math.nan
