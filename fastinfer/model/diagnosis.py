"""Saying which term makes a log density or its gradient not finite."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.distributions.operands import first_failure, place_text
from fastinfer.model.nodes import leaves
from fastinfer.model.terms import Term

if TYPE_CHECKING:
    from fastinfer.model.density import Density

_MOST_NAMED = 5


def explain(density: Density, point: Array) -> str:
    """The faults at `point`, as sentences."""
    with np.errstate(all="ignore"):
        faults = list(_faults(density, point))
    if not faults:
        return "Every term and its gradient is finite there."
    more = f" And {len(faults) - _MOST_NAMED} more." * (len(faults) > _MOST_NAMED)
    return " ".join(faults[:_MOST_NAMED]) + more


def _faults(density: Density, point: Array) -> Iterator[str]:
    if not (finite := np.isfinite(point)).all():
        place = int(np.argmin(finite))
        yield f"The coordinate of {density.names[place]} is {point[place]}."
        return
    terms = density.terms.values()
    faults = [fault for term in terms if (fault := _value_fault(term, density, point))]
    yield from faults or filter(None, (_slope_fault(term, density, point) for term in terms))


def _value_fault(term: Term, density: Density, point: Array) -> str:
    rows, *tests = map(np.asarray, expr.evaluate(term.expressions(), {density.x: point}))
    for (why, _), test in zip(term.guards, tests, strict=True):
        if not test.all():
            place = np.unravel_index(np.argmin(test), test.shape)
            where = place_text(tuple(map(int, place)))
            return f"{term.node.title}: {why}, which fails{where}{_given(term, density, point)}."
    if (finite := np.isfinite(rows)).all():
        return ""
    failure = first_failure(finite, rows)
    return f"{term.node.title}: the log density is {failure}{_given(term, density, point)}."


def _slope_fault(term: Term, density: Density, point: Array) -> str:
    if not term.rows.varies:
        return ""
    (slope,) = expr.evaluate(expr.gradient(np.sum(term.rows), [density.x]), {density.x: point})
    if (finite := np.isfinite(slope)).all():
        return ""
    name = density.names[int(np.argmin(finite))]
    return f"{term.node.title}: the slope in {name} is not finite{_given(term, density, point)}."


def _given(term: Term, density: Density, point: Array) -> str:
    """The values of the unknowns that the term uses."""
    used = leaves([term.node.expression, *term.node.inputs()])
    names = [str(leaf.name) for leaf in used if leaf.varies][:_MOST_NAMED]
    values = expr.evaluate([density.natural[name] for name in names], {density.x: point})
    texts = (np.array2string(np.ravel(v), precision=4, threshold=4, edgeitems=2) for v in values)
    listed = ", ".join(
        f"{name} = {text if density.natural[name].shape else text[1:-1]}"
        for name, text in zip(names, texts, strict=True)
    )
    return f" (with {listed})" if listed else ""
