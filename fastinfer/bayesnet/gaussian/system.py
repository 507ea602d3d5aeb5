"""Conditioning a Gaussian network, as least squares.

The standardised noise terms are r = W x - c. Given some of x, the rest has its mean where |r| is
least, and with W's columns for the rest factored as QR, its covariance is inv(R) inv(R)'.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array, require_memory
from fastinfer.bayesnet.gaussian.network import GaussianNetwork, Regression
from fastinfer.errors import ModelError

_ENTRIES_AT_ONCE = 1 << 21


class Completed(NamedTuple):
    """Rows with equally many empty cells."""

    rows: NDArray[np.intp]
    empty: NDArray[np.intp]  # (rows, empty cells)
    means: Array  # (rows, variables)
    roots: Array  # (rows, empty cells, empty cells); root @ root.T is their covariance
    log_density: Array


class System:
    """The noise terms of some families, which include their own parents."""

    def __init__(self, families: Sequence[Regression]) -> None:
        count = len(families)
        require_memory(
            f"Conditioning {count:,} variables", 48.0 * count**2, "Ask for fewer targets."
        )
        self.columns = {family.name: column for column, family in enumerate(families)}
        noisy = [family for family in families if family.sd > 0]
        self.fixed = np.array([math.nan if family.sd else family.intercept for family in families])
        self.matrix = np.zeros((len(noisy), count))
        for row, family in zip(self.matrix, noisy, strict=True):
            row[self.columns[family.name]] = 1 / family.sd
            for parent, slope in family.coefficients.items():
                row[self.columns[parent]] = -slope / family.sd
        self.offsets = np.array([family.intercept / family.sd for family in noisy])
        self.log_constant = -sum(math.log(family.sd * math.sqrt(2 * math.pi)) for family in noisy)

    def complete(self, values: Array) -> Iterator[Completed]:
        """The posterior of each row's NaN cells. A row that contradicts do() has density 0."""
        is_fixed = ~np.isnan(self.fixed)
        contradicts = (np.abs(values - self.fixed) > 0).any(axis=1)
        values = np.where(is_fixed, self.fixed, values)
        counts = np.isnan(values).sum(axis=1)
        for count in np.unique(counts).tolist():
            rows = np.flatnonzero(counts == count)
            step = max(_ENTRIES_AT_ONCE // (values.shape[1] * max(count, 1)), 1)
            for some in np.split(rows, range(step, len(rows), step)):
                empty, means, roots, log_density = self._solve(values[some], count)
                log_density[contradicts[some]] = -np.inf
                yield Completed(some, empty, means, roots, log_density)

    def _solve(self, values: Array, count: int) -> tuple[Any, Array, Array, Array]:
        empty = np.nonzero(np.isnan(values))[1].reshape(len(values), count)
        means, cells = np.nan_to_num(values), (np.arange(len(values))[:, None], empty)
        patterns = empty[:1] if (empty == empty[0]).all() else empty
        factors: Any = np.linalg.qr(self.matrix.T[patterns].mT, mode="r")
        roots = np.linalg.inv(factors)
        # The second round refines the first, which only solves the semi-normal equations.
        for _ in range(2 if count else 0):
            slopes = ((means @ self.matrix.T - self.offsets) @ self.matrix)[cells]
            means[cells] -= (roots @ (roots.mT @ slopes[..., None]))[..., 0]
        squares = ((means @ self.matrix.T - self.offsets) ** 2).sum(axis=1)
        log_volume = np.log(math.sqrt(2 * math.pi) / np.abs(factors.diagonal(0, 1, 2))).sum(axis=1)
        roots = np.broadcast_to(roots, (len(values), count, count))
        return empty, means, roots, self.log_constant - squares / 2 + log_volume


def whole_system(network: GaussianNetwork) -> System:
    """The system of all the variables, in their own order."""
    if not len(network):
        raise ModelError("the network has no variables; add some first.")
    return System(network.families)
