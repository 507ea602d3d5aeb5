"""What numpy, scipy and Python's operators mean for expressions, in terms of the primitives."""

from fastinfer.expr.tracing import arranging, dispatch, indexing, linalg, reducing, ufuncs

__all__ = ["arranging", "dispatch", "indexing", "linalg", "reducing", "ufuncs"]
