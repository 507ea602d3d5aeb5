"""Mean-field inference: the best approximation with independent sites."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer._kernels import runner
from fastinfer.arguments import Array, float_array, positive_number, whole_number
from fastinfer.check import Check
from fastinfer.errors import ShapeError
from fastinfer.ising.lattice import Reals
from fastinfer.ising.marginals import Marginals, convergence_check
from fastinfer.ising.model import SpinModel, checked_model, checked_temperature, refuse
from fastinfer.ising.relaxation import UNDECIDED, Relaxation, relaxation

_TYPICAL_SWEEPS = 30


@dataclass(frozen=True, eq=False, repr=False)
class MeanField(Marginals):
    """The result of `mean_field`.

    Attributes
    ----------
    elbo : float
        A lower bound on log Z. The gap is the KL divergence from the approximation to the model.
    sweeps : int
    converged : bool
        Whether a last sweep over every site moved none by `tol`.
    elbo_trace : ndarray or None
        With ``trace=True``, the ELBO after each sweep.
    check : Check
        Passed if it converged; not checked with ``tol=0``.
    """

    elbo: float
    sweeps: int
    converged: bool
    elbo_trace: Array | None
    check: Check

    def __repr__(self) -> str:
        return (
            f"MeanField(shape={self._values.shape}, elbo={self.elbo:.8g}, sweeps={self.sweeps}, "
            f"converged={self.converged})"
        )


def mean_field(
    model: SpinModel,
    tol: float = 1e-4,
    max_sweeps: int = 1000,
    *,
    init: Any = None,
    anneal: int | ArrayLike = 0,
    trace: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> MeanField:
    """Fit independent sites to a model by coordinate ascent, which never lowers the ELBO.

    Parameters
    ----------
    model : SpinModel
    tol : float
        Stop once a sweep over every site moves no mean or probability by this much. 0 runs
        `max_sweeps` full sweeps.
    max_sweeps : int
    init : array_like or result, optional
        A warm start: means in [-1, 1], Potts probabilities, or an earlier result.
    anneal : int or array_like
        Begin with this many sweeps that cool from where the couplings are too weak to order, or
        with one sweep at each of these temperatures. A dozen often reach a better optimum.
    trace : bool
        Record the ELBO after each sweep, which takes a few times as long.
    threads, progress

    Examples
    --------
    >>> from fastinfer import ising
    >>> q = mean_field(ising.grid(np.zeros((8, 8)), coupling=0.5, periodic=True))
    >>> q.converged, round(float(q.mean[0, 0]), 3)  # The root of m = tanh(2 m).
    (True, 0.958)
    """
    model = checked_model(model)
    tol = positive_number("tol", tol, or_zero=True)
    max_sweeps = whole_number("max_sweeps", max_sweeps)
    start = None if init is None else _checked_start(model, init)
    can_order = model.strongest_pull > model.temperature
    if start is None and model.needs_ordered_start():
        start, can_order = _ordered_start(model), False
    ascend = functools.partial(relax, model, tol, trace=trace, threads=threads, progress=progress)
    run = ascend(max_sweeps, start, annealing_betas(model, anneal, max_sweeps))
    score, values = run.score(), run.finish()
    elbo, sweeps, history = score.elbo, run.sweeps, run.trace
    if run.converged and score.undecided and can_order and sweeps < max_sweeps:
        flat = _undecided_sites(model, values)
        if flat.any():
            second = ascend(max_sweeps - sweeps, np.where(flat, _ordered_start(model), values))
            sweeps += second.sweeps
            if history is not None:
                history += [max(elbo, value) for value in second.trace or ()]
            if (better := second.score().elbo) > elbo:
                run, elbo, values = second, better, second.finish()
    check = convergence_check(run.converged, tol, sweeps, "raise max_sweeps or tol")
    check.warn("Mean-field")
    elbo_trace = None if history is None else np.array(history)
    return MeanField(model, values, elbo, sweeps, run.converged, elbo_trace, check)


def relax(
    model: SpinModel,
    tol: float,
    max_sweeps: int,
    start: Reals | None = None,
    annealing: Array | None = None,
    *,
    trace: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> Relaxation:
    """Do one run of coordinate ascent on checked arguments."""
    run = relaxation(model, runner.thread_count(threads))
    betas = np.empty(0) if annealing is None else annealing
    run.trace = [] if trace else None
    run.start(betas[0] if len(betas) else 1 / model.temperature, start)
    runner.run(
        lambda _, control: run.run(betas, tol, max_sweeps, control),
        1,
        seconds=run.seconds * (min(max_sweeps, _TYPICAL_SWEEPS) if tol else max_sweeps),
        progress=runner.Progress("mean-field", max_sweeps, progress),
    )
    return run


def annealing_betas(model: SpinModel, anneal: Any, max_sweeps: int) -> Array:
    """Turn a number of sweeps, or their temperatures, into inverse temperatures."""
    if np.ndim(anneal) > 0:
        return np.array(
            [1 / checked_temperature(t, "anneal") for t in float_array("anneal", anneal)]
        )
    return model.cooling_betas(min(whole_number("anneal", anneal, 0), max_sweeps))


def _ordered_start(model: SpinModel) -> Reals:
    spins = model.ordered_state()
    if model.labels is None:
        return spins.astype(model.dtype)
    return np.asarray(np.arange(model.labels) == (spins < 0)[..., None], model.dtype)


def _undecided_sites(model: SpinModel, values: Reals) -> NDArray[np.bool_]:
    if model.labels is None:
        return np.abs(values) < UNDECIDED
    return np.asarray(values.max(axis=-1, keepdims=True) < (1 + UNDECIDED) / model.labels)


def _checked_start(model: SpinModel, init: Any) -> Reals:
    if isinstance(init, Marginals):
        init = init.probabilities if model.labels else init.mean
    start = float_array("init", init)
    shape = model.shape + ((model.labels,) if model.labels else ())
    if start.shape not in ((), shape):
        raise ShapeError(f"init has shape {start.shape}, but the model needs {shape}.")
    low, kind = (0, "probability") if model.labels else (-1, "mean")
    refuse("init", start, ~((start >= low) & (start <= 1)), f"a {kind} lies between {low} and 1")
    return np.broadcast_to(start, shape)
