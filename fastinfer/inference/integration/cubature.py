"""Adaptive cubature: halve the boxes with the largest errors. It copes with kinks and jumps."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import quadrature as kernels
from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array
from fastinfer.inference.integration.box_rules import box_rule
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.grids import REACH
from fastinfer.inference.integration.problem import Estimate, Problem

MAX_RANK = 6
_MAX_BOXES = 400_000
_POINTS_PER_TASK = 1 << 15
_CORE_WIDTH = 2.0
_NARROWEST = 1e-15
# Where each half of an axis is first cut, by rank; higher ranks take the last.
_FIRST_CUTS = ((0.25, 0.5, 1, 1.5, 2, 3, 5, 8), (1, 2, 4), (2.5,), (1, 2.5), (2.5,))


class _Boxes(NamedTuple):
    pieces: NDArray[np.intp]
    middles: Array
    halves: Array
    sums: Array
    errors: Array
    axes: NDArray[np.intp]


def _box_frame(frame: Frame) -> Frame:
    """Keep to the model's own axes, along which its kinks mostly run, unless far too correlated."""
    spreads = np.linalg.norm(frame.factor, axis=1)[frame.moving]
    if np.linalg.cond(frame.factor[frame.moving] / spreads[:, None]) > 8:
        return frame.stretched(_CORE_WIDTH)
    factor = np.zeros_like(frame.factor)
    factor[frame.moving] = np.diag(_CORE_WIDTH * spreads)
    return Frame(frame.centre, factor)


class _Cubature:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.rule = box_rule(problem.rank)
        self.frames = [_box_frame(piece.frame) for piece in problem.pieces]

    def first_layout(self) -> tuple[NDArray[np.intp], Array, Array]:
        rank, count = self.problem.rank, len(self.frames)
        positive = np.array([*_FIRST_CUTS[min(rank, len(_FIRST_CUTS)) - 1], REACH])
        cuts = np.concatenate([-positive[::-1], [0], positive])
        cells = np.tile(list(itertools.product(range(len(cuts) - 1), repeat=rank)), (count, 1))
        pieces = np.repeat(np.arange(count), len(cells) // count)
        return pieces, (cuts[cells] + cuts[cells + 1]) / 2, np.diff(cuts)[cells] / 2

    def measure(self, pieces: NDArray[np.intp], middles: Array, halves: Array) -> _Boxes:
        """Apply the rule to boxes that are sorted by piece."""
        rule, problem = self.rule, self.problem
        size = len(rule.weights)
        per_task = max(_POINTS_PER_TASK // size, 1)
        cuts = np.union1d(np.flatnonzero(np.diff(pieces)) + 1, np.arange(0, len(pieces), per_task))
        parts = [slice(*ends) for ends in itertools.pairwise([*cuts, len(pieces)])]

        def task(index: int, function: BatchFunction, control: Control) -> tuple[Any, ...]:
            part, piece = parts[index], int(pieces[parts[index].start])
            integrand = problem.integrand(piece, self.frames[piece], function)
            sums, witnesses = kernels.box_sums(
                integrand, middles[part], halves[part], rule.nodes, rule.weights, control
            )
            with np.errstate(all="ignore"):
                return sums, *rule.errors(witnesses)

        found = problem.target.run(task, len(parts), len(pieces) * size)
        problem.evaluations += len(pieces) * size
        joined: list[Any] = list(zip(*found, strict=True))
        sums, errors, axes = (np.concatenate(part) for part in joined)
        return _Boxes(pieces, middles, halves, sums, errors, axes)

    def halve(self, boxes: _Boxes, chosen: NDArray[np.intp]) -> _Boxes:
        chosen = chosen[np.argsort(boxes.pieces[chosen], kind="stable")]
        twice, rows = np.repeat(chosen, 2), np.arange(2 * len(chosen))
        middles, halves, axes = boxes.middles[twice], boxes.halves[twice], boxes.axes[twice]
        halves[rows, axes] /= 2
        middles[rows, axes] += halves[rows, axes] * np.tile([-1, 1], len(chosen))
        children = self.measure(boxes.pieces[twice], middles, halves)
        # A change in the mass that the children's own errors do not explain is charged to them.
        change = children.sums[:, 0, 0].reshape(-1, 2).sum(axis=1) - boxes.sums[chosen, 0, 0]
        unexplained = np.repeat(abs(change) - boxes.errors[chosen], 2)
        np.maximum(children.errors, unexplained / 2, out=children.errors)
        rest = np.ones(len(boxes.pieces), dtype=bool)
        rest[chosen] = False
        joined: list[Any] = [
            np.concatenate([old[rest], new]) for old, new in zip(boxes, children, strict=True)
        ]
        return _Boxes(*joined)

    def estimate(self, boxes: _Boxes) -> Estimate:
        return self.problem.estimate(self.rule.name, boxes.sums.sum(axis=0), boxes.errors.sum())


def _worst(boxes: _Boxes, allowed: float, most: int) -> NDArray[np.intp]:
    """Return the boxes near the largest error, but no more than meeting `allowed` calls for."""
    widths = np.take_along_axis(boxes.halves, boxes.axes[:, None], axis=1)[:, 0]
    errors = np.where(widths > _NARROWEST, boxes.errors, 0)
    near = np.flatnonzero(errors > max(errors.max() / 16, allowed / 2 / len(errors)))
    near = near[np.argsort(-errors[near], kind="stable")]
    needed = np.searchsorted(np.cumsum(errors[near]), errors.sum() - allowed / 2) + 1
    return near[: max(min(int(needed), most), 0)]


def adaptive_cubature(problem: Problem, allowance: int) -> Estimate | None:
    """Integrate by Gauss-Kronrod products up to three axes, and by Genz-Malik beyond."""
    cubature = _Cubature(problem)
    size, limit = len(cubature.rule.weights), problem.evaluations + min(allowance, problem.left)
    layout = cubature.first_layout()
    if problem.evaluations + 2 * size * len(layout[0]) > limit:
        return None
    boxes, orders = cubature.measure(*layout), problem.orders
    estimate = cubature.estimate(boxes)
    # Errors are relative only if the sums are scaled to about the true moments.
    is_scaled = abs(np.log(estimate.sd * problem.scales)[problem.orders > 1]).max(initial=0) < 0.5
    if not is_scaled or (orders != problem.orders).any():
        problem.rescale(estimate)
        boxes = cubature.measure(*layout)
    while not problem.is_settled(estimate := cubature.estimate(boxes)):
        most = min((limit - problem.evaluations) // (2 * size), _MAX_BOXES - len(boxes.pieces))
        chosen = _worst(boxes, problem.rtol * abs(boxes.sums[:, 0, 0].sum()), most)
        if not len(chosen):
            break
        boxes = cubature.halve(boxes, chosen)
    return estimate
