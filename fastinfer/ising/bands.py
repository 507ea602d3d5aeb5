"""Shares a few sweeps over a lattice between threads, with the result of one thread.

Each thread takes a band of slabs that shrinks by a slab per step on both sides, so it needs nothing
from the others and does all its sweeps in one pass over memory. The wedges between the bands are
filled in afterwards.
"""

import itertools
import threading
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

    def sweep(self, kernel: Callable[[Band], None], sweeps: int) -> None:
        if self.whole:
            kernel(Band(0, self.slabs, 0, 0, sweeps))
            return
        edges = [self.slabs * index // self.count for index in range(self.count + 1)]
        bands = []
        for start in range(0, sweeps, self.depth):
            stop = min(start + self.depth, sweeps)
            bands += [Band(*pair, -1, start, stop) for pair in itertools.pairwise(edges)]
            bands += [Band(edge, edge, 1, start, stop) for edge in edges[:-1]]
        if self.count == 1:
            for band in bands:
                kernel(band)
        else:
            self._share(kernel, bands, self.seconds * sweeps)

    def _widths(self, sweeps: int) -> int:
        """Count the bands that fit, each wide enough for this many sweeps."""
        return self.slabs // (2 * self.colours * sweeps + 2)

    def _share(self, kernel: Callable[[Band], None], bands: list[Band], seconds: float) -> None:
        """Run rounds of `count` bands on one set of threads, each round after the one before."""
        finished = [threading.Event() for _ in bands]

        def task(index: int, _: Control) -> None:
            try:
                # Tasks start in order, so those waited for are under way.
                first = index - index % self.count
                for earlier in finished[max(first - self.count, 0) : first]:
                    earlier.wait()
                kernel(bands[index])
            finally:
                finished[index].set()

        runner.run(task, len(bands), seconds=seconds, threads=self.count)
