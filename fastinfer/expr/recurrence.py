"""The loop primitive behind `scan`, whose derivative is another such loop.

A recurrence gives the whole history of its carries and nothing else. Whatever in a step does not
depend on a carry is computed before the loop, for all steps at once, and so are a scan's outputs
after it. That leaves the loop itself a few instructions long.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import Expr, Op, Shape, Values, variable, walk
from fastinfer.expr.ops.shapes import (
    all_batched,
    along,
    batch_size,
    move_axis,
    reshape,
    select,
    zeros,
)
from fastinfer.expr.recipe import replace
from fastinfer.expr.reverse import SeveralResults, dependents, pull_back
from fastinfer.expr.simplification import simplify
from fastinfer.expr.structure import structure
from fastinfer.expr.vectorization import vectorize


class Step:
    """A closed graph from the carries, a row of each sequence and fixed values to new carries."""

    def __init__(
        self, carries: list[Expr], rows: list[Expr], fixed: list[Expr], updates: list[Expr]
    ):
        self.carries, self.rows, self.fixed, self.updates = carries, rows, fixed, updates
        self.inputs = carries + rows + fixed
        self._key = (len(carries), len(rows), structure(updates, self.inputs)[0])

    def split(self, args: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Divide a loop's arguments into starts, sequences and fixed values."""
        first, second = len(self.carries), len(self.carries) + len(self.rows)
        return list(args[:first]), list(args[first:second]), list(args[second:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class _Recurrence(SeveralResults):
    """The loop. Its parameters are the step, the number of steps and whether it runs backwards."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return ()

    def compute(self, node: Expr, /, *values: Values) -> Any:
        step, length, backwards = node.params
        carries, sequences, fixed = step.split(values)
        history = [carries]
        for time in reversed(range(length)) if backwards else range(length):
            inputs = [*history[-1], *[sequence[time] for sequence in sequences], *fixed]
            history.append(evaluate(step.updates, dict(zip(step.inputs, inputs, strict=True))))
        in_time_order = history[::-1] if backwards else history
        return [np.array(carry, dtype=np.float64) for carry in zip(*in_time_order, strict=True)]

    def masks(self, node: Expr, /) -> bool:
        return any(part.op.masks(part) for part in walk(node.params[0].updates))

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        step: Step = node.params[0]
        count, size = len(step.carries), batch_size(args, batched)
        flags = [True] * count + list(batched[count:])
        wide = {
            x: variable("step", (*x.shape, size))
            for x, flag in zip(step.inputs, flags, strict=True)
            if flag
        }
        carries, rows, fixed = step.split([wide.get(x, x) for x in step.inputs])
        _, sequences, values = step.split(args)
        return recurrence(
            dict(zip(carries, all_batched(args, batched)[:count], strict=True)),
            vectorize(step.updates, wide),
            dict(zip(rows, sequences, strict=True)),
            dict(zip(fixed, values, strict=True)),
            *node.params[1:],
        )

    def pull_back_all(
        self, node: Expr, cotangents: dict[int, Expr], wanted: Sequence[int], masked: bool, /
    ) -> list[Expr]:
        step, _, backwards = node.params
        _, sequences, values = step.split(node.args)
        before = [before_steps(history, backwards) for history in histories(node)]
        by_time = dict(zip(step.carries + step.rows, before + sequences, strict=True))
        fixed = dict(zip(step.fixed, values, strict=True))
        adjoints = histories(_adjoint_loop(node, cotangents, by_time, fixed, masked))

        wide = {x: variable("step", (*x.shape, len(rows))) for x, rows in by_time.items()}
        seeds = [move_axis(before_steps(adjoint, not backwards), 0, -1) for adjoint in adjoints]
        others = [wide.get(x, x) for x in step.inputs[len(step.carries) :]]
        found = pull_back(vectorize(step.updates, wide), seeds, others, masked=masked)
        actual = fixed | {wide[x]: move_axis(rows, 0, -1) for x, rows in by_time.items()}
        of_starts = [final(adjoint, not backwards) for adjoint in adjoints]
        _, of_sequences, of_values = step.split(of_starts + replace(found, actual))
        of_all = of_starts + [move_axis(rows, -1, 0) for rows in of_sequences] + of_values
        return [of_all[position] for position in wanted]


def _adjoint_loop(
    node: Expr,
    cotangents: dict[int, Expr],
    by_time: dict[Expr, Expr],
    fixed: dict[Expr, Expr],
    masked: bool,
) -> Expr:
    """The loop, in the other direction, that carries the cotangents of the carries."""
    step, length, backwards = node.params
    adjoints = [variable("adjoint", carry.shape) for carry in step.carries]
    updates = pull_back(step.updates, adjoints, step.carries, masked=masked)
    starts = [zeros(carry.shape) for carry in step.carries]
    sequences = dict(by_time)
    for number, cotangent in cotangents.items():
        row = variable("cotangent", step.carries[number].shape)
        sequences[row] = before_steps(cotangent, backwards)
        starts[number] = final(cotangent, backwards)
        updates[number] = updates[number] + row
    carries = dict(zip(adjoints, starts, strict=True))
    return recurrence(carries, updates, sequences, fixed, length, not backwards)


class _History(Op):
    """One carry of a recurrence at every time, from before the first row to after the last."""

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        step, length, _ = args[0].params
        return (length + 1, *step.carries[params[0]].shape)

    def compute(self, node: Expr, /, *values: Values) -> Any:
        return values[0][node.params[0]]


RECURRENCE, HISTORY = _Recurrence("recurrence"), _History("history")


def histories(loop: Expr) -> list[Expr]:
    """The history of each carry."""
    return [HISTORY(loop, params=(number,)) for number in range(len(loop.params[0].carries))]


def before_steps(history: Expr, backwards: bool) -> Expr:
    """The carry that each step receives; in the other direction, the one that it gives."""
    times = range(1, len(history)) if backwards else range(len(history) - 1)
    return select(history, along(history.shape, 0, times))


def final(history: Expr, backwards: bool) -> Expr:
    """The carry after the last step."""
    time = 0 if backwards else len(history) - 1
    last = select(history, along(history.shape, 0, range(time, time + 1)))
    return reshape(last, history.shape[1:])


def at_all_times(
    outputs: Sequence[Expr], sequences: Mapping[Expr, Expr], fixed: Mapping[Expr, Expr]
) -> list[Expr]:
    """Evaluate part of a step for every row of the sequences at once, with time first."""
    wide = {row: variable("step", (*row.shape, len(rows))) for row, rows in sequences.items()}
    actual = {wide[row]: move_axis(rows, 0, -1) for row, rows in sequences.items()}
    results = replace(vectorize(outputs, wide), {**fixed, **actual})
    return [move_axis(result, -1, 0) for result in results]


def border(outputs: Sequence[Expr], inside: set[Expr]) -> list[Expr]:
    """The nodes outside a region that its members or the outputs read, bar scalar constants."""
    nodes = walk(outputs, lambda node: node.args if node in inside else ())
    return [node for node in nodes if node not in inside and node.number is None]


def recurrence(
    starts: Mapping[Expr, Expr],
    updates: Sequence[Expr],
    sequences: Mapping[Expr, Expr],
    fixed: Mapping[Expr, Expr],
    length: int,
    backwards: bool,
) -> Expr:
    """Make a loop. The mappings give each variable of `updates` its values."""
    carries = list(starts)
    updates = simplify(updates)
    outside = border(updates, dependents(updates, carries)[1])
    _, by_time = dependents(outside, list(sequences))
    changing = [node for node in outside if node in by_time]
    steady = [node for node in outside if node not in by_time]

    stand_ins = {node: variable("step", node.shape) for node in changing + steady}
    rows, values = ([stand_ins[node] for node in nodes] for nodes in (changing, steady))
    step = Step(carries, rows, values, replace(updates, stand_ins))
    hoisted = at_all_times(changing, sequences, fixed) if changing else []
    args = [*starts.values(), *hoisted, *replace(steady, fixed)]
    return RECURRENCE(*args, params=(step, length, backwards))
