"""The base class of every distribution: its public face, and the edges of its support."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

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
    first_failure,
    fits_within,
    log_complement,
    shape_of,
)
from fastinfer.distributions.parameters import Parameterized
from fastinfer.distributions.support import PROBABILITY, REAL, Support
from fastinfer.errors import InputError, InputTypeError, ShapeError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.seeding import as_generator


class Distribution(Parameterized):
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

    support: Support = REAL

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

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        """Rough estimates of the parameters from a sample; any may be left out."""
        return {}

    @property
    def normalized(self) -> bool:
        """Whether the density integrates to 1."""
        return all(part.normalized for _, part in self._parts() if isinstance(part, Distribution))

    @property
    def has_cdf(self) -> bool:
        """Whether `cdf` and its relatives are available."""
        cls = type(self)
        return (
            cls.log_lower_tail is not Distribution.log_lower_tail
            or cls.log_upper_tail is not Distribution.log_upper_tail
        )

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
