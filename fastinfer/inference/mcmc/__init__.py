"""Markov chain Monte Carlo: the No-U-Turn sampler, and random-walk Metropolis."""

from fastinfer.inference.mcmc.result import ChainPosterior
from fastinfer.inference.mcmc.sampling import sample

__all__ = ["ChainPosterior", "sample"]
