"""Moments as ratios of two Laplace integrals (Tierney and Kadane, 1986).

The leading errors of the two integrals cancel, which leaves a relative error of order n^-2.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.laplace_method.derivatives import Smooth
from fastinfer.inference.laplace_method.modes import Mode

_BULK_SDS = np.arange(-4.0, 5.0)
_FAR_SDS = np.array([-1e9, -1e3, -30, -8, 8, 30, 1e3, 1e9])


def log_mean_product(mode: Mode, g: Smooth, indices: Sequence[int]) -> float:
    """Return log E[product of |g_k| over `indices`], or NaN if that integrand has no peak here."""
    powers = {index: indices.count(index) for index in indices}
    signs = np.sign(g.at(mode.point[np.newaxis])[0])

    def log_product(x: Array) -> tuple[float, Array, Array]:
        total, gradient, hessian = 0.0, np.zeros_like(x), np.zeros((len(x), len(x)))
        for index, power in powers.items():
            value, slope, bend = g.element(x, index)
            if not value * signs[index] > 0:
                return -math.inf, gradient, hessian
            relative = slope / value
            total += power * math.log(abs(value))
            gradient += power * relative
            hessian += power * (bend / value - np.outer(relative, relative))
        return total, gradient, hessian

    return mode.log_tilted_ratio(log_product)


def log_mean_exp(mode: Mode, g: Smooth, index: int) -> float:
    """Return log E[exp g_k], or NaN if that integrand has no peak here."""
    return mode.log_tilted_ratio(lambda x: g.element(x, index))


def suits(mode: Mode, g: Smooth, value: Array, slopes: Array) -> list[int]:
    """Return the elements whose logarithm is smooth wherever the posterior is.

    Along its steepest line such an element never changes sign, and does not turn round within the
    peak, as a square does next to its zero.
    """
    chosen = []
    for index in np.flatnonzero(value):
        line = mode.steepest_line(slopes[index], np.concatenate([_BULK_SDS, _FAR_SDS]))
        along = g.at(line)[:, index]
        turns = (np.diff(along[: len(_BULK_SDS)]) < 0).any()
        if slopes[index].any() and not turns and not (along * np.sign(value[index]) < 0).any():
            chosen.append(int(index))
    return chosen
