"""Continuous families on the positive half-line and the unit interval."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution
from fastinfer.distributions.discrete import log_beta_tail
from fastinfer.distributions.operands import (
    LOG_2,
    LOG_PI,
    LOG_SQRT_2PI,
    Array,
    Operand,
    Shape,
    shifted,
    times_log,
    times_log1m,
)
from fastinfer.distributions.real import Normal, log_one_minus_exp_of_exp
from fastinfer.distributions.support import NONNEGATIVE, POSITIVE, REAL, UNIT_INTERVAL, Support
from fastinfer.expr import math as special


class HalfNormal(Distribution):
    """The absolute value of a normal with mean 0 and standard deviation `scale`.

    Examples
    --------
    >>> round(float(HalfNormal(1).cdf(1)), 4)
    0.6827
    """

    domains = {"scale": POSITIVE}
    support = NONNEGATIVE
    scale: Operand

    def __init__(self, scale: Operand = 1.0) -> None:
        self._store(scale=scale)

    def log_density(self, x: Operand) -> Operand:
        return -0.5 * np.square(x / self.scale) - np.log(self.scale) + (LOG_2 - LOG_SQRT_2PI)

    def log_lower_tail(self, x: Operand) -> Operand:
        t = x / (self.scale * math.sqrt(2))
        return np.where(t < 0.5, np.log(special.erf(t)), np.log1p(-special.erfc(t)))

    def log_upper_tail(self, x: Operand) -> Operand:
        z = x / self.scale
        near = np.log1p(-special.erf(z / math.sqrt(2)))
        return np.where(z < 0.5, near, special.log_ndtr(-z) + LOG_2)

    def quantile(self, p: Operand) -> Operand:
        series = math.sqrt(math.pi / 2) * p * (1 + math.pi / 12 * p * p)
        return self.scale * np.where(p < 3e-4, series, -special.ndtri(0.5 * (1 - p)))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.abs(variates.normal(rng, shape, 0.0, self.scale))

    def typical(self) -> Operand:
        return np.minimum(0.6745 * self.scale, np.sqrt(self.scale))

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"scale": math.sqrt(np.mean(values**2)) or 1.0}


class HalfCauchy(Distribution):
    """The absolute value of a Cauchy with centre 0 and scale `scale`.

    Examples
    --------
    >>> round(float(HalfCauchy(5).cdf(5)), 4)
    0.5
    """

    domains = {"scale": POSITIVE}
    support = NONNEGATIVE
    scale: Operand

    def __init__(self, scale: Operand = 1.0) -> None:
        self._store(scale=scale)

    def log_density(self, x: Operand) -> Operand:
        return -np.log1p(np.square(x / self.scale)) - np.log(self.scale) + (LOG_2 - LOG_PI)

    def log_lower_tail(self, x: Operand) -> Operand:
        return _log_angle_share(x, self.scale)

    def log_upper_tail(self, x: Operand) -> Operand:
        return _log_angle_share(self.scale, x)

    def quantile(self, p: Operand) -> Operand:
        return self.scale * np.sin(0.5 * np.pi * p) / np.sin(0.5 * np.pi * (1 - p))

    def typical(self) -> Operand:
        return np.minimum(self.scale, np.sqrt(self.scale))

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"scale": float(np.median(values)) or 1.0}


def _log_angle_share(rise: Operand, run: Operand) -> Operand:
    share, rest = np.arctan2(rise, run) * (2 / np.pi), np.arctan2(run, rise) * (2 / np.pi)
    return np.where(rise < run, np.log(share), np.log1p(-rest))


class Exponential(Distribution):
    """The exponential distribution with mean 1 / `rate`.

    Examples
    --------
    >>> float(Exponential(2).logsf(3))
    -6.0
    """

    domains = {"rate": POSITIVE}
    support = NONNEGATIVE
    rate: Operand

    def __init__(self, rate: Operand = 1.0) -> None:
        self._store(rate=rate)

    def log_density(self, x: Operand) -> Operand:
        return np.log(self.rate) - self.rate * x

    def log_hazard(self, x: Operand) -> Operand:
        """The log of the density over the upper tail."""
        return np.log(self.rate)

    def log_upper_tail(self, x: Operand) -> Operand:
        return -self.rate * x

    def quantile(self, p: Operand) -> Operand:
        return -np.log1p(-p) / self.rate

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return variates.exponential(rng, shape, 1 / self.rate)

    def typical(self) -> Operand:
        return np.minimum(1 / self.rate, 1 / np.sqrt(self.rate))

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"rate": 1 / (float(values.mean()) or 1.0)}


class LogNormal(Distribution):
    """The exponential of a normal with mean `loc` and standard deviation `scale`.

    Examples
    --------
    >>> round(float(LogNormal(0, 1).ppf(0.5)), 4)
    1.0
    """

    domains = {"loc": REAL, "scale": POSITIVE}
    support = POSITIVE
    loc: Operand
    scale: Operand

    def __init__(self, loc: Operand = 0.0, scale: Operand = 1.0) -> None:
        self._store(loc=loc, scale=scale)

    def log_density(self, x: Operand) -> Operand:
        z = (np.log(x) - self.loc) / self.scale
        return -0.5 * np.square(z) - np.log(self.scale) - np.log(x) - LOG_SQRT_2PI

    def log_lower_tail(self, x: Operand) -> Operand:
        return special.log_ndtr((np.log(x) - self.loc) / self.scale)

    def log_upper_tail(self, x: Operand) -> Operand:
        return special.log_ndtr((self.loc - np.log(x)) / self.scale)

    def quantile(self, p: Operand) -> Operand:
        return np.exp(self.loc + self.scale * special.ndtri(p))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.exp(variates.normal(rng, shape, self.loc, self.scale))

    def standardized(self) -> tuple[Distribution, Callable[[Operand], Operand]]:
        return Normal(), lambda z: np.exp(shifted(self.scale * z, self.loc))

    def typical(self) -> Operand:
        return np.exp(self.loc)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        logs = np.log(values)
        return {"loc": float(logs.mean()), "scale": float(logs.std()) or 1.0}


class Weibull(Distribution):
    """The Weibull distribution, with upper tail exp(-(x / scale) ** shape).

    Examples
    --------
    >>> round(float(Weibull(2, 1).logsf(3)), 4)
    -9.0
    """

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    support = POSITIVE
    shape: Operand
    scale: Operand

    def __init__(self, shape: Operand, scale: Operand = 1.0) -> None:
        self._store(shape=shape, scale=scale)

    def _log_cumulative_hazard(self, x: Operand) -> Operand:
        return self.shape * (np.log(x) - np.log(self.scale))

    def log_hazard(self, x: Operand) -> Operand:
        """The log of the density over the upper tail."""
        return np.log(self.shape) + times_log(self.shape - 1, x) - self.shape * np.log(self.scale)

    def log_density(self, x: Operand) -> Operand:
        return self.log_hazard(x) + self.log_upper_tail(x)

    def log_lower_tail(self, x: Operand) -> Operand:
        return log_one_minus_exp_of_exp(self._log_cumulative_hazard(x))

    def log_upper_tail(self, x: Operand) -> Operand:
        return -np.exp(self._log_cumulative_hazard(x))

    def quantile(self, p: Operand) -> Operand:
        return self.scale * (-np.log1p(-p)) ** (1 / self.shape)

    def typical(self) -> Operand:
        return self.scale

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        logs = np.log(values)
        shape = math.pi / math.sqrt(6) / (float(logs.std()) or 1.0)
        return {"shape": shape, "scale": math.exp(logs.mean() + np.euler_gamma / shape)}


class Pareto(Distribution):
    """The Pareto distribution, with upper tail (scale / x) ** shape for x >= scale.

    Examples
    --------
    >>> round(float(Pareto(2, 1).sf(10)), 4)
    0.01
    """

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    shape: Operand
    scale: Operand

    def __init__(self, shape: Operand, scale: Operand = 1.0) -> None:
        self._store(shape=shape, scale=scale)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self.scale, closed=True)

    def log_density(self, x: Operand) -> Operand:
        return np.log(self.shape) - np.log(x) - self.shape * (np.log(x) - np.log(self.scale))

    def log_upper_tail(self, x: Operand) -> Operand:
        return -self.shape * np.log1p((x - self.scale) / self.scale)

    def quantile(self, p: Operand) -> Operand:
        return self.scale * np.exp(-np.log1p(-p) / self.shape)

    def typical(self) -> Operand:
        return self.scale * (1 + 1 / self.shape)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        shape = 1 / (float(np.log(values / values.min()).mean()) or 1.0)
        return {"shape": shape, "scale": float(values.min()) * math.exp(-1 / (shape * len(values)))}


class Beta(Distribution):
    """The beta distribution, with density proportional to x ** (a - 1) * (1 - x) ** (b - 1).

    Examples
    --------
    >>> round(float(Beta(2, 2).pdf(0.5)), 4)
    1.5
    """

    domains = {"a": POSITIVE, "b": POSITIVE}
    support = UNIT_INTERVAL
    a: Operand
    b: Operand

    def __init__(self, a: Operand, b: Operand) -> None:
        self._store(a=a, b=b)

    def log_density(self, x: Operand) -> Operand:
        kernel = times_log(self.a - 1, x) + times_log1m(self.b - 1, x)
        return kernel - special.betaln(self.a, self.b)

    def log_lower_tail(self, x: Operand) -> Operand:
        return special.log_betainc(self.a, self.b, x)

    def log_upper_tail(self, x: Operand) -> Operand:
        return log_beta_tail(self.b, self.a, 1 - x, x)

    def quantile(self, p: Operand) -> Operand:
        from scipy.special import betaincinv

        return betaincinv(self.a, self.b, p)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return variates.beta(rng, shape, self.a, self.b)

    def typical(self) -> Operand:
        return self.a / (self.a + self.b)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        mean, variance = float(values.mean()), float(values.var())
        total = max(mean * (1 - mean) / variance - 1, 0.01) if variance else 2.0
        return {"a": mean * total, "b": (1 - mean) * total}
