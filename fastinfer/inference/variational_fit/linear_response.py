"""The covariances that a mean-field fit implies (Giordano, Broderick and Jordan, 2018).

Tilting the density by t g moves the mean of g by t Var g. Mean-field means are good where its
spreads are not, so a variance is read from how the fitted mean responds: it is a' H^-1 a, where H
is the ELBO's curvature and a is the gradient of that mean, both in the fit's parameters. Those are
here the means over their scales, and the log scales.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastinfer._kernels.runner import Bar, Progress
from fastinfer.arguments import Array
from fastinfer.inference.integration.compiled import Workers
from fastinfer.inference.variational_fit.families import MeanField

if TYPE_CHECKING:
    from fastinfer.model import Density

MOST_CORRECTED = 3000
_HESSIAN_NUMBERS = 1 << 21


@dataclass(frozen=True)
class Response:
    """H in factors, and the two normals that it gives.

    Attributes
    ----------
    root : ndarray
        A root of the coordinates' covariance, the means' block of the inverse of H.
    coupled_root : ndarray
        A root of the inverse of the means' block of H. This normal restores the correlations but
        not the width that skewness adds, which would bias the mean of a curved quantity.
    """

    root: Array
    coupled_root: Array
    _means_factor: Array
    _scales_whitener: Array
    _coupling: Array
    _rest_whitener: Array

    def adjustments(self, noise: Array, centred: Array) -> tuple[Array, Array]:
        """Return A and B, such that quantities have their draws' covariance plus A'A less B'B.

        `centred` holds their deviations at the coupled normal's draws from `noise`. B'B is the
        response that a normal posterior would show, so there the two cancel.
        """
        scores = (noise @ self._means_factor.T) ** 2
        # By Stein's identity, the gradients of the means need no derivative of the quantities.
        slopes, bends = noise.T @ centred / len(noise), scores.T @ centred / len(noise)
        by_scales = self._scales_whitener @ bends
        by_means = self._rest_whitener @ (
            self._means_factor @ slopes - self._coupling.T @ by_scales
        )
        added, removed = np.vstack([by_means, by_scales]), np.vstack([slopes, bends / np.sqrt(2)])
        is_sound = (removed**2 - added**2).sum(axis=0) < (centred**2).mean(axis=0)
        return np.where(is_sound, added, 0), np.where(is_sound, removed, 0)


@np.errstate(all="ignore")
def response_of(density: Density, q: MeanField, noise: Array, workers: Workers) -> Response | None:
    """Return the response of a fit, or None if it is no strict maximum."""
    means, mixed, scales = _curvature(density, q, noise, workers)
    try:
        means_factor = np.linalg.cholesky(means)
        scales_whitener = np.linalg.inv(np.linalg.cholesky(scales))
        coupling = scales_whitener @ mixed.T
        rest_whitener = np.linalg.inv(np.linalg.cholesky(means - coupling.T @ coupling))
    except np.linalg.LinAlgError:
        return None
    root, coupled_root = (
        q.scale[:, None] * each.T for each in (rest_whitener, np.linalg.inv(means_factor))
    )
    if not np.isfinite(root).all():
        return None
    return Response(root, coupled_root, means_factor, scales_whitener, coupling, rest_whitener)


def _curvature(density: Density, q: MeanField, noise: Array, workers: Workers) -> Array:
    """Return the blocks of H: of the means, of the means with the log scales, and of those."""
    dim = density.dim
    means, mixed, scales = blocks = np.zeros((3, dim, dim))
    step = max(_HESSIAN_NUMBERS // dim**2, 1)
    with closing(Bar(Progress("correcting", len(noise), workers.progress))) as bar:
        for start in range(0, len(noise), step):
            z = noise[start : start + step]
            hessians = density.hessian(q.points(z), threads=workers.threads)
            means -= hessians.sum(axis=0)
            hessians *= z[:, None, :]
            mixed -= hessians.sum(axis=0)
            scales -= np.einsum("si,sij->ij", z, hessians)
            bar.show(start + len(z))
    blocks *= np.outer(q.scale, q.scale) / len(noise)
    scales += np.eye(dim)  # The term that holds the gradient is the identity at the optimum.
    return blocks
