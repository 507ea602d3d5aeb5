"""Replacing parts of a graph, with data of another length too.

Primitives hold plain integer shapes. So that lengths can still change, an expression that was
built from several primitives remembers the call that made it, and `substitute` makes it again.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastinfer.errors import ShapeError
from fastinfer.expr.node import OPS, Expr, as_expr, walk


class Recipe(NamedTuple):
    """A call that made an expression. `function` is wrapped by `remembered`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: tuple[Expr, ...]

    def remake(self, new: Mapping[Expr, Expr]) -> Expr:
        args, kwargs = map_operands(new.__getitem__, (self.args, self.kwargs))
        result: Expr = self.function(*args, **kwargs)
        return result


def map_operands(
    change: Callable[[Expr], Any], tree: Any, convert: Callable[[Any], Expr] = as_expr
) -> Any:
    """Copy nested arguments, applying `change` to each expression; arrays count as constants."""
    kind = type(tree)
    if kind is Expr:
        return change(tree)
    if kind is tuple or kind is list:
        return kind([map_operands(change, part, convert) for part in tree])
    if kind is dict:
        return {key: map_operands(change, part, convert) for key, part in tree.items()}
    if hasattr(kind, "__array__") and np.ndim(tree):
        return change(convert(tree))
    return tree


def remembered(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """Mark a module-level function whose graph depends on its operands' shapes or data."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Expr:
        operands: list[Expr] = []

        def note(operand: Expr) -> Expr:
            operands.append(operand)
            return operand

        args, kwargs = map_operands(note, (args, kwargs))
        result = _unshared(function(*args, **kwargs))
        result.recipe = Recipe(wrapper, args, kwargs, tuple(operands))
        return result

    return wrapper


def _unshared(node: Expr) -> Expr:
    """An equal node that nothing else refers to, since a function may return an operand."""
    if not node.args:
        return Expr(OPS["positive"], (node,), (), node.shape)
    copy = Expr(node.op, node.args, node.params, node.shape)
    copy.value, copy.plates = node.value, node.plates
    return copy


def written_sources(node: Expr) -> Sequence[Expr]:
    """The expressions from which the user made this one."""
    return node.recipe.operands if node.recipe else node.args


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """Rebuild `roots` with some nodes replaced, inferring shapes and checking indices again.

    Examples
    --------
    >>> from fastinfer.expr import data, evaluate
    >>> y = data("y", [1.0, 2.0])
    >>> evaluate(substitute([y[1:].mean()], {y: data("y", [0.0, 3.0, 5.0])}))
    [array(4.)]
    """
    roots = list(roots)
    new = dict(replacements)
    for node in walk(roots, lambda node: () if node in new else written_sources(node)):
        if node in new:
            continue
        if all(new[source] is source for source in written_sources(node)):
            new[node] = node
        elif node.recipe:
            new[node] = node.recipe.remake(new)
        else:
            new[node] = node.op(*[new[arg] for arg in node.args], params=node.params)
    for old in new:
        if old.counted or getattr(old.shape, "counted", False):
            _require_same_length(old, new[old])
    return [new[root] for root in roots]


def _require_same_length(old: Expr, new: Expr) -> None:
    if old.shape[:1] != new.shape[:1]:
        raise ShapeError(
            f"len(), .size, .shape[0] or a Python loop fixed the length of the {old.describe()} at "
            f"{len(old)}, so it cannot take the shape {new.shape}. Use np.mean, fi.scan or "
            "np.ones_like(y).sum(), which follow the length, or build the model again."
        )
    new.counted = True


def replace(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """`substitute` for the engine's own passes: on primitives, with shapes that do not change."""
    new = dict(replacements)
    for node in walk(roots, lambda node: () if node in new else node.args):
        if node not in new:
            new[node] = with_args(node, tuple([new[arg] for arg in node.args]))
    return [new[root] for root in roots]


def with_args(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """The node on arguments of the same shapes; itself if they are its own."""
    for old, new in zip(node.args, args, strict=True):
        if old is not new:
            return Expr(node.op, args, node.params, node.shape)
    return node
