"""Fits a network's parameters to a data frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastinfer.arguments import Array, positive_number, whole_number
from fastinfer.bayesnet.encoding import require_some_column
from fastinfer.bayesnet.exact.batch import Resources
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.gaussian import learning as gaussian
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.gaussian.rows import read_values
from fastinfer.bayesnet.layout import discrete
from fastinfer.bayesnet.learning import data
from fastinfer.bayesnet.learning.em import Expectation
from fastinfer.bayesnet.learning.tables import Tables, weighted_log
from fastinfer.bayesnet.learning.training import Stopping, Training
from fastinfer.bayesnet.network import Network
from fastinfer.bayesnet.states import States
from fastinfer.bayesnet.structure import as_assignments
from fastinfer.errors import InputError, unknown_name, warn
from fastinfer.graph import DAG
from fastinfer.graph.ordering import Node
from fastinfer.seeding import Seed, as_generator


def fit(
    dag: Any,
    frame: Any,
    pseudocount: float = 0.0,
    *,
    equivalent_sample_size: float = 0.0,
    states: Mapping[Any, Any] | None = None,
    weights: Any = None,
    kind: str = "auto",
    start: Network | None = None,
    restarts: int = 4,
    tol: float = 1e-9,
    max_iterations: int = 2000,
    rng: Seed = 0,
    threads: int | None = None,
    progress: bool | None = None,
    max_memory: float | None = None,
) -> Any:
    """A network with the graph's edges and parameters learnt from the data; by EM if it has gaps.

    Parameters
    ----------
    dag
        A `DAG`, a list of edges, or a network, whose states are then kept.
    frame
        A data frame or a dict of columns.
    pseudocount, equivalent_sample_size
        A Dirichlet prior: a count added to each cell, and a count shared out over each table.
    states
        Labels, or a count, for some variables. One that has no column is hidden.
    weights
        How many times each row counts: an array, or the name of a column.
    kind
        ``"discrete"`` or ``"gaussian"``; by default Gaussian if a column looks like measurements.
    start, restarts, rng
        The network that EM starts from. Without one, hidden variables get 1 + `restarts` random
        starts, of which the best is kept.
    tol, max_iterations
        EM stops once an iteration adds less than `tol` per row to the log likelihood.

    Returns
    -------
    Network or GaussianNetwork
        Its `training` holds the log likelihood and whether EM converged.

    Examples
    --------
    >>> rows = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
    >>> fit([("rain", "wet")], rows, pseudocount=1).table("wet").round(2)
    array([[0.6 , 0.4 ],
           [0.33, 0.67]])
    """
    graph, table = data.as_dag(dag), Frame(frame)
    known = _known_states(graph, start if start is not None else dag, states)
    data.require_data(table, graph.nodes, known)
    if expected := [name for name in graph if name not in as_assignments("states", states)]:
        require_some_column(table, expected)
    tol = positive_number("tol", tol, or_zero=True)
    stopping = Stopping(tol, whole_number("max_iterations", max_iterations))
    pseudocount = positive_number("pseudocount", pseudocount, or_zero=True)
    prior_size = positive_number("equivalent_sample_size", equivalent_sample_size, or_zero=True)
    weights = data.row_weights(table, weights)
    if kind == "auto" and isinstance(dag, GaussianNetwork):
        kind = "gaussian"
    network: Network | GaussianNetwork
    if data.is_gaussian(table, [name for name in graph if name not in known], kind):
        if known or pseudocount or prior_size:
            raise InputError("states and pseudocounts are for discrete data, and these are not.")
        weights = np.ones(table.rows) if weights is None else weights
        network = gaussian.fit(graph, read_values(table, graph.nodes), weights, stopping)
    else:
        fitter = TableFitter(graph, data.discrete_columns(table, graph.nodes, known), weights)
        starts = fitter.starts(start, whole_number("restarts", restarts, minimum=0), rng)
        prior = fitter.shapes.prior(pseudocount, prior_size)
        network = fitter.fit(prior, starts, stopping, Resources(threads, progress, max_memory))
    if tol:
        network.training.check.warn("EM")
    return network


def _known_states(graph: DAG, source: Any, states: Any) -> dict[Node, States]:
    known = {f.name: f.states for f in source.families} if isinstance(source, Network) else {}
    for name, labels in as_assignments("states", states).items():
        if name not in graph:
            raise unknown_name("node", name, graph)
        known[name] = States(name, labels)
    return known


class TableFitter:
    """The counts of a graph's families in some discrete data."""

    def __init__(self, dag: DAG, columns: data.Columns, weights: Array | None = None) -> None:
        self.columns, self.weights = columns, weights
        self.shapes = Tables(dag, columns)
        self.counts = self.shapes.count(columns, weights)

    def starts(self, start: Network | None, restarts: int, rng: Seed) -> Iterator[Array]:
        """EM's starting tables: those given, or smoothed counts, random around hidden variables."""
        if start is not None:
            yield self._tables_of(discrete(start))
            return
        hidden = {name for name, codes in self.columns.codes.items() if codes.max() < 0}
        hidden -= self._unlearnable(hidden)
        if not hidden:
            yield self.shapes.normalize(self.counts + 0.5)
            return
        generator, dag = as_generator(rng), self.shapes.dag
        is_blind = [not hidden.isdisjoint([name, *dag.parents(name)]) for name in self.shapes.axes]
        for _ in range(1 + restarts):
            noise = generator.random(len(self.counts)) * np.repeat(is_blind, self.shapes.sizes)
            yield self.shapes.normalize(self.counts + 0.5 + 2 * noise)

    def fit(
        self, prior: Array, starts: Iterator[Array], stopping: Stopping, limits: Resources
    ) -> Network:
        """Normalised counts for complete data, and otherwise the best of EM's runs."""
        if all(codes.min() >= 0 for codes in self.columns.codes.values()):
            tables = self.shapes.normalize(self.counts + prior)
            training = Training([weighted_log(self.counts, tables)], 0, True)
        else:
            expectation = Expectation(self.shapes, self.columns, self.weights, prior, limits)
            runs = (expectation.run(start, stopping) for start in starts)
            tables, training, _ = max(runs, key=lambda run: run[2])
        network = self.shapes.network(tables)
        network.training = training
        return network

    def _unlearnable(self, hidden: set[Node]) -> set[Node]:
        """The hidden variables without an observed descendant, whose start EM would never leave."""
        dag = self.shapes.dag
        found = [name for name in dag if name in hidden and hidden >= set(dag.descendants(name))]
        if found:
            warn(
                f"the data have no cells for {found[0]!r} or for any descendant of it, so its "
                "table is left uniform. Is its column missing or misspelt?"
            )
        return set(found)

    def _tables_of(self, start: Network) -> Array:
        tables = []
        for name, (own, parents) in self.shapes.axes.items():
            family = start.family(name)
            same_parents = family.parent_names == [parent.variable for parent in parents]
            if not same_parents or family.states.labels != own.labels:
                raise InputError(f"start gives {name!r} other parents or states than the graph.")
            tables.append(family.table)
        return np.concatenate(tables, axis=None)
