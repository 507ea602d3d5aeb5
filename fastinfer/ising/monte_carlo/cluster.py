"""Swendsen-Wang and Wolff chains, on any graph and in any field."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import clusters
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.ising.adjacency import Bonds, Rows, link
from fastinfer.ising.grids import Grid
from fastinfer.ising.model import SpinModel
from fastinfer.ising.monte_carlo.walker import Spins, Walker
from fastinfer.seeding import new_streams

_BOND_BLOCK = 64
_TUNING_ROUNDS = 8


class ClusterBonds(NamedTuple):
    """A model as csrc/clusters/clusters.h describes it."""

    first: NDArray[np.int32]
    second: NDArray[np.int32]
    couplings: Array
    chained: int
    field: Array
    interleaved: bool
    rows: Rows


def cluster_bonds(model: SpinModel, frustrated: bool, wolff: bool) -> ClusterBonds:
    """Put the bonds from a site to the next first, drop those of no strength, and pad.

    Clusters hardly move against a field or frustration, so single flips are then interleaved.
    """
    first, second, coupling = model.bonds
    chained = np.flatnonzero((second == first + 1) & (coupling != 0))
    others = np.flatnonzero((second != first + 1) & (coupling != 0))
    order = np.append(chained[np.argsort(first.take(chained), kind="stable")], others)
    padded = Bonds._make(np.pad(c.take(order), (0, -len(order) % _BOND_BLOCK)) for c in model.bonds)
    field = np.empty(0) if model.field_range == (0, 0) else model.field.ravel().astype(np.float64)
    interleaved = frustrated or len(field) > 0
    linked = model.bonds if interleaved or wolff else Bonds._make(c[:0] for c in model.bonds)
    return ClusterBonds(*padded, len(chained), field, interleaved, link(model.size, linked))


def grips(couplings: Array, beta: float) -> NDArray[np.int32]:
    """Return the chance that each satisfied bond joins its sites, in 31 bits and with its sign."""
    chances = np.minimum(-np.expm1(-2 * beta * np.abs(couplings)) * 2**31 + 0.5, 2**31 - 1)
    return np.asarray(np.copysign(chances, couplings), np.int32)


def typical_sites(model: SpinModel) -> NDArray[np.uint8]:
    """Mark sites whose bonds are all alike but for a shift: the inside of a uniform grid."""
    typical = np.zeros(model.shape, np.uint8)
    if isinstance(model, Grid) and isinstance(model.packed_coupling, float):
        typical[tuple(slice(1, -1) if n > 1 else slice(None) for n in model.shape)] = 1
    return typical.ravel()


class SwendsenWang(Walker):
    """Every sweep breaks the model into clusters and flips each by the heat-bath rule."""

    def __init__(
        self, model: SpinModel, bonds: ClusterBonds, spins: Spins, rng: np.random.Generator
    ):
        super().__init__(model)
        self.bonds, self.beta = bonds, 1 / model.temperature
        self.state, self.tally = spins.copy(), np.zeros(model.size, np.float32)
        self.stream = new_streams(rng, 1)[0]
        self.seconds = 3e-9 * (model.size + len(bonds.first))
        self._prepare()

    def _prepare(self) -> None:
        self.grips = grips(self.bonds.couplings, self.beta)

    def _sweep(self, betas: Array, control: Control) -> Array:
        """Sweep at the model's own temperature: cluster chains need no annealing."""
        traces = np.zeros((len(betas), 2))
        self._kernel(self.beta, self.state, self.stream, self.tally, traces, control)
        return traces[:, None]

    def _kernel(self, *chain: Any) -> None:
        clusters.swendsen_wang(self.bonds, self.grips, *chain)

    def spins(self) -> Spins:
        return self.state[None].copy()


class Wolff(SwendsenWang):
    """A sweep flips a fixed number of single clusters, which warm-up sets to cover the sites once.

    Stopping a sweep when enough sites have flipped would favour the states after large clusters.
    """

    def _prepare(self) -> None:
        self.grips = grips(self.bonds.rows.couplings, self.beta)
        self.typical = typical_sites(self.model)
        self.clusters, self.joined, self.grown = 1, 0, 0

    def _kernel(self, *chain: Any) -> None:
        self.joined += clusters.wolff(self.bonds, self.grips, self.typical, self.clusters, *chain)
        self.grown += self.clusters * len(chain[-2])

    def warm_up(self, betas: Array, control: Control) -> None:
        for part in np.array_split(betas, min(_TUNING_ROUNDS, len(betas)) or 1):
            self.advance(part, control)
            if self.joined:
                self.clusters = max(round(self.model.size * self.grown / self.joined), 1)
            self.joined = self.grown = 0

    def figures(self) -> dict[str, Any]:
        return {
            "clusters_per_sweep": self.clusters,
            "cluster_size": self.joined / max(self.grown, 1),
        }
