"""A posterior that is normal in the unconstrained space, and the variational fit that gives one."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer._kernels import elementary
from fastinfer.arguments import Array
from fastinfer.distributions import Normal
from fastinfer.errors import warn
from fastinfer.expr import Expr
from fastinfer.inference.results import Draws, Posterior
from fastinfer.inference.variational_fit.design import balanced_normals
from fastinfer.inference.variational_fit.families import Family, FullRank
from fastinfer.inference.variational_fit.linear_response import (
    MOST_CORRECTED,
    Response,
    response_of,
)
from fastinfer.inference.variational_fit.search import Search, elbo

if TYPE_CHECKING:
    from fastinfer.model import Density

_ELBO_SETS = 8


class NormalPosterior(Posterior):
    """A normal on the unconstrained coordinates, carried through to the unknowns by draws.

    The draws are balanced, so means, sds and quantiles of linear quantities are exact.

    Attributes
    ----------
    loc : ndarray
        The mean of the coordinates.
    """

    def __init__(self, density: Density, q: Family, draws: int, seed: int, method: str) -> None:
        super().__init__(density, method=method)
        self.loc, self._q, self._count, self._seed = q.loc, q, draws, seed

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the coordinates."""
        return self._root @ self._root.T if self._root.ndim == 2 else np.diag(self._root**2)

    @property
    def _root(self) -> Array:
        return self._q.root

    @cached_property
    def _noise(self) -> Array:
        rng = np.random.default_rng(self._seed)
        return rng.permutation(balanced_normals((self._count + 1) // 2, self.density.dim, rng))

    def _sample(self) -> Draws:
        root = self._root
        offsets = self._noise @ root.T if root.ndim == 2 else self._noise * root
        return Draws((self.loc + offsets)[None])

    def _sd(self, expression: Expr) -> Array:
        return np.asarray(self._values(expression).std(axis=0))

    def _covariance(self, expression: Expr) -> Array:
        return np.atleast_2d(np.cov(self._values(expression).T, bias=True))

    def _quantiles(self, expression: Expr, levels: Array) -> Array:
        """Rank each element beside its best linear predictor, whose quantiles are known."""
        values = self._values(expression).reshape(len(self._noise), -1)
        if len(values) < 4 * self.density.dim or not np.isfinite(values).all():
            return super()._quantiles(expression, levels)
        slopes = self._noise.T @ (values - values.mean(axis=0))
        slopes[0, ~slopes.any(axis=0)] = 1
        scores = np.sort((slopes / np.linalg.norm(slopes, axis=0)).T @ self._noise.T)
        elementary.apply64("ndtri", np.ascontiguousarray(levels), wanted := np.empty(len(levels)))
        found = [np.interp(wanted, *pair) for pair in zip(scores, np.sort(values.T), strict=True)]
        return np.reshape(np.transpose(found), (len(levels), *expression.shape))


class VariationalPosterior(NormalPosterior):
    """The result of `variational`. A mean-field fit's spreads carry the linear-response correction.

    Attributes
    ----------
    family : str
    elbo_trace : ndarray
        The objective after each step. It may drop where draws were added.
    fitted_draws : int
        The size of the fixed set at the end.
    converged : bool
    """

    def __init__(self, search: Search, q: Family, draws: int) -> None:
        self.family = "full_rank" if isinstance(q, FullRank) else "mean_field"
        super().__init__(search.density, q, draws, int(search.rng.integers(2**63)), "variational")
        self.elbo_trace, self.converged = np.array(search.trace), search.converged
        self.fitted_draws, self._fitted_noise = len(search.noise), search.noise
        self._workers = search.workers

    @property
    def elbo(self) -> float:
        """The evidence lower bound, from draws that the fit has not seen."""
        return float(self._elbos.mean())

    @property
    def elbo_error(self) -> float:
        """The standard error of `elbo`."""
        finite = np.isfinite(self._elbos).all()
        return float(self._elbos.std(ddof=1)) / math.sqrt(_ELBO_SETS) if finite else math.inf

    @cached_property
    def uncorrected(self) -> NormalPosterior:
        """The fitted distribution itself, as a posterior."""
        return NormalPosterior(
            self.density, self._q, self._count, self._seed, "variational, uncorrected"
        )

    @property
    def factors(self) -> dict[str, Normal]:
        """The fitted normal of each unknown's unconstrained coordinates, uncorrected."""
        root = self._q.root
        scale = root if root.ndim == 1 else np.linalg.norm(root, axis=1)
        found = {}
        for name, part in self.density.slices.items():
            shape = self.model[name].shape
            shape = shape if math.prod(shape) == len(scale[part]) else (-1,)
            found[name] = Normal(self.loc[part].reshape(shape), scale[part].reshape(shape))
        return found

    def plot_elbo(self, ax: Any = None) -> Any:
        """Draw the objective step by step, and return the figure."""
        from fastinfer.plot.methods import plot_elbo

        return plot_elbo(self.elbo_trace, self.elbo, ax)

    def correction_fault(self) -> str | None:
        """Work out the correction, and return why there is none, if so."""
        if isinstance(self._q, FullRank) or self._response:
            return None
        too_many = f"there are over {MOST_CORRECTED:,} unknowns"
        cause = too_many if self.density.dim > MOST_CORRECTED else "the ELBO has no strict maximum"
        return f"the spreads are uncorrected and may be too small, because {cause}"

    @cached_property
    def _response(self) -> Response | None:
        if isinstance(self._q, FullRank) or self.density.dim > MOST_CORRECTED:
            return None
        return response_of(self.density, self._q, self._fitted_noise, self._workers)

    @cached_property
    def _root(self) -> Array:
        if self.check.passed is None and (fault := self.correction_fault()):
            warn(f"In this variational fit {fault}.")
        return self._response.root if self._response else self._q.root

    @cached_property
    def _coupled(self) -> NormalPosterior:
        assert self._response
        q = FullRank(self.loc, self._response.coupled_root)
        coupled = NormalPosterior(self.density, q, self._count, self._seed, self.method)
        coupled._noise = self._noise
        return coupled

    def _mean(self, expression: Expr) -> Array:
        return self._coupled._mean(expression) if self._response else super()._mean(expression)

    def _sd(self, expression: Expr) -> Array:
        if not self._response:
            return super()._sd(expression)
        own, added, removed = (
            np.einsum("ij,ij->j", each, each) for each in self._spreads(self._response, expression)
        )
        return np.asarray(np.sqrt(own + added - removed).reshape(expression.shape))

    def _covariance(self, expression: Expr) -> Array:
        if not self._response:
            return super()._covariance(expression)
        own, added, removed = (each.T @ each for each in self._spreads(self._response, expression))
        return own + added - removed

    @np.errstate(all="ignore")
    def _spreads(self, response: Response, expression: Expr) -> tuple[Array, Array, Array]:
        """Return three matrices; the covariance adds the squares of two, and takes off the last."""
        values = self._coupled._values(expression).reshape(len(self._noise), -1)
        centred = values - values.mean(axis=0)
        return centred / math.sqrt(len(values)), *response.adjustments(self._noise, centred)

    @cached_property
    def _elbos(self) -> Array:
        rng, pairs = np.random.default_rng([self._seed, 1]), len(self._fitted_noise) // 2
        sets = (balanced_normals(pairs, self.density.dim, rng) for _ in range(_ELBO_SETS))
        logs = (self.density.logp(self._q.points(z), threads=self._workers.threads) for z in sets)
        return np.array([elbo(self._q, each) for each in logs])

    def _notes(self) -> list[str]:
        bound = f"{self.family} ELBO {self.elbo:.4f} +/- {self.elbo_error:.2g}"
        return [bound, *super()._notes()]
