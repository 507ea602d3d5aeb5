"""A labelled table that prints as text in a terminal and as HTML in a notebook."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer.errors import unknown_name
from fastinfer.extras import require

_MOST_ROWS_SHOWN = 200


class Table:
    """Named columns over labelled rows.

    `table["mean"]` is a column, `table["mu"]` a row, `table["mu", "mean"]` a cell.

    Parameters
    ----------
    labels : iterable of str
        One per row.
    columns : mapping of str to array_like
        Numbers or text, one entry per row. None prints as a dash.
    title : str
        A line above the table.
    notes : iterable of str
        Lines below it.
    formats : mapping of str to str
        Format specifications, such as ``".3f"``, for the columns that need their own.

    Examples
    --------
    >>> print(Table(["a", "b"], {"mean": [1.5, -20.25], "n": [3, 4]}))
         mean  n
    a   1.500  3
    b  -20.25  4
    """

    def __init__(
        self,
        labels: Iterable[object],
        columns: Mapping[str, ArrayLike | list[Any]],
        *,
        title: str = "",
        notes: Iterable[str] = (),
        formats: Mapping[str, str] | None = None,
    ) -> None:
        self.labels = tuple(str(label) for label in labels)
        self.columns: dict[str, NDArray[Any]] = {
            name: np.asarray(values).reshape(len(self.labels)) for name, values in columns.items()
        }
        self.title = title
        self.notes = tuple(notes)
        self._formats = dict(formats or {})

    def __len__(self) -> int:
        return len(self.labels)

    def __contains__(self, name: str) -> bool:
        return name in self.columns or any(
            name in (label, label.partition("[")[0]) for label in self.labels
        )

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        if isinstance(key, tuple):
            return self.columns[key[1]][self._row_of(key[0])]
        if key in self.columns:
            return self.columns[key]
        row = self._row_of(key)
        return {name: values[row] for name, values in self.columns.items()}

    def to_pandas(self) -> Any:
        """Return the table as a pandas data frame indexed by its labels."""
        return require("pandas", "to_pandas").DataFrame(self.columns, index=list(self.labels))

    def to_text(self, max_rows: int | None = None) -> str:
        """Return the table as text, leaving out the middle rows beyond `max_rows`."""
        rows = self._cells(max_rows)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        return "\n".join([*([self.title] if self.title else []), *lines, *self.notes])

    def __repr__(self) -> str:
        return self.to_text(_MOST_ROWS_SHOWN)

    def _repr_html_(self) -> str:
        head, *body = self._cells(_MOST_ROWS_SHOWN)
        rows = [_tags("th", head), *(_tags("th", row[:1]) + _tags("td", row[1:]) for row in body)]
        lines = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{_tags('caption', [self.title])}{lines}</table>{_tags('pre', self.notes)}"

    def _row_of(self, label: str) -> int:
        if label not in self.labels:
            raise unknown_name("row or column", label, (*self.columns, *self.labels))
        return self.labels.index(label)

    def _cells(self, max_rows: int | None) -> list[list[str]]:
        header, count = ["", *self.columns], len(self)
        if max_rows is None or count <= max_rows:
            return [header, *map(self._row_cells, range(count))]
        half = max_rows // 2
        gap = [f"({count - 2 * half} more)", *["..."] * len(self.columns)]
        first, last = range(half), range(count - half, count)
        return [header, *map(self._row_cells, first), gap, *map(self._row_cells, last)]

    def _row_cells(self, row: int) -> list[str]:
        spread = next((self.columns[name][row] for name in ("sd", "se") if name in self.columns), 0)
        cells = (
            _cell(values[row], self._formats.get(name), spread)
            for name, values in self.columns.items()
        )
        return [self.labels[row], *cells]


def _tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def _cell(value: Any, specification: str | None, spread: Any) -> str:
    if value is None:
        return "-"
    if specification is not None:
        return format(value, specification)
    if not isinstance(value, float | np.floating):
        return str(value)
    # Four digits would print 2021.34 ± 0.02 and both ends of its interval as the same number.
    digits, size = 4, abs(float(value))
    if isinstance(spread, float) and 0 < spread < size < math.inf:
        digits = min(max(digits, math.ceil(math.log10(size) - math.log10(spread)) + 2), 12)
    if 10**digits <= size < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".")
