"""What a file declares, checked and assembled into a network whatever its format."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.conditionals import (
    MAX_TABLE_ENTRIES,
    Conditional,
    RowError,
    Tabular,
    checked_table,
    table_shape,
)
from fastinfer.bayesnet.formats.names import restore_names
from fastinfer.bayesnet.network import Network
from fastinfer.bayesnet.states import States
from fastinfer.errors import FastinferError, FileFormatError, unknown_name
from fastinfer.graph.ordering import Node


def broken(line: int, problem: str) -> FileFormatError:
    """The error for a problem on a line."""
    return FileFormatError(f"line {line}: {problem}")


class AtLine(NamedTuple):
    """A context that turns the library's own errors into ones that name the line."""

    line: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, FastinferError) and not isinstance(error, FileFormatError):
            raise broken(self.line, str(error)) from None


def unsupported(line: int, kind: str, name: str) -> FileFormatError:
    """The error for a node that is not a discrete chance node."""
    return broken(line, f"{name!r} is a {kind} node; only discrete chance nodes are supported.")


class Numbers(NamedTuple):
    """A table's numbers as text, and how to find the line of each for an error."""

    words: Sequence[str]
    line_of: Callable[[int], int]

    @classmethod
    def in_text(cls, text: str, line: int) -> Numbers:
        """The words of a text that starts on `line`, apart from commas and parentheses."""
        text = text.replace(",", " ").replace("(", " ").replace(")", " ")

        def line_of(index: int) -> int:
            ends = list(accumulate(len(row.split()) for row in text.rstrip().split("\n")))
            return line + min(bisect_right(ends, index), len(ends) - 1)

        return cls(text.split(), line_of)

    def values(self, owner: Node) -> Array:
        """The words as floats."""
        parsed: list[float] = []
        try:
            parsed.extend(map(float, self.words))
        except ValueError:
            word = self.words[len(parsed)][:40]
            problem = f"the table of {owner!r} holds {word!r}, which is not a number."
            raise broken(self.line_of(len(parsed)), problem) from None
        return np.array(parsed)


def require_size(
    own: States, above: Sequence[States], values: Array, line_of: Callable[[int], int]
) -> None:
    """Refuse a table with too many or too few numbers."""
    if values.size != (expected := math.prod(map(len, above)) * len(own)):
        problem = f"the table of {own.variable!r} has {values.size} numbers, not {expected}."
        raise broken(line_of(0), problem)


class Declarations:
    """Variables first, then a table for each."""

    def __init__(self) -> None:
        self._states: dict[str, States] = {}
        self._lines: dict[str, int] = {}
        self._families: dict[str, Conditional] = {}
        self._entries = 0
        self.originals: dict[str, str] = {}

    def declare(self, name: str, labels: int | Sequence[str], line: int) -> None:
        """Record a variable and its states."""
        if not name:
            raise broken(line, "a variable has no name.")
        if name in self._states:
            raise broken(line, f"{name!r} was already declared on line {self._lines[name]}.")
        with AtLine(line):
            self._states[name] = States(name, labels)
        self._lines[name] = line

    def family(
        self, name: str, parents: Sequence[str], line: int
    ) -> tuple[States, tuple[States, ...]]:
        """The states of a variable and of its parents, once their table is known to fit."""
        with AtLine(line):
            for variable in (name, *parents):
                if variable not in self._states:
                    raise unknown_name("variable", variable, self._states)
            own, above = self._states[name], tuple(self._states[parent] for parent in parents)
            self._entries += math.prod(table_shape(own, above))
        if self._entries > MAX_TABLE_ENTRIES:
            raise broken(line, f"the tables pass the limit of {MAX_TABLE_ENTRIES:,} entries.")
        if name in self._families:
            raise broken(line, f"{name!r} has a second table.")
        if len({name, *parents}) <= len(parents):
            problem = "is its own parent, a cycle" if name in parents else "lists a parent twice"
            raise broken(line, f"{name!r} {problem}.")
        return own, above

    def define(
        self, own: States, above: tuple[States, ...], values: Array, line_of: Callable[[int], int]
    ) -> None:
        """Record a table in which the variable's own state changes fastest."""
        require_size(own, above, values, line_of)
        try:
            table = checked_table(own, above, values.reshape(-1, len(own)))
        except RowError as error:
            raise broken(line_of(error.entry), str(error)) from None
        self._families[str(own.variable)] = Tabular(own, above, table)

    def define_numbers(self, name: str, parents: Sequence[str], table: Numbers, line: int) -> None:
        """Record a table given as text, for a family that is named on `line`."""
        self.define(*self.family(name, parents, line), table.values(name), table.line_of)

    def network(self, name: str = "") -> Network:
        """The network, with its variables in the order of their declarations."""
        if not self._states:
            raise broken(1, "the file declares no variables.")
        for variable, line in self._lines.items():
            if variable not in self._families:
                raise broken(line, f"{variable!r} has no table. Is the file cut short?")
        families = [self._families[variable] for variable in self._states]
        return Network.from_families(restore_names(families, self.originals), name)
