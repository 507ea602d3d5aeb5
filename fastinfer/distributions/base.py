"""The base class of every distribution: parameters, shapes, and the edges of the support."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.distributions import inversion, variates
from fastinfer.distributions.operands import (
    Array,
    Operand,
    Shape,
    as_operand,
    broadcast,
    choose,
    common_shape,
    current_value,
    first_failure,
    fits_within,
    log_complement,
    shape_of,
    varies,
)
from fastinfer.distributions.support import PROBABILITY, REAL, Support
from fastinfer.errors import InputError, InputTypeError, ShapeError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.seeding import as_generator


class Distribution:
    """A probability distribution whose parameters are numbers, arrays or expressions.

    A subclass lists its parameters in `domains`, states its `support`, and gives `log_density`
    as a numpy formula that need only be right inside the support. With `log_lower_tail` or
    `log_upper_tail` it can also be censored, truncated, inverted and sampled.

    Examples
    --------
    >>> from fastinfer import dist
    >>> class Rayleigh(dist.Distribution):
    ...     domains = {"scale": dist.POSITIVE}
    ...     support = dist.POSITIVE
    ...
    ...     def log_density(self, x):
    ...         return np.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2
    >>> Rayleigh(1.0).logpdf([-1.0, 1.0])
    array([-inf, -0.5])
    """

    domains: ClassVar[Mapping[str, Support]] = {}
    support: Support = REAL
    # How many batch axes of the distributions inside this one belong to its event.
    inner_axes = 0

    def __init__(self, *values: Operand, **named: Operand) -> None:
        given = dict(zip(self.domains, values, strict=False))
        if len(values) + len(named) != len(self.domains) or {*given, *named} != {*self.domains}:
            raise InputTypeError(f"{self.family} takes {', '.join(self.domains) or 'nothing'}.")
        self._store(**given, **named)

    def _store(self, **parameters: Operand) -> None:
        for name, value in parameters.items():
            setattr(self, name, as_operand(value, f"{self.family}: {name}"))
        self._check_parameters(with_data=False)

    def _store_one_of(self, **forms: Operand) -> None:
        given = {name: value for name, value in forms.items() if value is not None}
        if len(given) != 1:
            raise InputTypeError(f"{self.family} takes exactly one of {' and '.join(forms)}.")
        self._store(**given)

    # What a family defines.

    def log_density(self, x: Operand) -> Operand:
        """The log density at values known to lie in the support."""
        if type(self).logpdf is Distribution.logpdf:
            raise UnsupportedError(f"{self.family} must define log_density(self, x).")
        return self.logpdf(x)

    def observed_log_density(self, x: Expr) -> Operand:
        """`log_density` at data, in a form that may depend on their present values."""
        return self.log_density(x)

    def log_lower_tail(self, x: Operand) -> Operand:
        """Log P(X <= x) at values strictly between the ends of the distribution function."""
        if not self.has_cdf:
            raise UnsupportedError(
                f"{self.family} has no distribution function; a scalar family gets one by "
                "defining log_lower_tail or log_upper_tail."
            )
        return log_complement(self.log_upper_tail(x))

    def log_upper_tail(self, x: Operand) -> Operand:
        """Log P(X > x), on the terms of `log_lower_tail`."""
        return log_complement(self.log_lower_tail(x))

    def quantile(self, p: Operand) -> Operand:
        """The quantile at probabilities strictly between 0 and 1."""
        self._require_numbers("ppf", p)
        return inversion.solve_quantile(self, p)

    def draw(self, shape: Shape, rng: np.random.Generator) -> ArrayLike:
        """Random values of exactly this shape, the event's axes included."""
        if not self.has_cdf:
            raise UnsupportedError(f"{self.family} cannot be sampled: define draw(shape, rng).")
        return np.asarray(self.quantile(variates.uniform(rng, shape)))

    def typical(self) -> Operand | None:
        """A central value at which a search may start, if one is known."""
        return None

    def standardized(self) -> tuple[Distribution, Callable[[Operand], Operand]] | None:
        """The same law without location and scale, and the map that restores them, if any."""
        return None

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        """What the parameters must satisfy together, each in words and as a test."""
        return []

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        """Rough estimates of the parameters from a sample; any may be left out."""
        return {}

    @property
    def normalized(self) -> bool:
        """Whether the density integrates to 1."""
        return all(part.normalized for _, part in self._parts() if isinstance(part, Distribution))

    # Structure.

    @property
    def family(self) -> str:
        """The name of the family."""
        return type(self).__name__

    @property
    def has_cdf(self) -> bool:
        """Whether `cdf` and its relatives are available."""
        cls = type(self)
        return (
            cls.log_lower_tail is not Distribution.log_lower_tail
            or cls.log_upper_tail is not Distribution.log_upper_tail
        )

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters by name, as they were given."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def event_shape(self) -> Shape:
        """The shape of one value."""
        return ()

    @property
    def batch_shape(self) -> Shape:
        """The shape to which the parameters broadcast, apart from their own trailing axes."""
        shapes = [self._batch_shape_of(name, part) for name, part in self._parts()]
        return common_shape(f"{self.family}'s parameters", shapes)

    @property
    def value_shape(self) -> Shape:
        """The shape of one draw."""
        return self.batch_shape + self.event_shape

    def _parts(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.parameters.items():
            for part in value if isinstance(value, tuple | list) else [value]:
                if isinstance(part, Distribution | Expr | np.ndarray | float):
                    yield name, part

    def _batch_shape_of(self, name: str, part: Any) -> Shape:
        if isinstance(part, Distribution):
            return part.batch_shape[: max(len(part.batch_shape) - self.inner_axes, 0)]
        shape, own_axes = shape_of(part), self.domains.get(name, REAL).event_ndim
        if len(shape) < own_axes:
            kind = "a vector" if own_axes == 1 else "a matrix"
            raise ShapeError(f"{self.family}: {name} must be {kind}, but has shape {shape}.")
        return shape[: len(shape) - own_axes]

    def family_tree(self) -> Iterator[Distribution]:
        """The distribution itself, then all those that it is built from."""
        yield self
        for _, part in self._parts():
            if isinstance(part, Distribution):
                yield from part.family_tree()

    def expressions(self) -> list[Expr]:
        """Every parameter that is an expression, those of components included."""
        parts = (part for member in self.family_tree() for _, part in member._parts())
        return [part for part in parts if isinstance(part, Expr)]

    def mapped(self, change: Callable[[Operand, int], Operand]) -> Self:
        """A copy with `change(value, own_axes)` in place of each parameter."""

        def changed(name: str, part: Any) -> Any:
            if isinstance(part, Distribution):
                return part.mapped(lambda value, axes: change(value, axes + self.inner_axes))
            if isinstance(part, tuple | list):
                return type(part)(changed(name, item) for item in part)
            if isinstance(part, Support):
                lower, upper = changed(name, part.lower), changed(name, part.upper)
                return dataclasses.replace(part, lower=lower, upper=upper)
            if isinstance(part, Expr | np.ndarray):
                return change(part, self.domains.get(name, REAL).event_ndim)
            return part

        clone = copy.copy(self)
        vars(clone).update({name: changed(name, part) for name, part in self.parameters.items()})
        return clone

    def replaced(self, values: Mapping[Expr, Operand]) -> Self:
        """A copy in which these expressions have given way to other operands."""
        return self.mapped(
            lambda part, _: values.get(part, part) if isinstance(part, Expr) else part
        )

    def validate(self) -> None:
        """Check every parameter that depends on no unknown, data included."""
        for member in self.family_tree():
            member._check_parameters(with_data=True)

    def _check_parameters(self, *, with_data: bool) -> None:
        def settled(value: Operand) -> bool:
            return not varies(value) if with_data else not isinstance(value, Expr)

        _ = self.value_shape
        for name, value in self.parameters.items():
            if name in self.domains and settled(value):
                self._check_domain(name, current_value(value))
        for words, test in self.joint_conditions():
            if settled(test) and not np.all(current_value(test)):
                raise InputError(f"{self.family}: {words}.")

    def _check_domain(self, name: str, value: Array) -> None:
        domain = self.domains[name]
        inside = domain.contains(value)
        if not inside.all():
            raise InputError(
                f"{self.family}: {name} takes {domain}, but got {first_failure(inside, value)}."
            )

    def _require_numbers(self, method: str, *more: Operand) -> None:
        if self.expressions() or any(isinstance(value, Expr) for value in more):
            raise InputTypeError(
                f"{self.family}.{method} needs numbers, not expressions; to draw through a "
                "model, use fi.simulate."
            )

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={_brief(value)}" for name, value in self.parameters.items())
        return f"{self.family}({listed})"

    # The public face.

    def logpdf(self, x: Operand) -> Operand:
        """The log density (or log probability) at `x`, constants included; -inf off the support."""
        x = self._argument(x, "x")
        with np.errstate(all="ignore"):
            density = self.log_density(x)
            if isinstance(x, Expr) and self.support is REAL:
                return density
            result = choose(self.contains(x, edges=not isinstance(x, Expr)), density, -np.inf)
        if isinstance(result, Expr):
            return result
        # The parameters are valid, so a NaN here is inf - inf at an edge where the density is 0.
        undefined = np.isnan(x).any(axis=tuple(range(-self.support.event_ndim, 0)))
        return np.where(undefined, np.nan, np.where(np.isnan(result), -np.inf, result))[()]

    def contains(self, x: Operand, *, edges: bool = False) -> Operand:
        """Whether `x` is a possible value; with `edges`, or a limit of such values."""
        return self.support.contains(x, edges=edges)

    def describe_support(self) -> str:
        """The possible values, in words."""
        return str(self.support)

    def pdf(self, x: Operand) -> Operand:
        """The density (or probability) at `x`."""
        return np.exp(self.logpdf(x))

    def logcdf(self, x: Operand) -> Operand:
        """Log P(X <= x)."""
        return self._tail(self.log_lower_tail, x, below=-np.inf, above=0.0)

    def logsf(self, x: Operand) -> Operand:
        """Log P(X > x)."""
        return self._tail(self.log_upper_tail, x, below=0.0, above=-np.inf)

    def cdf(self, x: Operand) -> Operand:
        """P(X <= x)."""
        return np.exp(self.logcdf(x))

    def sf(self, x: Operand) -> Operand:
        """P(X > x)."""
        return np.exp(self.logsf(x))

    def ppf(self, p: Operand) -> Operand:
        """The smallest x in the support with P(X <= x) >= p."""
        p = self._argument(p, "p")
        if not isinstance(p, Expr) and not (valid := PROBABILITY.contains(p)).all():
            raise InputError(f"ppf takes {PROBABILITY}, but got {first_failure(valid, p)}.")
        with np.errstate(all="ignore"):
            inner = self.quantile(choose((p > 0) & (p < 1), p, 0.5))
        support = self.support
        return _plain(choose(p <= 0, support.lower, choose(p >= 1, support.upper, inner)))

    def sample(self, size: int | Shape | None = None, rng: Any = None) -> Any:
        """Random values: `size` of them (one for each set of parameters by default).

        As in numpy, the parameters must broadcast to `size`, and the axes of a vector or matrix
        value come after it. Discrete families give integers.
        """
        self._require_numbers("sample")
        batch = self.batch_shape if size is None else _as_size(size)
        if not fits_within(self.batch_shape, batch):
            raise ShapeError(
                f"{self.family}.sample: parameters of shape {self.batch_shape} do not broadcast "
                f"to size {batch}; ask for size {batch + self.batch_shape}."
            )
        return self._drawn(batch + self.event_shape, rng)[()]

    def sample_given(self, values: Mapping[Expr, Array], draws: int, shape: Shape, rng: Any) -> Any:
        """One value of `shape` per draw, given each of `expressions()` as (draws, *its shape)."""
        batch_ndim = len(shape) - len(self.event_shape)

        def aligned(part: Operand, own_axes: int) -> Operand:
            if not isinstance(part, Expr):
                return part
            padding = (1,) * (batch_ndim + own_axes - len(part.shape))
            stacked = np.asarray(values[part], dtype=np.float64)
            return stacked.reshape((len(stacked), *padding, *part.shape))

        concrete = self.mapped(aligned)
        concrete.validate()
        return concrete._drawn((draws, *shape), rng)

    def _drawn(self, shape: Shape, rng: Any) -> Any:
        with np.errstate(all="ignore"):
            values = np.asarray(self.draw(shape, as_generator(rng)))
        if not self.support.discrete:
            return values
        if values.dtype.kind == "f" and values.size and not np.abs(values).max() < 2.0**63:
            raise InputError(f"{self.family}: a draw is too large for a 64-bit integer.")
        return values.astype(np.int64, copy=False)

    def _argument(self, value: Operand, name: str) -> Operand:
        value = as_operand(value, f"{self.family}: {name}")
        shape, event = shape_of(value), self.event_shape
        if len(shape) < self.support.event_ndim or shape[len(shape) - len(event) :] != event:
            raise ShapeError(f"{self.family}: {name} has shape {shape}; it must end in {event}.")
        full = common_shape(f"{self.family} and {name}", [shape, self.value_shape])
        return value if isinstance(value, Expr) else broadcast(value, full)

    def _tail(
        self, formula: Callable[[Operand], Operand], x: Operand, *, below: float, above: float
    ) -> Operand:
        x, support = self._argument(x, "x"), self.support
        if support.discrete:
            x = np.floor(x)
        with np.errstate(all="ignore"):
            result = formula(x)
        if support.has_upper or not isinstance(x, Expr):
            result = choose(x >= support.upper, above, result)
        if support.has_lower or not isinstance(x, Expr):
            result = choose(self.below_mass(x), below, result)
        return _plain(result)

    def below_mass(self, x: Operand) -> Operand:
        """Whether P(X <= x) is 0 because `x` lies before the support."""
        lower = self.support.lower
        return (x < lower) | (x == -np.inf) if self.support.discrete else x <= lower


def require_distribution(value: object, where: str, *, scalar: bool = False) -> Distribution:
    """`value`, once it is known to be a distribution."""
    if isinstance(value, type) and issubclass(value, Distribution):
        raise InputTypeError(f"{where}: call the family, as in dist.{value.__name__}(...).")
    if not isinstance(value, Distribution):
        raise InputTypeError(
            f"{where} needs a distribution from fastinfer.dist, not {type(value).__name__}."
        )
    if scalar and value.support.event_ndim:
        raise InputError(f"{where} needs a scalar distribution, which {value.family} is not.")
    return value


def _plain(value: Operand) -> Operand:
    return value if isinstance(value, Expr) else np.asarray(value)[()]


def _as_size(size: int | Shape) -> Shape:
    sizes = np.atleast_1d(size)
    if sizes.ndim != 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
        raise InputError(f"size must be a count or a tuple of counts, not {size!r}.")
    return tuple(sizes.tolist())


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 6 else f"<array {value.shape}>"
    if isinstance(value, Expr):
        return (not value.args and getattr(value, "name", None)) or f"<expression {value.shape}>"
    return repr(value)
