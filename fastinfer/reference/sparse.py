"""The sparse L D L' factorisation, a column at a time in numpy."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]


def fill(row_starts: Indices, columns: Indices, limit: int) -> tuple[Indices, Indices] | None:
    """The columns of L: eliminating a column hands its other rows to its first."""
    size = len(row_starts) - 1
    below: list[set[int]] = [set() for _ in range(size)]
    for row, column in zip(np.repeat(np.arange(size), np.diff(row_starts)), columns, strict=True):
        below[column].add(int(row))
    starts, rows = [0], []
    for column, members in enumerate(below):
        if members:
            below[min(members)] |= members - {min(members)}
        rows += [column, *sorted(members)]
        starts.append(len(rows))
        if len(rows) > limit:
            return None
    return np.array(starts, np.intp), np.array(rows, np.intp)


def _columns(starts: Indices, rows: Indices, order: range) -> Iterator[tuple[int, slice, Any]]:
    """For each column: its pivot, its entries below, and where each pair of their rows lies."""
    size = len(starts) - 1
    keys = np.repeat(np.arange(size), np.diff(starts)) * size + rows
    for column in order:
        below = slice(starts[column] + 1, starts[column + 1])
        own = rows[below]
        pairs = np.minimum.outer(own, own) * size + np.maximum.outer(own, own)
        yield starts[column], below, np.searchsorted(keys, pairs)


def factor(starts: Indices, rows: Indices, head: int, values: Array) -> float:
    """Eliminate the first `head` columns; the sum of the log pivots, or NaN."""
    for pivot, below, square in _columns(starts, rows, range(head)):
        if not 0 < values[pivot] < np.inf:
            return np.nan
        values[square] -= np.outer(values[below], values[below]) / values[pivot]
        values[below] /= values[pivot]
    return float(np.log(values[starts[:head]]).sum())


def solve(starts: Indices, rows: Indices, values: Array, sides: Array, half: bool) -> None:
    """Multiply by inverse(L D L'), or if `half` by inverse(sqrt(D) L')."""
    spans = [slice(start + 1, end) for start, end in itertools.pairwise(starts)]
    for column, below in enumerate([] if half else spans):
        sides[rows[below]] -= np.outer(values[below], sides[column])
    sides /= values[starts[:-1], None] ** (0.5 if half else 1)
    for column, below in reversed(list(enumerate(spans))):
        sides[column] -= values[below] @ sides[rows[below]]


def invert(starts: Indices, rows: Indices, head: int, values: Array, inverse: Array) -> None:
    """The head's entries of the inverse, by the block formula for a bordered matrix."""
    for pivot, below, square in _columns(starts, rows, range(head - 1, -1, -1)):
        inverse[below] = -inverse[square] @ values[below]
        inverse[pivot] = 1 / values[pivot] - values[below] @ inverse[below]


def metric(
    starts: Indices, rows: Indices, head: int, values: Array, inverse: Array, changes: Array
) -> Array:
    """The head's part of trace(inverse A_i inverse A_j), as `changes` are eliminated in place."""
    total = np.zeros((changes.shape[1],) * 2)
    for pivot, below, square in _columns(starts, rows, range(head)):
        d, multipliers = values[pivot], values[below]
        changes[below] -= np.outer(multipliers, changes[pivot])
        one_side = multipliers[:, None, None] * changes[below]
        changes[square] -= one_side + one_side.transpose(1, 0, 2)
        changes[square] -= np.outer(multipliers, multipliers)[..., None] * changes[pivot]
        total += np.outer(changes[pivot], changes[pivot]) / d**2
        total += 2 / d * changes[below].T @ inverse[square] @ changes[below]
    return total
