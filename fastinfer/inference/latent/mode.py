"""The latents' conditional mode, and Laplace's approximation there with its exact derivatives."""

from __future__ import annotations

import functools
import math

import numpy as np

from fastinfer.arguments import Array
from fastinfer.distributions.operands import LOG_SQRT_2PI
from fastinfer.inference.latent.cholesky import Factor
from fastinfer.inference.latent.joint import Joint

_MOST_STEPS = 200
# The squared length of a Newton step, in conditional sds. The log determinant is wrong to first
# order in it, so it must be far smaller than for the joint density alone.
SETTLED = 1e-19
_NEARLY_SETTLED = 1e-9


class Mode:
    """The maximum u of f(theta, .), with the factor of H there."""

    def __init__(self, joint: Joint, theta: Array, u: Array, height: float, factor: Factor) -> None:
        self.joint, self.theta, self.u, self.height, self.factor = joint, theta, u, height, factor
        self.log_volume = joint.size * LOG_SQRT_2PI - 0.5 * factor.log_determinant
        self.laplace = height + self.log_volume

    def pattern_weights(self, matrix: Array) -> Array:
        """The c for which c . H is -trace(matrix H) / 2, from a symmetric matrix's entries."""
        weights = -matrix
        weights[self.joint.pattern.diagonal] *= 0.5
        return weights

    @functools.cached_property
    def _first_order(self) -> tuple[Array, Array, Array, Array]:
        weights = self.pattern_weights(self.factor.inverse)
        mixed, in_theta, in_u = self.joint.first_order(self.theta, self.u, weights)
        return weights, self.factor.solve(mixed), in_theta, in_u

    @property
    def drift(self) -> Array:
        """Du / dtheta."""
        return self._first_order[1]

    @property
    def gradient(self) -> Array:
        """The gradient of `laplace`, in which the mode and the curvature both move with theta."""
        _, drift, in_theta, in_u = self._first_order
        return np.asarray(in_theta + in_u @ drift)

    @functools.cached_property
    def _second_order(self) -> tuple[Array, Array]:
        """An adjoint vector stands in for the mode's second derivatives."""
        weights, drift, _, in_u = self._first_order
        directions = np.concatenate([np.eye(len(self.theta)), drift])
        point, adjoint = np.concatenate([self.theta, self.u]), self.factor.solve(in_u)
        changes, bent = self.joint.second_order(point, directions, weights, adjoint)
        return changes, directions.T @ bent

    @property
    def changes(self) -> Array:
        """DH / dtheta as the mode moves, shape (entries, parameters)."""
        return self._second_order[0]

    @functools.cached_property
    def hessian(self) -> Array:
        """The Hessian of `laplace`; the change of inverse(H) adds a trace to it."""
        changes, bent = self._second_order
        hessian = bent + 0.5 * self.factor.metric(changes)
        return np.asarray(0.5 * (hessian + hessian.T))

    def predicted(self, theta: Array) -> Array:
        """Where the mode should lie at another theta."""
        if "_first_order" not in vars(self):
            return self.u
        return np.asarray(self.u + self.drift @ (theta - self.theta))


def find_mode(
    joint: Joint, theta: Array, warm: Array | None, cold: Array, settled: float = SETTLED
) -> Mode | None:
    """Newton's method from `warm`, or from `cold` if that goes badly; None without a maximum."""
    with np.errstate(all="ignore"):
        found = None if warm is None else _climb(joint, theta, warm, cold, settled)
        return found or _climb(joint, theta, cold, None, settled)


def _climb(
    joint: Joint, theta: Array, u: Array, rival: Array | None, settled: float
) -> Mode | None:
    value, slope, entries = joint.inner(theta, u)
    height, previous = float(value), math.inf
    for _ in range(_MOST_STEPS):
        factor = Factor(joint.pattern, entries)
        regular = factor.is_definite
        if not regular:
            factor = _damped(joint, joint.inner(theta, u)[2])
        step = factor.solve(slope)
        length = float(slope @ step)
        if not (factor.is_definite and math.isfinite(height + length)):
            return None
        if regular and joint.is_quadratic and length < 1e3 + abs(height + 0.5 * length):
            return Mode(joint, theta, u + step, height + 0.5 * length, factor)
        if length < settled or 0.1 * previous < length < _NEARLY_SETTLED:
            return Mode(joint, theta, u, height, factor) if regular else None
        if rival is not None and length > 100 * joint.size:
            if joint.inner(theta, rival)[0] > height:
                return None
            rival = None
        share, rounding = 1.0, 1e-10 * (abs(height) + joint.rows_read)
        for _ in range(60):
            value, slope, entries = joint.inner(theta, trial := u + share * step)
            if value >= height - rounding or length < 1e-6:
                break
            share *= 0.5 if math.isfinite(value) else 0.1
        if share < 1e-3 and not value > height + 1e3 * rounding:
            return None  # Held up at a kink, or at the edge of the support.
        u, height, previous = trial, float(value), length
    return None


def _damped(joint: Joint, entries: Array) -> Factor:
    """The factor of H with as much added to its diagonal as makes it definite."""
    diagonal = joint.pattern.diagonal
    sizes = np.abs(entries[diagonal])
    sizes = np.where(sizes > 0, sizes, 1.0)
    for share in (1e-3, 0.1, 2.0, 30.0, 1e3, 1e6):
        shifted = entries.copy()
        shifted[diagonal] += share * sizes
        if (factor := Factor(joint.pattern, shifted)).is_definite:
            break
    return factor
