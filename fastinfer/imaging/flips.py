"""Two-level images with flipped pixels: an Ising prior whose parameters come from the image."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastinfer import ising
from fastinfer.imaging.windows import Pixels, along
from fastinfer.ising.variational import relax

_FLATTEST_SHARE = 0.25
_GREATEST_RATE = 0.45
_MOSTLY_NOISE = 1.7  # Lone pixels are erased while under this many times the flip rate.
_ANNEALING_SWEEPS, _MAX_SWEEPS, _TOLERANCE = 6, 60, 0.02


class FlipModel(NamedTuple):
    """The chance that a pixel is flipped, and the coupling of the prior."""

    probability: float
    coupling: float

    @property
    def evidence(self) -> float:
        """The field that an observed pixel exerts."""
        return math.log(1 / self.probability - 1) / 2 if self.probability else math.inf


def fit_flips(spins: Pixels, probability: float | None, coupling: float | None) -> FlipModel:
    """Estimate what is not given, from int8 spins that are 0 where missing."""
    near, far = correlation(spins, 1), correlation(spins, 2)
    error = 0.0
    if probability is None:
        rates = [_rate_in_flat_parts(spins.ravel(), sums) for sums in _window_sums(spins)]
        probability, error = min(rates, key=sum)
        # Independent flips never make next neighbours less alike than those beyond; dithering does.
        dithered = far - near > 0.02 + 3 / math.sqrt(spins.size)
        probability = 0.0 if dithered else min(probability, _GREATEST_RATE)
    if coupling is None:
        # The first sees fine detail but leans on the flip rate; the second is free of it.
        by_rate = 1 - near / (1 - 2 * min(probability + 1.5 * error, _GREATEST_RATE)) ** 2
        roughness = max(by_rate, 1 - far / near if near > 0 else 1)
        coupling = coupling_for(roughness, probability, spins.ndim)
        erasing = 0.53 * FlipModel(probability, 0).evidence / spins.ndim
        if coupling < erasing < math.inf and _lone_rate(spins) < _MOSTLY_NOISE * probability:
            coupling = erasing
    return FlipModel(probability, coupling)


def coupling_for(roughness: float, probability: float, axes: int) -> float:
    """Return the coupling for a clean image whose neighbours' correlation is 1 - roughness.

    It is near the one that gives a square lattice that correlation (Onsager), with a slope fitted
    on thresholded photographs and text. Other grids get the same total pull on a site.
    """
    slope = 0.088 + 0.2 * min(probability, 0.2)
    return (0.73 - slope * math.log(min(max(roughness, 0.005), 0.5) / 0.02)) * 2 / axes


def posterior_means(
    field: Pixels, coupling: float, threads: int | None, progress: bool | None
) -> Pixels:
    """Return each pixel's mean spin by annealed mean-field."""
    model = ising.grid(field, coupling)
    betas = model.cooling_betas(_ANNEALING_SWEEPS)
    run = relax(model, _TOLERANCE, _MAX_SWEEPS, None, betas, threads=threads, progress=progress)
    return run.finish()


def correlation(spins: Pixels, lag: int) -> float:
    """Return the mean product of known spins this far apart along an axis."""
    agree = pairs = 0
    for axis in range(spins.ndim):
        products = spins[along(axis, slice(lag, None))] * spins[along(axis, slice(-lag))]
        agree += int(np.count_nonzero(products > 0))
        pairs += int(np.count_nonzero(products))
    return float(2 * agree / pairs - 1) if pairs else 0.0


def _lone_rate(spins: Pixels) -> float:
    """Return how often a pixel opposes all that it is bonded to, as a thin diagonal does too."""
    sums = spins + sum(np.roll(spins, by, axis) for axis in range(spins.ndim) for by in (1, -1))
    return _rate_in_flat_parts(spins.ravel(), sums.ravel())[0]


def _window_sums(spins: Pixels) -> list[Pixels]:
    """Sum the flat image over a small window, one to fit between lines of text, and a large one.

    Each result lacks the pixels at both ends whose windows do not fit.
    """

    def pooled(values: Pixels, stride: int, count: int = 3) -> Pixels:
        length = max(len(values) - (count - 1) * stride, 0)
        sums: Pixels = values[:length] + values[stride : stride + length]
        for start in range(2 * stride, count * stride, stride):
            sums += values[start : start + length]
        return sums

    strides = [math.prod(spins.shape[axis + 1 :]) for axis in range(spins.ndim)]
    small = functools.reduce(pooled, strides, spins.ravel())
    windows = [small, pooled(small, 3, 3 if spins.ndim == 3 else 7)]
    if spins.ndim == 2:
        windows.append(pooled(pooled(small, 3), 3 * strides[0]))
    return windows


def _rate_in_flat_parts(spins: Pixels, sums: Pixels) -> tuple[float, float]:
    """Return how often a pixel opposes the most uniform surroundings, and the error of that.

    Only the surroundings choose the pixels, so real detail is the one bias, and it is upward.
    """
    centres = spins[(len(spins) - len(sums)) // 2 :][: len(sums)]
    support = sums - centres
    support *= centres
    sample = np.abs(support[:: len(sums) // 2048 | 1])
    at_least = np.bincount(sample, minlength=2)[:0:-1].cumsum()[::-1]
    level = int(np.count_nonzero(at_least >= _FLATTEST_SHARE * at_least[0]))
    opposed = np.count_nonzero(support <= -level)
    count = opposed + np.count_nonzero(support >= level)
    return (float(opposed / count), math.sqrt(opposed + 1) / float(count)) if count else (0.0, 1.0)
