"""Maxima at which the likelihood has a corner, such as a median."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.inference.likelihood.sandwich import score_products
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.peak import Objective, Peak, diagonal_scale, lbfgs

_KINKED = {"absolute", "argsort", "max", "maximum", "minimum", "sign", "where", "scan"}


def slide_along_kinks(objective: Objective, point: Array, variances: Array | None = None) -> Array:
    """Climb by BFGS, which follows the creases that stop Newton (Lewis and Overton, 2013)."""
    value, memory = float(objective.logp(point)), min(20 + 10 * point.size, 200)
    for _ in range(8):
        ascent = lbfgs(
            objective.value_and_grad, point, variances=variances, tolerance=1e-7, memory=memory
        )
        point, gain, value = ascent.point, ascent.value - value, ascent.value
        if not gain > 1e-10:
            break
    return point


def settle_on_kink(surface: Surface, peak: Peak) -> Peak | None:
    """Return the corner maximum near a search's end, if there is one.

    The Hessian says nothing there, so the result's curvature is the outer product of the scores,
    which has the same expectation.
    """
    if not (surface.has_scores and _has_kinks(surface)):
        return None
    with np.errstate(all="ignore"):
        point = peak.point
        for _ in range(2):
            if (root := _score_root(surface, point)) is None:
                return None
            point = slide_along_kinks(surface, point, np.sum(root**2, axis=1))
        value, gradient = surface.value_and_grad(point)
        if (root := _score_root(surface, point)) is None or not _is_summit(surface, point, root):
            return None
    curvature = score_products(surface, point)
    return dataclasses.replace(
        peak,
        point=point,
        value=float(value),
        gradient=gradient,
        curvature=curvature,
        factor=np.asarray(np.linalg.cholesky(curvature), np.float64),
        status="corner",
        decrement=math.nan,
        flat_directions=np.empty((point.size, 0)),
    )


def _has_kinks(surface: Surface) -> bool:
    parts = expr.walk([term.rows for term in surface.density.terms.values()])
    return any(part.varies and part.op.name in _KINKED for part in parts)


def _score_root(surface: Surface, point: Array) -> Array | None:
    """A square root of the covariance that the scores imply, unless they are collinear."""
    information = score_products(surface, point)
    if not np.isfinite(information).all():
        return None
    scale = diagonal_scale(information)
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    return vectors / np.sqrt(values) / scale[:, None] if values[0] > 1e-12 else None


def _is_summit(surface: Surface, point: Array, root: Array) -> bool:
    """Whether the gradients around a point surround zero, and a standard error away it is lower."""
    from scipy.optimize import nnls

    value = float(surface.logp(point))
    falls = [value - float(surface.logp(point + offset)) for offset in (*root.T, *-root.T)]
    if not all(fall > -1e-6 for fall in falls) or np.median(falls) < 0.02:
        return False
    # Gradient sampling (Burke, Lewis and Overton, 2005): look where the shortest average points.
    slopes, direction = [], np.ones(point.size)
    for _ in range(20 + 10 * point.size):
        nearby, gradient = surface.value_and_grad(point + 1e-3 * root @ direction)
        if not np.isfinite(gradient).all() or not -math.inf < nearby < value + 1e-5:
            return False
        slopes.append(np.append(gradient @ root, 1.0))
        weights = nnls(np.transpose(slopes), np.append(np.zeros(point.size), 1.0))[0]
        shortest = (weights @ slopes)[:-1] / weights.sum()
        if (length := np.linalg.norm(shortest)) < 0.01:
            return True
        direction = shortest / length
    return False
