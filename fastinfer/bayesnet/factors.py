"""A column of any library as its distinct values, and each row's position among them."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import labels
from fastinfer.bayesnet.states import EMPTY


class Factors(NamedTuple):
    """A column as positions in a list of values, which may repeat.

    An empty cell has the position -1, or that of an empty value.
    """

    codes: NDArray[Any]
    values: list[Any]
    is_categorical: bool = False


def factorize(column: Any) -> Factors:
    """The factors of a pandas or narwhals series, an array or a list."""
    library = type(column).__module__.partition(".")[0]
    if library == "pandas":
        return _of_pandas(getattr(column, "array", column))
    return _of_narwhals(column) if library == "narwhals" else _of_cells(column)


def _of_pandas(array: Any) -> Factors:
    if hasattr(array, "categories"):
        return Factors(array.codes, array.categories.tolist(), True)
    if getattr(array.dtype, "storage", None) == "pyarrow":
        arrow = array.__arrow_array__()
        if getattr(arrow.type, "ordered", False):
            return _of_pandas(arrow.to_pandas().array)
        few = _few_texts(arrow)
    else:
        is_numpy = isinstance(array, sys.modules["pandas"].arrays.NumpyExtensionArray)
        few = _few_cells(np.asarray(array)) if is_numpy else None
    if few:
        return few
    codes, values = array.factorize()
    return Factors(codes, _listed(np.asarray(values) if values.dtype == "float32" else values))


def _of_narwhals(column: Any) -> Factors:
    import narwhals.stable.v2 as nw

    dtype = column.dtype
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        numbers = column.to_numpy()
        # An empty cell turns integers into floats, which would merge very large ones.
        if numbers.dtype.kind != "f" or not (abs(numbers) >= 2**53).any():
            return _of_cells(numbers)
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _of_cells(column.to_list())
    has_arrow = dtype == nw.String and importlib.util.find_spec("pyarrow")
    if has_arrow and (few := _few_texts(column.to_arrow())):
        return few
    if column.implementation.is_polars():
        return _of_polars(column.to_native())
    text, is_ordered = column.cast(nw.String).fill_null(""), dtype != nw.String
    names = (column.cat.get_categories() if is_ordered else text.unique()).cast(nw.String)
    values = list(dict.fromkeys([*names.to_list(), ""]))
    codes = text.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
    return Factors(codes.to_numpy(), values, is_ordered)


def _of_polars(column: Any) -> Factors:
    """Only an Enum has an order of its own; a Categorical's depends on the whole process."""
    polars = sys.modules["polars"]
    if isinstance(dtype := column.dtype, polars.Enum):
        return Factors(_polars_codes(column), dtype.categories.to_list(), True)
    if dtype == polars.Categorical:
        found = labels.number_words(_polars_codes(column).astype(np.uint64))
        if found:
            return Factors(found[0], column.gather(found[1]).to_list())
    names = column.unique().drop_nulls().cast(polars.String)
    return Factors(_polars_codes(column.cast(polars.Enum(names))), names.to_list())


def _polars_codes(column: Any) -> Any:
    codes = column.to_physical()
    return (codes.cast(int).fill_null(EMPTY) if codes.null_count() else codes).to_numpy()


def _of_cells(column: Any) -> Factors:
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    cells = column if isinstance(column, np.ndarray) else np.fromiter(column, object, len(column))
    if cells.ndim == 1:
        if few := _few_cells(cells):
            return few
        if cells.dtype.kind in "iufU":
            values = np.unique(cells)
            return Factors(values.searchsorted(cells), _listed(values))
    listed = list(cells)
    positions = {cell: position for position, cell in enumerate(dict.fromkeys(listed))}
    return Factors(np.fromiter(map(positions.get, listed), np.intp, len(listed)), list(positions))


def _few_cells(cells: NDArray[Any]) -> Factors | None:
    """Tell numbers apart by their bits and objects by their addresses, if there are few."""
    if cells.dtype.kind not in "biufO" or cells.itemsize > 8:
        return None
    bits = np.frombuffer(np.ascontiguousarray(cells), f"u{cells.itemsize}")
    if not (found := labels.number_words(np.require(bits, np.uint64, "A"))):
        return None
    values = _listed(cells[found[1]])
    hash(tuple(values))  # A cell that holds a list is no label.
    return Factors(found[0], values)


def _few_texts(column: Any) -> Factors | None:
    """Read an Arrow column of strings in place, if few of them are distinct."""
    if str(column.type) not in ("string", "large_string") or not len(column):
        return None
    pieces, values = [], list[str]()
    for chunk in filter(len, getattr(column, "chunks", [column])):
        filled = (chunk.fill_null("") if chunk.null_count else chunk).cast("large_string")
        _, offsets, text = filled.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(filled) + 1, 8 * filled.offset)
        if not (found := labels.number_texts(np.frombuffer(text, np.uint8), offsets)):
            return None
        names = [filled[row].as_py() for row in found[1].tolist()]
        values += [name for name in names if name not in values]
        if len(values) > 256:
            return None
        pieces.append(found[0].tobytes().translate(bytes(map(values.index, names)).ljust(256)))
    return Factors(np.frombuffer(b"".join(pieces), np.uint8), values)


def _listed(values: Any) -> list[Any]:
    """Python's values, except that widening a single-precision 0.1 would give it other digits."""
    return list(values if values.dtype == "float32" else values.tolist())
