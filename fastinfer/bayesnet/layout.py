"""A discrete network as the flat arrays that kernels read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.bayesnet.conditionals import NoisyOr
from fastinfer.bayesnet.network import Network
from fastinfer.errors import InputTypeError, ModelError, unknown_name
from fastinfer.graph.ordering import Node

Codes = NDArray[np.int16]
Integers = NDArray[np.int32]
Mask = NDArray[np.bool_]

# A noisy-OR with more causes than this becomes a chain of small tables.
_MOST_TABULATED_CAUSES = 8


class Layout(NamedTuple):
    """Variables numbered with parents first, as csrc/core/network.h describes."""

    sizes: Integers
    state_start: Integers
    family_start: Integers
    members: Integers
    table_start: NDArray[np.int64]
    tables: Array


def lay_out(families: Sequence[Sequence[int]], tables: Sequence[Array]) -> Layout:
    """Join each variable's family (its parents, then itself) and its table."""
    sizes = [table.shape[-1] for table in tables]
    return Layout(
        np.array(sizes, np.int32),
        running_sum(sizes, np.int32),
        running_sum(map(len, families), np.int32),
        np.fromiter(chain.from_iterable(families), np.int32),
        running_sum((table.size for table in tables), np.int64),
        np.concatenate(tables, axis=None),
    )


def running_sum(lengths: Iterable[int], dtype: type) -> NDArray[Any]:
    """Where each of several lists starts when they are laid end to end, and where the last ends."""
    return np.fromiter(accumulate(lengths, initial=0), dtype)


class Numbered:
    """A network's layout, and the way between its names and its numbers.

    There may be more numbers than names: the links of a noisy-OR's chain have none.
    """

    def __init__(self, network: Network, chain_noisy_or: bool = True) -> None:
        if not len(network):
            raise ModelError("the network has no variables; add some first.")
        self.families: list[list[int]] = []
        self.tables: list[Array] = []
        self.states = {family.name: family.states for family in network.families}
        self.numbers: dict[Node, int] = dict.fromkeys(self.states, -1)
        for family in map(network.family, network.dag.topological_order()):
            parents = [self.numbers[parent.variable] for parent in family.parents]
            is_wide = chain_noisy_or and len(parents) > _MOST_TABULATED_CAUSES
            if is_wide and isinstance(family, NoisyOr):
                self._add_chain(family, parents)
            else:
                self._add(parents, family.table)
            self.numbers[family.name] = len(self.families) - 1
        self.count = len(self.families)
        self.layout = lay_out(self.families, self.tables)
        self.named = np.fromiter(self.numbers.values(), np.int32)

    def number(self, name: Node) -> int:
        """The number of a variable; an unknown name is an error."""
        try:
            return self.numbers[name]
        except (KeyError, TypeError):
            raise unknown_name("variable", name, self.numbers) from None

    def with_ancestors(self, chosen: Mask) -> Mask:
        """A mask of the chosen variables and their ancestors."""
        marked = chosen.tolist()
        for family in reversed(self.families):
            if marked[family[-1]]:
                for member in family:
                    marked[member] = True
        return np.array(marked)

    @cached_property
    def state_slices(self) -> list[slice]:
        """Each variable's place in an array over all states."""
        return [slice(*ends) for ends in pairwise(self.layout.state_start.tolist())]

    def _add(self, parents: list[int], table: Array) -> None:
        self.families.append([*parents, len(self.families)])
        self.tables.append(table)

    def _add_chain(self, family: NoisyOr, parents: list[int]) -> None:
        """Each link is on if the link before is, or if one more cause strikes."""
        self._add([], np.array([1 - family.leak, family.leak]))
        for parent, chances in zip(parents, family.chances, strict=True):
            was_off = np.column_stack([1 - chances, chances])
            was_on = np.broadcast_to([0.0, 1.0], was_off.shape)
            self._add([len(self.families) - 1, parent], np.stack([was_off, was_on]))


def discrete(network: Any) -> Network:
    """`network`, if it is a discrete one."""
    if not isinstance(network, Network):
        raise InputTypeError(
            f"expected a discrete bayesnet.Network, not {type(network).__name__}. "
            "Build one with Network(), read(path) or fit(dag, frame)."
        )
    return network
