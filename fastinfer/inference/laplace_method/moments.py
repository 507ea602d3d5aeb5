"""The moments of a quantity around one mode, by the method that was named or that suits it.

NaN marks a moment that no expansion can be trusted with; the posterior takes those from draws.
"""

from __future__ import annotations

import itertools
from typing import Literal, TypeAlias

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import InputError, UnsupportedError
from fastinfer.inference.laplace_method import fully_exponential
from fastinfer.inference.laplace_method.derivatives import (
    MOST_FOR_HIGHER_ORDER,
    Smooth,
    require_higher_order,
)
from fastinfer.inference.laplace_method.mgf import cumulants
from fastinfer.inference.laplace_method.modes import Mode

Method: TypeAlias = Literal["auto", "fully_exponential", "mgf", "normal"]
METHODS: tuple[Method, ...] = ("auto", "fully_exponential", "mgf", "normal")

# The fully exponential form takes two maximisations for each element, and one for each pair.
_MOST_ELEMENTS_TILTED = 100
_MOST_ELEMENTS_PAIRED = 8
_MOST_UNEXPLAINED_SDS = 0.25


def moments(mode: Mode, g: Smooth, method: Method) -> tuple[Array, Array]:
    """Return the mean and the variance of each element of g."""
    if method == "auto":
        return _automatic(mode, g)
    _require_applicable(mode, g, method)
    value, slopes = _linearised(mode, g)
    mean, variance = value, (slopes**2).sum(axis=1)
    if method == "mgf":
        found = cumulants(mode, g)
        return found.mean, np.where(found.covariance > 0, found.covariance, variance)
    if method == "fully_exponential":
        mean, tilted = _tilted(mode, g, value, slopes, list(range(g.size)))
        if not (tilted > 0).all():
            variance = moments(mode, g, "mgf")[1]
        variance = np.where(tilted > 0, tilted, variance)
    return mean, variance


def correlation(mode: Mode, g: Smooth, method: Method) -> Array:
    """Return the correlations between the elements of g: a positive semidefinite matrix."""
    covariance = _covariance(mode, g, method)
    sd = np.sqrt(np.maximum(np.diag(covariance), 0))
    found = np.nan_to_num(covariance / np.outer(sd, sd), posinf=0, neginf=0)
    np.fill_diagonal(found, 1)
    sizes, directions = np.linalg.eigh(found)
    if sizes[0] >= 0:
        return np.asarray(found)
    root = directions * np.sqrt(np.maximum(sizes, 0))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return np.asarray(root @ root.T)


def _require_applicable(mode: Mode, g: Smooth, method: Method) -> None:
    if g.has_kinks:
        raise InputError(
            f"method={method!r} needs a smooth quantity, and this one has a corner or a jump. "
            "Leave method out, and it is averaged over importance draws."
        )
    if mode.kind != "regular":
        raise UnsupportedError(
            f"method={method!r} needs an interior mode with curvature, and this one is "
            f"{mode.kind}. Leave method out."
        )
    if method == "mgf":
        require_higher_order(len(mode.point), "method='mgf'")
    if method == "fully_exponential" and not g.at(mode.point[np.newaxis]).all():
        raise InputError(
            "method='fully_exponential' takes the logarithm of the quantity, which is zero at the "
            "mode. Use method='mgf'."
        )


def _automatic(mode: Mode, g: Smooth) -> tuple[Array, Array]:
    mean, variance = np.full((2, g.size), np.nan)
    if g.has_kinks or mode.kind == "missing":
        return mean, variance
    if mode.axes:
        mean, deviations = _along_axes(mode, g)
        return mean, (deviations**2).sum(axis=0)
    try:
        value, slopes = _linearised(mode, g)
        if len(mode.point) > MOST_FOR_HIGHER_ORDER:
            return value, (slopes**2).sum(axis=1)
        if g.size <= _MOST_ELEMENTS_TILTED:
            chosen = fully_exponential.suits(mode, g, value, slopes)
            chosen = [index for index in chosen if _resolvable(mode, value[index], slopes[index])]
            mean, variance = _tilted(mode, g, value, slopes, chosen)
        if (left := ~(variance > 0)).any():
            found = cumulants(mode, g)
            trusted = found.unexplained <= _MOST_UNEXPLAINED_SDS * np.sqrt(found.covariance)
            mean[left] = np.where(trusted, found.mean, np.nan)[left]
            variance[left] = np.where(trusted, found.covariance, np.nan)[left]
    except UnsupportedError:  # A derivative rule stops short.
        variance[~(variance > 0)] = np.nan
    return mean, variance


def _linearised(mode: Mode, g: Smooth) -> tuple[Array, Array]:
    """Return g at the mode, and its gradients per posterior sd."""
    value, jacobian = g.linearised(mode.point)
    return value, jacobian @ mode.factor


def _resolvable(mode: Mode, value: float, slopes: Array) -> bool:
    """Whether E[g²] - E[g]² stands clear of the rounding error of the log integrals."""
    rounding = 1e-15 * (abs(mode.peak.value) + len(slopes) + abs(np.log(abs(value))))
    return bool(np.sum((slopes / value) ** 2) > 1e5 * rounding)


def _tilted(
    mode: Mode, g: Smooth, value: Array, slopes: Array, chosen: list[int]
) -> tuple[Array, Array]:
    mean, variance = np.full((2, g.size), np.nan)
    for index in chosen:
        first = fully_exponential.log_mean_product(mode, g, [index])
        mean[index] = np.sign(value[index]) * np.exp(first)
        if _resolvable(mode, value[index], slopes[index]):
            second = fully_exponential.log_mean_product(mode, g, [index, index])
            variance[index] = mean[index] ** 2 * np.expm1(second - 2 * first)
    return mean, variance


def _along_axes(mode: Mode, g: Smooth) -> tuple[Array, Array]:
    """Treat g as a sum of functions of the peak's independent axes.

    Returns its mean, and weighted deviations D whose product D'D is its covariance.
    """
    centre = mode.point + sum(axis.mean * axis.direction for axis in mode.axes)
    at_centre = g.at(centre[np.newaxis])[0]
    mean, deviations = at_centre.copy(), []
    for axis in mode.axes:
        values = g.at(centre + np.outer(axis.offsets - axis.mean, axis.direction))
        average = axis.weights @ values
        mean += average - at_centre
        deviations.append(np.sqrt(axis.weights)[:, np.newaxis] * (values - average))
    return mean, np.concatenate(deviations)


def _covariance(mode: Mode, g: Smooth, method: Method) -> Array:
    if mode.axes:
        deviations = _along_axes(mode, g)[1]
        return deviations.T @ deviations
    value, slopes = _linearised(mode, g)
    if method == "normal" or (method == "auto" and len(mode.point) > MOST_FOR_HIGHER_ORDER):
        return slopes @ slopes.T
    paired = method == "fully_exponential" or (
        method == "auto"
        and g.size <= _MOST_ELEMENTS_PAIRED
        and len(fully_exponential.suits(mode, g, value, slopes)) == g.size
    )
    if paired and all(map(_resolvable, itertools.repeat(mode), value, slopes)):
        found = _tilted_covariance(mode, g, np.sign(value))
        if np.isfinite(found).all() and (np.diag(found) > 0).all():
            return found
    found = cumulants(mode, g, matrix=True).covariance
    return found if (np.diag(found) >= 0).all() else slopes @ slopes.T


def _tilted_covariance(mode: Mode, g: Smooth, signs: Array) -> Array:
    first = np.array([fully_exponential.log_mean_product(mode, g, [k]) for k in range(g.size)])
    second = np.empty((g.size, g.size))
    for j, k in itertools.combinations_with_replacement(range(g.size), 2):
        second[j, k] = second[k, j] = fully_exponential.log_mean_product(mode, g, [j, k])
    mean = signs * np.exp(first)
    return np.asarray(np.outer(mean, mean) * np.expm1(second - np.add.outer(first, first)))
