"""Evaluates the function a chunk at a time, in tasks whose results do not depend on the threads."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastinfer._kernels import runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, float_array
from fastinfer.distributions import Distribution
from fastinfer.errors import InputError, ShapeError
from fastinfer.inference.expectation import sources
from fastinfer.inference.expectation.sources import Source
from fastinfer.inference.expectation.tally import Moments, Ruler, Tally

_CHUNK_NUMBERS = 1 << 15
_FIRST_CHUNK = 4096
_MOST_TASKS = 64
_SOBOL_COPIES = 16
_NEAR_WRAPPING = 2.0**62
_VECTORIZED = (
    "fi.expectation calls the function on many draws at once, one per row. Write it with numpy "
    "(np.where for `if`, x[:, 0] for a coordinate, axis=-1 in sums), or wrap it in np.vectorize."
)


class Integrand:
    """The user's function. Its first chunk fixes the shape of a value and the scale of tails."""

    shape: tuple[int, ...]
    sample: Array
    ruler: Ruler

    def __init__(self, function: Callable[..., Any], laws: Sequence[Distribution], method: str):
        self.function, self.laws, self.method = function, laws, method
        self.chunk = min(_rows_for(sources.coordinates(laws)), _FIRST_CHUNK)
        self.seconds_each = 0.0

    def start(self, source: Source, count: int) -> Tally:
        """Tally the first chunk, of at most `count` draws."""
        began, arguments = time.perf_counter(), source(min(count, self.chunk))
        try:
            result = self.function(*arguments)
        except (TypeError, ValueError, IndexError) as error:
            error.add_note(_VECTORIZED)
            raise
        self.shape = np.shape(result)[1:]
        self.sample = self._checked(result, arguments)
        self.seconds_each = (time.perf_counter() - began) / len(self.sample)
        self.ruler = Ruler.of(self.sample)
        self.chunk = _rows_for(max(sources.coordinates(self.laws), math.prod(self.shape)))
        return self._tally(self.sample)

    def run(self, source: Source, count: int, control: Control) -> Tally | None:
        """Tally `count` more draws."""
        tally = None
        for done in range(0, count, self.chunk):
            if control.stopped:
                break
            arguments = source(min(self.chunk, count - done))
            latest = self._tally(self._checked(self.function(*arguments), arguments))
            tally = latest if tally is None else tally + latest
            control.advance(latest.draws)
        return tally

    def units(self, values: Array) -> Array:
        """Return the independent units among the values."""
        return (values[::2] + values[1::2]) / 2 if self.method == "antithetic" else values

    @np.errstate(over="ignore")
    def _tally(self, values: Array) -> Tally:
        return Tally(len(values), Moments.of(self.units(values)), self.ruler(values))

    def _checked(self, result: Any, arguments: list[Any]) -> Array:
        values, count = float_array("The function's result", result), len(arguments[0])
        if values.shape != (count, *self.shape) or not values.size:
            raise ShapeError(
                f"The function returned shape {values.shape} for {count} draws. {_VECTORIZED}"
            )
        values = values.reshape(count, -1)
        if getattr(result, "dtype", None) == np.int64 and abs(values).max() > _NEAR_WRAPPING:
            raise InputError(
                "The function's integers overflow 64 bits. Draws of a discrete distribution are "
                "integers: convert them with x.astype(float) first."
            )
        if not (finite := np.isfinite(values)).all():
            row = int(finite.all(axis=1).argmin())
            place = ", ".join(str(argument[row]) for argument in arguments)
            raise InputError(
                f"The function gave {values[row][~finite[row]][0]} at {place}, so it has no "
                "expectation. Keep the distribution within the function's domain."
            )
        return values


def _rows_for(width: int) -> int:
    """A power of two, as Sobol points need, that keeps a chunk in the cache."""
    return max(_CHUNK_NUMBERS >> (width - 1).bit_length(), 64)


class Run(ABC):
    """The draws so far."""

    def __init__(
        self, integrand: Integrand, rng: np.random.Generator, threads: int, progress: bool | None
    ) -> None:
        self.integrand, self.rng, self.progress = integrand, rng, progress
        self.threads = runner.thread_count(threads)
        self.tallies: list[Tally] = []
        self.history: list[tuple[int, Moments]] = []

    @abstractmethod
    def extend_to(self, draws: int) -> None:
        """Make at least this many draws in all."""

    @abstractmethod
    def next_size(self, growth: float, most: int) -> int:
        """Return how many draws to have next, if plain ones would have to grow by this factor."""

    @abstractmethod
    def units(self) -> Moments:
        """Return the moments of independent, unbiased estimates."""

    @property
    def draws(self) -> int:
        return sum(tally.draws for tally in self.tallies)

    def total(self) -> Tally:
        return functools.reduce(operator.add, self.tallies)

    def trace(self) -> tuple[Array, Array, Array]:
        """Return numbers of draws, and the flattened mean and its error after each."""
        counts, moments = zip(*self.history, strict=True)
        return (
            np.array(counts),
            np.array([m.mean for m in moments]),
            np.array([m.se for m in moments]),
        )

    def _in_tasks(self, source: Callable[[int], Source], counts: list[int]) -> list[Any]:
        return runner.run(
            lambda index, control: self.integrand.run(source(index), counts[index], control),
            len(counts),
            seconds=sum(counts) * self.integrand.seconds_each,
            threads=self.threads,
            progress=runner.Progress("Drawing", sum(counts), self.progress),
        )


class IndependentRun(Run):
    """Plain draws, or antithetic pairs."""

    def extend_to(self, draws: int) -> None:
        integrand = self.integrand
        paired = integrand.method == "antithetic"
        make, draws = sources.antithetic if paired else sources.plain, draws + paired * draws % 2
        if not self.tallies:
            self.tallies = [integrand.start(make(integrand.laws, self.rng), draws)]
            self._trace_start(1 + paired)
        left, chunk = draws - self.draws, integrand.chunk
        size = chunk * max(math.ceil(left / chunk / _MOST_TASKS), 1)
        counts = [min(size, left - start) for start in range(0, left, size)]
        seeds = self.rng.integers(2**63, size=len(counts))
        for tally in self._in_tasks(
            lambda at: make(integrand.laws, np.random.default_rng(seeds[at])), counts
        ):
            self.tallies[0] += tally
            self.history.append((self.draws, self.units()))

    def next_size(self, growth: float, most: int) -> int:
        return min(math.ceil(self.draws * growth), most)

    def units(self) -> Moments:
        return self.tallies[0].moments

    def _trace_start(self, draws_each: int) -> None:
        units = self.integrand.units(self.integrand.sample)
        counts = sorted({max(len(units) >> halvings, 1) for halvings in range(9)})
        self.history = [(count * draws_each, Moments.of(units[:count])) for count in counts]


class SobolRun(Run):
    """Independently scrambled sequences of one length, whose scatter gives the error."""

    def extend_to(self, draws: int) -> None:
        length = 1 << (math.ceil(draws / _SOBOL_COPIES) - 1).bit_length()
        if not self.tallies:
            self.sources = [
                sources.sobol(self.integrand.laws, self.rng) for _ in range(_SOBOL_COPIES)
            ]
            first = self.integrand.start(self.sources[0], min(length, 256))
            others = self._in_tasks(
                lambda at: self.sources[at + 1], [first.draws] * (_SOBOL_COPIES - 1)
            )
            self.tallies = [first, *others]
            self.history.append((self.draws, self.units()))
        while (made := self.tallies[0].draws) < length:
            more = self._in_tasks(self.sources.__getitem__, [made] * _SOBOL_COPIES)
            self.tallies = [old + new for old, new in zip(self.tallies, more, strict=True)]
            self.history.append((self.draws, self.units()))

    def next_size(self, growth: float, most: int) -> int:
        return 2 * self.draws if 2 * self.draws <= most else self.draws

    def units(self) -> Moments:
        """Sequences often agree exactly on a step function; its error is then one draw's worth."""
        units = Moments.of(np.array([tally.moments.mean for tally in self.tallies]))
        total, sample = self.total(), np.sort(self.integrand.sample, axis=0)
        step = self.integrand.ruler.reach(total.largest.max(initial=0.0))
        is_stepped = (sample[1:] == sample[:-1]).any(axis=0) & (total.moments.length > 1e-9 * step)
        one_draw = step * (_SOBOL_COPIES / total.draws)
        agree = is_stepped & (units.length < 1e-6 * one_draw)
        return dataclasses.replace(units, length=np.where(agree, one_draw, units.length))
