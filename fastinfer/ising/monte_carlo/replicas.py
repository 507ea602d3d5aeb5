"""Chains side by side in the vector lanes, independent or exchanging temperatures."""

import math
from typing import Any

import numpy as np

from fastinfer._kernels import spin_graph
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.ising.adjacency import Adjacency
from fastinfer.ising.model import SpinModel
from fastinfer.ising.monte_carlo.walker import Spins, Walker
from fastinfer.seeding import new_streams

LANES = 16

_MOST_RUNGS = 128
_TUNING_ROUNDS = 4


class _Bits:
    """The chains as csrc/spin_graph/spin_graph.h describes them."""

    def __init__(self, spins: Spins, counted: int):
        """Fill whole words by repeating the given chains."""
        lanes = -(-len(spins) // LANES) * LANES
        self.spins = np.zeros((lanes // LANES, spins.shape[1]), np.uint16)
        for lane in range(lanes):
            self.spins[lane // LANES] |= (spins[lane % len(spins)] < 0) * np.uint16(
                1 << lane % LANES
            )
        self.counted = counted
        self.ladder, self.lanes = np.ones(lanes), np.arange(lanes)
        self.swaps, self.parity = np.zeros(0), 0


class Replicas(Walker):
    """Up to `LANES` independent Metropolis or Gibbs chains on any graph."""

    def __init__(
        self, model: SpinModel, rows: Adjacency, spins: Spins, gibbs: bool, rng: np.random.Generator
    ):
        super().__init__(model)
        self.rows, self.gibbs, self.chains = rows, gibbs, len(spins)
        self.bits = _Bits(spins.take(rows.order, axis=1), len(spins))
        self.tally = np.zeros_like(rows.field)
        self.stream = new_streams(rng, 1)[0]
        self.seconds = len(self.bits.spins) * (
            1e-7 + 8e-9 * model.size + 1e-9 * len(rows.neighbours)
        )

    def _sweep(self, betas: Array, control: Control) -> Array:
        traces = spin_graph.sample_replicas(
            self.rows, self.bits, betas, self.gibbs, self.stream, self.tally, control
        )
        self.bits.parity ^= len(betas) % 2
        return traces

    def spins(self) -> Spins:
        words = self.bits.spins.take(self.rows.rank, axis=1)
        lanes = self.bits.lanes[: self.chains].tolist()
        down = [words[lane // LANES] & 1 << lane % LANES != 0 for lane in lanes]
        return 1 - 2 * np.array(down).view(np.int8)

    def by_site(self, values: Array) -> Array:
        return values.take(self.rows.rank)


class Tempering(Replicas):
    """One chain at the model's temperature, fed by a ladder of hotter ones.

    Warm-up spaces the rungs so that swaps fail equally often (Syed and others, 2022).
    """

    def __init__(self, model: SpinModel, rows: Adjacency, spins: Spins, rng: np.random.Generator):
        super().__init__(model, rows, spins, False, rng)
        self.chains = self.bits.counted = 1
        rungs = len(self.bits.lanes)
        # Where no site's couplings sum to the temperature, single flips mix fast (Dobrushin).
        hottest = model.temperature / max(model.strongest_pull, 2 * model.temperature)
        self.bits.ladder, self.bits.swaps = np.geomspace(1, hottest, rungs), np.zeros(rungs - 1)
        self.offers = 0.0

    @staticmethod
    def rungs_for(model: SpinModel) -> int:
        """Choose enough rungs for neighbours' energies to overlap, which takes about √sites."""
        return min(math.ceil(1.5 * math.sqrt(model.size) / LANES) * LANES, _MOST_RUNGS)

    def _sweep(self, betas: Array, control: Control) -> Array:
        self.offers += len(betas) / 2
        return super()._sweep(betas, control)

    def warm_up(self, betas: Array, control: Control) -> None:
        for part in np.array_split(betas, _TUNING_ROUNDS):
            self.advance(part, control)
            if len(part) >= 10:
                barrier = np.append(0, np.cumsum(1.05 - self._swap_rates()))
                even = np.linspace(0, barrier[-1], len(barrier))
                self.bits.ladder = np.exp(np.interp(even, barrier, np.log(self.bits.ladder)))
            self.bits.swaps[:] = self.offers = 0

    def _swap_rates(self) -> Array:
        return np.minimum(self.bits.swaps / max(self.offers, 1), 1)

    def figures(self) -> dict[str, Any]:
        return {"least_swap_rate": float(self._swap_rates().min())}
