"""Forward-mode differentiation in many directions at once, keeping the structure of regressions.

The tangent of a long vector of rows is held as a sum of terms, each weights times a `Design`.
Elementwise work then touches only the weights, and a sum over rows gives X'WX.
"""

import functools
from typing import NamedTuple, TypeAlias

from fastinfer.arguments import require_memory
from fastinfer.errors import ShapeError
from fastinfer.expr.designs import (
    FEWEST_SPARSE_COLUMNS,
    Design,
    Gather,
    Matrix,
    Ones,
    Sparse,
    identity,
)
from fastinfer.expr.guards import find_guards, finite_part
from fastinfer.expr.node import Expr, as_expr, constant, variable
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.gathers import SEGMENT_SUM, TAKE, take
from fastinfer.expr.ops.products import CONTRACT, PRODUCT
from fastinfer.expr.ops.reductions import ARGSORT
from fastinfer.expr.ops.shapes import (
    BROADCAST,
    PLACE,
    SUM,
    add_all,
    broadcast,
    place,
    reshape,
    zeros,
)
from fastinfer.expr.recipe import replace
from fastinfer.expr.reverse import SeveralResults, dependents, gradient, pull_back
from fastinfer.expr.simplification import simplify
from fastinfer.expr.vectorization import vectorize

_FEWEST_ROWS = 16  # Below this, the extra instructions of separate terms cost more than they save.
_MOST_TERMS = 24  # A Hessian has a sum for each pair of them.


class _Rows(NamedTuple):
    """A tangent as terms: the weights of each design."""

    terms: dict[Design, Expr]


_Tangent: TypeAlias = Expr | _Rows


def jacobian(output: Expr, x: Expr, seed: Expr | None = None) -> Expr:
    """The derivatives of `output` along each column of `seed`, on an extra last axis.

    `seed` has the shape of `x` and an extra last axis. By default it is the identity, so that the
    columns are the elements of `x`.
    """
    if seed is None:
        require_memory(f"A Jacobian in {x.size:,} unknowns", 8.0 * x.size * (x.size + output.size))
    elif (seed := as_expr(seed)).shape[:-1] != x.shape or not seed.ndim:
        raise ShapeError(f"seed must have shape {x.shape} + (columns,), not {seed.shape}.")
    return _Forward(output, x, seed).result()


def hessian(output: Expr, x: Expr) -> Expr:
    """The second derivatives of a scalar with respect to a vector."""
    (first,) = simplify(gradient(simplify([output])[0], [x]))
    return jacobian(first, x)


class _Forward:
    """One pass over a graph. A node without an entry in `tangents` has a tangent of zero."""

    def __init__(self, output: Expr, x: Expr, seed: Expr | None):
        if seed is None:
            seed = identity(x.shape)
        self.output, self.x = output, x
        self.guards = find_guards([output])
        self.columns = seed.shape[-1]
        self.tangents: dict[Expr, _Tangent] = {x: seed}
        self.designs: dict[Expr, Design] = {}
        self.expanded: dict[Expr, Expr] = {}

    def result(self) -> Expr:
        output = self.output
        order, _ = dependents([output], [self.x])
        readers: dict[Expr, list[Expr]] = {}
        for node in order:
            if isinstance(node.args[0].op, SeveralResults):
                readers.setdefault(node.args[0], []).append(node)
        for node in order:
            moving = [position for position, arg in enumerate(node.args) if arg in self.tangents]
            if moving and node in readers:
                self._by_transposing(node, readers[node], moving)
            elif moving:
                self._push(node, moving)
        if output in self.tangents:
            return self._dense(output)
        return zeros((*output.shape, self.columns))

    def _push(self, node: Expr, moving: list[int]) -> None:
        op, args = node.op, node.args
        tangent: _Tangent | None
        if op is ARGSORT:
            return
        if isinstance(op, ew.Elementwise):
            tangent = self._elementwise(node, op, moving)
        elif (rows := self._new_rows(node, moving)) is not None:
            tangent = rows
        elif (total := self._summed_rows(node, moving)) is not None:
            tangent = total
        elif op is PLACE:
            windows = [(*node.params[1][position], range(self.columns)) for position in moving]
            parts = [self._dense(args[position]) for position in moving]
            tangent = place((*node.shape, self.columns), windows, parts)
        elif op.linear:
            tangent = self._linear(node, 0) if 0 in moving else None
        elif op is PRODUCT or op is CONTRACT:
            tangent = add_all([self._linear(node, position) for position in moving])
        else:
            self._by_transposing(node, [node], moving)
            return
        if tangent is not None:
            self.tangents[node] = tangent

    def _linear(self, node: Expr, position: int) -> Expr:
        """The tangent through an operation that is linear in one argument."""
        args = list(node.args)
        args[position] = self._dense(args[position])
        if node.op is PRODUCT or node.op is CONTRACT:
            args[1 - position] = self.guards.cleaned(node, args[1 - position])
        return node.op.vectorize(node, args, [other == position for other in range(len(args))])

    def _by_transposing(self, node: Expr, results: list[Expr], moving: list[int]) -> None:
        """Get the forward rule from the reverse one, which is linear in its cotangents."""
        inputs = [variable("input", node.args[position].shape) for position in moving]
        args = list(node.args)
        for position, stand_in in zip(moving, inputs, strict=True):
            args[position] = stand_in
        copy = Expr(node.op, tuple(args), node.params, node.shape)
        copies = replace(results, {node: copy})
        cotangents = [variable("cotangent", result.shape) for result in results]
        changes = [variable("change", stand_in.shape) for stand_in in inputs]
        pushed = pull_back(pull_back(copies, cotangents, inputs), changes, cotangents)

        moved = [node.args[position] for position in moving]
        pushed = vectorize(pushed, dict(zip(changes, map(self._dense, moved), strict=True)))
        actual = dict(zip([*inputs, *copies], [*moved, *results], strict=True))
        actual |= {cotangent: zeros(cotangent.shape) for cotangent in cotangents}
        self.tangents.update(zip(results, replace(pushed, actual), strict=True))

    def _elementwise(self, node: Expr, op: ew.Elementwise, moving: list[int]) -> _Tangent | None:
        partials = [(node.args[position], op.partial(node, position)) for position in moving]
        chains = [(arg, partial) for arg, partial in partials if partial is not None]
        if not chains:
            return None
        tainted = node in self.guards.tainted
        chain = functools.partial(op.chain, guarded=tainted)
        if not _is_long(node):
            parts = [chain(ew.with_last_axis(p), self._dense(arg)) for arg, p in chains]
            return broadcast(add_all(parts), (*node.shape, self.columns))
        terms: dict[Design, Expr] = {}
        for arg, partial in chains:
            for design, weights in self._rows(arg).terms.items():
                design.tainted |= tainted or op.masks(node)
                weights = chain(partial, weights)
                terms[design] = terms[design] + weights if design in terms else weights
        return _Rows(terms) if len(terms) <= _MOST_TERMS else self._added_up(node, terms)

    def _rows(self, node: Expr) -> _Rows:
        """The tangent of a long vector, or of a scalar that is broadcast to one, as terms."""
        tangent = self.tangents[node]
        if isinstance(tangent, _Rows):
            return tangent
        if node not in self.designs:
            if node.size == 1:
                self.designs[node] = Ones(reshape(tangent, (self.columns,)))
            else:
                self.designs[node] = Design(tangent)
        return _single(self.designs[node])

    def _new_rows(self, node: Expr, moving: list[int]) -> _Rows | None:
        """The terms of a linear predictor, or of the rows that are gathered from one."""
        op, args = node.op, node.args
        if not _is_long(node):
            return None
        if op is BROADCAST:
            return self._rows(args[0])
        if op is PRODUCT and moving == [1] and len(args[1]) <= 2 * self.columns:
            return _single(Matrix(self._dense(args[1]), self.guards.cleaned(node, args[0])))
        if (op is not TAKE and op is not SEGMENT_SUM) or moving != [0]:
            return None
        source, index = args
        tangent = self.tangents[source]
        terms = tangent.terms if isinstance(tangent, _Rows) else {}
        if op is SEGMENT_SUM:
            return self._sparse_rows(node, terms)
        if any(isinstance(design, Sparse) and design.rows is index for design in terms):
            return _Rows(
                {
                    design.taken(index): take(broadcast(w, source.shape), index)
                    for design, w in terms.items()
                }
            )
        effects = self._dense(source)
        return _single(
            Gather(finite_part(effects) if source in self.guards.tainted else effects, index)
        )

    def _sparse_rows(self, node: Expr, terms: dict[Design, Expr]) -> _Rows | None:
        """The term of a tall sparse matrix times a vector, which is a sum of gathered rows."""
        if len(terms) != 1 or self.columns < FEWEST_SPARSE_COLUMNS:
            return None
        ((design, weights),), rows = terms.items(), node.args[1]
        if not isinstance(design, Gather) or design.index.varies or rows.varies:
            return None
        is_tall = len(node) > len(design.tangent)
        return (
            _single(Sparse(design, broadcast(weights, rows.shape), rows, len(node)))
            if is_tall
            else None
        )

    def _summed_rows(self, node: Expr, moving: list[int]) -> Expr | None:
        """The tangent of a sum over rows, without expanding the rows' own."""
        op, args = node.op, node.args
        if op not in (SUM, CONTRACT, SEGMENT_SUM) or moving != [1 if op is CONTRACT else 0]:
            return None
        rows = args[moving[0]]
        if not isinstance(tangent := self.tangents[rows], _Rows):
            return None
        terms = [(design, broadcast(w, rows.shape)) for design, w in tangent.terms.items()]
        if op is SUM:
            return add_all([design.summed(w) for design, w in terms])
        if op is CONTRACT:
            return add_all([design.contracted(w, args[0]) for design, w in terms])
        return add_all([design.grouped(w, args[1], len(node)) for design, w in terms])

    def _dense(self, node: Expr) -> Expr:
        tangent = self.tangents[node]
        if not isinstance(tangent, _Rows):
            return tangent
        if node not in self.expanded:
            self.expanded[node] = self._added_up(node, tangent.terms)
        return self.expanded[node]

    def _added_up(self, node: Expr, terms: dict[Design, Expr]) -> Expr:
        parts = [design.expanded(weights) for design, weights in terms.items()]
        return broadcast(add_all(parts), (*node.shape, self.columns))


def _is_long(node: Expr) -> bool:
    return node.ndim == 1 and node.shape[0] >= _FEWEST_ROWS


def _single(design: Design) -> _Rows:
    return _Rows({design: constant(1.0)})
