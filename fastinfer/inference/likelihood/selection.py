"""What a user asks a fit about: a name, an element's label or an expression."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import InputTypeError, unknown_name
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.results import Quantity
from fastinfer.inference.results.marginal import plain
from fastinfer.model import Model
from fastinfer.model.plates import element_labels


@dataclass(frozen=True)
class Selection:
    """A run of the flat elements of a resolved `expression`, and the quantity that they make up."""

    expression: Expr
    indices: range
    shape: tuple[int, ...]
    name: str
    model: Model | None = None

    @property
    def labels(self) -> list[str]:
        """A label for each element."""
        if self.model is not None:
            return self.model.labels(self.name)
        return element_labels(self.name, self.shape, (None,) * len(self.shape))

    def pick(self, values: Array) -> Any:
        """Return the quantity's figures, from one for each element of the expression."""
        return self.shaped(values.reshape(-1)[self.indices.start : self.indices.stop])

    def shaped(self, values: Array) -> Any:
        """Return a figure for each of its own elements as a float, or an array of its shape."""
        return plain(np.reshape(values, self.shape))

    def elements(self) -> list[Selection]:
        """Return each element as a selection of its own."""
        pairs = zip(self.indices, self.labels, strict=True)
        return [Selection(self.expression, range(i, i + 1), (), label) for i, label in pairs]


def select(
    surface: Surface, quantity: Quantity | Selection, model: Model | None = None
) -> Selection:
    """Find a quantity, on the data of `model` if that is given."""
    if isinstance(quantity, Selection):
        return quantity
    if isinstance(quantity, Expr):
        if quantity.op.name == "variable" and quantity.name in surface.parameters:
            return select(surface, quantity.name)
        return _whole(surface.resolve(quantity, model), "quantity", None)
    if not isinstance(quantity, str):
        raise InputTypeError(
            f"A quantity is a name or an expression of the unknowns, not {quantity!r}."
        )
    start = 0
    for name in surface.parameters:
        shape = surface.model[name].shape
        indices = range(start, start := start + math.prod(shape))
        if name == quantity:
            return Selection(surface.natural, indices, shape, name, surface.model)
    if quantity in surface.model:
        return _whole(surface.resolve(quantity, model), quantity, model or surface.model)
    name = quantity.partition("[")[0]
    if name not in surface.model:
        raise unknown_name("name", quantity, surface.model)
    by_label = {element.name: element for element in select(surface, name, model).elements()}
    if quantity not in by_label:
        raise unknown_name("element", quantity, by_label)
    return by_label[quantity]


def select_all(
    surface: Surface, quantities: Quantity | Iterable[Quantity] | None, *, derived: bool
) -> list[Selection]:
    """Find several quantities: by default the parameters, and perhaps the derived names."""
    if quantities is None:
        quantities = [*surface.parameters, *(surface.model.derived_names if derived else ())]
    if isinstance(quantities, Mapping):
        chosen = {str(name): select(surface, quantity) for name, quantity in quantities.items()}
        return [dataclasses.replace(each, name=name, model=None) for name, each in chosen.items()]
    several = [quantities] if isinstance(quantities, str | Expr) else quantities
    return [select(surface, quantity) for quantity in several]


def _whole(expression: Expr, name: str, model: Model | None) -> Selection:
    return Selection(expression, range(math.prod(expression.shape)), expression.shape, name, model)
