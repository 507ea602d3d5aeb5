"""A model's density as a `Target`, with the compiled functions kept for the next fit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fastinfer.arguments import Array
from fastinfer.errors import InputTypeError
from fastinfer.expr import Expr
from fastinfer.inference.integration.target import Target
from fastinfer.model import Density, Model

_PYTHON_CALL_SECONDS = 2e-5

_functions: WeakKeyDictionary[Density, dict[tuple[str, ...], Any]] = WeakKeyDictionary()


class Workers(NamedTuple):
    """The user's ``threads=`` and ``progress=``."""

    threads: int | None = None
    progress: bool | None = None


def density_of(model: Model) -> Density:
    """Return the density that both methods integrate: unconstrained, with the Jacobian."""
    if not isinstance(model, Model):
        raise InputTypeError(
            f"model must be a fi.Model, not {model!r}. For a log density that is a plain function, "
            "use fi.Model.from_function."
        )
    return model.compile()


def point_cost(density: Density) -> float:
    """Return the rough seconds per point of a batch."""
    return max(density.function.cost, 1e-8) if density.traced else _PYTHON_CALL_SECONDS


def target_of(density: Density, quantities: Sequence[str | Expr], workers: Workers) -> Target:
    """Return the target whose rows are the log density and then the flattened quantities."""
    cost = point_cost(density)
    if not density.traced:  # The user's callable may not be safe on threads.
        make = functools.partial(density.batch_function, quantities)
        return Target(make, cost, 1, workers.progress)
    names = tuple(quantity for quantity in quantities if isinstance(quantity, str))
    kept = _functions.setdefault(density, {(): density.function})
    function = kept.get(names) if len(names) == len(quantities) else None
    if function is None:
        function = density.compile([density.log_density, *map(density.resolve, quantities)])
        if len(names) == len(quantities):
            kept[names] = function
    return Target(function.batch_function, function.cost, *workers)


def by_name(density: Density, flat: Array) -> dict[str, Array]:
    """Split the values of all unknowns, laid end to end."""
    parts, start = {}, 0
    for name, natural in density.natural.items():
        parts[name] = flat[start : start + natural.size].reshape(natural.shape)
        start += natural.size
    return parts
