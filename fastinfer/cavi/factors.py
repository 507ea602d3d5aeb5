"""The factor of a precision: a gamma distribution, or a number that is known."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer._kernels import elementary
from fastinfer.arguments import Array, positive_number
from fastinfer.distributions import Distribution, Gamma
from fastinfer.errors import InputTypeError

LOG_2PI = math.log(2 * math.pi)


def digamma(x: ArrayLike) -> Array:
    """Return the digamma function, without the cost of importing scipy."""
    out = np.array(x, dtype=np.float64)
    elementary.polygamma(0, out.reshape(-1), out.reshape(-1))
    return out


def lgamma(x: ArrayLike) -> Array:
    """Return the log gamma function, without the cost of importing scipy."""
    out = np.array(x, dtype=np.float64)
    elementary.apply64("lgamma", out.reshape(-1), out.reshape(-1))
    return out


@dataclass(frozen=True)
class GammaPrecision:
    """A precision with a gamma distribution."""

    shape: float
    rate: float

    @property
    def mean(self) -> float:
        return self.shape / self.rate

    def given(self, count: float, squares: float) -> GammaPrecision:
        """Return the factor after `count` normal deviates with this expected sum of squares."""
        return GammaPrecision(self.shape + count / 2, self.rate + squares / 2)

    def log_marginal(self, count: float, squares: float) -> float:
        """Return those deviates' log density with the precision integrated out.

        It is also their expected log density, less the factor's divergence from this prior, when
        the factor is `given` them.
        """
        return self._log_scale() - self.given(count, squares)._log_scale() - count / 2 * LOG_2PI

    def public(self) -> Any:
        """Return it as users see it."""
        return Gamma(self.shape, self.rate)

    def _log_scale(self) -> float:
        return self.shape * math.log(self.rate) - math.lgamma(self.shape)


@dataclass(frozen=True)
class KnownPrecision:
    """A precision that is fixed, with the methods of `GammaPrecision`."""

    mean: float

    def given(self, count: float, squares: float) -> KnownPrecision:
        return self

    def log_marginal(self, count: float, squares: float) -> float:
        return (count * (math.log(self.mean) - LOG_2PI) - self.mean * squares) / 2

    def public(self) -> Any:
        return self.mean


Precision = GammaPrecision | KnownPrecision


def gamma_prior(name: str, given: Any, default: GammaPrecision) -> GammaPrecision:
    """Read a prior that the user gave as a `dist.Gamma`, or left out."""
    if given is None:
        return default
    if not isinstance(given, Gamma) or given.expressions() or given.batch_shape:
        raise InputTypeError(f"{name} must be a dist.Gamma of two numbers, not {given!r}.")
    return GammaPrecision(float(given.shape), float(given.rate))


def precision_prior(name: str, given: Any, default: GammaPrecision) -> Precision:
    """Read a precision that the user gave as a `dist.Gamma` or a known number, or left out."""
    if given is None or isinstance(given, Distribution):
        return gamma_prior(name, given, default)
    return KnownPrecision(positive_number(name, given))
