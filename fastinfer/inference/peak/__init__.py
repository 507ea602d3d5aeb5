"""The peak of a log density: its position and curvature, on any objective."""

from fastinfer.inference.peak.diagnosis import rises_for_ever
from fastinfer.inference.peak.objective import Bounds, FromDerivatives, Objective, Restricted
from fastinfer.inference.peak.quasi_newton import Ascent, lbfgs
from fastinfer.inference.peak.result import Peak, diagonal_scale
from fastinfer.inference.peak.search import (
    climb_from_each,
    find_peak,
    find_peaks,
    has_costly_hessian,
    scattered_starts,
)
from fastinfer.inference.peak.trust_region import newton

__all__ = [
    "Ascent",
    "Bounds",
    "FromDerivatives",
    "Objective",
    "Peak",
    "Restricted",
    "climb_from_each",
    "diagonal_scale",
    "find_peak",
    "find_peaks",
    "has_costly_hessian",
    "lbfgs",
    "newton",
    "rises_for_ever",
    "scattered_starts",
]
