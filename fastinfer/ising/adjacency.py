"""Bonds as a list, and as rows of neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels import spin_graph
from fastinfer.arguments import Array
from fastinfer.ising.lattice import Indices, Reals


class Bonds(NamedTuple):
    """Each coupled pair of sites, numbered in C order."""

    first: NDArray[np.int32]
    second: NDArray[np.int32]
    coupling: Array


class Rows(NamedTuple):
    """Each site's bonds. `halves` is 2 b where bond b leaves its first site, else 2 b + 1."""

    starts: Indices
    neighbours: NDArray[np.int32]
    halves: Indices
    couplings: Array


class Adjacency(NamedTuple):
    """Rows with the sites renumbered colour by colour: row r is site `order[r]`."""

    starts: Indices
    neighbours: NDArray[np.int32]
    halves: Indices
    couplings: Reals
    field: Reals
    colour_starts: Indices
    order: Indices
    rank: NDArray[np.int32]

    def as_type(self, dtype: DTypeLike) -> "Adjacency":
        return self._replace(
            couplings=self.couplings.astype(dtype, copy=False),
            field=self.field.astype(dtype, copy=False),
        )


def link(sites: int, bonds: Bonds) -> Rows:
    """List each site's bonds in their given order."""
    starts, neighbours, halves = spin_graph.link(sites, bonds.first, bonds.second)
    return Rows(starts, neighbours, halves, bonds.coupling.take(halves >> 1))


def by_colour(field: Reals, bonds: Bonds) -> Adjacency:
    """Colour the sites greedily; within a colour, equal degrees keep the loops predictable."""
    sites = len(field)
    starts, neighbours, _ = spin_graph.link(sites, bonds.first, bonds.second)
    colours = spin_graph.colour(starts, neighbours)
    keys = colours * np.int64(64) + np.minimum(np.diff(starts), 63)
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    rank = np.empty(sites, np.int32)
    rank[order] = np.arange(sites)
    rows = link(sites, Bonds(rank.take(bonds.first), rank.take(bonds.second), bonds.coupling))
    colour_starts = np.append(0, np.bincount(colours).cumsum())
    return Adjacency(*rows, field.take(order), colour_starts, order, rank)
