"""Turns the cells of a data frame into the codes of states."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.bayesnet.factors import Factors
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.layout import Codes, Numbered
from fastinfer.bayesnet.states import EMPTY, MAX_STATES, States, is_empty
from fastinfer.errors import InputError, UnknownNameError, unknown_name, warn
from fastinfer.graph.ordering import Node

# pandas.read_csv takes these for empty cells unless told otherwise.
_READ_AS_EMPTY = frozenset(["NA", "N/A", "n/a", "NaN", "nan", "None", "NULL", "null", "<NA>"])
_SUSPICIOUS_EMPTY_CELLS = 20


def observed_states(name: Node, factors: Factors) -> States:
    """A categorical column's categories in their own order; any other column's values, sorted."""
    values = [value for value in factors.values if not is_empty(value)]
    if not values:
        raise InputError(
            f"column {name!r} is empty; name its states with states={{{name!r}: ...}}."
        )
    if len(values) > MAX_STATES:
        raise InputError(
            f"column {name!r} has {len(values):,} distinct values, past the limit of "
            f"{MAX_STATES:,} states. Bin it or drop it."
        )
    if not factors.is_categorical:
        values.sort(key=lambda value: (isinstance(value, str), str(type(value)), value))
    return States(name, dict.fromkeys(map(_label, values)))


def _label(value: Any) -> str:
    """An empty cell turns a column of integers into floats, which must not rename its states."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def encode(factors: Factors, states: States) -> NDArray[Any]:
    """A column as codes of `states`, contiguous and of the type that kernels take."""
    if factors.values == states.labels:
        return np.ascontiguousarray(factors.codes, states.dtype)
    found = [EMPTY if is_empty(value) else states.find(value) for value in factors.values]
    if None in found:
        unknown = np.array([code is None for code in found] + [False])[factors.codes]
        if unknown.any():
            row = int(unknown.argmax())
            error = unknown_name("state", factors.values[factors.codes[row]], states.labels)
            raise UnknownNameError(f"Row {row} of column {states.variable!r}: {error}")
    lookup = np.array([EMPTY if code is None else code for code in found] + [EMPTY], states.dtype)
    codes = _looked_up(lookup, factors.codes)
    if not _READ_AS_EMPTY.isdisjoint(states.labels):
        _warn_of_lost_state(states, codes, found)
    return codes


def _looked_up(lookup: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    if codes.dtype == np.uint8 and lookup.itemsize == 1:  # `take` would widen the codes first.
        table = lookup[:256].tobytes().ljust(256)
        return np.frombuffer(bytearray(codes.tobytes()).translate(table), lookup.dtype)
    return lookup.take(codes)


def _warn_of_lost_state(states: States, codes: NDArray[Any], found: list[int | None]) -> None:
    labels = enumerate(states.labels)
    lost = [label for code, label in labels if label in _READ_AS_EMPTY and code not in found]
    if lost and _SUSPICIOUS_EMPTY_CELLS <= (empty := int((codes < 0).sum())) < len(codes):
        warn(
            f"column {states.variable!r} has {empty} empty cells and never the state {lost[0]!r}, "
            "which pandas.read_csv takes for an empty cell. If the data came that way, read them "
            'with keep_default_na=False, na_values=[""].'
        )


def require_some_column(frame: Frame, variables: Iterable[Node]) -> None:
    """Refuse a frame whose columns belong to something else, or have misspelt names."""
    absent = {str(name).casefold(): name for name in variables if name not in frame}
    known = set(map(str, variables))
    for column in frame.names if absent else ():
        name = absent.get(str(column).strip("\ufeff \t\xa0").casefold())
        if name is not None and str(column) not in known:
            raise InputError(f"column {column!r} looks like the variable {name!r}; rename it.")
    if frame.names and not any(name in frame for name in variables):
        error = unknown_name("variable", frame.names[0], variables)
        raise UnknownNameError(f"None of the columns is a variable of the network. {error}")


def encode_rows(frame: Frame, numbered: Numbered, ignored: Node = None) -> Codes:
    """A row of codes for each row of the frame. A variable without a column is unobserved."""
    require_some_column(frame, numbered.states)
    columns = np.full((numbered.count, frame.rows), EMPTY, np.int16)
    for name, states in numbered.states.items():
        if name in frame and name != ignored:
            columns[numbered.numbers[name]] = encode(frame.factors(name), states)
    return np.ascontiguousarray(columns.T)
