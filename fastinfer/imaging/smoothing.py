"""Gaussian mean-field for grey and colour images, with bonds that weaken between unlike patches."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels import patches, runner
from fastinfer._kernels.control import Control
from fastinfer.imaging.windows import Pixels, along

# The squared radius that holds each number of neighbours, by the number of axes.
NEIGHBOURHOODS = {
    1: {2: 1, 4: 4, 8: 16},
    2: {4: 1, 8: 2, 24: 8, 44: 13, 68: 20},
    3: {6: 1, 26: 3, 56: 5},
}
DEFAULT_NEIGHBOURS = {1: 8, 2: 24, 3: 26}

_STRETCH_PIXELS = 16384
_SECONDS_PER_BOND = 4e-10


class Schedule(NamedTuple):
    """The prior in each sweep, in units of the noise: the sum of a pixel's bonds, and the scale."""

    strengths: tuple[float, ...]
    scales: tuple[float, ...]
    falloff: float  # Bonds weaken as this power of their length.


class Prior(NamedTuple):
    """One sweep's prior, as csrc/patches/patches.h describes it."""

    strides: Pixels
    offsets: Pixels
    strengths: Pixels
    emphases: Pixels
    tensions: Pixels
    scale: float


class Smoother:
    """Runs sweeps on images of one shape."""

    def __init__(
        self, shape: tuple[int, ...], neighbors: int, threads: int | None, progress: bool | None
    ):
        self.shape, self.neighbors, self.threads, self.progress = (
            shape,
            neighbors,
            threads,
            progress,
        )
        limit = NEIGHBOURHOODS[len(shape)][neighbors]
        radius = math.isqrt(limit)
        steps = np.array(list(itertools.product(range(-radius, radius + 1), repeat=len(shape))))
        steps = steps[len(steps) // 2 + 1 :]
        self.steps = steps[(steps**2).sum(axis=1) <= limit]
        self.halo = radius + 2
        padded = [n + 2 * self.halo for n in shape]
        self.strides = np.array([math.prod(padded[axis + 1 :]) for axis in range(len(shape))])
        begin = self.halo * int(self.strides.sum())
        end = math.prod(padded) - begin
        stretch = max(_STRETCH_PIXELS, 2 * begin)
        self.stretches = [(at, min(at + stretch, end)) for at in range(begin, end, stretch)]

    def run(
        self,
        observed: Pixels,
        precisions: Pixels | None,
        schedule: Schedule,
        emphases: Pixels,
        tensions: Pixels,
    ) -> tuple[Pixels, Pixels]:
        """Return the means and variances of (channels, ...) values in units of the noise."""
        given = self._padded(observed)
        weights = None if precisions is None else self._padded(precisions)
        shares = (self.steps**2).sum(axis=1) ** (-schedule.falloff / 2)
        shares /= 2 * shares.sum()
        offsets = self.steps @ self.strides
        emphases, tensions = emphases.astype(np.float32), tensions.astype(np.float32)
        variances, *buffers = np.empty((3, *given.shape), np.float32)

        def sweeps(_: int, control: Control) -> Pixels:
            means = given
            for index, (strength, scale) in enumerate(zip(*schedule[:2], strict=True)):
                strengths = (strength * shares).astype(np.float32)
                prior = Prior(self.strides, offsets, strengths, emphases, tensions, scale)
                self._sweep(prior, [given, weights, means, buffers[index % 2], variances], control)
                means = self._reflect(buffers[index % 2])
            return means

        self.seconds = _SECONDS_PER_BOND * given.size * len(self.steps)
        count = len(schedule.scales)
        bar = runner.Progress("denoising", count * len(self.stretches), self.progress)
        (means,) = runner.run(sweeps, 1, seconds=count * self.seconds, progress=bar)
        return self._inner(means), self._inner(variances)

    def _sweep(self, prior: Prior, arrays: list[Any], control: Control) -> None:
        flat: Any = [None if array is None else array.reshape(len(array), -1) for array in arrays]
        given, weights, means, updated, variances = flat

        def update(index: int, _: Control) -> None:
            if not control.stopped:
                begin, end = self.stretches[index]
                patches.sweep(prior, given, weights, means, updated, variances, begin, end)
                control.advance(1)

        runner.run(update, len(self.stretches), seconds=self.seconds, threads=self.threads)

    def _inner(self, padded: Pixels) -> Pixels:
        return padded[(slice(None),) + (slice(self.halo, -self.halo),) * len(self.shape)]

    def _padded(self, values: Pixels) -> Pixels:
        padded = np.empty((len(values), *(n + 2 * self.halo for n in self.shape)), np.float32)
        self._inner(padded)[...] = values
        return self._reflect(padded)

    def _reflect(self, padded: Pixels) -> Pixels:
        """Mirror the image into its halo."""
        for axis, n in enumerate(self.shape, 1):
            outside = np.r_[-self.halo : 0, n : n + self.halo]
            folded = outside % (2 * n)
            inside = np.minimum(folded, 2 * n - 1 - folded)
            padded[along(axis, outside + self.halo)] = padded[along(axis, inside + self.halo)]
        return padded
