"""Rules on the cube [-1, 1]^rank, each with an estimate of its error and the axis to split."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

# The 15-point Kronrod extension of the 7-point Gauss rule, from the outside in. The weights follow.
_KRONROD_NODES = (
    0.991455371120812639,
    0.949107912342758525,
    0.864864423359769073,
    0.741531185599394440,
    0.586087235467691130,
    0.405845151377397167,
    0.207784955007898468,
)


class BoxRule(ABC):
    """Nodes (rank, size) and weights (size)."""

    name: str
    nodes: Array
    weights: Array

    @abstractmethod
    def errors(self, values: Array) -> tuple[Array, NDArray[np.intp]]:
        """Return the error of each box and its roughest axis, from values (boxes, size)."""


class GaussKronrod(BoxRule):
    """The product of 15-point Gauss-Kronrod rules.

    Each axis also has a node of no weight at either end. Without them a jump or a kink between the
    last node and the end would pass unseen, which repeated halving makes likely.
    """

    name = "gauss_kronrod"

    def __init__(self, rank: int) -> None:
        positive = np.array(_KRONROD_NODES)
        inner = np.concatenate([-positive, [0], positive[::-1]])
        to_legendre = np.linalg.inv(np.polynomial.legendre.legvander(inner, 14))
        kronrod, gauss = 2 * to_legendre[0], np.zeros(15)
        gauss[1::2] = np.polynomial.legendre.leggauss(7)[1]
        # Kronrod minus Gauss is blind to odd functions, so its odd neighbour stands beside it.
        odd = to_legendre[13] * np.linalg.norm(kronrod - gauss) / np.linalg.norm(to_legendre[13])
        ends = np.polynomial.legendre.legvander(np.array([-1.0, 1.0]), 14) @ to_legendre
        self._nulls = np.pad(np.vstack([kronrod - gauss, odd / 2, ends]), [(0, 0), (1, 1)])
        self._nulls[2, 0] = self._nulls[3, -1] = -1
        self._nulls[2:] *= 1 - positive[0]
        line = np.concatenate([[-1], inner, [1]])
        self.nodes = np.array(np.meshgrid(*[line] * rank, indexing="ij")).reshape(rank, -1)
        self.weights = np.ones(1)
        for _ in range(rank):
            self._across = self.weights
            self.weights = np.outer(self._across, np.pad(kronrod, 1)).ravel()

    def errors(self, values: Array) -> tuple[Array, NDArray[np.intp]]:
        rank, count = len(self.nodes), len(values)
        by_axis = np.empty((rank, count))
        cubes = values.reshape(count, *[17] * rank)
        for axis in range(rank):
            lines = np.moveaxis(cubes, axis + 1, 0).reshape(17, -1)
            by_axis[axis] = abs(self._nulls @ lines).sum(axis=0).reshape(count, -1) @ self._across
        return by_axis.sum(axis=0), by_axis.argmax(axis=0)


class GenzMalik(BoxRule):
    """The rule of degree 7, with one of degree 5 inside it, of Genz and Malik (1980)."""

    name = "genz_malik"

    def __init__(self, rank: int) -> None:
        ends = np.concatenate([np.eye(rank), -np.eye(rank)])
        pairs = [a + b for a, b in itertools.combinations(ends, 2) if (a + b).any()]
        orbits = [
            np.zeros((1, rank)),
            np.sqrt(9 / 70) * ends,
            np.sqrt(9 / 10) * ends,
            np.sqrt(9 / 10) * np.array(pairs),
            np.sqrt(9 / 19) * np.array(list(itertools.product((1, -1), repeat=rank))),
        ]
        seventh = [
            12824 - 9120 * rank + 400 * rank**2,
            2940,
            1820 - 400 * rank,
            200,
            6859 / 2**rank,
        ]
        fifth = [729 - 950 * rank + 50 * rank**2, 367.5, (265 - 100 * rank) / 2, 25, 0]
        sizes = [len(orbit) for orbit in orbits]
        self.nodes = np.ascontiguousarray(np.concatenate(orbits).T)
        self.weights = np.repeat(seventh, sizes) * 2**rank / 19683
        self._null = self.weights - np.repeat(fifth, sizes) * 2**rank / 729

    def errors(self, values: Array) -> tuple[Array, NDArray[np.intp]]:
        rank = len(self.nodes)
        sides = values[:, 1 : 1 + 4 * rank].reshape(-1, 2, 2, rank).sum(axis=2)
        bends = sides - 2 * values[:, :1, None]
        return abs(values @ self._null), abs(bends[:, 0] - bends[:, 1] / 7).argmax(axis=1)


@cache
def box_rule(rank: int) -> BoxRule:
    """Return the rule for this many axes: past three, a product has too many nodes."""
    return GaussKronrod(rank) if rank <= 3 else GenzMalik(rank)
