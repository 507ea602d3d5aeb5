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


class Split(NamedTuple):
    """Independent blocks of coordinates, and how the quantities depend on them.

    Each quantity is a sum of a function of each block or, where `is_product`, a product.
    """

    blocks: list[list[int]]
    is_product: NDArray[np.bool_]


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


def _differ(one: Array, other: Array, size: Array, tolerance: Array | float) -> NDArray[np.bool_]:
    return np.asarray(abs(one - other) > tolerance + 1e-14 * size)


def _linked(
    target: Target, base: Array, points: Array, tolerance: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which pairs of coordinates interact, and which coordinates each quantity uses."""
    dim = len(base)
    links = np.eye(dim, dtype=bool)
    rows, columns = np.triu_indices(dim, 1)
    masks = np.vstack([np.zeros(dim, bool), links, links[rows] | links[columns]])
    values = _moved(target, base, points, masks)
    centre, alone, paired = values[0, :1], values[0, 1 : dim + 1], values[0, dim + 1 :]
    additive = alone[rows] + alone[columns] - centre
    links[rows, columns] = _differ(paired, additive, abs(paired) + abs(centre), tolerance).any(1)
    return links | links.T, (values[1:, 1 : dim + 1] != values[1:, :1]).any(axis=2)


def _connected(links: NDArray[np.bool_]) -> list[list[int]]:
    for _ in range(len(links).bit_length()):
        links = links @ links
    leaders = links.argmax(axis=1)
    return [np.flatnonzero(leaders == leader).tolist() for leader in sorted(set(leaders.tolist()))]


def _forms(
    target: Target, base: Array, points: Array, blocks: list[list[int]], tolerance: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]] | None:
    """Return which quantities are sums over the blocks and which products.

    Returns None unless the log density is such a sum at every point, in the far tails too.
    """
    masks = np.zeros((len(blocks) + 2, len(base)), dtype=bool)
    for mask, block in zip(masks, blocks, strict=False):
        mask[block] = True
    masks[-1] = True
    values = _moved(target, base, points, masks)
    values[0] = np.where(values[0] < np.inf, values[0], -np.inf)
    parts, centre, whole = values[:, :-2], values[:, -2:-1], values[:, -1]
    sums = centre[:, 0] + (parts - centre).sum(axis=1)
    fall = np.maximum(centre[0, 0] - np.maximum(whole[0], sums[0]), 0)
    allowed = tolerance * np.exp(fall / 4)  # Where there is little mass, a misfit matters less.
    sizes = abs(parts).sum(axis=1) + len(blocks) * abs(centre[:, 0])
    if (_differ(whole[0], sums[0], abs(centre[0, 0]) * len(blocks), allowed) & (fall < 200)).any():
        return None
    products = centre[:, 0] * (parts / centre).prod(axis=1)
    is_sum = abs(whole - sums) <= 1e-14 * sizes + allowed * abs(parts - centre).sum(axis=1)
    is_product = abs(whole - products) <= allowed * abs(whole)
    ignored = ~(fall < 200) | ~np.isfinite(sizes)
    return (is_sum | ignored)[1:].all(axis=1), (is_product | ignored)[1:].all(axis=1)


def split(target: Target, frames: Sequence[Frame], rtol: float) -> Split | None:
    """Split the coordinates as finely as leaves the log density a sum over blocks, if at all.

    The blocks of a quantity that is neither a sum nor a product over them stay together.
    """
    base, rng = frames[0].centre, np.random.default_rng(0)
    tolerance = min(rtol / 100, 1e-9)
    links, uses = _linked(target, base, scatter(frames, np.ones(_TRIALS), rng), tolerance)
    spreads = np.concatenate([np.linspace(1, 4, _CONFIRMATIONS), np.geomspace(4, 1e4, 32)])
    points = scatter(frames, spreads, rng)
    for _ in range(2):
        blocks = _connected(links)
        if len(blocks) == 1 or not (forms := _forms(target, base, points, blocks, tolerance)):
            return None
        is_sum, is_product = forms
        if (is_sum | is_product).all():
            return Split(blocks, ~is_sum)
        tangled = uses[~(is_sum | is_product)]
        links |= tangled.T @ tangled
    return None
