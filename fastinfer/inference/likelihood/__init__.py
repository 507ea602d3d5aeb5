"""Maximum likelihood and posterior modes, with their errors, profiles and tests."""

from fastinfer.inference.likelihood.estimates import Estimate
from fastinfer.inference.likelihood.estimation import mle, posterior_mode
from fastinfer.inference.likelihood.families import DistributionFit, fit_distribution
from fastinfer.inference.likelihood.fit import Fit
from fastinfer.inference.likelihood.ratio_test import LikelihoodRatio, likelihood_ratio_test

__all__ = [
    "DistributionFit",
    "Estimate",
    "Fit",
    "LikelihoodRatio",
    "fit_distribution",
    "likelihood_ratio_test",
    "mle",
    "posterior_mode",
]
