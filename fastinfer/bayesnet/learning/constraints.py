"""What the user knows of a structure beforehand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import whole_number
from fastinfer.errors import InputError, unknown_name
from fastinfer.graph import DAG
from fastinfer.graph.dag import as_edge
from fastinfer.graph.ordering import Node

Matrix = NDArray[np.bool_]


class Constraints:
    """Required and forbidden edges, as matrices indexed (child, parent), and a limit on parents."""

    def __init__(
        self, names: Sequence[Node], required: Any, forbidden: Any, max_parents: int | None
    ) -> None:
        self.names = list(names)
        self._positions = {name: position for position, name in enumerate(names)}
        self.required, self.forbidden = self.matrix(required), self.matrix(forbidden)
        self.max_parents = (
            30 if max_parents is None else whole_number("max_parents", max_parents, 0)
        )
        self.check(self.required, "required")

    def matrix(self, edges: Iterable[Any] | None) -> Matrix:
        """The matrix of some (parent, child) pairs."""
        matrix = np.zeros((len(self.names), len(self.names)), bool)
        for edge in map(as_edge, () if edges is None else getattr(edges, "edges", edges)):
            for name in edge:
                if name not in self._positions:
                    raise unknown_name("column", name, self.names)
            matrix[self._positions[edge[1]], self._positions[edge[0]]] = True
        return matrix

    def check(self, edges: Matrix, description: str) -> None:
        """Refuse edges that form a cycle, are forbidden, or give a node too many parents."""
        self.dag(edges)
        for parent, child in self.dag(edges & self.forbidden).edges:
            raise InputError(f"the edge {parent} -> {child} is both {description} and forbidden.")
        if (counts := edges.sum(axis=1)).max() > self.max_parents:
            raise InputError(
                f"{self.names[counts.argmax()]!r} has {counts.max()} {description} parents, "
                f"but max_parents is {self.max_parents}."
            )

    def dag(self, edges: Matrix) -> DAG:
        """The graph of a matrix."""
        pairs = np.argwhere(edges).tolist()
        return DAG([(self.names[parent], self.names[child]) for child, parent in pairs], self.names)
