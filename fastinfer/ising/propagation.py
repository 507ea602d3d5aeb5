"""Loopy belief propagation: exact on trees, and mostly closer than mean-field elsewhere."""

from dataclasses import dataclass

import numpy as np

from fastinfer._kernels import runner, spin_graph
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, positive_number, require_memory, whole_number
from fastinfer.check import Check
from fastinfer.errors import InputError
from fastinfer.ising.adjacency import Adjacency
from fastinfer.ising.marginals import Marginals, convergence_check, entropy
from fastinfer.ising.model import SpinModel, checked_model

_BYTES_PER_BOND = 250
_SECONDS_PER_MESSAGE = 1e-8
_SATURATED = 40.0  # A field this far beyond a coupling acts as an infinite one.


@dataclass(frozen=True, eq=False, repr=False)
class Beliefs(Marginals):
    """The result of `belief_propagation`.

    Attributes
    ----------
    log_z : float
        The Bethe approximation, which is not a bound.
    correlation : ndarray
        The mean product of the spins of each of ``model.bonds``.
    sweeps, converged, check
        As for `mean_field`.
    """

    log_z: float
    correlation: Array
    sweeps: int
    converged: bool
    check: Check

    def __repr__(self) -> str:
        return (
            f"Beliefs(shape={self.model.shape}, log_z={self.log_z:.8g}, sweeps={self.sweeps}, "
            f"converged={self.converged})"
        )


def belief_propagation(
    model: SpinModel,
    tol: float = 1e-6,
    max_sweeps: int = 1000,
    *,
    damping: float = 0.0,
    progress: bool | None = None,
) -> Beliefs:
    """Approximate the site means and log Z by passing messages along the bonds, in float64.

    Parameters
    ----------
    model : SpinModel
    tol : float
        Stop once no message, a field over the temperature, moves by this much.
    max_sweeps : int
    damping : float
        The share of each old message to keep, from 0 up to 1. It calms oscillation.
    progress

    Examples
    --------
    >>> from fastinfer import ising
    >>> chain = ising.grid([0.3, -0.2, 0.0, 0.5], coupling=0.7)
    >>> bool(np.allclose(belief_propagation(chain).mean, ising.exact(chain).mean))
    True
    """
    model = checked_model(model, "belief_propagation")
    tol = positive_number("tol", tol, or_zero=True)
    max_sweeps = whole_number("max_sweeps", max_sweeps)
    if positive_number("damping", damping, or_zero=True) >= 1:
        raise InputError(f"damping must be below 1, not {damping!r}.")
    require_memory("Belief propagation", _BYTES_PER_BOND * len(model.bonds.first))
    rows = model.adjacency.as_type(np.float64)
    rows = rows._replace(
        field=rows.field / model.temperature, couplings=rows.couplings / model.temperature
    )
    slots = np.empty_like(rows.halves)
    slots[rows.halves] = np.arange(len(slots))
    reverse, messages = slots.take(rows.halves ^ 1), _first_messages(model, rows)

    def iterate(_: int, control: Control) -> tuple[int, bool]:
        for sweep in range(1, max_sweeps + 1):
            change = spin_graph.propagate(rows, reverse, damping, messages, control)
            control.advance(1)
            if change < tol or control.stopped:
                return sweep, True
        return max_sweeps, False

    seconds = _SECONDS_PER_MESSAGE * len(messages) * min(max_sweeps, 30)
    bar = runner.Progress("belief propagation", max_sweeps, progress)
    ((sweeps, converged),) = runner.run(iterate, 1, seconds=seconds, progress=bar)
    check = convergence_check(converged, tol, sweeps, "try damping=0.5, or ising.sample")
    check.warn("Belief propagation")
    mean, correlation, log_z = _beliefs(model, rows, messages.take(slots))
    mean = mean.reshape(model.shape).astype(model.dtype)
    return Beliefs(model, mean, log_z, correlation, sweeps, converged, check)


def _first_messages(model: SpinModel, rows: Adjacency) -> Array:
    """Say nothing; but with no field that is a fixed point, so start from an ordered state."""
    if not model.needs_ordered_start():
        return np.zeros(len(rows.couplings))
    spins = model.ordered_state().ravel().take(rows.order)
    return np.asarray(rows.couplings * spins.take(rows.neighbours), np.float64)


def _beliefs(model: SpinModel, rows: Adjacency, messages: Array) -> tuple[Array, Array, float]:
    """Return means, correlations and log Z from the messages into each bond's two ends."""
    first, second, coupling = model.bonds
    field, coupling = rows.field.take(rows.rank), coupling / model.temperature
    ends = np.stack([first, second], axis=1).ravel()
    totals = field + np.bincount(ends, messages, model.size)
    limit = np.abs(coupling) + _SATURATED
    one, other = (totals.take(ends) - messages).reshape(-1, 2).T.clip(-limit, limit)
    logits = np.stack([one + other, -one - other, one - other, other - one])
    logits += np.outer([1, 1, -1, -1], coupling)
    pairs = np.exp(logits - logits.max(axis=0))
    pairs /= pairs.sum(axis=0)
    mean, correlation = np.tanh(totals), 2 * (pairs[0] + pairs[1]) - 1
    overcounts = np.bincount(ends, minlength=model.size) - 1
    bethe_entropy = entropy(pairs).sum() - overcounts @ entropy(np.stack([1 + mean, 1 - mean]) / 2)
    gain = np.where(np.isinf(field), 0, field) @ mean + coupling @ correlation
    return mean, correlation, float(gain + bethe_entropy)
