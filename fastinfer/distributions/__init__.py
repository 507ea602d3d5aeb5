"""Probability distributions that work on numbers and expressions alike; exported as `dist`."""

from fastinfer.distributions.base import Distribution
from fastinfer.distributions.categorical import Categorical, Dirichlet, Multinomial
from fastinfer.distributions.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from fastinfer.distributions.gamma import ChiSquared, Gamma, InverseGamma
from fastinfer.distributions.mixtures import HiddenMarkov, Mixture, ZeroInflated
from fastinfer.distributions.multivariate import AutoRegressive, LKJCholesky, MultivariateNormal
from fastinfer.distributions.positive import (
    Beta,
    Exponential,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    Pareto,
    Weibull,
)
from fastinfer.distributions.real import (
    Cauchy,
    Gumbel,
    Laplace,
    Logistic,
    Normal,
    StudentT,
    Uniform,
)
from fastinfer.distributions.restricted import Flat, Truncated
from fastinfer.distributions.support import (
    COUNTS,
    INTEGERS,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    UNIT_INTERVAL,
    Support,
)

__all__ = [
    "COUNTS",
    "INTEGERS",
    "NONNEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "UNIT_INTERVAL",
    "AutoRegressive",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ChiSquared",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HiddenMarkov",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Poisson",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
    "Weibull",
    "ZeroInflated",
]
