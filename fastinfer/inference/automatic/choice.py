"""`infer`: tries the methods from the cheapest up, and returns the first answer that passes."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import choice, fraction, positive_number, whole_number
from fastinfer.check import Check
from fastinfer.errors import InferenceError, LimitError, ModelError, UnsupportedError
from fastinfer.inference.automatic.aim import Aim
from fastinfer.inference.automatic.costs import Costs
from fastinfer.inference.automatic.direct import (
    MOST_FOR_QUADRATURE,
    by_importance,
    by_nesting,
    by_quadrature,
)
from fastinfer.inference.integration import Landscape, survey
from fastinfer.inference.integration.compiled import Workers, density_of, target_of
from fastinfer.inference.peak import Peak, find_peak
from fastinfer.inference.results import Posterior
from fastinfer.model import Density, Model
from fastinfer.seeding import Seed, as_generator

_MOST_FOR_IMPORTANCE = 300
_USUAL_NEWTON_STEPS, _MOST_NEWTON_STEPS = 25, 100
_NO_ANSWER = (InferenceError, LimitError, ModelError, UnsupportedError)


def infer(
    model: Model,
    evidence: bool = False,
    *,
    accuracy: float = 0.05,
    max_draws: int = 400_000,
    max_seconds: float = 600.0,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Return the posterior by the cheapest method that passes its own check.

    It tries quadrature for up to 3 unknowns, then the Laplace fit (nested, if the model has
    latents) corrected by importance sampling, then NUTS, which is lengthened, or tightened to a
    target acceptance of 0.99, until it passes or the budget ends.

    Parameters
    ----------
    model : Model
    evidence : bool
        Always give `log_evidence`: after NUTS, by bridge sampling.
    accuracy : float
        The error allowed in each mean, in posterior sds, and in each sd relative to itself. A Monte
        Carlo error counts as two standard errors.
    max_draws : int
        The most draws that a method may keep making, over all its chains and reruns.
    max_seconds : float
        No run of NUTS after the first is started that would end later than this.
    rng, threads, progress : optional

    Returns
    -------
    Posterior
        Its `method` says which answered, and `rejected` why each cheaper one did not.

    Warns
    -----
    InferenceWarning
        Once, if no method passed. The result is then the last one tried.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Gamma(2, 1))
    >>> _ = m.observe("y", fi.dist.Poisson(rate), [3, 5, 4, 6])
    >>> post = fi.infer(m)
    >>> post.method, round(post.mean("rate"), 6), post.check.passed
    ('quadrature', 4.0, True)
    """
    density = density_of(model)
    thread_count(threads)
    aim = Aim(
        accuracy=fraction("accuracy", accuracy),
        evidence=choice("evidence", evidence, (True, False)),
        max_draws=whole_number("max_draws", max_draws, 1000),
        deadline=time.monotonic() + positive_number("max_seconds", max_seconds),
        rng=as_generator(rng),
        threads=threads,
        progress=progress,
    )
    attempts = _Attempts(model, density, aim)
    posterior = attempts.around_peaks() or attempts.nested_or_chains()
    posterior.rejected = attempts.rejected
    posterior.check.warn(f"No method passed, and {posterior.method}")
    return posterior


class _Attempts:
    def __init__(self, model: Model, density: Density, aim: Aim) -> None:
        self.model, self.density, self.aim = model, density, aim
        self.costs = Costs(density, aim.effective_size)
        self.rejected: dict[str, str] = {}
        self.land: Landscape | None = None

    def around_peaks(self) -> Posterior | None:
        model, dim, aim, found = self.model, self.density.dim, self.aim, None
        if dim > MOST_FOR_QUADRATURE:
            many = f"there are {dim:,} unknowns, more than {MOST_FOR_QUADRATURE}"
            self.rejected["quadrature"] = many
        elif dim:
            found = self.tried("quadrature", lambda: by_quadrature(model, self.surveyed(), aim))
        if found or not dim:
            return found
        return self.tried("importance", lambda: by_importance(model, self.surveyed(), aim))

    def nested_or_chains(self) -> Posterior:
        """With latents, a short run of NUTS goes first where that is the quicker."""
        aim, size = self.aim, self.aim.effective_size
        if not self.model.latent_names:
            return self.by_chains(aim)
        if self.costs.chains < self.costs.nested(2 * size):
            chains = self.by_chains(replace(aim, max_draws=min(int(8 * size), aim.max_draws)))
            if chains.check.passed:
                self.rejected["nested laplace"] = "NUTS is quicker on a model of this size"
                return chains
            self.reject(chains.method, chains.check)
        if nested := self.by_nesting():
            return nested
        self.rejected.pop("nuts", None)
        return self.by_chains(aim)

    def by_nesting(self) -> Posterior | None:
        return self.tried("nested laplace", lambda: by_nesting(self.model, self.aim))

    def by_chains(self, aim: Aim) -> Posterior:
        from fastinfer.inference.automatic.chains import by_chains

        land = self.land
        # Under proper priors, a density that does not fall away is a funnel, which NUTS may pass.
        if not (land and land.reasons) or (land.improper and not self.model.unnormalized_priors):
            return by_chains(self.model, land, aim)
        posterior = by_chains(self.model, land, aim, persist=False)
        check = posterior.check
        posterior.check = Check.of([*land.reasons, *check.reasons], **check.figures)
        return posterior

    def tried(self, method: str, attempt: Callable[[], Posterior]) -> Posterior | None:
        try:
            posterior = attempt()
        except _NO_ANSWER as error:
            self.rejected[method] = str(error)
            return None
        if posterior.check.passed:
            return posterior
        self.reject(method, posterior.check)
        return None

    def reject(self, method: str, check: Check) -> None:
        """Keep the cause, without the advice that follows it."""
        self.rejected[method] = check.reasons[0].partition(";")[0].partition(": try")[0]

    def surveyed(self) -> Landscape:
        """Return the peaks, found once."""
        if self.land is None:
            target = target_of(self.density, (), Workers(self.aim.threads))
            self.land = survey(self.density, target, [self.first_peak()], self.costs.allowance)
        return self.land

    def first_peak(self) -> Peak:
        density = self.density
        if density.dim > _MOST_FOR_IMPORTANCE:
            raise LimitError(f"there are more than {_MOST_FOR_IMPORTANCE} unknowns")
        is_hierarchical = any(unknown.hierarchical for unknown in self.model.unknowns.values())
        if not is_hierarchical or density.dim <= MOST_FOR_QUADRATURE:
            return find_peak(density, max_iterations=_MOST_NEWTON_STEPS)
        # A hierarchical model often has no mode, and finding that out may cost more than NUTS.
        if _USUAL_NEWTON_STEPS * self.costs.newton_step > 2 * self.costs.allowance:
            raise InferenceError(
                "the model is hierarchical, and NUTS is as quick as seeking a mode"
            )
        peak = find_peak(density, max_iterations=_USUAL_NEWTON_STEPS)
        if not peak.converged:
            raise InferenceError(f"there is no mode to expand around: {peak.reason}")
        return peak
