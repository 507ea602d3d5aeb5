"""The numpy meaning of the engine's gathers and factorisations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array


def as_matrix(array: NDArray[Any]) -> Array:
    """An array as floats, with all its axes but the first merged."""
    return np.asarray(array, dtype=np.float64).reshape(len(array), math.prod(array.shape[1:]))


def _inside(index: NDArray[Any], length: int) -> NDArray[np.bool_]:
    return (index >= 0) & (index < length)


def take_rows(source: NDArray[Any], index: NDArray[Any]) -> NDArray[Any]:
    """``source[index]``, with NaN for a position outside it."""
    inside = _inside(index, len(source))
    if inside.all():
        return source[index.astype(np.intp, copy=False)]
    padded = np.concatenate([source, np.full((1, *source.shape[1:]), np.nan)])
    return padded[np.where(inside, index, -1).astype(np.intp)]


def sum_segments(rows: NDArray[Any], index: NDArray[Any], count: int) -> Array:
    """The sum of the rows that have each index; a position outside is left out."""
    sums = np.zeros((count + 1, *rows.shape[1:]))
    np.add.at(sums, np.where(_inside(index, count), index, -1).astype(np.intp), rows)
    return sums[:count]


def contract_sparse(entries: NDArray[Any], places: NDArray[Any], shape: tuple[int, ...]) -> Array:
    """AᵀB, from the entries of each, the runs of entries that are rows, and the columns of each."""
    from scipy.sparse import csr_array

    rows = np.cumsum(np.append(False, places[0, 1:] != places[0, :-1]))[: places.shape[1]]
    factors = []
    for values, columns, width in zip(entries, places[1:], shape, strict=True):
        kept = _inside(columns, width)
        cells = values[kept], (rows[kept], columns[kept].astype(np.intp))
        factors.append(csr_array(cells, (len(rows), width), dtype=np.float64))
    return np.asarray((factors[0].T @ factors[1]).toarray())


def _each_matrix(function: Callable[..., Any]) -> Callable[..., Array]:
    """Map a function over stacks of matrices, with NaN where it finds no answer."""

    def mapped(*stacks: Array) -> Array:
        results = np.full(stacks[-1].shape, np.nan)
        for position in np.ndindex(stacks[0].shape[:-2]):
            try:
                results[position] = function(*[stack[position] for stack in stacks])
            except np.linalg.LinAlgError:
                continue
        return results

    return mapped


def _solve_triangular(lower: Array, columns: Array, transposed: bool) -> Array:
    size = lower.shape[-1]
    matrix = np.tril(lower).swapaxes(-1, -2) if transposed else np.tril(lower)
    solution = np.zeros(columns.shape)
    for row in reversed(range(size)) if transposed else range(size):
        known = matrix[..., row : row + 1, :] @ solution
        solution[..., row, :] = (columns[..., row, :] - known[..., 0, :]) / matrix[
            ..., row, row, None
        ]
    return solution


MATRIX_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "cholesky": _each_matrix(np.linalg.cholesky),
    "solve": _each_matrix(np.linalg.solve),
    "solve_triangular": _solve_triangular,
    "determinant": lambda matrices: np.stack(np.linalg.slogdet(matrices), axis=-1),
}
