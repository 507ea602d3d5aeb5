"""Draws from a density of few unknowns, proposed from the cells of a quadrature grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastinfer._kernels import quadrature as kernels
from fastinfer.arguments import Array
from fastinfer.inference.integration import grids
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.integral import default_budget
from fastinfer.inference.integration.problem import Problem
from fastinfer.inference.integration.target import Target

_SPACINGS = {1: 0.02, 2: 0.12, 3: 0.35, 4: 0.6}
_MOST_NODES = 2_000_000


@np.errstate(all="ignore")
def node_draws(
    target: Target, frames: Sequence[Frame], count: int, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Return points (count, dim) and their log weights, or None if the grid would be too large.

    A cell is chosen by its node's weight and a point uniformly within it. The point's own weight is
    the density there over that at the node, which undoes the coarseness of the grid.
    """
    if frames[0].rank not in _SPACINGS:
        return None
    problem = Problem(target, frames, 1e-6, min(default_budget(target, 1.0), _MOST_NODES))
    spacings = np.full(problem.rank, _SPACINGS[problem.rank])
    layouts = [grids.exponential_grid(piece, spacings) for piece in problem.pieces]
    sweeps = grids.sweep(problem, layouts, 1e-10, np.prod(12 / spacings), problem.left, keep=True)
    if sweeps is None:
        return None
    kept = [each.kept for each in sweeps if each.kept is not None]
    totals = np.array([weights.sum() for _, weights in kept])
    if not 0 < totals.sum() < np.inf:
        return None
    parts = []
    for piece, share in enumerate(rng.multinomial(count, totals / totals.sum())):
        if share:
            indices, weights = kept[piece]
            chosen = rng.choice(len(weights), share, p=weights / totals[piece])
            cells = (
                indices[chosen] - layouts[piece].middle + rng.random((share, problem.rank)) - 0.5
            )
            points, own = _weighed(problem, piece, cells * spacings)
            parts.append((points, np.log(own / weights[chosen])))
    points, log_weights = map(np.concatenate, zip(*parts, strict=True))
    return points, log_weights


def _weighed(problem: Problem, piece: int, positions: Array) -> tuple[Array, Array]:
    frame, widths = problem.pieces[piece].frame, grids.core_widths(problem.pieces[piece])
    s = positions / widths
    z = np.ascontiguousarray((widths * grids.stretch(s)).T)
    log_slopes = grids.log_stretch_slope(s).sum(axis=1)
    [(_, weights)] = problem.target.run(
        lambda _, function, control: kernels.point_sums(
            problem.integrand(piece, frame, function), z, log_slopes, control
        ),
        1,
        len(s),
    )
    return frame.points(z).T, weights
