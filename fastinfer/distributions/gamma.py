"""The gamma distribution and its relatives."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution
from fastinfer.distributions.operands import Array, Operand, Shape, times_log
from fastinfer.distributions.support import POSITIVE
from fastinfer.expr import math as special


class Gamma(Distribution):
    """The gamma distribution with mean `shape` / `rate`.

    Examples
    --------
    >>> round(float(Gamma(2, 5).ppf(0.5)), 4)
    0.3357
    """

    domains = {"shape": POSITIVE, "rate": POSITIVE}
    support = POSITIVE
    shape: Operand
    rate: Operand

    def __init__(self, shape: Operand, rate: Operand = 1.0) -> None:
        self._store(shape=shape, rate=rate)

    def log_density(self, x: Operand) -> Operand:
        constant = self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return constant + times_log(self.shape - 1, x) - self.rate * x

    def log_lower_tail(self, x: Operand) -> Operand:
        return special.log_gammainc(self.shape, self.rate * x)

    def log_upper_tail(self, x: Operand) -> Operand:
        return special.log_gammaincc(self.shape, self.rate * x)

    def quantile(self, p: Operand) -> Operand:
        from scipy.special import gammaincinv

        return gammaincinv(self.shape, p) / self.rate

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return variates.gamma(rng, shape, self.shape, 1 / self.rate)

    def typical(self) -> Operand:
        return self.shape / self.rate

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        # The closed-form approximation of Choi and Wette (1969), within 1.5% of the estimate.
        mean = float(values.mean())
        gap = max(math.log(mean) - float(np.log(values).mean()), 1e-15)
        shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return {"shape": shape, "rate": shape / mean}


class ChiSquared(Gamma):
    """The chi-squared distribution with `df` degrees of freedom.

    Examples
    --------
    >>> round(float(ChiSquared(1).ppf(0.95)), 3)
    3.841
    """

    domains = {"df": POSITIVE}
    rate = 0.5
    df: Operand

    def __init__(self, df: Operand) -> None:
        self._store(df=df)

    @property
    def shape(self) -> Operand:
        """The shape of the gamma distribution that this is."""
        return 0.5 * self.df

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"df": float(values.mean())}


class InverseGamma(Distribution):
    """The reciprocal of a gamma variable with this `shape` and with `scale` as its rate.

    Examples
    --------
    >>> round(float(InverseGamma(1, 2).logcdf(1)), 4)
    -2.0
    """

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    support = POSITIVE
    shape: Operand
    scale: Operand

    def __init__(self, shape: Operand, scale: Operand = 1.0) -> None:
        self._store(shape=shape, scale=scale)

    def log_density(self, x: Operand) -> Operand:
        constant = self.shape * np.log(self.scale) - special.gammaln(self.shape)
        return constant - (self.shape + 1) * np.log(x) - self.scale / x

    def log_lower_tail(self, x: Operand) -> Operand:
        return special.log_gammaincc(self.shape, self.scale / x)

    def log_upper_tail(self, x: Operand) -> Operand:
        return special.log_gammainc(self.shape, self.scale / x)

    def quantile(self, p: Operand) -> Operand:
        from scipy.special import gammainccinv

        return self.scale / gammainccinv(self.shape, p)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.asarray(self.scale / variates.gamma(rng, shape, self.shape))

    def typical(self) -> Operand:
        return self.scale / self.shape

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        reciprocal = Gamma.guess(1 / values)
        return {"shape": reciprocal["shape"], "scale": reciprocal["rate"]}
