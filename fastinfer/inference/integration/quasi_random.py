"""Randomised quasi-Monte Carlo: shifted copies of one Sobol net, whose scatter gives the error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import elementary
from fastinfer._kernels import quadrature as kernels
from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.problem import Estimate, Problem
from fastinfer.inference.integration.proposal import shrunk_frame

MAX_RANK = 24
_COPIES = 16
_STANDARD_ERRORS = 4.0  # Student's t with 15 degrees of freedom passes this once in 860.
_BITS = 32
_PILOT_SIZE = 512
_LARGEST_CHUNK = 1 << 13
_COORDINATE_SECONDS = 3e-8


class _Tails(NamedTuple):
    """Tukey's h transform of a normal, z = g exp(h g^2 / 2), by coordinate or along the radius."""

    h: float
    radial: bool = False

    def apply(self, normals: Array) -> tuple[Array, Array]:
        """Return z and the log of one over its density."""
        rank, squares = len(normals), normals**2
        radii = squares.sum(axis=0)
        if self.radial:
            log_gains = self.h / 2 * (radii / rank - 1)
            log_slopes = rank * log_gains + np.log1p(self.h * radii / rank)
        else:
            log_gains = self.h / 2 * squares
            log_slopes = self.h / 2 * radii + np.log((1 + self.h * squares).prod(axis=0))
        log_weights = log_slopes + radii / 2 + rank / 2 * math.log(2 * math.pi)
        return normals * np.exp(log_gains), log_weights


_CANDIDATES = (
    *(_Tails(h) for h in (0.02, 0.06, 0.15, 0.4, 1.0)),
    *(_Tails(h, radial=True) for h in (0.5, 1.5, 4.0)),
)


class _Net:
    def __init__(self, problem: Problem) -> None:
        from scipy.stats import qmc

        rng = np.random.default_rng(0)
        self.problem = problem
        self.engine = qmc.Sobol(problem.rank, bits=_BITS, seed=rng)
        self.shifts = rng.integers(1 << _BITS, size=(2 * _COPIES, problem.rank, 1), dtype=np.uint32)
        self.frames = [piece.frame for piece in problem.pieces]

    def next_digits(self, count: int) -> NDArray[np.uint32]:
        return np.ascontiguousarray((self.engine.random(count).T * 2.0**_BITS).astype(np.uint32))

    def sums(
        self, digits: NDArray[np.uint32], tails: _Tails, pilot: bool
    ) -> tuple[Array, Array, Array]:
        """Return each copy's sums, its nodes, and each piece's weights at them.

        Pilots have shifts of their own, so that choosing among them does not flatter the error.
        """
        problem = self.problem

        def task(copy: int, function: BatchFunction, control: Control) -> tuple[Array, ...]:
            uniforms = ((digits ^ self.shifts[copy + pilot * _COPIES]) + 0.5) * 2.0**-_BITS
            normals = np.empty_like(uniforms)
            elementary.apply64("ndtri", uniforms.ravel(), normals.ravel())
            z, log_weights = tails.apply(normals)
            integrands = [problem.integrand(*each, function) for each in enumerate(self.frames)]
            found = [kernels.point_sums(each, z, log_weights, control) for each in integrands]
            sums, weights = map(np.array, zip(*found, strict=True))
            return sums.sum(axis=0), z if pilot else z[:, :0], weights if pilot else weights[:, :0]

        count = _COPIES * digits.shape[1] * len(self.frames)
        problem.evaluations += count
        sums, z, weights = zip(*problem.target.run(task, _COPIES, 4 * count), strict=True)
        return np.array(sums), np.hstack(z), np.hstack(weights)

    def estimate(self, sums: Array) -> Estimate:
        """Pool the copies, with the jackknife's error."""
        problem, total = self.problem, sums.sum(axis=0)
        pooled = problem.estimate("sobol", total / _COPIES)
        others = [problem.estimate("sobol", (total - each) / (_COPIES - 1)) for each in sums]
        gaps = np.array([problem.gaps(pooled, other) for other in others])
        spread = math.sqrt(_COPIES - 1) * float(gaps.std(axis=0).max())
        # Copies that scatter widely have skewed weights, whose scatter understates their error.
        margin = _STANDARD_ERRORS * (1 + 200 * spread)
        pooled.error += math.inf if math.isnan(spread) else margin * spread
        return pooled

    def tune(self, digits: NDArray[np.uint32]) -> _Tails:
        """Move the frames to the mass, and return the tails under which weights vary least."""
        tails = _Tails(0.15 if self.problem.rank < 10 else 0.06)
        for _ in range(2):
            _, z, weights = self.sums(digits, tails, pilot=True)
            self.frames = [
                _recentred(frame, z, row) for frame, row in zip(self.frames, weights, strict=True)
            ]
        errors = [self.estimate(self.sums(digits, each, True)[0]).error for each in _CANDIDATES]
        # Light tails look best in a small pilot just when they miss mass, so lean the other way.
        return _CANDIDATES[int(np.argmin(errors * 0.9 ** np.array([0, 1, 2, 3, 4, 1, 2, 3])))]


def _recentred(frame: Frame, z: Array, weights: Array) -> Frame:
    # Damping the far points, as a Student t fit does, keeps heavy tails from inflating the frame.
    dof = 30 + 3 * frame.rank
    damping = (dof + frame.rank) / (dof + (z * z).sum(axis=0))
    return shrunk_frame(frame, z, weights, damping)


def sobol(problem: Problem, allowance: int) -> Estimate | None:
    """Double the net until the copies agree."""
    slowdown = 1 + _COORDINATE_SECONDS * problem.rank / problem.target.cost
    allowance = int(min(allowance, problem.left) / math.sqrt(slowdown))
    per_node = _COPIES * len(problem.pieces)
    pilots = len(_CANDIDATES) + 2
    if allowance < 32 * per_node * (pilots + 2):
        return None
    size = min(_PILOT_SIZE, 1 << int(math.log2(allowance / per_node / (pilots + 2))))
    limit, net = problem.evaluations + allowance, _Net(problem)
    digits = net.next_digits(size)
    tails = net.tune(digits)
    sums = net.sums(digits, tails, pilot=False)[0]
    estimate = net.estimate(sums / size)
    while not problem.is_settled(estimate) and problem.evaluations + size * per_node <= limit:
        for _ in range(max(size // _LARGEST_CHUNK, 1)):
            sums += net.sums(net.next_digits(min(size, _LARGEST_CHUNK)), tails, pilot=False)[0]
        size *= 2
        before, estimate = estimate, net.estimate(sums / size)
        # Doubling rarely gains more than this; a copy's luck often seems to.
        estimate.error = max(estimate.error, min(before.error / 3, 3 * estimate.error))
    return estimate
