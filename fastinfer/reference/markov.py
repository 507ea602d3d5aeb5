"""Markov chain transitions: the No-U-Turn sampler and random-walk Metropolis."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.reference import streams

if TYPE_CHECKING:
    from fastinfer._kernels.control import Control
    from fastinfer._kernels.functions import PointFunction

#: scale, directions, stretch, factor. Whitened steps are multiplied by the lower triangular factor
#: or, where it is None, by diag(scale) (I + directions' diag(stretch - 1) directions).
MetricArrays: TypeAlias = tuple[Array, Array, Array, Array | None]

#: The position, the random stream, and the tuning: step size, target acceptance, the adaptation's
#: clock (zero turns it off) and its last error. All three are updated in place.
ChainState: TypeAlias = tuple[Array, NDArray[np.uint64], Array]


def nuts(
    function: PointFunction,
    metric: MetricArrays,
    state: ChainState,
    thin: int,
    max_depth: int,
    points: Array,
    gradients: Array | None,
    records: Array,
    control: Control,
) -> int:
    """Fill `points` with every `thin`-th draw, and return how many were made before any stop.

    A row of `records` holds the log density, energy, mean acceptance, step size, number of
    gradients, tree depth, divergences and hits of the depth limit.
    """
    position, stream, tuning = state
    matrix = _matrix(metric)
    here = _State(position.copy(), np.zeros_like(position), *function(position))
    for kept, record in enumerate(records):
        record[:] = 0
        for _ in range(thin):
            if control.stopped:
                return kept
            with np.errstate(all="ignore"):
                path = _Trajectory(function, matrix, stream, here, tuning[0])
                here, acceptance = path.sample(max_depth), np.mean(path.acceptances)
            record[[0, 1, 3, 5]] = here.log_density, here.energy, tuning[0], path.depth
            counts = acceptance / thin, len(path.acceptances), path.diverged, not path.ended
            record[[2, 4, 6, 7]] += counts
            _adapt(tuning, float(acceptance))
        points[kept] = position[:] = here.position
        if gradients is not None:
            gradients[kept] = here.gradient
        control.advance(1)
    return len(points)


def metropolis(
    function: PointFunction,
    metric: MetricArrays,
    state: ChainState,
    thin: int,
    points: Array,
    records: Array,
    control: Control,
) -> int:
    """Do as `nuts` does, with normal random-walk proposals."""
    position, stream, tuning = state
    matrix, here, log_density = _matrix(metric), position.copy(), function(position)[0]
    for kept, record in enumerate(records):
        record[:] = 0
        for _ in range(thin):
            if control.stopped:
                return kept
            proposal = here + tuning[0] * matrix @ _normals(stream, len(here))
            proposed = function(proposal)[0]
            acceptance = math.exp(min(proposed - log_density, 0)) if np.isfinite(proposed) else 0
            if streams.next_uniform(stream) < acceptance:
                here, log_density = proposal, proposed
            record[[0, 3, 4]] = log_density, tuning[0], thin
            record[2] += acceptance / thin
            _adapt(tuning, acceptance)
        points[kept] = position[:] = here
        control.advance(1)
    return len(points)


def _normals(stream: NDArray[np.uint64], count: int) -> Array:
    streams.fill_normal(stream, normals := np.empty(count))
    return normals


def _matrix(metric: MetricArrays) -> Array:
    scale, directions, stretch, factor = metric
    if factor is not None:
        return np.tril(factor)
    return scale[:, None] * (np.eye(len(scale)) + directions.T * (stretch - 1) @ directions)


def _adapt(tuning: Array, acceptance: float) -> None:
    step, target, clock, last_error = tuning
    if clock:
        error = acceptance - target
        clock += error * last_error < 0
        step *= math.exp(max(error / (2 * (1 - target) * clock**0.75), -1))
        tuning[:] = np.clip(step, 1e-100, 1e100), target, clock, error


class _State(NamedTuple):
    position: Array
    momentum: Array
    log_density: float
    gradient: Array

    @property
    def energy(self) -> float:
        return float(self.momentum @ self.momentum / 2 - self.log_density)


def _turns(states: list[_State]) -> bool:
    """Test the whole, and each half with the nearest state of the other."""
    momenta, half = np.array([state.momentum for state in states]), len(states) // 2
    parts = momenta, momenta[: half + 1], momenta[half - 1 :]
    return any(part.sum(axis=0) @ part[end] <= 0 for part in parts for end in (0, -1))


class _Trajectory:
    """One transition, with every state kept in order of time."""

    def __init__(
        self,
        function: PointFunction,
        matrix: Array,
        stream: NDArray[np.uint64],
        start: _State,
        step: float,
    ) -> None:
        self.function, self.matrix, self.stream, self.step = function, matrix, stream, step
        self.start = start._replace(momentum=_normals(stream, len(matrix)))
        self.acceptances: list[float] = []
        self.depth = 0
        self.diverged = self.ended = False

    def sample(self, max_depth: int) -> _State:
        states, chosen = [self.start], self.start
        while not self.ended and self.depth < max_depth:
            forward = streams.next_uniform(self.stream) < 0.5
            edge, step = (states[-1], self.step) if forward else (states[0], -self.step)
            added, proposed = self.subtree(edge, step, len(states))
            self.depth += 1
            if not self.ended:
                if self.accepts(added, states):
                    chosen = proposed
                states = states + added if forward else added[::-1] + states
                self.ended = _turns(states)
        return chosen

    def subtree(self, state: _State, step: float, size: int) -> tuple[list[_State], _State]:
        added: list[_State] = []
        proposed = state
        while len(added) < size and not self.ended:
            state = self.leapfrog(state, step)
            added.append(state)
            error = state.energy - self.start.energy
            self.diverged = not -np.inf < error <= 1000
            self.acceptances.append(0 if self.diverged else math.exp(min(-error, 0)))
            if not self.diverged and (len(added) == 1 or self.accepts([state], added)):
                proposed = state
            finished = (2**k for k in range(1, self.depth + 1) if len(added) % 2**k == 0)
            self.ended = self.diverged or any(_turns(added[-count:]) for count in finished)
        return added, proposed

    def leapfrog(self, state: _State, step: float) -> _State:
        momentum = state.momentum + step / 2 * state.gradient @ self.matrix
        position = state.position + step * self.matrix @ momentum
        value, gradient = self.function(position)
        return _State(position, momentum + step / 2 * gradient @ self.matrix, value, gradient)

    def accepts(self, new: list[_State], old: list[_State]) -> bool:
        """Return True with probability min(1, weight of `new` / weight of `old`)."""
        above, below = (np.logaddexp.reduce([-s.energy for s in part]) for part in (new, old))
        return bool(math.log(streams.next_uniform(self.stream)) < above - below)
