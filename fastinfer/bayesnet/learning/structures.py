"""Learns a graph from a data frame, and scores one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from fastinfer._kernels import runner
from fastinfer.arguments import choice, fraction, positive_number, whole_number
from fastinfer.bayesnet.exact.batch import Batch, Resources
from fastinfer.bayesnet.exact.engine import Engine
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.gaussian import learning as gaussian
from fastinfer.bayesnet.gaussian.rows import read_values
from fastinfer.bayesnet.gaussian.scores import GaussianScores
from fastinfer.bayesnet.learning import data
from fastinfer.bayesnet.learning.climbing import Climber, Scores
from fastinfer.bayesnet.learning.constraints import Constraints
from fastinfer.bayesnet.learning.independence import pc, tests_for
from fastinfer.bayesnet.learning.parameters import TableFitter
from fastinfer.bayesnet.learning.scores import DiscreteScores, prepare
from fastinfer.bayesnet.learning.training import Stopping
from fastinfer.errors import InputError
from fastinfer.graph import DAG
from fastinfer.graph.ordering import Node
from fastinfer.seeding import Seed, as_generator

_SCORES = ("bic", "bdeu", "gaussian_bic")
_MOST_ROUNDS = 8
_MOST_GIVEN = 5
_ROUGH = Stopping(tol=1e-5, max_iterations=6)
_PRECISE = Stopping(tol=1e-9, max_iterations=2000)


def learn_structure(
    frame: Any,
    method: str = "hill_climbing",
    *,
    score: str = "bic",
    equivalent_sample_size: float = 1.0,
    required: Iterable[Any] = (),
    forbidden: Iterable[Any] = (),
    max_parents: int | None = None,
    start: Any = None,
    tabu: int = 10,
    restarts: int = 60,
    alpha: float = 0.01,
    kind: str = "auto",
    rng: Seed = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> DAG:
    """Learn a graph with a node for each column. The same data give the same graph on every run.

    Parameters
    ----------
    frame
        A data frame or a dict of columns, which may have empty cells.
    method
        ``"hill_climbing"`` or ``"pc"``.
    score, equivalent_sample_size
        ``"bic"``, ``"bdeu"`` with the weight of its prior, or ``"gaussian_bic"``.
    required, forbidden
        (parent, child) pairs.
    max_parents
        For PC, the most variables that a test is given; by default 5.
    start, tabu, restarts, rng
        The graph to climb from, how many moves may fail to improve, and how often to shake the
        best graph and climb again.
    alpha
        The level of PC's tests.
    kind
        As for `fit`.

    Examples
    --------
    >>> rows = {"rain": [0, 0, 1, 1] * 10, "wet": [0, 0, 1, 1] * 10, "coin": [0, 1] * 20}
    >>> learn_structure(rows, forbidden=[("wet", "rain")]).edges
    [('rain', 'wet')]
    """
    table = Frame(frame)
    data.require_data(table, table.names, {})
    limits = Constraints(table.names, required, forbidden, max_parents)
    if choice("method", method, ("hill_climbing", "pc")) == "pc":
        tests = tests_for(table, table.names, data.is_gaussian(table, table.names, kind))
        most_given = _MOST_GIVEN if max_parents is None else limits.max_parents
        return pc(tests, limits, fraction("alpha", alpha), most_given)
    tabu, restarts = whole_number("tabu", tabu, 0), whole_number("restarts", restarts, 0)
    edges = limits.required | limits.matrix(None if start is None else data.as_dag(start))
    limits.check(edges, "starting")
    source = _source(table, table.names, score, equivalent_sample_size, kind, threads)
    generator = as_generator(rng)
    # Structural EM (Friedman, 1997): search on data completed under the last round's network.
    for _ in range(1 if source.is_complete else _MOST_ROUNDS):
        previous, scores = edges, source.scores(limits.dag(edges), generator)
        with closing(runner.Bar(runner.Progress("restarts", restarts, progress))) as bar:
            edges = Climber(scores, limits, edges).search(tabu, restarts, generator, bar)
        if np.array_equal(edges, previous):
            break
    return limits.dag(edges)


def score(
    dag: Any,
    frame: Any,
    score: str = "bic",
    *,
    equivalent_sample_size: float = 1.0,
    kind: str = "auto",
) -> float:
    """A graph's score on some data; higher is better.

    BIC is the largest log likelihood, less half of log(rows) for each parameter. Where cells are
    empty it comes from EM. BDeu is the log marginal likelihood, and needs complete data.

    Examples
    --------
    >>> round(score(DAG(nodes=["coin"]), {"coin": [0, 1]}), 4)  # 2 log(1/2) - log(2) / 2
    -1.7329
    """
    graph, table = data.as_dag(dag), Frame(frame)
    data.require_data(table, graph.nodes, {})
    source = _source(table, graph.nodes, score, equivalent_sample_size, kind, None)
    if not source.is_complete:
        if score == "bdeu":
            raise InputError('BDeu needs complete data; use score="bic", or impute first.')
        network = source.fit(graph, _PRECISE)
        network.training.check.warn("EM")
        return float(
            network.training.log_likelihood - math.log(table.rows) / 2 * network.n_parameters
        )
    scores, position = source.scores(graph, None), {name: i for i, name in enumerate(graph)}
    families = ((i, [position[p] for p in graph.parents(name)]) for name, i in position.items())
    return sum(scores.toggles(child, parents).item(child) for child, parents in families)


class _Source(Protocol):
    is_complete: bool

    def fit(self, dag: DAG, stopping: Stopping) -> Any:
        """The maximum-likelihood network."""

    def scores(self, dag: DAG, generator: np.random.Generator | None) -> Scores:
        """Scores of the data, with any empty cells completed under a fit of this graph."""


def _source(
    frame: Frame, names: list[Node], score: str, prior_size: float, kind: str, threads: int | None
) -> _Source:
    if choice("score", score, _SCORES) == "gaussian_bic" and kind == "auto":
        kind = "gaussian"
    is_gaussian = data.is_gaussian(frame, names, kind)
    if score == ("bdeu" if is_gaussian else "gaussian_bic"):
        raise InputError(f'score="{score}" does not suit these columns; use score="bic".')
    if is_gaussian:
        return _GaussianSource(frame, names)
    prior_size = positive_number("equivalent_sample_size", prior_size) if score == "bdeu" else 0.0
    return _DiscreteSource(
        data.discrete_columns(frame, names, {}), prior_size, Resources(threads, progress=False)
    )


class _DiscreteSource:
    def __init__(self, columns: data.Columns, prior_size: float, limits: Resources) -> None:
        self.columns, self.prior_size, self.limits = columns, prior_size, limits
        self.codes, self.sizes = columns.stacked()
        self.is_complete = bool(self.codes.min() >= 0)

    def fit(self, dag: DAG, stopping: Stopping, prior_size: float = 0.0) -> Any:
        fitter = TableFitter(dag, self.columns)
        prior = fitter.shapes.prior(0.0, prior_size)
        return fitter.fit(prior, fitter.starts(None, 0, 0), stopping, self.limits)

    def scores(self, dag: DAG, generator: np.random.Generator | None) -> Scores:
        codes = self.codes
        if not self.is_complete:
            engine = Engine(self.fit(dag, _ROUGH, prior_size=1.0))
            named = engine.numbered.named
            rows = np.ascontiguousarray(codes[np.argsort(named)].T)
            drawn = Batch(engine, rows, named, self.limits).completions(generator)[1]
            codes = np.ascontiguousarray(drawn.T[named])
        per_parameter = 0.0 if self.prior_size else math.log(self.columns.rows) / 2
        return DiscreteScores(prepare(codes, self.sizes), self.prior_size, per_parameter)


class _GaussianSource:
    def __init__(self, frame: Frame, names: list[Node]) -> None:
        self.values, self.weights = read_values(frame, names), np.ones(frame.rows)
        self.is_complete = not np.isnan(self.values).any()

    def fit(self, dag: DAG, stopping: Stopping) -> Any:
        return gaussian.fit(dag, self.values, self.weights, stopping)

    def scores(self, dag: DAG, generator: np.random.Generator | None) -> Scores:
        if self.is_complete:
            moments = gaussian.first_moments(dag.nodes, self.values, self.weights)
        else:
            moments, _ = gaussian.expected_moments(self.fit(dag, _ROUGH), self.values, self.weights)
        return GaussianScores(moments)
