"""Copies of a model with other data, or with some unknowns turned into evidence."""

from __future__ import annotations

import copy
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import float_array
from fastinfer.distributions.operands import fits_within
from fastinfer.errors import InputTypeError, ModelError, ShapeError, unknown_name
from fastinfer.expr import Expr
from fastinfer.model.nodes import Data, Node, Observation, Unknown, leaves
from fastinfer.model.plates import Plate
from fastinfer.model.sparse_data import SparseData
from fastinfer.model.unknowns import new_variable
from fastinfer.model.validation import blaming, check, check_inputs, check_shapes

if TYPE_CHECKING:
    from fastinfer.model.model import Model


def as_data(name: str, values: Any) -> Expr:
    """A replaceable copy of any array-like. Integers and booleans stay so, to serve as indices."""
    if isinstance(values, Expr):
        raise InputTypeError("data must be numbers, not an expression; name one with m.derived.")
    if hasattr(values, "tocoo"):
        return SparseData.packed(name, values)
    plain = type(values).__name__ != "MaskedArray" and not isinstance(values, list | tuple)
    if plain and (array := np.asarray(values)).dtype.kind in "biuf":
        return expr.data(name, array)
    array = float_array("the values", values)
    whole = isinstance(values, list | tuple) and np.asarray(values).dtype.kind in "biu"
    return expr.data(name, np.asarray(values) if whole else array)


def replace_data(model: Model, values: dict[str, Any]) -> None:
    """Put new data, group labels and plates into `model`, a fresh copy."""
    values = dict(values)
    for name in [name for name in values if name in model.plates and name not in model.nodes]:
        model.plates[name] = Plate(name, values.pop(name))
    targets = {name: _replaceable(model, name) for name in values}
    new: dict[Expr, Expr] = {}
    positions = {}
    for name, old in targets.items():
        with blaming(f"with_data({name}=...)"):
            if hasattr(values[name], "tocoo") != getattr(model.nodes[name], "sparse", False):
                raise InputTypeError("sparse data must stay sparse, and dense data dense.")
            if old.plate is None:
                new[old] = as_data(old.name or name, values[name])
            else:
                plate = model.plates[old.plate.name]
                model.plates[plate.name], positions[old] = plate.encode(
                    "the index", values[name], extend=True
                )
    for old, found in positions.items():
        new[old] = model.plates[old.plate.name].index(str(old.name), found)
    _apply(model, new)


def on_plates(model: Model, plates: dict[str, Plate]) -> Model:
    """A copy of `model` with the same data, whose unknowns lie along these plates."""
    extended = copy.copy(model)
    extended.plates = dict(plates)
    _apply(extended, {})
    return extended


def _replaceable(model: Model, name: str) -> Expr:
    node = model.nodes.get(name)
    if isinstance(node, Data | Observation):
        return node.expression
    if isinstance(node, Unknown):
        raise ModelError(f"{name!r} is an unknown, not data; give it a value with m.condition.")
    names = [name for name, node in model.nodes.items() if isinstance(node, Data | Observation)]
    error = unknown_name("data", name, [*names, *model.plates])
    error.args = (f"{error} Only what m.data, m.index or m.observe named can be replaced.",)
    raise error


def fix_unknowns(model: Model, values: dict[str, Any]) -> None:
    """Turn unknowns of `model`, a fresh copy, into observations with these values."""
    new: dict[Expr, Expr] = {}
    for name, value in values.items():
        node = model.nodes.get(name)
        if isinstance(node, Data | Observation):
            raise ModelError(f"{name!r} is already known; replace it with m.with_data.")
        if not isinstance(node, Unknown):
            raise unknown_name("unknown", name, model.unknowns)
        with blaming(f'condition("{name}")'):
            array = float_array("the value", value)
            if not fits_within(array.shape, node.shape):
                raise ShapeError(
                    f"it has shape {node.shape}, but the value has shape {array.shape}."
                )
        leaf = new[node.variable] = expr.data(name, np.broadcast_to(array, node.shape))
        leaf.plates = node.variable.plates
        model.nodes[name] = Observation(name, node.variable, node.distribution, conditioned=True)
    _apply(model, new)


def _apply(model: Model, new: dict[Expr, Expr]) -> None:
    """Substitute throughout the model, and check each node that changed."""
    roots = list(
        dict.fromkeys(e for n in model.nodes.values() for e in (n.expression, *n.inputs()))
    )
    for leaf in leaves(roots):
        if leaf.plate is not None and leaf not in new and leaf.plate.name in model.plates:
            new[leaf] = _on_plate(leaf, model.plates[leaf.plate.name])
    for unknown in model.unknowns.values():
        with blaming(unknown.title):
            new[unknown.variable] = _resized(unknown, model.plates, new)
    new = {old: leaf for old, leaf in new.items() if leaf is not old}
    changed = dict(zip(roots, _substituted(roots, new), strict=True))
    vetted: set[Expr] = set()
    for name, old in model.nodes.items():
        if any(changed[e] is not e for e in (old.expression, *old.inputs())):
            node = model.nodes[name] = _without_stale_start(old.replaced(changed))
            with blaming(node.title):
                _recheck(model, node, vetted, values_are_new=node.expression is not old.expression)


def _substituted(roots: list[Expr], new: dict[Expr, Expr]) -> list[Expr]:
    try:
        return list(expr.substitute(roots, new))
    except ShapeError as error:
        raise ShapeError(
            f"with_data: {error} Data of another length must replace every array of that length, "
            "so each must come from m.data or m.index, and no shape may be written as a number."
        ) from None


def _recheck(model: Model, node: Node, vetted: set[Expr], *, values_are_new: bool) -> None:
    """Check a node, but let covariates outgrow the observed values, which prediction ignores."""
    model.unchecked -= {node.name}
    if isinstance(node, Observation) and not values_are_new:
        try:
            check_shapes(node)
        except ShapeError:
            model.unchecked |= {node.name}
        else:
            if _support_holds_data(node):
                model.unchecked |= {node.name}
        check_inputs(node, vetted)
    else:
        check(node, vetted)


def _support_holds_data(node: Observation) -> bool:
    support = node.distribution.support
    return bool(node.qualifiers or support.structure) or any(
        isinstance(bound, Expr) for bound in (support.lower, support.upper)
    )


def _without_stale_start(node: Node) -> Node:
    start = node.init if isinstance(node, Unknown) else None
    if isinstance(node, Unknown) and start is not None and not fits_within(start.shape, node.shape):
        return dataclasses.replace(node, init=None)
    return node


def _resized(unknown: Unknown, plates: dict[str, Plate], new: dict[Expr, Expr]) -> Expr:
    """The variable of an unknown, or a new one if its plates or its prior's shape have changed."""
    axes = tuple(plate and plates[plate.name] for plate in unknown.plates)
    shape = tuple(len(p) if p else size for p, size in zip(axes, unknown.shape, strict=True))
    inputs = unknown.inputs()
    if unknown.shaped_by_prior and any(part.shape for part in inputs):
        prior = unknown.distribution.replaced(
            dict(zip(inputs, _substituted(inputs, new), strict=True))
        )
        shape = prior.value_shape or shape
    if shape == unknown.shape and axes == unknown.plates:
        return unknown.variable
    return new_variable(unknown.name, shape, axes)


def _on_plate(index: Expr, plate: Plate) -> Expr:
    """An index that selects the same labels on `plate`."""
    old = index.plate
    if old is plate:
        return index
    positions = np.asarray(index.value, dtype=np.intp)
    if tuple(plate.labels[: len(old)]) != tuple(old.labels):
        used, places = np.unique(positions, return_inverse=True)
        table = np.array([plate.position(old.labels[position]) for position in used])
        positions = table[places].reshape(positions.shape)
    return plate.index(str(index.name), positions)


def rebound(quantity: Expr, model: Model, keep: Expr | None = None) -> Expr:
    """An expression from a relative of `model`, on this model's unknowns and data by name."""
    new = {}
    for leaf in leaves([quantity]):
        if leaf is keep:
            continue
        node = model.nodes.get(str(leaf.name))
        if isinstance(node, Unknown | Data | Observation):
            if leaf.varies or node.expression.op.name == "data":
                new[leaf] = node.expression
        elif leaf.varies:
            raise ModelError(f"The expression uses {leaf.name!r}, which is not in this model.")
        elif leaf.plate is not None and leaf.plate.name in model.plates:
            new[leaf] = _on_plate(leaf, model.plates[leaf.plate.name])
    new = {old: leaf for old, leaf in new.items() if leaf is not old}
    return expr.substitute([quantity], new)[0] if new else quantity
