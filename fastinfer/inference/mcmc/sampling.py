"""`sample`: checks its arguments, starts the chains and runs them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import choice, fraction, whole_number
from fastinfer.errors import InputTypeError, LimitError, ModelError
from fastinfer.inference.mcmc.chain import Settings, depth_limit
from fastinfer.inference.mcmc.metric import DENSE_LIMIT
from fastinfer.inference.mcmc.result import ChainPosterior, complete
from fastinfer.inference.mcmc.run import Job, Run, require_room
from fastinfer.inference.mcmc.starts import Init, start_chains
from fastinfer.model import Density, Model
from fastinfer.seeding import Seed

if TYPE_CHECKING:
    from concurrent.futures import Executor

_CALLABLE_SECONDS = 5e-6


def sample(
    model: Model,
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    *,
    rng: Seed = None,
    thin: int | None = None,
    target_accept: float | None = None,
    max_depth: int = 10,
    metric: str = "auto",
    method: str = "auto",
    init: Init = None,
    check: bool = True,
    warn: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> ChainPosterior:
    """Draw from a model's posterior with the No-U-Turn sampler.

    The result passes its check if every unknown has an R-hat under 1.01 and an effective sample
    size of at least 400, E-BFMI is at least 0.3, and there is at most a stray divergence.

    Parameters
    ----------
    model : Model
    draws : int
        The draws kept from each chain.
    warmup : int
        The iterations in which each chain adapts its metric and step size. They are not kept.
    chains : int
    rng : optional
        What ``numpy.random.default_rng`` takes.
    thin : int, optional
        The iterations made for each draw that is kept. By default 1, or up to 4 if warm-up finds
        that short trajectories leave successive draws much alike.
    target_accept : float, optional
        The mean acceptance at which the step size aims. Nearer 1, steps are smaller and divergences
        rarer. By default NUTS takes 0.8, and raises it if warm-up meets unstable steps.
    max_depth : int
        A trajectory has fewer than ``2**max_depth`` steps.
    metric : {"auto", "diagonal", "low_rank", "dense"}
        The structure of the mass matrix. "auto" takes the one that makes draws cheapest.
    method : {"auto", "nuts", "metropolis"}
        "auto" is NUTS, or adaptive random-walk Metropolis for a callable without a gradient.
    init : dict or list of dict, optional
        Values of the unknowns at which all chains, or each, start. By default they are dispersed.
    check, warn : bool
        Whether to check the result, and whether a failed check emits an `InferenceWarning`.
    threads : int, optional
        It never changes the draws. A model from a callable runs on one thread unless this is given.
    progress : bool, optional
        By default a bar shows after a second, in a terminal or notebook.
    executor : concurrent.futures.Executor, optional
        Runs each chain as a task there, with the same draws. The model must pickle.

    Returns
    -------
    ChainPosterior

    Raises
    ------
    KeyboardInterrupt
        At once on Ctrl-C. Its `posterior` attribute holds the draws so far, or None.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> p = m.param("p", fi.dist.Beta(1, 1))
    >>> _ = m.observe("heads", fi.dist.Binomial(18, p), 13)
    >>> post = fi.sample(m, rng=0)
    >>> round(post.mean("p"), 1), post.check.passed
    (0.7, True)
    """
    if not isinstance(model, Model):
        raise InputTypeError(
            f"sample takes a Model, not {type(model).__name__}. For a log density, use "
            "Model.from_function or Model.from_callable."
        )
    draws, chains = whole_number("draws", draws), whole_number("chains", chains)
    warmup = whole_number("warmup", warmup, minimum=0)
    thread_count(threads)
    density = model.compile()
    if not density.dim:
        raise ModelError("The model's unknowns have no free elements, so there is nothing to draw.")
    require_room(density.dim, chains, draws, warmup)
    settings = Settings(
        method=_method(density, method),
        target_accept=None if target_accept is None else fraction("target_accept", target_accept),
        max_depth=depth_limit(max_depth),
        metric=_metric(metric, density.dim),
        thin=None if thin is None else whole_number("thin", thin),
        gradient_seconds=2 * density.function.cost if density.traced else _CALLABLE_SECONDS,
    )
    started = start_chains(density, settings, chains, init, rng)
    run = Run(Job(density, settings, warmup, draws), started)
    posterior = complete(run, threads, progress, executor)
    return posterior.checked(threads, warn) if check else posterior


def _method(density: Density, method: str) -> str:
    if choice("method", method, ("auto", "nuts", "metropolis")) == "auto":
        return "nuts" if density.has_gradient else "metropolis"
    if method == "nuts" and not density.has_gradient:
        raise ModelError(
            "NUTS needs a gradient, but the callable returns only a log density. Return "
            '(log density, gradient), or use method="metropolis".'
        )
    return method


def _metric(metric: str, dim: int) -> str:
    choice("metric", metric, ("auto", "diagonal", "low_rank", "dense"))
    if metric == "dense" and dim > DENSE_LIMIT:
        raise LimitError(
            f"A dense metric takes at most {DENSE_LIMIT:,} unknowns, but the model has {dim:,}. "
            'Use metric="low_rank" or "auto".'
        )
    return metric
