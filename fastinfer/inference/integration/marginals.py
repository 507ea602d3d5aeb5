"""Lays lines through a density so that a quantity's distribution can be read from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.integration import grids
from fastinfer.inference.integration.blocks import frames_of, scatter, split
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.grids import Axis, Grid, Sweep
from fastinfer.inference.integration.integral import default_budget
from fastinfer.inference.integration.lines import Bundle, LineMarginal, Quantity
from fastinfer.inference.integration.problem import Piece, Problem
from fastinfer.inference.integration.target import Target

_SECONDS = 2.0
_MOST_KEPT = 1_500_000
_LEAST_TOLERANCE = 3e-7
_LEAST_CHANCE = 1e-11
_THRESHOLD = 1e-15
_CELLS_PER_BUNDLE = 4000
_MOST_CELLS = 400_000
_TEST_LEVELS = np.array([0.02, 0.2, 0.5, 0.8, 0.98])


class Slicer:
    """Makes the marginals of one density.

    Parameters
    ----------
    target : Target
        With no quantities.
    frames : sequence of Frame
    rtol : float
    is_near_normal : bool
        Whether Gauss-Hermite served for the integral, and so should across the lines.
    """

    def __init__(
        self, target: Target, frames: Sequence[Frame], rtol: float, is_near_normal: bool
    ) -> None:
        self.target, self.frames, self.is_near_normal = target, frames, is_near_normal
        self.tolerance = max(rtol, _LEAST_TOLERANCE)
        with np.errstate(all="ignore"):
            found = split(target, frames, rtol)
        self.blocks = found.blocks if found else [list(range(frames[0].rank))]
        self._probes = scatter(frames, np.linspace(0.5, 4, 256), np.random.default_rng(0)).T

    @np.errstate(all="ignore")
    def marginal(self, quantity: Quantity, at: Array | None = None) -> LineMarginal | None:
        """Refine until the cdf settles, at these values or else throughout.

        Returns None if the quantity is tied to too many unknowns for that.
        """
        used = self._used(quantity.values) or [0]
        tied = [
            i for block in self.blocks if set(block) & set(used) for i in block if i not in used
        ]
        if len(used + tied) > (grids.MAX_RANK if self.is_near_normal else 5):
            return None
        frames = frames_of(used + tied, self.frames)
        if len(used) > 1:
            frames = [_turned(frame, quantity.values) for frame in frames]
        problem = Problem(
            self.target, frames, self.tolerance, default_budget(self.target, _SECONDS)
        )
        best, before = None, None
        differences: list[float] = []
        for bundles in self._ever_finer(problem, merged=len(used) == 1):
            lines = sum(len(bundle.origins) for bundle in bundles)
            best = LineMarginal(bundles, quantity, min(_CELLS_PER_BUNDLE * lines, _MOST_CELLS))
            if not best.is_defined:
                return None
            at = np.mean(best.bracket(_TEST_LEVELS), axis=0) if at is None else at
            now = best.cdf(at)
            if before is not None:
                differences.append(float(abs(now - before).max()))
                best.error = grids.error_after(differences)
                rarity = min(100 * float(np.minimum(now, 1 - now).min()), 1)
                if best.error <= max(self.tolerance * rarity, _LEAST_CHANCE):
                    break
            before = now
        return best if differences else None

    def _used(self, values: Callable[[Array], Array]) -> list[int]:
        count, dim = self._probes.shape
        swapped = np.where(np.eye(dim, dtype=bool)[:, None], self._probes[::-1], self._probes)
        changes = values(swapped.reshape(-1, dim)).reshape(dim, count) - values(self._probes)
        return [int(i) for i in np.flatnonzero((abs(changes) > 0).any(axis=1))]

    def _resolutions(self, rank: int) -> Iterator[tuple[float, int | None]]:
        """Yield the spacing of nodes and, where Gauss-Hermite serves across lines, its size."""
        spacing, ratio = (0.2, 3.0) if rank == 1 else (0.8, 1.6 if rank == 2 else 1.3)
        if self.is_near_normal and rank > 1:
            yield from [(0.6, 4), (0.5, 6), (0.42, 9), (0.35, 13), (0.3, 19)]
            spacing = 0.3
        while spacing > 2e-4:
            yield spacing, None
            spacing /= ratio

    def _ever_finer(self, problem: Problem, *, merged: bool) -> Iterator[list[Bundle]]:
        """Yield bundles; `merged` sums each into one line, for a function of axis 0 alone."""
        for spacing, size in self._resolutions(problem.rank):
            along = 0.6 * spacing if size is None else spacing
            layouts = [Grid.of(_axes(piece, along, spacing, size)) for piece in problem.pieces]
            allowance = problem.left if merged else min(problem.left, _MOST_KEPT)
            expected = 4 * problem.evaluations + 10**problem.rank
            sweeps = grids.sweep(problem, layouts, _THRESHOLD, expected, allowance, not merged)
            if sweeps is None:
                return
            parts = zip(problem.pieces, layouts, sweeps, strict=True)
            total = sum(each.sums[0, 0] for each in sweeps)
            if not 0 < total < np.inf:
                return
            yield [_bundle(*part, along) for part in parts if part[2].sums[0, 0] > 1e-12 * total]


def _axes(piece: Piece, along: float, across: float, size: int | None) -> list[Axis]:
    first, *others = grids.core_widths(piece)
    rest = [grids.hermite_axis(size) if size else grids.exponential_axis(w, across) for w in others]
    return [grids.exponential_axis(first, along), *rest]


def _turned(frame: Frame, values: Callable[[Array], Array]) -> Frame:
    """Turn axis 0 to the direction in which the quantity tends to rise."""
    z = np.random.default_rng(0).standard_normal((frame.rank, 512))
    ranks = np.argsort(np.argsort(values(frame.points(z).T)))
    trend = np.linalg.lstsq(z.T, ranks - ranks.mean(), rcond=None)[0]
    turn = np.linalg.qr(np.column_stack([trend, np.eye(frame.rank)]))[0]
    return Frame(frame.centre, frame.factor @ turn)


def _bundle(piece: Piece, grid: Grid, found: Sweep, spacing: float) -> Bundle:
    frame, width = piece.frame, float(grids.core_widths(piece)[0])
    if found.kept is None:
        origins, masses = frame.centre[None], grid.by_axis(found.masses)[0][None]
        start, stop = np.flatnonzero(masses[0])[[0, -1]]
        masses = masses[:, start : stop + 1]
    else:
        indices, weights = found.kept
        keys = np.ravel_multi_index(tuple(indices.T[1:]), grid.lengths[1:])
        _, examples, lines = np.unique(keys, return_index=True, return_inverse=True)
        start = indices[:, 0].min()
        masses = np.zeros((len(examples), indices[:, 0].max() - start + 1))
        masses[lines, indices[:, 0] - start] = weights
        z = grid.nodes[indices[examples] + np.cumsum(grid.lengths) - grid.lengths]
        origins = frame.centre + z[:, 1:] @ frame.factor[:, 1:].T
    step = spacing / width
    first = float(start - 1 - grid.middle[0]) * step
    return Bundle(
        origins, width * frame.factor[:, 0], first, step, np.pad(masses, [(0, 0), (1, 1)])
    )
