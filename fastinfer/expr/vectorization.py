"""Turns a graph for one point into a graph for many, along an extra last axis."""

from collections.abc import Mapping, Sequence

from fastinfer.expr.node import Expr, walk
from fastinfer.expr.ops.shapes import repeat_last


def vectorize(outputs: Sequence[Expr], batched: Mapping[Expr, Expr]) -> list[Expr]:
    """Rebuild `outputs` with some nodes replaced by ones that have an extra last axis.

    Every result has that axis. It comes last so that vector lanes run across the batch.
    """
    new = dict(batched)
    size = next(iter(new.values())).shape[-1]
    for node in walk(outputs, lambda node: () if node in new or not node.varies else node.args):
        flags = [arg in new for arg in node.args]
        if node not in new and True in flags:
            new[node] = node.op.vectorize(node, [new.get(arg, arg) for arg in node.args], flags)
    return [new[output] if output in new else repeat_last(output, size) for output in outputs]
