"""`variational`: fit a normal family, and measure its error."""

from __future__ import annotations

from collections.abc import Sequence

from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import choice, fraction, require_memory, whole_number
from fastinfer.check import Check
from fastinfer.errors import InferenceError, LimitError, ModelError
from fastinfer.inference.integration import measure_error
from fastinfer.inference.integration.by_importance import MAX_DIM
from fastinfer.inference.integration.compiled import Workers, density_of
from fastinfer.inference.peak import Peak, find_peaks
from fastinfer.inference.variational_fit.posterior import VariationalPosterior
from fastinfer.inference.variational_fit.search import MOST_FRAMED, Search, starting_member
from fastinfer.model import Density, Model
from fastinfer.seeding import Seed, as_generator

_MOST_FULL_RANK = 500
_MOST_FIT_DRAWS = 8192
_STARTS = 4
_TOLERATED_DRAW_ERROR = 0.25


def variational(
    model: Model,
    family: str = "mean_field",
    *,
    check: bool = True,
    tol: float = 0.02,
    fit_draws: int | None = None,
    draws: int = 4000,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> VariationalPosterior:
    """Fit the normal on the unconstrained space that is nearest the posterior in KL(q || p).

    There is no learning rate: the ELBO is maximised on a fixed set of draws, which is doubled until
    fresh ones agree. Mean-field spreads are corrected by linear response.

    Parameters
    ----------
    model : Model
    family : {"mean_field", "full_rank"}
        Independent coordinates, or any covariance (at most 500 unknowns).
    check : bool
        Measure the error by quadrature or importance sampling. The check passes if every mean is
        within 0.05 sd and every sd within 5%.
    tol : float
        How far fresh draws may move a mean, in sds, or a log scale.
    fit_draws : int, optional
        A size for the fixed set, instead of `tol`.
    draws : int
        How many draws stand for the result.
    rng, threads, progress : optional

    Returns
    -------
    VariationalPosterior
        With `elbo`, `elbo_error`, `elbo_trace`, and the raw fit as `factors` and `uncorrected`.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> x = m.param("x", fi.dist.MultivariateNormal([0, 0], cov=[[1, 0.8], [0.8, 1]]))
    >>> post = fi.variational(m, rng=0)
    >>> post.uncorrected.sd("x").round(6), post.sd("x").round(6)
    (array([0.6, 0.6]), array([1., 1.]))
    """
    density, family = density_of(model), choice("family", family, ("mean_field", "full_rank"))
    check, draws = choice("check", check, (True, False)), whole_number("draws", draws, 2)
    if fit_draws is not None:  # Too few would let a full-rank fit widen without limit.
        fit_draws = whole_number(
            "fit_draws", fit_draws, 2 * density.dim if family == "full_rank" else 4
        )
    _require_suitable(density, family, max(draws, fit_draws or 0))
    tol, workers = fraction("tol", tol), Workers(thread_count(threads), progress)
    search, peaks = Search(density, as_generator(rng), workers), _peaks(density)
    q = search.run(starting_member(density, family, peaks), fit_draws, tol, _MOST_FIT_DRAWS)
    posterior = VariationalPosterior(search, q, draws)
    faults = _faults(search, peaks, chose_draws=fit_draws is None)
    figures = {"draw_error": search.draw_error}
    posterior.check = Check.of(faults, **figures) if faults or check else Check.skipped(**figures)
    if check and search.converged:
        _measure(posterior, search, peaks)
    posterior.check.warn("Variational inference")
    return posterior


def _require_suitable(density: Density, family: str, draws: int) -> None:
    if not density.has_gradient or not density.dim:
        raise ModelError(
            "variational needs unknowns with a gradient. Have the callable return (log density, "
            "gradient), or use fi.sample."
        )
    if family == "full_rank" and density.dim > _MOST_FULL_RANK:
        raise LimitError(
            f"A full-rank fit takes at most {_MOST_FULL_RANK} unknowns, and this model has "
            f'{density.dim:,}. Use family="mean_field".'
        )
    job = f"Keeping {draws:,} draws of {density.dim:,} unknowns"
    require_memory(job, 8.0 * 4 * draws * density.dim, "Ask for fewer draws.")


def _peaks(density: Density) -> Sequence[Peak]:
    """A hierarchical model's joint mode, if it has one, lies in the neck of a funnel."""
    unknowns = density.model.unknowns.values()
    if density.dim > MOST_FRAMED or any(unknown.hierarchical for unknown in unknowns):
        return ()
    return find_peaks(density, _STARTS, max_iterations=100)


def _faults(search: Search, peaks: Sequence[Peak], *, chose_draws: bool) -> list[str]:
    statuses = {peak.status for peak in peaks}
    if not search.converged or ("diverging" in statuses and "converged" not in statuses):
        return [
            "the ELBO did not reach a maximum: the posterior may be improper, or zero in places; "
            "use proper priors, and declare limits with lower= and upper="
        ]
    if chose_draws and search.draw_error > _TOLERATED_DRAW_ERROR:
        return [
            f"after {len(search.noise):,} draws, fresh ones would still move the fit by "
            f"{search.draw_error:.2g} sd; raise fit_draws, or use fi.sample"
        ]
    return []


def _measure(posterior: VariationalPosterior, search: Search, peaks: Sequence[Peak]) -> None:
    reasons, figures = [*posterior.check.reasons], dict(posterior.check.figures)
    if fault := posterior.correction_fault():
        reasons.append(fault)
    if posterior.density.dim > MAX_DIM:
        reasons.append(
            f"the error of over {MAX_DIM:,} unknowns cannot be measured; compare with fi.sample"
        )
    else:
        means, sds = (
            {name: moment(name) for name in posterior.names}
            for moment in (posterior.mean, posterior.sd)
        )
        try:
            measured = measure_error(
                posterior.model, means, sds, peaks=peaks, rng=search.rng, **search.workers._asdict()
            )
        except InferenceError as error:
            reasons.append(f"the error could not be measured: {error}")
        else:
            reasons += measured.check.reasons
            figures |= measured.check.figures
    posterior.check = Check.of(reasons, **figures)
