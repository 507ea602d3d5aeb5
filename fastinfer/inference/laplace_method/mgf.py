"""Moments from the moment generating function (Tierney, Kass and Kadane, 1989).

K(s) is the log of the Laplace integral of exp(s g) p. Its derivatives at s = 0 follow in closed
form from how the mode and the Hessian move with s, so nothing is maximised or differenced.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastinfer.arguments import Array
from fastinfer.expr.math import ndtri
from fastinfer.inference.laplace_method.derivatives import MOST_FOR_HIGHER_ORDER, Smooth
from fastinfer.inference.laplace_method.modes import Mode

_PROBE_SDS = 1.5


@dataclass(frozen=True)
class Cumulants:
    """K'(0) and K''(0) for each element of a quantity."""

    mean: Array
    covariance: Array  #: The whole matrix if it was asked for, and otherwise its diagonal.
    unexplained: Array  #: The size, within the peak, of what the formulas miss of each element.


def cumulants(mode: Mode, g: Smooth, *, matrix: bool = False) -> Cumulants:
    """Return the first two cumulants of g.

    Where the Hessian of the log density l is -I, and summing over repeated indices,

    K'  = g + (g_ii + g_i l_ijj) / 2
    K'' = g_i g_i + (g_i g_j (l_ijkk + l_ijm l_mkk) + 2 g_i (g_ij l_jkk + g_ijj) + M_ij M_ij) / 2

    with M_ij = g_ij + l_ijk g_k.
    """

    def products(left: Array, right: Array) -> Array:
        return np.asarray(left @ right.T if matrix else np.einsum("ki,ki->k", left, right))

    higher = mode.higher
    value, jacobian = g.linearised(mode.point)
    slopes = jacobian @ mode.factor
    mean = value + slopes @ higher.skew / 2
    partner = slopes + slopes @ (higher.fourth + higher.third @ higher.skew) / 2
    covariance = np.zeros((g.size,) * (2 if matrix else 1))
    unexplained, cubic = np.zeros(g.size), np.zeros_like(slopes)
    for axis, direction in enumerate(np.ascontiguousarray(mode.factor.T)):
        moved = slopes @ higher.third[axis]
        if not g.is_affine:
            second, third = (row @ mode.factor for row in g.jacobian_changes(mode.point, direction))
            mean += second[:, axis] / 2
            partner += higher.skew[axis] * second + third
            moved += second
            cubic += third
            series = (value, slopes[:, axis], second[:, axis] / 2, third[:, axis] / 6)
            unexplained += _remainder(g, mode.point, direction, np.array(series))
        covariance += products(moved, moved) / 2
    covariance += products(partner, slopes)
    # K'' leaves out the variance of the cubic terms: 5/12 of g_iii squared, in one dimension.
    unexplained += np.sqrt(5 / 12) * np.linalg.norm(cubic, axis=1)
    return Cumulants(mean, (covariance + covariance.T) / 2, unexplained)


def standard_quantiles(mode: Mode, g: Smooth, levels: Array) -> Array:
    """Return the quantiles of an affine g in sds from its mean, levels first.

    They are those of a shifted lognormal with the skewness that l_ijk gives, which agrees with the
    Cornish-Fisher correction but never turns back.
    """
    z = ndtri(levels)[:, np.newaxis]
    if len(mode.point) > MOST_FOR_HIGHER_ORDER:
        return np.repeat(z, g.size, axis=1)
    slopes = g.linearised(mode.point)[1] @ mode.factor
    units = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
    sheets = zip(units.T, mode.higher.third, strict=True)
    skewness = sum(share * np.einsum("ki,ki->k", units @ sheet, units) for share, sheet in sheets)
    shape = np.where(abs(skewness) > 1e-12, skewness, 1e-12) / 3
    return np.asarray(np.expm1(shape * z - shape**2 / 2) / shape)


def _remainder(g: Smooth, point: Array, direction: Array, series: Array) -> Array:
    steps = np.array([[-_PROBE_SDS], [_PROBE_SDS]])
    gaps = abs(g.at(point + steps * direction) - steps ** np.arange(4) @ series)
    return np.asarray(np.where(np.isfinite(gaps), gaps, 0).max(axis=0))
