"""Coordinate-ascent variational inference for the models whose updates have a closed form.

Each factor in turn is set to exp E[log p] over the others, so the ELBO never falls.
"""

from fastinfer.cavi.mixture import MixtureFit, gaussian_mixture
from fastinfer.cavi.normal_sample import NormalFit, normal
from fastinfer.cavi.regression import Band, RegressionFit, linear_regression, polynomial_regression

__all__ = [
    "Band",
    "MixtureFit",
    "NormalFit",
    "RegressionFit",
    "gaussian_mixture",
    "linear_regression",
    "normal",
    "polynomial_regression",
]
