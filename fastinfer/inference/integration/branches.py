"""Finds the peaks of a mixture from its graph, by climbing each component alone.

In ten dimensions a narrow mode's basin is too small for any scatter of starts to hit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.expr import Expr
from fastinfer.inference.peak import lbfgs

if TYPE_CHECKING:
    from fastinfer.model import Density

_MOST_BRANCHES = 32
_ITERATIONS = 100

_tops: WeakKeyDictionary[Density, Array] = WeakKeyDictionary()


def branch_tops(density: Density, start: Array) -> Array:
    """Return, one per row, the tops of the densities in which a mixture keeps only one component.

    Mixtures over more rows than there are unknowns are those of a likelihood, and are left alone.
    """
    if density not in _tops:
        variants = itertools.islice(_variants(density.log_density, density.dim), _MOST_BRANCHES)
        tops = np.reshape([_top(density, each, start) for each in variants], (-1, density.dim))
        _tops[density] = tops[np.isfinite(tops).all(axis=1)]
    return _tops[density]


def _top(density: Density, log_density: Expr, start: Array) -> Array:
    function = density.compile([log_density]).derive(expr.with_gradient)

    def objective(x: Array) -> tuple[float, Array]:
        value, gradient = function(x)
        return float(value), gradient

    return lbfgs(objective, start, tolerance=1e-2, max_iterations=_ITERATIONS).point


def _variants(log_density: Expr, most_elements: int) -> Iterator[Expr]:
    inner: set[Expr] = set()
    for node in reversed(expr.walk([log_density])):
        if node.varies and node not in inner and math.prod(node.shape) <= most_elements:
            varying = (branch for branch in _branches(node, inner) if branch.varies)
            branches = list(itertools.islice(varying, _MOST_BRANCHES))
            for branch in branches if len(branches) > 1 else ():
                yield expr.substitute([log_density], {node: branch + np.zeros(node.shape)})[0]


def _branches(node: Expr, seen: set[Expr]) -> Iterator[Expr]:
    """Yield the log of each term of a sum that is held in logarithms; else the node itself."""
    seen.add(node)
    if node.op.name in ("logaddexp", "maximum"):
        for arg in node.args:
            yield from _branches(arg, seen)
    elif node.op.name == "log":
        yield from _logs_of_terms(node.args[0])
    elif _is_logsumexp(node):  # It must be replaced whole, since substitution traces it again.
        yield from (branch + node.args[1] for branch in _branches(node.args[0], seen))
    else:
        yield node


def _is_logsumexp(node: Expr) -> bool:
    is_shifted_log = node.op.name == "add" and node.args[0].op.name == "log"
    return is_shifted_log and node.args[0].args[0].op.name == "sum"


def _logs_of_terms(total: Expr) -> Iterator[Expr]:
    if total.op.name == "add":
        for arg in total.args:
            yield from _logs_of_terms(arg)
    elif total.op.name == "sum":
        (first, last), logs = total.params, _log(total.args[0])
        for index in np.ndindex(total.args[0].shape[first:last]):
            yield logs[(slice(None),) * first + index]
    else:
        yield _log(total)


def _log(term: Expr) -> Expr:
    """Cancel the exponential, which underflows far from its own peak."""
    if term.op.name == "exp":
        return term.args[0]
    if term.op.name in ("multiply", "divide") and term.varies:
        left, right = map(_log, term.args)
        return left + right if term.op.name == "multiply" else left - right
    return expr.as_expr(np.log(term))
