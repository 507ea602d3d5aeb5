"""Exact samplers on the vector kernels. Each takes ``(rng, shape, *parameters)``.

Parameters broadcast to `shape`. Every chunk of the result has a random stream of its own, so large
results are drawn on threads without depending on their number.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer._kernels import runner, variates
from fastinfer.arguments import Array, float_array, require_memory
from fastinfer.errors import InputError, ShapeError
from fastinfer.seeding import Seed, new_streams

Shape: TypeAlias = tuple[int, ...]
Counts: TypeAlias = NDArray[np.int64]

MAX_RATE = 9e18  # Counts must fit in int64.
MAX_TRIALS = 2.0**53

_CHUNK = 1 << 17
_SECONDS_EACH = 2e-9
_LARGEST = sys.float_info.max
_UNUSED = np.zeros(1)
_FINITE = (-_LARGEST, _LARGEST, "finite")
_POSITIVE = (math.ulp(0), _LARGEST, "positive and finite")
_NOT_NEGATIVE = (0.0, _LARGEST, "finite and not negative")


def uniform(rng: Seed, shape: Shape, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Array:
    """Draw uniforms; with the default bounds, never 0 or 1."""
    bounds = _checked("low", low, shape, _FINITE), _checked("high", high, shape, _FINITE)
    return _reals("uniform", rng, shape, *bounds)


def normal(rng: Seed, shape: Shape, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Array:
    """Draw normals."""
    locations = _checked("A normal's loc", loc, shape, _FINITE)
    scales = _checked("A normal's scale", scale, shape, _NOT_NEGATIVE)
    return _reals("normal", rng, shape, locations, scales)


def exponential(rng: Seed, shape: Shape, scale: ArrayLike = 1.0) -> Array:
    """Draw exponentials with mean `scale`."""
    scales = _checked("An exponential's scale", scale, shape, _NOT_NEGATIVE)
    return _reals("exponential", rng, shape, _UNUSED, scales)


def gamma(rng: Seed, shape: Shape, a: ArrayLike, scale: ArrayLike = 1.0) -> Array:
    """Draw gamma variates of shape `a`. Those below 5e-324 round to 0: see `log_gamma`."""
    shapes = _checked("A gamma's shape", a, shape, _POSITIVE)
    scales = _checked("A gamma's scale", scale, shape, _NOT_NEGATIVE)
    return _reals("gamma", rng, shape, shapes, scales)


def log_gamma(rng: Seed, shape: Shape, a: ArrayLike) -> Array:
    """Draw the logarithms of standard gamma variates, which stay finite for a tiny shape `a`."""
    shapes = _checked("A gamma's shape", a, shape, _POSITIVE)
    return _reals("log_gamma", rng, shape, shapes, _UNUSED)


def beta(rng: Seed, shape: Shape, a: ArrayLike, b: ArrayLike) -> Array:
    """Draw beta variates."""
    first = _checked("A beta's a", a, shape, _POSITIVE)
    return _reals("beta", rng, shape, first, _checked("A beta's b", b, shape, _POSITIVE))


def poisson(rng: Seed, shape: Shape, rate: ArrayLike) -> Counts:
    """Draw Poisson counts.

    Examples
    --------
    >>> poisson(0, (2, 3), [0, 0, 1e9]).round(-6)
    array([[         0,          0, 1000000000],
           [         0,          0, 1000000000]])
    """
    rates = _checked("A Poisson rate", rate, shape, (0.0, MAX_RATE, "between 0 and 9e18"))
    return _counts("poisson", rng, shape, rates, _UNUSED)


def binomial(rng: Seed, shape: Shape, n: ArrayLike, p: ArrayLike) -> Counts:
    """Draw the numbers of successes in `n` trials."""
    trials = _checked("A binomial's n", n, shape, (0.0, MAX_TRIALS, "between 0 and 2**53"))
    if (broken := trials != np.floor(trials)).any():
        raise InputError(f"A binomial's n must be a whole number, not {trials[broken][0]}.")
    chances = _checked("A binomial's p", p, shape, (0.0, 1.0, "between 0 and 1"))
    return _counts("binomial", rng, shape, trials, chances)


def categorical(rng: Seed, shape: Shape, weights: ArrayLike) -> Counts:
    """Draw positions along the last axis of `weights`, which need not sum to 1."""
    table = np.atleast_1d(float_array("weights", weights))
    _require_within("A category's weight", table, _NOT_NEGATIVE)
    rows = np.arange(math.prod(table.shape[:-1])).reshape(table.shape[:-1])
    cumulative = np.cumsum(table, axis=-1).reshape(rows.size, table.shape[-1])
    totals = cumulative[:, -1] if table.shape[-1] else np.zeros(1)
    _require_within("The sum of the weights", totals, (sys.float_info.min, *_POSITIVE[1:]))

    def kernel(state: NDArray[np.uint64], own: Counts, out: Counts) -> None:
        variates.draw_categories(state, cumulative, own, out)

    return _in_chunks(kernel, rng, shape, np.int64, _spread("The weights", rows, shape))


def _checked(name: str, value: ArrayLike, shape: Shape, allowed: tuple[float, float, str]) -> Array:
    if isinstance(value, float) and allowed[0] <= value <= allowed[1]:
        return np.array([value])
    values = float_array(name, value)
    _require_within(name, values, allowed)
    return _spread(name, values, shape)


def _require_within(name: str, values: Array, allowed: tuple[float, float, str]) -> None:
    low, high, wording = allowed
    if values.size:
        for extreme in (values.item(),) if values.size == 1 else (values.min(), values.max()):
            if not low <= extreme <= high:
                raise InputError(f"{name} must be {wording}, not {extreme:g}.")


def _spread(name: str, values: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Return one value, or one for each variate."""
    if values.size == 1 or values.shape == shape:
        return values.ravel()
    _require_room(shape, arrays=2)
    try:
        return np.broadcast_to(values, shape).ravel()
    except ValueError:
        raise ShapeError(
            f"{name} has shape {values.shape}, which does not broadcast to the draws' {shape}."
        ) from None


def _require_room(shape: Shape, arrays: int) -> None:
    require_memory("The sample", 8.0 * arrays * math.prod(shape), "Draw it in several parts.")


def _reals(law: str, rng: Seed, shape: Shape, *parameters: Array) -> Array:
    kernel = functools.partial(variates.draw_reals, law)
    return _in_chunks(kernel, rng, shape, np.float64, *parameters)


def _counts(law: str, rng: Seed, shape: Shape, *parameters: Array) -> Counts:
    kernel = functools.partial(variates.draw_counts, law)
    return _in_chunks(kernel, rng, shape, np.int64, *parameters)


def _in_chunks(
    kernel: Callable[..., None], rng: Seed, shape: Shape, dtype: type, *parameters: NDArray[Any]
) -> NDArray[Any]:
    _require_room(shape, arrays=1)
    out: NDArray[Any] = np.empty(shape, dtype)
    flat = out.reshape(-1)
    states = new_streams(rng, -(-flat.size // _CHUNK))

    def draw_chunk(index: int, _: object) -> None:
        part = slice(index * _CHUNK, (index + 1) * _CHUNK)
        own = (each if len(each) == 1 else each[part] for each in parameters)
        kernel(states[index], *own, flat[part])

    if len(states) == 1:
        kernel(states[0], *parameters, flat)
    else:
        runner.run(draw_chunk, len(states), seconds=flat.size * _SECONDS_EACH)
    return out
