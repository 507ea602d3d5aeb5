"""Estimates and standard errors of any quantity, by the delta method where that applies."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import elementary
from fastinfer.arguments import Array, fraction
from fastinfer.errors import UnknownNameError
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.peak import Peak, diagonal_scale


def normal_reach(level: float) -> float:
    """Return the number of standard errors each side of a `level` interval."""
    tail, reach = np.array([(1 - fraction("level", level)) / 2]), np.empty(1)
    elementary.apply64("ndtri", tail, reach)
    return -float(reach[0])


class Estimate(NamedTuple):
    """A quantity's value at the fit, and its standard error. It unpacks as that pair."""

    value: Any
    se: Any

    @property
    def estimate(self) -> Any:
        """The same as `value`."""
        return self.value

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return the Wald interval: the value, give or take a multiple of its error."""
        reach = normal_reach(level) * self.se
        with np.errstate(invalid="ignore"):
            return self.value - reach, self.value + reach


class ByName(Mapping[str, Any]):
    """A figure for each parameter. Any other name, element label or expression is a key too."""

    def __init__(self, names: tuple[str, ...], look_up: Callable[[str | Expr], Any]) -> None:
        self._names, self._look_up = names, look_up

    def __getitem__(self, quantity: str | Expr) -> Any:
        return self._look_up(quantity)

    def __contains__(self, quantity: object) -> bool:
        try:
            return isinstance(quantity, str) and self[quantity] is not None
        except UnknownNameError:
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


class Kind(enum.IntEnum):
    """What the likelihood says of one element of a quantity."""

    REGULAR = 0
    BOUND = 1
    INFINITE = 2
    UNIDENTIFIED = 3


@dataclass(frozen=True)
class Elements:
    """A quantity's elements at the fit. `loadings @ loadings.T` is their covariance."""

    values: Array
    errors: Array
    kinds: NDArray[np.intp]
    jacobian: Array
    loadings: Array


class DeltaMethod:
    """Carries the uncertainty at a peak over to quantities.

    `root` spans the directions that have curvature, in standard errors. `drift` is the direction
    towards a bound or infinity, if the peak lies there.
    """

    def __init__(self, surface: Surface, peak: Peak, score_products: Array | None = None) -> None:
        self.surface, self.peak = surface, peak
        self.root, self._flat = peak.root, peak.flat_directions
        if self._flat.size:
            self.root, self._flat = _split(peak)
        spread = np.sqrt(np.sum(self.root**2, axis=1))
        self.drift = np.where(np.abs(peak.drift) > 0.01 * spread, peak.drift, 0.0)
        self._error_root = self.root
        if score_products is not None:
            values, vectors = np.linalg.eigh(self.root.T @ score_products @ self.root)
            self._error_root = self.root @ (vectors * np.sqrt(np.maximum(values, 0.0)))

    def of(self, expression: Expr) -> Elements:
        """Return the estimates of a resolved quantity."""
        with np.errstate(all="ignore"):
            values, jacobian, variances = self.surface.linearize(expression, self.peak.point)
            loadings = jacobian @ self._error_root
            errors = np.sqrt(np.einsum("ij,ij->i", loadings, loadings) + variances)
            kinds = np.zeros(values.size, dtype=np.intp)
            if self._flat.size:
                values, kinds = self._classify(expression, values, jacobian)
                errors = np.choose(kinds, [errors, np.nan, np.inf, np.inf])
            elif self.peak.status not in ("converged", "corner"):
                errors = np.full(values.size, np.nan)
        return Elements(values, errors, kinds, jacobian, loadings)

    def _classify(
        self, expression: Expr, values: Array, jacobian: Array
    ) -> tuple[Array, NDArray[np.intp]]:
        errors = np.linalg.norm(jacobian @ self.root, axis=1)
        slack = np.abs(jacobian @ self._flat).max(axis=1)
        loose = slack > (1e-2 if self.drift.any() else 1e-5) * errors
        kinds = np.where(loose, Kind.UNIDENTIFIED, Kind.REGULAR)
        if not self.drift.any():
            return values, kinds
        point = self.peak.point
        behind = self.surface.values(expression, point - self.drift).ravel()
        moves = np.fmax(np.abs(jacobian @ self.drift), np.abs(values - behind)) > 0.01 * errors
        limits, ends = limits_along(self.surface, expression, point, self.drift)
        return np.where(moves, limits, values), np.where(moves, ends, kinds)


def limits_along(
    surface: Surface, expression: Expr, point: Array, drift: Array
) -> tuple[Array, NDArray[np.intp]]:
    """Return where a drift takes each element, and whether that is infinity or a bound."""
    here, near, middle, far = (
        surface.values(expression, point + times * drift).ravel() for times in (0, 8, 64, 512)
    )
    with np.errstate(all="ignore"):
        still_growing = np.abs(far - middle) > np.abs(middle - near) / 2 + 1e-9 * np.abs(far)
        infinite = np.isinf(far) | still_growing
        limits = np.where(infinite, np.copysign(np.inf, far - here), far)
    return np.where(np.isnan(far), here, limits), np.where(infinite, Kind.INFINITE, Kind.BOUND)


def _split(peak: Peak) -> tuple[Array, Array]:
    """A root of the covariance across the flat directions, and a basis along them."""
    scale = diagonal_scale(peak.curvature) if peak.flat_scale is None else peak.flat_scale
    count = peak.flat_directions.shape[1]
    flat = peak.flat_directions * scale[:, None]
    basis = np.linalg.svd(flat / np.abs(flat).max(axis=0))[0] / scale[:, None]
    across = basis[:, count:]
    values, vectors = np.linalg.eigh(across.T @ peak.curvature @ across)
    return across @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-300)), basis[:, :count]
