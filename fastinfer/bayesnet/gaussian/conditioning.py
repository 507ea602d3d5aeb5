"""Queries and draws from a Gaussian network."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastinfer.arguments import Array, real_number, require_memory
from fastinfer.bayesnet.answers import EXACT, aligned
from fastinfer.bayesnet.evidence import ImpossibleEvidenceError
from fastinfer.bayesnet.gaussian.network import GaussianNetwork
from fastinfer.bayesnet.gaussian.system import System
from fastinfer.bayesnet.states import is_empty
from fastinfer.bayesnet.structure import as_assignments
from fastinfer.errors import unknown_name
from fastinfer.graph.ordering import Node, reachable


class Normal(NamedTuple):
    """One variable's posterior."""

    mean: float
    sd: float

    def __repr__(self) -> str:
        return f"Normal(mean={self.mean:.6g}, sd={self.sd:.6g})"


class GaussianAnswer(Mapping[Node, Normal]):
    """The joint normal posterior of a query's targets; each entry has a `mean` and an `sd`.

    Attributes
    ----------
    mean, cov : ndarray
        In the order of the targets.
    log_evidence : float
        The log density of the evidence.
    """

    method, check = "exact", EXACT

    def __init__(self, targets: list[Node], mean: Array, root: Array, log_evidence: float) -> None:
        self._positions = {name: position for position, name in enumerate(targets)}
        self._root = root
        self.mean = mean
        self.log_evidence = log_evidence

    @property
    def cov(self) -> Array:
        return self._root @ self._root.T

    def to_dict(self) -> dict[Node, dict[str, float]]:
        """The marginals as plain dictionaries."""
        return {name: normal._asdict() for name, normal in self.items()}

    def summary(self) -> str:
        """The marginals as a table of text."""
        rows = [[str(name), f"{mean:.6g}", f"{sd:.6g}"] for name, (mean, sd) in self.items()]
        table = aligned([["variable", "mean", "sd"], *rows])
        return "\n".join([*table, f"log evidence: {round(self.log_evidence, 12) + 0.0:.10g}"])

    __repr__ = summary

    def __getitem__(self, name: Node) -> Normal:
        if name not in self._positions:
            raise unknown_name("target", name, self._positions)
        position = self._positions[name]
        return Normal(float(self.mean[position]), math.hypot(*self._root[position]))

    def __iter__(self) -> Iterator[Node]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


def condition(network: GaussianNetwork, evidence: Any, targets: Any) -> GaussianAnswer:
    """The targets' posterior, from the ancestors of the targets and of the evidence."""
    observed = {
        network.family(name).name: real_number(f"the evidence on {name!r}", value)
        for name, value in as_assignments("evidence", evidence).items()
        if not is_empty(value)
    }
    names = network.variables if targets is None else network.select(targets)
    parents = {family.name: family.parent_names for family in network.families}
    if not (relevant := reachable(parents, [*names, *observed])):
        return GaussianAnswer([], np.zeros(0), np.zeros((0, 0)), 0.0)
    system = System([family for family in network.families if family.name in relevant])
    [posterior] = system.complete(np.array([[observed.get(v, math.nan) for v in system.columns]]))
    if posterior.log_density[0] == -math.inf:
        raise ImpossibleEvidenceError("the evidence is impossible: it contradicts an intervention.")
    root = np.zeros((len(relevant), posterior.empty.shape[1]))
    root[posterior.empty[0]] = posterior.roots[0]
    chosen = [system.columns[name] for name in names]
    log_evidence = float(posterior.log_density[0]) if observed else 0.0
    return GaussianAnswer(names, posterior.means[0, chosen], root[chosen], log_evidence)


def draw(network: GaussianNetwork, evidence: Any, rows: int, rng: np.random.Generator) -> Array:
    """Draws of shape (variables, rows)."""
    require_memory(f"A sample of {rows:,} rows", 16.0 * rows * len(network), "Draw it in parts.")
    if as_assignments("evidence", evidence):
        answer = condition(network, evidence, None)
        noise = rng.standard_normal((answer._root.shape[1], rows))
        return answer.mean[:, None] + answer._root @ noise
    draws = rng.standard_normal((len(network), rows))
    columns = dict(zip(network.variables, draws, strict=True))
    for family in map(network.family, network.dag.topological_order()):
        column = columns[family.name]
        column *= family.sd
        column += family.intercept
        for parent, slope in family.coefficients.items():
            column += slope * columns[parent]
    return draws
