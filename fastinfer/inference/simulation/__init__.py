"""Ancestral sampling through a model: its prior and posterior predictive distributions."""

from fastinfer.inference.simulation.ancestral import simulate

__all__ = ["simulate"]
