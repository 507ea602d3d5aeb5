"""`fi.fit_distribution`: maximum likelihood for one family, with no model to write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastinfer import distributions as dist
from fastinfer.arguments import Array, float_array
from fastinfer.check import Check
from fastinfer.distributions import Distribution, Support
from fastinfer.distributions.operands import Operand
from fastinfer.errors import (
    InputError,
    InputTypeError,
    LimitError,
    ShapeError,
    UnsupportedError,
    unknown_name,
)
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.estimation import fit_surface
from fastinfer.inference.likelihood.fit import Fit
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.model import Model

# Each link is another way to give the parameter beside it.
_LINKS = {"logit": "p", "log_rate": "rate", "log_mean": "mean"}
_MOST_CATEGORIES = 3000
_NEED_A_MODEL = (
    *(dist.Mixture, dist.HiddenMarkov, dist.Truncated, dist.ZeroInflated),
    *(dist.MultivariateNormal, dist.LKJCholesky),
)


class DistributionFit(Fit):
    """A `Fit` of one family, which also offers the fitted `distribution`."""

    family: type[Distribution]
    fixed: dict[str, Any]

    @property
    def distribution(self) -> Distribution:
        """The member of the family with the estimated parameters."""
        return self.family(**self.fixed, **self.estimate)


class _WholeRange(dist.Uniform):
    """`DiscreteUniform` with ends that may move smoothly; its maximum is at whole numbers."""

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        return []

    def log_density(self, x: Operand) -> Operand:
        return -np.log1p(self.high - self.low)


def fit_distribution(
    family: type[Distribution],
    values: Any,
    *,
    right_censored: Any = None,
    left_censored: Any = None,
    weights: Any = None,
    **fixed: Any,
) -> DistributionFit:
    """Fit a family of distributions to a sample, by maximum likelihood.

    Parameters
    ----------
    family : type
        A class from `fastinfer.dist`, or one of your own.
    values : array_like
    right_censored, left_censored, weights : array_like, optional
        As for `Model.observe`.
    **fixed
        Parameters to hold at given values. A whole-number one, such as a binomial's `n`, must be.

    Examples
    --------
    >>> import fastinfer as fi
    >>> fit = fi.fit_distribution(fi.dist.Gamma, [1.2, 0.7, 3.1, 2.2, 1.9], shape=2)
    >>> fit.distribution
    Gamma(shape=2, rate=1.0989)
    """
    _require_family(family)
    sample = (
        values if hasattr(values, "shape") and np.ndim(values) else float_array("values", values)
    )
    if not np.size(sample):
        raise InputError("values is empty; a fit needs at least one value.")
    model = Model()
    stand_in = _WholeRange if family is dist.DiscreteUniform else family
    free = _free_parameters(stand_in, fixed)
    unknowns = {name: _declare(model, name, domain, sample) for name, domain in free.items()}
    qualifiers = {"right_censored": right_censored, "left_censored": left_censored}
    model.observe("values", stand_in(**fixed, **unknowns), sample, weights=weights, **qualifiers)
    if stand_in is _WholeRange and np.any(float_array("values", sample) % 1):
        raise InputError("DiscreteUniform takes whole numbers, but values holds a fraction.")
    surface = Surface(model.compile(jacobian=False, priors=False))
    plain = fit_surface(surface)
    check = _accepting_edges(plain)
    fit = DistributionFit(surface, plain.point, plain.peak, method=plain.method, check=check)
    fit.family, fit.fixed = family, fixed
    check.warn("fit_distribution")
    return fit


def _require_family(family: Any) -> None:
    if not (isinstance(family, type) and issubclass(family, Distribution)):
        raise InputTypeError(
            f"The first argument must be a family such as dist.Gamma, without parameters, not "
            f"{family!r}. Hold a parameter fixed by naming it: shape=2."
        )
    if issubclass(family, _NEED_A_MODEL) or not family.domains:
        raise UnsupportedError(
            f"{family.__name__} is not a plain family with scalar parameters. Write a fi.Model "
            "that observes it, and call fi.mle."
        )


def _free_parameters(family: type[Distribution], fixed: Mapping[str, Any]) -> dict[str, Support]:
    for name in fixed:
        if name not in family.domains:
            raise unknown_name(f"parameter of {family.__name__}", name, family.domains)
    links = {link for link, plain in _LINKS.items() if plain in family.domains}
    held = {*fixed, *links, *(_LINKS[name] for name in links & fixed.keys())}
    free = {name: domain for name, domain in family.domains.items() if name not in held}
    for name, domain in free.items():
        if domain.discrete:
            raise InputError(
                f"{family.__name__}: {name} is a whole number, which is not estimated. Give it, as "
                f"in fit_distribution(dist.{family.__name__}, values, {name}=10)."
            )
    if not free:
        raise InputError(f"Every parameter of {family.__name__} is fixed; leave one to estimate.")
    return free


def _declare(model: Model, name: str, domain: Support, sample: Array) -> Expr:
    shape: tuple[int, ...] = ()
    if domain.event_ndim:
        if np.ndim(sample) > 2:
            raise ShapeError(f"values must have one or two axes, not the shape {np.shape(sample)}.")
        rows_are_vectors = np.ndim(sample) == 2
        shape = (np.shape(sample)[1] if rows_are_vectors else _category_count(sample),)
    if domain.structure == "simplex":
        return model.param(name, shape=shape, constraint="simplex")
    lower = domain.lower if domain.has_lower else None
    return model.param(
        name, shape=shape, lower=lower, upper=domain.upper if domain.has_upper else None
    )


def _category_count(sample: Array) -> int:
    codes = float_array("values", sample)
    count = int(np.max(codes, initial=0, where=np.isfinite(codes))) + 1
    if count > _MOST_CATEGORIES:
        raise LimitError(
            f"values reach {count - 1:,}, but categories are numbered from 0 and the limit is "
            f"{_MOST_CATEGORIES:,}. Recode them with numpy.unique(values, return_inverse=True)."
        )
    return count


def _accepting_edges(fit: Fit) -> Check:
    """The check, passed if its only complaint is that an edge of the support touches the data."""
    check = fit.check
    edges = fit.surface.density.layout.support_ends
    if len(check.reasons) == 1 and check.on_bound and set(check.on_bound) <= edges:
        return Check.of(**check.figures)
    return check
