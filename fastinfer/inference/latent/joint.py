"""The joint log density of parameters and latents, with its sparse curvature in the latents."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fastinfer import expr
from fastinfer.expr import Expr
from fastinfer.expr.ops.elementwise import where
from fastinfer.expr.ops.gathers import segment_sum
from fastinfer.expr.ops.shapes import broadcast, concatenate, place
from fastinfer.inference.latent import cholesky
from fastinfer.inference.latent.cholesky import Indices, Pattern
from fastinfer.inference.latent.rows import (
    DenseError,
    Rows,
    Slot,
    as_rows,
    filled,
    gathered,
    split_sum,
    total_of,
)


class Joint:
    """f(theta, u), where u holds every latent in the order of elimination, and H = -f_uu.

    Latents that a row reads many of form a dense border, last in the order.

    Parameters
    ----------
    theta : Expr
        The vector of parameters.
    sources : list of Expr
        A vector for each latent.
    dense : set of Expr
        Those of them that belong in the border whatever the structure.
    terms : list of Expr
        Arrays that add up to the log density.
    """

    def __init__(
        self,
        theta: Expr,
        sources: list[Expr],
        dense: set[Expr],
        terms: list[Expr],
        plans: expr.PlanCache,
    ) -> None:
        self.theta, self.sources, self._plans = theta, sources, plans
        self._rows, self._rest, self.dense = _sparse_rows(terms, sources, dense)
        self.size = sum(source.size for source in sources)
        self.u = expr.variable("(latents)", (self.size,))
        self.border = sum(source.size for source in self.dense)
        if self.border * self.size > 2 * cholesky.most_entries(theta.size):
            raise cholesky.too_dense(self.size, theta.size)
        self._arrange()
        self._indices: dict[Slot, Expr] = {}
        self.contents = {source: gathered(self.u, self.places[source]) for source in sources}
        self.contents |= {slot.variable: self._held(slot) for slot in self._slots()}
        self.rows_read = sum(rows.values.size for rows in self._rows)

    # The structure.

    def _slots(self) -> Iterator[Slot]:
        return (slot for rows in self._rows for slot in rows.slots)

    def _arrange(self) -> None:
        """Choose each latent's place in u, and find the pattern of the factor."""
        ordered = sorted(self.sources, key=lambda source: source in self.dense)
        ends = np.cumsum([source.size for source in ordered])
        self.places = {
            s: np.arange(end - s.size, end) for s, end in zip(ordered, ends, strict=True)
        }
        free = self.size - self.border
        left, right = self.links(self._rows)
        ranks = np.append(cholesky.elimination_ranks(free, left, right), np.arange(free, self.size))
        self.places = {source: ranks[places] for source, places in self.places.items()}
        self._border_rows, self._border_columns = np.nonzero(
            np.tri(self.size, self.border, k=-free, dtype=bool)
            | (np.arange(self.size) < free)[:, None]
        )
        left = np.concatenate([ranks[left], self._border_rows])
        right = np.concatenate([ranks[right], free + self._border_columns])
        self.pattern = Pattern(self.size, left, right, self.theta.size)

    def places_of(self, slot: Slot) -> Indices:
        """The place in u of the latent that a slot holds in each row, or -1."""
        return np.append(self.places[slot.source], -1)[slot.index]

    def links(self, all_rows: Sequence[Rows]) -> tuple[Indices, Indices]:
        """The places of each pair of latents that some row reads together."""
        found = [np.empty((2, 0), dtype=np.intp)]
        for rows in all_rows:
            for first, second in itertools.combinations(map(self.places_of, rows.slots), 2):
                both = (first >= 0) & (second >= 0)
                keys = cholesky.distinct((first * self.size + second)[both])
                found.append(np.array(np.divmod(keys, self.size)))
        left, right = np.concatenate(found, axis=1)
        return left, right

    def _held(self, slot: Slot) -> Expr:
        source = self.contents[slot.source]
        held = gathered(source, np.maximum(slot.index, 0))
        if held is not source and held.op.name == "take":
            self._indices[slot] = held.args[1]
        return held

    @functools.cached_property
    def block_of(self) -> Indices:
        """The independent block of each latent."""
        return self.pattern.blocks()

    @functools.cached_property
    def block_sizes(self) -> Indices:
        """How many latents each block has."""
        return np.bincount(self.block_of)

    # Expressions of theta and u.

    @functools.cached_property
    def _value_and_slope(self) -> tuple[Expr, Expr]:
        parts = [*(np.sum(rows.values) for rows in self._rows), self._rest]
        (value,) = expr.simplify(filled([total_of(parts)], self.contents))
        return value, expr.simplify(expr.gradient(value, [self.u]))[0]

    @functools.cached_property
    def _curvature(self) -> Expr:
        """The entries of H on the pattern."""
        parts, positions = zip(*self._pieces(), strict=True)
        count = len(self.pattern.rows)
        entries = _scattered(-concatenate(parts, 0), np.concatenate(positions), count)
        return expr.simplify(filled([entries], self.contents))[0]

    def _pieces(self) -> Iterator[tuple[Expr, Indices]]:
        """Sums of second derivatives over rows, each as short as it can be, and their positions."""
        diagonals: dict[Expr, list[Expr]] = {source: [] for source in self.sources}
        for first, second, entry in self._second_derivatives():
            if first is second:
                diagonals[first.source].append(self._summed_by_latent(entry, first))
                continue
            left, right = self.places_of(first), self.places_of(second)
            used = (left >= 0) & (right >= 0)
            if not used.all() or (left == right).any():
                entry = where(used, entry * (1.0 + (left == right)), 0.0)
            positions = self.pattern.positions(left * used, right * used)
            met = np.bincount(positions) > 0
            if (count := int(met.sum())) < len(positions):
                entry = _scattered(entry, (np.cumsum(met) - 1)[positions], count)
                positions = np.flatnonzero(met)
            yield broadcast(entry, positions.shape), positions
        for source, parts in diagonals.items():
            yield (
                broadcast(total_of(parts), source.shape),
                self.pattern.diagonal[self.places[source]],
            )
        if self.border:
            yield self._border_entries()

    def _second_derivatives(self) -> Iterator[tuple[Slot, Slot, Expr]]:
        for rows in self._rows:
            variables = [slot.variable for slot in rows.slots]
            slopes = expr.simplify(expr.gradient(np.sum(rows.values), variables))
            for k, (slot, slope) in enumerate(zip(rows.slots, slopes, strict=True)):
                entries = expr.gradient(np.sum(slope), variables[k:])
                yield from zip(itertools.repeat(slot), rows.slots[k:], entries, strict=False)

    def _summed_by_latent(self, values: Expr, slot: Slot) -> Expr:
        if slot in self._indices:
            return segment_sum(values, self._indices[slot], slot.source.size)
        return _scattered(values, np.maximum(slot.index, 0), slot.source.size)

    def _border_entries(self) -> tuple[Expr, Indices]:
        free = self.size - self.border
        seed = expr.as_expr(np.eye(self.size, self.border, k=-free))
        block = expr.jacobian(self._value_and_slope[1], self.u, seed).reshape(-1)
        rows, columns = self._border_rows, self._border_columns
        entries = gathered(block, rows * self.border + columns)
        return entries, self.pattern.positions(rows, free + columns)

    @functools.cached_property
    def is_quadratic(self) -> bool:
        """Whether f is a quadratic in u, which makes Laplace's method exact."""
        value = self._value_and_slope[0]
        return _is_quadratic(value, self.u)

    @functools.cached_property
    def _block_values(self) -> Expr:
        """F as one part for each block, and last the part that no latent enters."""
        count = len(self.block_sizes)
        if self.border:
            return expr.as_expr([self._value_and_slope[0], 0.0])
        parts = [_scattered(self._rest, np.array([count]), count + 1)]
        for rows in self._rows:
            reads = functools.reduce(
                np.maximum, map(self.places_of, rows.slots), np.full(rows.values.size, -1)
            )
            parts.append(_scattered(rows.values, np.append(self.block_of, count)[reads], count + 1))
        return expr.simplify(filled([total_of(parts)], self.contents))[0]

    # Compiled functions. z is theta followed by u.

    def compile(self, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> expr.Function:
        """A function that shares the model's compiled work."""
        return expr.Function(list(inputs), list(outputs), cache=self._plans)

    def packed(self, outputs: Sequence[Expr], *more: Expr) -> tuple[Expr, list[Expr]]:
        """One vector that holds theta, u and any more, and the outputs in terms of it."""
        parts = [self.theta, self.u, *more]
        ends = np.cumsum([part.size for part in parts]).tolist()
        z = expr.variable("(point)", (ends[-1],))
        contents = {part: z[end - part.size : end] for part, end in zip(parts, ends, strict=True)}
        return z, filled(outputs, contents)

    @functools.cached_property
    def inner(self) -> expr.Function:
        """(theta, u) -> f, f_u, H."""
        return self.compile([self.theta, self.u], [*self._value_and_slope, self._curvature])

    @functools.cached_property
    def _weighted_curvature(self) -> tuple[Expr, Expr]:
        weights = expr.variable("(weights)", self._curvature.shape)
        return weights, np.sum(weights * self._curvature)

    @functools.cached_property
    def first_order(self) -> expr.Function:
        """(theta, u, c) -> f_u,theta, and the slopes of f + c . H in theta and in u."""
        (value, slope), (weights, weighted) = self._value_and_slope, self._weighted_curvature
        slopes = expr.gradient(value + weighted, [self.theta, self.u])
        return self.compile(
            [self.theta, self.u, weights], [expr.jacobian(slope, self.theta), *slopes]
        )

    @functools.cached_property
    def second_order(self) -> expr.Function:
        """(z, V, c, w) -> H_z V, and the Hessian in z of f + c . H + w . f_u times V."""
        (value, slope), (weights, weighted) = self._value_and_slope, self._weighted_curvature
        adjoint = expr.variable("(adjoint)", (self.size,))
        total = (
            value + weighted if self.is_quadratic else value + weighted + np.sum(adjoint * slope)
        )
        z, (total, curvature) = self.packed([total, self._curvature])
        directions = expr.variable("(directions)", (z.size, self.theta.size))
        parts = expr.simplify([curvature, *expr.gradient(total, [z])])
        outputs = [expr.jacobian(part, z, directions) for part in parts]
        return self.compile([z, directions, weights, adjoint], outputs)

    @functools.cached_property
    def by_block(self) -> expr.Function:
        """Z -> each block's part of f."""
        z, outputs = self.packed([self._block_values])
        return self.compile([z], outputs)

    @functools.cached_property
    def block_slopes(self) -> expr.Function:
        """(z and a share for each block) -> the slopes in theta and u of the weighted sum."""
        shares = expr.variable("(shares)", self._block_values.shape)
        slopes = expr.gradient(np.sum(shares * self._block_values), [self.theta, self.u])
        z, outputs = self.packed(slopes, shares)
        return self.compile([z], outputs)

    @functools.cached_property
    def block_scores(self) -> expr.Function:
        """(z and shares) -> each block's slope in theta, and their weighted sum's Hessian."""
        shares = expr.variable("(shares)", self._block_values.shape)
        scores = expr.jacobian(self._block_values, self.theta)
        hessian = expr.hessian(np.sum(shares * self._block_values), self.theta)
        z, outputs = self.packed([scores, hessian], shares)
        return self.compile([z], outputs)


def _sparse_rows(
    terms: list[Expr], sources: list[Expr], dense: set[Expr]
) -> tuple[list[Rows], Expr, set[Expr]]:
    """The terms as rows and a scalar rest, and the latents that had to be left in them as dense."""
    while True:
        sparse = [source for source in sources if source not in dense]
        try:
            pairs = [split_sum(term, sparse) for term in terms]
            rows = [as_rows(array, sparse) for arrays, _ in pairs for array in arrays]
        except DenseError as error:
            dense = dense | error.sources
        else:
            return rows, total_of(rest for _, rest in pairs), dense


def _scattered(values: Expr, positions: Indices, count: int) -> Expr:
    values = broadcast(values, positions.shape)
    first, length = int(positions[0]), len(positions)
    if np.array_equal(positions, np.arange(first, first + length)):
        return place((count,), [(range(first, first + length),)], [values])
    return segment_sum(values, expr.data("(positions)", positions, copy=False), count)


def _is_quadratic(value: Expr, u: Expr) -> bool:
    degrees = {u: 1.0}
    for node in expr.walk([value]):
        found = [degrees.get(arg, 0.0) for arg in node.args]
        name = node.op.name
        if not any(found):
            continue
        if name in {"multiply", "strong_multiply", "product", "contract"}:
            degrees[node] = sum(found)
        elif name == "square":
            degrees[node] = 2 * found[0]
        elif name == "power" and node.args[1].number in {1, 2}:
            degrees[node] = node.args[1].number * found[0]
        elif name in {"add", "subtract", "negative", "positive", "place"}:
            degrees[node] = max(found)
        else:
            linear = {"where": (1, 2), "divide": (0,), "solve": (1,), "solve_triangular": (1,)}
            allowed = linear.get(name, (0,) if node.op.linear else ())
            fits = all(position in allowed for position, degree in enumerate(found) if degree)
            degrees[node] = max(found) if fits else np.inf
    return degrees.get(value, 0.0) <= 2
