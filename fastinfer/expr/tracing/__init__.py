"""What numpy, scipy and Python's operators mean for expressions, in terms of the primitives."""

from fastinfer.expr.tracing import (
    arranging,
    dispatch,
    grids,
    indexing,
    linalg,
    ordering,
    reducing,
    ufuncs,
)

__all__ = ["arranging", "dispatch", "grids", "indexing", "linalg", "ordering", "reducing", "ufuncs"]
