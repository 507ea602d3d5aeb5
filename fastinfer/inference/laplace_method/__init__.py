"""Laplace's method: integrals, moments and marginals from expansions at the modes."""

from fastinfer.inference.laplace_method.comparison import ModelComparison, compare_models
from fastinfer.inference.laplace_method.fit import laplace, laplace_posterior
from fastinfer.inference.laplace_method.posterior import LaplacePosterior
from fastinfer.inference.laplace_method.study import ErrorStudy, error_study

__all__ = [
    "ErrorStudy",
    "LaplacePosterior",
    "ModelComparison",
    "compare_models",
    "error_study",
    "laplace",
    "laplace_posterior",
]
