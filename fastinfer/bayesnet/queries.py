"""Questions to a network, given evidence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastinfer.bayesnet.answers import Answer, Explanation, Joint, place_targets
from fastinfer.bayesnet.evidence import read_evidence
from fastinfer.bayesnet.exact.engine import Engine, tabulated_engine
from fastinfer.bayesnet.exact.single import NO_TARGETS, Query
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.layout import Integers, discrete
from fastinfer.bayesnet.network import Network
from fastinfer.errors import InputError
from fastinfer.graph.ordering import Node

if TYPE_CHECKING:
    from fastinfer.bayesnet.gaussian.conditioning import GaussianAnswer

Findings = Mapping[Any, Any] | None

_UNIVERSAL_OPTIONS = frozenset(["rng", "threads", "progress"])


@overload
def query(net: Network, evidence: Findings = ..., targets: Any = ..., **options: Any) -> Answer: ...
@overload
def query(net: GaussianNetwork, evidence: Findings = ..., targets: Any = ...) -> GaussianAnswer: ...
def query(
    net: Network | GaussianNetwork,
    evidence: Findings = None,
    targets: Any = None,
    *,
    method: str = "exact",
    max_memory: float | None = None,
    **options: Any,
) -> Answer | GaussianAnswer:
    """The posterior marginals of a network's variables, and the probability of the evidence.

    Parameters
    ----------
    net
        A discrete or a Gaussian network.
    evidence
        For each variable, its state; or soft evidence, as a likelihood for each state in a list
        or a dict. None and NaN mean unobserved.
    targets
        One variable or several; by default, all. Only what bears on them is computed.
    method
        ``"exact"``, ``"likelihood_weighting"``, ``"gibbs"``, ``"mean_field"`` or ``"loopy"``.
    max_memory
        The bytes that exact inference may take; by default, half of what the process may use.
    **options
        `rng`, `threads` and `progress`, which only the sampling methods use. Those also take
        `draws`, and Gibbs `chains` and `warmup`. Mean-field and loopy take `tol` and `max_sweeps`,
        and loopy `damping`. ``check=False`` spares any of the four its comparison with another.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> query(net, evidence={"wet": "yes"})["rain"]
    {'no': 0.333333, 'yes': 0.666667}
    """
    if options and method == "exact" and (unused := options.keys() - _UNIVERSAL_OPTIONS):
        raise InputError(f"exact inference takes no option {min(unused)!r}.")
    if isinstance(net, GaussianNetwork):
        from fastinfer.bayesnet.gaussian.conditioning import condition

        if method != "exact":
            raise InputError(f'a Gaussian network has only method="exact", not {method!r}.')
        return condition(net, evidence, targets)
    engine = discrete(net).compiled(Engine)
    question = Query(engine, read_evidence(engine.numbered, evidence), max_memory)
    if targets is None:
        places, numbers = engine.all_places, engine.numbered.named
    else:
        names = net.select(targets)
        places = place_targets([engine.numbered.states[name] for name in names])
        numbers = _numbers(engine, names)
    if method != "exact":
        from fastinfer.bayesnet.approximate.methods import approximate

        return approximate(question, places, numbers, method, options, _UNIVERSAL_OPTIONS)
    log_evidence, values = question.marginals(numbers)
    return Answer(places, values, log_evidence)


def joint(
    net: Network, targets: Any, evidence: Findings = None, *, max_memory: float | None = None
) -> Joint:
    """The exact joint posterior of some variables. The arguments are as for `query`.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> joint(net, ["wet", "rain"]).table
    array([[0.72, 0.04],
           [0.08, 0.16]])
    """
    engine, names = discrete(net).compiled(Engine), net.select(targets)
    question = Query(engine, read_evidence(engine.numbered, evidence), max_memory)
    log_evidence, table = question.joint(_numbers(engine, names))
    return Joint([engine.numbered.states[name] for name in names], table, log_evidence)


def most_probable(
    net: Network, evidence: Findings = None, targets: Any = None, *, max_memory: float | None = None
) -> Explanation:
    """The most probable states of all unobserved variables together.

    With `targets`, it is the most probable states of those, after the rest are summed out.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> best = most_probable(net, {"wet": "yes"})
    >>> best, round(best.probability, 3)
    ({'rain': 'yes'}, 0.667)
    """
    if targets is not None:
        return _best_of(joint(net, targets, evidence, max_memory=max_memory))
    engine = discrete(net).compiled(tabulated_engine)
    numbered = engine.numbered
    question = Query(engine, read_evidence(numbered, evidence), max_memory)
    log_probability, [codes] = question.completions(None, 1)
    best = Explanation(
        (name, numbered.states[name].labels[codes[number]])
        for name, number in numbered.numbers.items()
        if question.evidence.codes[number] < 0
    )
    best.log_probability, best.log_evidence = log_probability, question.marginals(NO_TARGETS)[0]
    return best


def _best_of(posterior: Joint) -> Explanation:
    codes = np.unravel_index(posterior.table.argmax(), posterior.table.shape)
    pairs = zip(posterior._axes, codes, strict=True)
    best = Explanation((axis.variable, axis.labels[code]) for axis, code in pairs)
    best.log_evidence = posterior.log_evidence
    best.log_probability = float(np.log(posterior.table[codes])) + posterior.log_evidence
    return best


def _numbers(engine: Engine, names: list[Node]) -> Integers:
    return np.array([engine.numbered.numbers[name] for name in names], np.int32)
