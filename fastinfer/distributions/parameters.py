"""A distribution's parameters: storing, checking and replacing them, and the shapes they give."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastinfer.distributions.operands import (
    Array,
    Operand,
    Shape,
    as_operand,
    common_shape,
    current_value,
    first_failure,
    shape_of,
    varies,
)
from fastinfer.distributions.support import REAL, Support
from fastinfer.errors import InputError, InputTypeError, ShapeError
from fastinfer.expr import Expr


class Parameterized:
    """Named operands, and other such objects, held as attributes."""

    domains: ClassVar[Mapping[str, Support]] = {}
    # How many batch axes of the distributions inside this one belong to its event.
    inner_axes = 0

    def __init__(self, *values: Operand, **named: Operand) -> None:
        given = dict(zip(self.domains, values, strict=False))
        if len(values) + len(named) != len(self.domains) or {*given, *named} != {*self.domains}:
            raise InputTypeError(f"{self.family} takes {', '.join(self.domains) or 'nothing'}.")
        self._store(**given, **named)

    def _store(self, **parameters: Operand) -> None:
        for name, value in parameters.items():
            setattr(self, name, as_operand(value, f"{self.family}: {name}"))
        self._check_parameters(with_data=False)

    def _store_one_of(self, **forms: Operand) -> None:
        given = {name: value for name, value in forms.items() if value is not None}
        if len(given) != 1:
            raise InputTypeError(f"{self.family} takes exactly one of {' and '.join(forms)}.")
        self._store(**given)

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        """What the parameters must satisfy together, each in words and as a test."""
        return []

    @property
    def family(self) -> str:
        """The name of the family."""
        return type(self).__name__

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters by name, as they were given."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def event_shape(self) -> Shape:
        """The shape of one value."""
        return ()

    @property
    def batch_shape(self) -> Shape:
        """The shape to which the parameters broadcast, apart from their own trailing axes."""
        shapes = [self._batch_shape_of(name, part) for name, part in self._parts()]
        return common_shape(f"{self.family}'s parameters", shapes)

    @property
    def value_shape(self) -> Shape:
        """The shape of one draw."""
        return self.batch_shape + self.event_shape

    def _parts(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.parameters.items():
            for part in value if isinstance(value, tuple | list) else [value]:
                if isinstance(part, Parameterized | Expr | np.ndarray | float):
                    yield name, part

    def _batch_shape_of(self, name: str, part: Any) -> Shape:
        if isinstance(part, Parameterized):
            return part.batch_shape[: max(len(part.batch_shape) - self.inner_axes, 0)]
        shape, own_axes = shape_of(part), self.domains.get(name, REAL).event_ndim
        if len(shape) < own_axes:
            kind = "a vector" if own_axes == 1 else "a matrix"
            raise ShapeError(f"{self.family}: {name} must be {kind}, but has shape {shape}.")
        return shape[: len(shape) - own_axes]

    def family_tree(self) -> Iterator[Any]:
        """The distribution itself, then all those that it is built from."""
        yield self
        for _, part in self._parts():
            if isinstance(part, Parameterized):
                yield from part.family_tree()

    def expressions(self) -> list[Expr]:
        """Every parameter that is an expression, those of components included."""
        parts = (part for member in self.family_tree() for _, part in member._parts())
        return [part for part in parts if isinstance(part, Expr)]

    def mapped(self, change: Callable[[Operand, int], Operand]) -> Self:
        """A copy with `change(value, own_axes)` in place of each parameter."""

        def changed(name: str, part: Any) -> Any:
            if isinstance(part, Parameterized):
                return part.mapped(lambda value, axes: change(value, axes + self.inner_axes))
            if isinstance(part, tuple | list):
                return type(part)(changed(name, item) for item in part)
            if isinstance(part, Support):
                lower, upper = changed(name, part.lower), changed(name, part.upper)
                return dataclasses.replace(part, lower=lower, upper=upper)
            if isinstance(part, Expr | np.ndarray):
                return change(part, self.domains.get(name, REAL).event_ndim)
            return part

        clone = copy.copy(self)
        vars(clone).update({name: changed(name, part) for name, part in self.parameters.items()})
        return clone

    def replaced(self, values: Mapping[Expr, Operand]) -> Self:
        """A copy in which these expressions have given way to other operands."""
        return self.mapped(
            lambda part, _: values.get(part, part) if isinstance(part, Expr) else part
        )

    def validate(self) -> None:
        """Check every parameter that depends on no unknown, data included."""
        for member in self.family_tree():
            member._check_parameters(with_data=True)

    def _check_parameters(self, *, with_data: bool) -> None:
        def settled(value: Operand) -> bool:
            return not varies(value) if with_data else not isinstance(value, Expr)

        _ = self.value_shape
        for name, value in self.parameters.items():
            if name in self.domains and settled(value):
                self._check_domain(name, current_value(value))
        for words, test in self.joint_conditions():
            if settled(test) and not np.all(current_value(test)):
                raise InputError(f"{self.family}: {words}.")

    def _check_domain(self, name: str, value: Array) -> None:
        domain = self.domains[name]
        inside = domain.contains(value)
        if not inside.all():
            raise InputError(
                f"{self.family}: {name} takes {domain}, but got {first_failure(inside, value)}."
            )

    def _require_numbers(self, method: str, *more: Operand) -> None:
        if self.expressions() or any(isinstance(value, Expr) for value in more):
            raise InputTypeError(
                f"{self.family}.{method} needs numbers, not expressions; to draw through a "
                "model, use fi.simulate."
            )

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={_brief(value)}" for name, value in self.parameters.items())
        return f"{self.family}({listed})"


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 6 else f"<array {value.shape}>"
    if isinstance(value, Expr):
        return (not value.args and getattr(value, "name", None)) or f"<expression {value.shape}>"
    return repr(value)
