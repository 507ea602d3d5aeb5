"""The check of a run of Markov chains: what is wrong, with which unknowns, and what to try."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.diagnostics import FEWEST_DRAWS, Diagnosis
from fastinfer.inference.mcmc.chain import Chain, Settings, column
from fastinfer.inference.results import Check

LARGEST_R_HAT = 1.01
LEAST_ESS = 400
LEAST_E_BFMI = 0.3
DRAWS_PER_STRAY_DIVERGENCE = 2000
#: Below this E-BFMI the posterior is taken for a funnel, in which no divergence is a stray.
FUNNEL_E_BFMI = 0.5

_FAR_APART = 1.2  # An R-hat that more draws are unlikely to mend.
_NON_CENTRED = "the non-centred form of any hierarchical prior (mu + tau * z, z standard normal)"


def e_bfmi(energy: Array) -> Array:
    """Return each chain's energy Bayesian fraction of missing information (Betancourt, 2016)."""
    with np.errstate(all="ignore"):
        return np.asarray((np.diff(energy) ** 2).mean(axis=-1) / energy.var(axis=-1, ddof=1))


def judge(
    values: Array,
    diagnosis: Diagnosis,
    records: Array,
    chains: list[Chain],
    settings: Settings,
    labels: Callable[[], list[str]],
) -> Check:
    """Check the unknowns' `values`, of shape (chain, draw, element), and the sampler's records."""
    if values.shape[1] < FEWEST_DRAWS:
        return Check.of([f"{values.shape[1]} draws in a chain are too few to check"])
    transitions = values.shape[1] * sum(chain.thin for chain in chains)
    evidence = _Evidence(values, diagnosis, records, transitions, settings, labels)
    figures: dict[str, float] = {
        "r_hat": _worst(np.fmax, diagnosis.r_hat),
        "ess_bulk": _worst(np.fmin, diagnosis.ess_bulk),
        "ess_tail": _worst(np.fmin, diagnosis.ess_tail),
    }
    reasons = [*evidence.degeneracy(), *evidence.mixing(**figures)]
    if settings.method == "nuts":
        figures["divergences"] = int(column(records, "diverging").sum())
        figures["e_bfmi"] = _worst(np.fmin, e_bfmi(column(records, "energy")))
        reasons += evidence.geometry(figures["divergences"], figures["e_bfmi"])
    return Check.of(reasons, **figures)


def _worst(extreme: np.ufunc, figures: Array) -> float:
    """Pass over NaN, which marks an element that its constraint holds fixed."""
    return float(extreme.reduce(figures))


@dataclass
class _Evidence:
    """Each method that yields gives the reasons of one kind against the run."""

    values: Array
    diagnosis: Diagnosis
    records: Array
    transitions: int
    settings: Settings
    labels: Callable[[], list[str]]

    def degeneracy(self) -> Iterator[str]:
        undiagnosed = np.isnan(self.diagnosis.ess_bulk)
        infinite = np.zeros_like(undiagnosed)
        infinite[undiagnosed] = ~np.isfinite(self.values[..., undiagnosed]).all(axis=(0, 1))
        if infinite.any():
            yield (
                f"some draws of {self.named(infinite)} are not finite: the posterior may be "
                "improper, so try proper priors"
            )
        stuck = [str(k) for k, chain in enumerate(self.values) if (chain == chain[0]).all()]
        if stuck:
            yield (
                f"chain{'s' * (len(stuck) > 1)} {', '.join(stuck)} never moved: try a longer "
                "warmup or another init, and make sure that the gradient is right"
            )

    def mixing(self, r_hat: float, ess_bulk: float, ess_tail: float) -> Iterator[str]:
        if r_hat >= LARGEST_R_HAT:
            named = self.named(self.diagnosis.r_hat >= LARGEST_R_HAT, self.diagnosis.r_hat)
            mend = (
                "more draws"
                if r_hat < _FAR_APART
                else "plot(kind='trace') to look for modes or drift"
            )
            yield f"R-hat is up to {r_hat:.3f}, not under {LARGEST_R_HAT}, for {named}: try {mend}"
        if (least := min(ess_bulk, ess_tail)) < LEAST_ESS:
            sizes = np.fmin(self.diagnosis.ess_bulk, self.diagnosis.ess_tail)
            yield (
                f"the effective sample size is as low as {int(least)}, under {LEAST_ESS}, for "
                f"{self.named(sizes < LEAST_ESS, -sizes)}: try {self.longer_run(least, r_hat)}"
            )

    def longer_run(self, ess: float, r_hat: float) -> str:
        limited = column(self.records, "reached_max_treedepth").sum() / self.transitions
        if limited > 0.2:
            return (
                f"max_depth={self.settings.max_depth + 2}, since {limited:.0%} of the trajectories "
                "were cut short, or priors that pin these unknowns down"
            )
        if r_hat >= _FAR_APART:
            return "a longer warmup, or a model with one mode and proper priors"
        wanted = self.values.shape[1] * 2 * LEAST_ESS / max(ess, LEAST_ESS / 50)
        return f"draws={float(f'{wanted:.1g}'):.0f}"

    def geometry(self, divergences: float, least_e_bfmi: float) -> Iterator[str]:
        strays = max(column(self.records, "diverging").size // DRAWS_PER_STRAY_DIVERGENCE, 1)
        if divergences > (0 if least_e_bfmi < FUNNEL_E_BFMI else strays):
            is_tight = (self.settings.target_accept or 0) >= 0.99
            tighter = "" if is_tight else "target_accept=0.99, "
            yield (
                f"{divergences} of the transitions diverged{self.place_of_divergences()}, so part "
                f"of the posterior may be missing: try {tighter}bounds on an unknown whose density "
                f"ends abruptly, or {_NON_CENTRED}"
            )
        if least_e_bfmi < LEAST_E_BFMI:
            yield (
                f"E-BFMI is {least_e_bfmi:.2f}, under {LEAST_E_BFMI}, so the tails are explored "
                f"slowly: try priors with lighter tails, or {_NON_CENTRED}"
            )

    def place_of_divergences(self) -> str:
        """Name the unknown whose values at the divergences lie furthest to one side."""
        values = self.values.reshape(-1, self.values.shape[2])
        at_divergences = values[column(self.records, "diverging").ravel() > 0]
        with np.errstate(all="ignore"):
            typical = np.median(at_divergences, axis=0)
        lean = (values < typical).mean(axis=0) - (values > typical).mean(axis=0)
        element = int(np.abs(lean).argmax())
        if abs(lean[element]) < 0.5:
            return ""
        side = "high" if lean[element] > 0 else "low"
        return f", mostly where {self.labels()[element]} is {side}"

    def named(self, failing: NDArray[np.bool_], severity: Array | None = None) -> str:
        elements, labels = np.flatnonzero(failing), self.labels()
        if severity is not None:
            elements = elements[np.argsort(-severity[elements], kind="stable")]
        named = ", ".join(labels[element] for element in elements[:3])
        return named + (f" and {len(elements) - 3} more" if len(elements) > 3 else "")
