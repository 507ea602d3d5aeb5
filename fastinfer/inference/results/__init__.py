"""The result types that every method shares."""

from fastinfer.check import Check
from fastinfer.inference.results.draws import Draws
from fastinfer.inference.results.grid_marginal import GridMarginal
from fastinfer.inference.results.marginal import DrawnMarginal, Marginal, MixedMarginal
from fastinfer.inference.results.posterior import Posterior, Quantity, SampledPosterior
from fastinfer.inference.results.table import Table

__all__ = [
    "Check",
    "DrawnMarginal",
    "Draws",
    "GridMarginal",
    "Marginal",
    "MixedMarginal",
    "Posterior",
    "Quantity",
    "SampledPosterior",
    "Table",
]
