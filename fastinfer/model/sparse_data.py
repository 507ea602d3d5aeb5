"""A scipy.sparse matrix as replaceable data."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import float_array
from fastinfer.errors import ShapeError
from fastinfer.expr import Expr
from fastinfer.expr.recipe import remembered


class SparseData:
    """What `Model.data` gives for a sparse matrix: something that can stand on the left of `@`."""

    def __init__(self, leaf: Expr) -> None:
        self._leaf = leaf

    @staticmethod
    def packed(name: str, matrix: Any) -> Expr:
        """One dense leaf: the shape, then the row, column and value of each entry."""
        if matrix.ndim != 2:
            raise ShapeError(f"a sparse matrix must have two axes, not shape {matrix.shape}.")
        entries = matrix.tocoo()
        triples = np.column_stack([entries.row, entries.col, float_array(name, entries.data)])
        return expr.data(name, np.vstack([[*matrix.shape, 0], triples]), copy=False)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix."""
        return int(self._leaf.value[0, 0]), int(self._leaf.value[0, 1])

    def __matmul__(self, right: Any) -> Expr:
        return _product(self._leaf, right)

    dot = __matmul__


@remembered
def _product(leaf: Expr, right: Expr) -> Expr:
    from scipy.sparse import coo_array

    rows, columns, values = leaf.value[1:].T
    places = rows.astype(np.intp), columns.astype(np.intp)
    return right.__rmatmul__(coo_array((values, places), shape=SparseData(leaf).shape))
