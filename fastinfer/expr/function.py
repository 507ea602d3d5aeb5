"""Compiled functions of expressions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastinfer._kernels import engine, runner
from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction, PointFunction
from fastinfer.arguments import Array, require_memory
from fastinfer.errors import ShapeError
from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import Expr, Values, as_expr, variable
from fastinfer.expr.plan import Graph, Plan, PlanCache
from fastinfer.expr.reverse import gradient
from fastinfer.expr.vectorization import vectorize

_LANES = 32
_LARGEST_BATCH_WORKSPACE = 1 << 23  # Elements.
_WORTH_LANES_SECONDS = 2e-3  # About what it takes to derive and lower the program for them.
_TASK_SECONDS = 2e-3
_KEEPS_GIL_SECONDS = 2e-5
_INTERRUPTIBLE_FROM_SECONDS = 0.02
_UNSTOPPED = Control()


def with_gradient(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Graph:
    """The rule for `Function.derive` that gives the first output and its gradient."""
    return inputs, [outputs[0], *gradient(outputs[0], inputs[:1])]


def _across_points(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Graph:
    points = variable("points", (*inputs[0].shape, _LANES))
    return [points], vectorize(outputs, {inputs[0]: points})


def _taken(idle: list[engine.Machine]) -> engine.Machine | None:
    try:
        return idle.pop()
    except IndexError:
        return None


class Function:
    """Expressions, compiled as a function of some variables. Any thread may call it.

    Parameters
    ----------
    inputs : sequence of Expr
        The variables, in the order of a call's arguments.
    outputs : sequence of Expr
        What a call returns, as a tuple of arrays.
    cache : PlanCache, optional
        Where to look for, and leave, the compiled work.

    Examples
    --------
    >>> x = variable("x", (2,))
    >>> f = Function([x], [x @ x])
    >>> f.derive(with_gradient)([3.0, 4.0])
    (array(25.), array([6., 8.]))
    """

    def __init__(
        self, inputs: Sequence[Expr], outputs: Sequence[Any], cache: PlanCache | None = None
    ):
        self._start(*Plan.with_data(list(inputs), [as_expr(x) for x in outputs], cache))

    def _start(self, plan: Plan, known: dict[Expr, Values]) -> None:
        self._plan = plan
        self._known = known  # Data, and the work done on them, shared with derived functions.
        self._derived: dict[Hashable, Function] = {}
        self._idle: list[engine.Machine] = []

    def derive(self, rule: Callable[..., Graph], *static: Hashable) -> Function:
        """The function of the graph ``rule(inputs, outputs, *static)``, made once.

        The rule gets the simplified graph, in which data have no values. It must be a function
        that depends on nothing else, since its work is reused for other data.
        """
        if (key := (rule, *static)) not in self._derived:
            derived = object.__new__(Function)
            derived._start(self._plan.derive(rule, *static), self._known)
            self._derived[key] = derived
        return self._derived[key]

    @cached_property
    def cost(self) -> float:
        """Roughly how many seconds a call takes."""
        return self._plan.lowered.cost.seconds

    @cached_property
    def _is_brief(self) -> bool:
        """Whether a call needs neither Ctrl-C answered nor BLAS held to one thread."""
        return self.cost < _INTERRUPTIBLE_FROM_SECONDS and not self._plan.lowered.has_large_matrices

    def __call__(self, *arrays: Any) -> tuple[Array, ...]:
        machine = _taken(self._idle) or self._machine()
        if self._is_brief:
            results = machine.run(arrays, None if self.cost < _KEEPS_GIL_SECONDS else _UNSTOPPED)
        else:
            (results,) = runner.run(lambda _, stop: machine.run(arrays, stop), 1, seconds=self.cost)
        self._idle.append(machine)
        return results

    def map(self, points: Any, *, threads: int | None = None) -> tuple[Array, ...]:
        """Call a function of one vector on each row of `points`, and stack the results."""
        points = np.ascontiguousarray(points, dtype=np.float64)
        if [x.shape for x in self._plan.inputs] != [points.shape[1:]] or points.ndim != 2:
            raise ShapeError(f"Points of shape {points.shape} do not fit {self._plan.inputs}.")
        count, seconds = len(points), len(points) * self.cost
        ends = [0, *itertools.accumulate(output.size for output in self._plan.outputs)]
        require_memory(f"Evaluating {count:,} points", 8.0 * count * ends[-1])
        values = np.empty((count, ends[-1]))
        lanes = self._lanes if seconds > _WORTH_LANES_SECONDS and count >= _LANES // 2 else 1
        chunk = lanes * max(1, int(_TASK_SECONDS / lanes / max(self.cost, 1e-8)))
        idle = [self._machine_for(lanes)]

        def task(index: int, control: Control) -> None:
            machine = _taken(idle) or self._machine_for(lanes)
            rows = slice(index * chunk, (index + 1) * chunk)
            machine.map(points[rows], values[rows], control)
            idle.append(machine)

        runner.run(task, -(-count // chunk), seconds=seconds, threads=threads)
        return tuple(
            np.ascontiguousarray(values[:, start:stop]).reshape(count, *output.shape)
            for (start, stop), output in zip(
                itertools.pairwise(ends), self._plan.outputs, strict=True
            )
        )

    def point_function(self) -> PointFunction:
        """A handle for C loops on a scalar function of one vector, and its gradient."""
        complete = len(self._plan.outputs) == 2 and self._plan.outputs[1].ndim == 1
        return (self if complete else self.derive(with_gradient))._machine().point_function()

    def batch_function(self) -> BatchFunction:
        """A handle for C loops on a function of one vector, with its outputs end to end."""
        return self._machine_for(self._lanes).batch_function()

    @property
    def _lanes(self) -> int:
        """Vectors run across points, unless long rows fill them or matrices must be factored."""
        cost, workspace_size = self._plan.lowered.cost, self._plan.lowered.workspace_size
        pays = cost.shared_by_lanes > 0.25 * cost.seconds + cost.factorizing
        return _LANES if pays and workspace_size * _LANES <= _LARGEST_BATCH_WORKSPACE else 1

    def _machine_for(self, lanes: int) -> engine.Machine:
        return self._machine() if lanes == 1 else self.derive(_across_points)._machine(lanes)

    def _machine(self, lanes: int = 1) -> engine.Machine:
        return engine.Machine(self._plan.lowered.program, self._data, lanes)

    @cached_property
    def _data(self) -> list[Array]:
        nodes = self._plan.lowered.data
        data = [np.asarray(x, np.float64, order="C") for x in evaluate(nodes, self._known)]
        self._known.update(zip(nodes, data, strict=True))
        return data
