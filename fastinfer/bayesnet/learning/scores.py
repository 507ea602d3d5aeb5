"""Scores and tests of discrete data, for all the neighbours of a family at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import tallies
from fastinfer.arguments import Array, require_memory
from fastinfer.bayesnet.layout import Codes, Integers
from fastinfer.errors import LimitError

_MOST_INDICATED_STATES = 32
_MOST_CELLS = 1 << 22
_MOST_PARENTS = 30


class Dataset(NamedTuple):
    """Discrete data, as csrc/tallies/tallies.h describes."""

    codes: Codes
    sizes: Integers
    slot_start: Integers
    indicators: NDArray[np.uint8]
    totals: Integers
    n_log_n: Array


def prepare(codes: Codes, sizes: Integers) -> Dataset:
    """Lay out codes of shape (variables, rows) for counting."""
    rows, narrow = codes.shape[1], sizes <= _MOST_INDICATED_STATES
    width = -(-int(sizes[narrow].sum()) // tallies.INDICATOR_PADDING) * tallies.INDICATOR_PADDING
    require_memory("Learning a structure from these data", float(rows) * width, "Use fewer rows.")
    ends = np.where(narrow, np.cumsum(sizes * narrow), width + np.cumsum(sizes * ~narrow))
    slot_start = (ends - sizes).astype(np.int32)
    totals = np.zeros(width + sizes[~narrow].sum(), np.int32)
    for column, start, size in zip(codes, slot_start.tolist(), sizes.tolist(), strict=True):
        totals[start : start + size] = tallies.count_table([column], [size], None)
    indicators = np.zeros((rows, width), np.uint8)
    tallies.fill_indicators(codes, np.where(narrow, slot_start, -1).astype(np.int32), indicators)
    counts = np.arange(rows + 1.0)
    n_log_n = counts * np.log(np.maximum(counts, 1))
    return Dataset(codes, sizes, slot_start, indicators, totals, n_log_n)


class DiscreteScores:
    """BDeu if `prior_size` is positive; otherwise a penalised log likelihood."""

    def __init__(self, data: Dataset, prior_size: float, per_parameter: float) -> None:
        self.data, self.prior_size, self.per_parameter = data, prior_size, per_parameter
        self._sizes = data.sizes.astype(np.float64)
        self._size_list = self._sizes.tolist()
        self._largest = max(self._size_list)

    def toggles(self, child: int, parents: Sequence[int]) -> Array:
        """The family's score at `child`, and elsewhere with that parent added or removed."""
        sizes = self._size_list
        combinations = math.prod([sizes[parent] for parent in parents])
        cells = combinations * sizes[child]
        if cells > _MOST_CELLS or len(parents) > _MOST_PARENTS:
            raise LimitError(f"a family's table would pass the limit of {_MOST_CELLS:,} cells.")
        growth = self._sizes.copy()
        growth[child] = 1
        for parent in parents:
            growth[parent] = 1 / sizes[parent]
        scores = tallies.toggle_scores(self.data, [*parents, child], self.prior_size)
        scores -= growth * (self.per_parameter * combinations * (sizes[child] - 1))
        if cells * self._largest > _MOST_CELLS:
            scores[growth * cells > _MOST_CELLS] = -np.inf
        return scores


class GTests:
    """The G test, on the rows where its variables are all present."""

    def __init__(self, data: Dataset) -> None:
        self.data, self._sizes = data, data.sizes.tolist()

    def test(self, first: int, others: list[int], given: Sequence[int]) -> tuple[Array, Array]:
        """The statistic and the p-value of each of the others against the first."""
        from scipy.special import chdtrc

        family = [*given, first]
        if math.prod(self._sizes[v] for v in family) > _MOST_CELLS or len(given) > _MOST_PARENTS:
            raise LimitError(
                f"a test's table would pass the limit of {_MOST_CELLS:,} cells; lower max_parents."
            )
        statistics, freedom = tallies.independence_tests(self.data, family)[:, others]
        statistics = np.where(freedom > 0, np.maximum(statistics, 0), 0)
        return statistics, chdtrc(np.maximum(freedom, 1), statistics)
