"""Product rules, Gauss-Hermite and double-exponential, refined until two in a row agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import quadrature as kernels
from fastinfer.arguments import Array
from fastinfer.inference.integration.problem import Estimate, Piece, Problem

MAX_RANK = 8
#: The end of the double-exponential axis, where `stretch` reaches 1e100.
REACH = 15.1
_HERMITE_SIZES = (3, 4, 6, 9, 13, 19, 28, 41, 60)


class Axis(NamedTuple):
    """A rule on the real line."""

    nodes: Array
    log_weights: Array


class Grid(NamedTuple):
    """A product of axes, as the kernel takes it."""

    lengths: NDArray[np.int64]
    nodes: Array
    log_weights: Array
    middle: NDArray[np.int64]
    reach: int

    @classmethod
    def of(cls, axes: Sequence[Axis]) -> Grid:
        """Join axes that are symmetric about zero."""
        lengths = np.array([len(axis.nodes) for axis in axes])
        nodes, log_weights = (np.concatenate(part) for part in zip(*axes, strict=True))
        reach = int(np.count_nonzero(abs(axes[0].nodes) < 6)) // 2
        return cls(lengths, nodes, log_weights, lengths // 2, reach)

    def by_axis(self, values: Array) -> list[Array]:
        """Split values that are laid out like the nodes."""
        return np.split(values, np.cumsum(self.lengths[:-1]))


class Sweep(NamedTuple):
    """One piece summed on one grid; `kept` has the indices and weights of its main nodes."""

    sums: Array
    masses: Array
    fringe: float
    evaluations: int
    kept: tuple[NDArray[np.int32], Array] | None


def stretch(s: Array) -> Array:
    """Map the line onto itself so that a power-law tail falls double-exponentially."""
    return np.asarray(np.sinh(3 * np.sinh(s / 3)))


def log_stretch_slope(s: Array) -> Array:
    """Return the log of the derivative of `stretch`."""
    return np.asarray(np.log(np.cosh(s / 3) * np.cosh(3 * np.sinh(s / 3))))


def core_widths(piece: Piece) -> Array:
    """Return, for each axis, how many sds should be evenly spaced before the nodes spread out."""
    return np.clip(np.divide(piece.falls, 4), 1.3, 3.5)


def exponential_axis(width: float, spacing: float) -> Axis:
    """Return the trapezoid rule in s for ``z = width * stretch(s)``, `spacing` apart at z = 0."""
    count = int(REACH * width / spacing)
    s = np.arange(-count, count + 1.0) * (spacing / width)
    return Axis(width * stretch(s), math.log(spacing) + log_stretch_slope(s))


def exponential_grid(piece: Piece, spacings: Array) -> Grid:
    """Return the double-exponential grid of a piece."""
    return Grid.of([*map(exponential_axis, core_widths(piece), spacings)])


@cache
def hermite_axis(size: int) -> Axis:
    """Return the Gauss-Hermite rule, with the normal weight function divided out."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return Axis(nodes, np.log(weights) + nodes**2 / 2)


@lru_cache(maxsize=128)
def _hermite_grid(size: int, rank: int) -> Grid:
    return Grid.of([hermite_axis(size)] * rank)


def sweep(
    problem: Problem,
    grids: Sequence[Grid],
    threshold: float,
    expected: float,
    allowance: int,
    keep: bool = False,
) -> list[Sweep] | None:
    """Flood each piece's grid, or return None if one takes more than its part of `allowance`."""
    share, threshold = max(allowance, 0) // len(grids), min(threshold, 1e-3 * problem.shelf)
    found = problem.target.run(
        lambda piece, function, control: kernels.grid_sums(
            problem.integrand(piece, problem.pieces[piece].frame, function),
            grids[piece],
            threshold,
            share,
            keep,
            control,
        ),
        len(grids),
        expected,
    )
    problem.evaluations += sum(share if each is None else each[3] for each in found)
    sweeps = [Sweep(*each) for each in found if each is not None]
    return sweeps if len(sweeps) == len(grids) else None


class _Refinement:
    """A sequence of ever finer grids, and the error that their differences show."""

    def __init__(self, problem: Problem, rule: str, allowance: int) -> None:
        self.problem, self.rule = problem, rule
        self.limit = problem.evaluations + min(allowance, problem.left)
        self.best: Estimate | None = None
        self.differences: list[float] = []
        self.sweeps: list[Sweep] = []
        self.size = 0

    @property
    def left(self) -> int:
        return self.limit - self.problem.evaluations

    def take(self, grids: Sequence[Grid], expected: float, tolerance: float) -> bool:
        """Sum on one more grid, dropping nodes that together are far below `tolerance`."""
        problem = self.problem
        threshold = 0.1 * tolerance / max(expected, 100)
        sweeps = sweep(problem, grids, threshold, 10 * expected, self.left)
        if sweeps is None:
            return False
        self.sweeps, self.size = sweeps, sum(each.evaluations for each in sweeps)
        sums = sum((each.sums for each in sweeps[1:]), sweeps[0].sums)
        estimate = problem.estimate(self.rule, sums, 2 * sum(each.fringe for each in sweeps))
        if self.best is not None:
            self.differences.append(problem.distance(estimate, self.best))
        estimate.error += error_after(self.differences)
        self.best = estimate
        return True

    def is_hopeless(self, next_size: float) -> bool:
        """Whether costly grids converge so slowly that the rest of the allowance would not do."""
        if len(self.differences) < 4 or next_size * self.problem.target.cost < 0.05:
            return False
        recent, earlier = max(self.differences[-2:]), max(self.differences[-4:-2])
        levels = math.log(self.left / self.size) / math.log(next_size / self.size)
        rate = min(recent / max(earlier, 1e-300), 1)  # Over two levels; allow that much in each.
        return bool(self.differences[-1] * rate**levels > self.problem.rtol / 3)


def error_after(differences: Sequence[float]) -> float:
    """Bound the last grid's error by the one before's, with a margin if they converge slowly.

    No step more than doubles the correct digits, so a closer agreement than that is luck.
    """
    if not differences:
        return math.inf
    if len(differences) == 1:  # The closer two grids agree, the less likely it is to be luck.
        return differences[0] * (30 if differences[0] > 1e-7 else 4)
    before, last = differences[-2:]
    return max(last, before**2) if 15 * last < before else max(3 * last, before)


def gauss_hermite(problem: Problem, allowance: int, *, persist: bool = False) -> Estimate | None:
    """Raise the number of nodes while, unless told to `persist`, the tolerance is in sight."""
    rank, pieces = problem.rank, len(problem.pieces)
    refinement = _Refinement(problem, "gauss_hermite", allowance)
    # A pass costs about 80 microseconds however few its nodes, so tiny ones are skipped.
    cheap = sum(size**rank * problem.target.cost < 1.5e-4 for size in _HERMITE_SIZES[1:-1])
    sizes = _HERMITE_SIZES[max(cheap, 1 if problem.rtol < 1e-4 else 0) :]
    for level, size in enumerate(sizes):
        expected = (
            refinement.size * (size / sizes[level - 1]) ** (0.7 * rank) or size**rank * pieces
        )
        grids = [_hermite_grid(size, rank)] * pieces
        if expected > refinement.left or not refinement.take(grids, expected, problem.rtol):
            break
        if problem.is_settled(refinement.best):
            break
        if not persist and len(refinement.differences) > 1:
            before, last = refinement.differences[-2:]
            rate = min(last / max(before, 1e-300), 1) ** 1.2
            if last * rate ** (len(sizes) - level - 1) > problem.rtol:
                break
    return refinement.best


def double_exponential(problem: Problem, allowance: int) -> Estimate | None:
    """Shrink the steps of the trapezoid rule, whose error then falls as exp(-c / step)."""
    refinement = _Refinement(problem, "double_exponential", allowance)
    spacings = np.full(problem.rank, 0.5 if problem.rank < 3 else 1.0)
    expected = len(problem.pieces) * float(np.prod(12 / spacings))
    tolerance = max(problem.rtol, 1e-4)
    while True:
        grids = [exponential_grid(piece, spacings) for piece in problem.pieces]
        if not refinement.take(grids, expected, tolerance) or refinement.best is None:
            return refinement.best
        estimate = refinement.best
        masses = [g.by_axis(s.masses) for g, s in zip(grids, refinement.sweeps, strict=True)]
        total = sum(axes[0].sum() for axes in masses)
        at_ends = sum(axis[0] + axis[-1] for axes in masses for axis in axes) / total
        estimate.error += 100 * float(np.nan_to_num(at_ends))
        estimate.improper |= bool(at_ends > 1e-3)
        if problem.is_settled(estimate):
            return estimate
        problem.rescale(estimate)
        ratios = _refinement_ratios(refinement.differences, _roughness(masses, total), problem.rtol)
        if len(refinement.differences) < 2:  # Leave room for the three grids that an error needs.
            steps = problem.rank * (2 - len(refinement.differences))
            room = (max(refinement.left, 0) / refinement.size / 2) ** (1 / steps)
            ratios = np.minimum(ratios, max(room, 1.2))
        spacings, expected = spacings / ratios, refinement.size * float(ratios.prod())
        if expected > refinement.left or spacings.min() < 1e-4 or refinement.is_hopeless(expected):
            return estimate
        # Early grids only guide the later ones, so they need not be summed to the full tolerance.
        last = refinement.differences[-1] if refinement.differences else 0.01
        tolerance = max(problem.rtol, min(last**3, 1e-6))


def _roughness(masses: list[list[Array]], total: float) -> Array:
    """Return each axis's spectrum near the highest frequency that its nodes resolve."""
    spectra = [
        [abs(axis @ np.exp(2.7j * np.arange(len(axis)))) for axis in axes] for axes in masses
    ]
    return np.asarray(np.clip(np.nan_to_num(np.sum(spectra, axis=0) / total, nan=1), 1e-16, 0.5))


def _refinement_ratios(differences: list[float], roughness: Array, rtol: float) -> Array:
    """Return how much to shrink each axis's step. Every axis shrinks, so none hides its error."""
    rank = len(roughness)
    least, most = (1.4, 2.0) if rank < 3 else (1.2, 1.6)
    least = max(least, 1.4 if rtol > 1e-5 else 1.0)
    # The rule's error is the spectrum at 2 pi, so it has a little over twice these digits.
    digits = -2.2 * np.log(roughness)
    if differences:
        shown = -math.log(min(max(differences[-1], 1e-16), 0.3)) * most
        if shown < 0.7 * digits.min():  # Roughness that runs across the axes, as on a banana.
            digits = np.minimum(digits, shown + 0.15 * digits)
    return np.asarray(np.clip(-math.log(rtol / 30) / digits, least, most))
