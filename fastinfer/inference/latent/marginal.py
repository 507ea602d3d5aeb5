"""The density of the parameters with the latents integrated out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastinfer.arguments import Array, whole_number
from fastinfer.errors import InferenceError, LimitError
from fastinfer.inference.latent.blocks import GaussHermite
from fastinfer.inference.latent.mode import Mode, find_mode
from fastinfer.inference.latent.split import Split

_LADDER = (5, 7, 11, 15, 21, 31, 45, 67, 101, 151, 227, 341)
_LARGEST_BLOCK = 3
# Rows times nodes in one evaluation: what a default rule may cost, and what any rule may.
_AFFORDABLE, _MOST_WORK = 2e8, 2e10
# Two rules that differ by this leave the finer one about 100 times closer.
_AGREEMENT = 1e-7


class Marginal:
    """log of the integral of a joint density over its latents, as a function of `theta`.

    It starts each search for the latents' mode from the last one, so use one for each thread.

    Parameters
    ----------
    split : Split
    nodes : int, optional
        Gauss-Hermite nodes for each latent; 1 is Laplace's method. By default, where the latents
        fall into small blocks, each evaluation takes as many as it needs.
    """

    def __init__(self, split: Split, nodes: int | None = None) -> None:
        self.split, self.dim, joint = split, len(split.free), split.joint
        self.nodes = nodes if nodes is None else whole_number("nodes", nodes)
        self.largest_block = int(joint.block_sizes.max())
        self.rules = [
            n
            for n in _LADDER
            if self.work(n) <= _AFFORDABLE or (n <= 31 and self.largest_block == 1)
        ]
        if self.largest_block > _LARGEST_BLOCK or len(self.rules) < 2:
            self.rules = []
        if joint.is_quadratic or (nodes is None and not self.rules):
            self.nodes = 1
        if self.nodes not in {None, 1} and (
            self.nodes > _LADDER[-1] or self.work(self.nodes) > _MOST_WORK
        ):
            raise LimitError(
                f"nodes={nodes} is too many: the most is {_LADDER[-1]}, and a block of "
                f"{self.largest_block:,} linked latents takes nodes ** {self.largest_block:,} "
                "points. Leave nodes out, or use nodes=1."
            )
        self._anchor: Mode | None = None
        self._latest: Mode | None = None
        self._integral: tuple[GaussHermite, float] | None = None
        self._rung = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_anchor": None, "_latest": None, "_integral": None}

    def work(self, nodes: int) -> float:
        """About how many rows a rule of this many nodes evaluates."""
        joint = self.split.joint
        return float(nodes) ** min(self.largest_block, 100) * max(
            joint.rows_read, 50 * joint.size, 1000
        )

    def initial_point(self) -> Array:
        return self.split.density.initial_point()[self.split.free]

    def mode(self, theta: Array) -> Mode | None:
        """The latents' mode at `theta`, or None if they have no regular one."""
        latest = self._latest
        if latest is not None and latest.theta.tobytes() == theta.tobytes():
            return latest
        guide = self._anchor or latest
        warm = None if guide is None else guide.predicted(theta)
        found = find_mode(self.split.joint, theta.copy(), warm, self.split.cold_start)
        self._latest = found or latest
        return found

    def required_mode(self, theta: Array) -> Mode:
        """`mode`, or an error that says why there is none."""
        if (found := self.mode(theta)) is None:
            raise InferenceError(self.explain(theta))
        return found

    def explain(self, theta: Array) -> str:
        """Why the latents cannot be integrated out at a point."""
        point = self.split.density.initial_point()
        point[self.split.free] = theta
        return (
            "The latents have no maximum with curvature in every direction: each needs a proper, "
            f"smooth distribution. At their starting values: {self.split.density.explain(point)}"
        )

    # The objective.

    def logp(self, x: Array) -> float:
        mode = self.mode(np.asarray(x, dtype=np.float64))
        if mode is None:
            return -math.inf
        value = mode.laplace if self.nodes == 1 else self.rule(mode)[0].value
        return value if value == value else -math.inf

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        value, gradient, _ = self._derivatives(x, with_hessian=False)
        return value, gradient

    def value_grad_hessian(self, x: Array) -> tuple[float, Array, Array]:
        return self._derivatives(x, with_hessian=True)

    @np.errstate(all="ignore")
    def _derivatives(self, x: Array, *, with_hessian: bool) -> tuple[float, Array, Any]:
        value, mode = self.logp(x), self._latest
        if mode is None or value == -math.inf:
            return value, np.full(self.dim, np.nan), np.full((self.dim, self.dim), np.nan)
        if self.nodes == 1:
            gradient, hessian = mode.gradient, mode.hessian.copy() if with_hessian else None
        elif self.nodes is None:
            gradient, hessian = self.rule(mode)[0].derivatives()
        else:
            # The curvature is that of the integral itself, which a rule of few nodes would spoil.
            gradient = self.rule(mode)[0].exact_gradient()
            hessian = self._best_curvature(mode) if with_hessian else None
        self._anchor = mode
        return value, gradient, hessian

    def _best_curvature(self, mode: Mode) -> Array:
        return self._refined(mode)[0].derivatives()[1] if self.rules else mode.hessian.copy()

    def rule(self, mode: Mode) -> tuple[GaussHermite, float]:
        """The quadrature at a mode, and, if it chose its nodes, its distance from the last rule."""
        if self._integral is None or self._integral[0].mode is not mode:
            self._integral = (
                (GaussHermite(mode, self.nodes), 0.0) if self.nodes else self._refined(mode)
            )
        return self._integral

    def _refined(self, mode: Mode) -> tuple[GaussHermite, float]:
        """The first rule that agrees with the one before it, and how far they differ."""
        finer = GaussHermite(mode, self.rules[self._rung])
        tolerance = _AGREEMENT * math.sqrt(len(finer.parts)) + 1e-13 * abs(finer.value)
        for rung in range(self._rung + 1, len(self.rules)):
            coarser, finer = finer.parts, GaussHermite(mode, self.rules[rung])
            with np.errstate(invalid="ignore"):
                error = float(np.abs(finer.parts - coarser).sum())
            if not error > tolerance:
                break
        self._rung = max(rung - (2 if error < 1e-3 * tolerance else 1), 0)
        return finer, error
