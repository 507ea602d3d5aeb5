"""Finds the nodes whose chain rule must let zero win over infinity and NaN.

A finite result may hide rows that are not: the branch that `where` does not take, the log of a
zero dose under an exponential, the infinite slope of a root at zero. A product in which zero wins
is slower and fuses with nothing, so it is kept to the nodes that can meet such a row.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastinfer.expr.node import DATA, Expr, walk
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.products import CONTRACT, PRODUCT
from fastinfer.expr.ops.shapes import BROADCAST, PLACE, RESHAPE, SUM, TRANSPOSE

# A value that is not finite shows in their results.
_REVEALING = {
    ew.add, ew.subtract, ew.negative, ew.positive, ew.multiply, ew.square, ew.log, ew.log1p,
    RESHAPE, BROADCAST, TRANSPOSE, PLACE, SUM, PRODUCT, CONTRACT,
}  # fmt: skip
# Not finite at some ordinary arguments.
_SINGULAR = {ew.log, ew.log1p, ew.log1mexp, ew.reciprocal, ew.divide, ew.gammaln, ew.ndtri}


class Guards(NamedTuple):
    """Sets of nodes, by why their values or cotangents may not be finite in a finite result."""

    masked: set[Expr]  # Behind a `where`.
    discarded: set[Expr]  # Those of them whose `where` is more than a last test of the support.
    tainted: set[Expr]  # A singular node, or computed from one.
    feeding: set[Expr]  # What a singular node is computed from.

    def cover(self, node: Expr) -> bool:
        return node in self.masked or node in self.tainted or node in self.feeding

    def cleaned(self, node: Expr, factor: Expr) -> Expr:
        """A factor of a matrix product, with zeros for what is not finite and may be hidden."""
        return finite_part(factor) if node in self.tainted and factor in self.tainted else factor


def finite_part(x: Expr) -> Expr:
    """`x` with zeros for infinities and NaN."""
    return ew.where(abs(x) < math.inf, x, 0.0)


def find_guards(outputs: Sequence[Expr], *, masked: bool = False) -> Guards:
    """The guards of a graph, whose outputs may themselves be `masked`."""
    order = walk(outputs, lambda node: node.args if node.value is None else ())
    guards = Guards(set(outputs if masked else ()), set(outputs if masked else ()), set(), set())
    hidden = set(guards.masked)
    for node in reversed(order):
        if (node in hidden or (node.op.steep and node.varies)) and _is_singular(node):
            guards.tainted.add(node)
        if node in hidden or node.op not in _REVEALING:
            hidden.update(node.args)
        if node in guards.masked or node.op.masks(node):
            guards.masked.update(node.args)
        if node in guards.discarded or (
            node.op.masks(node) and (node in hidden or not _rules_out(node))
        ):
            guards.discarded.update(node.args)
        if node in guards.tainted or node in guards.feeding:
            guards.feeding.update(node.args)
    for node in order:
        hides = node in hidden or node.op not in _REVEALING
        if hides and not guards.tainted.isdisjoint(node.args):
            guards.tainted.add(node)
    return guards


def holder_for(leaf: Expr, finite: bool) -> Expr:
    """Data without values, which remember only whether those were all finite."""
    return Expr(DATA, (), (leaf.name or "data", finite), leaf.shape)


def is_finite(leaf: Expr) -> bool:
    """Whether data, or the data that a holder stands for, are all finite."""
    if leaf.value is None:
        return leaf.op is not DATA or leaf.params[1]
    if leaf.number is not None:
        return math.isfinite(leaf.number)
    with np.errstate(all="ignore"):
        return leaf.value.dtype.kind != "f" or math.isfinite(leaf.value.sum())


def _rules_out(node: Expr) -> bool:
    return node.op is ew.where and -math.inf in (node.args[1].number, node.args[2].number)


def _is_singular(node: Expr) -> bool:
    if node.value is not None or not node.args:
        return not is_finite(node)
    # A singular scalar is an accident of one point. A singular row is there at every point.
    singular = bool(node.shape) and (node.op in _SINGULAR or node.op.steep)
    return singular and not (len(node.args) == 1 and _is_log_sum_exp(node))


def _is_log_sum_exp(node: Expr) -> bool:
    """Whether its argument is the sum in a `logsumexp`, which is at least 1."""
    for op in (SUM, ew.exp, ew.gap):
        node = node.args[0]
        if node.op is RESHAPE:
            node = node.args[0]
        if node.op is not op:
            return False
    return True
