"""Each node's part of the log density, row by row, in the unknowns as written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fastinfer import expr
from fastinfer.distributions import Distribution
from fastinfer.distributions.operands import (
    Operand,
    broadcast,
    current_value,
    fits_within,
    varies,
)
from fastinfer.distributions.support import all_of
from fastinfer.expr import Expr
from fastinfer.model.nodes import Factor, Node, Observation, Unknown
from fastinfer.model.ranges import Ranges
from fastinfer.model.unknowns import settled_part


@dataclass(frozen=True, eq=False)
class Term:
    """A bare log density formula for each row, and the tests under which it holds.

    The tests stand apart because the simplifier cannot see through a `where` in each row.
    """

    node: Node
    rows: Expr
    guards: tuple[tuple[str, Expr], ...] = ()

    def expressions(self) -> list[Expr]:
        """The formula and the tests."""
        return [self.rows, *(test for _, test in self.guards)]

    def replaced(self, new: Mapping[Expr, Expr]) -> Term:
        """The term with each of `expressions()` replaced."""
        return Term(self.node, new[self.rows], tuple((why, new[t]) for why, t in self.guards))

    def total(self) -> Expr:
        """The sum over the rows, or -inf where a test fails."""
        total: Expr = np.sum(self.rows)
        for _, test in self.guards:
            total = total + np.where(np.all(test), 0.0, -np.inf)
        return total

    def pointwise(self) -> Expr:
        """The log density of each row, or -inf where a test fails."""
        rows = self.rows
        for _, test in self.guards:
            passes = test if fits_within(test.shape, rows.shape) else np.all(test)
            rows = rows + np.where(passes, 0.0, -np.inf)
        return rows


def likelihood_term(node: Observation | Factor, ranges: Ranges, *, bounded: bool = False) -> Term:
    """The term of an observation or factor; `bounded` if the unknowns' bounds keep its support."""
    if isinstance(node, Factor):
        return Term(node, node.expression)
    distribution, x = node.distribution, node.values
    guards = _parameter_guards(distribution, ranges)
    rows = _censored(node) if node.censored else distribution.observed_log_density(x)
    if not bounded and any(map(varies, _support_inputs(distribution))):
        inside = distribution.contains(x)
        for mask in (node.right_censored, node.left_censored):
            inside = inside if mask is None else inside | (mask != 0)
        if node.weights is not None:
            inside = inside | (node.weights == 0)
        if varies(inside):
            guards.append((f"a value lies outside the support of {distribution.family}", inside))
    if node.weights is not None:
        kept = node.weights > 0
        rows = node.weights * (rows if current_value(kept).all() else np.where(kept, rows, 0.0))
    return Term(node, broadcast(expr.as_expr(rows), node.row_shape), tuple(guards))


def _support_inputs(distribution: Distribution) -> list[Operand]:
    supports = [member.support for member in distribution.family_tree()]
    return [bound for support in supports for bound in (support.lower, support.upper)]


def prior_term(node: Unknown, ranges: Ranges, *, counted: bool, natural: bool) -> Term:
    """The term of an unknown: its prior if that is `counted`, and what keeps it in its support."""
    distribution, x = node.distribution, node.variable
    guards = _parameter_guards(distribution, ranges)
    support = distribution.support
    if natural and (support.has_lower or support.has_upper or support.structure == "ordered"):
        guards.append((f"it must be {support}", support.contains(x, edges=True)))
    rows = distribution.log_density(x) if counted and node.prior is not None else 0.0
    row_shape = x.shape[: len(x.shape) - support.event_ndim]
    return Term(node, broadcast(expr.as_expr(rows), row_shape), tuple(guards))


def _parameter_guards(distribution: Distribution, ranges: Ranges) -> list[tuple[str, Expr]]:
    guards = []
    for member in distribution.family_tree():
        for name, value in member.parameters.items():
            domain = member.domains.get(name)
            if domain is not None and varies(value) and not ranges.proves(value, domain):
                test = domain.contains(value, edges=True)
                guards.append((f"{member.family}: {name} takes {domain}", test))
        conditions = member.joint_conditions()
        guards += [(f"{member.family}: {why}", test) for why, test in conditions if varies(test)]
    return guards


def _censored(node: Observation) -> Operand:
    distribution, x = node.distribution, node.values
    support = distribution.support
    interior = _is_interior(node)
    if interior and node.left_censored is None and hasattr(distribution, "log_hazard"):
        exact = node.right_censored == 0
        return exact * distribution.log_hazard(x) + distribution.log_upper_tail(x)
    rows = distribution.log_density(x)
    if node.right_censored is not None:
        upper_tail = distribution.log_upper_tail if interior else distribution.logsf
        rows = np.where(node.right_censored != 0, upper_tail(x), rows)
    if node.left_censored is not None:
        lower_tail = distribution.log_lower_tail if interior else distribution.logcdf
        before = np.ceil(x) - 1 if support.discrete else x
        rows = np.where(node.left_censored != 0, lower_tail(before), rows)
    return rows


def _is_interior(node: Observation) -> bool:
    """Whether the bare formulas for the tails hold in every row."""
    support = node.distribution.support
    if support.discrete or varies(support.lower) or varies(support.upper):
        return False
    known, values = settled_part(support), current_value(node.values)
    return bool(np.all(all_of([values > known.lower, values < known.upper])))
