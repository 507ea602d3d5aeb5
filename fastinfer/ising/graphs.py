"""Ising models on any graph."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array, float_array
from fastinfer.errors import InputError, ShapeError
from fastinfer.ising.adjacency import Bonds
from fastinfer.ising.lattice import Reals
from fastinfer.ising.model import (
    SpinModel,
    checked_temperature,
    coupling_range,
    field_range,
    real_array,
    refuse,
)

# Beyond this share of the pairs, a dot product over a whole row beats following its bonds.
_DENSE_SHARE = 0.25
_ROUNDING = 1e-10
_ROUNDING_FLOAT32 = 1e-6
_ZERO_DIAGONAL = "a spin has no bond with itself; set the diagonal to 0"


class Graph(SpinModel):
    """An Ising model with any couplings; see `graph`."""

    def __init__(self, field: Reals, bonds: Bonds, temperature: float):
        self.shape, self.dtype = field.shape, field.dtype
        self.temperature = checked_temperature(temperature)
        self.field_range = field_range("field", field)
        self._field = field.copy()
        rounded = bonds.coupling.astype(self.dtype, copy=False).astype(np.float64, copy=False)
        self._bonds = bonds._replace(coupling=rounded)
        self.coupling_range = coupling_range(rounded)

    @property
    def field(self) -> Reals:
        return self._field.copy()

    @property
    def bonds(self) -> Bonds:
        return self._bonds

    @functools.cached_property
    def strongest_pull(self) -> float:
        first, second, coupling = self.bonds
        sums = [np.bincount(ends, np.abs(coupling), self.size) for ends in (first, second)]
        return float(np.max(sums[0] + sums[1]))

    def __repr__(self) -> str:
        bonds = np.count_nonzero(self.bonds.coupling)
        return f"<Ising graph: {self.size} sites, {bonds} bonds, temperature {self.temperature:g}>"


def graph(field: ArrayLike, coupling: Any, temperature: float = 1.0) -> Graph:
    """Make an Ising model on a graph: p(s) ∝ exp((Σ h_i s_i + Σ_{i<j} J_ij s_i s_j) / temperature).

    Parameters
    ----------
    field : array_like
        h, one value per site or one for all. An infinite value clamps its spin.
    coupling : array_like or scipy sparse matrix
        J, symmetric with a zero diagonal. Each pair counts once.
    temperature : float

    Examples
    --------
    >>> graph([0.1, 0.0, -0.2], [[0, 1, -1], [1, 0, 0], [-1, 0, 0]])
    <Ising graph: 3 sites, 2 bonds, temperature 1>
    """
    values = real_array("field", field)
    sparse = hasattr(coupling, "tocsr")
    matrix = coupling if sparse else float_array("coupling", coupling)
    sites = matrix.shape[0] if matrix.ndim else 0
    if matrix.shape != (sites, sites) or sites == 0:
        raise ShapeError(f"coupling must be a square matrix, but has shape {matrix.shape}.")
    if values.shape not in ((), (sites,)):
        raise ShapeError(
            f"field has shape {values.shape}, but a coupling matrix of shape {matrix.shape} "
            f"needs ({sites},)."
        )
    single = str(getattr(coupling, "dtype", "")) == "float32"
    rounding = _ROUNDING_FLOAT32 if single else _ROUNDING
    bonds = _sparse_bonds(matrix, rounding) if sparse else _dense_bonds(matrix, rounding)
    return Graph(np.broadcast_to(values, sites), bonds, temperature)


def _dense_bonds(matrix: Array, rounding: float) -> Bonds:
    scale = max(map(abs, coupling_range(matrix)))
    if matrix.diagonal().any():
        refuse("coupling", matrix, np.diag(matrix.diagonal() != 0), _ZERO_DIAGONAL)
    gaps = np.abs(matrix - matrix.T)
    if gaps.max() > rounding * scale:
        raise _asymmetry(matrix, *np.unravel_index(gaps.argmax(), gaps.shape))
    kept = matrix != 0
    kept |= np.count_nonzero(kept) > _DENSE_SHARE * matrix.size
    first, second = np.nonzero(np.triu(kept, 1))
    return Bonds(first.astype(np.int32), second.astype(np.int32), matrix[first, second])


def _sparse_bonds(given: Any, rounding: float) -> Bonds:
    matrix = given.tocsr(copy=True)
    matrix.data = float_array("coupling", matrix.data)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    columns, values = matrix.indices.astype(np.int32, copy=False), matrix.data
    bad = np.flatnonzero((rows == columns) | ~np.isfinite(values))
    if len(bad):
        row, column, value = rows[bad[0]], columns[bad[0]], values[bad[0]]
        mend = _ZERO_DIAGONAL if row == column else "couplings must be finite"
        raise InputError(f"coupling[{row}, {column}] is {value:g}: {mend}.")
    gaps = abs(matrix - matrix.T).tocoo()
    if gaps.nnz and gaps.data.max() > rounding * np.abs(values).max():
        worst = gaps.data.argmax()
        raise _asymmetry(matrix, gaps.row[worst], gaps.col[worst])
    upper = np.flatnonzero(rows < columns)
    return Bonds(rows.take(upper), columns.take(upper), values.take(upper))


def _asymmetry(matrix: Any, row: Any, column: Any) -> InputError:
    return InputError(
        f"coupling must be symmetric, but coupling[{row}, {column}] is {matrix[row, column]:.10g} "
        f"and coupling[{column}, {row}] is {matrix[column, row]:.10g}. If it holds each pair once, "
        "pass J + J.T; otherwise (J + J.T) / 2."
    )
