"""The posterior that a run of Markov chains gives, and the ways to carry on from it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, choice, fraction, whole_number
from fastinfer.diagnostics import Diagnosis, diagnose
from fastinfer.expr import Expr
from fastinfer.inference.mcmc.chain import Settings, column, depth_limit
from fastinfer.inference.mcmc.run import Job, Run, Trace, require_room
from fastinfer.inference.mcmc.verdict import judge
from fastinfer.inference.results import Draws, Posterior
from fastinfer.inference.results.posterior import Quantity

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from fastinfer.model import Density

_SECONDS_PER_VALUE = 5e-9
_STATISTICS: dict[str, type] = {"lp": float, "acceptance_rate": float, "step_size": float}
_NUTS_STATISTICS = _STATISTICS | {
    "energy": float,
    "n_steps": int,
    "tree_depth": int,
    "diverging": bool,
    "reached_max_treedepth": bool,
}


class ChainPosterior(Posterior):
    """A posterior from Markov chains, which `sample` returns.

    Attributes
    ----------
    settings : Settings
        The options that the run was given.
    chains : list of Chain
        Each chain's last `position`, and the `metric`, `step_size`, `target_accept` and `thin`
        that its warm-up arrived at.
    points : ndarray, shape (chain, draw, dim)
        The draws in the unconstrained space of `density`.
    diagnosis : Diagnosis or None
        The figures behind `check`, for each element of each unknown in order.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> x = m.param("x", fi.dist.Normal(0, 1))
    >>> post = fi.sample(m, rng=0).extend(500)
    >>> post.draws("x").shape, post.diagnostics(x**2).r_hat < 1.01
    ((4, 1500), True)
    """

    def __init__(self, density: Density, settings: Settings, trace: Trace) -> None:
        super().__init__(density, method=settings.method)
        self.settings = settings
        self.diagnosis: Diagnosis | None = None
        self.chains, self.points, self._records = trace

    @property
    def sample_stats(self) -> dict[str, NDArray[Any]]:
        """The sampler's statistics under ArviZ's names, each of shape (chain, draw)."""
        kinds = _NUTS_STATISTICS if self.method == "nuts" else _STATISTICS
        return {name: column(self._records, name).astype(kind) for name, kind in kinds.items()}

    def diagnostics(self, q: Quantity) -> Diagnosis:
        """Return the `r_hat`, `ess_bulk`, `ess_tail`, `mcse_mean` and `mcse_sd` of `q`."""
        return self._diagnosis(self._resolve(q))

    def extend(
        self,
        draws: int,
        *,
        warn: bool = True,
        threads: int | None = None,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> ChainPosterior:
        """Return this run with `draws` more in each chain, just as if it had been that long.

        The other arguments are as for `sample`.
        """
        job = Job(self.density, self.settings, 0, whole_number("draws", draws))
        chains, made, dim = self.points.shape
        require_room(dim, chains, made + job.draws, 0)
        earlier = Trace(self.chains, self.points, self._records)
        posterior = complete(Run(job, self.chains), threads, progress, executor, earlier)
        return posterior.checked(threads, warn)

    def rerun(
        self,
        draws: int | None = None,
        warmup: int = 500,
        *,
        target_accept: float | None = None,
        max_depth: int | None = None,
        warn: bool = True,
        threads: int | None = None,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> ChainPosterior:
        """Return a new run that warms up from where these chains and their metrics stand.

        The draws so far are left out, since those made with divergences may be biased. `draws`,
        `target_accept` and `max_depth` default to this run's; the rest is as for `sample`.
        """
        chains, made, dim = self.points.shape
        settings = self.settings
        if target_accept is not None:
            target_accept = fraction("target_accept", target_accept)
            settings = dataclasses.replace(settings, target_accept=target_accept)
        if max_depth is not None:
            settings = dataclasses.replace(settings, max_depth=depth_limit(max_depth))
        draws = whole_number("draws", made if draws is None else draws)
        job = Job(self.density, settings, whole_number("warmup", warmup), draws)
        require_room(dim, chains, draws, job.warmup)
        return complete(Run(job, self.chains), threads, progress, executor).checked(threads, warn)

    def checked(self, threads: int | None = None, warn: bool = False) -> ChainPosterior:
        """Work out `check`, for a run made with ``check=False``, and return this posterior."""
        names, values = self.model.unknown_names, self._unknowns(threads)
        self.diagnosis = diagnose(values, threads=threads)
        self.check = judge(
            values,
            self.diagnosis,
            self._records,
            self.chains,
            self.settings,
            lambda: [label for name in names for label in self.model.labels(name)],
        )
        if warn:
            self.check.warn("NUTS" if self.method == "nuts" else "Metropolis sampling")
        return self

    def plot(
        self,
        quantities: Quantity | Iterable[Quantity] | None = None,
        *,
        kind: str = "posterior",
        level: float = 0.95,
        axes: Any = None,
    ) -> Any:
        """Draw the quantities and return the figure.

        `kind` is "posterior" for densities and intervals, "trace" for each chain's path and
        density, "density" for the latter alone, or "pair" for scatter plots. Traces and pairs
        mark the divergences.
        """
        if choice("kind", kind, ("posterior", "trace", "density", "pair")) == "posterior":
            return super().plot(quantities, level=level, axes=axes)
        from fastinfer.plot.chains import plot_chains

        listed = [(labels, self._drawn(found)) for labels, found in self._listed(quantities)]
        return plot_chains(kind, listed, column(self._records, "diverging") > 0, axes)

    def _unknowns(self, threads: int | None) -> Array:
        """Return the values of all the unknowns, with shape (chain, draw, element)."""
        names, (chains, draws, _) = self.model.unknown_names, self.points.shape
        values = np.empty((chains, draws, sum(self.model[name].size for name in names)))

        def fill(chain: int, control: Control) -> None:
            natural = self.density.constrain(self.points[chain])
            parts = [natural[name].reshape(draws, -1) for name in names]
            np.concatenate(parts, axis=1, out=values[chain])

        runner.run(fill, chains, seconds=_SECONDS_PER_VALUE * values.size, threads=threads)
        return values

    def _sample(self) -> Draws:
        return Draws(self.points)

    def _sample_stats(self) -> Mapping[str, NDArray[Any]]:
        return self.sample_stats

    def _extra_columns(self, expression: Expr) -> Mapping[str, NDArray[Any]]:
        found = self._diagnosis(expression)
        return {
            name: getattr(found, name) for name in ("mcse_mean", "ess_bulk", "ess_tail", "r_hat")
        }

    def _diagnosis(self, expression: Expr) -> Diagnosis:
        return diagnose(self._values(expression).reshape(self.points.shape[:2] + expression.shape))


def complete(
    run: Run,
    threads: int | None,
    progress: bool | None,
    executor: Executor | None,
    earlier: Trace | None = None,
) -> ChainPosterior:
    """Finish a run, unchecked. On Ctrl-C, attach the draws so far to the KeyboardInterrupt."""
    density, settings = run.job.density, run.job.settings
    try:
        run.finish(threads, progress, executor)
    except KeyboardInterrupt as interrupt:
        trace, partial = _joined(earlier, run.trace()), None
        if trace.points.size:
            partial = ChainPosterior(density, settings, trace)
            interrupt.add_note(
                f"The draws so far, {len(trace.chains)} x {trace.points.shape[1]}, are in this "
                "exception's `posterior`; at a prompt, that is sys.last_value.posterior."
            )
        interrupt.posterior = partial  # type: ignore[attr-defined]
        raise
    return ChainPosterior(density, settings, _joined(earlier, run.trace()))


def _joined(earlier: Trace | None, later: Trace) -> Trace:
    if earlier is None:
        return later
    if len(later.chains) < len(earlier.chains):
        return earlier
    points = np.concatenate([earlier.points, later.points], axis=1)
    return Trace(later.chains, points, np.concatenate([earlier.records, later.records], axis=1))
