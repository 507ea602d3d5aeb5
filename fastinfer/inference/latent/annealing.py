"""The integral over a block of latents too large for plain importance sampling."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.arguments import Array
from fastinfer.distributions import variates
from fastinfer.inference.latent.blocks import Sampled
from fastinfer.inference.latent.mode import Mode

_PAIRS, _FINAL_MOVES = 4, 2
# Gauss-Legendre's rule of three nodes on (0, 1).
_POWERS = 0.5 + math.sqrt(0.15) * np.array([-1.0, 0.0, 1.0])
_WEIGHTS = np.array([5.0, 8.0, 5.0]) / 18
_STEPS = (6, 12, 24, 48)


class UnstableError(Exception):
    """The dynamics diverged at the shortest step."""


class Annealed(Sampled):
    """Draws from Laplace's normal, carried over to the latents' own distribution.

    With R the log ratio of the two densities, Hamiltonian moves take pairs of opposite draws
    through the normal times exp(power R), and the log integral gains the mean of R over the powers
    (path sampling; Gelman and Meng, 1998). The normal's part of each move is an exact quarter turn,
    which forgets the start. No move is rejected, for in many dimensions nearly all would be; the
    steps' own error is a small share of Laplace's.
    """

    def __init__(self, mode: Mode, rng: np.random.Generator) -> None:
        self.mode, self._rng, self._rung = mode, rng, 0
        self._entries = mode.joint.inner(mode.theta, mode.u)[2]
        offsets, gains, kept = self._normal(), np.zeros(2 * _PAIRS), []
        for power, weight in zip(_POWERS, _WEIGHTS, strict=True):
            offsets, log_ratios = self._moved(offsets, power)
            gains += weight * log_ratios
        for _ in range(_FINAL_MOVES):
            offsets, _ = self._moved(offsets, 1.0)
            kept.append(offsets.T)
        self._kept = np.concatenate(kept)
        self.count = len(self._kept)
        self.shares = np.full((self.count, len(mode.joint.block_sizes) + 1), 1 / self.count)
        pairs = gains.reshape(_PAIRS, 2).mean(axis=1)
        self.value = mode.laplace + float(pairs.mean())
        self.value_error = float(pairs.std(ddof=1)) / math.sqrt(_PAIRS)

    def _offsets(self, span: slice) -> Array:
        return self._kept[span]

    def _normal(self) -> Array:
        """Pairs of opposite draws from Laplace's normal, as columns."""
        noise = variates.normal(self._rng, (self.mode.joint.size, _PAIRS))
        return np.asarray(np.kron(self.mode.factor.solve(noise, half=True), [1.0, -1.0]))

    def _moved(self, offsets: Array, power: float) -> tuple[Array, Array]:
        """The draws after one move, and R at each. Steps shorten until they conserve energy."""
        velocities = self._normal()
        before = self._log_ratios(offsets)
        energies = self._energy(offsets) + self._energy(velocities) - power * before
        for steps in _STEPS[self._rung :]:
            moved, speeds = self._quarter_turn(offsets, velocities, power, steps)
            after = self._log_ratios(moved)
            errors = self._energy(moved) + self._energy(speeds) - power * after - energies
            if np.abs(errors).max() < 0.5 + 0.1 * power * np.abs(after - before).max():
                return moved, after
            self._rung += 1
        raise UnstableError

    def _quarter_turn(
        self, offsets: Array, velocities: Array, power: float, steps: int
    ) -> tuple[Array, Array]:
        """Turns under the normal alternate with kicks from the slope of R."""
        mode, step = self.mode, math.pi / 2 / steps
        state = offsets + 1j * velocities
        state *= np.exp(-0.5j * step)
        shares = np.ones((2 * _PAIRS, len(mode.joint.block_sizes) + 1))
        for left in reversed(range(steps)):
            points = self._points(state.real.T, shares)
            slopes = mode.joint.block_slopes.map(points, threads=1)[1]
            state.imag += step * power * (mode.factor.solve(slopes.T) + state.real)
            state *= np.exp((-1j if left else -0.5j) * step)
        return state.real, state.imag

    def _energy(self, columns: Array) -> Array:
        """X'Hx / 2 for each column."""
        pattern = self.mode.joint.pattern
        weights = -self.mode.pattern_weights(self._entries)
        rows = np.ascontiguousarray(columns.T)
        return np.array([np.sum(weights * x[pattern.rows] * x[pattern.columns]) for x in rows])

    def _log_ratios(self, offsets: Array) -> Array:
        parts = self.mode.joint.by_block.map(self._points(offsets.T), threads=1)[0]
        return np.asarray(parts.sum(axis=1) - self.mode.height + self._energy(offsets))
