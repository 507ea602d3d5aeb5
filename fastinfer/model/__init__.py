"""Models as data: their unknowns, observations and plates, and the density that they define."""

from fastinfer.model.density import Density
from fastinfer.model.model import Model
from fastinfer.model.nodes import Data, Derived, Factor, Observation, Unknown
from fastinfer.model.plates import Plate

__all__ = ["Data", "Density", "Derived", "Factor", "Model", "Observation", "Plate", "Unknown"]
