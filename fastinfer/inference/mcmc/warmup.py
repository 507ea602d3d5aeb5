"""Warm-up: growing windows that each refit the metric, then one that fixes the step size."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.mcmc.chain import (
    RECORD,
    Mover,
    Stopped,
    column,
    default_step_size,
    default_target_accept,
)
from fastinfer.inference.mcmc.metric import Metric, leapfrog_seconds, with_structure
from fastinfer.inference.mcmc.metric_fit import (
    Misfit,
    Window,
    autocorrelation_time,
    fit_scale,
    fit_stretches,
    fit_to_draws,
    stretch_fit_seconds,
)
from fastinfer.inference.mcmc.verdict import FUNNEL_E_BFMI, e_bfmi

#: A longer window is thinned to this many draws, which bounds warm-up's memory.
WINDOW_ROWS = 1000

_FINAL_SHARE = 0.1
_SHARE_BEFORE_SETTLING = 0.15
_EARLY_ITERATIONS = 25
_EARLY_DEPTH = 7
_FEWEST_FOR_STRETCHES = 12
_ITERATIONS_PAID_PER_FIT = 100
_PATIENCE = 4.0  # The most that a fit may cost, as a multiple of those iterations.
_DENSE_WALK_LIMIT = 100
_TARGETS = (default_target_accept("nuts", 1), 0.9, 0.95, 0.98)
_BLOWN_UP = 1e-3  # An acceptance that a normal posterior all but never gives.
_FEWEST_FOR_MIXING = 80
_SLOW = 4.0  # An autocorrelation time at which default runs begin to fail their check.
_MOST_THINNING = 4
_MOST_STEPS_PER_THINNED_DRAW = 256


def warm_up(mover: Mover, iterations: int) -> None:
    """Make `iterations` transitions, and leave the chain with its metric and step size."""
    if not iterations:
        return
    warmup = _Warmup(mover)
    final = max(round(_FINAL_SHARE * iterations), min(iterations // 2, 50), 1)
    # Draws far from the bulk can overflow; a fit that is not finite is passed over.
    with np.errstate(all="ignore"):
        if mover.settings.method == "nuts":
            final = warmup.adapt_to_gradients(iterations, final)
        else:
            warmup.adapt_to_draws(iterations - final)
    warmup.fix_step_size(final)
    mover.chain.has_shape = True


def windows(total: int, first: int, growth: float) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each window. The last absorbs what is too short for another."""
    start, end = 0, first
    while start < total:
        end = total if end * math.sqrt(growth) > total else end
        yield start, end
        start, end = end, max(round(end * growth), end + first)


class _Warmup:
    def __init__(self, mover: Mover) -> None:
        self.mover, self.chain, self.settings = mover, mover.chain, mover.settings
        self.dim = len(self.chain.position)
        self.chain.target_accept = self.settings.target_accept or self.chain.target_accept
        self.tuning = np.array([self.chain.step_size, self.chain.target_accept, 1.0, 0.0])
        self.patience = _PATIENCE

    def adapt_to_gradients(self, iterations: int, final: int) -> int:
        """Return how many iterations are left: `final`, or more if the metric never settles."""
        total = max(iterations - 2 * final, min(final, iterations - final))
        first = _EARLY_ITERATIONS if self.chain.has_shape else 10
        for start, end in windows(total, first, 2.5):
            is_early = end <= _EARLY_ITERATIONS
            depth = _EARLY_DEPTH if is_early else None
            points, gradients, records = self.run(end - start, self.tuning, depth)
            steps = column(records, "n_steps").sum() / (end - start)
            gain = self.refit(points, gradients, steps)
            if is_early or end < _SHARE_BEFORE_SETTLING * iterations:
                continue
            records = records[len(records) // 4 :]  # Once the step size has caught up.
            is_easy = steps < 8 * self.dim**0.25 and not column(records, "diverging").any()
            time = autocorrelation_time(points) if len(points) >= _FEWEST_FOR_MIXING else 1.0
            has_settled = end < total and is_easy and gain < 1 and time <= _SLOW
            self.tighten_if_unstable(
                self.probe(records, iterations - final - end) if has_settled else records
            )
            if has_settled or end == total:
                self.allow_for_slow_mixing(time, records, steps)
            if has_settled:
                return final
        return iterations - total

    def probe(self, records: Array, iterations: int) -> Array:
        """Add the records of single steps, for when long trajectories have no more to teach."""
        return np.concatenate([records, self.run(iterations, None, max_depth=1)[2]])

    def tighten_if_unstable(self, records: Array) -> None:
        """Raise the target acceptance if the curvature somewhere outgrows the step size."""
        target = self.chain.target_accept
        blew_up = target == _TARGETS[0] and column(records, "acceptance_rate").min() < _BLOWN_UP
        if blew_up or column(records, "diverging").any():
            self.tighten(next((tighter for tighter in _TARGETS if tighter > target), target))

    def tighten(self, target: float) -> None:
        old = self.chain.target_accept
        if self.settings.target_accept is None and target > old:
            self.chain.target_accept = self.tuning[1] = target
            self.tuning[0] *= ((1 - target) / (1 - old)) ** 0.4

    def allow_for_slow_mixing(self, time: float, records: Array, steps: float) -> None:
        """On a curved posterior, the metric that is best per gradient makes short, weak moves."""
        if time > _SLOW and self.chain.target_accept > _TARGETS[0]:
            self.tighten(_TARGETS[-1])  # Such a chain has seen little of its stiff regions.
        if self.settings.thin is None:
            # In a funnel, thinning would only make biased draws look good.
            helps = time > _SLOW and e_bfmi(column(records, "energy")) > FUNNEL_E_BFMI
            wanted = min(time / 3 + 1, _MOST_THINNING, _MOST_STEPS_PER_THINNED_DRAW / steps)
            self.chain.thin = max(int(wanted), 1) if helps else 1

    def adapt_to_draws(self, total: int) -> None:
        kind = self.settings.metric
        dense = kind == "dense" or (kind != "diagonal" and self.dim <= _DENSE_WALK_LIMIT)
        for start, end in windows(total, 10, 1.5):
            points = self.run(end - start, self.tuning)[0]
            if (metric := fit_to_draws(points, self.chain.metric, dense)) is not None:
                self.adopt(metric, default_step_size("metropolis", self.dim))

    def fix_step_size(self, iterations: int) -> None:
        steps = column(self.run(iterations, self.tuning)[2], "step_size")
        settled = np.append(steps[len(steps) // 4 + 1 :], self.tuning[0])
        self.chain.step_size = math.exp(np.log(settled).mean())

    def run(
        self, iterations: int, tuning: Array | None, max_depth: int | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the points, gradients and records of a window."""
        thin = math.ceil(iterations / WINDOW_ROWS)
        rows, odd = divmod(iterations, thin)
        if odd:
            self.run(odd, tuning, max_depth)
        (points, gradients), records = np.empty((2, rows, self.dim)), np.empty((rows, len(RECORD)))
        kept = self.mover.fill(
            points, records, thin=thin, tuning=tuning, max_depth=max_depth, gradients=gradients
        )
        if kept < rows:
            raise Stopped
        self.mover.control.advance(rows * (thin - 1))
        self.chain.step_size = float(self.tuning[0])
        return points, gradients, records

    def refit(self, points: Array, gradients: Array, steps: float) -> float:
        """Adopt a metric fitted to these draws if it suits the last third better; say how much."""
        window = Window.centred(points, gradients)
        split = 2 * len(points) // 3
        held_out = window.rows(slice(split, None))
        current = Misfit.of(self.chain.metric, held_out)
        if current.divergence < 0.25 and self.chain.has_shape:
            return 0.0
        if math.isnan(current.divergence) and self.chain.metric.kind != "diagonal":
            return math.inf  # These draws did not move, which is no ground for losing correlations.
        metric = Metric.diagonal(fit_scale(window, self.chain.metric))
        fitted = Misfit.of(metric, held_out)
        if fitted.divergence < current.divergence:
            steps = min(steps, steps * fitted.force / current.force)
        if training := self.affordable_draws(
            split, steps, min(fitted.divergence, current.divergence)
        ):
            metric = self.with_stretches(metric, window.rows(slice(split)), training, held_out)
            fitted = Misfit.of(metric, held_out)
            is_fruitless = metric.kind == "diagonal" and len(points) >= _FEWEST_FOR_MIXING
            self.patience = 0.5 if is_fruitless else _PATIENCE
        if fitted.divergence >= current.divergence:
            return 0.0
        change = current.force / fitted.force
        gain = (current.divergence - fitted.divergence) / (1 + 0.05 * fitted.divergence)
        self.adopt(metric, self.tuning[0] * (change if 0 < change < math.inf else 1), gain < 1)
        return gain

    def affordable_draws(self, available: int, steps: float, divergence: float) -> int:
        """Return how many draws to seek correlations in, given the most that they could save."""
        kind = self.settings.metric
        if kind == "diagonal" or self.dim == 1 or available < _FEWEST_FOR_STRETCHES:
            return 0
        step_seconds = leapfrog_seconds(self.settings.gradient_seconds, self.dim)
        promise = min(self.patience, divergence / 3)
        budget = promise * max(_ITERATIONS_PAID_PER_FIT, available) * steps * step_seconds
        while kind == "auto" and stretch_fit_seconds(available, self.dim) > budget:
            available = 3 * available // 4
            if available < _FEWEST_FOR_STRETCHES:
                return 0
        return available

    def with_stretches(self, diagonal: Metric, draws: Window, count: int, rest: Window) -> Metric:
        stride = len(draws.points) // count
        try:
            full = fit_stretches(diagonal.scale, draws.rows(slice(0, count * stride, stride)), rest)
        except np.linalg.LinAlgError:
            return diagonal
        noise = 1 / math.sqrt(len(rest.points))
        return with_structure(full, self.settings.metric, self.settings.gradient_seconds, noise)

    def adopt(self, metric: Metric, step_size: float, is_alike: bool = False) -> None:
        self.chain.metric = metric
        self.chain.step_size = self.tuning[0] = float(step_size)
        if not is_alike:
            self.tuning[2] = min(self.tuning[2], 3.0)  # The step size must be free to move again.
