"""The covariance that a mean-field fit implies (Giordano, Broderick and Jordan, 2018).

Tilting the density by t'x moves its mean by Cov t. Mean-field means are good where its spreads are
not, so the covariance is read from how the fitted means respond: the means' block of the inverse
of the ELBO's curvature.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.variational_fit.families import MeanField

if TYPE_CHECKING:
    from fastinfer.model import Density

MOST_CORRECTED = 3000
_HESSIAN_NUMBERS = 1 << 21


@np.errstate(all="ignore")
def corrected_root(density: Density, q: MeanField, noise: Array) -> Array | None:
    """Return a root of the corrected covariance, or None if the fit is no strict maximum."""
    dim = density.dim
    means, mixed, scales = np.zeros((3, dim, dim))
    step = max(_HESSIAN_NUMBERS // dim**2, 1)
    for start in range(0, len(noise), step):
        z = noise[start : start + step]
        hessians = density.hessian(q.points(z))
        means -= hessians.sum(axis=0)
        hessians *= z[:, None, :]
        mixed -= hessians.sum(axis=0)
        scales -= np.einsum("si,sij->ij", z, hessians)
    # In the means over their scales, and the log scales. At the optimum, the term of the latter's
    # curvature that holds the gradient is the identity.
    means, mixed, scales = (
        each * np.outer(q.scale, q.scale) / len(noise) for each in (means, mixed, scales)
    )
    try:
        response = np.linalg.solve(np.linalg.cholesky(scales + np.eye(dim)), mixed.T)
        factor = np.linalg.cholesky(means - response.T @ response)
    except np.linalg.LinAlgError:
        return None
    root = q.scale[:, None] * np.linalg.inv(factor).T
    return root if np.isfinite(root).all() else None
