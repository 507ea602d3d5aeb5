"""Random effects: integrating latents out by Laplace's method and adaptive quadrature."""

from fastinfer.inference.latent.marginal import Marginal
from fastinfer.inference.latent.nested import nested_laplace

__all__ = ["Marginal", "nested_laplace"]
