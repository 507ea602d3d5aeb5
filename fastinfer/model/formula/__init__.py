"""Regression and mixed models from a formula, which the `formulae` library reads."""

from fastinfer.model.formula.builder import FormulaModel

__all__ = ["FormulaModel"]
