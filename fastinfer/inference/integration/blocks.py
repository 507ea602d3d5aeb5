"""Finds groups of coordinates that are independent, so that an integral splits into a product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.target import Target

_TRIALS = 4
_CONFIRMATIONS = 192


class Block(NamedTuple):
    """Coordinates, and a mask of the quantities that depend on them."""

    coordinates: list[int]
    followed: NDArray[np.bool_]


def frames_of(coordinates: Sequence[int], frames: Sequence[Frame]) -> list[Frame]:
    """Return the distinct peaks of some coordinates that are independent of the rest."""
    distinct: list[Frame] = []
    for whole in frames:
        frame = whole.restricted(coordinates, frames[0].centre)
        if not any(other.holds(frame.centre, 0.3) for other in distinct):
            distinct.append(frame)
    return distinct


def scatter(frames: Sequence[Frame], spreads: Array, rng: np.random.Generator) -> Array:
    """Return a point for each spread, as columns, from the frames in turn."""
    z = rng.standard_normal((frames[0].rank, len(spreads))) * spreads
    points = np.empty((len(frames[0].centre), len(spreads)))
    for index, frame in enumerate(frames):
        points[:, index :: len(frames)] = frame.points(z[:, index :: len(frames)])
    return points


def _moved(target: Target, base: Array, points: Array, masks: NDArray[np.bool_]) -> Array:
    """Evaluate with each mask's coordinates from `points` and the others from `base`."""
    mixed = np.where(masks.T[:, :, None], points[:, None, :], base[:, None, None])
    return target.values(mixed.reshape(len(base), -1)).reshape(-1, len(masks), points.shape[1])


def _differ(one: Array, other: Array, size: Array, tolerance: float) -> NDArray[np.bool_]:
    return np.asarray(abs(one - other) > tolerance + 1e-14 * size)


def _linked(target: Target, base: Array, points: Array, tolerance: float) -> tuple[Array, Array]:
    """Return which pairs of coordinates interact, and which coordinates each quantity uses."""
    dim = len(base)
    single = np.eye(dim, dtype=bool)
    rows, columns = np.triu_indices(dim, 1)
    masks = np.vstack([np.zeros(dim, bool), single, single[rows] | single[columns]])
    values = _moved(target, base, points, masks)
    centre, alone, paired = values[0, :1], values[0, 1 : dim + 1], values[0, dim + 1 :]
    additive = alone[rows] + alone[columns] - centre
    links = np.eye(dim)
    links[rows, columns] = _differ(paired, additive, abs(paired) + abs(centre), tolerance).any(1)
    quantities = values[1:, 1 : dim + 1]
    uses = _differ(quantities, values[1:, :1], abs(quantities), 0).any(axis=2).astype(float)
    return links + links.T, uses


def _confirmed(
    target: Target, base: Array, points: Array, blocks: list[Block], tolerance: float
) -> bool:
    """Whether the blocks add up to the whole at every point, in the far tails too."""
    masks = np.zeros((len(blocks) + 2, len(base)), dtype=bool)
    for mask, block in zip(masks, blocks, strict=False):
        mask[block.coordinates] = True
    masks[-1] = True
    values = _moved(target, base, points, masks)
    heights = np.where(values[0] < np.inf, values[0], -np.inf)
    whole, centre = heights[-1], heights[-2]
    additive = centre + (heights[:-2] - centre).sum(axis=0)
    matters = np.maximum(whole, additive) > centre - 200
    size = len(blocks) * abs(centre) + 200
    if _differ(whole, additive, size, tolerance)[matters].any():
        return False
    for index, block in enumerate(blocks):
        alone, joint = values[1:, index][block.followed], values[1:, -1][block.followed]
        if _differ(alone, joint, abs(alone), 0)[:, matters].any():
            return False
    return True


def independent_blocks(target: Target, frames: Sequence[Frame], rtol: float) -> list[Block]:
    """Split the coordinates as finely as leaves the log density a sum over blocks.

    Coordinates that one quantity uses stay together. A quantity that uses none joins the first.
    """
    base, rng = frames[0].centre, np.random.default_rng(0)
    dim, tolerance = len(base), min(rtol / 100, 1e-9)
    whole = [Block(list(range(dim)), np.ones(target.function.width - 1, dtype=bool))]
    links, uses = _linked(target, base, scatter(frames, np.ones(_TRIALS), rng), tolerance)
    reach = links + uses.T @ uses > 0
    for _ in range(dim.bit_length()):
        reach = reach @ reach
    leaders = reach.argmax(axis=1)
    owners = leaders[uses.argmax(axis=1)]
    blocks = [
        Block(np.flatnonzero(leaders == leader).tolist(), owners == leader)
        for leader in sorted(set(leaders.tolist()))
    ]
    if len(blocks) == 1:
        return whole
    spreads = np.concatenate([np.linspace(1, 4, _CONFIRMATIONS), np.geomspace(4, 1e4, 32)])
    points = scatter(frames, spreads, rng)
    return blocks if _confirmed(target, base, points, blocks, tolerance) else whole
