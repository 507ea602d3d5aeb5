"""Questions to a network about each row of a data frame."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastinfer.arguments import Array, choice
from fastinfer.bayesnet import frames
from fastinfer.bayesnet.encoding import encode_rows
from fastinfer.bayesnet.exact.batch import Batch, Resources
from fastinfer.bayesnet.exact.engine import Engine, tabulated_engine
from fastinfer.bayesnet.exact.single import NO_TARGETS
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.gaussian import rows as gaussian_rows
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.layout import discrete
from fastinfer.bayesnet.network import Network
from fastinfer.errors import warn
from fastinfer.graph.ordering import Node
from fastinfer.seeding import Seed, as_generator


def predict(
    net: Network | GaussianNetwork,
    frame: Any,
    target: Node,
    *,
    threads: int | None = None,
    progress: bool | None = None,
    max_memory: float | None = None,
    executor: Any = None,
) -> Array:
    """The exact posterior of one variable in each row, given that row's other cells.

    Empty cells and absent columns are unobserved, and the target's own column is ignored. An
    `executor` takes a discrete network's rows in chunks, and changes no result.

    Returns
    -------
    ndarray
        (rows, states), with NaN in an impossible row. For a Gaussian network, the two columns are
        the mean and the standard deviation.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> predict(net, {"wet": ["yes", None]}, "rain").round(3)
    array([[0.333, 0.667],
           [0.8  , 0.2  ]])
    """
    if isinstance(net, GaussianNetwork):
        log_evidence, posteriors = gaussian_rows.predict(net, Frame(frame), target)
    else:
        engine = discrete(net).compiled(Engine)
        targets = np.array([engine.numbered.number(target)], np.int32)
        codes = encode_rows(Frame(frame), engine.numbered, ignored=target)
        batch = Batch(engine, codes, targets, Resources(threads, progress, max_memory))
        log_evidence, posteriors = batch.marginals_on(executor)
    _warn_of_impossible_rows(log_evidence, "their predictions are NaN")
    return posteriors


def log_likelihood(
    net: Network | GaussianNetwork,
    frame: Any,
    *,
    threads: int | None = None,
    progress: bool | None = None,
    max_memory: float | None = None,
    executor: Any = None,
) -> Array:
    """The log probability of each row, with its empty cells summed out; -inf if it is impossible.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> np.exp(log_likelihood(net, {"rain": ["yes", None], "wet": ["yes", "yes"]}))
    array([0.16, 0.24])
    """
    if isinstance(net, GaussianNetwork):
        return gaussian_rows.log_likelihood(net, Frame(frame))
    engine = discrete(net).compiled(Engine)
    codes = encode_rows(Frame(frame), engine.numbered)
    batch = Batch(engine, codes, NO_TARGETS, Resources(threads, progress, max_memory))
    return batch.marginals_on(executor)[0]


def impute(
    net: Network | GaussianNetwork,
    frame: Any,
    method: str = "most_probable",
    *,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    max_memory: float | None = None,
) -> Any:
    """A copy of the frame with a full column for every variable of the network.

    Each row's empty cells get their jointly most probable states or, with ``method="sample"``, a
    draw from their posterior. An impossible row stays as it is.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> list(impute(net, {"wet": ["yes", "no"]})["rain"])
    ['yes', 'no']
    """
    draws = choice("method", method, ("most_probable", "sample")) == "sample"
    table, generator = Frame(frame), as_generator(rng) if draws else None
    if isinstance(net, GaussianNetwork):
        log_probability, filled = gaussian_rows.fill(net, table, generator)
        columns = list(filled)
    else:
        engine = discrete(net).compiled(Engine if draws else tabulated_engine)
        limits = Resources(threads, progress, max_memory)
        log_probability, columns = _fill(engine, table, generator, limits)
    _warn_of_impossible_rows(log_probability, "their empty cells stay empty")
    return frames.with_columns(table, net.variables, columns)


def _fill(
    engine: Engine, table: Frame, generator: np.random.Generator | None, limits: Resources
) -> tuple[Array, list[Any]]:
    numbered = engine.numbered
    codes = encode_rows(table, numbered)
    log_probability, filled = Batch(engine, codes, numbered.named, limits).completions(generator)
    filled, backend = np.maximum(filled, codes).T.copy(), frames.resolve_backend(table.backend)
    return log_probability, frames.categorical_columns(numbered, filled, backend)


def _warn_of_impossible_rows(log_evidence: Array, consequence: str) -> None:
    if len(rows := np.flatnonzero(log_evidence == -np.inf)):
        warn(
            f"{len(rows)} of {len(log_evidence)} rows are impossible under the network (the first "
            f"is row {rows[0]}), so {consequence}. Fitting with a pseudocount avoids this."
        )
