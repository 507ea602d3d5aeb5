"""Normal vectors and series, and the LKJ prior for their correlations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution
from fastinfer.distributions.operands import (
    LOG_PI,
    LOG_SQRT_2PI,
    Array,
    Operand,
    Shape,
    as_operand,
    broadcast,
    shape_of,
    shifted,
)
from fastinfer.distributions.real import Normal
from fastinfer.distributions.support import MATRIX, POSITIVE, REAL, VECTOR, Support
from fastinfer.errors import InputError, ShapeError
from fastinfer.expr import math as special

# Up to this size, substitution written out elementwise beats a triangular solve.
_LARGEST_UNROLLED = 4


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, with covariance `cov` or `chol @ chol.T`.

    Parameters
    ----------
    loc : array or expression
        The mean, along the last axis; a number stands for every element.
    cov, chol : matrix, optional
        The covariance or its lower Cholesky factor; give one of them.

    Examples
    --------
    >>> round(float(MultivariateNormal(0, cov=np.eye(2)).pdf([0, 0]) * 2 * np.pi), 4)
    1.0
    """

    domains = {"loc": VECTOR, "cov": MATRIX, "chol": MATRIX}
    support = VECTOR
    loc: Operand

    def __init__(self, loc: Operand = 0.0, cov: Operand = None, *, chol: Operand = None) -> None:
        self._store_one_of(cov=cov, chol=chol)
        loc, (rows, size) = as_operand(loc, "MultivariateNormal: loc"), shape_of(self._matrix)[-2:]
        if rows != size or shape_of(loc)[-1:] not in {(), (1,), (size,)}:
            raise ShapeError(
                f"MultivariateNormal: loc has shape {shape_of(loc)} and the matrix has shape "
                f"{shape_of(self._matrix)}; they must end in (K,) and (K, K)."
            )
        self._store(loc=broadcast(loc, (*shape_of(loc)[:-1], size)))

    @property
    def _matrix(self) -> Operand:
        given = self.parameters
        return given["cov"] if "cov" in given else given["chol"]

    @property
    def _factor(self) -> Operand:
        return np.linalg.cholesky(self._matrix) if "cov" in self.parameters else self._matrix

    @property
    def event_shape(self) -> Shape:
        return shape_of(self._matrix)[-1:]

    def _check_domain(self, name: str, value: Array) -> None:
        super()._check_domain(name, value)
        if name == "loc" or value.shape[-1] != value.shape[-2]:
            return
        diagonal = np.diagonal(value, axis1=-2, axis2=-1)
        if name == "chol" and (np.triu(value, 1).any() or not (diagonal > 0).all()):
            raise InputError(
                "MultivariateNormal: chol must be lower triangular with a positive diagonal, as "
                "np.linalg.cholesky gives it; transpose an upper factor."
            )
        if name == "cov" and not _is_covariance(value, diagonal):
            raise InputError("MultivariateNormal: cov must be symmetric and positive definite.")

    def log_density(self, x: Operand) -> Operand:
        factor, residual, (size,) = self._factor, x - self.loc, self.event_shape
        if size <= _LARGEST_UNROLLED or len(shape_of(factor)) > 2:
            squares = _squares_by_substitution(factor, residual)
        else:
            rows = shape_of(residual)[:-1]
            columns = residual.reshape(-1, size).T if rows else residual
            whitened = special.solve_triangular(factor, columns, lower=True)
            squares = np.sum(np.square(whitened), axis=0).reshape(rows)
        return -0.5 * squares - np.sum(np.log(_diagonal(factor)), axis=-1) - size * LOG_SQRT_2PI

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        noise, factor = variates.normal(rng, shape), self._factor
        mixed = noise @ factor.T if factor.ndim == 2 else (factor @ noise[..., None])[..., 0]
        return np.asarray(mixed + self.loc)

    def standardized(self) -> tuple[Distribution, Callable[[Operand], Operand]]:
        def restore(z: Operand) -> Operand:
            factor = self._factor * np.tri(self.event_shape[0])
            batched = len(shape_of(factor)) > 2
            mixed = np.sum(factor * z[..., None, :], axis=-1) if batched else z @ factor.T
            return shifted(mixed, self.loc)

        return Normal(), restore

    def typical(self) -> Operand:
        return self.loc


def _diagonal(matrix: Operand) -> Operand:
    *batch, size, _ = shape_of(matrix)
    return matrix.reshape((*batch, size * size))[..., :: size + 1]


def _squares_by_substitution(factor: Operand, residual: Operand) -> Operand:
    whitened: list[Operand] = []
    for i in range(shape_of(factor)[-1]):
        rest = residual[..., i]
        for j, earlier in enumerate(whitened):
            rest = rest - factor[..., i, j] * earlier
        whitened.append(rest / factor[..., i, i])
    return sum((np.square(part) for part in whitened[1:]), np.square(whitened[0]))


def _is_covariance(matrix: Array, diagonal: Array) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    scales = np.sqrt(diagonal)
    asymmetry = np.abs(matrix - np.swapaxes(matrix, -1, -2))
    return bool(np.all(asymmetry <= 1e-6 * scales[..., None] * scales[..., None, :]))


class AutoRegressive(Distribution):
    """A stationary AR(1) series along the last axis.

    x[t] - loc = rho * (x[t - 1] - loc) + scale * noise, and x[0] has the stationary standard
    deviation, scale / sqrt(1 - rho**2). As a random effect it gives a banded system, so that time
    and memory are linear in its length.

    Examples
    --------
    >>> AutoRegressive(0.9, 1.0).sample((3, 100), rng=0).shape
    (3, 100)
    """

    domains = {"rho": Support(-1.0, 1.0), "scale": POSITIVE, "loc": REAL}
    support = VECTOR
    rho: Operand
    scale: Operand
    loc: Operand

    def __init__(self, rho: Operand, scale: Operand = 1.0, loc: Operand = 0.0) -> None:
        self._store(rho=rho, scale=scale, loc=loc)
        if shape_of(self.rho)[-1:] not in {(), (1,)} or shape_of(self.scale)[-1:] not in {(), (1,)}:
            raise ShapeError(
                "AutoRegressive: rho and scale cannot change along the series. For one value per "
                "series, add a last axis with [:, None]."
            )

    def log_density(self, x: Operand) -> Operand:
        centred, kept = (x - self.loc) / self.scale, (1 - self.rho) * (1 + self.rho)
        first = 0.5 * np.log(kept) - 0.5 * kept * np.square(centred[..., :1])
        steps = -0.5 * np.square(centred[..., 1:] - self.rho * centred[..., :-1])
        constant = shape_of(centred)[-1] * (np.log(self.scale) + LOG_SQRT_2PI)
        total = np.sum(first - constant, axis=-1)
        return total + np.sum(steps, axis=-1) if shape_of(centred)[-1] > 1 else total

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if not shape:
            raise ShapeError("AutoRegressive.sample needs a size, whose last axis is the length.")
        series = variates.normal(rng, shape) * self.scale
        series[..., :1] /= np.sqrt((1 - self.rho) * (1 + self.rho))
        # Each pass doubles the number of past shocks that every value has taken in.
        reach, weight = 1, self.rho
        while reach < shape[-1]:
            series[..., reach:] += weight * series[..., :-reach]
            reach, weight = 2 * reach, weight * weight
        return np.asarray(series + self.loc)

    def standardized(self) -> tuple[Distribution, Callable[[Operand], Operand]]:
        return AutoRegressive(self.rho), lambda z: shifted(self.scale * z, self.loc)

    def typical(self) -> Operand:
        return self.loc


class LKJCholesky(Distribution):
    """The lower Cholesky factor L of a correlation matrix R with density ∝ det(R) ** (`eta` - 1).

    The density is that of the entries of L below the diagonal, which determine the rest
    (Lewandowski, Kurowicka and Joe, 2009). `eta` = 1 is uniform over correlation matrices.

    Examples
    --------
    >>> round(float(LKJCholesky(2, eta=1).pdf(np.eye(2))), 4)
    0.5
    """

    domains = {"eta": POSITIVE}
    support = Support(structure="corr_cholesky")
    eta: Operand

    def __init__(self, dimension: int, eta: Operand = 1.0) -> None:
        if not isinstance(dimension, int | np.integer) or dimension < 1:
            raise InputError(f"LKJCholesky: dimension must be 1 or more, not {dimension!r}.")
        self.dimension = int(dimension)
        self._store(eta=eta)

    @property
    def event_shape(self) -> Shape:
        return (self.dimension, self.dimension)

    @property
    def _concentrations(self) -> Operand:
        """Row i lies in the unit ball of i dimensions, with density ∝ (1 - r²)^(this - 1)."""
        eta = self.eta[..., None] if shape_of(self.eta) else self.eta
        return eta + 0.5 * np.arange(self.dimension)[::-1]

    def log_density(self, x: Operand) -> Operand:
        alpha, half = self._concentrations, 0.5 * np.arange(self.dimension)
        constant = special.gammaln(alpha + half) - special.gammaln(alpha) - half * LOG_PI
        return np.sum(2 * (alpha - 1) * np.log(_diagonal(x)) + constant, axis=-1)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        factor = np.tril(variates.normal(rng, shape), -1)
        log_squares = variates.log_gamma(rng, shape[:-1], self._concentrations) + np.log(2)
        diagonal = np.arange(self.dimension)
        factor[..., diagonal, diagonal] = np.maximum(np.exp(0.5 * log_squares), 1e-150)
        return np.asarray(factor / np.linalg.norm(factor, axis=-1, keepdims=True))
