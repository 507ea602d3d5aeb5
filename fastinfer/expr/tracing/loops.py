"""`scan`: traces one step of a long recursion."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastinfer.arguments import whole_number
from fastinfer.errors import InputError, ShapeError
from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import DATA, Expr, as_expr, variable, walk
from fastinfer.expr.ops.shapes import broadcast, zeros
from fastinfer.expr.recipe import remembered, substitute, written_sources
from fastinfer.expr.recurrence import at_all_times, before_steps, final, histories, recurrence


class _Trace(NamedTuple):
    """A step: `outputs`, the new carries and then the `y`, in terms of the other nodes."""

    carries: list[Expr]
    rows: list[Expr]
    fixed: list[Expr]
    outputs: list[Expr]
    length: int | None
    backwards: bool


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run a recursion over the rows of `xs`, at a cost of tracing that does not grow with them.

    Parameters
    ----------
    step : callable
        ``step(carry, x)`` returns ``(carry, y)``. It is called on expressions, and may use any
        unknown or data of the model. Each of `carry`, `x` and `y` may be a tuple, and `y` None.
    init
        The first carry.
    xs
        An array, or a tuple of arrays of one length; None to give `length` instead.
    length : int, optional
        The number of steps where there is no `xs`.
    reverse : bool
        Whether to start from the last row. The `y` stay in the order of the rows.

    Returns
    -------
    carry, ys
        The last carry and the stacked `y`: expressions, or arrays if no expression went in.

    Examples
    --------
    >>> scan(lambda level, x: (0.5 * level + x, level), 0.0, [4.0, 2.0, 1.0])
    (array(3.), array([0., 4., 4.]))
    """
    starts, sequences = ([as_expr(leaf) for leaf in _leaves(tree)] for tree in (init, xs))
    if length is not None:
        length = whole_number("length", length, 0)
    _step_count(sequences, length)
    rows = [variable("scan's x", sequence.shape[1:]) for sequence in sequences]
    carries, new_carry, y = _settled_step(step, init, starts, _like(xs, iter(rows)))
    outputs = [as_expr(leaf) for leaf in _leaves((new_carry, y))]

    captured = _captured(outputs, carries + rows)
    trace = _Trace(carries, rows, captured, outputs, length, reverse)
    args = (*starts, *sequences, *captured)
    results: list[Any] = [_result(trace, k, *args) for k in range(len(outputs))]
    given = [*_leaves((init, xs))]
    if not any(isinstance(leaf, Expr) for leaf in given) and not _depend_on_model(args):
        results = evaluate(results)
    last_carry, ys = _like((new_carry, y), iter(results))
    return last_carry, ys


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple):
        for part in tree:
            yield from _leaves(part)
    elif tree is not None:
        yield tree


def _like(tree: Any, leaves: Iterator[Any]) -> Any:
    """The nested tuples of `tree` around other leaves."""
    if isinstance(tree, tuple):
        parts = [_like(part, leaves) for part in tree]
        return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)
    return None if tree is None else next(leaves)


def _step_count(sequences: Sequence[Expr], length: int | None) -> int:
    lengths = {sequence.shape[:1] for sequence in sequences}
    lengths |= set() if length is None else {(length,)}
    if len(lengths) != 1 or () in lengths:
        shapes = [sequence.shape for sequence in sequences]
        raise ShapeError(f"scan needs xs of one length, or length=; got {shapes} and {length}.")
    return lengths.pop()[0]


def _settled_step(
    step: Callable[..., Any], init: Any, starts: list[Expr], x: Any
) -> tuple[list[Expr], Any, Any]:
    """Call the step; and once more if a scalar start, such as 0, turns out to carry an array."""
    shapes = [start.shape for start in starts]
    for _ in range(len(starts) + 1):
        carries = [variable("scan's carry", shape) for shape in shapes]
        returned = step(_like(init, iter(carries)), x)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise InputError(f"scan: the step must return (carry, y), not {returned!r}.")
        new = [as_expr(leaf).shape for leaf in _leaves(returned[0])]
        if len(new) != len(shapes) or any(
            a and b and a != b for a, b in zip(shapes, new, strict=True)
        ):
            break
        if shapes == (shapes := [a or b for a, b in zip(shapes, new, strict=True)]):
            return carries, *returned
    raise ShapeError(f"scan: the step takes a carry of shapes {shapes} but returns {new}.")


def _captured(outputs: list[Expr], own: list[Expr]) -> list[Expr]:
    """What the step reads from outside."""
    inside = set(own)
    for node in walk(outputs, written_sources):
        if not inside.isdisjoint(written_sources(node)):
            inside.add(node)
    nodes = walk(outputs, lambda node: written_sources(node) if node in inside else ())
    return [node for node in nodes if node not in inside and node.number is None]


def _depend_on_model(nodes: Sequence[Expr]) -> bool:
    return any(node.varies or node.op is DATA for node in walk(nodes, written_sources))


@remembered
def _result(trace: _Trace, number: int, *args: Expr) -> Expr:
    """One of a scan's results, on arguments whose shapes may differ from those traced."""
    count, row_count = len(trace.carries), len(trace.rows)
    starts, sequences, values = (
        args[:count],
        args[count : count + row_count],
        args[count + row_count :],
    )
    length = _step_count(sequences, trace.length)
    shapes = [
        start.shape or carry.shape for start, carry in zip(starts, trace.carries, strict=True)
    ]
    carries = [variable("scan's carry", shape) for shape in shapes]
    by_time = {variable("scan's x", sequence.shape[1:]): sequence for sequence in sequences}
    # Data stay themselves inside the step, so that indices and masks are checked and precomputed.
    stand_ins = [variable("value", value.shape) if value.varies else value for value in values]
    fixed = {x: value for x, value in zip(stand_ins, values, strict=True) if x is not value}
    old, new = trace.carries + trace.rows + trace.fixed, [*carries, *by_time, *stand_ins]
    outputs = substitute(trace.outputs, dict(zip(old, new, strict=True)))

    updates = [
        broadcast(update, carry.shape) for update, carry in zip(outputs, carries, strict=False)
    ]
    first = {
        carry: broadcast(start, carry.shape) for carry, start in zip(carries, starts, strict=True)
    }
    loop = recurrence(first, updates, by_time, fixed, length, trace.backwards) if count else None
    past = [] if loop is None else histories(loop)
    if number < count:
        return final(past[number], trace.backwards)
    for carry, update, history in zip(carries, updates, past, strict=True):
        by_time[carry] = before_steps(history, trace.backwards)
        if update.varies and update.args:
            by_time[update] = before_steps(history, not trace.backwards)
    by_time[variable("time")] = zeros((length,))
    return at_all_times([outputs[number]], by_time, fixed)[0]
