"""Counts and tables of all of a graph's families, each as one flat array."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

import numpy as np

from fastinfer._kernels import tallies
from fastinfer.arguments import Array, require_memory
from fastinfer.bayesnet.conditionals import Conditional, Tabular, table_shape
from fastinfer.bayesnet.learning.data import Columns
from fastinfer.bayesnet.network import Network
from fastinfer.graph import DAG


class Tables:
    """The families in topological order, which is the order of a layout's tables."""

    def __init__(self, dag: DAG, columns: Columns) -> None:
        self.dag, states = dag, columns.states
        self.axes = {
            name: (states[name], tuple(states[parent] for parent in dag.parents(name)))
            for name in dag.topological_order()
        }
        self.shapes = [table_shape(*axes) for axes in self.axes.values()]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        require_memory("Fitting these tables", 48.0 * sum(self.sizes), "Give nodes fewer parents.")
        widths = np.array([shape[-1] for shape in self.shapes])
        self._row_widths = widths.repeat(self.sizes // widths)
        self._row_starts = self._row_widths.cumsum() - self._row_widths

    def count(self, columns: Columns, weights: Array | None) -> Array:
        """Each family's counts, over the rows in which all its members are present."""
        counts = []
        for (own, parents), shape in zip(self.axes.values(), self.shapes, strict=True):
            family = [columns.codes[axis.variable] for axis in (*parents, own)]
            counts.append(tallies.count_table(family, shape, weights))
        return np.concatenate(counts, axis=None)

    def prior(self, pseudocount: float, equivalent_sample_size: float) -> Array:
        """The pseudocount of each cell."""
        return np.repeat([pseudocount + equivalent_sample_size / n for n in self.sizes], self.sizes)

    def normalize(self, counts: Array) -> Array:
        """Counts as tables. A row that was never seen is uniform."""
        totals: Array = np.add.reduceat(counts, self._row_starts)
        unseen = totals == 0
        totals[unseen] = self._row_widths[unseen]
        tables: Array = counts + unseen.repeat(self._row_widths)
        return tables / totals.repeat(self._row_widths)

    def network(self, tables: Array) -> Network:
        """The network with these tables."""
        pieces = (tables[start:stop] for start, stop in pairwise(accumulate(self.sizes, initial=0)))
        families: dict[object, Conditional] = {
            name: Tabular(*axes, piece.reshape(shape))
            for (name, axes), shape, piece in zip(
                self.axes.items(), self.shapes, pieces, strict=True
            )
        }
        return Network.from_families([families[name] for name in self.dag])


def weighted_log(counts: Array, tables: Array) -> float:
    """The sum of counts times log probabilities, where 0 log 0 is 0."""
    seen = counts > 0
    with np.errstate(divide="ignore"):
        return float((counts[seen] * np.log(tables[seen])).sum())
