"""Compiled work that does not depend on the values of data, and the cache that shares it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from fastinfer.errors import TraceError
from fastinfer.expr.guards import holder_for, is_finite
from fastinfer.expr.lowering import Lowered, lower
from fastinfer.expr.node import VARIABLE, Expr, Values
from fastinfer.expr.recipe import replace
from fastinfer.expr.simplification import simplify
from fastinfer.expr.structure import structure

# The inputs and the outputs.
Graph: TypeAlias = tuple[Sequence[Expr], Sequence[Expr]]

_MOST_PLANS = 64


class PlanCache:
    """Shares compiled work between graphs that differ only in the values of their data."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, Plan] = {}

    def get(self, key: Hashable, make: Callable[[], Plan]) -> Plan:
        """The plan under `key`, made if need be; the least recently used ones are dropped."""
        known = self._plans.pop(key, None)
        plan = self._plans[key] = known or make()
        for stale in list(self._plans)[:-_MOST_PLANS]:
            self._plans.pop(stale, None)
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, ()


class Plan:
    """A simplified graph whose data are `holders` without values."""

    def __init__(self, inputs: Sequence[Expr], outputs: Sequence[Expr], holders: Sequence[Expr]):
        self.inputs, self.outputs, self.holders = inputs, outputs, holders
        self._derived = PlanCache()

    @classmethod
    def with_data(
        cls, inputs: Sequence[Expr], outputs: Sequence[Expr], cache: PlanCache | None
    ) -> tuple[Plan, dict[Expr, Values]]:
        """The plan for a graph, and the value of each of its holders."""
        key, leaves = structure(outputs, inputs)
        for leaf in leaves:
            if leaf.op is VARIABLE:
                raise TraceError(f"{leaf.describe()} has no value here. Is it from another model?")
        finite = tuple(map(is_finite, leaves))

        def make() -> Plan:
            holders = dict(zip(leaves, map(holder_for, leaves, finite), strict=True))
            return cls(inputs, simplify(replace(outputs, holders)), list(holders.values()))

        plan = make() if cache is None else cache.get((key, finite), make)
        return plan, {holder: leaf.value for holder, leaf in zip(plan.holders, leaves, strict=True)}

    def derive(self, rule: Callable[..., Graph], *static: Hashable) -> Plan:
        def make() -> Plan:
            inputs, outputs = rule(self.inputs, self.outputs, *static)
            return Plan(inputs, simplify(outputs, statistics=False), self.holders)

        return self._derived.get((rule, *static), make)

    @cached_property
    def lowered(self) -> Lowered:
        return lower(self.inputs, self.outputs)
