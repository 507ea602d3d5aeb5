"""A cursor over the text of a BIF or NET file."""

from __future__ import annotations

import re

from fastinfer.bayesnet.formats.declarations import broken
from fastinfer.errors import FileFormatError

# The closing quote is optional, so that an unclosed string is scanned only once.
QUOTED = r'"(?:[^"\\\n]++|\\.)*+"?'
_SPACE = re.compile(r"\s*+")
_NEXT = re.compile(r"\S{1,30}")
_ESCAPE = re.compile(r'\\(["\\])')


class Scanner:
    """Matches patterns one after another, skipping white space and counting lines."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._counted = 0
        self._line = 1
        self._advance(0)

    @property
    def line(self) -> int:
        """The line of the next token."""
        self._line += self._text.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    @property
    def finished(self) -> bool:
        return self._position == len(self._text)

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Take `pattern` if it comes next."""
        match = pattern.match(self._text, self._position)
        if match:
            self._advance(match.end())
        return match

    def expect(self, pattern: re.Pattern[str], description: str) -> re.Match[str]:
        """Take `pattern`, which must come next."""
        match = self.accept(pattern)
        if not match:
            raise self.expected(description)
        return match

    def skip(self, symbol: str) -> bool:
        """Take `symbol` if it comes next."""
        found = self._text.startswith(symbol, self._position)
        if found:
            self._advance(self._position + len(symbol))
        return found

    def require(self, symbol: str) -> None:
        """Take `symbol`, which must come next."""
        if not self.skip(symbol):
            raise self.expected(repr(symbol))

    def expected(self, description: str) -> FileFormatError:
        """The error for whatever comes next."""
        found = _NEXT.match(self._text, self._position)
        if found:
            return broken(self.line, f"expected {description} but found {found[0]!r}.")
        last_line = self._text.rstrip().count("\n") + 1
        return broken(last_line, f"expected {description} but the file ends. Is it cut short?")

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        self._position = space.end() if space else position


def without_comments(text: str, string_or_comment: re.Pattern[str]) -> str:
    """The text with its comments blanked, and its strings and its lines kept."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else " " + "\n" * match[0].count("\n")

    return string_or_comment.sub(blank, text)


def unquoted(word: str) -> str:
    """A word without its quotes, if it has them."""
    is_quoted = len(word) > 1 and word[0] == word[-1] == '"'
    return _ESCAPE.sub(r"\1", word[1:-1]) if is_quoted else word
