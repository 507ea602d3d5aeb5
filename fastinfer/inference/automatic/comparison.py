"""`compare_methods`: every method that applies, on one model, side by side."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import Array, choice
from fastinfer.errors import (
    InferenceError,
    LimitError,
    ModelError,
    UnsupportedError,
    silenced,
    warn,
)
from fastinfer.inference.integration import importance, quadrature
from fastinfer.inference.integration.compiled import density_of
from fastinfer.inference.results import Posterior, Quantity, Table
from fastinfer.model import Model
from fastinfer.seeding import Seed, as_generator

METHODS = ("laplace", "quadrature", "importance", "mean_field", "full_rank", "nuts")
_MOST_FOR_QUADRATURE = 4
_MOST_ESTIMATES_SHOWN = 4
_IMPORTANCE_DRAWS = 20_000
_CHAIN_DRAWS = 2500


class _Answer(NamedTuple):
    posterior: Posterior
    means: Array
    sds: Array
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparison:
    """The methods' answers. ``comparison["nuts"]`` is that method's posterior.

    Attributes
    ----------
    posteriors : dict
    reference : str
        The method that the others are measured against.
    table : Table
        A row for each method: the first few means, the largest error of a mean (in sds) and of an
        sd (relative), the log evidence, the seconds taken with the check, and its verdict.
    skipped : dict
        Why each method that did not run does not apply.
    """

    posteriors: dict[str, Posterior]
    reference: str
    table: Table
    skipped: dict[str, str]

    def __getitem__(self, method: str) -> Posterior:
        return self.posteriors[choice("method", method, self.posteriors)]

    def summary(self) -> Table:
        """Return `table`."""
        return self.table

    def estimates(self, moment: str = "mean") -> Table:
        """Tabulate the "mean" or "sd" of each element of the unknowns, a column for each method."""
        choice("moment", moment, ("mean", "sd"))
        columns = {method: _flat(each, moment) for method, each in self.posteriors.items()}
        return Table(_labels(self[self.reference].model), columns, title=f"Posterior {moment}s")

    def plot(
        self, quantities: Quantity | Iterable[Quantity] | None = None, *, axes: Any = None
    ) -> Any:
        """Overlay the marginals, by default of the first nine elements; return the figure."""
        from fastinfer.plot.methods import plot_marginals

        return plot_marginals(self.posteriors, self.reference, quantities, axes)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def compare_methods(
    model: Model,
    methods: Iterable[str] = METHODS,
    *,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> MethodComparison:
    """Run every method that applies, and measure each against the most accurate one that passed.

    A failed check shows in the table; there is a warning only if the reference failed its own.

    Parameters
    ----------
    model : Model
    methods : iterable of str
        Any of "laplace", "quadrature", "importance", "mean_field", "full_rank" and "nuts".
    rng, threads, progress : optional

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Gamma(2, 1))
    >>> _ = m.observe("y", fi.dist.Poisson(rate), [3, 5, 4, 6])
    >>> comparison = fi.compare_methods(m, rng=0)
    >>> comparison.reference, bool(comparison.table["laplace", "mean_error"] < 0.01)
    ('quadrature', True)
    """
    is_several = isinstance(methods, Iterable) and not isinstance(methods, str)
    listed: list[Any] = list(methods) if is_several else []
    chosen = dict.fromkeys(choice("methods", each, METHODS) for each in listed or [methods])
    density, generator = density_of(model), as_generator(rng)
    thread_count(threads)
    density.logp(density.initial_point())  # So that the first method does not pay for all.
    answers, skipped = {}, {}
    for method in chosen:
        run = functools.partial(
            _run, method, model, rng=generator, threads=threads, progress=progress
        )
        try:
            answers[method] = _timed(run)
        except (InferenceError, LimitError, ModelError, UnsupportedError) as error:
            skipped[method] = str(error)
    if not answers:
        raise InferenceError(f"No method could run. {' '.join(dict.fromkeys(skipped.values()))}")
    reference = min(answers, key=lambda method: _distrust(method, answers[method].posterior))
    if not answers[reference].posterior.check.passed:
        warn(f"No method passed its check, so the distances from {reference} may mislead.")
    posteriors = {method: answer.posterior for method, answer in answers.items()}
    return MethodComparison(
        posteriors, reference, _table(model, answers, reference, skipped), skipped
    )


def _run(method: str, model: Model, **options: Any) -> Posterior:
    # Imported here, so that fi.infer does not load the methods that it never calls.
    from fastinfer.inference.laplace_method import laplace
    from fastinfer.inference.variational_fit import variational

    if method == "quadrature":
        if (dim := model.compile().dim) > _MOST_FOR_QUADRATURE:
            raise LimitError(f"There are {dim:,} unknowns, more than {_MOST_FOR_QUADRATURE}.")
        return quadrature(model, rtol=1e-8 if dim < 3 else 1e-4, **options)
    if method == "laplace":
        return laplace(model, **options)
    if method == "importance":
        return importance(model, _IMPORTANCE_DRAWS, **options)
    if method == "nuts":
        return _with_evidence(model, **options)
    return variational(model, method, **options)


def _with_evidence(model: Model, **options: Any) -> Posterior:
    from fastinfer.inference.automatic.bridge import bridge_evidence
    from fastinfer.inference.mcmc import sample

    run = sample(model, _CHAIN_DRAWS, **options)
    if run.check.figures.get("divergences") and not run.check.passed:
        run = run.rerun(
            target_accept=0.99, threads=options["threads"], progress=options["progress"]
        )
    found = bridge_evidence(run.density, run.points, options["rng"], options["threads"])
    run.log_evidence, run.log_evidence_error = found
    return run


def _timed(run: Callable[[], Posterior]) -> _Answer:
    began = time.perf_counter()
    with silenced():
        posterior = run()
        means, sds = _flat(posterior, "mean"), _flat(posterior, "sd")
    return _Answer(posterior, means, sds, time.perf_counter() - began)


def _flat(posterior: Posterior, moment: str) -> Array:
    names = posterior.model.unknown_names
    return np.concatenate([np.ravel(getattr(posterior, moment)(name)) for name in names])


def _labels(model: Model) -> list[str]:
    return [label for name in model.unknown_names for label in model.labels(name)]


def _distrust(method: str, posterior: Posterior) -> tuple[bool, float]:
    """Order methods by their check, then by the rough error of their means."""
    figures = posterior.check.figures
    if method == "quadrature":
        error = figures["error"]
    elif method == "nuts":
        error = max(figures.get("ess_bulk", 0), 1) ** -0.5
    else:
        error = figures["ess"] ** -0.5 if method == "importance" else 2.0
    return not posterior.check.passed, error


def _table(
    model: Model, answers: Mapping[str, _Answer], reference: str, skipped: Mapping[str, str]
) -> Table:
    best, rows = answers[reference], list(answers.values())
    unit = np.maximum(best.sds, 1e-9 * abs(best.means) + 1e-300)
    shown = enumerate(_labels(model)[:_MOST_ESTIMATES_SHOWN])
    columns: dict[str, Any] = {
        f"mean {label}": [row.means[at] for row in rows] for at, label in shown
    }
    with np.errstate(all="ignore"):
        columns["mean_error"] = [(abs(row.means - best.means) / unit).max() for row in rows]
        columns["sd_error"] = [(abs(row.sds - best.sds) / unit).max() for row in rows]
    bounds = {method: getattr(row.posterior, "elbo", None) for method, row in answers.items()}
    columns["log_evidence"] = [
        bounds[m] if row.posterior.log_evidence is None else row.posterior.log_evidence
        for m, row in answers.items()
    ]
    columns["seconds"] = [row.seconds for row in rows]
    columns["check"] = ["passed" if row.posterior.check.passed else "FAILED" for row in rows]
    notes = [f"Errors are the largest against {reference}: of a mean in sds, and of an sd."]
    notes += ["A variational log evidence is its lower bound."] * any(
        b is not None for b in bounds.values()
    )
    notes += [f"not by {method}: {why}" for method, why in skipped.items()]
    formats = {"mean_error": ".2g", "sd_error": ".2%", "log_evidence": ".4f", "seconds": ".3f"}
    return Table(answers, columns, notes=notes, formats=formats)
