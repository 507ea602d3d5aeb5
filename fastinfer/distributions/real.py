"""Continuous families on the whole real line, and the uniform."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import numpy as np

from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution
from fastinfer.distributions.operands import (
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    Array,
    Operand,
    Shape,
    log_complement,
    shifted,
)
from fastinfer.distributions.support import POSITIVE, REAL, Support
from fastinfer.expr import math as special


def centre_and_spread(values: Array) -> tuple[float, float]:
    """The median and half the interquartile range, or some positive spread if that is 0."""
    low, median, high = np.quantile(values[:: len(values) // 4096 + 1], [0.25, 0.5, 0.75])
    return float(median), float((high - low) / 2 or values.std() or abs(median) or 1.0)


class LocationScale(Distribution):
    """A family of shifts and stretches of one standard distribution, symmetric by default."""

    domains = {"loc": REAL, "scale": POSITIVE}
    symmetric = True
    loc: Operand
    scale: Operand

    def __init__(self, loc: Operand = 0.0, scale: Operand = 1.0) -> None:
        self._store(loc=loc, scale=scale)

    def _standard_log_density(self, z: Operand) -> Operand:
        raise NotImplementedError

    def _standard_log_cdf(self, z: Operand) -> Operand:
        raise NotImplementedError

    def _standard_log_sf(self, z: Operand) -> Operand:
        return self._standard_log_cdf(-z)

    def _standard_quantile(self, p: Operand) -> Operand:
        raise NotImplementedError

    def log_density(self, x: Operand) -> Operand:
        return self._standard_log_density((x - self.loc) / self.scale) - np.log(self.scale)

    def log_lower_tail(self, x: Operand) -> Operand:
        return self._standard_log_cdf((x - self.loc) / self.scale)

    def log_upper_tail(self, x: Operand) -> Operand:
        return self._standard_log_sf((x - self.loc) / self.scale)

    def quantile(self, p: Operand) -> Operand:
        return self.loc + self.scale * self._standard_quantile(p)

    def standardized(self) -> tuple[Distribution, Callable[[Operand], Operand]]:
        standard = copy.copy(self)
        standard._store(loc=0.0, scale=1.0)
        return standard, lambda z: shifted(self.scale * z, self.loc)

    def typical(self) -> Operand:
        return self.loc

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        loc, scale = centre_and_spread(values)
        return {"loc": loc, "scale": scale}


class Normal(LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    Examples
    --------
    >>> round(float(Normal(0, 2).cdf(2)), 4)
    0.8413
    """

    def _standard_log_density(self, z: Operand) -> Operand:
        return -0.5 * np.square(z) - LOG_SQRT_2PI

    def _standard_log_cdf(self, z: Operand) -> Operand:
        return special.log_ndtr(z)

    def _standard_quantile(self, p: Operand) -> Operand:
        return special.ndtri(p)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return variates.normal(rng, shape, self.loc, self.scale)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"loc": float(values.mean()), "scale": float(values.std()) or 1.0}


class Cauchy(LocationScale):
    """The Cauchy distribution with median `loc` and half-width `scale`.

    Examples
    --------
    >>> round(float(Cauchy(0, 2).cdf(2)), 4)
    0.75
    """

    def _standard_log_density(self, z: Operand) -> Operand:
        return -np.log1p(np.square(z)) - LOG_PI

    def _standard_log_cdf(self, z: Operand) -> Operand:
        left, right = np.arctan2(1.0, -z) / np.pi, np.arctan2(1.0, z) / np.pi
        return np.where(z < 0, np.log(left), np.log1p(-right))

    def _standard_quantile(self, p: Operand) -> Operand:
        return np.sin(np.pi * (p - 0.5)) / np.sin(np.pi * np.minimum(p, 1 - p))


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom, centre `loc` and scale `scale`.

    Examples
    --------
    >>> round(float(StudentT(10).ppf(0.975)), 3)
    2.228
    """

    domains = {"df": POSITIVE, **LocationScale.domains}
    df: Operand

    def __init__(self, df: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> None:
        self._store(df=df, loc=loc, scale=scale)

    def _standard_log_density(self, z: Operand) -> Operand:
        constant = -special.betaln(0.5, 0.5 * self.df) - 0.5 * np.log(self.df)
        return constant - 0.5 * (self.df + 1) * np.log1p(np.square(z) / self.df)

    def _standard_log_cdf(self, z: Operand) -> Operand:
        # The incomplete beta form has a kink at 0 and loses digits near it: use the series there.
        df = self.df
        tail = special.log_betainc(0.5 * df, 0.5, df / (df + np.square(z))) - LOG_2
        middle = special.betainc(0.5, 0.5 * df, np.square(z) / (df + np.square(z)))
        series = z * np.exp(self._standard_log_density(0.0)) * (1 - (df + 1) / (6 * df) * z * z)
        half = np.where(np.abs(z) < 1e-4 * np.minimum(df, 1.0), series, 0.5 * np.sign(z) * middle)
        outer = np.where(z < 0, tail, log_complement(tail))
        return np.where(np.abs(z) < np.minimum(df, 1.0), np.log(0.5 + half), outer)

    def quantile(self, p: Operand) -> Operand:
        from scipy.special import stdtrit

        self._require_numbers("ppf", p)
        return self.loc + self.scale * stdtrit(self.df, p)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        log_precision = variates.log_gamma(rng, shape, 0.5 * self.df) - np.log(0.5 * self.df)
        spread = variates.normal(rng, shape, 0.0, self.scale) * np.exp(-0.5 * log_precision)
        return np.asarray(shifted(spread, self.loc))

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        loc, spread = centre_and_spread(values)
        thinned = values[:: len(values) // 4096 + 1]
        # The 90th percentile of |t| in units of its median, for df = 1, 2, 3, 5, 10 and 30.
        reach = np.quantile(np.abs(thinned - loc), 0.9) / spread
        ratios, dfs = [2.486, 2.590, 2.773, 3.077, 3.576, 6.314], [30, 10, 5, 3, 2, 1]
        inverse_df = float(np.interp(reach, ratios, np.reciprocal(np.array(dfs, float))))
        return {"df": 1 / inverse_df, "loc": loc, "scale": spread / (0.674 + 0.3 * inverse_df)}


class Laplace(LocationScale):
    """The double exponential distribution, with density exp(-|x - loc| / scale) / (2 scale).

    Examples
    --------
    >>> round(float(Laplace(0, 1).pdf(0)), 4)
    0.5
    """

    def _standard_log_density(self, z: Operand) -> Operand:
        return -np.abs(z) - LOG_2

    def _standard_log_cdf(self, z: Operand) -> Operand:
        return np.where(z < 0, z - LOG_2, np.log1p(-0.5 * np.exp(-z)))

    def _standard_quantile(self, p: Operand) -> Operand:
        return np.where(p < 0.5, np.log(2 * p), -np.log(2 * (1 - p)))

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        median = float(np.median(values))
        return {"loc": median, "scale": float(np.abs(values - median).mean()) or 1.0}


class Logistic(LocationScale):
    """The logistic distribution, whose distribution function is expit((x - loc) / scale).

    Examples
    --------
    >>> round(float(Logistic(0, 1).pdf(0)), 4)
    0.25
    """

    def _standard_log_density(self, z: Operand) -> Operand:
        return z - 2 * special.softplus(z)

    def _standard_log_cdf(self, z: Operand) -> Operand:
        return special.log_expit(z)

    def _standard_quantile(self, p: Operand) -> Operand:
        return special.logit(p)


class Gumbel(LocationScale):
    """The Gumbel distribution of maxima, with distribution function exp(-exp(-(x - loc) / scale)).

    Examples
    --------
    >>> round(float(Gumbel(0, 1).cdf(0)), 4)
    0.3679
    """

    symmetric = False

    def _standard_log_density(self, z: Operand) -> Operand:
        return -z - np.exp(-z)

    def _standard_log_cdf(self, z: Operand) -> Operand:
        return -np.exp(-z)

    def _standard_log_sf(self, z: Operand) -> Operand:
        return log_one_minus_exp_of_exp(-z)

    def _standard_quantile(self, p: Operand) -> Operand:
        return -np.log(-np.log(p))

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        scale = float(values.std()) * math.sqrt(6) / math.pi or 1.0
        return {"loc": float(values.mean()) - np.euler_gamma * scale, "scale": scale}


class Uniform(Distribution):
    """The uniform distribution between `low` and `high`.

    Examples
    --------
    >>> round(float(Uniform(0, 4).cdf(1)), 4)
    0.25
    """

    domains = {"low": REAL, "high": REAL}
    low: Operand
    high: Operand

    def __init__(self, low: Operand = 0.0, high: Operand = 1.0) -> None:
        self._store(low=low, high=high)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self.low, self.high, closed=True)

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        return [("low must be less than high", self.low < self.high)]

    def log_density(self, x: Operand) -> Operand:
        return -np.log(self.high - self.low)

    def log_lower_tail(self, x: Operand) -> Operand:
        return np.log((x - self.low) / (self.high - self.low))

    def log_upper_tail(self, x: Operand) -> Operand:
        return np.log((self.high - x) / (self.high - self.low))

    def quantile(self, p: Operand) -> Operand:
        return self.low + (self.high - self.low) * p

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return variates.uniform(rng, shape, self.low, self.high)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        margin = float(np.ptp(values)) / len(values) or 1.0
        return {"low": float(values.min()) - margin, "high": float(values.max()) + margin}


def log_one_minus_exp_of_exp(t: Operand) -> Operand:
    """log(1 - exp(-exp(t))), also where exp(t) underflows."""
    return np.where(t < -40, t, log_complement(-np.exp(t)))
