"""The result of sampling a spin model."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.diagnostics import FEWEST_DRAWS, diagnose
from fastinfer.ising.model import SpinModel
from fastinfer.ising.monte_carlo.walker import Record, Spins, site_means

_LEAST_ESS = 50
_GREATEST_R_HAT = 1.1
_LEAST_SWAP_RATE = 0.02


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: float
    se: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.6g} ± {self.se:.2g}"


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `sample`. Its estimates are per site, and allow for autocorrelation.

    Attributes
    ----------
    mean, mean_se : ndarray
        Each site's mean spin over all chains, and its standard error.
    energy, magnetization : ndarray, shape (chain, sweep)
        Per site, after each sweep.
    spins : ndarray, shape (chain, ...)
        The last state, from which ``init=`` can go on.
    method : str
    check : Check
    """

    model: SpinModel
    method: str
    mean: Array
    mean_se: Array
    energy: Array
    magnetization: Array
    spins: Spins
    check: Check

    @functools.cached_property
    def mean_energy(self) -> Estimate:
        """⟨e⟩."""
        return _average(self.energy)

    @functools.cached_property
    def mean_magnetization(self) -> Estimate:
        """⟨m⟩."""
        return _average(self.magnetization)

    @functools.cached_property
    def abs_magnetization(self) -> Estimate:
        """⟨|m|⟩, the order parameter of a finite ferromagnet."""
        return _average(np.abs(self.magnetization))

    @functools.cached_property
    def susceptibility(self) -> Estimate:
        """N var(m) / T, the response of ⟨m⟩ to a uniform field."""
        return self._response(self.magnetization, 1)

    @functools.cached_property
    def abs_susceptibility(self) -> Estimate:
        """N var(|m|) / T, which peaks at a transition in zero field."""
        return self._response(np.abs(self.magnetization), 1)

    @functools.cached_property
    def specific_heat(self) -> Estimate:
        """N var(e) / T²."""
        return self._response(self.energy, 2)

    @functools.cached_property
    def binder_cumulant(self) -> Estimate:
        """1 - ⟨m⁴⟩ / (3 ⟨m²⟩²)."""
        squares = self.magnetization**2
        second, fourth = squares.mean() or np.nan, np.mean(squares**2)
        # The delta method: this series has the cumulant's error as the error of its mean.
        influence = (2 * fourth / second * squares - squares**2) / (3 * second**2)
        return Estimate(float(1 - fourth / (3 * second**2)), _average(influence).se)

    def summary(self) -> str:
        """Return the estimates and the check as text."""
        names = (
            "mean_energy mean_magnetization abs_magnetization susceptibility abs_susceptibility "
            "specific_heat binder_cumulant"
        )
        lines = [f"{name:<20}{getattr(self, name)}" for name in names.split()]
        return "\n".join([repr(self), *lines, str(self.check)])

    def plot(self, axes: Any = None) -> Any:
        """Draw the traces, and the site means of a two-dimensional grid; return the figure."""
        from fastinfer.plot.spins import plot_run

        return plot_run(self, axes)

    def _response(self, trace: Array, power: int) -> Estimate:
        scale = self.model.size / self.model.temperature**power
        return _average(scale * (trace - trace.mean()) ** 2)

    def __repr__(self) -> str:
        chains, sweeps = self.energy.shape
        return f"Run(method={self.method!r}, shape={self.mean.shape}, {chains=}, {sweeps=})"


def _average(trace: Array) -> Estimate:
    steady = trace.shape[1] >= FEWEST_DRAWS and np.ptp(trace) == 0
    return Estimate(float(trace.mean()), 0.0 if steady else diagnose(trace).mcse_mean)


def collect(
    model: SpinModel, method: str, records: list[Record], doubts: Iterable[str], threads: int
) -> Run:
    """Pool the walkers' records, and check them."""
    traces = np.concatenate([record.traces for record in records], axis=1).T / model.size
    energy, magnetization = np.ascontiguousarray(traces)
    mean, mean_se = (values.reshape(model.shape) for values in site_means(records, threads))
    spins = np.concatenate([record.spins for record in records]).reshape(-1, *model.shape)
    figures = {name: min(r.figures[name] for r in records) for name in records[0].figures}
    figures |= _mixing_figures(energy, magnetization)
    reasons = [*doubts, *_reasons(figures, energy.shape[1])]
    if _misses_reversed_phase(model, mean, mean_se):
        reasons.append(
            "the site means describe one ordered phase, which the chains never left, though the "
            "field is too weak to rule out its reverse; use method='auto' or 'tempering'"
        )
    check = Check.of(reasons, **figures)
    return Run(model, method, mean, mean_se, energy, magnetization, spins, check)


def _misses_reversed_phase(model: SpinModel, mean: Array, mean_se: Array) -> bool:
    """Say whether the means break h·m / T ≥ m_i atanh(m_i), which true ones obey at every site.

    The sides are half the KL divergence from the model to its reverse, and that of site i alone.
    """
    surely = _mean_square(mean) - 25 * _mean_square(mean_se) - 0.01
    if not (surely > 0 and math.isfinite(sum(model.field_range))):
        return False
    order, lead = math.sqrt(surely), 0.0
    if model.field_range != (0, 0):
        field = model.field
        lead = float(np.sum(field * mean + 3 * np.abs(field) * mean_se))
    return lead / model.temperature < order * math.atanh(order)


def _mean_square(values: Array) -> float:
    return float(np.einsum("i,i", values.ravel(), values.ravel())) / values.size


def _mixing_figures(energy: Array, magnetization: Array) -> dict[str, float]:
    # Rounding noise in a sum of changes would make a frozen chain's energy look like a trend.
    levels = np.round((energy - energy[0, 0]) / (np.abs(energy).max() or 1), 9)
    found = diagnose(np.stack([levels, magnetization, np.abs(magnetization)], axis=-1))
    return {
        "ess": float(np.fmin.reduce(found.ess_bulk)),
        "r_hat": float(np.fmax.reduce(found.r_hat)),
    }


def _reasons(figures: dict[str, float], sweeps: int) -> Iterable[str]:
    if sweeps < FEWEST_DRAWS:
        yield f"{sweeps} sweeps are too few to judge"
    if figures["ess"] < _LEAST_ESS:
        yield f"the effective sample size is {figures['ess']:.0f}, under {_LEAST_ESS}; raise sweeps"
    if figures["r_hat"] > _GREATEST_R_HAT:
        yield f"R-hat is {figures['r_hat']:.2f}, above {_GREATEST_R_HAT}; raise warmup"
    if figures.get("least_swap_rate", 1) < _LEAST_SWAP_RATE:
        yield "two neighbouring temperatures hardly ever swap; raise warmup"
