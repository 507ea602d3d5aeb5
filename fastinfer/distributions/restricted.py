"""Distributions cut down to part of their support, and the flat density on a range."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.distributions.base import Distribution, require_distribution
from fastinfer.distributions.operands import (
    LOG_2,
    Array,
    Operand,
    Shape,
    broadcast,
    choose,
    is_number,
    log_complement,
    shape_of,
)
from fastinfer.distributions.real import LocationScale
from fastinfer.distributions.support import Structure, Support, all_of
from fastinfer.errors import InputError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.expr import math as special

# Below this share of the mass, the plain inverse loses more than three digits.
_LEAST_PLAIN_MASS = 1e-3
_MOST_REJECTION_ROUNDS = 10_000


class Flat(Distribution):
    """Density 1 between `lower` and `upper`: what an unknown without a prior has.

    Examples
    --------
    >>> Flat(lower=0).logpdf([-1, 1e9])
    array([-inf,   0.])
    """

    lower: Operand
    upper: Operand

    def __init__(self, lower: Operand = None, upper: Operand = None) -> None:
        self._store(
            lower=-np.inf if lower is None else lower, upper=np.inf if upper is None else upper
        )

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self.lower, self.upper, closed=True)

    @property
    def normalized(self) -> bool:
        return False

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        return _ordering_of_bounds(self.support)

    def __repr__(self) -> str:
        support = self.support
        return super().__repr__() if support.has_lower or support.has_upper else "Flat()"

    def log_density(self, x: Operand) -> Operand:
        return np.float64(0.0)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        raise UnsupportedError("A flat density cannot be sampled; give the unknown a prior.")


def _ordering_of_bounds(support: Support) -> list[tuple[str, Operand]]:
    lower, upper = support.lower, support.upper
    if (isinstance(lower, Expr) and not support.has_upper) or (
        isinstance(upper, Expr) and not support.has_lower
    ):
        return []
    if support.discrete:
        return [("no possible value lies between lower and upper", lower <= upper)]
    return [("lower must be less than upper, with possible values between them", lower < upper)]


class Truncated(Distribution):
    """`distribution` given that its value lies from `lower` to `upper`, both included.

    Examples
    --------
    >>> from fastinfer import dist
    >>> round(float(Truncated(dist.Exponential(1), lower=3).logsf(5)), 4)
    -2.0
    """

    lower: Operand
    upper: Operand

    def __init__(
        self, distribution: Distribution, lower: Operand = None, upper: Operand = None
    ) -> None:
        self.distribution = require_distribution(distribution, "Truncated", scalar=True)
        if not distribution.has_cdf:
            raise UnsupportedError(
                f"{distribution.family} cannot be truncated, for it has no distribution function "
                "to renormalise it with; define log_lower_tail or log_upper_tail."
            )
        self._store(
            lower=-np.inf if lower is None else lower, upper=np.inf if upper is None else upper
        )
        if not self.expressions() and not np.all(self._log_mass() > -np.inf):
            raise InputError(f"Truncated: {distribution} has no mass between lower and upper.")

    @property
    def _cut(self) -> Support:
        if self.distribution.support.discrete:
            return Support(np.ceil(self.lower), np.floor(self.upper), closed=True)
        return Support(self.lower, self.upper, closed=True)

    @property
    def support(self) -> Support:  # type: ignore[override]
        inner, cut = self.distribution.support, self._cut
        lower = inner.lower if not cut.has_lower else cut.lower
        upper = inner.upper if not cut.has_upper else cut.upper
        if inner.has_lower and cut.has_lower:
            lower = np.maximum(inner.lower, cut.lower)
        if inner.has_upper and cut.has_upper:
            upper = np.minimum(inner.upper, cut.upper)
        return Support(lower, upper, closed=True, discrete=inner.discrete)

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        return _ordering_of_bounds(self.support)

    def contains(self, x: Operand, *, edges: bool = False) -> Operand:
        return all_of([self.distribution.contains(x, edges=edges), *self._cut.bound_tests(x)])

    def below_mass(self, x: Operand) -> Operand:
        return self.distribution.below_mass(x) | (x < self._cut.lower) | (x == self._before)

    @property
    def _before(self) -> Operand:
        """The largest value that is cut off below."""
        return self._cut.lower - 1 if self.distribution.support.discrete else self.lower

    def _log_mass(self) -> Operand:
        inner, cut = self.distribution, self._cut
        if isinstance(inner, LocationScale) and inner.symmetric and cut.has_lower != cut.has_upper:
            bound = cut.lower if cut.has_lower else cut.upper
            if isinstance(inner.loc, float) and is_number(bound, inner.loc):
                return -LOG_2
        with np.errstate(all="ignore"):
            return self._log_between(self._before, cut.upper)

    def _log_between(self, start: Operand, end: Operand) -> Operand:
        """Log P(start < X <= end), from the tail in which the difference keeps its digits."""
        inner = self.distribution
        if is_number(end, np.inf):
            return inner.logsf(start)
        if is_number(start, -np.inf):
            return inner.logcdf(end)
        before, through = inner.logcdf(start), inner.logcdf(end)
        after_start, after_end = inner.logsf(start), inner.logsf(end)
        return choose(
            before < -LOG_2,
            _log_difference(through, before),
            _log_difference(after_start, after_end),
        )

    def log_density(self, x: Operand) -> Operand:
        return self.distribution.log_density(x) - self._log_mass()

    def observed_log_density(self, x: Expr) -> Operand:
        return self.distribution.observed_log_density(x) - self._log_mass()

    def log_lower_tail(self, x: Operand) -> Operand:
        return np.minimum(self._log_between(self._before, x) - self._log_mass(), 0.0)

    def log_upper_tail(self, x: Operand) -> Operand:
        return np.minimum(self._log_between(x, self._cut.upper) - self._log_mass(), 0.0)

    def quantile(self, p: Operand) -> Operand:
        self._require_numbers("ppf", p)
        inner, support, mass = self.distribution, self.support, np.exp(self._log_mass())
        if support.discrete or np.any(mass < _LEAST_PLAIN_MASS):
            return super().quantile(p)
        share = np.clip(inner.cdf(self._before) + p * mass, 5e-324, 1 - 2.0**-53)
        return np.clip(inner.quantile(share), support.lower, support.upper)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        if np.any(self._log_mass() < math.log(0.2)):
            return super().draw(shape, rng)
        values = np.asarray(self.distribution.draw(shape, rng))
        while not (inside := self._cut.contains(values)).all():
            values = np.where(inside, values, self.distribution.draw(shape, rng))
        return values

    def typical(self) -> Operand | None:
        return self.distribution.typical()


def _log_difference(larger: Operand, smaller: Operand) -> Operand:
    return choose(smaller < larger, larger + log_complement(smaller - larger), -np.inf)


class Constrained(Distribution):
    """`distribution` cut to ordered vectors, the simplex or correlation factors.

    Only an order over identical elements can be renormalised: each order is equally likely.
    """

    def __init__(self, distribution: Distribution, structure: Structure, size: int) -> None:
        self.distribution, self.structure, self.size = distribution, structure, size

    @property
    def inner_axes(self) -> int:  # type: ignore[override]
        return len(self.event_shape) - len(self.distribution.event_shape)

    @property
    def event_shape(self) -> Shape:
        return (self.size,) * Support(structure=self.structure).event_ndim

    @property
    def support(self) -> Support:  # type: ignore[override]
        if self.structure == "ordered":
            inner = self.distribution.support
            return Support(inner.lower, inner.upper, inner.closed, structure="ordered")
        if self.structure == "simplex":
            return Support(0.0, 1.0, structure="simplex")
        return Support(structure=self.structure)

    @property
    def normalized(self) -> bool:
        inner = self.distribution
        if self.structure != "ordered" or not inner.normalized or inner.event_shape:
            return False
        alike: list[bool] = []
        inner.mapped(lambda value, own_axes: alike.append(is_level(value, -1 - own_axes)))
        return all(alike)

    def log_density(self, x: Operand) -> Operand:
        inner = self.distribution
        terms = inner.log_density(x) if self.structure == "ordered" else inner.logpdf(x)
        if self.structure == "corr_cholesky":
            terms = np.where(np.tri(self.size, k=-1, dtype=bool), terms, 0.0)
        if self.inner_axes:
            terms = broadcast(terms, np.broadcast_shapes(shape_of(terms), shape_of(x)))
        for _ in range(self.inner_axes):
            terms = np.sum(terms, axis=-1)
        return terms + special.gammaln(self.size + 1.0) if self.normalized else terms

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        values = np.asarray(self.distribution.draw(shape, rng))
        if self.normalized:
            return np.sort(values, axis=-1)
        for _ in range(_MOST_REJECTION_ROUNDS if self.structure == "ordered" else 0):
            if (inside := self.support.contains(values, edges=True)).all():
                return values
            values = np.where(inside[..., None], values, self.distribution.draw(shape, rng))
        raise UnsupportedError(
            f'{self.distribution.family} almost never meets the constraint "{self.structure}", so '
            "it cannot be sampled; use a prior made for that constraint."
        )

    def typical(self) -> Operand | None:
        return self.distribution.typical() if self.structure == "ordered" else None


def is_level(value: Operand, axis: int) -> bool:
    """Whether `value` is sure to be the same all along this negative axis."""
    shape = shape_of(value)
    if len(shape) < -axis or shape[axis] == 1:
        return True
    return not isinstance(value, Expr) and bool(np.all(value == np.take(value, [0], axis)))
