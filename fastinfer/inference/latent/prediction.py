"""Quantities that depend on latents: their values at the mode, and their uncertainty."""

from __future__ import annotations

import itertools

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array, require_memory
from fastinfer.expr import Expr
from fastinfer.inference.latent.cholesky import Factor, Indices, Pattern
from fastinfer.inference.latent.joint import Joint
from fastinfer.inference.latent.mode import Mode
from fastinfer.inference.latent.rows import DenseError, Rows, as_rows, filled, gathered


class Linearized:
    """The elements of an expression of theta and the latents, to first order around a mode."""

    def __init__(self, joint: Joint, quantity: Expr) -> None:
        self.joint, self.size = joint, quantity.size
        self._rows, dense = _rows_of(quantity, joint)
        rows, slots = self._rows, self._rows.slots
        self._dense_places = np.concatenate(
            [np.empty(0, np.intp), *(joint.places[s] for s in dense)]
        )
        width = joint.theta.size + len(self._dense_places)
        require_memory(
            f"The errors of {self.size:,} values", 32.0 * (self.size + joint.size) * width
        )
        outputs = [rows.values, *(expr.jacobian(rows.values, v) for v in [joint.theta, *dense])]
        outputs += expr.gradient(np.sum(rows.values), [slot.variable for slot in slots])
        self._places = [np.maximum(joint.places_of(slot), 0) for slot in slots]
        held = {s.variable: gathered(joint.u, p) for s, p in zip(slots, self._places, strict=True)}
        self._function = joint.compile(
            [joint.theta, joint.u], filled(outputs, joint.contents | held)
        )
        self._dense_count = len(dense)

    def at(self, mode: Mode) -> tuple[Array, Array, Array, Array]:
        """The values, their slopes in theta directly and through the mode, and their variances."""
        values, direct, dense, slopes = self._slopes(mode)
        through = dense @ mode.drift[self._dense_places]
        for slope, places in zip(slopes, self._places, strict=True):
            through += slope[:, None] * mode.drift[places]
        return values, direct, through, np.maximum(self._variances(mode, dense, slopes), 0.0)

    def border_covariance(self, mode: Mode) -> Array:
        """The covariance given theta of a quantity that reads only dense latents."""
        dense = self._slopes(mode)[2]
        return np.asarray(dense @ self._dense_columns(mode)[self._dense_places] @ dense.T)

    def _slopes(self, mode: Mode) -> tuple[Array, Array, Array, list[Array]]:
        """The values, and their slopes in theta, in the dense latents and in each slot."""
        values, direct, *rest = self._function(mode.theta, mode.u)
        dense = np.concatenate([np.empty((self.size, 0)), *rest[: self._dense_count]], axis=1)
        return values, direct, dense, rest[self._dense_count :]

    def _dense_columns(self, mode: Mode) -> Array:
        """The columns of inverse(H) for the dense latents."""
        units = np.zeros((self.joint.size, len(self._dense_places)))
        units[self._dense_places, np.arange(units.shape[1])] = 1
        return mode.factor.solve(units)

    def _variances(self, mode: Mode, dense: Array, slopes: list[Array]) -> Array:
        columns = self._dense_columns(mode)
        variances = np.einsum("ij,ij->i", dense @ columns[self._dense_places], dense)
        for slope, places in zip(slopes, self._places, strict=True):
            variances += 2 * slope * np.einsum("ij,ij->i", columns[places], dense)
        factor = _covering(mode, *self.joint.links([self._rows]))
        located = [self.joint.places_of(slot) for slot in self._rows.slots]
        for k, j in itertools.combinations_with_replacement(range(len(slopes)), 2):
            used = (located[k] >= 0) & (located[j] >= 0)
            entries = factor.inverse[factor.pattern.positions(located[k] * used, located[j] * used)]
            variances += (1 if k == j else 2) * slopes[k] * slopes[j] * entries * used
        return np.asarray(variances)


def _rows_of(quantity: Expr, joint: Joint) -> tuple[Rows, list[Expr]]:
    met = set(expr.walk([quantity]))
    used, dense = [source for source in joint.sources if source in met], set(joint.dense)
    while True:
        try:
            rows = as_rows(quantity, [source for source in used if source not in dense])
        except DenseError as error:
            dense |= error.sources
        else:
            return rows, [source for source in used if source in dense]


def _covering(mode: Mode, left: Indices, right: Indices) -> Factor:
    """A factor of H whose pattern, and so whose selected inverse, holds these pairs too."""
    old = mode.joint.pattern
    found = np.minimum(old.positions(left, right), len(old.rows) - 1)
    if np.array_equal(
        [old.rows[found], old.columns[found]], [np.maximum(left, right), np.minimum(left, right)]
    ):
        return mode.factor
    pattern = Pattern(old.size, np.append(old.rows, left), np.append(old.columns, right))
    entries = np.zeros(len(pattern.rows))
    entries[pattern.positions(old.rows, old.columns)] = mode.joint.inner(mode.theta, mode.u)[2]
    return Factor(pattern, entries)
