"""What a model holds, and the ways of reading it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from fastinfer import expr
from fastinfer.distributions import Distribution
from fastinfer.distributions.operands import current_value
from fastinfer.errors import unknown_name
from fastinfer.expr import Expr
from fastinfer.expr.recipe import written_sources
from fastinfer.model.nodes import Data, Derived, Factor, Node, Observation, Unknown
from fastinfer.model.plates import Plate, Plates, element_labels
from fastinfer.model.sparse_data import SparseData

if TYPE_CHECKING:
    from fastinfer.graph import DAG

Kind = TypeVar("Kind", bound=Node)


class Contents:
    """The named nodes of a model, in the order of their declaration, and its plates."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.plates: dict[str, Plate] = {}

    def _of_kind(self, kind: type[Kind]) -> dict[str, Kind]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, kind)}

    @property
    def unknowns(self) -> dict[str, Unknown]:
        """The parameters and random effects."""
        return self._of_kind(Unknown)

    @property
    def observations(self) -> dict[str, Observation]:
        """The likelihood terms that have a distribution."""
        return self._of_kind(Observation)

    @property
    def factors(self) -> dict[str, Factor]:
        """The likelihood terms that are bare expressions."""
        return self._of_kind(Factor)

    @property
    def unknown_names(self) -> tuple[str, ...]:
        """The names of the parameters and random effects."""
        return tuple(self.unknowns)

    @property
    def latent_names(self) -> tuple[str, ...]:
        """The names of the random effects."""
        return tuple(name for name, unknown in self.unknowns.items() if unknown.latent)

    @property
    def derived_names(self) -> tuple[str, ...]:
        """The names of the derived quantities."""
        return tuple(name for name, node in self._of_kind(Derived).items() if node.shown)

    @property
    def observed_names(self) -> tuple[str, ...]:
        """The names of the observations."""
        return tuple(self.observations)

    @property
    def unnormalized_priors(self) -> tuple[str, ...]:
        """The names of the unknowns whose priors are flat, or do not integrate to 1."""
        return tuple(name for name, unknown in self.unknowns.items() if not unknown.normalized)

    def __contains__(self, name: object) -> bool:
        return name in self.nodes

    def __iter__(self) -> Any:
        return iter(self.nodes)

    def _node(self, name: str) -> Node:
        if name not in self.nodes:
            raise unknown_name("name", name, self.nodes)
        return self.nodes[name]

    def __getitem__(self, name: str) -> Expr:
        """The expression of that name."""
        node = self._node(name)
        if isinstance(node, Data) and node.sparse:
            return cast("Expr", SparseData(node.expression))
        return node.expression

    def _observation(self, name: str) -> Observation:
        if name not in (observations := self.observations):
            raise unknown_name("observation", name, observations)
        return observations[name]

    def observed_values(self, name: str) -> Any:
        """The values of an observation: integers, if its distribution is discrete."""
        node = self._observation(name)
        values = current_value(node.values)
        whole = node.distribution.support.discrete and np.all(values == np.floor(values))
        return values.astype(np.int64 if whole else np.float64)

    def observed_distribution(self, name: str) -> Distribution:
        """The distribution of an observation."""
        return self._observation(name).distribution

    def plates_of(self, name: str) -> Plates:
        """The plate of each axis of a named quantity, or None where it has none."""
        node = self._node(name)
        sources = [node.expression]
        if isinstance(node, Observation):
            sources += [e for e in node.distribution.expressions() if e.shape == node.shape]
        return next((e.plates for e in sources if e.plates), (None,) * len(node.shape))

    def labels(self, name: str) -> list[str]:
        """A label such as "theta[A]" for each element of a named quantity."""
        return element_labels(name, self[name].shape, self.plates_of(name))

    def parents(self, name: str) -> list[str]:
        """The named quantities that enter a node directly."""
        named = self._names_by_expression()
        return _parents(self.nodes[name], named, {n: i for i, n in enumerate(self.nodes)})

    def _names_by_expression(self) -> dict[Expr, str]:
        named: dict[Expr, str] = {}
        for name, node in self.nodes.items():
            if not isinstance(node, Factor) and getattr(node, "shown", True):
                named.setdefault(node.expression, name)
        return named

    def graph(self) -> DAG:
        """The model as a directed graph, with its plates.

        Examples
        --------
        >>> import fastinfer as fi
        >>> m = fi.Model()
        >>> rate = m.param("rate", fi.dist.Gamma(2, 1))
        >>> y = m.observe("y", fi.dist.Poisson(rate), [3, 1])
        >>> list(m.graph().edges)
        [('rate', 'y')]
        """
        from fastinfer.graph import DAG

        shown = {n: node for n, node in self.nodes.items() if getattr(node, "shown", True)}
        named, order = self._names_by_expression(), {name: i for i, name in enumerate(shown)}
        members: dict[str, list[str]] = {}
        for name in shown:
            for plate in dict.fromkeys(filter(None, self.plates_of(name))):
                members.setdefault(plate.name, []).append(name)
        return DAG(
            [(p, name) for name, node in shown.items() for p in _parents(node, named, order)],
            nodes=list(shown),
            observed=[n for n, node in shown.items() if isinstance(node, Observation | Factor)],
            deterministic=[n for n, node in shown.items() if isinstance(node, Derived | Data)],
            plates=members,
            plate_sizes={name: len(self.plates[name]) for name in members},
            descriptions={
                name: node.distribution.family
                for name, node in shown.items()
                if isinstance(node, Unknown | Observation)
            },
        )

    def __repr__(self) -> str:
        lines = ["Model"]
        named = self._names_by_expression()
        for name, node in self.nodes.items():
            if getattr(node, "shown", True):
                kind, shape = node.title.partition("(")[0], str(list(self[name].shape) or "")
                law = (
                    f" ~ {_law(node.distribution, named)}" if hasattr(node, "distribution") else ""
                )
                lines.append(f"  {kind:<9} {name}{shape}{law}")
        return "\n".join(lines)


def _law(distribution: Distribution, named: dict[Expr, str]) -> str:
    stand_ins = {e: expr.variable(named[e], ()) for e in distribution.expressions() if e in named}
    return repr(distribution.replaced(stand_ins))


def _parents(node: Node, named: dict[Expr, str], order: dict[str, int]) -> list[str]:
    """The earlier names met on the way down from a node's inputs, stopping at each."""
    found: set[str] = set()
    pending, seen = node.inputs(), set()
    while pending:
        part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        name = named.get(part)
        if name in order and order[name] < order[node.name]:
            found.add(name)
        else:
            pending += written_sources(part)
    return sorted(found, key=order.__getitem__)
