"""Rough seconds for each method. Nothing is timed, so that a seed always gives the same choice."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fastinfer.inference.integration.compiled import point_cost
from fastinfer.model import Density

_CHAIN_ITERATIONS = 8000
_SHARE_FOR_ATTEMPTS = 0.3


@dataclass(frozen=True)
class Costs:
    """`size` is the effective sample size that the aim needs."""

    density: Density
    size: float

    @property
    def gradient(self) -> float:
        return 1.5 * point_cost(self.density) + 4e-8 + 2e-9 * self.density.dim

    @property
    def chains(self) -> float:
        """A run of NUTS that meets no trouble."""
        steps = 1 + 1.2 * math.sqrt(self.density.dim)
        return 4e-3 + max(_CHAIN_ITERATIONS, 2 * self.size) * (5e-7 + steps * self.gradient)

    @property
    def allowance(self) -> float:
        """What each search or adaptation may spend, since NUTS might be needed after all."""
        return _SHARE_FOR_ATTEMPTS * self.chains

    @property
    def newton_step(self) -> float:
        dim = self.density.dim
        return 1e-4 + 0.3 * dim * self.gradient + 3e-9 * dim**3

    def importance(self, draws: float) -> float:
        dim = self.density.dim
        return 5e-4 + draws * (point_cost(self.density) + 1e-7 + 4e-8 * dim + 4e-10 * dim**2)

    def adaptation_round(self, draws: float) -> float:
        return 1e-3 + 2 * self.importance(draws)

    def nested(self, draws: float) -> float:
        """Each draw solves for the latents."""
        return draws * (2e-4 + 20 * self.gradient)
