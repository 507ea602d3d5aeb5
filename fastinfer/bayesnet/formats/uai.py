"""The format of the UAI inference competitions. Variables and states are named by number."""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import accumulate

from fastinfer.bayesnet.formats.declarations import Declarations, Numbers, broken
from fastinfer.bayesnet.network import Network

# Against the specification, pyAgrum makes a table's first parent change fastest. Its files show by
# their spacing, and by the name in a comment after each scope.
_PYAGRUM_PREAMBLE = re.compile(r"BAYES\n\d+\n(?:\d+ )++\n\d+\n(?:[\d ]+?\d   # [^\n]+\n)++\n")


class _Words:
    def __init__(self, text: str) -> None:
        lines = [line.partition("#")[0].split() for line in text.rstrip().split("\n")]
        self._words = [word for line in lines for word in line]
        self._line_ends = list(accumulate(map(len, lines)))
        self._position = 0

    @property
    def line(self) -> int:
        return self._line_at(self._position)

    def _line_at(self, position: int) -> int:
        return min(bisect_right(self._line_ends, position) + 1, len(self._line_ends))

    def table(self, name: str) -> Numbers:
        size, start = self.integer(f"the size of the table of {name!r}"), self._position
        words = self.take(size, f"the table of {name!r}")
        return Numbers(words, lambda index: self._line_at(start + index))

    @property
    def remaining(self) -> int:
        return len(self._words) - self._position

    def take(self, count: int, description: str) -> list[str]:
        if count > self.remaining:
            raise broken(self.line, f"the file ends within {description}. Is it cut short?")
        self._position += count
        return self._words[self._position - count : self._position]

    def integer(self, description: str) -> int:
        line = self.line
        [word] = self.take(1, description)
        if not word.isdecimal() or len(word) > 18:
            raise broken(line, f"expected {description} but found {word[:30]!r}.")
        return int(word)


def parse(text: str) -> Network:
    """The network in a BAYES file, where each scope ends with its child."""
    words = _Words(text)
    line, [kind] = words.line, words.take(1, "the preamble")
    if kind.upper() == "MARKOV":
        raise broken(
            line, "this is a MARKOV network, which is undirected; only BAYES is supported."
        )
    if kind.upper() != "BAYES":
        raise broken(line, f"expected BAYES but found {kind[:30]!r}.")
    declarations, states = Declarations(), 0
    for variable in range(words.integer("the number of variables")):
        line = words.line
        size = words.integer("a number of states")
        if (states := states + size) > words.remaining:
            raise broken(line, "the file is too short for this many states. Is it cut short?")
        declarations.declare(str(variable), size, line)
    scopes = [(words.line, _scope(words)) for _ in range(words.integer("the number of tables"))]
    first_parent_is_fastest = _PYAGRUM_PREAMBLE.match(text.lstrip())
    for line, (*parents, name) in scopes:
        in_order = parents[::-1] if first_parent_is_fastest else parents
        declarations.define_numbers(name, in_order, words.table(name), line)
    if words.remaining:
        raise broken(words.line, "there is more text after the last table.")
    return declarations.network()


def _scope(words: _Words) -> list[str]:
    line, size = words.line, words.integer("the number of variables in a table")
    if not size:
        raise broken(line, "a table has no variables.")
    return [str(words.integer("a variable's number")) for _ in range(size)]
