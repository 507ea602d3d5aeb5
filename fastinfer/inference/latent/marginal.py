"""The density of the parameters with the latents integrated out, and a measure of its error."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastinfer.arguments import Array, whole_number
from fastinfer.errors import InferenceError, LimitError
from fastinfer.inference.latent.blocks import BlockIntegral, GaussHermite, Importance
from fastinfer.inference.latent.mode import Mode, find_mode
from fastinfer.inference.latent.split import Split

_LADDER = (5, 7, 11, 15, 21, 31, 45, 67, 101, 151, 227, 341)
_LARGEST_BLOCK = 3
# Rows times nodes in one evaluation: what a default rule may cost, and what any rule may.
_AFFORDABLE, _MOST_WORK = 2e8, 2e10
# Two rules that differ by this leave the finer one about 100 times closer.
_AGREEMENT = 1e-7
_WORST_QUADRATURE_ERROR = 1e-3
#: The check fails if exact integration would move an estimate by more standard errors than this.
WORST_SHIFT = 0.5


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
        self._largest_block = int(joint.block_sizes.max())
        self.rules = [
            n
            for n in _LADDER
            if self._work(n) <= _AFFORDABLE or (n <= 31 and self._largest_block == 1)
        ]
        if self._largest_block > _LARGEST_BLOCK or len(self.rules) < 2:
            self.rules = []
        if joint.is_quadratic or (nodes is None and not self.rules):
            self.nodes = 1
        if self.nodes not in {None, 1} and (
            self.nodes > _LADDER[-1] or self._work(self.nodes) > _MOST_WORK
        ):
            raise LimitError(
                f"nodes={nodes} is too many: the most is {_LADDER[-1]}, and a block of "
                f"{self._largest_block:,} linked latents takes nodes ** {self._largest_block:,} "
                "points. Leave nodes out, or use nodes=1."
            )
        self._anchor: Mode | None = None
        self._latest: Mode | None = None
        self._integral: tuple[GaussHermite, float] | None = None
        self._rung = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_anchor": None, "_latest": None, "_integral": None}

    def _work(self, nodes: int) -> float:
        joint = self.split.joint
        return float(nodes) ** min(self._largest_block, 100) * max(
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
        value = mode.laplace if self.nodes == 1 else self._rule(mode).value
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
            gradient, hessian = self._rule(mode).derivatives()
        else:
            # The curvature is that of the integral itself, which a rule of few nodes would spoil.
            gradient = self._rule(mode).exact_gradient()
            hessian = self._best_curvature(mode) if with_hessian else None
        self._anchor = mode
        return value, gradient, hessian

    def _best_curvature(self, mode: Mode) -> Array:
        return self._refined(mode)[0].derivatives()[1] if self.rules else mode.hessian.copy()

    def _rule(self, mode: Mode) -> GaussHermite:
        if self._integral is None or self._integral[0].mode is not mode:
            self._integral = (
                (GaussHermite(mode, self.nodes), 0.0) if self.nodes else self._refined(mode)
            )
        return self._integral[0]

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

    # Its own error.

    @property
    def description(self) -> str:
        """How the latents are integrated out."""
        if self.split.joint.is_quadratic:
            return "exact"
        return "Laplace" if self.nodes == 1 else "Gauss-Hermite"

    def assess(self, theta: Array, covariance: Array) -> tuple[list[str], dict[str, Any]]:
        """Reasons to doubt the integral at an estimate, and the figures behind them."""
        figures: dict[str, Any] = {"integration": self.description, "nodes": self.nodes}
        mode = self.mode(theta)
        if mode is None or self.split.joint.is_quadratic:
            return [], figures | {"loglik_error": 0.0 if mode else math.nan}
        if self.nodes is not None:
            reasons, measured = self._compared(mode, covariance)
            return reasons, figures | measured
        rule, error = self._refined(mode)
        reasons = [
            f"quadrature had not converged at {rule.nodes} nodes: the log likelihood may be "
            f"{error:.2g} off. Use fi.sample"
        ]
        figures |= {"nodes": rule.nodes, "loglik_error": error}
        return [] if error < _WORST_QUADRATURE_ERROR else reasons, figures

    def reference(self, mode: Mode) -> BlockIntegral:
        """A more accurate integral, at about the cost of a fit."""
        rows = self.split.joint.rows_read + self.split.joint.size
        if self.rules:
            cheap = [n for n in self.rules if n <= 31 and n**self._largest_block * rows <= 3e5]
            least = next((n for n in self.rules if n > (self.nodes or 1)), self.rules[-1])
            return GaussHermite(mode, max([least, *cheap]))
        return Importance(mode, 2 * int(np.clip(1.5e5 / rows, 32, 128)), rng=0)

    @np.errstate(all="ignore")
    def _compared(self, mode: Mode, covariance: Array) -> tuple[list[str], dict[str, Any]]:
        """How far a more accurate integral would move the estimates, in standard errors."""
        value, gradient = self.value_and_grad(mode.theta)
        reference, errors = self.reference(mode), np.sqrt(np.diagonal(covariance))
        moves = reference.gradients() @ covariance / np.where(errors > 0, errors, np.inf)
        shifts = np.abs(
            moves.sum(axis=0) - gradient @ covariance / np.where(errors > 0, errors, np.inf)
        )
        figures = {"loglik_error": value - reference.value, "shift": float(shifts.max(initial=0))}
        noise = np.zeros(self.dim)
        if isinstance(reference, Importance):
            pairs = moves[::2] + moves[1::2]
            noise = pairs.std(axis=0) * math.sqrt(len(pairs))
            figures |= {
                "loglik_error_se": reference.value_error,
                "shift_se": float(noise.max(initial=0)),
            }
        if np.all(shifts - 2 * noise <= WORST_SHIFT):
            return [], figures
        worst = int(np.argmax(shifts - 2 * noise))
        name = self.split.density.names[self.split.free[worst]]
        method = "Laplace's approximation" if self.nodes == 1 else f"a rule of {self.nodes} nodes"
        mend = "Leave nodes out" if self.rules else "Use fi.sample"
        return [
            f"{method} is poor here: exact integration would move {name} by about "
            f"{shifts[worst]:.2g} standard errors and the log likelihood by "
            f"{reference.value - value:+.2g}. {mend}"
        ], figures
