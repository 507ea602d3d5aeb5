"""Plates, the labelled axes of a model, and the encoding of group labels as positions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.arguments import whole_number
from fastinfer.errors import InputError, InputTypeError, ShapeError, unknown_name
from fastinfer.expr import Expr

Positions: TypeAlias = NDArray[np.intp]
Plates: TypeAlias = "tuple[Plate | None, ...]"


class Plate:
    """A named axis with a label for each position. `Model.plate` and `Model.index` make them.

    Examples
    --------
    >>> city = Plate("city", ["Bergen", "Oslo"])
    >>> len(city), city.position("Oslo")
    (2, 1)
    """

    def __init__(self, name: str, labels: Any) -> None:
        self.name = name
        self.labels: Sequence[Hashable]
        what = f'plate("{name}")'
        if isinstance(labels, int | float | np.number):
            self.labels = range(whole_number(f"{what}: the size", labels))
            return
        distinct, codes = _distinct(what, labels)
        if len(distinct) < len(codes):
            repeated = distinct[int(np.argmax(np.bincount(codes)))]
            raise InputError(
                f"{what}: the label {repeated!r} occurs more than once. For a label in each row "
                "of the data, use m.index."
            )
        self.labels = tuple(distinct[code] for code in codes.tolist())

    @classmethod
    def of_distinct(cls, name: str, labels: Sequence[Hashable]) -> Plate:
        """A plate of labels that are known to differ."""
        plate = cls.__new__(cls)
        plate.name, plate.labels = name, tuple(labels)
        return plate

    @property
    def size(self) -> int:
        """The number of positions."""
        return len(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __index__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        shown = [repr(label) for label in self.labels[:6]] + ["..."] * (self.size > 6)
        return f"Plate({self.name!r}, [{', '.join(shown)}], size={self.size})"

    @functools.cached_property
    def positions(self) -> dict[Hashable, int]:
        """The position of each label."""
        return {label: position for position, label in enumerate(self.labels)}

    def position(self, label: Hashable) -> int:
        """The position of one label."""
        if label not in self.positions:
            raise unknown_name(f"label of the plate {self.name!r}:", label, self.labels)
        return self.positions[label]

    def locate(self, key: Any) -> Expr:
        """The position of a label, or of each in a list, as an index that follows the plate."""
        many = isinstance(key, list | np.ndarray)
        found = [self.position(label) for label in key] if many else self.position(key)
        return self.index(f"{self.name}[{key}]", np.asarray(found, dtype=np.intp))

    def index(self, name: str, positions: Positions) -> Expr:
        """Positions on this plate, as replaceable data."""
        leaf = expr.data(name, positions)
        leaf.plate = self
        return leaf

    def encode(self, what: str, labels: Any, *, extend: bool = False) -> tuple[Plate, Positions]:
        """The position of each label; with `extend`, on a plate that has the new ones appended."""
        distinct, codes = _distinct(what, labels)
        used = np.bincount(codes, minlength=len(distinct)) > 0
        new = [label for label in itertools.compress(distinct, used) if label not in self.positions]
        if new and not extend:
            row = int(np.argmax(codes == distinct.index(new[0])))
            hint = unknown_name("label", new[0], self.labels)
            raise InputError(f"{what}: row {row} is not on the plate {self.name!r}. {hint}")
        plate = Plate.of_distinct(self.name, [*self.labels, *new]) if new else self
        table = np.array([plate.positions.get(label, -1) for label in distinct], dtype=np.intp)
        return plate, table[codes]


def plate_of_groups(name: str, what: str, labels: Any) -> tuple[Plate, Positions]:
    """The plate of the groups among `labels`, and the position of each row on it."""
    distinct, codes = _distinct(what, labels)
    return Plate.of_distinct(name, distinct), codes


def _distinct(what: str, labels: Any) -> tuple[list[Hashable], Positions]:
    """The distinct labels, in category order or else sorted, and each row's place among them."""
    column = _as_column(what, labels)
    if column.dtype.kind == "i" and int(column.max()) - int(column.min()) < 4 * len(column):
        offsets = column.astype(np.intp) - column.min()
        present = np.bincount(offsets) > 0
        distinct = (np.flatnonzero(present) + column.min()).tolist()
        codes = (np.cumsum(present) - 1)[offsets]
    elif column.dtype.kind in "biuf":
        _require_present(what, column != column)
        sorted_labels, codes = np.unique(column, return_inverse=True)
        distinct = sorted_labels.tolist()
    else:
        distinct, codes = _distinct_objects(what, column)
    if type(getattr(labels, "dtype", None)).__name__ in {"CategoricalDtype", "Enum"}:
        categories = list(labels.dtype.categories)
        place = {label: position for position, label in enumerate(categories)}
        return categories, np.array([place[label] for label in distinct], dtype=np.intp)[codes]
    return distinct, codes


def _as_column(what: str, labels: Any) -> NDArray[Any]:
    if isinstance(labels, str | Expr | set) or not hasattr(labels, "__iter__"):
        raise InputTypeError(f"{what} needs a sequence of labels, not {type(labels).__name__}.")
    if not hasattr(labels, "__array__"):
        column = np.fromiter(labels, dtype=object)
    elif hasattr(labels, "to_list") and np.asarray(labels[:1]).dtype.kind == "M":
        column = np.fromiter(labels.to_list(), dtype=object)
    else:
        column = np.asarray(labels)
    if column.ndim != 1 or not column.size:
        raise ShapeError(f"{what} needs one label for each row, but got shape {column.shape}.")
    if type(labels).__name__ == "MaskedArray":
        _require_present(what, np.ma.getmaskarray(labels))
    return column


def _distinct_objects(what: str, column: NDArray[Any]) -> tuple[list[Hashable], Positions]:
    entries = list(column) if column.dtype.kind in "mM" else column.tolist()
    try:
        distinct = list(dict.fromkeys(entries))
    except TypeError as error:
        raise InputTypeError(f"{what}: a label must be hashable ({error}).") from None
    if any(map(_is_missing, distinct)):
        _require_present(what, np.array([_is_missing(entry) for entry in entries]))
    try:
        distinct.sort()
    except TypeError:
        distinct.sort(key=lambda label: (type(label).__name__, str(label)))
    place = {label: position for position, label in enumerate(distinct)}
    codes = np.fromiter(map(place.__getitem__, entries), dtype=np.intp, count=len(entries))
    plain = (np.number, np.str_, np.bool_)
    return [label.item() if isinstance(label, plain) else label for label in distinct], codes


def _is_missing(label: Any) -> bool:
    """None, or unequal to itself: NaN, NaT and pandas' NA, whose comparisons give NA."""
    unequal = label != label
    return label is None or not (unequal is False or unequal is np.False_)


def _require_present(what: str, missing: NDArray[np.bool_]) -> None:
    if missing.any():
        raise InputError(
            f"{what}: the label at row {np.argmax(missing)} is missing. Drop that row, or give "
            "it a label of its own."
        )


def element_labels(name: str, shape: tuple[int, ...], plates: Plates) -> list[str]:
    """A label such as "theta[A]" for each element, in C order."""
    if not shape:
        return [name]
    axes = [
        map(str, range(size) if plate is None else plate.labels)
        for size, plate in itertools.zip_longest(shape, plates[: len(shape)])
    ]
    return [f"{name}[{', '.join(place)}]" for place in itertools.product(*axes)]
