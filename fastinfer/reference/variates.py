"""Replays the variate kernels: the same proposals, judged by exact densities with no squeeze."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from fastinfer.arguments import Array
from fastinfer.reference.streams import Words, lane_normals, lane_words, to_uniform

Trial: TypeAlias = Callable[..., tuple[Array, NDArray[np.bool_]]]

_BLOCK = 512
_REJECTION_FROM = 24


def _uniforms(state: Words, count: int) -> Array:
    return to_uniform(lane_words(state, 2 * -(-count // 16))).ravel()[:count]


def _normals(state: Words, count: int) -> Array:
    return lane_normals(state, -(-count // 16)).ravel()[:count]


def _blocks(*arrays: NDArray[Any]) -> Iterator[list[NDArray[Any]]]:
    count = len(arrays[0])
    whole = [array if len(array) == count else np.repeat(array, count) for array in arrays]
    for start in range(0, count, _BLOCK):
        yield [array[start : start + _BLOCK] for array in whole]


def _by_rejection(trial: Trial, state: Words, *parameters: Array) -> Array:
    values = np.empty(len(parameters[0]))
    waiting = np.arange(len(values))
    while len(waiting):
        values[waiting], accepted = trial(state, *(each[waiting] for each in parameters))
        waiting = waiting[~accepted]
    return values


def _gamma_trial(state: Words, shape: Array) -> tuple[Array, NDArray[np.bool_]]:
    z, u = _normals(state, len(shape)), _uniforms(state, len(shape))
    d = shape - 1 / 3
    v = (1 + z / np.sqrt(9 * d)) ** 3
    return d * v, np.log(u) < z**2 / 2 + d * (1 - v + np.log(v))


def _log_gamma(state: Words, shape: Array) -> Array:
    small = shape < 1
    values: Array = np.log(_by_rejection(_gamma_trial, state, shape + small))
    values[small] += np.log(_uniforms(state, int(small.sum()))) / np.maximum(shape[small], 1e-300)
    return values


def _beta(state: Words, a: Array, b: Array) -> Array:
    log_odds = _log_gamma(state, a) - _log_gamma(state, b)
    return np.exp(-np.logaddexp(0, -log_odds))


_REAL_LAWS: dict[str, Callable[[Words, Array, Array], Array]] = {
    "uniform": lambda state, low, high: low + (high - low) * _uniforms(state, len(low)),
    "normal": lambda state, loc, scale: loc + scale * _normals(state, len(loc)),
    "exponential": lambda state, _, scale: -scale * np.log(_uniforms(state, len(scale))),
    "gamma": lambda state, shape, scale: scale * np.exp(_log_gamma(state, shape)),
    "log_gamma": lambda state, shape, _: _log_gamma(state, shape),
    "beta": _beta,
}


@np.errstate(all="ignore")
def draw_reals(law: str, state: Words, first: Array, second: Array, out: Array) -> None:
    """Fill `out` with variates of a continuous law."""
    for values, *parameters in _blocks(out, first, second):
        values[:] = _REAL_LAWS[law](state, *parameters)


def _transformed(state: Words, a: Array, b: Array, centre: Array) -> tuple[Array, Array]:
    """Return Hörmann's proposals, and uniform heights under their density."""
    u, v = _uniforms(state, len(a)) - 0.5, _uniforms(state, len(a))
    margin = 0.5 - abs(u)
    return np.floor((2 * a / margin + b) * u + centre), v / (a / margin**2 + b)


def _poisson_trial(state: Words, rate: Array) -> tuple[Array, NDArray[np.bool_]]:
    b = 0.931 + 2.53 * np.sqrt(rate)
    k, height = _transformed(state, -0.059 + 0.02483 * b, b, rate + 0.43)
    # scipy's Poisson mass cancels at large rates; this binomial is the same to rounding.
    mass = stats.binom.pmf(k, 2**60 * rate, 2.0**-60)
    return k, height * (1.1239 + 1.1328 / (b - 3.4)) <= mass


def _binomial_trial(state: Words, n: Array, p: Array) -> tuple[Array, NDArray[np.bool_]]:
    sd = np.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * sd
    k, height = _transformed(state, -0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5)
    ratio = stats.binom.pmf(k, n, p) / stats.binom.pmf(np.floor((n + 1) * p), n, p)
    return k, height * (2.83 + 5.1 / b) * sd <= ratio


def _counts(state: Words, law: Any, trial: Trial, *parameters: Array) -> Array:
    small = np.prod(parameters, axis=0) < _REJECTION_FROM
    values = np.empty(len(small))
    levels = law.cdf(np.arange(80)[:, None], *(each[small] for each in parameters))
    values[small] = (levels < _uniforms(state, int(small.sum()))).sum(axis=0)
    values[~small] = _by_rejection(trial, state, *(each[~small] for each in parameters))
    return values


@np.errstate(all="ignore")
def draw_counts(
    law: str, state: Words, first: Array, second: Array, out: NDArray[np.int64]
) -> None:
    """Fill `out` with Poisson or binomial variates."""
    for values, size, p in _blocks(out, first, second):
        if law == "poisson":
            values[:] = _counts(state, stats.poisson, _poisson_trial, size)
        else:
            rarer = _counts(state, stats.binom, _binomial_trial, size, np.minimum(p, 1 - p))
            values[:] = np.where(p > 0.5, size - rarer, rarer)


def draw_categories(
    state: Words, cumulative: Array, rows: NDArray[np.int64], out: NDArray[np.int64]
) -> None:
    """Fill `out` with categories, each by the cumulative weights of its row."""
    for values, own in _blocks(out, rows):
        targets = _uniforms(state, len(own)) * cumulative[own, -1]
        values[:] = (cumulative[own] <= targets[:, None]).sum(axis=1)
