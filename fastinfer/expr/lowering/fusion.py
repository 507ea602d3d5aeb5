"""Rewrites a simplified graph in terms of the interpreter's own instructions."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from fastinfer.expr.evaluation import PRECOMPUTED
from fastinfer.expr.node import Expr, Op, Shape, constant, walk
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.products import CONTRACT
from fastinfer.expr.ops.shapes import BROADCAST, RESHAPE, SUM, broadcast
from fastinfer.expr.recipe import with_args
from fastinfer.expr.simplification.algebra import negated

DECAY, EXPIT_FROM_DECAY = ew.Elementwise("decay"), ew.Elementwise("expit_from_decay")
MULTIPLY_ADD, MULTIPLY_SUBTRACT = (
    ew.Elementwise("multiply_add"),
    ew.Elementwise("multiply_subtract"),
)
SUBTRACT_PRODUCT = ew.Elementwise("subtract_product")
DOT, SUM_LOG1P, SCALE_ROWS, GRAM = Op("dot"), Op("sum_log1p"), Op("scale_rows"), Op("gram")

LONGEST_LOG1P_SUM = 1000  # Its running product reaches 2 to this power.
_LARGEST_PRECOMPUTED = 1 << 21  # Unless the data that it comes from are as large.
_LARGEST_STORED_BROADCAST = 2048
_ZERO = constant(0.0)


class Fusion:
    """The rewritten `outputs`, and the `resident` nodes: data, computed once and not per run."""

    def __init__(self, outputs: Sequence[Expr], *, in_blocks: bool):
        self.in_blocks = in_blocks
        self.resident: set[Expr] = set()
        self._affordable: dict[Expr, bool] = {}
        order = walk(outputs, lambda node: () if self._is_resident(node) else node.args)
        computed = [node for node in order if node not in self.resident]
        self._uses = Counter([*outputs, *[arg for node in computed for arg in node.args]])
        self._shared: dict[tuple[object, ...], Expr] = {}
        self._new = {node: node for node in self.resident} | {_ZERO: _ZERO}
        self.resident.add(_ZERO)
        for node in computed:
            self._new[node] = self._rewritten(node)
        self.outputs = [self._new[output] for output in outputs]

    def _is_resident(self, node: Expr) -> bool:
        if node.varies:
            return False
        for part in walk([node], lambda part: () if part in self._affordable else part.args):
            if part not in self._affordable:
                largest = max([_LARGEST_PRECOMPUTED, *[arg.size for arg in part.args]])
                cheap = part.op is BROADCAST or part.size <= largest
                self._affordable[part] = (not part.args or part.op is PRECOMPUTED) or (
                    cheap and all(self._affordable[arg] for arg in part.args)
                )
        repeats = node.op is BROADCAST and node.size > _LARGEST_STORED_BROADCAST
        if self._affordable[node] and not repeats:
            self.resident.add(node)
        return node in self.resident

    def _rewritten(self, node: Expr) -> Expr:
        rule = _RULES.get(node.op)
        better = None if rule is None else rule(self, node)
        if better is not None:
            return better
        args = [self._new[arg] for arg in node.args]
        return (
            self._apply(node.op, node.shape, *args)
            if node.op.elementwise
            else with_args(node, tuple(args))
        )

    def _apply(self, op: Op, shape: Shape, *args: Expr) -> Expr:
        """An elementwise instruction, each of whose arguments is a scalar or has the full size."""
        size = math.prod(shape)
        full = [arg if arg.size in (1, size) else self._broadcast(arg, shape) for arg in args]
        return Expr(op, tuple(full), (), shape)

    def _broadcast(self, x: Expr, shape: Shape) -> Expr:
        if (key := (BROADCAST, id(x), shape)) not in self._shared:
            self._shared[key] = result = broadcast(x, shape)
            if x in self.resident and result.size <= _LARGEST_STORED_BROADCAST:
                self.resident.add(result)
        return self._shared[key]

    def _decay(self, x: Expr) -> Expr:
        """exp(-|x|), which the logistic functions of x and of -x all share."""
        opposite = self._negated(x)
        return self._once(DECAY, x.shape, self._new[x if opposite is None else opposite])

    def _once(self, op: Op, shape: Shape, *args: Expr) -> Expr:
        return self._shared.setdefault((op, *map(id, args)), self._apply(op, shape, *args))

    def _is_private(self, node: Expr, op: Op) -> bool:
        """Whether `node` is such an operation, and would be computed for one use alone."""
        return node.op is op and self._uses[node] == 1 and node not in self.resident

    def _negated(self, x: Expr) -> Expr | None:
        return None if x in self.resident else negated(x)

    def _factors(self, x: Expr, shape: Shape) -> list[Expr] | None:
        """The two factors of a product that is worth fusing into a sum of this shape."""
        if x.shape == shape and self._is_private(x, ew.multiply) and _row_scales(x) is None:
            return [self._new[arg] for arg in x.args]
        if x.shape == shape and self._is_private(x, ew.square):
            return [self._new[x.args[0]]] * 2
        return None

    def _add(self, node: Expr) -> Expr | None:
        for kept, other in (node.args, node.args[::-1]):
            if (subtracted := self._negated(other)) is not None:
                private = self._uses[other] == 1
                if private and (factors := self._factors(subtracted, node.shape)) is not None:
                    return self._apply(SUBTRACT_PRODUCT, node.shape, *factors, self._new[kept])
                if (factors := self._factors(kept, node.shape)) is not None:
                    return self._apply(
                        MULTIPLY_SUBTRACT, node.shape, *factors, self._new[subtracted]
                    )
                return self._apply(ew.subtract, node.shape, self._new[kept], self._new[subtracted])
        for kept, other in (node.args, node.args[::-1]):
            if (factors := self._factors(other, node.shape)) is not None:
                return self._apply(MULTIPLY_ADD, node.shape, *factors, self._new[kept])
        return None

    def _multiply(self, node: Expr) -> Expr | None:
        if (pair := _row_scales(node)) is not None:
            return Expr(SCALE_ROWS, tuple([self._new[arg] for arg in pair]), (), node.shape)
        for numerator, other in (node.args, node.args[::-1]):
            if other.shape == node.shape and self._is_private(other, ew.reciprocal):
                return self._apply(
                    ew.divide, node.shape, self._new[numerator], self._new[other.args[0]]
                )
        return None

    def _softplus(self, node: Expr) -> Expr:
        (x,) = node.args
        rising = self._apply(ew.maximum, x.shape, self._new[x], _ZERO)
        return self._apply(ew.add, x.shape, rising, self._apply(ew.log1p, x.shape, self._decay(x)))

    def _expit(self, node: Expr) -> Expr:
        (x,) = node.args
        return self._apply(EXPIT_FROM_DECAY, x.shape, self._new[x], self._decay(x))

    def _logaddexp(self, node: Expr) -> Expr:
        a, b = (self._new[arg] for arg in node.args)
        decay = self._once(DECAY, node.shape, self._gap(node))
        larger = self._apply(ew.maximum, node.shape, a, b)
        return self._apply(ew.add, node.shape, larger, self._apply(ew.log1p, node.shape, decay))

    def _gap(self, node: Expr) -> Expr:
        return self._once(ew.gap, node.shape, *[self._new[arg] for arg in node.args])

    def _sum(self, node: Expr) -> Expr | None:
        (x,), (start, stop) = node.args, node.params
        if self._is_private(x, ew.softplus) or self._is_private(x, ew.logaddexp):
            per_call = math.prod(x.shape[start:stop])
            if per_call <= LONGEST_LOG1P_SUM or (self.in_blocks and (start, stop) == (0, 1)):
                larger, logs = self._new[x].args
                parts = (
                    SUM(larger, params=node.params),
                    Expr(SUM_LOG1P, logs.args, node.params, node.shape),
                )
                return self._apply(ew.add, node.shape, *parts)
        over_scaled_rows = self._is_private(x, ew.multiply) and node.params == (0, 1)
        if over_scaled_rows and (pair := _row_scales(x)) is not None:
            rows, scales = (self._new[arg] for arg in pair)
            return Expr(CONTRACT, (_view(scales, x.shape[:1]), rows), (), node.shape)
        factors = self._factors(x, x.shape)
        if factors is not None and all(factor.size == x.size for factor in factors):
            return Expr(DOT, tuple([_view(f, x.shape) for f in factors]), node.params, node.shape)
        return None

    def _contract(self, node: Expr) -> Expr | None:
        left, right = node.args
        pair = _row_scales(right) if right.op is ew.multiply else None
        if left.ndim == 2 and (left is right or (pair is not None and pair[0] is left)):
            return Expr(GRAM, (self._new[left], self._new[right]), (), node.shape)
        return None


def _view(x: Expr, shape: Shape) -> Expr:
    """A reshape that, unlike `reshape`, does not reach past a resident node to its argument."""
    return RESHAPE(x, params=shape)


def _row_scales(product: Expr) -> tuple[Expr, Expr] | None:
    """The rows and their scales, if a product is of an array and a column."""
    column = product.shape[:1] + (1,) * (product.ndim - 1)
    for rows, scales in (product.args, product.args[::-1]):
        if (
            scales.shape == column != product.shape
            and rows.shape == product.shape
            and column[0] > 1
        ):
            return rows, scales
    return None


_RULES: dict[Op, Callable[[Fusion, Expr], Expr | None]] = {
    ew.add: Fusion._add,
    ew.multiply: Fusion._multiply,
    ew.softplus: Fusion._softplus,
    ew.expit: Fusion._expit,
    ew.logaddexp: Fusion._logaddexp,
    ew.gap: Fusion._gap,
    ew.stop_gradient: lambda fusion, node: fusion._new[node.args[0]],
    SUM: Fusion._sum,
    CONTRACT: Fusion._contract,
}
