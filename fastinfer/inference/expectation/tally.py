"""A constant-size summary of a stream of values: their moments, and their largest deviations."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.integration.pareto import fit_generalised_pareto

_KEPT = 3000
_LEAST_TAIL = 30
_LEAST_SAFE_LENGTH = 1e-140
# The very largest deviations must spread this far in logarithm, or the values are rare but bounded.
_LEAST_TOP_SPREAD = 0.25


@dataclass(frozen=True)
class Moments:
    """The count, mean and length (the root of the sum of squares) of some rows' deviations.

    A sum of squares would underflow for values such as a likelihood of 1e-200.
    """

    count: int
    mean: Array
    length: Array

    @classmethod
    def of(cls, values: Array) -> Moments:
        mean = values.mean(axis=0)
        deviations = values - mean
        length = np.sqrt(np.einsum("ij,ij->j", deviations, deviations))
        if (extreme := (length < _LEAST_SAFE_LENGTH) | (length == math.inf)).any():
            unit = np.maximum(abs(deviations[:, extreme]).max(axis=0), math.ulp(0))
            length[extreme] = unit * np.linalg.norm(deviations[:, extreme] / unit, axis=0)
        return cls(len(values), mean, length)

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap * math.sqrt(self.count * other.count / count)
        length = np.hypot(np.hypot(self.length, other.length), between)
        return Moments(count, self.mean + gap * (other.count / count), length)

    @property
    def se(self) -> Array:
        """The standard error of the mean, if the rows are independent."""
        return self.length / math.sqrt(self.count * max(self.count - 1, 1))


@dataclass(frozen=True)
class Ruler:
    """Measures how far a row lies from the centre, in the element where that is furthest."""

    centre: Array
    unit: Array

    @classmethod
    def of(cls, values: Array) -> Ruler:
        centre = np.median(values[:255], axis=0)
        unit = abs(values - centre).mean(axis=0)
        return cls(centre, np.where(unit > 0, unit, 1.0))

    def __call__(self, values: Array) -> Array:
        sizes = abs(values - self.centre)
        return sizes[:, 0] if sizes.shape[1] == 1 else (sizes / self.unit).max(axis=1)

    def reach(self, size: float) -> Array:
        """Return how far each element of a row of this size may lie from the centre."""
        return size * self.unit if len(self.unit) > 1 else np.array([size])


@dataclass(frozen=True)
class Tally:
    """`moments` are of independent units: single values, or the averages of antithetic pairs."""

    draws: int
    moments: Moments
    largest: Array
    floor: float = 0.0  # Deviations up to this can no longer be among the largest.

    def __add__(self, other: Tally) -> Tally:
        floor = self.floor
        largest = np.concatenate([self.largest, other.largest[other.largest > floor]])
        if len(largest) > 2 * _KEPT:
            largest = np.partition(largest, -_KEPT)[-_KEPT:].copy()
            floor = largest[0]
        return Tally(self.draws + other.draws, self.moments + other.moments, largest, floor)

    def tail(self) -> Array:
        """Return the largest deviations in rising order: enough for a Pareto fit."""
        size = int(min(self.draws / 5 + 1, 3 * self.draws**0.5, _KEPT))
        return np.sort(np.append(self.largest, np.zeros(size)))[-size:]


def tail_shape(tail: Array) -> float:
    """Return the Pareto shape of a sorted tail; 1 / shape moments exist. NaN if it is too short."""
    excesses = tail[tail > tail[0]] - tail[0]
    if len(excesses) < _LEAST_TAIL:
        return math.nan
    with np.errstate(all="ignore"):
        shape = fit_generalised_pareto(excesses)[0]
        top = tail[-_LEAST_TAIL:]
        spread = float(np.log(top[1:] / top[0]).mean())
    return shape if spread > _LEAST_TOP_SPREAD else min(shape, spread)
