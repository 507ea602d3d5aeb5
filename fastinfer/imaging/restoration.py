"""Grey and colour images: fills missing pixels, then removes Gaussian noise."""

import math

import numpy as np

from fastinfer.imaging.smoothing import Schedule, Smoother
from fastinfer.imaging.windows import Mask, Pixels, enlarged, filled, halved

# Fitted on scikit-image's astronaut, brick, chelsea, coffee, coins and rocket. Each sweep starts
# from a cleaner estimate than the last, so it can trust its bonds more.
GREY = Schedule((31.0, 53.0, 89.0), (0.95, 1.4, 2.05), 1.15)
COLOUR = Schedule((14.0, 32.0, 72.0), (0.6, 0.9, 1.35), 0.8)
FILLING = Schedule((1.0,) * 4, (96.0, 35.0, 12.0, 4.5), 5.7)
_LUMA_EMPHASIS, _CHROMA_TENSION = 0.4, 16.0
_FILLING_NEIGHBOURS = {1: 2, 2: 8, 3: 26}
_CERTAIN, _FILLED_PRECISION = 1e7, 0.25
_COARSER_SCALES, _SMALLEST_HALVED = 2, 16
_ERROR_FACTOR = 1.4  # Measured errors over mean-field's standard deviations, which run small.
_BIAS_STEPS = 4096
_FAINTEST = 1e-6  # Of the range: fainter noise is lost in float32.

# Rows are brightness and two colour differences. They are orthonormal, so noise stays white.
_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(
    np.float32
)


def fill_missing(
    planes: Pixels, known: Mask, threads: int | None, progress: bool | None
) -> tuple[Pixels, Pixels]:
    """Fill the unknown pixels of (channels, ...) planes in [0, 1]; return their variances too."""
    rough, spread = np.stack([filled(*pair) for pair in zip(planes, known, strict=True)], axis=1)
    steps = [np.diff(rough, axis=axis) for axis in range(1, rough.ndim) if rough.shape[axis] > 1]
    unit = max(float(np.mean([np.abs(step).mean() for step in steps] or 0)), _FAINTEST)
    smoother = Smoother(rough.shape[1:], _FILLING_NEIGHBOURS[rough.ndim - 1], threads, progress)
    even = np.ones(len(planes))
    means, _ = smoother.run(
        rough / unit, known * np.float32(_CERTAIN), FILLING, even / len(even), even
    )
    return np.where(known, planes, means * unit), np.where(known, np.float32(0), spread)


def remove_gaussian(
    planes: Pixels,
    known: Mask | None,
    sigma: float,
    neighbors: int,
    threads: int | None,
    progress: bool | None,
) -> tuple[Pixels, Pixels]:
    """Return the means and variances of (channels, ...) planes in [0, 1], given the noise."""
    sigma = max(sigma, _FAINTEST)
    channels, axes = len(planes), planes.ndim - 1
    schedule, emphases, tensions = GREY, np.full(channels, 1 / channels), np.ones(channels)
    precisions = None if known is None else np.where(known, np.float32(1), _FILLED_PRECISION)
    if channels == 3:
        schedule, planes = COLOUR, _mixed(_OPPONENT, planes)
        emphases = np.array([_LUMA_EMPHASIS, *[(1 - _LUMA_EMPHASIS) / 2] * 2])
        tensions = np.array([1, _CHROMA_TENSION, _CHROMA_TENSION])
        precisions = None if precisions is None else _mixed(_OPPONENT**2, precisions)

    def at_scale(
        values: Pixels, weights: Pixels | None, noise: float, depth: int
    ) -> tuple[Pixels, Pixels]:
        smoother = Smoother(values.shape[1:], neighbors, threads, progress if depth == 0 else False)
        means, variances = smoother.run(values / noise, weights, schedule, emphases, tensions)
        means = means * noise
        if depth < _COARSER_SCALES and min(values.shape[1:]) >= _SMALLEST_HALVED:
            # A few sweeps reach only a few pixels, and leave blotches that a halved image shows up.
            blocks = np.stack([halved(plane) for plane in values])
            coarse, _ = at_scale(blocks, None, noise / 2 ** (axes / 2), depth + 1)
            for plane, target in zip(means, coarse, strict=True):
                plane += enlarged(target - halved(plane), plane.shape, 2)
        return means, variances

    means, variances = at_scale(planes, precisions, sigma, 0)
    scale = (_ERROR_FACTOR * sigma) ** 2
    if channels == 3:
        return _mixed(_OPPONENT.T, means), _mixed(scale * _OPPONENT.T**2, variances)
    return means, variances * scale


def unclipped(means: Pixels, sigma: float, at_low: bool, at_high: bool) -> Pixels:
    """Undo the bias of noise that was clipped at 0 or 1, by inverting the clipped mean."""
    truths = np.linspace(0, 1, 257)

    def overshoot(margins: Pixels) -> Pixels:
        z = margins / sigma
        tails = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in z])
        return np.asarray(sigma * (np.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * tails))

    seen = truths + at_low * overshoot(truths) - at_high * overshoot(1 - truths)
    bias = (np.interp(np.linspace(0, 1, _BIAS_STEPS + 1), seen, truths)).astype(np.float32)
    bias -= np.linspace(0, 1, _BIAS_STEPS + 1)
    return np.asarray(means + bias.take((means * _BIAS_STEPS + 0.5).astype(np.intp), mode="clip"))


def _mixed(matrix: Pixels, planes: Pixels) -> Pixels:
    return np.asarray(np.einsum("ij,j...->i...", matrix, planes))
