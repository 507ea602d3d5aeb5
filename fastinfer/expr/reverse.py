"""Reverse-mode differentiation, from graph to graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fastinfer.errors import ShapeError
from fastinfer.expr.guards import Guards, find_guards
from fastinfer.expr.node import Expr, Op, constant, walk
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.factorizations import OnMatrices
from fastinfer.expr.ops.products import CONTRACT, PRODUCT
from fastinfer.expr.ops.shapes import SUM, add_all, reduce, reshape, sum_to, zeros
from fastinfer.expr.recipe import with_args


class SeveralResults(Op):
    """An operation whose results are read by nodes with the result's number as their parameter."""

    def pull_back_all(
        self, node: Expr, cotangents: dict[int, Expr], wanted: Sequence[int], masked: bool, /
    ) -> list[Expr]:
        """The cotangents of the `wanted` arguments, from those of some results."""
        raise NotImplementedError(self.name)


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    """The derivatives of a scalar with respect to each input.

    Examples
    --------
    >>> from fastinfer.expr import evaluate, variable
    >>> x = variable("x", (2,))
    >>> evaluate(gradient(x[0] * x[1] ** 2, [x]), {x: [3.0, 2.0]})
    [array([ 4., 12.])]
    """
    if output.shape:
        raise ShapeError(f"A gradient needs a scalar, but the {output!r} is not one.")
    return pull_back([output], [constant(1.0)], inputs)


def pull_back(
    outputs: Sequence[Expr],
    cotangents: Sequence[Expr],
    inputs: Sequence[Expr],
    *,
    masked: bool = False,
) -> list[Expr]:
    """The vector-Jacobian product: the cotangent of each input, given those of the outputs.

    With `masked`, the outputs may be NaN where their cotangents are zero.
    """
    order, active = dependents(outputs, inputs)
    received: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        received[output].append(cotangent)
    of_results: defaultdict[Expr, defaultdict[int, list[Expr]]] = defaultdict(
        lambda: defaultdict(list)
    )
    guards = find_guards(outputs, masked=masked)

    for node in reversed(order):
        wanted = [position for position, arg in enumerate(node.args) if arg in active]
        if node in of_results and isinstance(node.op, SeveralResults):
            totals = {number: add_all(parts) for number, parts in of_results[node].items()}
            parts = node.op.pull_back_all(node, totals, wanted, node in guards.discarded)
            for position, part in zip(wanted, parts, strict=True):
                received[node.args[position]].append(part)
        elif node in received and isinstance(node.args[0].op, SeveralResults):
            of_results[node.args[0]][node.params[0]] += received[node]
        elif node in received:
            total = add_all(received[node])
            for arg, part in _pass_on(node, total, wanted, guards):
                received[arg].append(part)
    return [add_all(received[x]) if x in received else zeros(x.shape) for x in inputs]


def dependents(outputs: Sequence[Expr], inputs: Sequence[Expr]) -> tuple[list[Expr], set[Expr]]:
    """The nodes between the inputs and the outputs: in order, and as a set with the inputs."""
    active = set(inputs)
    order = []
    for node in walk(outputs, lambda node: node.args if node.varies else ()):
        if not active.isdisjoint(node.args):
            active.add(node)
            order.append(node)
    return order, active


def _pass_on(
    node: Expr, cotangent: Expr, wanted: Sequence[int], guards: Guards
) -> Iterator[tuple[Expr, Expr]]:
    op = node.op
    for position in wanted:
        arg = node.args[position]
        if not isinstance(op, ew.Elementwise):
            if (part := _through_arrays(node, cotangent, position, guards)) is not None:
                yield arg, part
        elif (partial := op.partial(node, position)) is not None:
            yield arg, sum_to(op.chain(partial, cotangent, guarded=guards.cover(node)), arg.shape)


def _through_arrays(node: Expr, cotangent: Expr, position: int, guards: Guards) -> Expr | None:
    """The rule of an operation that mixes elements, kept from spreading a hidden NaN."""
    if node.op is PRODUCT or node.op is CONTRACT:
        args = list(node.args)
        args[1 - position] = guards.cleaned(node, args[1 - position])
        return node.op.pull_back(with_args(node, tuple(args)), cotangent, position)
    part = node.op.pull_back(node, cotangent, position)
    if part is None or node not in guards.masked or not isinstance(node.op, OnMatrices):
        return part
    stack = part.shape[:-2]
    used = reduce(SUM, cotangent != 0, range(len(stack), cotangent.ndim))
    return ew.where(reshape(used, (*stack, 1, 1)), part, 0.0)
