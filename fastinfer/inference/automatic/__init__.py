"""Choosing among the methods, and comparing them."""

from fastinfer.inference.automatic.choice import infer
from fastinfer.inference.automatic.comparison import MethodComparison, compare_methods

__all__ = ["MethodComparison", "compare_methods", "infer"]
