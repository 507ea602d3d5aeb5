"""`laplace`: find the modes, expand around them, and measure the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import choice, whole_number
from fastinfer.check import Check
from fastinfer.errors import InputError, InputTypeError, LimitError
from fastinfer.inference.laplace_method.derivatives import require_higher_order
from fastinfer.inference.laplace_method.posterior import MOST_CHECKED, LaplacePosterior
from fastinfer.inference.peak import Peak, find_peaks
from fastinfer.model import Model
from fastinfer.seeding import stream_key

if TYPE_CHECKING:
    from fastinfer.inference.latent.nested import NestedPosterior

Space: TypeAlias = Literal["unconstrained", "natural"]

#: A dense Hessian of this size takes 72 MB, and a second or so to factorise.
MOST_UNKNOWNS = 3000


def laplace(
    model: Model,
    space: Space = "unconstrained",
    order: int = 1,
    check: bool = True,
    *,
    starts: int = 8,
    draws: int = 4000,
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> LaplacePosterior | NestedPosterior:
    """Approximate a posterior by Laplace's method, summed over its modes.

    Moments are Tierney-Kadane, intervals come from Laplace marginals, and draws are
    importance-resampled. Each is worked out when first asked for. In a model with
    latents only those are integrated by Laplace's method, and the result holds weighted draws.

    Parameters
    ----------
    model : Model
    space : {"unconstrained", "natural"}
        Expand in the unconstrained coordinates, Jacobian included, or in the unknowns as written.
    order : {1, 2}
        2 corrects the log evidence with the third and fourth derivatives.
    check : bool
        Measure the error of the log evidence and of each mean and sd, by quadrature or importance
        sampling. The check passes if every mean is within 0.05 sd and every sd within 5%.
    starts : int
        How many further starts look for other modes, unless the model is known to have only one.
    draws : int
        How many draws `draws` and `to_arviz` give.
    rng, threads, progress : optional
        For the check and the draws.

    Returns
    -------
    LaplacePosterior or NestedPosterior

    Warns
    -----
    InferenceWarning
        If the check fails, or there is no mode to expand around.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Gamma(2, 1))
    >>> _ = m.observe("y", fi.dist.Poisson(rate), [3, 5, 4, 6])
    >>> post = fi.laplace(m)
    >>> round(post.mean("rate"), 2), round(post.sd("rate"), 2), post.check.passed
    (4.0, 0.89, True)
    """
    if not isinstance(model, Model):
        raise InputTypeError(
            f"laplace takes a fi.Model, not a {type(model).__name__}. For a function, use "
            "fi.Model.from_function(log_density, init)."
        )
    choice("check", check, (True, False))
    starts = whole_number("starts", starts, 0)
    options = {
        "starts": starts,
        "draws": draws,
        "rng": rng,
        "threads": threads,
        "progress": progress,
    }
    posterior: LaplacePosterior | NestedPosterior
    if model.latent_names:
        posterior = _nested(model, space, order, check=check, **options)
    else:
        posterior = laplace_posterior(model, space, order, check, **options)
    posterior.check.warn("Laplace's method")
    return posterior


def laplace_posterior(
    model: Model,
    space: Space = "unconstrained",
    order: int = 1,
    check: bool = True,
    *,
    peaks: Sequence[Peak] = (),
    starts: int = 8,
    draws: int = 4000,
    rng: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> LaplacePosterior:
    """Expand in all the unknowns at once, latents too, and emit no warning.

    `peaks` spares the search, if they are those of `space`.
    """
    density = model.compile(space=choice("space", space, ("unconstrained", "natural")))
    _require_size(density.dim, choice("order", order, (1, 2)))
    draws = whole_number("draws", draws)
    sampling = {"rng": stream_key(rng), "threads": thread_count(threads), "progress": progress}
    peaks = peaks or find_peaks(density, starts)
    posterior = LaplacePosterior(density, peaks, order, draws, sampling)
    if check and posterior.modes[0].kind != "missing":
        seen = _measure(posterior)
        if space == "unconstrained" and _count_regular(seen) > _count_regular(peaks):
            # The reference searches more widely, and has come upon further modes.
            posterior = LaplacePosterior(density, seen, order, draws, sampling)
            _measure(posterior)
    return posterior


def _nested(model: Model, space: Space, order: int, **options: Any) -> NestedPosterior:
    from fastinfer.inference.latent import nested_laplace

    if (space, order) != ("unconstrained", 1):
        raise InputError(
            "A model with latents is fitted by nested Laplace, which takes neither space nor "
            "order. Leave them out, or declare the latents with m.param."
        )
    return nested_laplace(model, **options)


def _count_regular(peaks: Sequence[Peak]) -> int:
    return sum(peak.converged for peak in peaks)


def _require_size(dim: int, order: int) -> None:
    if dim > MOST_UNKNOWNS:
        raise LimitError(
            f"laplace takes at most {MOST_UNKNOWNS:,} unknowns, and this model has {dim:,}. "
            "Declare its random effects with m.latent, or use fi.sample or fi.variational."
        )
    if order == 2:
        require_higher_order(dim, "order=2")


def _measure(posterior: LaplacePosterior) -> Sequence[Peak]:
    """Give the posterior its check and its error, and return the peaks that the reference saw."""
    from fastinfer.inference.integration import measure_error

    model, reasons = posterior.model, list(posterior.check.reasons)
    posterior.check = Check.of(reasons)  # Draws made from here on are covered by this check.
    short = [n for n in model.derived_names if math.prod(model[n].shape) <= MOST_CHECKED]
    checked = [*model.unknown_names, *filter(posterior._is_expanded, short)]
    means = {name: posterior.mean(name) for name in checked}
    sds = {name: posterior.sd(name) for name in means}
    measured = measure_error(model, means, sds, posterior.log_evidence, **posterior.sampling)
    reasons += measured.check.reasons
    if names := [name for name in model.unknown_names if not posterior._is_expanded(name)]:
        reasons.append(
            f"the expansion breaks down for {', '.join(names)}, whose moments therefore come from "
            "importance draws; use fi.infer"
        )
    by_name = {"mean_errors": measured.mean_error, "sd_errors": measured.sd_error}
    posterior.check = Check.of(reasons, **measured.check.figures, **by_name)
    reference: Any = measured.reference
    posterior._audits = bool(posterior.check.passed)
    if reference.method == "importance":
        posterior._reference_draws = reference._draws
    gap = measured.log_evidence_error or 0.0
    posterior.log_evidence_error = math.hypot(gap, reference.log_evidence_error or 0.0)
    return list(reference.landscape.peaks)
