"""Where the arguments of the function come from: plain, mirrored or quasi-random draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastinfer._kernels import elementary
from fastinfer.arguments import Array
from fastinfer.distributions import Distribution, MultivariateNormal, Normal, variates
from fastinfer.errors import InputError, LimitError

#: Gives the next `count` draws of each distribution.
Source: TypeAlias = Callable[[int], list[Any]]

_SOBOL_BITS = 52
_MOST_SOBOL_COORDINATES = 21_201


def coordinates(laws: Sequence[Distribution]) -> int:
    """Return how many numbers one draw of them all holds."""
    return sum(math.prod(law.value_shape) for law in laws)


def plain(laws: Sequence[Distribution], rng: np.random.Generator) -> Source:
    """Draw independently."""
    return lambda count: [law.sample((count, *law.batch_shape), rng=rng) for law in laws]


def antithetic(laws: Sequence[Distribution], rng: np.random.Generator) -> Source:
    """Draw pairs of neighbouring rows at opposite quantiles."""

    def source(count: int) -> list[Any]:
        levels = np.empty((count, coordinates(laws)))
        levels[::2] = variates.uniform(rng, levels[::2].shape)
        np.subtract(1, levels[::2], out=levels[1::2])
        return _at_levels(laws, levels)

    return source


def sobol(laws: Sequence[Distribution], rng: np.random.Generator) -> Source:
    """Follow one scrambled Sobol sequence."""
    from scipy.stats import qmc

    if coordinates(laws) > _MOST_SOBOL_COORDINATES:
        raise LimitError(
            f"Sobol points have at most {_MOST_SOBOL_COORDINATES:,} coordinates; use plain draws."
        )
    engine = qmc.Sobol(coordinates(laws), bits=_SOBOL_BITS, seed=rng)
    return lambda count: _at_levels(laws, engine.random(count) + 2.0 ** -(_SOBOL_BITS + 1))


def _at_levels(laws: Sequence[Distribution], levels: Array) -> list[Any]:
    ends = np.cumsum([math.prod(law.value_shape) for law in laws])[:-1]
    parts = zip(laws, np.split(levels, ends, axis=1), strict=True)
    return [_quantiles(law, part.reshape(len(levels), *law.value_shape)) for law, part in parts]


def _quantiles(law: Any, levels: Array) -> Any:
    if type(law) in (Normal, MultivariateNormal):
        noise = np.empty(levels.shape)
        elementary.apply64("ndtri", levels.ravel(), noise.reshape(-1))
        if type(law) is Normal:
            return law.loc + law.scale * noise
        given = law.parameters
        root = np.tril(given["chol"]) if "chol" in given else np.linalg.cholesky(given["cov"])
        return law.loc + np.einsum("...ij,...j->...i", root, noise)
    if law.support.event_ndim or not law.has_cdf:
        raise InputError(
            f"Antithetic and Sobol draws need quantiles, which {law.family} lacks; use plain draws."
        )
    with np.errstate(all="ignore"):
        values = np.asarray(law.quantile(levels))
    return values.astype(np.int64) if law.support.discrete else values
