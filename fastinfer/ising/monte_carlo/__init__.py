"""Markov chains on spin models."""
