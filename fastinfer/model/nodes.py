"""The named parts of a model, as plain records."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from fastinfer.distributions import Distribution, Support, Truncated
from fastinfer.distributions.operands import Array, Shape
from fastinfer.distributions.restricted import Constrained, Flat
from fastinfer.expr import Expr, walk
from fastinfer.expr.recipe import written_sources

if TYPE_CHECKING:
    from fastinfer.model.plates import Plates


def leaves(roots: Iterable[Expr]) -> list[Expr]:
    """The unknowns and the named data from which the roots were written."""
    return [node for node in walk(roots, written_sources) if node.name is not None]


@dataclass(frozen=True, eq=False)
class Node:
    """Something that a model knows by name; `expression` is what `model[name]` gives."""

    name: str
    expression: Expr

    @property
    def shape(self) -> Shape:
        """The shape of its value."""
        return self.expression.shape

    @property
    def title(self) -> str:
        """The call that made it, for messages."""
        return f'{type(self).__name__.lower()}("{self.name}")'

    def inputs(self) -> list[Expr]:
        """The expressions on which it rests."""
        return [self.expression]

    def replaced(self, new: Mapping[Expr, Expr]) -> Self:
        """A copy in which these expressions have given way to others."""
        changes: dict[str, Any] = {
            name: value.replaced(new) if isinstance(value, Distribution) else new.get(value, value)
            for name, value in vars(self).items()
            if isinstance(value, Distribution | Expr)
        }
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, eq=False)
class Data(Node):
    """Replaceable data; group labels too, whose expression has a `plate`."""

    shown: bool = True
    sparse: bool = False


@dataclass(frozen=True, eq=False)
class Derived(Node):
    """A named quantity; the results list it if it is `shown`."""

    shown: bool = True


@dataclass(frozen=True, eq=False)
class Factor(Node):
    """An expression whose sum is part of the log likelihood."""


@dataclass(frozen=True, eq=False)
class Unknown(Node):
    """A parameter or a random effect. Its `distribution` includes its bounds and constraint."""

    distribution: Distribution
    latent: bool = False
    init: Array | None = None
    shaped_by_prior: bool = False

    @property
    def title(self) -> str:
        return f'{"latent" if self.latent else "param"}("{self.name}")'

    @property
    def variable(self) -> Expr:
        """The leaf that stands for it in expressions."""
        return self.expression

    @property
    def plates(self) -> Plates:
        """The plate of each axis, or None."""
        return tuple(self.expression.plates) or (None,) * len(self.shape)

    @property
    def support(self) -> Support:
        """The values that it may take."""
        return self.distribution.support

    @property
    def prior(self) -> Distribution | None:
        """Its distribution, or None where that is flat."""
        return None if isinstance(self._written, Flat) else self.distribution

    @property
    def normalized(self) -> bool:
        """Whether its prior integrates to 1."""
        return self.distribution.normalized

    @property
    def hierarchical(self) -> bool:
        """Whether its prior, bounds aside, depends on another unknown."""
        return self.prior is not None and any(e.varies for e in self._written.expressions())

    @property
    def _written(self) -> Distribution:
        distribution = self.distribution
        while isinstance(distribution, Constrained | Truncated):
            distribution = distribution.distribution
        return distribution

    def inputs(self) -> list[Expr]:
        return self.distribution.expressions()


@dataclass(frozen=True, eq=False)
class Observation(Node):
    """A likelihood term: observed values, their distribution, and what qualifies each row."""

    distribution: Distribution
    right_censored: Expr | None = None
    left_censored: Expr | None = None
    weights: Expr | None = None
    conditioned: bool = False

    @property
    def title(self) -> str:
        return f'{"condition" if self.conditioned else "observe"}("{self.name}")'

    @property
    def values(self) -> Expr:
        """The observed values, as data."""
        return self.expression

    @property
    def row_shape(self) -> Shape:
        """The shape of the values without the axes of a vector or matrix value."""
        return self.shape[: len(self.shape) - self.distribution.support.event_ndim]

    @property
    def censored(self) -> bool:
        """Whether any row may be censored."""
        return self.right_censored is not None or self.left_censored is not None

    @property
    def qualifiers(self) -> dict[str, Expr]:
        """The masks and weights that were given, by their argument's name."""
        names = ("right_censored", "left_censored", "weights")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def inputs(self) -> list[Expr]:
        return [*self.distribution.expressions(), self.expression, *self.qualifiers.values()]
