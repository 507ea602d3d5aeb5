"""Rewrites a graph into an equal one that is cheaper and more stable.

No rule looks at the values of data, so a simplified graph stays right when they are replaced.
"""

from collections.abc import Callable, Hashable, Sequence

from fastinfer.expr.node import Expr, Op, walk
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.shapes import SUM
from fastinfer.expr.recipe import with_args
from fastinfer.expr.simplification import algebra, links, movement
from fastinfer.expr.simplification.sums import collect_terms, reduce_to_statistics

# Takes a node whose arguments are simplified, and gives a better form or None.
Rule = Callable[[Expr], Expr | None]

_RULES: dict[Op, tuple[Rule, ...]] = {}
for _table in (algebra.EXACT, movement.RULES, links.RULES, algebra.RULES):
    for _op, _rule in _table.items():
        _RULES[_op] = (*_RULES.get(_op, ()), _rule)
_WITH_STATISTICS = _RULES | {SUM: (*_RULES[SUM], reduce_to_statistics)}
_FOR_DATA = {op: (rule,) for op, rule in (algebra.EXACT | movement.RULES).items()}


def simplify(roots: Sequence[Expr], *, statistics: bool = True) -> list[Expr]:
    """Share equal parts, fold constants, fuse links and move scalar factors outward.

    With `statistics`, sums over rows are also split and reduced to sufficient statistics. That is
    best done once, before differentiating: in a derivative it would undo the sharing of rows.
    """
    simplifier = _Simplifier(_WITH_STATISTICS if statistics else _RULES)
    results = simplifier.run(roots)
    return simplifier.run([collect_terms(root) for root in results]) if statistics else results


class _Simplifier:
    def __init__(self, rules: dict[Op, tuple[Rule, ...]]):
        self.rules = rules
        self.done: dict[Expr, Expr] = {}
        self.by_form: dict[Hashable, Expr] = {}

    def run(self, roots: Sequence[Expr]) -> list[Expr]:
        done = self.done
        for node in walk(roots, self._unfinished_args):
            if node not in done:
                done[node] = result = self._simplified(node)
                done[result] = result
        return [done[root] for root in roots]

    def _unfinished_args(self, node: Expr) -> Sequence[Expr]:
        return () if node in self.done or node.value is not None else node.args

    def _simplified(self, node: Expr) -> Expr:
        if node.number is not None:
            return self.by_form.setdefault(node.number.hex(), node)
        if node.value is not None or not node.args:
            return node
        op, args = node.op, tuple([self.done[arg] for arg in node.args])
        if op in _STEPPED:
            args = tuple(map(self._unrounded, node.args))
        elif op in _COMMUTATIVE:
            args = algebra.in_order(*args)
        ids = sorted(map(id, args)) if op in _COMMUTATIVE else map(id, args)
        form = (op, node.params, *ids)
        if form not in self.by_form:
            node = with_args(node, args)
            better = self._rewritten(node)
            self.by_form[form] = node if better is None else self.run([better])[0]
        return self.by_form[form]

    def _rewritten(self, node: Expr) -> Expr | None:
        if isinstance(node.op, ew.Elementwise):
            better = algebra.on_smaller_arguments(node)
            if better is not None:
                return better
        for rule in (self.rules if node.varies else _FOR_DATA).get(node.op, ()):
            better = rule(node)
            if better is not None:
                return better
        return None

    def _unrounded(self, node: Expr) -> Expr:
        """Keep a true division or power where a last bit matters: 49 * (1 / 49) is just below 1."""
        if node.op not in (ew.divide, ew.power) or not all(arg in self.done for arg in node.args):
            return self.done[node]
        args = tuple([self.done[arg] for arg in node.args])
        exact = self.by_form.setdefault(("exact", node.op, *map(id, args)), node.op(*args))
        return self.done.setdefault(exact, exact)


_COMMUTATIVE = {ew.add, ew.multiply, ew.strong_multiply}
_STEPPED = {ew.floor, ew.ceil, ew.rint, ew.less, ew.less_equal, ew.equal, ew.not_equal, ew.fmod}
