"""Starting points from the data, and the parts that a model's unknowns play."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.distributions import Distribution
from fastinfer.distributions.operands import current_value, varies
from fastinfer.errors import InputError, InputTypeError, unknown_name
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.model.concavity import is_affine
from fastinfer.model.nodes import leaves

_SELECTIONS = {"variable", "take", "positive", "slice", "reshape", "broadcast", "transpose"}
_LINKS = {"exp", "expit", "ndtr"}
_MOST_VALUES_READ = 20_000


def given_start(surface: Surface, values: Mapping[str, Any]) -> Array:
    """Return the default start with these parameters' values put in."""
    if not isinstance(values, Mapping):
        raise InputTypeError(f"start must be a dict from names to values, not {values!r}.")
    for name in values:
        if name not in surface.model.unknowns:
            raise unknown_name("unknown", name, surface.parameters)
    density = surface.density
    point = density.unconstrain({**surface.constrain(density.initial_point()), **values})
    # A value on a bound, as an earlier fit may give, has no finite coordinate.
    return np.nan_to_num(point, posinf=20.0, neginf=-20.0)[surface.free]


def guessed_start(surface: Surface, attempt: int = 0) -> Array:
    """Return the default start, with a guess for each unknown that is a family's own parameter.

    The components of a mixture guess from slices of the sorted values, cut anew for each
    `attempt`. The first attempt leaves alone what has an `init`.
    """
    density, point = surface.density, surface.density.initial_point()
    unknowns = surface.model.unknowns
    if not attempt and all(unknowns[name].init is not None for name in surface.parameters):
        return point[surface.free]
    guesses = [
        (unknown, places, value)
        for unknown, places, value in _guesses(surface, attempt)
        if attempt or unknowns[unknown].init is None
    ]
    for name in dict.fromkeys(unknown for unknown, _, _ in guesses):
        values = surface.constrain(point)
        wish = np.array(values[name], dtype=np.float64)
        for unknown, places, value in guesses:
            if unknown == name:
                wish.flat[places] = value
        with contextlib.suppress(InputError):  # A guess may lie outside the unknown's bounds.
            span = density.slices[name]
            moved = density.unconstrain({**values, name: wish})[span]
            point[span] = np.where(np.isfinite(moved), moved, point[span])
    return point[surface.free]


def has_components(surface: Surface) -> bool:
    """Whether any observation comes from a mixture or a hidden Markov model."""
    return any(hasattr(member, "components") for member in _members(surface))


def is_linear(surface: Surface) -> bool:
    """Whether every family's parameters are linear predictors, perhaps through a link."""
    parameters = [value for member in _members(surface) for value in member.parameters.values()]
    moving = [value for value in parameters if isinstance(value, Expr) and value.varies]
    unlinked = (value.args[0] if value.op.name in _LINKS else value for value in moving)
    return not surface.model.factors and all(map(is_affine, unlinked))


def coordinates_of(surface: Surface, *roles: str) -> NDArray[np.bool_]:
    """Mark the coordinates that enter the likelihood only through parameters of these names."""
    inside: set[str] = set()
    outside: set[str] = set()
    for member in _members(surface):
        for role, value in member.parameters.items():
            if isinstance(value, Expr) and value.varies:
                names = (str(leaf.name) for leaf in leaves([value]) if leaf.varies)
                (inside if role in roles else outside).update(names)
    mask = np.zeros(surface.dim, dtype=bool)
    for name in (inside - outside) & surface.slices.keys():
        mask[surface.slices[name]] = True
    return mask


def _members(surface: Surface) -> Iterator[Distribution]:
    for node in surface.model.observations.values():
        yield from node.distribution.family_tree()


def _guesses(surface: Surface, attempt: int) -> Iterator[tuple[str, Any, float]]:
    """Yield an unknown's name, flat positions in it, and a value for them."""
    for node in surface.model.observations.values():
        if node.distribution.support.event_ndim or not math.prod(node.shape):
            continue
        components = getattr(node.distribution, "components", (node.distribution,))
        roles = [_direct_parameters(part) for part in components]
        if not any(roles):
            continue
        values = current_value(node.values).ravel()
        values = np.asarray(values[:: values.size // _MOST_VALUES_READ + 1], dtype=np.float64)
        samples = _slices(values, len(components), attempt)
        for part, direct, sample in zip(components, roles, samples, strict=True):
            with np.errstate(all="ignore"), contextlib.suppress(ValueError, ArithmeticError):
                guess = part.guess(sample) if sample.size and np.ptp(sample) else {}
                for role in guess.keys() & direct.keys():
                    name, places, logged = direct[role]
                    yield name, places, float(np.log(guess[role]) if logged else guess[role])


def _direct_parameters(distribution: Distribution) -> dict[str, tuple[str, Any, bool]]:
    """For each parameter that is elements of one unknown, or their exp: name, positions, if exp."""
    found = {}
    for role, value in distribution.parameters.items():
        if not (isinstance(value, Expr) and varies(value)):
            continue
        logged = value.op.name == "exp"
        value = value.args[0] if logged else value
        moving = [part for part in expr.walk([value]) if part.varies]
        if all(part.op.name in _SELECTIONS for part in moving):
            variable = moving[0]
            numbers = np.arange(float(math.prod(variable.shape))).reshape(variable.shape)
            places = np.ravel(expr.evaluate([value], {variable: numbers})[0]).astype(np.intp)
            found[role] = str(variable.name), places, logged
    return found


def _slices(values: Array, count: int, attempt: int) -> list[Array]:
    """Cut the sorted values into `count` runs: equal ones at first, then uneven and reordered."""
    if count == 1:
        return [values]
    shares = np.arange(1, count) / count
    if attempt:
        shares = np.sort(
            0.03 + 0.94 * ((shares + attempt * np.sqrt(np.arange(2, count + 1) + 0.6)) % 1)
        )
    runs = np.split(np.sort(values), (shares * values.size).astype(np.intp))
    if attempt % 4 == 3:  # One wide component beneath the others.
        runs[attempt // 4 % count] = values
    return runs[::-1] if attempt % 4 == 2 else runs
