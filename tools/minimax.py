"""Near-minimax polynomial and rational fits whose coefficients are machine numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import mpmath as mp

Real: TypeAlias = Any  # mpmath's numbers carry no type information

DIGITS = 120
REWEIGHTINGS = 12


@dataclass(frozen=True)
class Problem:
    """Approximate `function` on [low, high] by P / Q with Q(0) = 1; `terms` counts their terms.

    The error is multiplied by `weight`, and is relative without one. `warp` maps the interval to
    the argument, for arguments that span many orders of magnitude.
    """

    function: Callable[[Real], Real]
    low: float
    high: float
    terms: tuple[int, int]
    weight: Callable[[Real], Real] | None = None
    bits: int = 53
    warp: Callable[[Real], Real] = mp.mpf


@dataclass(frozen=True)
class Fit:
    """Coefficients in rising order, and the largest weighted error at the nodes."""

    numerator: list[float]
    denominator: list[float]
    error: float


class _Grid:
    """A problem sampled at Chebyshev nodes, linearised as P - f (Q - 1) = f."""

    def __init__(self, problem: Problem) -> None:
        count = 8 * sum(problem.terms)
        shares = [(1 - mp.cospi((i + mp.mpf(0.5)) / count)) / 2 for i in range(count)]
        self.split = problem.terms[0]
        self.nodes = [problem.warp(problem.low + (problem.high - problem.low) * s) for s in shares]
        self.values = [problem.function(x) for x in self.nodes]
        pairs = list(zip(self.nodes, self.values, strict=True))
        self.weights = [problem.weight(x) if problem.weight else 1 / f for x, f in pairs]
        self.columns = [[x**j for x in self.nodes] for j in range(self.split)]
        self.columns += [[-f * x**j for x, f in pairs] for j in range(1, problem.terms[1])]

    def denominators(self, solution: Sequence[Real]) -> list[Real]:
        return [mp.polyval([1, *solution[self.split :]][::-1], x) for x in self.nodes]

    def errors(self, solution: Sequence[Real]) -> list[Real]:
        rows = zip(self.nodes, self.values, self.weights, self.denominators(solution), strict=True)
        falling = list(solution[: self.split])[::-1]
        return [abs(w * (mp.polyval(falling, x) / q - f)) for x, f, w, q in rows]

    def normal_equations(self, emphasis: Sequence[Real]) -> tuple[Real, Real]:
        squares = [e * w * w for e, w in zip(emphasis, self.weights, strict=True)]
        weighted = [[s * c for s, c in zip(squares, col, strict=True)] for col in self.columns]
        gram = mp.matrix([[mp.fdot(row, col) for col in self.columns] for row in weighted])
        return gram, mp.matrix([mp.fdot(row, self.values) for row in weighted])


def _solve_rounded(gram: Real, target: Real, bits: int) -> list[Real]:
    """Round one coefficient at a time, so that the later ones make up for it."""
    solution = []
    while True:
        first = mp.lu_solve(gram, target)[0]
        with mp.workprec(bits):
            solution.append(+first)
        if gram.rows == 1:
            return solution
        gram, target = gram[1:, 1:], target[1:, 0] - gram[1:, 0] * solution[-1]


def fit(problem: Problem) -> Fit:
    """Least squares, reweighted towards equal ripple (Lawson; Sanathanan and Koerner for Q)."""
    with mp.workdps(DIGITS):
        grid = _Grid(problem)
        lawson = [mp.mpf(1)] * len(grid.nodes)
        emphasis = [(1 + abs(x)) ** (2 - 2 * problem.terms[1]) for x in grid.nodes]
        for step in range(REWEIGHTINGS):
            solution = list(mp.lu_solve(*grid.normal_equations(emphasis)))
            if step >= REWEIGHTINGS // 3:
                lawson = [w * e for w, e in zip(lawson, grid.errors(solution), strict=True)]
            emphasis = [w / q**2 for w, q in zip(lawson, grid.denominators(solution), strict=True)]
        solution = _solve_rounded(*grid.normal_equations(emphasis), problem.bits)
        rounded = [float(c) for c in solution]
        error = float(max(grid.errors(solution)))
    return Fit(rounded[: grid.split], [1.0, *rounded[grid.split :]], error)
