"""Shares a few sweeps over a lattice between threads, with the result of one thread.

Each thread takes a band of slabs that shrinks by a slab per step on both sides, so it needs nothing
from the others and does all its sweeps in one pass over memory. The wedges between the bands are
filled in afterwards.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from fastinfer._kernels import runner
from fastinfer._kernels.control import Control
from fastinfer.ising.lattice import Geometry

_CACHED_BYTES = 1 << 21
_WORTH_A_THREAD_SECONDS = 5e-4


class Band(NamedTuple):
    """Sweeps `start` to `stop` on the slabs [first - growth * step, last + growth * step)."""

    first: int
    last: int
    growth: int
    start: int
    stop: int


class Bands:
    """Runs ``kernel(band)`` on bands that together make whole sweeps.

    `seconds` and `size` are the time of one sweep and the bytes that it touches; `depth` is the
    most sweeps to do in one pass.
    """

    def __init__(self, geometry: Geometry, seconds: float, size: int, depth: int, threads: int):
        self.slabs = len(geometry.slab_edges) - 1
        self.colours = len(geometry.offsets)
        self.seconds = seconds
        self.count = min(
            threads, max(int(seconds * depth / _WORTH_A_THREAD_SECONDS), 1), self._widths(1)
        )
        self.depth = min(depth, (self.slabs // max(self.count, 1) - 2) // (2 * self.colours))
        self.whole = self.count == 0 or (self.count == 1 and size <= _CACHED_BYTES)

    def sweep(self, kernel: Callable[[Band], None], sweeps: int, control: Control) -> None:
        if self.whole:
            kernel(Band(0, self.slabs, 0, 0, sweeps))
            return
        edges = [self.slabs * index // self.count for index in range(self.count + 1)]
        for start in range(0, sweeps, self.depth):
            if control.stopped:
                return
            stop = min(start + self.depth, sweeps)
            bands = [Band(*pair, -1, start, stop) for pair in itertools.pairwise(edges)]
            self._run(kernel, bands, self.seconds * (stop - start))
            wedges = [Band(edge, edge, 1, start, stop) for edge in edges[:-1]]
            share = self.count * (stop - start) * self.colours / self.slabs
            self._run(kernel, wedges, self.seconds * (stop - start) * share)

    def _widths(self, sweeps: int) -> int:
        """Count the bands that fit, each wide enough for this many sweeps."""
        return self.slabs // (2 * self.colours * sweeps + 2)

    def _run(self, kernel: Callable[[Band], None], bands: list[Band], seconds: float) -> None:
        if len(bands) == 1:
            kernel(bands[0])
        else:
            runner.run(
                lambda index, _: kernel(bands[index]),
                len(bands),
                seconds=seconds,
                threads=len(bands),
            )
