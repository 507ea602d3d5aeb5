"""Chains that cool: simulated annealing for low energies, and importance sampling for log Z."""

import math
from dataclasses import dataclass

import numpy as np

from fastinfer._kernels import runner
from fastinfer.arguments import Array, require_memory, whole_number
from fastinfer.check import Check
from fastinfer.ising.model import SpinModel, checked_model, checked_temperature
from fastinfer.ising.monte_carlo.plan import Plan
from fastinfer.ising.monte_carlo.walker import Spins
from fastinfer.seeding import Seed, as_generator

_LEAST_EFFECTIVE_CHAINS, _LEAST_EFFECTIVE_SHARE = 10, 0.25
_BYTES_PER_DRAW = 32


@dataclass(frozen=True, eq=False)
class Annealed:
    """The result of `anneal`: each chain's last `spins` and their total `energy`, lowest first."""

    spins: Spins
    energy: Array

    def __repr__(self) -> str:
        return f"Annealed(chains={len(self.energy)}, lowest energy={self.energy[0]:.8g})"


@dataclass(frozen=True, eq=False)
class LogPartition:
    """The result of `annealed_importance`: `log_z`, its standard error `se`, and the `check`."""

    log_z: float
    se: float
    check: Check


def anneal(
    model: SpinModel,
    sweeps: int = 1000,
    chains: int = 16,
    *,
    hot: float | None = None,
    cold: float | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Annealed:
    """Search for states of low energy by simulated annealing. The model's temperature is unused.

    Parameters
    ----------
    model : SpinModel
    sweeps, chains : int
    hot, cold : float, optional
        The ends of a geometric schedule of temperatures. By default they are twice the typical
        field on a site among random neighbours, and a hundredth of the typical coupling or field.
    rng, threads, progress

    Examples
    --------
    >>> from fastinfer import ising
    >>> triangle = ising.graph(0, np.eye(3) - 1)  # One of its three bonds must break.
    >>> float(anneal(triangle, rng=0).energy[0])
    -1.0
    """
    model = checked_model(model, "anneal")
    sweeps, chains = whole_number("sweeps", sweeps), whole_number("chains", chains)
    field, coupling = model.field.astype(np.float64).ravel(), model.bonds.coupling
    terms = np.abs(np.concatenate([field[np.isfinite(field)], coupling, coupling]))
    terms = terms[terms > 0] if terms.any() else np.ones(1)
    hot = (
        2 * math.sqrt(terms @ terms / model.size)
        if hot is None
        else checked_temperature(hot, "hot")
    )
    cold = float(np.median(terms)) / 100 if cold is None else checked_temperature(cold, "cold")
    betas = np.geomspace(1 / cold, 1 / hot, sweeps)[::-1]
    plan = Plan(model, as_generator(rng), runner.thread_count(threads), chains)
    _, spins = _cool(plan, plan.random_spins(chains), betas, progress)
    energies = np.array([model.energy_of(state) for state in spins])
    order = np.argsort(energies, kind="stable")
    return Annealed(spins[order].reshape(chains, *model.shape), energies[order])


def annealed_importance(
    model: SpinModel,
    sweeps: int | None = None,
    chains: int = 64,
    *,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> LogPartition:
    """Estimate log Z by annealed importance sampling (Neal, 2001).

    Parameters
    ----------
    model : SpinModel
    sweeps : int, optional
        Steps from infinite temperature to the model's, even in 1 / T. By default 8 for each site,
        but from 1000 to 20,000.
    chains : int
    rng, threads, progress

    Examples
    --------
    >>> from fastinfer import ising
    >>> found = annealed_importance(ising.grid(np.zeros((4, 4)), 0.3, periodic=True), rng=0)
    >>> abs(found.log_z - 12.785523) < 4 * found.se < 0.1
    True
    """
    model = checked_model(model, "annealed_importance")
    sweeps = min(max(8 * model.size, 1000), 20_000) if sweeps is None else sweeps
    sweeps, chains = whole_number("sweeps", sweeps, 2), whole_number("chains", chains, 2)
    plan = Plan(model, as_generator(rng), runner.thread_count(threads), chains)
    starts, step = plan.random_spins(chains), 1 / (sweeps * model.temperature)
    first = np.array([model.energy_of(state) for state in starts])
    log_weights = -step * (
        first + _cool(plan, starts, np.arange(1, sweeps, dtype=np.float64) * step, progress)[0]
    )
    weights = np.exp(log_weights - log_weights.max())
    free = np.count_nonzero(np.isfinite(model.field))
    log_z = free * math.log(2) + log_weights.max() + math.log(weights.mean())
    effective = float(weights.sum() ** 2 / (weights @ weights))
    uneven = effective < max(_LEAST_EFFECTIVE_CHAINS, _LEAST_EFFECTIVE_SHARE * chains)
    reason = f"the weights amount to {effective:.1f} of {chains} chains; raise sweeps or chains"
    check = Check.of([reason] * uneven, ess=effective)
    check.warn("Annealed importance sampling")
    se = weights.std(ddof=1) / weights.mean() / math.sqrt(chains)
    return LogPartition(float(log_z), float(se), check)


def _cool(plan: Plan, starts: Spins, betas: Array, progress: bool | None) -> tuple[Array, Spins]:
    """Return each chain's sum of energies after a Metropolis sweep at each beta, and its spins."""
    require_memory("Annealing", _BYTES_PER_DRAW * len(betas) * len(starts))
    walkers = plan.walkers("metropolis", starts)
    sums = plan.run(
        lambda walker, control: walker.advance(betas, control)[..., 0].sum(axis=0),
        walkers,
        len(betas),
        progress,
    )
    return np.concatenate(sums), np.concatenate([walker.spins() for walker in walkers])
