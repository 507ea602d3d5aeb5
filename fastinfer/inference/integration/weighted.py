"""Importance sampling of any batch function: adapt a proposal, draw from it, smooth the weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import quadrature as kernels
from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array
from fastinfer.errors import InferenceError
from fastinfer.inference.integration import pareto, proposal
from fastinfer.inference.integration.frames import Frame, Mixture
from fastinfer.inference.integration.problem import fit_piece
from fastinfer.inference.integration.proposal import Component
from fastinfer.inference.integration.target import Source, Target, as_target
from fastinfer.seeding import as_generator

_PAIRS_PER_TASK = 512
_GOOD_EFFICIENCY = 0.8
MOST_ROUNDS = 8
_MOST_CORES = 8


class WeightedDraws:
    """Points with Pareto-smoothed weights. Rows 2i and 2i + 1 are an antithetic pair.

    Attributes
    ----------
    points : ndarray, shape (count, dim)
    log_ratios : ndarray
        Of the density to the proposal, before smoothing.
    strata : ndarray of int
        The component that each point came from.
    weights : ndarray
        Smoothed, and summing to 1.
    k_hat, ess, log_integral : float
    """

    def __init__(self, points: Array, log_ratios: Array, strata: NDArray[np.intp]) -> None:
        if not (log_ratios > -np.inf).any():
            raise InferenceError("The density is zero at every importance draw; try fi.sample.")
        self.points, self.log_ratios, self.strata = points, log_ratios, strata
        self.log_weights, self.k_hat = pareto.smooth(log_ratios)
        top = float(self.log_weights.max())
        weights = np.exp(self.log_weights - top)
        self.log_integral = top + math.log(weights.mean())
        self.weights = weights / weights.sum()
        self.ess = proposal.effective_size(self.weights)

    def joined(self, other: WeightedDraws) -> WeightedDraws:
        """Pool with further draws from the same proposal."""
        paired = slice(len(self.points) // 2 * 2)
        return WeightedDraws(
            np.concatenate([self.points[paired], other.points]),
            np.concatenate([self.log_ratios[paired], other.log_ratios]),
            np.concatenate([self.strata[paired], other.strata]),
        )

    @cached_property
    def log_integral_error(self) -> float:
        """The standard error of `log_integral`."""
        return float(self._error_of_sum(self.weights))

    @np.errstate(all="ignore")
    def moments(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """Return the means and sds of columns of `values`, then their standard errors in sds."""
        weights, rows = self.weights, np.array(values.T, dtype=np.float64, order="C")
        # Measured from one of the values, a constant has an sd of exactly zero.
        origin = values[weights.argmax()]
        rows -= origin[:, None]
        if not weights.all():
            rows[:, weights == 0] = 0
        shift = rows @ weights
        rows -= shift[:, None]
        mean, squares = origin + shift, rows * rows
        variance = squares @ weights
        squares -= variance[:, None]
        rows *= weights
        squares *= weights
        sd = np.sqrt(variance)
        unit = np.where(sd > 1e-13 * abs(mean), sd, np.inf)
        return mean, sd, self._error_of_sum(rows) / unit, self._error_of_sum(squares) / unit**2 / 2

    @cached_property
    def _membership(self) -> tuple[Array, Array, Array]:
        """Each pair's stratum as a 0-1 column, what averages a stratum, and Bessel's factors."""
        strata = self.strata[: len(self.strata) // 2 * 2 : 2]
        sizes = np.bincount(strata)
        members = (np.arange(len(sizes))[:, None] == strata).astype(np.float64)
        spare = np.maximum(sizes - 1, 1)
        return members, (sizes > 1) / np.maximum(sizes, 1), (sizes / spare) @ members

    def _error_of_sum(self, terms: Array) -> Array:
        """Return the standard error of each row's sum. Pairs vary about their stratum's mean."""
        members, averaging, factors = self._membership
        pairs = terms[..., : 2 * len(factors) : 2] + terms[..., 1::2]
        pairs -= (pairs @ members.T * averaging) @ members
        return np.asarray(np.sqrt((pairs * pairs) @ factors))


class Sampler:
    """Draws from a proposal that starts as the Laplace fit and is adapted once."""

    def __init__(self, target: Target, cores: list[Component], rng: Any = None) -> None:
        self.target, self.cores, self.rng = target, cores, as_generator(rng)

    @classmethod
    def on_peaks(cls, target: Target, frames: Sequence[Frame], rng: Any = None) -> Sampler:
        """Start with a component on each peak."""
        with np.errstate(all="ignore"):
            pieces = [fit_piece(target, frame)[0] for frame in frames]
        cores = proposal.laplace_cores([p.frame for p in pieces], [p.height for p in pieces])
        return cls(target, cores, rng)

    def draw(self, count: int) -> WeightedDraws:
        """Give each component its share of the draws, and weigh all against the whole mixture."""
        components, pairs = proposal.with_guards(self.cores), (count + 1) // 2
        ends = np.round(np.cumsum([each.share for each in components]) * pairs).astype(int)
        counts = np.diff(ends, prepend=0).tolist()
        drawn = [
            (c._replace(share=n / pairs), n) for c, n in zip(components, counts, strict=True) if n
        ]
        mixture = _mixture([component for component, _ in drawn])
        tasks = [
            (component, min(_PAIRS_PER_TASK, total - start))
            for component, total in drawn
            for start in range(0, total, _PAIRS_PER_TASK)
        ]
        seeds = self.rng.integers(2**63, size=len(tasks))

        def task(index: int, function: BatchFunction, control: Control) -> tuple[Array, Array]:
            component, size = tasks[index]
            z = _antithetic_t(component, size, np.random.default_rng(seeds[index]))
            integrand = self.target.bare(function, component.frame, mixture)
            points, log_ratios = kernels.weigh_draws(integrand, z, control)
            return points.T, log_ratios

        rank = self.cores[0].frame.rank
        own_cost = 1e-8 * rank + 2e-10 * rank**2 * len(drawn)
        found = self.target.run(task, len(tasks), count * (1 + own_cost / self.target.cost))
        points, log_ratios = (np.concatenate(part)[:count] for part in zip(*found, strict=True))
        strata = np.repeat(np.arange(len(counts)), 2 * np.array(counts))[:count]
        return WeightedDraws(np.ascontiguousarray(points), log_ratios, strata)

    @np.errstate(all="ignore")
    def adapt(self, count: int, rounds: int = MOST_ROUNDS) -> WeightedDraws | None:
        """Refit on pilots of `count` draws while that helps, and keep the best proposal.

        Returns the first pilot if the Laplace fit needed no change, since its draws are then valid.
        """
        best, best_score, stalls = self.cores, 0.0, 0
        for round_ in range(rounds):
            pilot = self.draw(count)
            score = pilot.ess / count / (1 + 4 * max(pilot.k_hat - 0.5, 0))
            if score >= _GOOD_EFFICIENCY:
                return None if round_ else pilot
            stalls = 0 if score > 1.1 * best_score else stalls + 1
            if score > best_score:
                best, best_score = self.cores, score
            if stalls >= (2 if best_score > 0.5 else 3) or round_ == rounds - 1:
                break
            self.refit(pilot, may_divide=round_ > 0)
        self.cores = best
        return None

    @np.errstate(all="ignore")
    def refit(self, pilot: WeightedDraws, *, may_divide: bool = False) -> None:
        """Fit the proposal to a pilot, with more components if the pilot can bear them."""
        rank, count = self.cores[0].frame.rank, len(pilot.weights)
        weights = proposal.tempered_weights(pilot.log_weights, min(20 + 5 * rank, count / 4))
        affordable = min(int(pilot.ess / (10 + rank * (rank + 3))), _MOST_CORES)
        if may_divide and affordable > len(self.cores):
            wanted = min(affordable, len(self.cores) + 3)
            self.cores = proposal.divided(self.cores, pilot.points, weights, wanted, self.rng)
        steps = 2 if len(self.cores) == 1 else 6
        self.cores = proposal.refitted(self.cores, pilot.points, weights, steps)

    def sample(self, count: int) -> WeightedDraws:
        """Adapt, then return `count` draws."""
        size = pilot_size(self.cores[0].frame.rank, count)
        pilot = self.adapt(size)
        if pilot is None or count < 2 * size:
            sample = self.draw(count)
        else:
            sample = pilot.joined(self.draw(count - size))
        if sample.k_hat > 0.6 and 0.05 < sample.ess / count < 0.5 and count > size:
            # The larger sample has reached a tail that the pilots missed.
            self.refit(sample, may_divide=True)
            self.adapt(size, rounds=3)
            return self.draw(count)
        return sample


def pilot_size(rank: int, count: int) -> int:
    """Return how many draws each round of adaptation makes, ahead of a sample of `count`."""
    return 2 * int(min(max(count / 8, 500, 20 * rank), max(2000, 100 * rank), 10_000))


def _mixture(components: Sequence[Component]) -> Mixture:
    dofs, heights = np.array([(each.dof, each.log_height) for each in components]).T.copy()
    return Mixture.on([each.frame for each in components], dofs, heights)


def _antithetic_t(component: Component, pairs: int, rng: np.random.Generator) -> Array:
    rank, dof = component.frame.rank, component.dof
    z = np.empty((rank, pairs, 2))
    z[..., 0] = rng.standard_normal((rank, pairs)) * np.sqrt(dof / rng.chisquare(dof, pairs))
    z[..., 1] = -z[..., 0]
    return z.reshape(rank, 2 * pairs)


def sample_importance(
    function: Source | Target, frames: Sequence[Frame], *, draws: int = 4000, rng: Any = None
) -> WeightedDraws:
    """Return weighted draws from the density exp(row 0) of a batch function.

    Examples
    --------
    >>> normal = BatchFunction.from_python(lambda x: -((x - 1) ** 2) / 2, 1, 1)
    >>> sample = sample_importance(normal, [Frame(np.zeros(1), np.eye(1))], rng=0)
    >>> round(math.exp(2 * sample.log_integral) / math.tau, 1), sample.k_hat < 0.5
    (1.0, True)
    """
    return Sampler.on_peaks(as_target(function), frames, rng).sample(draws)
