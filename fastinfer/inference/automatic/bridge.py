"""The log evidence from posterior draws, by bridge sampling (Meng and Wong, 1996).

The density is centred, whitened and made symmetric first (Meng and Schilling's third warp), which
brings a skewed posterior much nearer the standard normal at the other end of the bridge.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fastinfer.arguments import Array
from fastinfer.diagnostics import FEWEST_DRAWS, diagnose
from fastinfer.distributions import variates

if TYPE_CHECKING:
    from fastinfer.model import Density

_MOST_PER_CHAIN = 25_000
_MOST_CORRELATED = 2000
_MOST_ITERATIONS = 500


@np.errstate(all="ignore")
def bridge_evidence(
    density: Density, points: Array, rng: np.random.Generator, threads: int | None
) -> tuple[float, float]:
    """Return the log integral of a density and its standard error, from (chain, draw, dim) points.

    The first half of each chain sets the warp, and the second half stands for the posterior.
    """
    points = points[:, :: math.ceil(points.shape[1] / _MOST_PER_CHAIN / 2)]
    chains, half, dim = len(points), points.shape[1] // 2, density.dim
    warp = _Warp(density, points[:, :half].reshape(-1, dim), threads)
    if half < FEWEST_DRAWS or not math.isfinite(warp.log_volume):
        return math.nan, math.inf
    own = warp.log_ratios(warp.whitened(points[:, half:].reshape(-1, dim)))
    proposed = warp.log_ratios(variates.normal(rng, (len(own), dim)))
    estimate = float(np.median(own))
    for _ in range(_MOST_ITERATIONS):
        from_proposal = np.exp(-np.logaddexp(0, estimate - proposed))
        from_posterior = np.exp(-np.logaddexp(0, own - estimate))
        change = float(np.log(from_proposal.mean() / from_posterior.mean()))
        if not 1e-9 < abs(change) < math.inf:
            break
        estimate += change
    # Frühwirth-Schnatter (2004): the relative errors of the two averages add.
    chain_error = diagnose(from_posterior.reshape(chains, -1), threads=threads).mcse_mean
    errors = from_proposal.std() / math.sqrt(len(own)), np.nan_to_num(chain_error)
    error = math.hypot(errors[0] / from_proposal.mean(), errors[1] / from_posterior.mean())
    return estimate, error if abs(change) < 1e-6 else math.inf


class _Warp:
    def __init__(self, density: Density, points: Array, threads: int | None) -> None:
        self.threads = threads
        self.density, self.centre, self.scale = density, points.mean(axis=0), points.std(axis=0)
        self.log_volume = float(np.log(self.scale).sum())
        self.root: Array | None = None
        if density.dim <= _MOST_CORRELATED and math.isfinite(self.log_volume):
            self.root = _correlation_root((points - self.centre) / self.scale)
            self.log_volume += float(np.log(self.root.diagonal()).sum())

    def whitened(self, points: Array) -> Array:
        scaled = (points - self.centre) / self.scale
        return np.asarray(scaled if self.root is None else scaled @ np.linalg.inv(self.root).T)

    def log_ratios(self, z: Array) -> Array:
        """Return the log of the warped density over the standard normal's."""
        offsets = self.scale * (z if self.root is None else z @ self.root.T)
        sides = (
            self.density.logp(self.centre + sign * offsets, threads=self.threads)
            for sign in (1, -1)
        )
        normal = -(np.einsum("ij,ij->i", z, z) + z.shape[1] * math.log(2 * math.pi)) / 2
        return np.asarray(np.logaddexp(*sides) - math.log(2) + self.log_volume - normal)


def _correlation_root(standardized: Array) -> Array:
    """Shrink the correlations as far as makes held-out draws most likely."""
    first, second = (part.T @ part / len(part) for part in np.array_split(standardized, 2))
    values, vectors = np.linalg.eigh(first)
    held_out = np.einsum("ij,ij->j", vectors, second @ vectors)
    shares = np.geomspace(1e-12, 1, 50)[:, None]
    shrunk = (1 - shares) * np.maximum(values, 0) + shares
    share = shares[(np.log(shrunk) + held_out / shrunk).sum(axis=1).argmin(), 0]
    return np.linalg.cholesky((1 - share) * (first + second) / 2 + share * np.eye(len(first)))
