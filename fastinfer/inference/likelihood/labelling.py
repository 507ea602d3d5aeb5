"""Of maxima that differ only in labels or signs, the one that matches the user's start.

A sum of two exponentials fits equally well with its terms exchanged, and a search may end at
either. The starting values say which was meant.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.inference.peak import Objective, Peak

_MOST_EXCHANGED = 12
_SIGN_PENALTY = 4.0


def nearest_twin(objective: Objective, peak: Peak, start: Array, given: NDArray[np.bool_]) -> Array:
    """Exchange and negate the `given` coordinates while that nears the start at the same height."""
    point, (places,) = peak.point, np.nonzero(given)

    def is_twin(values: Array) -> bool:
        return bool(abs(objective.logp(_with(point, places, values)) - peak.value) < peak.rounding)

    for _ in places:
        twin = next(filter(is_twin, _nearer(point[places], start[places])), None)
        if twin is None:
            break
        point = _with(point, places, twin)
    return point


def _with(point: Array, places: NDArray[np.intp], values: Array) -> Array:
    point = point.copy()
    point[places] = values
    return point


def _nearer(values: Array, start: Array) -> Iterator[Array]:
    """Yield the rearrangements nearer to the start: up to three exchanges, or changes of sign."""
    wrong = np.flatnonzero(values * start < 0)[:_MOST_EXCHANGED]
    for count in (1, 2, 3):
        for flipped in map(list, itertools.combinations(wrong, count)):
            yield _with(values, np.array(flipped), -values[flipped])
    if values.size > _MOST_EXCHANGED:
        return
    # Squared logarithms are least when the sizes come in the same order as in the start.
    with np.errstate(divide="ignore", invalid="ignore"):
        cost = np.log(np.abs(values[:, None] / start)) ** 2
        cost += _SIGN_PENALTY * (values[:, None] * start < 0)
        saving = (cost.diagonal() + cost.diagonal()[:, None] - cost - cost.T).tolist()
    pairs = sorted(
        ((saving[i][j], i, j) for i, j in itertools.combinations(range(values.size), 2)),
        reverse=True,
    )
    for first, best in enumerate(pairs):
        if not best[0] > 0:
            break
        others = [pair for pair in pairs[first + 1 :] if pair[0] > -2 * best[0]]
        for more in itertools.chain(*(itertools.combinations(others, n) for n in (0, 1, 2))):
            savings, left, right = zip(best, *more, strict=True)
            if sum(savings) > 1e-6 and len({*left, *right}) == 2 * len(left):
                yield _with(values, np.array(left + right), values[list(right + left)])
