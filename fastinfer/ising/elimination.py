"""Exact answers, by adding the sites one at a time and summing out each that is done with.

The table over the sites still waiting for a neighbour is a transfer matrix's vector on a narrow
grid, and on a dense graph it is the enumeration of every state.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import InputError, InputTypeError, LimitError
from fastinfer.ising.adjacency import Bonds, link
from fastinfer.ising.grids import Grid
from fastinfer.ising.lattice import Indices
from fastinfer.ising.marginals import Marginals
from fastinfer.ising.model import SpinModel, checked_model
from fastinfer.ising.torus import torus_log_z
from fastinfer.ising.variational import MeanField

MAX_TABLE = 2**26
MAX_WORK = 2**32
_STEP_OVERHEAD = 2**12  # A step in Python costs as much as this many entries.
_STORED_ENTRIES = 2**25


@dataclass(frozen=True, eq=False, repr=False)
class Exact(Marginals):
    """The result of `exact`: `log_z`, and each site's distribution."""

    log_z: float

    def kl(self, approximation: MeanField) -> float:
        """Return the KL divergence from a mean-field fit of the same model to the truth."""
        if not isinstance(approximation, MeanField):
            raise InputTypeError(f"kl takes a result of mean_field, not {approximation!r}.")
        if repr(approximation.model) != repr(self.model):
            raise InputError(f"That is a fit of {approximation.model}, not of {self.model}.")
        return self.log_z - approximation.elbo

    def __repr__(self) -> str:
        return f"Exact(shape={self.model.shape}, log_z={self.log_z:.12g})"


def exact(model: SpinModel) -> Exact:
    """Compute log Z and each site's distribution exactly, for a small or narrow model.

    That is about 26 spins coupled in any way, open grids about 20 wide, periodic ones about 10
    wide, and a uniform two-dimensional ferromagnetic torus in zero field of any size.

    Examples
    --------
    >>> from fastinfer import ising
    >>> model = ising.grid(np.full((4, 4), 0.1), coupling=0.2)
    >>> truth = exact(model)
    >>> round(truth.log_z, 4), round(truth.kl(ising.mean_field(model)), 3)
    (11.7411, 0.444)
    """
    model = checked_model(model)
    if (log_z := torus_log_z(model)) is not None:
        return Exact(model, np.zeros(model.shape), log_z)
    if model.size * _STEP_OVERHEAD > MAX_WORK:
        raise _too_large(model, f"it has over {MAX_WORK // _STEP_OVERHEAD:,} sites")
    coupled = Bonds._make(column[model.bonds.coupling != 0] for column in model.bonds)
    plan = min((_Plan(model, coupled, order) for order in _orders(model, coupled)), key=_Plan.work)
    if plan.work() > MAX_WORK or plan.sizes.max() > MAX_TABLE:
        raise _too_large(model, f"it needs a table over {plan.widths.max()} sites at once")
    with np.errstate(divide="ignore"):
        log_z, probabilities = plan.solve()
    values = probabilities if model.labels else probabilities[:, 1] - probabilities[:, 0]
    return Exact(model, values.reshape(model.shape + values.shape[1:]), log_z)


def _too_large(model: SpinModel, cause: str) -> LimitError:
    return LimitError(
        f"{model} is too large for exact inference: {cause}. "
        "Use sample, annealed_importance or belief_propagation."
    )


def _orders(model: SpinModel, bonds: Bonds) -> Iterator[Indices]:
    """Propose orders of the sites that keep few of them waiting."""
    sites = np.arange(model.size)
    if isinstance(model, Grid):
        for axes in itertools.permutations(range(len(model.shape))):
            yield sites.reshape(model.shape).transpose(axes).ravel()
        return
    yield sites
    if model.size > 12:
        from scipy.sparse import csgraph, csr_array

        rows = link(model.size, bonds)
        matrix = csr_array((rows.couplings, rows.neighbours, rows.starts), (model.size,) * 2)
        yield csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True).astype(np.int64)


class _Plan:
    """Elimination in one order. Step t adds the t-th site as the table's first axis."""

    def __init__(self, model: SpinModel, bonds: Bonds, order: Indices):
        self.model, self.bonds, self.order = model, bonds, order
        self.states = model.labels or 2
        steps = np.arange(model.size, dtype=np.int32)
        self.rank = np.empty_like(steps)
        self.rank[order] = steps
        self.ends = self.rank.take(bonds.first), self.rank.take(bonds.second)
        self.last_use = steps.copy()
        np.maximum.at(self.last_use, np.minimum(*self.ends), np.maximum(*self.ends))
        finished = np.bincount(self.last_use, minlength=model.size).cumsum()
        self.widths = steps + 1 - np.append(0, finished[:-1])
        self.sizes = np.exp(np.minimum(self.widths * math.log(self.states), 100)).round()

    def work(self) -> float:
        return float(self.sizes.sum() + _STEP_OVERHEAD * len(self.sizes))

    def solve(self) -> tuple[float, Array]:
        """Return log Z and the probabilities as (sites, states)."""
        self.rows = link(self.model.size, Bonds(*self.ends, self.bonds.coupling))
        field = self.model.field.astype(np.float64).reshape(self.model.size, -1)[self.order]
        if self.model.labels is None:
            field = field * [-1, 1]
            field[field == np.inf] = 0
        self.log_weights = field / self.model.temperature
        self.agreement = np.eye(self.states) if self.model.labels else 2 * np.eye(2) - 1
        self.probabilities = np.empty_like(field)
        self._descend(0, self.model.size, np.zeros(()), [], np.ones(()))
        return self.log_z, self.probabilities[self.rank]

    def _descend(
        self, start: int, stop: int, table: Array, waiting: list[int], after: Array
    ) -> Array:
        """Go forward over these steps and back, and return the distribution of `waiting`.

        `after` is that of the sites waiting at `stop`. Tables that would not fit in memory are
        computed again instead.
        """
        if stop - start > 1 and self.sizes[start:stop].sum() > _STORED_ENTRIES:
            middle, later, later_waiting = (start + stop) // 2, table, waiting
            for step in range(start, middle):
                later, later_waiting, _ = self._step(step, later, later_waiting)
            after = self._descend(middle, stop, later, later_waiting, after)
            return self._descend(start, middle, table, waiting, after)
        conditionals = []
        for step in range(start, stop):
            table, waiting, conditional = self._step(step, table, waiting)
            conditionals.append(conditional)
        if stop == self.model.size:
            self.log_z = float(table)
        for step in reversed(range(start, stop)):
            joint = self._with_finished(conditionals.pop(), after)
            self.probabilities[step] = joint.reshape(self.states, -1).sum(axis=1)
            after = joint.sum(axis=0)
        return after

    def _step(self, step: int, table: Array, waiting: list[int]) -> tuple[Array, list[int], Any]:
        """Add a site; return the next table, its sites, and how to undo the summing out."""
        axes, terms = [step, *waiting], self.log_weights[step].reshape(-1, *[1] * len(waiting))
        for k in range(self.rows.starts[step], self.rows.starts[step + 1]):
            if (other := self.rows.neighbours[k]) < step:
                shape = [self.states if site in (step, other) else 1 for site in axes]
                strength = self.rows.couplings[k] / self.model.temperature
                terms = terms + strength * self.agreement.reshape(shape)
        joint = table + terms
        done = tuple(axis for axis, site in enumerate(axes) if self.last_use[site] == step)
        if not done:
            return joint, axes, None
        still = [site for site in axes if self.last_use[site] > step]
        # Axes at the front reduce at full speed; a short last axis is many times slower.
        joint = np.ascontiguousarray(np.moveaxis(joint, done, range(len(done))))
        flat = joint.reshape(self.states ** len(done), -1)
        peak = np.maximum(flat.max(axis=0), np.finfo(float).min)
        np.exp(np.subtract(flat, peak, out=flat), out=flat)
        total = flat.sum(axis=0)
        flat /= np.maximum(total, 1)
        return (peak + np.log(total)).reshape(joint.shape[len(done) :]), still, (joint, done)

    @staticmethod
    def _with_finished(conditional: Any, after: Array) -> Array:
        if conditional is None:
            return after
        given_rest, done = conditional
        return np.ascontiguousarray(np.moveaxis(given_rest * after, range(len(done)), done))
