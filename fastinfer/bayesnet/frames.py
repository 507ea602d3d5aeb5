"""Data frames in and out: pandas directly, and the other libraries through narwhals."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array, choice, float_array
from fastinfer.bayesnet.factors import Factors, factorize
from fastinfer.bayesnet.layout import Numbered
from fastinfer.bayesnet.states import States
from fastinfer.errors import InputError, InputTypeError, ShapeError
from fastinfer.extras import require
from fastinfer.graph.ordering import Node

_MOST_FRACTIONAL_STATES = 20


class Frame:
    """Columns by name, from pandas, from anything that narwhals reads, or from a dict."""

    def __init__(self, frame: Any) -> None:
        self.native = frame
        pandas = sys.modules.get("pandas")
        self.is_pandas = pandas is not None and isinstance(frame, pandas.DataFrame)
        if self.is_pandas:
            self._table, self.names, self.rows = frame, frame.columns.tolist(), len(frame)
        elif isinstance(frame, Mapping):
            self._table, self.names, self.rows = frame, list(frame), _common_length(frame)
        else:
            self._table = _through_narwhals(frame)
            self.names, self.rows = self._table.columns, len(self._table)
        self._by_text = {str(name): name for name in self.names}
        self._columns: dict[Node, Any] = {}
        self._repeated: set[str] = set()
        if len(self._by_text) < len(self.names):
            texts = list(map(str, self.names))
            self._repeated = {text for text in self._by_text if texts.count(text) > 1}

    def __contains__(self, name: Node) -> bool:
        return str(name) in self._by_text

    def factors(self, name: Node) -> Factors:
        """A column of labels."""
        column = self._column(name)
        try:
            return factorize(column)
        except TypeError as error:
            raise InputTypeError(f"column {name!r} must hold labels: {error}") from None

    def numbers(self, name: Node) -> Array:
        """A column of real numbers, with NaN for the empty cells."""
        column = self._column(name)
        if type(column).__module__.startswith("narwhals"):
            column = column.to_numpy()
        values = float_array(f"column {name!r}", column)
        if np.isinf(values).any():
            raise InputError(f"row {np.isinf(values).argmax()} of column {name!r} is infinite.")
        return values

    def is_continuous(self, name: Node) -> bool:
        """Whether a column is of floats that look like measurements: fractions, and varied."""
        if self._kind(name) != "f":
            return False
        values = self.numbers(name)
        if not (np.floor(values) < values).any():
            return False
        values = values[~np.isnan(values)]
        return len(np.unique(values)) > min(_MOST_FRACTIONAL_STATES, len(values) / 2)

    def is_numeric(self, name: Node) -> bool:
        """Whether a column is of numbers or truth values."""
        return self._kind(name) in "fiub"

    def _kind(self, name: Node) -> str:
        """A column's type, as numpy's letter."""
        column = self._column(name)
        if type(column).__module__.startswith("narwhals"):
            dtype = column.dtype
            return "f" if dtype.is_float() else "i" if dtype.is_numeric() else "O"
        if kind := getattr(getattr(column, "dtype", None), "kind", None):
            return str(kind)
        return "f" if all(isinstance(cell, int | float | None) for cell in column) else "O"

    @property
    def backend(self) -> str:
        """The library in which to answer this frame."""
        library = type(self.native).__module__.partition(".")[0]
        return "pandas" if self.is_pandas else "polars" if library == "polars" else "auto"

    def _column(self, name: Node) -> Any:
        if str(name) in self._repeated:
            raise InputError(f"the data have more than one column named {name!r}.")
        if name not in self._columns:
            column = self._table[self._by_text[str(name)]]
            library = type(column).__module__.partition(".")[0]
            self._columns[name] = _as_series(column) if library in ("polars", "pyarrow") else column
        return self._columns[name]


def _common_length(columns: Mapping[Any, Any]) -> int:
    for name, column in columns.items():
        if isinstance(column, str | Mapping | Set) or not hasattr(column, "__len__"):
            raise InputTypeError(f"column {name!r} must be a list of cells, not {column!r:.60}.")
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise ShapeError(f"the columns differ in length: {sorted(lengths)}.")
    return max(lengths, default=0)


def _through_narwhals(frame: Any) -> Any:
    import narwhals.stable.v2 as nw

    try:
        table = nw.from_native(frame)
    except TypeError:
        raise InputTypeError(
            f"expected a data frame or a dict of columns, not {type(frame).__name__}."
        ) from None
    return table.collect() if isinstance(table, nw.LazyFrame) else table


def _as_series(column: Any) -> Any:
    import narwhals.stable.v2 as nw

    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(column, pyarrow.Array):
        column = pyarrow.chunked_array([column])
    return nw.from_native(column, series_only=True)


def resolve_backend(backend: str) -> str:
    """``"pandas"`` or ``"polars"``; ``"auto"`` is pandas unless only polars is installed."""
    if choice("backend", backend, ("auto", "pandas", "polars")) != "auto":
        return backend
    has_pandas = "pandas" in sys.modules or importlib.util.find_spec("pandas")
    return "polars" if not has_pandas and importlib.util.find_spec("polars") else "pandas"


def categorical_columns(numbered: Numbered, codes: NDArray[Any], backend: str) -> list[Any]:
    """Codes of shape (variables, rows) as a column for each name, with -1 as an empty cell."""
    library = require(backend, "a data frame")
    return [
        _categorical(library, numbered.states[name], codes[number])
        for name, number in numbered.numbers.items()
    ]


def _categorical(library: Any, states: States, codes: NDArray[Any]) -> Any:
    if library.__name__ == "pandas":
        return library.Categorical.from_codes(codes, dtype=states.pandas_dtype, validate=False)
    positions = library.Series(codes).cast(library.UInt32, strict=False)
    return library.Series(states.labels, dtype=library.Enum(states.labels)).gather(positions)


def new_frame(names: Sequence[Node], columns: Sequence[Any], backend: str) -> Any:
    """A data frame that takes over the columns."""
    library = require(backend, "a data frame")
    if backend == "pandas":
        return library.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
    return library.DataFrame(dict(zip(map(str, names), columns, strict=True)))


def with_columns(frame: Frame, names: Sequence[Node], columns: Sequence[Any]) -> Any:
    """A copy of the frame with these columns replaced or added."""
    if frame.is_pandas:
        result = frame.native.copy()
        for name, column in zip(names, columns, strict=True):
            result[frame._by_text.get(str(name), name)] = column
        return result
    backend = resolve_backend(frame.backend)
    fresh = dict(zip(map(str, names), columns, strict=True))
    old = frame._table if isinstance(frame._table, Mapping) else None
    if old is None and backend == "polars":
        old = frame._table.to_native().to_dict()
    elif old is None:
        old = frame._table.to_dict(as_series=False)
    merged = {str(name): column for name, column in old.items()} | fresh
    return new_frame(list(merged), list(merged.values()), backend)
