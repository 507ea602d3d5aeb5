"""Variational inference with normal families, on a fixed set of draws."""

from fastinfer.inference.variational_fit.fit import variational
from fastinfer.inference.variational_fit.posterior import NormalPosterior, VariationalPosterior

__all__ = ["NormalPosterior", "VariationalPosterior", "variational"]
