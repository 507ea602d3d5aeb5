"""Declaring an unknown: its shape, and its prior joined with its bounds and constraint."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from fastinfer import expr
from fastinfer.arguments import choice, float_array, require_memory, whole_number
from fastinfer.distributions import Distribution, Truncated, ZeroInflated
from fastinfer.distributions.base import require_distribution
from fastinfer.distributions.operands import (
    Array,
    Operand,
    Shape,
    as_operand,
    current_value,
    first_failure,
    fits_within,
    varies,
)
from fastinfer.distributions.restricted import Constrained, Flat, is_level
from fastinfer.distributions.support import Structure, Support
from fastinfer.errors import InputError, ModelError, ShapeError
from fastinfer.expr import Expr
from fastinfer.model.nodes import Unknown
from fastinfer.model.plates import Plate, Plates

CONSTRAINTS = ("ordered", "simplex", "corr_cholesky")


def declare(
    name: str,
    prior: Distribution | None,
    *,
    shape: Any,
    lower: Operand = None,
    upper: Operand = None,
    constraint: str | None = None,
    init: Any = None,
    latent: bool = False,
) -> Unknown:
    """The record of one call of `param` or `latent`."""
    if prior is not None or latent:
        _require_usable(require_distribution(prior, "the prior"))
    distribution = _bounded(prior, _bound("lower", lower), _bound("upper", upper))
    sizes, plates = _axes(shape)
    shaped_by_prior = not sizes
    if shaped_by_prior:
        sizes = distribution.value_shape or np.shape(init)
        plates = _plates_of_prior(distribution, sizes)
    require_fit(distribution, sizes)
    require_memory("This unknown", 64 * np.prod(sizes, dtype=float))
    if constraint is not None:
        if constraint != "ordered" and (lower is not None or upper is not None):
            raise InputError(
                f'constraint="{constraint}" sets its own bounds: drop lower and upper.'
            )
        distribution = _constrained(distribution, constraint, sizes)
    start = None if init is None else _starting_value(init, distribution.support, sizes)
    return Unknown(
        name, new_variable(name, sizes, plates), distribution, latent, start, shaped_by_prior
    )


def new_variable(name: str, shape: Shape, plates: Plates) -> Expr:
    """The leaf of an unknown, with the plates by which it can be indexed."""
    variable = expr.variable(name, shape)
    if any(plate is not None for plate in plates):
        variable.plates = plates
    return variable


def require_fit(distribution: Distribution, shape: Shape) -> None:
    """Refuse a prior or bounds that do not broadcast to the unknown's shape."""
    own, event = distribution.value_shape, distribution.event_shape
    enough_axes = len(shape) >= distribution.support.event_ndim
    if not (enough_axes and fits_within(own, shape) and shape[len(shape) - len(event) :] == event):
        raise ShapeError(
            f"its prior and bounds have shape {own}, which does not fit its shape {shape}. "
            "`shape` is that of the whole unknown, with the axes of a vector or matrix last."
        )


def _require_usable(prior: Distribution) -> None:
    if not prior.support.discrete and any(isinstance(d, ZeroInflated) for d in prior.family_tree()):
        raise ModelError("a continuous unknown cannot have a point mass at 0; use a Mixture.")


def _bound(side: str, value: Operand) -> Operand | None:
    if value is None:
        return None
    bound = as_operand(value, side)
    if not isinstance(bound, Expr) and np.isnan(bound).any():
        raise InputError(f"{side} is {first_failure(~np.isnan(bound), np.asarray(bound))}.")
    return bound


def _axes(shape: Any) -> tuple[Shape, Plates]:
    axes = tuple(shape) if isinstance(shape, tuple | list) else () if shape is None else (shape,)
    sizes = (
        len(a) if isinstance(a, Plate) else whole_number("each size in shape", a) for a in axes
    )
    return tuple(sizes), tuple(axis if isinstance(axis, Plate) else None for axis in axes)


def _plates_of_prior(distribution: Distribution, shape: Shape) -> Plates:
    found = (part.plates for part in distribution.expressions() if part.shape == shape)
    return next(filter(None, found), ())


def _bounded(prior: Distribution | None, lower: Operand, upper: Operand) -> Distribution:
    if prior is None:
        return Flat(lower, upper)
    support = prior.support
    if _is_at_most(lower, support.lower) and _is_at_most(support.upper, upper):
        return prior
    return Truncated(prior, lower, upper)


def _is_at_most(smaller: Operand, larger: Operand) -> bool:
    if smaller is None or larger is None or smaller is larger:
        return True
    if isinstance(smaller, Expr) or isinstance(larger, Expr):
        return False
    return bool(np.all(smaller <= larger))


def _constrained(distribution: Distribution, constraint: str, shape: Shape) -> Distribution:
    structure = cast("Structure", choice("constraint", constraint, CONSTRAINTS))
    support = distribution.support
    if support.structure == structure:
        return distribution
    if support.discrete or support.structure not in {None, "vector"}:
        raise ModelError(f'{distribution.family} cannot take constraint="{constraint}".')
    square = len(shape) > 1 and shape[-1] == shape[-2] and not support.structure
    if not shape or (structure == "corr_cholesky" and not square):
        needed = "(K, K)" if structure == "corr_cholesky" else "K"
        raise ShapeError(f'constraint="{constraint}" needs shape={needed}, not {shape}.')
    if structure == "ordered" and not (is_level(support.lower, -1) and is_level(support.upper, -1)):
        raise ModelError("the elements of an ordered vector must share their bounds.")
    return Constrained(distribution, structure, shape[-1])


def _starting_value(init: Any, support: Support, shape: Shape) -> Array:
    start = float_array("init", init, copy=True)
    if not fits_within(start.shape, shape):
        raise ShapeError(f"init has shape {start.shape}, but the unknown has shape {shape}.")
    whole, known = np.broadcast_to(start, shape), settled_part(support)
    inside = known.contains(whole, edges=True)
    if not np.all(inside):
        raise InputError(f"init takes {known}, but got {first_failure(inside, whole)}.")
    return start


def settled_part(support: Support) -> Support:
    """The support in numbers, without the bounds that depend on an unknown."""
    lower = -np.inf if varies(support.lower) else current_value(support.lower)[()]
    upper = np.inf if varies(support.upper) else current_value(support.upper)[()]
    return Support(lower, upper, support.closed, support.discrete, support.structure)
