"""The columns of any data frame, and those that a formula uses as one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastinfer.errors import InputError, InputTypeError, ShapeError
from fastinfer.extras import require


def named_columns(frame: Any) -> Mapping[str, Any]:
    """The columns of a pandas, polars or other data frame, or of a mapping."""
    if hasattr(frame, "keys"):
        return {name: frame[name] for name in frame.keys()}  # noqa: SIM118
    import narwhals.stable.v2 as narwhals

    try:
        table = narwhals.from_native(frame, eager_only=True)
    except TypeError:
        raise InputTypeError(
            f"frame must be a data frame or a dict of columns, not {type(frame).__name__}."
        ) from None
    return {name: table[name].to_native() for name in table.columns}


def as_table(columns: Mapping[str, Any], names: Iterable[str], *, drop_missing: bool) -> Any:
    """A pandas copy of these columns, by position, without missing values or unused categories."""
    pandas = require("pandas", "A model formula")
    series = {name: _as_series(pandas, name, columns[name]) for name in names}
    lengths = {name: len(column) for name, column in series.items()}
    if len(set(lengths.values())) > 1:
        raise ShapeError(f"The formula's columns differ in length: {lengths}.")
    table = pandas.DataFrame(series)
    missing = table.isna()
    if missing.to_numpy().any():
        if not drop_missing:
            raise InputError(_missing_message(missing))
        table = table[~missing.any(axis=1)].reset_index(drop=True)
    if not len(table):
        raise InputError("The formula's columns have no complete rows.")
    return pandas.DataFrame({name: _plain(pandas, table[name]) for name in table})


def _as_series(pandas: Any, name: str, column: Any) -> Any:
    if np.ndim(column) != 1:
        raise ShapeError(f"The column {name!r} must have one axis, not shape {np.shape(column)}.")
    if isinstance(column, pandas.Series):
        return column.reset_index(drop=True)
    if type(getattr(column, "dtype", None)).__name__ == "Enum":
        return pandas.Series(pandas.Categorical(column.to_list(), list(column.dtype.categories)))
    plain = isinstance(column, list | tuple | np.ndarray | pandas.Categorical)
    return pandas.Series(column if plain else np.asarray(column))


def _plain(pandas: Any, column: Any) -> Any:
    """A column that formulae codes as R would; it respects only an ordered category's order."""
    if isinstance(column.dtype, pandas.CategoricalDtype):
        return column.cat.remove_unused_categories().cat.as_ordered()
    column = column.infer_objects()
    if column.dtype.kind in "biuf":
        wide = {"b": np.bool_, "f": np.float64}.get(column.dtype.kind, np.int64)
        return column.astype(wide)
    return column


def _missing_message(missing: Any) -> str:
    counts = missing.sum()
    listed = ", ".join(
        f"{name!r} ({count} of {len(missing)}, first at row {missing[name].argmax()})"
        for name, count in counts[counts > 0].items()
    )
    return f"Values are missing in {listed}. Fill them in, or pass drop_missing=True."
