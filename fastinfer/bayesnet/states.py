"""A variable's named states, and how values match them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from fastinfer.errors import InputError, ModelError, unknown_name
from fastinfer.extras import require
from fastinfer.graph.ordering import Node

MAX_STATES = 32_766
EMPTY = -1


class States:
    """Distinct labels, which values match by their text as a CSV reader would leave it."""

    def __init__(self, variable: Node, labels: int | Iterable[Any]) -> None:
        values: Iterable[Any]
        if isinstance(labels, int | np.integer):
            values, count = range(labels), int(labels)
        elif isinstance(labels, str | set | frozenset) or not hasattr(labels, "__iter__"):
            raise ModelError(f"the states of {variable!r} must be a list or a count: {labels!r}.")
        else:
            count = len(values := list(labels))
        if not 1 <= count <= MAX_STATES:
            raise ModelError(
                f"{variable!r} has {count:,} states; a variable needs 1 to {MAX_STATES:,}."
            )
        self.variable = variable
        self.labels = list(map(str, values))
        self._exact = dict(zip(self.labels, range(count), strict=True))
        if len(self._exact) < len(self.labels):
            twice = next(text for code, text in enumerate(self.labels) if self._exact[text] != code)
            raise ModelError(f"{variable!r} has the state {twice!r} twice.")
        if "" in self._exact:
            raise ModelError(
                f"{variable!r} has a state named '', which data use for an empty cell."
            )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def dtype(self) -> type[np.signedinteger[Any]]:
        """The type of a column of codes, which is also the one that pandas picks."""
        return np.int8 if len(self.labels) < 127 else np.int16

    def find(self, value: Any) -> int | None:
        """The code of the state that `value` names, if there is just one."""
        code = self._exact.get(str(value))
        if code is None:
            code = self._by_meaning.get(_meaning(str(value)))
        if code is None and isinstance(value, bool | np.bool_):
            code = self._exact.get(str(int(value)))
        return code

    def code(self, value: Any) -> int:
        """The code of the state that `value` names; any other value is an error."""
        code = self._exact.get(value) if type(value) is str else None
        if code is None and (code := self.find(value)) is None:
            raise unknown_name(f"state of {self.variable!r}", value, self.labels)
        return code

    def require_own_order(self, argument: str, numbers: Any) -> None:
        """Numbers go by position, so refuse a series or frame whose labels say otherwise."""
        axis = getattr(numbers, "columns", getattr(numbers, "index", None))
        named = list(axis) if isinstance(axis, Iterable) else []
        if named != self.labels and named and set(named) == set(self.labels):
            raise InputError(
                f"{argument} is labelled {named}, but is taken by position; put it in the order "
                f"of the states, {self.labels}."
            )

    @cached_property
    def pandas_dtype(self) -> Any:
        """The categorical type of a column of these states."""
        return require("pandas", "a data frame").CategoricalDtype(self.labels)

    @cached_property
    def _by_meaning(self) -> dict[str | float, int | None]:
        codes: dict[str | float, int | None] = {}
        for code, meaning in enumerate(map(_meaning, self.labels)):
            codes[meaning] = None if meaning in codes else code
        return codes

    def __reduce__(self) -> tuple[Any, ...]:
        return States, (self.variable, self.labels)


def _meaning(text: str) -> str | float:
    """What is left of a cell once a reader has parsed numbers and truth values."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    try:
        number = float(text)
    except ValueError:
        return text
    # Python reads 1_2 as 12, and past 2**53 distinct identifiers round to one float.
    return number if abs(number) < 2**53 and "_" not in text else text


def is_empty(value: Any) -> bool:
    """Whether a cell is None, NaN, pandas' NA or NaT, or the empty string."""
    if isinstance(value, str):
        return not value
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")
