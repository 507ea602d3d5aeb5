"""Sparse Cholesky factors with a dense tail: the pattern is analysed once, and factored often."""

from __future__ import annotations

import functools
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import sparse
from fastinfer._kernels.blas import one_blas_thread
from fastinfer.arguments import Array, memory_limit
from fastinfer.errors import LimitError

Indices: TypeAlias = NDArray[np.intp]

# Fewer full columns than this are quicker in the sparse loop than through LAPACK.
_SHORTEST_TAIL = 96
# Arrays with a number for each entry that live at once, besides one for each parameter.
_COPIES_OF_FACTOR = 12


def most_entries(parameters: int) -> int:
    """How many entries of a factor this process has memory for."""
    return int(min(memory_limit(), 2.0**60) / (8 * (_COPIES_OF_FACTOR + 3 * parameters)))


def too_dense(size: int, parameters: int) -> LimitError:
    """The error for random effects whose factor would not fit in memory."""
    return LimitError(
        f"These {size:,} random effects are too densely linked: their Cholesky factor needs over "
        f"{most_entries(parameters):,} entries, more than memory holds. Use fewer crossed levels, "
        "write a series with dist.AutoRegressive, or use fi.sample."
    )


def distinct(keys: Indices) -> Indices:
    """The distinct keys, sorted."""
    ordered = np.sort(keys)
    return np.asarray(ordered[np.diff(ordered, prepend=-1) != 0])


def elimination_ranks(size: int, left: Indices, right: Indices) -> Indices:
    """The turn of each row, given the links between rows: those with the fewest links go first.

    That takes nested groups from the inside out, and leaves the smaller of two crossed ones last.
    """
    low, high = np.divmod(distinct(np.minimum(left, right) * size + np.maximum(left, right)), size)
    apart = low != high
    degrees = np.bincount(low[apart], minlength=size) + np.bincount(high[apart], minlength=size)
    ranks = np.empty(size, dtype=np.intp)
    ranks[np.argsort(degrees, kind="stable")] = np.arange(size)
    return ranks


class Pattern:
    """The entries of a Cholesky factor, by columns, for a matrix with these links between rows."""

    def __init__(self, size: int, left: Indices, right: Indices, parameters: int = 0) -> None:
        keys = distinct((np.maximum(left, right) * size + np.minimum(left, right))[left != right])
        rows, columns = np.divmod(keys, size)
        row_starts = np.searchsorted(rows, np.arange(size + 1))
        filled = sparse.fill(row_starts, columns, most_entries(parameters))
        if filled is None:
            raise too_dense(size, parameters)
        self.size, (self.starts, self.rows) = size, filled
        self.diagonal = self.starts[:-1]
        # Full columns come last: they link all the rows after them.
        full = int(np.count_nonzero(np.diff(self.starts) == np.arange(size, 0, -1)))
        self.head = size - full if full >= _SHORTEST_TAIL else size

    @functools.cached_property
    def columns(self) -> Indices:
        """The column of each entry."""
        return np.repeat(np.arange(self.size), np.diff(self.starts))

    def positions(self, left: Indices, right: Indices) -> Indices:
        """Where the entries that link these rows are stored."""
        row, column = np.maximum(left, right), np.minimum(left, right)
        found = self.starts[column] + (row - column)
        # That is right if no row is skipped on the way down the column; the rest are searched for.
        missed = (found >= self.starts[column + 1]) | (self.rows.take(found, mode="clip") != row)
        if missed.any():
            keys = self.columns * self.size + self.rows
            found[missed] = np.searchsorted(keys, column[missed] * self.size + row[missed])
        return np.asarray(found)

    def blocks(self) -> Indices:
        """The number of the independent block to which each row belongs."""
        has_parent = np.diff(self.starts) > 1
        root = self.rows[self.diagonal + has_parent]
        while not np.array_equal(further := root[root], root):
            root = further
        return np.asarray((np.cumsum(~has_parent) - 1)[root])

    @functools.cached_property
    def _upper(self) -> NDArray[np.bool_]:
        return ~np.tri(self.size - self.head, k=-1, dtype=bool)

    def tail_of(self, values: Array) -> Array:
        """The dense tail as a symmetric matrix."""
        matrix = np.empty(self._upper.shape)
        matrix[self._upper] = matrix.T[self._upper] = values[self.starts[self.head] :]
        return matrix

    def set_tail(self, values: Array, matrix: Array) -> None:
        """Store the lower triangle of `matrix` as the dense tail."""
        values[self.starts[self.head] :] = matrix.T[self._upper]


class Factor:
    """H = L D L', made in the memory of `values`; `log_determinant` is NaN unless H is definite."""

    def __init__(self, pattern: Pattern, values: Array) -> None:
        self.pattern, self.values = pattern, values
        self.log_determinant = sparse.factor(pattern.starts, pattern.rows, pattern.head, values)
        if pattern.head < pattern.size and self.is_definite:
            self.log_determinant += self._factor_tail()

    @property
    def is_definite(self) -> bool:
        """Whether the matrix was positive definite."""
        return self.log_determinant == self.log_determinant

    def _factor_tail(self) -> float:
        from scipy.linalg import lapack

        with one_blas_thread():
            self._root, failure = lapack.dpotrf(self.pattern.tail_of(self.values).T, lower=True)
        pivots = np.diagonal(self._root)
        if failure or not np.isfinite(pivots).all():
            return np.nan
        unit = self._root / pivots
        np.fill_diagonal(unit, pivots**2)
        self.pattern.set_tail(self.values, unit)
        return float(2 * np.log(pivots).sum())

    def solve(self, sides: Array, *, half: bool = False) -> Array:
        """inverse(H) @ sides; with `half`, a square root of it, which turns noise into draws."""
        result = np.array(sides, order="C")
        columns = result if result.ndim == 2 else result[:, None]
        sparse.solve(self.pattern.starts, self.pattern.rows, self.values, columns, half)
        return result

    @functools.cached_property
    def inverse(self) -> Array:
        """The entries of inverse(H) that lie on the pattern."""
        pattern, inverse = self.pattern, np.empty(len(self.values))
        if pattern.head < pattern.size:
            from scipy.linalg import lapack

            with one_blas_thread():
                pattern.set_tail(inverse, lapack.dpotri(self._root, lower=True)[0])
        sparse.invert(pattern.starts, pattern.rows, pattern.head, self.values, inverse)
        return inverse

    def metric(self, changes: Array) -> Array:
        """trace(inverse(H) A_i inverse(H) A_j) for the columns A of `changes`."""
        pattern, changes = self.pattern, np.array(changes, order="C")
        total = sparse.metric(
            pattern.starts, pattern.rows, pattern.head, self.values, self.inverse, changes
        )
        if pattern.head < pattern.size and changes.size:
            from scipy.linalg import lapack

            with one_blas_thread():
                tails = (pattern.tail_of(change).T for change in changes.T)
                whitened = [lapack.dsygst(tail, self._root, lower=True)[0] for tail in tails]
                lower = np.array([matrix.T[pattern._upper] for matrix in whitened])
                diagonals = np.array([np.diagonal(matrix) for matrix in whitened])
                total += 2 * lower @ lower.T - diagonals @ diagonals.T
        return total
