"""The Dirichlet and normal-Wishart factors of a Gaussian mixture (Bishop, 2006, section 10.2)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import mixture, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.cavi.factors import LOG_2PI, digamma, lgamma

_SECONDS_PER_PRODUCT = 1e-10
_SECONDS_PER_TASK = 1e-3
_LEAST_TASK_ROWS = 1024
_MOST_TASKS = 64


@dataclass(frozen=True)
class Components:
    """Factors with a component on each first axis; a prior has one, which all of them share.

    The weights are Dirichlet(concentration). A precision matrix is Wishart(dof, inverse of
    scatter), and given it the mean is normal around `means` with `mean_count` times that precision.
    """

    concentration: Array
    mean_count: Array
    dof: Array
    means: Array
    scatter: Array

    @cached_property
    def whitening(self) -> Array:
        """Lower triangles whose products A'A are the inverses of `scatter`."""
        return np.tril(np.linalg.inv(np.linalg.cholesky(self.scatter)))

    @cached_property
    def log_det(self) -> Array:
        """The log determinants of `scatter`."""
        return np.asarray(-2 * np.log(np.diagonal(self.whitening, axis1=1, axis2=2)).sum(axis=1))

    @cached_property
    def _halves(self) -> Array:
        return (self.dof[:, None] - np.arange(self.means.shape[1])) / 2

    @cached_property
    def _digammas(self) -> Array:
        return np.asarray(digamma(self._halves).sum(axis=1))

    @cached_property
    def _log_weights(self) -> Array:
        return digamma(self.concentration) - digamma(self.concentration.sum())

    def expected_log_odds(self) -> tuple[Array, Array, Array]:
        """Return E[log weight + log density] in the kernel's terms: centres, roots and offsets."""
        dim = self.means.shape[1]
        log_precision = self._digammas + dim * math.log(2) - self.log_det
        offsets = self._log_weights + (log_precision - dim * (LOG_2PI + 1 / self.mean_count)) / 2
        return self.means, self.whitening * np.sqrt(self.dof)[:, None, None], offsets

    def given(self, moments: Array, centres: Array) -> Components:
        """Return this prior updated by the kernel's moments around `centres`."""
        counts, within = moments[:, -1, -1], within_scatter(moments)
        apart, mean_count = centres + _shifts(moments) - self.means, self.mean_count + counts
        share = (counts / mean_count)[:, None]
        scatter = self.scatter + within + _outer(self.mean_count * share * apart, apart)
        means = self.means + share * apart
        return Components(
            self.concentration + counts, mean_count, self.dof + counts, means, scatter
        )

    def divergence(self, prior: Components) -> float:
        """Return the Kullback-Leibler divergence of these factors from the prior."""
        count, dim = self.means.shape
        own, start = self.concentration, float(prior.concentration[0])
        weights = math.lgamma(own.sum()) - math.lgamma(count * start) + count * math.lgamma(start)
        weights += (own - start) @ self._log_weights - lgamma(own).sum()

        apart = np.einsum("kij,kj->ki", self.whitening, self.means - prior.means)
        ratio = prior.mean_count / self.mean_count
        means = dim * (ratio - 1 - np.log(ratio)) + prior.mean_count * self.dof * (apart**2).sum(1)

        trace = ((self.whitening @ prior.scatter) * self.whitening).sum(axis=(1, 2))
        precisions = prior.dof * (self.log_det - prior.log_det) + self.dof * (trace - dim)
        precisions += (self.dof - prior.dof) * self._digammas
        precisions += 2 * (lgamma(prior._halves) - lgamma(self._halves)).sum(axis=1)
        return float(weights + (means + precisions).sum() / 2)

    def log_predictive(self, data: Array) -> Array:
        """Return the log density of new rows: a mixture of Student t distributions."""
        dim, total = self.means.shape[1], np.full(len(data), -np.inf)
        shrink, power = self.mean_count / (1 + self.mean_count), (self.dof + 1) / 2
        offsets = np.log(self.concentration / self.concentration.sum()) - self.log_det / 2
        offsets += lgamma(power) - lgamma(power - dim / 2) + dim / 2 * np.log(shrink / np.pi)
        for k, offset in enumerate(offsets):
            distances = (((data - self.means[k]) @ self.whitening[k].T) ** 2).sum(axis=1)
            total = np.logaddexp(total, offset - power[k] * np.log1p(shrink[k] * distances))
        return total

    def selected(self, order: NDArray[np.intp]) -> Components:
        """Return these components, in this order."""
        parts = self.concentration, self.mean_count, self.dof, self.means, self.scatter
        return Components(*(part[order] for part in parts))


def within_scatter(moments: Array) -> Array:
    """Return each component's sums of squares and products about its own mean."""
    squares = moments[:, :-1, :-1]
    return squares + np.tril(squares, -1).mT - _outer(moments[:, -1, :-1], _shifts(moments))


def _shifts(moments: Array) -> Array:
    return moments[:, -1, :-1] / np.maximum(moments[:, -1, -1:], 1e-300)


def _outer(left: Array, right: Array) -> Array:
    return left[:, :, None] * right[:, None, :]


def _tasks(data: Array, count: int) -> tuple[list[slice], float]:
    """Split the rows in a way that does not depend on the threads; also return their seconds."""
    rows, dim = data.shape
    seconds = rows * count * (dim + 6) ** 2 * _SECONDS_PER_PRODUCT
    tasks = min(int(seconds / _SECONDS_PER_TASK), rows // _LEAST_TASK_ROWS, _MOST_TASKS) or 1
    return [slice(rows * at // tasks, rows * (at + 1) // tasks) for at in range(tasks)], seconds


def weighted_moments(
    data: Array, odds: tuple[Array, Array, Array], threads: int | None
) -> tuple[float, Array]:
    """Return the rows' total log odds, and their moments weighted by responsibility."""
    parts, seconds = _tasks(data, len(odds[0]))

    def task(index: int, control: Control) -> tuple[float, Array]:
        return mixture.weighted_moments(data[parts[index]], *odds, control)

    totals, moments = zip(
        *runner.run(task, len(parts), seconds=seconds, threads=threads), strict=True
    )
    return sum(totals), np.sum(moments, axis=0)


def responsibilities(data: Array, odds: tuple[Array, Array, Array], threads: int | None) -> Array:
    """Return each row's probability of each component."""
    parts, seconds = _tasks(data, len(odds[0]))
    out = np.empty((len(data), len(odds[0])))

    def task(index: int, control: Control) -> None:
        mixture.responsibilities(data[parts[index]], *odds, out[parts[index]], control)

    runner.run(task, len(parts), seconds=seconds, threads=threads)
    return out
