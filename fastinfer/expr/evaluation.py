"""The numpy meaning of a graph, and work that depends on data alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastinfer.errors import ShapeError, TraceError
from fastinfer.expr.node import Expr, Op, Shape, Values, data, walk
from fastinfer.expr.recipe import map_operands, remembered


def evaluate(roots: Iterable[Expr], known: Mapping[Expr, Any] | None = None) -> list[Values]:
    """Compute `roots` with numpy, given the values of the variables. Comparisons give booleans."""
    roots = list(roots)
    given = known or {}

    def sources(node: Expr) -> Sequence[Expr]:
        return () if node.value is not None or node in given else node.args

    order = walk(roots, sources)
    uses = Counter([*roots, *(arg for node in order for arg in sources(node))])
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if not (args := sources(node)):
                values[node] = _leaf_value(node, given)
                continue
            values[node] = node.op.compute(node, *[values[arg] for arg in args])
            for arg in args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]  # Long data leave no trail of temporaries.
    return [np.asarray(values[root]) for root in roots]


def _leaf_value(node: Expr, given: Mapping[Expr, Any]) -> Any:
    if node not in given:
        if node.value is None:
            raise TraceError(f"{node.describe()} has no value here.")
        return node.value
    value = np.asarray(given[node])
    if value.shape != node.shape:
        raise ShapeError(f"{node.describe()} has shape {node.shape}, not {value.shape}.")
    return value


class _Precomputed(Op):
    """A Python function of data. Its parameters are the function and the result's shape."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return tuple(params[1])

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return node.params[0](*values)


PRECOMPUTED = _Precomputed("precomputed")


def deferred(function: Callable[..., Values], shape: Shape, *args: Expr) -> Expr:
    """`precompute` for a result of known shape, which is computed only when it is needed."""
    return PRECOMPUTED(*args, params=(function, shape))


@remembered
def precompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Expr:
    """Apply any Python function to data, now and whenever `substitute` replaces them."""
    operands: list[Expr] = []

    def value_of(operand: Expr) -> Values:
        if operand.varies:
            name = getattr(function, "__name__", "This function")
            raise TraceError(f"{name} works on data alone, not on the {operand.describe()}.")
        operands.append(operand)
        return evaluate([operand])[0]

    args, kwargs = map_operands(value_of, (args, kwargs))
    value = data("precomputed", np.asarray(function(*args, **kwargs)), copy=False).value
    node = deferred(_already_computed, value.shape, *operands)
    node.value = value
    return node


def _already_computed(*_: Values) -> Values:
    raise TraceError("Precomputed values can change only through substitute().")
