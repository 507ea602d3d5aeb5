"""Compiled functions of expressions."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from fastinfer._kernels.functions import BatchFunction, PointFunction
from fastinfer.arguments import Array
from fastinfer.errors import TraceError
from fastinfer.expr.evaluation import evaluate
from fastinfer.expr.node import DATA, VARIABLE, Expr, Values, as_expr, variable
from fastinfer.expr.ops.shapes import concatenate, reshape
from fastinfer.expr.recipe import replace
from fastinfer.expr.reverse import gradient
from fastinfer.expr.simplification import simplify
from fastinfer.expr.structure import structure
from fastinfer.expr.vectorization import vectorize

Graph: TypeAlias = tuple[Sequence[Expr], Sequence[Expr]]

_MOST_PLANS = 64


class PlanCache:
    """Shares compiled work between graphs that differ only in the values of their data."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        plan = self._plans.pop(key, None) or make()
        self._plans[key] = plan
        for stale in list(self._plans)[:-_MOST_PLANS]:
            self._plans.pop(stale, None)
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, ()


class _Plan:
    def __init__(self, inputs, outputs, statistics):
        self.inputs = list(inputs)
        self.outputs = simplify(outputs, statistics=statistics)
        self.derived = PlanCache()


def with_gradient(inputs, outputs):
    """The first output and its gradient in the first input."""
    return inputs, [outputs[0], *gradient(outputs[0], inputs[:1])]


def _across_points(inputs, outputs, lanes):
    points = variable("points", (*inputs[0].shape, lanes))
    values = concatenate([reshape(output, (output.size,)) for output in outputs], 0)
    return [points], vectorize([values], {inputs[0]: points})


class Function:
    """Outputs as a function of inputs."""

    def __init__(self, inputs, outputs, cache=None):
        inputs, outputs = list(inputs), [as_expr(output) for output in outputs]
        key, leaves = structure(outputs, inputs)
        for leaf in leaves:
            if leaf.op is VARIABLE:
                raise TraceError(
                    f"{leaf.describe()} is not among the inputs: is it from another model?"
                )

        def make():
            holders = [Expr(DATA, (), (leaf.name or "data",), leaf.shape) for leaf in leaves]
            return holders, _Plan(
                inputs, replace(outputs, dict(zip(leaves, holders, strict=True))), True
            )

        holders, self._plan = make() if cache is None else cache.get(key, make)
        self._data = {holder: leaf.value for holder, leaf in zip(holders, leaves, strict=True)}
        self._derived = {}

    def derive(self, rule, *static):
        key = (rule, *static)
        if key not in self._derived:
            plan = self._plan
            new = object.__new__(Function)
            new._plan = plan.derived.get(
                key, lambda: _Plan(*rule(plan.inputs, plan.outputs, *static), False)
            )
            new._data, new._derived = self._data, {}
            self._derived[key] = new
        return self._derived[key]

    @cached_property
    def _known(self):
        from fastinfer.expr.node import walk

        roots = [
            n
            for n in walk(self._plan.outputs, lambda n: n.args if n.varies else ())
            if not n.varies and n.number is None
        ]
        self._data.update(zip(roots, evaluate(roots, self._data), strict=True))
        return self._data

    cost = 1e-4

    def __call__(self, *arrays):
        given = dict(
            zip(self._plan.inputs, [np.asarray(a, dtype=float) for a in arrays], strict=True)
        )
        return tuple(
            np.array(v, dtype=float) for v in evaluate(self._plan.outputs, self._known | given)
        )

    def _batch(self, points):
        count = points.shape[1]
        size = 32 if count <= 32 else 512
        f = self.derive(_across_points, size)
        padded = np.pad(points, ((0, 0), (0, -count % size)), mode="edge") if count else points
        parts = [f(padded[:, k : k + size])[0] for k in range(0, count, size)]
        return np.hstack(parts or [np.empty((sum(o.size for o in self._plan.outputs), 0))])[
            :, :count
        ]

    def map(self, points, *, threads=None):
        points = np.asarray(points, dtype=float)
        values = self._batch(points.T).T
        ends = np.cumsum([o.size for o in self._plan.outputs])
        return tuple(
            np.ascontiguousarray(values[:, e - o.size : e]).reshape(len(points), *o.shape)
            for e, o in zip(ends, self._plan.outputs)
        )

    def point_function(self):
        return PointFunction.from_python(self.derive(with_gradient), self._plan.inputs[0].size)

    def batch_function(self):
        return BatchFunction.from_python(
            self._batch, self._plan.inputs[0].size, sum(o.size for o in self._plan.outputs)
        )
