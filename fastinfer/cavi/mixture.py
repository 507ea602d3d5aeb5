"""The variational Gaussian mixture, with full covariance matrices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer.arguments import Array, float_array, positive_number, require_memory, whole_number
from fastinfer.cavi import components as factors
from fastinfer.cavi.ascent import AscentFit, convergence_reasons, observations
from fastinfer.cavi.clustering import local_covariance
from fastinfer.cavi.components import Components
from fastinfer.cavi.mixture_search import Search
from fastinfer.check import Check
from fastinfer.errors import InputError, ShapeError
from fastinfer.inference.results import Table
from fastinfer.seeding import Seed, as_generator


@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(AscentFit):
    """A fitted mixture, with its components in falling order of weight.

    Attributes
    ----------
    factors : Components
        The Dirichlet and normal-Wishart parameters.
    counts : ndarray
        The expected number of rows in each component; near 0 for one that is not needed.
    """

    factors: Components
    counts: Array

    @property
    def weights(self) -> Array:
        """The expected weights."""
        return np.asarray(self.factors.concentration / self.factors.concentration.sum())

    @property
    def means(self) -> Array:
        """The expected means, shape (components, columns)."""
        return self.factors.means

    @property
    def covariances(self) -> Array:
        """The inverses of the expected precisions, shape (components, columns, columns)."""
        return self.factors.scatter / self.factors.dof[:, None, None]

    def responsibilities(self, data: ArrayLike, *, threads: int | None = None) -> Array:
        """Return each row's probability of each component, shape (rows, components)."""
        rows = self._rows(data)
        require_memory("The responsibilities", 8.0 * len(rows) * len(self.counts))
        return factors.responsibilities(rows, self.factors.expected_log_odds(), threads)

    def labels(self, data: ArrayLike, *, threads: int | None = None) -> NDArray[np.intp]:
        """Return each row's most probable component."""
        return np.asarray(self.responsibilities(data, threads=threads).argmax(axis=1))

    def logpdf(self, data: ArrayLike) -> Array:
        """Return the log predictive density of each row."""
        return self.factors.log_predictive(self._rows(data))

    def summary(self) -> Table:
        """Tabulate the weights and the first few coordinates of the means."""
        means = {f"mean[{j}]": column for j, column in enumerate(self.means.T[:6])}
        columns = {"weight": self.weights, "rows": self.counts, **means}
        return Table(
            range(len(self.counts)), columns, notes=[self._footer()], formats={"rows": ".1f"}
        )

    def plot(self, data: ArrayLike, ax: Any = None, *, columns: tuple[int, int] = (0, 1)) -> Any:
        """Draw the components over two columns of the data, or over a histogram of its only one."""
        from fastinfer.plot.cavi import plot_mixture

        return plot_mixture(self, self._rows(data), columns, ax)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _rows(self, data: ArrayLike) -> Array:
        rows, dim = observations("data", data, matrix=True), self.means.shape[1]
        if rows.shape[1] != dim:
            raise ShapeError(f"data must have shape (rows, {dim}), not {np.shape(data)}.")
        return rows


def gaussian_mixture(
    data: ArrayLike,
    components: int,
    *,
    concentration: float | None = None,
    prior_mean: ArrayLike | None = None,
    prior_count: float | None = None,
    prior_dof: float | None = None,
    prior_scatter: ArrayLike | None = None,
    starts: int = 4,
    tol: float = 1e-6,
    max_iterations: int = 2000,
    rng: Seed = None,
    threads: int | None = None,
) -> MixtureFit:
    """Fit a mixture of at most this many normal components; those not needed get no weight.

    Parameters
    ----------
    data : array_like, shape (rows, columns) or (rows,)
    components : int
    concentration : float, optional
        Of the weights' Dirichlet prior; by default 1 / components. Smaller favours fewer.
    prior_mean : array_like, optional
        Of each component's mean; by default the data's.
    prior_count : float, optional
        How many rows that prior is worth. By default, so few that it is as wide as the data.
    prior_dof, prior_scatter : optional
        The degrees of freedom and inverse scale matrix of each precision's Wishart prior; by
        default the number of columns, and the data's covariance within k-means clusters.
    starts : int
        How many clusterings are tried, each on at most a few thousand rows. The best goes on.
    tol : float
        Stop when the ELBO gains less than this for each row; 0 runs `max_iterations`.
    max_iterations : int
    rng, threads : optional

    Examples
    --------
    >>> data = np.random.default_rng(0).normal([[-4], [4], [4]], 1, (3, 500)).ravel()
    >>> fit = gaussian_mixture(data, 5, rng=0)
    >>> fit.weights.round(2)
    array([0.67, 0.33, 0.  , 0.  , 0.  ])
    """
    rows, count = observations("data", data, matrix=True), whole_number("components", components)
    if count > len(rows):
        raise InputError(f"components is {count}, but the data have only {len(rows)} rows.")
    require_memory("The mixture", 8.0 * 80 * count * (rows.shape[1] + 1) ** 2, "Use fewer columns.")
    tol, limit = (
        positive_number("tol", tol, or_zero=True),
        whole_number("max_iterations", max_iterations),
    )
    weight = positive_number("concentration", 1 / count if concentration is None else concentration)
    prior = _prior(rows, weight, prior_mean, prior_count, prior_dof, prior_scatter, threads)
    search = Search(rows, prior, threads)
    start = search.best_start(count, whole_number("starts", starts), as_generator(rng))
    run = search.finish(start, tol, limit)

    check = Check.of(convergence_reasons(run.converged, limit)) if tol else Check.skipped()
    check.warn("cavi.gaussian_mixture")
    ordered = run.factors.selected(np.argsort(-run.factors.concentration, kind="stable"))
    return MixtureFit(
        np.array(run.trace), run.converged, check, ordered, ordered.concentration - weight
    )


def _prior(
    data: Array,
    concentration: float,
    mean: Any,
    count: float | None,
    dof: float | None,
    scatter: Any,
    threads: int | None,
) -> Components:
    dim = data.shape[1]
    centre = data.mean(axis=0) if mean is None else observations("prior_mean", np.ravel(mean))
    if len(centre) not in (1, dim):
        raise ShapeError(f"prior_mean must have one value for each of the {dim} columns.")
    dof = dim if dof is None else positive_number("prior_dof", dof)
    if dof <= dim - 1:
        raise InputError(
            f"prior_dof must be above {dim - 1}, one less than the columns, not {dof}."
        )
    covariance = np.atleast_2d(np.cov((data - data[0]).T, bias=True))
    matrix = (
        _default_scatter(data, covariance, threads)
        if scatter is None
        else _given_scatter(scatter, dim)
    )
    if count is None:
        whitener = np.linalg.inv(np.linalg.cholesky(matrix))
        count = dim / max(float(np.sum(whitener @ covariance * whitener)), dim)
    numbers = np.array([[concentration], [positive_number("prior_count", count)], [dof]], float)
    return Components(numbers[0], numbers[1], numbers[2], np.resize(centre, (1, dim)), matrix[None])


def _default_scatter(data: Array, covariance: Array, threads: int | None) -> Array:
    """The whole covariance would swell components that are far narrower than their gaps."""
    variances = covariance.diagonal()
    # Keeps sums over the rows positive definite where columns are constant or collinear.
    ridge = max(1e-9, 1e-14 * len(data)) * np.where(variances > 0, variances, 1 + data[0] ** 2)
    return local_covariance(data, threads) + np.diag(ridge)


def _given_scatter(scatter: Any, dim: int) -> Array:
    matrix = float_array("prior_scatter", scatter)
    matrix = matrix * np.eye(dim) if matrix.ndim == 0 else matrix
    if not (
        matrix.shape == (dim, dim)
        and np.isfinite(matrix).all()
        and np.allclose(matrix, matrix.T, atol=0)
        and np.linalg.eigvalsh(matrix)[0] > 0
    ):
        raise InputError(
            f"prior_scatter must be a positive number, or a symmetric positive definite {dim} x "
            f"{dim} matrix."
        )
    return matrix
