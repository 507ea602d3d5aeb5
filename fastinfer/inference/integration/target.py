"""A function to integrate, with what the kernels need to run it on threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import quadrature as kernels
from fastinfer._kernels import runner
from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame, Mixture

Result = TypeVar("Result")

#: A batch function or, so that each thread can have its own, something that makes one.
Source: TypeAlias = BatchFunction | Callable[[], BatchFunction]

_POLL_SECONDS = 0.02
_NODE_SECONDS = 1e-8  # What a rule itself spends on a node.


class Integrand(NamedTuple):
    """The C code's `fi_integrand`; csrc/quadrature/quadrature.h defines the fields."""

    function: BatchFunction
    centre: Array
    factor: Array
    shift: float
    offsets: Array
    scales: Array
    orders: NDArray[np.int64]
    mixture: Mixture | None
    piece: int
    batch: int


class Target:
    """A log density (row 0 of a batch function) and quantities (its other rows).

    Parameters
    ----------
    source : BatchFunction, or a callable that makes one
        Only the second can run on several threads.
    cost : float
        Rough seconds per point. It sets the default budget, so it must not be a measured time.
    threads : int, optional
    progress : bool, optional

    Examples
    --------
    >>> normal = BatchFunction.from_python(lambda x: -(x**2) / 2, 1, 1)
    >>> Target(normal).heights(np.array([[2.0, np.nan]]))
    array([ -2., -inf])
    """

    def __init__(
        self,
        source: Source,
        cost: float = 1e-7,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self._make = None if isinstance(source, BatchFunction) else source
        self.function = source if isinstance(source, BatchFunction) else source()
        self._idle = [self.function]
        self.cost = cost + _NODE_SECONDS
        self.threads = runner.thread_count(threads) if self._make else 1
        self.progress = progress
        self.batch = max(8, int(_POLL_SECONDS / self.cost))

    def values(self, points: Array) -> Array:
        """Return every row at the columns of `points`."""
        count = points.shape[1]
        if count <= self.batch:
            return self.function(points)
        starts = range(0, count, self.batch)
        return np.hstack([self.function(points[:, at : at + self.batch]) for at in starts])

    def heights(self, points: Array) -> Array:
        """Return the log density, with -inf wherever it is not finite."""
        heights = self.values(points)[0]
        return np.where(heights < np.inf, heights, -np.inf)

    def run(
        self, task: Callable[[int, BatchFunction, Control], Result], count: int, points: float
    ) -> list[Result]:
        """Run `count` tasks that evaluate about `points` points in all, each on a free function."""

        def with_function(index: int, control: Control) -> Result:
            try:
                function = self._idle.pop()
            except IndexError:
                assert self._make is not None
                function = self._make()
            try:
                return task(index, function, control)
            finally:
                self._idle.append(function)
                control.advance(1)

        return runner.run(
            with_function,
            count,
            seconds=points * self.cost,
            threads=self.threads if count > 1 else 1,
            progress=runner.Progress("integrating", count, self.progress) if count > 8 else None,
        )

    def bare(
        self, function: BatchFunction, frame: Frame, mixture: Mixture | None = None
    ) -> Integrand:
        """Return an integrand for the kernels that sum no quantities."""
        none, shift = np.zeros(function.width - 1), -frame.log_volume
        orders = none.astype(np.int64)
        return Integrand(
            function, frame.centre, frame.factor, shift, none, none, orders, mixture, 0, self.batch
        )

    def warped(self, frame: Frame, coefficients: Array) -> Target:
        """Return the target in the coordinates of a warp, with the Jacobian included."""

        def make() -> BatchFunction:
            inner = self._make() if self._make else self.function
            return kernels.warped(self.bare(inner, frame), coefficients)

        return Target(make, self.cost, self.threads, self.progress)


def as_target(source: Source | Target) -> Target:
    """Return `source` as a target."""
    return source if isinstance(source, Target) else Target(source)
