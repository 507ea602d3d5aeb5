"""Checks of a node against its data, made when it is declared and when the data are replaced."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.distributions.operands import (
    Shape,
    current_value,
    first_failure,
    fits_within,
    place_text,
)
from fastinfer.errors import FastinferError, InputError, ModelError, ShapeError
from fastinfer.expr import Expr
from fastinfer.expr.recipe import written_sources
from fastinfer.model.nodes import Factor, Node, Observation, Unknown, leaves
from fastinfer.model.unknowns import require_fit, settled_part

# An infinite number may be a bound or the log of a zero dose, but has no place in a design matrix.
_NEEDS_FINITE = {"product", "contract"}


@contextlib.contextmanager
def blaming(title: str) -> Iterator[None]:
    """Open the message of any error raised inside with the name of the term."""
    try:
        yield
    except FastinferError as error:
        error.args = (f"{title}: {error}",)
        raise


def check(node: Node, vetted: set[Expr]) -> None:
    """Check everything about a node that does not depend on an unknown.

    Expressions in `vetted` are skipped and the others join it, so that a model with many terms on
    one long recursion is checked in linear time.
    """
    if isinstance(node, Observation):
        check_shapes(node)
        _check_qualifiers(node)
    check_inputs(node, vetted)
    if isinstance(node, Observation):
        _check_values(node)
    elif isinstance(node, Unknown):
        require_fit(node.distribution, node.shape)


def check_inputs(node: Node, vetted: set[Expr]) -> None:
    """Check a node's covariates and the parameters of its distribution."""
    if isinstance(node, Unknown | Observation):
        _check_covariates(node.distribution.expressions(), vetted)
        node.distribution.validate()
    elif isinstance(node, Factor):
        _check_covariates([node.expression], vetted)


def check_shapes(node: Observation) -> None:
    """Refuse a distribution, mask or weights that do not match the observed values."""
    distribution, shape = node.distribution, node.shape
    own, event = distribution.value_shape, distribution.event_shape
    ends_well = shape[len(shape) - len(event) :] == event
    if not (
        fits_within(own, shape) and ends_well and len(shape) >= distribution.support.event_ndim
    ):
        raise ShapeError(
            f"the distribution has shape {own} but the values have shape {shape}. "
            + _mend_for_shapes(own, shape)
        )
    if 0 in shape:
        raise ShapeError("there are no values. Leave the term out.")
    for argument, value in node.qualifiers.items():
        if not fits_within(value.shape, node.row_shape):
            raise ShapeError(
                f"{argument} has shape {value.shape} but must have shape {node.row_shape}. In "
                f"with_data its name is {getattr(value, 'name', None) or argument!r}."
            )


def _mend_for_shapes(own: Shape, observed: Shape) -> str:
    try:
        together = np.broadcast_shapes(own, observed)
    except ValueError:
        together = observed
    if together == observed:
        return "Give each value one distribution; with_data must replace all the data of a row."
    has_spare_axis = max(own, observed, key=len)[-1] == 1
    mend = "drop the extra axis with [:, 0]" if has_spare_axis else "give them one shape"
    return f"They would broadcast to {together}; {mend}."


def _check_covariates(roots: list[Expr], vetted: set[Expr]) -> None:
    """Refuse NaN in the data that meet an unknown, after any cleaning that the model does."""
    met = {root: False for root in roots if not root.varies}

    def sources(node: Expr) -> Sequence[Expr]:
        return node.args if node.varies and node not in vetted else ()

    nodes = expr.walk(roots, sources)
    for node in nodes:
        for arg in sources(node):
            if not arg.varies:
                met[arg] = met.get(arg, False) or node.op.name in _NEEDS_FINITE
    for covariate, must_be_finite in met.items():
        if covariate.number is not None and math.isfinite(covariate.number):
            continue
        values = current_value(covariate)
        if not _first_bad_number(values, must_be_finite):
            continue
        values = _where_taken(values, covariate, expr.walk(roots))
        if problem := _first_bad_number(values, must_be_finite):
            problem = next(filter(None, map(_bad_sparse_entry, expr.walk(roots))), problem)
            raise InputError(
                f"{_source(covariate)} holds {problem}. Drop that row from all the data, or fill "
                "it in."
            )
    vetted.update(nodes)


def _where_taken(values: NDArray[Any], covariate: Expr, nodes: list[Expr]) -> NDArray[Any]:
    """A covariate with 0 in the rows for which some `np.where` on data takes its other branch."""
    for node in nodes:
        if node.op.name != "where" or node.args[0].varies:
            continue
        chosen = current_value(node.args[0]) != 0
        for branch, taken in zip(node.args[1:], (chosen, ~chosen), strict=True):
            if taken.shape == values.shape[: taken.ndim] and covariate in set(expr.walk([branch])):
                values = np.where(
                    taken.reshape(taken.shape + (1,) * (values.ndim - taken.ndim)), values, 0
                )
    return values


def _first_bad_number(values: NDArray[Any], must_be_finite: bool) -> str:
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or np.isfinite(values.sum()):
            return ""
    passes = np.isfinite(values) if must_be_finite else ~np.isnan(values)
    return "" if passes.all() else first_failure(passes, values)


def _bad_sparse_entry(node: Expr) -> str:
    """If `node` is a product with a sparse matrix, the first entry of that which is not finite."""
    if node.op.name != "segment_sum" or (terms := node.args[0]).op.name != "multiply":
        return ""
    entries, gathered = terms.args
    if entries.varies or gathered.op.name != "take" or gathered.args[1].varies:
        return ""
    values, rows, columns = expr.evaluate([entries, node.args[1], gathered.args[1]])
    if values.size != rows.size or (finite := np.isfinite(values.ravel())).all():
        return ""
    row, column = min(zip(rows[~finite], columns[~finite], strict=True))
    return "NaN or infinity" + place_text((int(row), int(column)))


def _source(covariate: Expr) -> str:
    names = [repr(leaf.name) for leaf in leaves([covariate])]
    if not names:
        return "a covariate"
    return f"{'a covariate made from ' if covariate.args else ''}the data {', '.join(names)}"


def _check_qualifiers(node: Observation) -> None:
    if node.censored and not node.distribution.has_cdf:
        raise ModelError(f"{node.distribution.family} has no distribution function to censor with.")
    given = {name: current_value(value) for name, value in node.qualifiers.items()}
    for argument, values in given.items():
        if argument == "weights":
            passes, allowed = (values >= 0) & (values < np.inf), "finite numbers >= 0"
        else:
            passes, allowed = (values == 0) | (values == 1), "True or False in each row"
        if not passes.all():
            raise InputError(
                f"{argument} takes {allowed}, but got {first_failure(passes, values)}."
            )
    both = np.logical_and(given.get("right_censored", False), given.get("left_censored", False))
    if both.any():
        place = tuple(np.argwhere(np.atleast_1d(both))[0].tolist())
        raise InputError(
            f"the value{place_text(place)} is censored on both sides. For an interval, use "
            "m.factor with the distribution's cdf."
        )


def censored_rows(node: Observation) -> NDArray[np.bool_]:
    """Which rows are censored on either side."""
    rows = np.zeros((), dtype=bool)
    for mask in (node.right_censored, node.left_censored):
        rows = rows if mask is None else rows | (current_value(mask) != 0)
    return rows


def _check_values(node: Observation) -> None:
    distribution = node.distribution
    with np.errstate(all="ignore"):
        values = current_value(node.values)
    if problem := _first_bad_number(values, must_be_finite=True):
        raise InputError(f"the values hold {problem}. Drop that row from all the data.")
    inside = distribution.contains(values)
    if isinstance(inside, Expr):
        support = settled_part(distribution.support)
        inside = support.contains(values) if inside.varies else current_value(inside)
    inside = inside | censored_rows(node)
    if not np.all(inside):
        raise InputError(
            f"{distribution.family} takes {distribution.describe_support()}, but got "
            f"{first_failure(inside, values)}. Correct the value, or choose a distribution that "
            "allows it."
        )
    if node.censored:
        _check_censored_values(node, values)


def _check_censored_values(node: Observation, values: NDArray[Any]) -> None:
    support = settled_part(node.distribution.support)
    for mask, has_room in (
        (node.right_censored, values < support.upper),
        (node.left_censored, values > support.lower),
    ):
        if mask is not None and not np.all(possible := has_room | (current_value(mask) == 0)):
            raise InputError(
                f"the value {first_failure(possible, values)} is censored, but "
                f"{node.distribution.family} has no values beyond it."
            )


def check_ownership(node: Node, nodes: dict[str, Node], owned: set[Expr]) -> None:
    """Refuse unknowns that belong to another model. `owned` grows by what has passed."""
    parts = expr.walk(node.inputs(), lambda part: () if part in owned else written_sources(part))
    for leaf in parts:
        if (
            leaf.varies
            and leaf.name
            and getattr(nodes.get(leaf.name), "expression", None) is not leaf
        ):
            raise ModelError(
                f"the unknown {leaf.name!r} belongs to another model. After with_data or "
                f"condition, take this model's own with m[{leaf.name!r}]."
            )
    owned.update(parts)
