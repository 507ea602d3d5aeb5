"""Measures the Gaussian noise in an image."""

import math
from typing import NamedTuple

import numpy as np

from fastinfer.imaging.windows import Mask, Pixels

_PATCH_SIDES = {1: (24,), 2: (6, 6), 3: (3, 3, 4)}
_MOST_PATCHES = 6000
_PATCHES_PER_VALUE = 8
_WHITE_SPREAD = 1.3
_MOST_TIES = 0.6
_CLIPPED_LOSS = 3.0  # Clipping at its mean leaves noise a third of its variance.


class Floor(NamedTuple):
    """The variance of the noise, and whether it is as even across directions as white noise is."""

    variance: float
    white: bool


def gaussian_floor(plane: Pixels, known: Mask | None, clipped: bool) -> Floor:
    """Measure the noise in a plane that spans [0, 1]; one too small to tell has none.

    Noise has the same variance in every direction of the space of patches, while a picture leaves
    many directions empty. So the lower eigenvalues of the patches' covariance are those of noise.
    """
    rows, known_share = _patches(plane, known)
    size = rows.shape[1]
    enough = _PATCHES_PER_VALUE * size
    levels = rows.mean(axis=1)
    rows -= levels[:, None]
    energies = np.einsum("ij,ij->i", rows, rows)
    usable = energies > 0
    if size < 2 or usable.sum() < enough:
        return Floor(0.0, False)
    calmest, calm = np.quantile(energies[usable], [0.01, 0.25])
    if np.mean(np.diff(rows[usable & (energies <= calm)]) == 0) > _MOST_TIES:
        return Floor(0.0, False)  # Noise leaves few neighbours exactly equal.
    # Detail only adds energy, so the calmest patches bound the noise (Wilson and Hilferty).
    shape = 2 / (9 * (size - 1))
    bound = calmest / ((size - 1) * max(1 - shape - 2.33 * math.sqrt(shape), 0.1) ** 3)
    ceiling = Floor(bound * (_CLIPPED_LOSS if clipped else 1.2), False)

    def floor_of(chosen: Mask) -> Floor:
        found = _lowest_eigenvalues(rows[chosen])
        return found if found.white else min(found, ceiling)

    floor = floor_of(usable)
    if clipped:
        margins = np.minimum(levels, 1 - levels)
        far_enough = min(2.5 * math.sqrt(floor.variance), np.quantile(margins[usable], 0.75))
        if np.count_nonzero(clear := usable & (margins >= far_enough)) >= enough:
            usable, floor = clear, floor_of(clear)
    # Patches of noise alone almost all pass this, so leaving out the others adds no bias.
    plain = usable & (energies < floor.variance * (size + 6 * math.sqrt(size)))
    if np.count_nonzero(plain) >= enough:
        floor = floor_of(plain)
    return Floor(floor.variance / known_share, floor.white)


def _patches(plane: Pixels, known: Mask | None) -> tuple[Pixels, float]:
    """Gather evenly spread patches as rows, and say what share of their pixels is known."""
    for shrink in (1, 2, 3):
        sides = np.minimum(np.maximum(np.array(_PATCH_SIDES[plane.ndim]) // shrink, 2), plane.shape)
        corners = plane.shape - sides + 1
        if corners.prod() >= 2 * _PATCHES_PER_VALUE * sides.prod():
            break
    count = int(corners.prod())
    spread = np.linspace(0, count - 1, min(count, _MOST_PATCHES), dtype=int)
    starts = np.ravel_multi_index(np.unravel_index(spread, corners), plane.shape)
    places = starts[:, None] + np.ravel_multi_index(
        np.indices(sides).reshape(len(sides), -1), plane.shape
    )
    share = 1.0
    if known is not None:
        shares = known.take(places).mean(axis=1)
        kept = shares >= min(shares.mean(), shares.max())
        places, share = places[kept], max(float(shares[kept].mean()), 0.1)
    return np.asarray(plane.take(places), np.float64), share


def _lowest_eigenvalues(rows: Pixels) -> Floor:
    """Average the lowest eigenvalues, as many as leave their mean at their median (Chen, 2015)."""
    values = np.maximum(np.linalg.eigvalsh(rows.T @ rows / len(rows))[1:], 0)
    counts = np.arange(1, len(values) + 1)
    means = values.cumsum() / counts
    # Sampling alone spreads the eigenvalues of white noise, by Marchenko and Pastur's law.
    spread = _WHITE_SPREAD * (1 + 2 * math.sqrt(len(values) / len(rows)))
    white = values[len(values) // 2] < spread * values[len(values) // 8]
    return Floor(float(means[means <= values[counts // 2]][-1]), bool(white))
