"""A description of a graph that is equal for graphs that differ only in their data."""

from collections.abc import Hashable, Sequence

from fastinfer.expr.node import Expr, walk


def structure(outputs: Sequence[Expr], inputs: Sequence[Expr]) -> tuple[Hashable, list[Expr]]:
    """Return the description and, in the order in which it mentions them, the other leaves."""
    positions = {x: position for position, x in enumerate(inputs)}
    entries: list[Hashable] = [x.shape for x in inputs]
    leaves = []

    def sources(node: Expr) -> Sequence[Expr]:
        return () if node.value is not None or node in positions else node.args

    for node in walk(outputs, sources):
        if node in positions:
            continue
        if node.number is not None:
            entries.append(node.number.hex())
        elif node.value is not None or not node.args:
            entries.append(node.shape)
            leaves.append(node)
        else:
            entries.append((node.op, node.params, *[positions[arg] for arg in node.args]))
        positions[node] = len(entries) - 1
    return (len(inputs), tuple(entries), tuple([positions[output] for output in outputs])), leaves
