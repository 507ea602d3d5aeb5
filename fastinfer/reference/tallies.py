"""Twin of the counting kernels: every table is counted on its own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

INDICATOR_PADDING = 64

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def count_table(
    columns: Sequence[NDArray[Any]], shape: Sequence[int], weights: Array | None
) -> Array:
    """The weight of the rows in each cell; a row with an empty cell is in none."""
    codes = np.array(columns)
    whole = (codes >= 0).all(axis=0)
    cells = np.ravel_multi_index(tuple(codes[:, whole]), tuple(shape))
    counts = np.bincount(cells, None if weights is None else weights[whole], math.prod(shape))
    return counts.astype(np.float64).reshape(shape)


def fill_indicators(
    codes: NDArray[np.int16], slot_start: NDArray[np.int32], indicators: NDArray[np.uint8]
) -> None:
    """Set each row's byte for the state of each variable that has slots."""
    variables, rows = np.nonzero((codes >= 0) & (slot_start >= 0)[:, None])
    indicators[rows, slot_start[variables] + codes[variables, rows]] = 1


def toggle_scores(data: Any, family: Sequence[int], prior_size: float) -> Array:
    """The family's score at its child's place, and elsewhere with that parent added or removed."""
    *parents, child = family
    scores = np.empty(len(data.sizes))
    for variable in range(len(scores)):
        counts = _counts(data, [*(set(parents) ^ {variable} - {child}), child])
        rows = counts.reshape(-1, counts.shape[-1])
        if prior_size > 0:
            cells, totals = _log_rising(rows, prior_size), _log_rising(rows.sum(axis=1), prior_size)
        else:
            cells, totals = _n_log_n(rows), _n_log_n(rows.sum(axis=1))
        scores[variable] = cells - totals
    return scores


def independence_tests(data: Any, family: Sequence[int]) -> Array:
    """The G statistic, and its degrees of freedom, of each variable against the family's last."""
    result = np.empty((2, len(data.sizes)))
    for variable in range(len(data.sizes)):
        counts = _counts(data, [*family, variable])
        strata = counts.reshape(-1, *counts.shape[-2:])
        rows, columns = strata.sum(axis=2), strata.sum(axis=1)
        half = _n_log_n(strata) - _n_log_n(rows) - _n_log_n(columns) + _n_log_n(rows.sum(axis=1))
        free_rows, free_columns = (np.maximum((m > 0).sum(axis=1) - 1, 0) for m in (rows, columns))
        result[:, variable] = 2 * half, free_rows @ free_columns
    return result


def best_move(
    edges: NDArray[np.uint8], gains: Array, barred: NDArray[np.uint8], tolerance: float
) -> tuple[float, int, int, bool]:
    """The (gain, child, parent, reverses) of the best move that closes no cycle."""
    present, allowed = edges > 0, (barred == 0) & ~np.eye(len(edges), dtype=bool)
    ancestors = present.copy()
    for middle in range(len(edges)):
        ancestors |= ancestors[:, [middle]] & ancestors[middle]
    can_toggle = allowed & (present | ~ancestors.T)
    can_reverse = allowed & allowed.T & present & ~(present @ ancestors)
    best = -math.inf, -1, -1, False
    for child, parent, reverses in np.argwhere(np.dstack([can_toggle, can_reverse])).tolist():
        gain = gains[child, parent] + (gains[parent, child] if reverses else 0)
        if gain > best[0] + tolerance:
            best = float(gain), child, parent, bool(reverses)
    return best


def _counts(data: Any, variables: list[int]) -> Array:
    return count_table(data.codes[variables], data.sizes[variables].tolist(), None)


def _n_log_n(counts: Array) -> float:
    return float(counts[counts > 0] @ np.log(counts[counts > 0]))


def _log_rising(counts: Array, prior_size: float) -> float:
    prior = prior_size / counts.size
    return float((_log_gamma(prior + counts[counts > 0]) - math.lgamma(prior)).sum())
