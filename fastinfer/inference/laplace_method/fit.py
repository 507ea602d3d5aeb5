"""`laplace`: find the modes, expand around them, and measure the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import choice, whole_number
from fastinfer.check import Check
from fastinfer.errors import InputTypeError, LimitError
from fastinfer.inference.laplace_method.derivatives import require_higher_order
from fastinfer.inference.laplace_method.posterior import LaplacePosterior
from fastinfer.inference.laplace_method.survey import survey
from fastinfer.inference.peak import Peak, find_peaks
from fastinfer.model import Model
from fastinfer.seeding import stream_key

if TYPE_CHECKING:
    from fastinfer.arguments import Array

Space: TypeAlias = Literal["unconstrained", "natural"]

#: A dense Hessian of this size takes 72 MB, and a second or so to factorise.
MOST_UNKNOWNS = 3000
_MOST_DERIVED_CHECKED = 100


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
) -> LaplacePosterior:
    """Approximate a posterior by Laplace's method, summed over its modes.

    Moments are Tierney-Kadane, intervals come from Laplace marginals, and draws are
    importance-resampled. Each is worked out when first asked for.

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
    LaplacePosterior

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
    posterior = laplace_posterior(
        model,
        space,
        order,
        check,
        starts=starts,
        draws=draws,
        rng=rng,
        threads=threads,
        progress=progress,
    )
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
    """`laplace` without its warning. `peaks` spares the search, if they are those of `space`."""
    if not isinstance(model, Model):
        raise InputTypeError(
            f"laplace takes a fi.Model, not a {type(model).__name__}. For a function, use "
            "fi.Model.from_function(log_density, init)."
        )
    density = model.compile(space=choice("space", space, ("unconstrained", "natural")))
    _require_size(density.dim, choice("order", order, (1, 2)))
    choice("check", check, (True, False))
    peaks = peaks or find_peaks(density, whole_number("starts", starts, 0))
    modes, faults = survey(density, peaks, order)
    posterior = LaplacePosterior(
        density,
        modes,
        draws=whole_number("draws", draws),
        sampling={
            "peaks": peaks if space == "unconstrained" else (),
            "rng": stream_key(rng),
            "threads": thread_count(threads),
        },
    )
    posterior.check = Check.of(faults) if faults or check else Check.skipped()
    if check and modes[0].kind != "missing":
        _measure(posterior, progress)
    return posterior


def _require_size(dim: int, order: int) -> None:
    if dim > MOST_UNKNOWNS:
        raise LimitError(
            f"laplace takes at most {MOST_UNKNOWNS:,} unknowns, and this model has {dim:,}. "
            "Declare its random effects with m.latent, or use fi.sample or fi.variational."
        )
    if order == 2:
        require_higher_order(dim, "order=2")


def _measure(posterior: LaplacePosterior, progress: bool | None) -> None:
    from fastinfer.inference.integration import measure_error

    model = posterior.model
    derived = [n for n in model.derived_names if math.prod(model[n].shape) <= _MOST_DERIVED_CHECKED]
    means: dict[str, Array] = {n: posterior.mean(n) for n in (*model.unknown_names, *derived)}
    sds = {name: posterior.sd(name) for name in means}
    measured = measure_error(model, means, sds, posterior.log_evidence, **posterior.sampling)
    reasons = (*posterior.check.reasons, *measured.check.reasons)
    posterior.check = Check.of(
        reasons,
        **measured.check.figures,
        mean_errors=measured.mean_error,
        sd_errors=measured.sd_error,
    )
    posterior.log_evidence_error = math.hypot(
        measured.log_evidence_error or 0.0, measured.reference.log_evidence_error or 0.0
    )
