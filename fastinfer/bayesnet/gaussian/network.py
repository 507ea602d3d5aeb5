"""A network in which each variable is a linear function of its parents, plus normal noise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastinfer.arguments import positive_number, real_number
from fastinfer.bayesnet.structure import Structure, as_assignments
from fastinfer.graph.ordering import Node


@dataclass(frozen=True)
class Regression:
    """A variable given its parents. Only an intervention, which has none, has an `sd` of 0."""

    name: Node
    intercept: float
    coefficients: dict[Node, float]
    sd: float

    @property
    def parent_names(self) -> list[Node]:
        return list(self.coefficients)

    @property
    def n_parameters(self) -> int:
        return len(self.coefficients) + 2


def checked_regression(
    name: Node, intercept: float, coefficients: Mapping[Any, float], sd: float
) -> Regression:
    """A regression with finite parameters and some noise."""
    slopes = {
        parent: real_number(f"the coefficient of {parent!r} in {name!r}", slope)
        for parent, slope in coefficients.items()
    }
    intercept = real_number(f"the intercept of {name!r}", intercept)
    return Regression(name, intercept, slopes, positive_number(f"the sd of {name!r}", sd))


class GaussianNetwork(Structure[Regression]):
    """Continuous variables, each normal around a linear function of its parents.

    Examples
    --------
    >>> from fastinfer.bayesnet import query
    >>> net = GaussianNetwork()
    >>> net.add("x", intercept=1.0, sd=3.0)
    >>> net.add("y", parents={"x": 1.0}, sd=4.0)
    >>> query(net, {"y": 6.0})["x"]
    Normal(mean=2.8, sd=2.4)
    """

    def add(
        self,
        name: Node,
        *,
        intercept: float = 0.0,
        parents: Mapping[Any, float] | None = None,
        sd: float = 1.0,
    ) -> None:
        """Add a variable, with a coefficient for each parent already in the network."""
        coefficients = as_assignments(f"the parents of {name!r}", parents)
        self._parents_of_new(name, coefficients)
        self._store(checked_regression(name, intercept, coefficients, sd))

    def intercept(self, name: Node) -> float:
        """A variable's mean when its parents are 0."""
        return self.family(name).intercept

    def coefficients(self, name: Node) -> dict[Node, float]:
        """A variable's slope on each parent."""
        return dict(self.family(name).coefficients)

    def sd(self, name: Node) -> float:
        """A variable's standard deviation given its parents."""
        return self.family(name).sd

    def do(
        self, interventions: Mapping[Any, Any] | None = None, /, **named: Any
    ) -> GaussianNetwork:
        """The network in which some variables are cut from their parents and set to a value."""
        values = {**as_assignments("do", interventions), **named}
        return self._intervened(
            [
                Regression(self.family(name).name, real_number(f"do({name})", value), {}, 0.0)
                for name, value in values.items()
            ]
        )
