"""Bayesian linear and polynomial regression (Bishop, 2006, section 10.3), noise unknown too."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array, fraction, positive_number, require_memory, whole_number
from fastinfer.cavi.ascent import AscentFit, check_against_exact, convergence_reasons, observations
from fastinfer.cavi.factors import GammaPrecision, precision_prior
from fastinfer.cavi.spectrum import Spectrum, ascend, integrate
from fastinfer.distributions import Gamma
from fastinfer.errors import ShapeError
from fastinfer.inference.results import Table


@dataclass(frozen=True, eq=False)
class Band:
    """A prediction for each row, with an equal-tailed interval."""

    mean: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class _Features:
    """Turns inputs into the columns that the prior acts on: powers, centred, then scaled."""

    degree: int | None = None
    origin: float = 0.0
    unit: float = 1.0
    centres: Any = 0.0
    scales: Any = 1.0

    def __call__(self, inputs: ArrayLike) -> Array:
        if self.degree is None:
            raw = observations("X", inputs, matrix=True)
        else:
            x = (observations("x", np.atleast_1d(inputs)) - self.origin) / self.unit
            raw = np.vander(x, self.degree + 1, increasing=True)[:, 1:]
        if np.ndim(self.centres) and raw.shape[1] != len(self.centres):
            raise ShapeError(f"X must have shape (rows, {len(self.centres)}), not {raw.shape}.")
        return np.asarray((raw - self.centres) / self.scales)

    def to_coefficients(self, intercept: bool) -> Array:
        """The map from (level, weights) to the coefficients of the inputs as given."""
        matrix = np.diag(np.append(1, 1 / self.scales))
        matrix[0, 1:] = -self.centres / self.scales
        if self.degree is not None:
            powers = np.zeros_like(matrix)
            powers[0, 0] = 1
            for j in range(1, len(powers)):
                powers[:, j] = (
                    np.roll(powers[:, j - 1], 1) - self.origin * powers[:, j - 1]
                ) / self.unit
            matrix = powers @ matrix
        return matrix if intercept else matrix[1:]


@dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(AscentFit):
    """The factors of a Bayesian regression.

    Attributes
    ----------
    mean, cov : ndarray
        The normal factor of the coefficients, in the units of the inputs. The intercept comes
        first; a polynomial's are in rising powers of x.
    names : tuple of str
    noise_precision, weight_precision : dist.Gamma, or the number that was given
    log_evidence : float
        Exact, by one-dimensional integration. An intercept has the flat prior of density 1.
    """

    mean: Array
    cov: Array
    names: tuple[str, ...]
    noise_precision: Any
    weight_precision: Any
    log_evidence: float
    _features: _Features
    _weights: Array
    _root: Array
    _data: tuple[Array, Array] | None

    @property
    def sd(self) -> Array:
        """The standard deviations of the coefficients."""
        return np.sqrt(np.diag(self.cov))

    def predict(self, inputs: ArrayLike, level: float = 0.95, *, noise: bool = True) -> Band:
        """Return the band for new observations or, with ``noise=False``, for the curve itself."""
        from scipy.special import stdtrit

        features = self._features(inputs)
        mean = self._weights[0] + features @ self._weights[1:]
        variance = ((self._root[0] + features @ self._root[1:]) ** 2).sum(axis=1)
        precision, dof = self.noise_precision, math.inf
        if isinstance(precision, Gamma):
            precision, dof = precision.shape / precision.rate, 2 * precision.shape
        critical = stdtrit(dof, (1 + fraction("level", level)) / 2)
        reach = critical * np.sqrt(variance + noise / precision)
        return Band(mean, mean - reach, mean + reach)

    def summary(self) -> Table:
        """Tabulate the coefficients."""
        notes = [f"noise precision {self.noise_precision}", self._footer()]
        return Table(self.names, {"mean": self.mean, "sd": self.sd}, notes=notes)

    def plot(self, ax: Any = None, *, level: float = 0.95) -> Any:
        """Draw a fit to one input with its two bands, and return the figure."""
        from fastinfer.plot.cavi import plot_regression

        if self._data is None:
            raise ShapeError("plot needs a fit to one input; for several, plot what predict gives.")
        return plot_regression(self, *self._data, level, ax)

    def __repr__(self) -> str:
        return repr(self.summary())


def linear_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    intercept: bool = True,
    standardize: bool = True,
    weight_precision: Gamma | float | None = None,
    noise_precision: Gamma | float | None = None,
    tol: float = 1e-9,
    max_iterations: int = 20_000,
) -> RegressionFit:
    """Fit q(coefficients) q(weight precision) q(noise precision) to a linear model.

    The weights are normal around zero with one shared precision, so the data choose how far they
    shrink. The default priors are vague, and follow the units of `y`.

    Parameters
    ----------
    X : array_like, shape (rows, columns) or (rows,)
    y : array_like, shape (rows,)
    intercept : bool
        Add a constant with a flat prior.
    standardize : bool
        Put the prior on the weights of columns scaled to unit size, so that their units do not
        matter. Results are in the original units either way.
    weight_precision, noise_precision : dist.Gamma or float, optional
        A prior, or a value that is known.
    tol : float
        Stop when neither expected precision changes by this fraction.
    max_iterations : int

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 2))
    >>> linear_regression(X, 1 + X @ [2, -3] + rng.normal(0, 0.1, 500)).mean.round(1)
    array([ 1.,  2., -3.])
    """
    design = observations("X", X, matrix=True)
    names = [str(name) for name in getattr(X, "columns", ())]
    names = names or [f"x{column}" for column in range(design.shape[1])]
    priors = weight_precision, noise_precision
    return _fit(design, y, _Features(), names, intercept, standardize, priors, tol, max_iterations)


def polynomial_regression(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    weight_precision: Gamma | float | None = None,
    noise_precision: Gamma | float | None = None,
    tol: float = 1e-9,
    max_iterations: int = 20_000,
) -> RegressionFit:
    """Fit a polynomial in `x`; the `elbo` of fits to the same data compares their degrees.

    The prior acts on the powers of `x` mapped to [-1, 1]. The other arguments are those of
    `linear_regression`.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 200)
    >>> y = x**3 - x + np.random.default_rng(0).normal(0, 0.05, 200)
    >>> max(range(7), key=lambda degree: polynomial_regression(x, y, degree).elbo)
    3
    """
    inputs, degree = observations("x", x), whole_number("degree", degree, minimum=0)
    _require_room(len(inputs), degree)
    low, high = float(inputs.min()), float(inputs.max())
    features = _Features(degree, (low + high) / 2, (high - low) / 2 or 1.0)
    names = ["x" if power == 1 else f"x^{power}" for power in range(1, degree + 1)]
    priors = weight_precision, noise_precision
    return _fit(inputs, y, features, names, True, False, priors, tol, max_iterations)


def _require_room(rows: int, columns: int) -> None:
    require_memory("The regression", 8.0 * columns * (3 * rows + 8 * columns), "Use fewer columns.")


def _fit(
    inputs: Array,
    y: ArrayLike,
    features: _Features,
    names: list[str],
    intercept: bool,
    standardize: bool,
    priors: tuple[Any, Any],
    tol: float,
    max_iterations: int,
) -> RegressionFit:
    response, rows = observations("y", y), len(inputs)
    if len(response) != rows or rows <= intercept:
        raise ShapeError(
            f"The inputs have {rows} rows and y has {len(response)}; they need the same number, "
            "and an intercept needs two."
        )
    tol, limit = (
        positive_number("tol", tol, or_zero=True),
        whole_number("max_iterations", max_iterations),
    )
    _require_room(rows, len(names))
    table, centres, sizes = _centred(np.column_stack([features(inputs), response]), intercept)
    scales = sizes[:-1] if standardize else np.ones(len(names))
    table[:, :-1] /= scales
    features = _Features(features.degree, features.origin, features.unit, centres[:-1], scales)

    typical_weight = sizes[-1] ** 2 / (np.mean((sizes[:-1] / scales) ** 2) if names else 1)
    weight = precision_prior(
        "weight_precision", priors[0], GammaPrecision(0.01, 0.01 * typical_weight)
    )
    noise = precision_prior(
        "noise_precision", priors[1], GammaPrecision(1e-3, 1e-16 * sizes[-1] ** 2)
    )
    spectrum = Spectrum.of(table, rows - intercept)
    q = ascend(spectrum, weight, noise, tol, limit)
    exact = integrate(spectrum, weight, noise, q.weight.mean / q.noise.mean)

    weights = np.append(centres[-1], spectrum.basis @ q.means)
    root = np.zeros((len(weights), len(weights)))
    root[0, 0] = intercept / math.sqrt(rows * q.noise.mean)
    root[1:, 1:] = spectrum.basis * np.sqrt(q.variances)
    check = check_against_exact(
        convergence_reasons(q.converged, limit),
        names,
        (weights[1:], np.linalg.norm(root[1:], axis=1)),
        (exact.means, np.sqrt(exact.variances)),
        divergence=exact.log_evidence - q.trace[-1],
    )
    check.warn("The regression")
    integrated_level = -intercept * math.log(rows) / 2
    change = features.to_coefficients(intercept)
    return RegressionFit(
        elbo_trace=np.array(q.trace) + integrated_level,
        converged=q.converged,
        check=check,
        mean=change @ weights,
        cov=(change @ root) @ (change @ root).T,
        names=("intercept",) * intercept + tuple(names),
        noise_precision=q.noise.public(),
        weight_precision=q.weight.public(),
        log_evidence=exact.log_evidence + integrated_level,
        _features=features,
        _weights=weights,
        _root=root,
        _data=(inputs.flatten(), response.copy()) if inputs.size == rows else None,
    )


def _centred(table: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Centre the columns in place; return them, their centres and their root mean squares."""
    # Going through the first row makes a constant column exactly zero.
    centres = table[0] * intercept
    table -= centres
    table -= (rest := table.mean(axis=0) * intercept)
    sizes = np.sqrt(np.einsum("ij,ij->j", table, table) / len(table))
    return table, centres + rest, np.where(sizes > 0, sizes, 1.0)
