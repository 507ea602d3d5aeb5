"""Splits a sum over rows into its terms, and reduces what it can to statistics of the data."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastinfer.expr.node import Expr, Shape, walk
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.gathers import TAKE, segment_sum
from fastinfer.expr.ops.products import PRODUCT, contract
from fastinfer.expr.ops.shapes import BROADCAST, add_all, broadcast, reshape, sum_all
from fastinfer.expr.simplification.algebra import ONE, split_scale, times
from fastinfer.expr.simplification.least_squares import Columns, Groups, sum_of_squares

_FEWEST_ROWS_FOR_QR = 16


class _Term(NamedTuple):
    """``scale * weights * core``, where the scale is a scalar and the weights are data."""

    scale: Expr
    weights: Expr
    core: Expr
    strong: bool  # Whether a weight of zero hides an infinite core.

    def weighted(self, weights: Expr, x: Expr) -> Expr:
        strong = self.strong and weights is not ONE
        return ew.strong_multiply(weights, x) if strong else times(weights, x)


def collect_terms(root: Expr) -> Expr:
    """Merge the equal terms of a scalar sum, and all of its constants."""
    if root.shape or root.op is not ew.add:
        return root
    scales = _scales(root, lambda scale, core: core.op is not ew.add or scale.number in (1, -1))
    terms = [times(scale, core) for core, scale in scales.items()]
    return add_all(sorted(terms, key=lambda term: term.varies))


def _scales(root: Expr, may_distribute: Callable[[Expr, Expr], bool]) -> dict[Expr, Expr]:
    """`root` as a sum of cores with scalar factors, in time linear in its graph."""

    def parts(node: Expr) -> list[tuple[Expr, Expr]]:
        if not node.varies or (root.shape and not node.shape):
            return []
        if node.op is ew.add or node.op is BROADCAST:
            return [(ONE, arg) for arg in node.args]
        scale, core = split_scale(node)
        return [(scale, core)] if scale is not ONE and may_distribute(scale, core) else []

    scales = {root: ONE}
    for node in reversed(walk([root], lambda node: [core for _, core in parts(node)])):
        if pairs := parts(node):
            outer = scales.pop(node)
            for scale, core in pairs:
                total = times(outer, scale)
                scales[core] = scales[core] + total if core in scales else total
    return scales


def _terms(x: Expr, depth: int = 3) -> Iterator[_Term]:
    for core, scale in _scales(x, lambda *_: True).items():
        strong = core.op is ew.strong_multiply
        weighted = (strong or core.op is ew.multiply) and core.varies and core.shape and depth
        if not weighted or all(arg.varies for arg in core.args):
            yield _Term(scale, ONE, core, False)
            continue
        weights, rest = sorted(core.args, key=lambda arg: arg.varies)
        for term in _terms(rest, depth - 1) if rest.shape else [_Term(ONE, ONE, rest, False)]:
            both = weights if term.weights is ONE else core.op(weights, term.weights)
            yield _Term(times(scale, term.scale), both, term.core, strong or term.strong)


def reduce_to_statistics(node: Expr) -> Expr | None:
    """Rewrite the sum of all elements, if any of its terms needs no pass over the rows."""
    if node.shape:
        return None
    shape = node.args[0].shape
    terms = list(_terms(node.args[0]))
    sums = [_statistic(term, shape) for term in terms]
    if len(terms) == 1 and sums[0] is None:
        return None
    return add_all(
        [
            term.weighted(term.scale, _row_sum(term, shape) if total is None else total)
            for term, total in zip(terms, sums, strict=True)
        ]
    )


def _row_sum(term: _Term, shape: Shape) -> Expr:
    return sum_all(broadcast(term.weighted(term.weights, term.core), shape))


def _is_matrix_term(core: Expr, shape: Shape) -> bool:
    return core.op is PRODUCT and core.shape == shape and core.ndim == 1 and not core.args[0].varies


def _is_group_term(core: Expr, shape: Shape) -> bool:
    if core.op is not TAKE or core.shape != shape or core.ndim != 1:
        return False
    return not core.args[1].varies and 2 * len(core.args[0]) <= len(core)


def _statistic(term: _Term, shape: Shape) -> Expr | None:
    """The sum of a term's rows without its scale, if that can avoid the rows."""
    core, weights = term.core, broadcast(term.weights, shape)
    if not core.varies:
        return _row_sum(term, shape)
    if core.size == 1:
        return term.weighted(sum_all(weights), reshape(core, ()))
    if _is_matrix_term(core, shape):
        return sum_all(contract(core.args[0], weights) * core.args[1])
    if _is_group_term(core, shape):
        effects, index = core.args
        return sum_all(ew.strong_multiply(segment_sum(weights, index, len(effects)), effects))
    if core.op is not ew.square or core.shape != shape or core.size < _FEWEST_ROWS_FOR_QR:
        return None
    if term.weights is ONE:
        return _sum_of_squares(core.args[0], ONE)
    # The sign of data may not be assumed, so positive and negative weights are summed apart.
    above, below = (
        _sum_of_squares(core.args[0], ew.sqrt(ew.maximum(signed, 0.0)))
        for signed in (term.weights, -term.weights)
    )
    return None if above is None or below is None else above - below


def _sum_of_squares(x: Expr, row_scales: Expr) -> Expr | None:
    """The sum of (row_scales * x)², if `x` is linear in its unknowns."""

    def flat(values: Expr) -> Expr:
        return reshape(broadcast(values, x.shape), (x.size,))

    columns: list[Columns] = []
    groups: list[Groups] = []
    for term in _terms(x):
        core, weights = term.core, flat(times(row_scales, term.weights))
        if not core.varies:
            columns.append(Columns(weights, flat(core), term.scale))
        elif core.size == 1:
            columns.append(Columns(weights, flat(ONE), times(term.scale, reshape(core, ()))))
        elif _is_matrix_term(core, x.shape):
            columns.append(Columns(weights, core.args[0], times(term.scale, core.args[1])))
        elif _is_group_term(core, x.shape) and not groups:
            groups.append(Groups(weights, core.args[1], times(term.scale, core.args[0])))
        else:
            return None
    return sum_of_squares(columns, *groups)
