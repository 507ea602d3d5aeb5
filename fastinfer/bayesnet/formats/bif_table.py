"""The body of a BIF probability block: a whole table, or rows named by their parents' states."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from itertools import product

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.conditionals import describe_row
from fastinfer.bayesnet.formats.declarations import AtLine, Numbers, broken, require_size
from fastinfer.bayesnet.formats.scanner import QUOTED, unquoted
from fastinfer.bayesnet.states import States
from fastinfer.errors import FileFormatError

_STATEMENT = re.compile(rf'((?:[^;"]++|{QUOTED})*+)(?:;|\Z)')
_WORD = re.compile(rf'{QUOTED}|[^\s,"]++')
_KEYWORD = re.compile(r"\s*+(table|default|property)\b", re.IGNORECASE)
_MOST_DEFAULTED = 1 << 22

LineOf = Callable[[int], int]


def split_names(text: str, expected: int | None = None) -> list[str]:
    """Names apart by commas or, where there are none, by spaces."""
    if '"' in text:
        return [unquoted(word) for word in _WORD.findall(text)]
    if "," in text or expected == 1:
        return [name for part in text.split(",") if (name := part.strip())]
    return text.split()


def read_table(
    own: States, above: tuple[States, ...], body: str, line: int
) -> tuple[Array, LineOf]:
    """The flat table, and how to find the line of each entry."""
    block = _Body(own, above, body, line)
    block.read()
    return block.finish()


class _Body:
    def __init__(self, own: States, above: tuple[States, ...], body: str, line: int) -> None:
        self.own, self.above, self.first_line = own, above, line
        self.size, self.row_count = len(own), math.prod(map(len, above))
        self.statements = _STATEMENT.findall(body) if '"' in body else body.split(";")
        self.whole: Numbers | None = None
        self.words: list[str] = []
        self.positions: dict[int, int] = {}  # the statement of each row; the default is row -1
        self.usual_heads: dict[str, int] = {}
        if above and self.row_count <= len(self.statements):
            heads = product(*(parent.labels for parent in above))
            longest = sum(max(map(len, parent.labels)) for parent in above)
            if longest * self.row_count <= 4 * len(body):
                self.usual_heads = {f"({', '.join(head)}": row for row, head in enumerate(heads)}

    def line(self, position: int) -> int:
        statement = self.statements[position]
        indent = statement[: len(statement) - len(statement.lstrip())]
        return self.first_line + "".join([*self.statements[:position], indent]).count("\n")

    def read(self) -> None:
        find_row, positions, size = self.usual_heads.get, self.positions, self.size
        for position, statement in enumerate(self.statements):
            head, _, numbers = statement.rpartition(")")
            row = find_row(head.lstrip())
            if row is None:
                row, numbers = self._read_unusual(position, statement)
                if row is None:
                    continue
            words = numbers.replace(",", " ").split()
            if len(words) != size:
                raise self._broken(position, f"has a row of {len(words)} numbers for {size} states")
            if row in positions:
                raise self._broken(position, "gives a row twice")
            positions[row] = position
            self.words += words

    def _read_unusual(self, position: int, statement: str) -> tuple[int | None, str]:
        """The row that a statement gives, if any, and its numbers."""
        if not statement or statement.isspace():
            return None, ""
        if keyword := _KEYWORD.match(statement):
            if keyword[1].lower() == "table":
                self._read_whole(position, statement[keyword.end() :])
            return -1 if keyword[1].lower() == "default" else None, statement[keyword.end() :]
        head, _, numbers = statement.rpartition(")")
        return self._row_named(position, head.strip()), numbers

    def finish(self) -> tuple[Array, LineOf]:
        if self.whole is not None:
            return self._finish_whole(self.whole)
        positions, size = self.positions, self.size
        if len(positions) < self.row_count and -1 not in positions:
            absent = next(row for row in range(self.row_count) if row not in positions)
            raise broken(
                self.first_line, f"{describe_row(self.own, self.above, absent)} is missing."
            )
        if (self.row_count - len(positions)) * size > _MOST_DEFAULTED:
            problem = (
                f"leaves more to its default row than the limit of {_MOST_DEFAULTED:,} entries"
            )
            raise self._broken(positions[-1], problem)
        numbers = Numbers(self.words, lambda i: self.line(list(positions.values())[i // size]))
        table = np.empty((self.row_count + 1, size))
        given = numbers.values(self.own.variable).reshape(-1, size)
        if -1 in positions:
            table[:] = given[list(positions).index(-1)]
        table[np.fromiter(positions, np.intp, len(positions))] = given
        return table[:-1], lambda i: self.line(positions.get(i // size, positions.get(-1, 0)))

    def _read_whole(self, position: int, numbers: str) -> None:
        if self.whole is not None:
            raise self._broken(position, "is given twice")
        self.whole = Numbers.in_text(numbers, self.line(position))

    def _finish_whole(self, whole: Numbers) -> tuple[Array, LineOf]:
        """After the word `table`, the variable's own state changes slowest."""
        if rows := [position for row, position in self.positions.items() if row >= 0]:
            raise self._broken(rows[0], "is given both whole and by rows")
        values = whole.values(self.own.variable)
        require_size(self.own, self.above, values, whole.line_of)
        return values.reshape(self.size, -1).T, lambda i: whole.line_of(i // self.size)

    def _row_named(self, position: int, head: str) -> int:
        labels = split_names(head[1:], len(self.above))
        if not head.startswith("(") or len(labels) != len(self.above):
            parents = [parent.variable for parent in self.above]
            wanted = f"a state for each of {parents} in parentheses" if parents else "'table'"
            raise self._broken(position, f"has a row that does not start with {wanted}")
        row = 0
        for parent, label in zip(self.above, labels, strict=True):
            if (code := parent.find(label)) is None:
                with AtLine(self.line(position)):
                    code = parent.code(label)
            row = row * len(parent) + code
        return row

    def _broken(self, position: int, problem: str) -> FileFormatError:
        return broken(self.line(position), f"the table of {self.own.variable!r} {problem}.")
