"""Samples from a network, as a data frame."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from fastinfer.arguments import require_memory, whole_number
from fastinfer.bayesnet import frames
from fastinfer.bayesnet.ancestral import Sampler
from fastinfer.bayesnet.evidence import read_evidence
from fastinfer.bayesnet.exact.engine import Engine
from fastinfer.bayesnet.exact.single import Query
from fastinfer.bayesnet.gaussian import conditioning
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.layout import discrete
from fastinfer.bayesnet.network import Network
from fastinfer.seeding import Seed, as_generator, stream_key


def sample(
    net: Network | GaussianNetwork,
    rows: int,
    *,
    evidence: Mapping[Any, Any] | None = None,
    rng: Seed = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Any:
    """Independent draws of every variable, as a data frame.

    Parameters
    ----------
    net
        A discrete network gives categorical columns, and a Gaussian one floats.
    rows
        The number of draws.
    evidence
        As for `query`. The draws then come exactly from the posterior.
    backend
        ``"pandas"`` or ``"polars"``; by default pandas, unless only polars is installed.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> frame = sample(net, 10_000, rng=0)
    >>> round(float((frame["rain"] == "yes").mean()), 1)
    0.2
    """
    rows, backend = whole_number("rows", rows, minimum=0), frames.resolve_backend(backend)
    if isinstance(net, GaussianNetwork):
        draws = conditioning.draw(net, evidence, rows, as_generator(rng))
        return frames.new_frame(net.variables, list(draws), backend)
    numbered = discrete(net).compiled(Engine).numbered
    if evidence is None or not len(evidence):
        codes = net.compiled(_sampler).draw(rows, stream_key(rng), threads, progress)
    else:
        codes = _posterior_codes(net.compiled(Engine), evidence, rows, rng)
    columns = frames.categorical_columns(numbered, codes, backend)
    return frames.new_frame(net.variables, columns, backend)


def _sampler(net: Network) -> Sampler:
    return Sampler(net.compiled(Engine).layout)


def _posterior_codes(engine: Engine, evidence: Any, rows: int, rng: Seed) -> NDArray[Any]:
    size = 20.0 * rows * engine.numbered.count
    require_memory(f"A posterior sample of {rows:,} rows", size, "Draw it in parts.")
    question = Query(engine, read_evidence(engine.numbered, evidence))
    return question.completions(as_generator(rng), rows)[1].T.copy()
