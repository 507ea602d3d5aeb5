"""The importance proposal, a mixture of Student t, and how it is refitted to weighted draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.integration.frames import Frame, log_t_constant

# Some draws come from wide, heavy-tailed guards, which bound the weights (Hesterberg 1995).
_GUARD_SHARE = 0.1
_GUARD_DOF = 3.0
_DOFS = (1.0, 2.0, 3.0, 5.0, 8.0, 14.0, 25.0, 50.0, 120.0, 400.0)
_LEAST_SHARE = 0.02


class Component(NamedTuple):
    """A multivariate Student t, and its share of the mixture."""

    frame: Frame
    dof: float
    share: float

    @property
    def log_height(self) -> float:
        """The log of its share times its density at the centre."""
        constant = log_t_constant(self.dof, self.frame.rank)
        return math.log(self.share) + constant - self.frame.log_volume


def with_guards(cores: Sequence[Component]) -> list[Component]:
    """Return the cores, then a guard for each."""
    width = 1 + 1 / math.sqrt(cores[0].frame.rank)
    kept = [core._replace(share=core.share * (1 - _GUARD_SHARE)) for core in cores]
    return kept + [
        Component(frame.stretched(width), min(dof, _GUARD_DOF), share * _GUARD_SHARE)
        for frame, dof, share in cores
    ]


def laplace_cores(frames: Sequence[Frame], heights: Sequence[float]) -> list[Component]:
    """Return a component on each peak, weighted by its Laplace integral."""
    log_masses = np.add(heights, [frame.log_volume for frame in frames])
    # With more unknowns a t is further from the normal, so it needs more degrees of freedom.
    dof = 8.0 + 4 * frames[0].rank
    shares = _floored(np.exp(log_masses - log_masses.max()))
    return [Component(frame, dof, share) for frame, share in zip(frames, shares, strict=True)]


def effective_size(weights: Array) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def tempered_weights(log_ratios: Array, wanted: float) -> Array:
    """Return the ratios to the highest power, up to 1, that leaves `wanted` effective draws."""
    for power in 0.7 ** np.arange(40):
        weights = np.exp(power * (log_ratios - log_ratios.max()))
        if effective_size(weights) >= wanted:
            break
    return np.asarray(weights / weights.sum())


def shrunk_frame(frame: Frame, z: Array, weights: Array, damping: Array) -> Frame:
    """Move a frame to the weighted mean and scatter of `z`, as far as they stand out from noise.

    The mean, the variances and the correlations each shrink by the James-Stein factor. Without
    that, the noise in a large covariance makes a good frame worse.
    """
    rank, size = frame.rank, effective_size(weights)
    if not size > 2:
        return frame
    damped = weights * damping / (weights @ damping)
    mean = z @ damped
    centred = z - mean[:, None]
    scatter = (centred * damped) @ centred.T
    log_sds = np.log(scatter.diagonal()) / 2
    correlations = scatter / np.exp(log_sds + log_sds[:, None]) - np.eye(rank)
    if not np.isfinite(correlations).all():
        return frame

    def shrunk(change: Array, noise: float) -> Array:
        return change * max(1 - noise / max(float(np.sum(change**2)), 1e-300), 0)

    correlations = shrunk(correlations, 2 * rank * (rank - 1) / size) * size / (size + 1)
    root = np.linalg.cholesky(np.eye(rank) + correlations)
    root *= np.exp(shrunk(log_sds, rank / size))[:, None]
    return Frame(frame.centre + frame.factor @ shrunk(mean, rank / size), frame.factor @ root)


def _floored(masses: Array) -> list[float]:
    shares = np.maximum(masses / masses.sum(), _LEAST_SHARE)
    return [float(share) for share in shares / shares.sum()]


def _best_dof(squares: Array, weights: Array, rank: int) -> tuple[float, float]:
    """Return the degrees of freedom and the scale of the t that best fits these squared radii."""
    dofs = np.array(_DOFS)[:, None]
    variances = np.ones_like(dofs)
    for _ in range(4):
        damping = (dofs + rank) / (dofs + squares / variances)
        variances = ((damping * squares) @ weights / (rank * damping @ weights))[:, None]
    spread = (dofs + rank) / 2 * np.log1p(squares / (dofs * variances))
    constants = [log_t_constant(dof, rank) for dof in _DOFS]
    best = int(np.argmax(constants - rank / 2 * np.log(variances[:, 0]) - spread @ weights))
    # One step heavier than the best fit: too light a tail costs far more than too heavy a one.
    return _DOFS[max(best - 1, 0)], math.sqrt(variances[best, 0])


def refitted(
    cores: Sequence[Component], points: Array, weights: Array, steps: int
) -> list[Component]:
    """Fit the cores to weighted points (count, dim) by expectation-maximisation."""
    rank, cores = cores[0].frame.rank, list(cores)
    for step in range(steps):
        whitened = [core.frame.whitened(points).T for core in cores]
        squares = np.array([np.einsum("ij,ij->j", z, z) for z in whitened])
        dofs = np.array([[core.dof] for core in cores])
        terms = [[core.log_height] for core in cores] - (dofs + rank) / 2 * np.log1p(squares / dofs)
        owned = np.exp(terms - terms.max(axis=0))
        owned *= weights / owned.sum(axis=0)
        damping = (dofs + rank) / (dofs + squares)
        for index, share in enumerate(_floored(owned.sum(axis=1))):
            frame, dof, _ = cores[index]
            frame = shrunk_frame(frame, whitened[index], owned[index], damping[index])
            if step == steps - 1 and effective_size(owned[index]) > 30:
                radii = (frame.whitened(points) ** 2).sum(axis=1)
                dof, width = _best_dof(radii, owned[index] / owned[index].sum(), rank)
                frame = frame.stretched(width)
            cores[index] = Component(frame, dof, share)
    return cores


def divided(
    cores: Sequence[Component], points: Array, weights: Array, count: int, rng: np.random.Generator
) -> list[Component]:
    """Add narrower cores at points drawn by weight, from which a refit can follow a bent shape."""
    added = []
    for point in points[rng.choice(len(points), count - len(cores), p=weights)]:
        nearest = min(cores, key=lambda core: math.hypot(*core.frame.whitened(point)))
        added.append(Component(Frame(point.copy(), 0.7 * nearest.frame.factor), 8.0, 1 / count))
    return [core._replace(share=core.share * len(cores) / count) for core in cores] + added
