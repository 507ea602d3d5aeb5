"""Turns a grey scan under uneven light into evidence for ink or paper at each pixel."""

import numpy as np

from fastinfer.imaging import flips
from fastinfer.imaging.windows import Mask, Pixels, enlarged, window_sums

_BLOCKS_ACROSS, _LEAST_BLOCK = 48, 12
_LEAST_CONTRAST = 0.12  # Of the paper's brightness, for a block to hold ink.
_STILL_PAPER = 0.7  # A blank block darker than this share of the paper beside it is solid ink.
_LEAST_NOISE = 0.2  # Of the contrast: blurred strokes are uncertain even on a clean scan.


def paper_evidence(grey: Pixels, smooth: Pixels, sigma: float) -> tuple[Pixels, float]:
    """Return the field toward paper and a coupling, from brightness as seen and denoised.

    Black is 0.
    """
    paper = _paper_brightness(smooth, sigma)
    if paper is None:
        return np.full(grey.shape, np.inf, np.float32), 0.0
    ink_level, paper_level = _two_levels(smooth / paper)
    contrast = paper_level - ink_level
    noise = np.maximum(sigma / paper, _LEAST_NOISE * contrast)
    threshold = (ink_level + paper_level) / 2
    roughness = 1 - flips.correlation((smooth > threshold * paper).view(np.int8) * 2 - 1, 1)
    field = (grey / paper - threshold) * contrast / (2 * noise**2)
    return field.astype(np.float32), flips.coupling_for(roughness, 0.2, grey.ndim)


def _paper_brightness(smooth: Pixels, sigma: float) -> Pixels | None:
    """Measure the paper in the blocks that hold ink too, and spread outward; None if blank."""
    side = max(max(smooth.shape) // _BLOCKS_ACROSS, _LEAST_BLOCK)
    padded = np.pad(smooth, [(0, -n % side) for n in smooth.shape], mode="symmetric")
    blocks = padded.reshape([size for n in padded.shape for size in (n // side, side)])
    blocks = np.moveaxis(blocks, range(0, blocks.ndim, 2), range(smooth.ndim))
    ranked = np.sort(blocks.reshape(*blocks.shape[: smooth.ndim], -1))
    count = ranked.shape[-1]
    dark, bright = ranked[..., count // 100], ranked[..., count * 85 // 100]
    known: Mask = bright - dark > np.maximum(_LEAST_CONTRAST * bright, sigma)
    if not known.any():
        return None
    # A block on the rim of a large dark shape has too little paper for its own measure.
    known &= bright > _STILL_PAPER * ranked[..., -1 - count // 100]
    if not known.any():
        known = bright == bright.max()
    paper = np.where(known, bright, 0)
    while not known.all():
        beside = window_sums(known.astype(np.float32), 1)
        expected = window_sums(paper, 1) / np.maximum(beside, 1)
        reached = (beside > 0) & ~known
        paper[reached] = np.where(bright > _STILL_PAPER * expected, bright, expected)[reached]
        known |= reached
    return enlarged(paper.clip(1e-3 * paper.max()), smooth.shape, side)


def _two_levels(values: Pixels) -> tuple[float, float]:
    """Split a histogram by Otsu's rule, and return the two means."""
    sample = values.ravel()[:: values.size // 2**18 | 1]
    counts, edges = np.histogram(sample.clip(0, 1.2), 240, (0, 1.2))
    below, moments = counts.cumsum()[:-1], (counts * (edges[1:] + edges[:-1]) / 2).cumsum()
    above = counts.sum() - below
    low = moments[:-1] / np.maximum(below, 1)
    high = (moments[-1] - moments[:-1]) / np.maximum(above, 1)
    best = np.argmax(below * (high - low) ** 2 * above)
    return float(low[best]), float(high[best])
