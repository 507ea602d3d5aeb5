"""`ising.sample`."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer._kernels import runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, choice, require_memory, whole_number
from fastinfer.errors import ShapeError
from fastinfer.ising.model import SpinModel, checked_model
from fastinfer.ising.monte_carlo.plan import METHODS, Plan
from fastinfer.ising.monte_carlo.run import Run, collect
from fastinfer.ising.monte_carlo.walker import Record, Spins, Walker
from fastinfer.seeding import Seed, as_generator

if TYPE_CHECKING:
    from concurrent.futures import Executor

_BATCHES = 10
_LONGEST_BATCH = 2**19  # A float32 tally of 16 chains stays exact.
_BYTES_PER_DRAW = 300


def sample(
    model: SpinModel,
    sweeps: int = 1000,
    warmup: int = 200,
    chains: int = 1,
    method: str = "auto",
    *,
    init: Any = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: "Executor | None" = None,
) -> Run:
    """Draw from an Ising model by Markov chain Monte Carlo.

    Parameters
    ----------
    model : SpinModel
    sweeps, warmup : int
        The sweeps of each chain that are recorded, and those before them that are not.
    chains : int
    method : {"auto", "metropolis", "gibbs", "swendsen_wang", "wolff", "tempering", "annealing"}
        "auto" takes the first of Metropolis, Swendsen-Wang and tempering that mixes in a short
        trial. "annealing" is Metropolis after cooling a random state throughout warm-up.
    init : array_like or Run, optional
        Spins of ±1 to start from, for all chains or for each.
    executor : concurrent.futures.Executor, optional
        Runs the chains in other processes or on other machines, with the same result.
    rng, threads, progress

    Examples
    --------
    >>> from fastinfer import ising
    >>> model = ising.grid(np.zeros((32, 32)), coupling=1.0, periodic=True, temperature=2.0)
    >>> run = sample(model, rng=0)
    >>> run.method, round(run.abs_magnetization.value, 2)  # Onsager's is 0.9113.
    ('swendsen_wang', 0.91)
    """
    model = checked_model(model, "sample")
    sweeps, warmup = whole_number("sweeps", sweeps), whole_number("warmup", warmup, 0)
    chains, method = whole_number("chains", chains), choice("method", method, METHODS)
    require_memory("Recording the run", _BYTES_PER_DRAW * chains * (sweeps + warmup))
    plan = Plan(model, as_generator(rng), runner.thread_count(threads), chains)
    starts = None if init is None else plan.clamped(_checked_starts(model, init, chains))
    method, doubts = plan.choose() if method == "auto" else (method, ())
    if starts is None and method != "annealing":
        starts = plan.ground_spins(chains)
    betas = np.full(warmup, 1 / model.temperature)
    cooling = warmup if method == "annealing" else warmup // 2
    if method == "annealing" or (starts is None and method != "tempering"):
        betas[:cooling] = model.cooling_betas(cooling)
    walkers = plan.walkers(method, plan.random_spins(chains) if starts is None else starts)
    batches = min(max(_BATCHES, math.ceil(sweeps / _LONGEST_BATCH)), sweeps)
    task = functools.partial(_record, betas=betas, sweeps=sweeps, batches=batches)
    records = plan.run(task, walkers, warmup + sweeps, progress, executor)
    run = collect(model, method, records, doubts, plan.threads)
    run.check.warn("Sampling")
    return run


def _record(walker: Walker, control: Control, betas: Array, sweeps: int, batches: int) -> Record:
    walker.warm_up(betas, control)
    return Record(walker, sweeps, batches, control)


def _checked_starts(model: SpinModel, init: Any, chains: int) -> Spins:
    spins = model.checked_states("init", init.spins if isinstance(init, Run) else init)
    if spins.size not in (model.size, chains * model.size):
        raise ShapeError(
            f"init has shape {spins.shape}, but needs one state of shape {model.shape} or one for "
            f"each of the {chains} chains."
        )
    return np.broadcast_to(spins.reshape(-1, model.size), (chains, model.size)).astype(np.int8)
