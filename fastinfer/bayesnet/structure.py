"""What discrete and Gaussian networks share: named variables, added after their parents."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Generic, Protocol, Self, TypeVar

from fastinfer.errors import InputError, ModelError, unknown_name
from fastinfer.graph import DAG
from fastinfer.graph.ordering import Node


class Family(Protocol):
    """A variable's distribution given its parents."""

    @property
    def name(self) -> Node: ...
    @property
    def parent_names(self) -> list[Node]: ...
    @property
    def n_parameters(self) -> int: ...


F = TypeVar("F", bound=Family)
T = TypeVar("T")


class Structure(Generic[F]):
    """Families by name, and whatever has been compiled from them since the last change."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.training: Any = None
        self._families: dict[Node, F] = {}
        self._compiled: dict[Callable[..., Any], Any] = {}

    @classmethod
    def from_families(cls, families: list[F], name: str = "") -> Self:
        """A network of checked families, which may come before their parents."""
        network = cls(name)
        network._families = {family.name: family for family in families}
        network.compiled(_build_dag)
        return network

    @property
    def variables(self) -> list[Node]:
        """The names of the variables, in the order in which they were added."""
        return list(self._families)

    @property
    def families(self) -> list[F]:
        """Each variable's distribution given its parents."""
        return list(self._families.values())

    @property
    def dag(self) -> DAG:
        """The graph."""
        return self.compiled(_build_dag)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return sum(family.n_parameters for family in self._families.values())

    def family(self, name: Node) -> F:
        """One variable's distribution given its parents."""
        try:
            return self._families[name]
        except (KeyError, TypeError):
            raise unknown_name("variable", name, self._families) from None

    def select(self, names: Any) -> list[Node]:
        """One name or several, as a checked list without repeats."""
        several = hasattr(names, "__iter__") and not isinstance(names, str) and names not in self
        return list({self.family(name).name: None for name in (names if several else [names])})

    def compiled(self, build: Callable[[Self], T]) -> T:
        """`build(self)`, worked out once until the network changes."""
        if build not in self._compiled:
            self._compiled[build] = build(self)
        result: T = self._compiled[build]
        return result

    def copy(self) -> Self:
        """A network that can be changed without changing this one."""
        return self.from_families(self.families, self.name)

    __copy__ = copy

    def _parents_of_new(self, name: Node, parents: Any) -> list[F]:
        if not isinstance(name, Hashable) or name is None or name == "":
            raise ModelError(f"{name!r} cannot name a variable.")
        if name in self._families:
            raise ModelError(f"the network already has a variable named {name!r}.")
        if isinstance(parents, set | frozenset):
            raise ModelError(f"the parents of {name!r} need an order: give a list, not a set.")
        names = [parents] if isinstance(parents, str) else [] if parents is None else list(parents)
        if name in names:
            raise ModelError(f"the graph has a cycle: {name} -> {name}.")
        families = [self.family(parent) for parent in names]
        if len(set(names)) < len(names):
            raise ModelError(f"{name!r} lists a parent twice: {names}.")
        return families

    def _store(self, family: F) -> None:
        self._families[family.name] = family
        self._compiled = {}
        self.training = None

    def _intervened(self, fixed: list[F]) -> Self:
        families = self._families | {family.name: family for family in fixed}
        return self.from_families(list(families.values()), self.name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, Hashable) and name in self._families

    def __iter__(self) -> Iterator[Node]:
        return iter(self._families)

    def __len__(self) -> int:
        return len(self._families)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_compiled": {}}

    def __repr__(self) -> str:
        counts = f"{len(self)} variables, {len(self.dag.edges)} edges"
        return f"<{type(self).__name__} with {counts} and {self.n_parameters:,} parameters>"

    def _repr_svg_(self) -> str | None:
        return self.dag._repr_svg_()


def _build_dag(network: Structure[Any]) -> DAG:
    edges = [(parent, family.name) for family in network.families for parent in family.parent_names]
    return DAG(edges, network.variables)


def as_assignments(argument: str, values: Any) -> Mapping[Any, Any]:
    """A dict, a pandas row or None, as a mapping from variables to values."""
    if type(values) is dict:
        return values
    if values is not None and not hasattr(values, "items"):
        raise InputError(f"{argument} must map variables to values, such as {{'rain': 'yes'}}.")
    return {} if values is None else dict(values.items())
