"""Chooses a method, starting states and the fastest kind of walker for a model."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from fastinfer._kernels import remote, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import require_memory
from fastinfer.ising.adjacency import Adjacency
from fastinfer.ising.grids import Grid
from fastinfer.ising.model import SpinModel
from fastinfer.ising.monte_carlo.cluster import SwendsenWang, Wolff, cluster_bonds
from fastinfer.ising.monte_carlo.local import GraphChain, LatticeChain, UniformChain, working_type
from fastinfer.ising.monte_carlo.replicas import LANES, Replicas, Tempering
from fastinfer.ising.monte_carlo.walker import Record, Spins, Walker, site_means

if TYPE_CHECKING:
    from concurrent.futures import Executor

Result = TypeVar("Result")

METHODS = ("auto", "metropolis", "gibbs", "swendsen_wang", "wolff", "tempering", "annealing")

_WORTH_LANES = 3  # chains
_WORTH_A_LATTICE = 1024  # sites
_BYTES_PER_SITE = 48
_PILOT_WARMUP, _PILOT_SWEEPS, _PILOT_BATCHES = 40, 160, 4
_MIXES = 10  # sweeps per independent draw
_LARGEST_TEMPERED = 8192  # sites
_NEGLIGIBLE_LOG_ODDS = 20


class Choice(NamedTuple):
    """A method, and any doubt that its trial run raised."""

    method: str
    doubts: tuple[str, ...] = ()


def _alone(task: Callable[[Walker, Control], Result], walker: Walker) -> Result:
    return task(walker, Control())


class Plan:
    """Sets up chains on one model from one source of randomness."""

    def __init__(self, model: SpinModel, rng: np.random.Generator, threads: int, chains: int):
        size = model.size * chains * (_BYTES_PER_SITE if isinstance(model, Grid) else 8)
        require_memory("Holding the chains", size, "Run fewer.")
        self.model, self.rng, self.threads = model, rng, threads

    @functools.cached_property
    def ordered(self) -> Spins:
        return self.model.ordered_state().ravel()

    @functools.cached_property
    def frustrated(self) -> bool:
        """Whether no configuration satisfies every bond."""
        if self.model.coupling_range[0] >= 0:
            return False
        first, second, coupling = self.model.bonds
        return bool((self.ordered.take(first) * self.ordered.take(second) * coupling < 0).any())

    @functools.cached_property
    def _rows(self) -> Adjacency:
        return self.model.adjacency.as_type(working_type(self.model))

    def random_spins(self, chains: int) -> Spins:
        size = chains * self.model.size
        bits = np.unpackbits(np.frombuffer(self.rng.bytes(-(-size // 8)), np.uint8), count=size)
        return self.clamped(1 - 2 * bits.view(np.int8).reshape(chains, -1))

    def ground_spins(self, chains: int) -> Spins | None:
        """Start in the ground state if it is known, and by turns in its reverse if that matters.

        Cooling a random state would leave domain walls that last for thousands of sweeps.
        """
        if self.frustrated:
            return None
        first, odds = int(self.rng.integers(2)), 0.0
        if self.model.field_range != (0, 0):
            gains = self.ordered * self.model.field.ravel()
            if gains.min() < 0:
                return None
            first, odds = 0, 2 * gains.sum(dtype=np.float64) / self.model.temperature
        reversed_ = (np.arange(chains) + first) % 2 * (odds < _NEGLIGIBLE_LOG_ODDS)
        return np.outer(1 - 2 * reversed_.astype(np.int8), self.ordered)

    def clamped(self, spins: Spins) -> Spins:
        """Set the spins that an infinite field fixes."""
        if math.isfinite(sum(self.model.field_range)):
            return spins
        field = self.model.field.ravel()
        return np.where(np.isinf(field), np.sign(field).astype(np.int8), spins)

    def walkers(self, method: str, starts: Spins) -> list[Walker]:
        """Make walkers that between them run a chain from each start."""
        model, rng, gibbs = self.model, self.rng, method == "gibbs"
        if method in ("swendsen_wang", "wolff"):
            kind = Wolff if method == "wolff" else SwendsenWang
            bonds = cluster_bonds(model, self.frustrated, kind is Wolff)
            return [kind(model, bonds, spins, rng) for spins in starts]
        if method == "tempering":
            shape = (Tempering.rungs_for(model), model.size)
            return [Tempering(model, self._rows, np.broadcast_to(s, shape), rng) for s in starts]
        in_lanes = len(starts) >= _WORTH_LANES
        if isinstance(model, Grid) and not (in_lanes and model.size < _WORTH_A_LATTICE):
            on_grid = UniformChain if UniformChain.suits(model) else LatticeChain
            threads = max(self.threads // len(starts), 1)
            return [on_grid(model, spins, gibbs, rng, threads) for spins in starts]
        if in_lanes:
            groups = (starts[first : first + LANES] for first in range(0, len(starts), LANES))
            return [Replicas(model, self._rows, group, gibbs, rng) for group in groups]
        return [GraphChain(model, self._rows, spins, gibbs, rng) for spins in starts]

    def run(
        self,
        task: Callable[[Walker, Control], Result],
        walkers: list[Walker],
        sweeps: int,
        progress: bool | None,
        executor: "Executor | None" = None,
    ) -> list[Result]:
        """Run a task of this many sweeps for each walker."""
        seconds = sweeps * sum(walker.seconds for walker in walkers)
        bar = runner.Progress("sampling", sweeps * sum(w.chains for w in walkers), progress)
        if executor is not None:
            return remote.results(executor, functools.partial(_alone, task), walkers, bar)
        return runner.run(
            lambda index, control: task(walkers[index], control),
            len(walkers),
            seconds=seconds,
            threads=self.threads,
            progress=bar,
        )

    def choose(self) -> Choice:
        """Take the cheapest method whose chains forget opposite starts."""
        if self.model.strongest_pull <= self.model.temperature:
            return Choice("metropolis")
        slowness = {"metropolis": self._trial("metropolis")}
        if slowness["metropolis"] > _MIXES and not self.frustrated:
            if self.model.field_range == (0, 0):
                return Choice("swendsen_wang")
            slowness["swendsen_wang"] = self._trial("swendsen_wang")
        best = min(slowness, key=slowness.__getitem__)
        if slowness[best] <= _MIXES:
            return Choice(best)
        if self.model.size <= _LARGEST_TEMPERED:
            return Choice("tempering")
        doubt = (
            "trial chains from opposite starts stayed apart, and the model is too large to temper"
        )
        return Choice(best, (doubt,))

    def _trial(self, method: str) -> float:
        """Estimate the sweeps per independent draw of a site, up to the length of a batch."""
        walkers = self.walkers(method, self.clamped(np.stack([self.ordered, -self.ordered])))

        def task(walker: Walker, control: Control) -> Record:
            walker.advance(np.full(_PILOT_WARMUP, 1 / self.model.temperature), control)
            return Record(walker, _PILOT_SWEEPS, _PILOT_BATCHES, control)

        records = self.run(task, walkers, _PILOT_WARMUP + _PILOT_SWEEPS, False)
        means, errors = site_means(records, self.threads)
        return float(2 * _PILOT_SWEEPS * np.sum(errors**2) / max(np.sum(1 - means**2), 1e-12))
