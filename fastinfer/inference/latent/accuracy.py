"""The error of an integral over the latents, and how far it moves the estimates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.inference.latent.annealing import Annealed, UnstableError
from fastinfer.inference.latent.blocks import GaussHermite, Importance, Sampled
from fastinfer.inference.latent.marginal import Marginal
from fastinfer.inference.latent.mode import Mode

# The check fails if exact integration would move an estimate by more standard errors than this.
_WORST_SHIFT = 0.5
_WORST_QUADRATURE_ERROR = 1e-3
_BATCHES = 8
# Rows times nodes that a measurement may cost.
_CHEAP = 3e5
# The share of draws that must count in every block. With fewer, the weights understate the error.
_FEWEST_EFFECTIVE = 0.4


def assess(marginal: Marginal, theta: Array, covariance: Array) -> Check:
    """The verdict on the integral at an estimate."""
    mode = marginal.mode(theta)
    if mode is None or marginal.split.joint.is_quadratic:
        return Check.of(integration="exact", nodes=1, loglik_error=0.0 if mode else math.nan)
    if marginal.nodes is not None:
        try:
            return _compared(marginal, mode, covariance)
        except UnstableError:
            reason = (
                "the latents are too far from normal to measure the error of Laplace's "
                "approximation. Use fi.sample"
            )
            return Check.of([reason], integration="Laplace", nodes=1, loglik_error=math.nan)
    rule, error = marginal.rule(mode)
    reason = (
        f"quadrature had not converged at {rule.nodes} nodes: the log likelihood may be "
        f"{error:.2g} off. Use fi.sample"
    )
    reasons = [] if error < _WORST_QUADRATURE_ERROR else [reason]
    return Check.of(reasons, integration="Gauss-Hermite", nodes=rule.nodes, loglik_error=error)


def reference_nodes(marginal: Marginal, work: float = _CHEAP) -> int:
    """The nodes of a rule better than the marginal's own, for about this many rows times nodes."""
    rules, rows = marginal.rules, marginal.split.joint.rows_read
    cheap = [n for n in rules if n <= 31 and n**marginal.largest_block * rows <= work]
    return max([next((n for n in rules if n > (marginal.nodes or 1)), rules[-1]), *cheap])


def _sampled(mode: Mode) -> Sampled:
    """Plain importance sampling if its weights are even enough to trust, and else annealing."""
    rows = mode.joint.rows_read + mode.joint.size
    draws = 2 * _BATCHES * int(np.clip(_CHEAP / (2 * _BATCHES * rows), 4, 8))
    sample = Importance(mode, draws, rng=0)
    if sample.least_effective_pairs >= _FEWEST_EFFECTIVE * draws / 2:
        return sample
    return Annealed(mode, np.random.default_rng(0))


@np.errstate(all="ignore")
def _compared(marginal: Marginal, mode: Mode, covariance: Array) -> Check:
    """How far a more accurate integral would move the estimates, in standard errors."""
    value, gradient = marginal.value_and_grad(mode.theta)
    reference = GaussHermite(mode, reference_nodes(marginal)) if marginal.rules else _sampled(mode)
    errors = np.sqrt(np.diagonal(covariance))
    slopes = (
        reference.gradients(_BATCHES) if isinstance(reference, Sampled) else reference.gradient()
    )
    slopes = np.atleast_2d(slopes) - gradient
    moves = slopes @ covariance / np.where(errors > 0, errors, np.inf)
    shifts = sure = np.abs(moves.mean(axis=0))
    figures: dict[str, Any] = {
        "integration": "Laplace" if marginal.nodes == 1 else "Gauss-Hermite",
        "nodes": marginal.nodes,
        "loglik_error": value - reference.value,
        "shift": float(shifts.max()),
    }
    if isinstance(reference, Sampled):
        noise = moves.std(axis=0, ddof=1) / math.sqrt(_BATCHES)
        figures |= {"loglik_error_se": reference.value_error, "shift_se": float(noise.max())}
        sure = shifts - 2.4 * noise
    if sure.max() <= _WORST_SHIFT:
        return Check.of(**figures)
    worst, split = int(np.argmax(sure)), marginal.split
    method = (
        "Laplace's approximation" if marginal.nodes == 1 else f"a rule of {marginal.nodes} nodes"
    )
    reason = (
        f"{method} is poor here: exact integration would move "
        f"{split.density.names[split.free[worst]]} by about {shifts[worst]:.2g} standard errors "
        f"and the log likelihood by {reference.value - value:+.2g}. "
    )
    return Check.of(
        [reason + ("Leave nodes out" if marginal.rules else "Use fi.sample")], **figures
    )
