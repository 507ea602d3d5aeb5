"""Quadrature and importance sampling: of a model, or of any batch function around given peaks."""

from fastinfer.inference.integration.by_importance import (
    ImportancePosterior,
    importance,
    importance_posterior,
)
from fastinfer.inference.integration.by_quadrature import (
    QuadraturePosterior,
    quadrature,
    quadrature_posterior,
)
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.integral import Integral, integrate
from fastinfer.inference.integration.landscape import Landscape, survey
from fastinfer.inference.integration.measurement import MeasuredError, measure_error
from fastinfer.inference.integration.target import Target
from fastinfer.inference.integration.weighted import WeightedDraws, sample_importance

__all__ = [
    "Frame",
    "ImportancePosterior",
    "Integral",
    "Landscape",
    "MeasuredError",
    "QuadraturePosterior",
    "Target",
    "WeightedDraws",
    "importance",
    "importance_posterior",
    "integrate",
    "measure_error",
    "quadrature",
    "quadrature_posterior",
    "sample_importance",
    "survey",
]
