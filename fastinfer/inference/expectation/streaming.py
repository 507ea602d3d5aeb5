"""`expectation`: checks its arguments, and adds rounds of draws until there are enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastinfer.arguments import Array, choice, fraction, positive_number, whole_number
from fastinfer.check import Check
from fastinfer.distributions import Distribution
from fastinfer.distributions.base import require_distribution
from fastinfer.errors import InputError, InputTypeError
from fastinfer.inference.expectation.result import Estimate, critical_value
from fastinfer.inference.expectation.runs import IndependentRun, Integrand, Run, SobolRun
from fastinfer.inference.expectation.tally import tail_shape
from fastinfer.inference.results.marginal import plain
from fastinfer.seeding import Seed, as_generator

_DEFAULT_DRAWS = 100_000
_FIRST_DRAWS = 16_384
_MOST_GROWTH = 16
_ENOUGH_TO_DOUBT = 1000
_ENOUGH_FOR_TAILS = 1_000_000
_ENOUGH_FOR_RARE = 30_000_000
_HANDFUL = 10


def expectation(
    function: Callable[..., Any],
    distribution: Distribution | Sequence[Distribution],
    draws: int | None = None,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    level: float = 0.95,
    method: str = "plain",
    max_draws: int = 1_000_000_000,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Estimate E[function(X)] by the mean over draws of X.

    Parameters
    ----------
    function : callable
        Takes an array with one draw per row, and returns one value (or array) per row.
    distribution : Distribution, or a sequence of them
        With several, they are independent and the function takes an argument for each.
    draws : int, optional
        100,000 unless a tolerance is given. Antithetic draws are rounded up to pairs, and Sobol
        draws to 16 times a power of two.
    atol, rtol : float, optional
        Draw until the interval at `level` reaches no further than ``atol + rtol * abs(value)``.
    level : float
    method : {"plain", "antithetic", "sobol"}
        Antithetic pairs suit monotone functions, and Sobol points smooth ones of few variables.
    max_draws : int
        Where the search for a tolerance gives up.
    rng, progress : optional
    threads : int, optional
        The function is called from one thread at a time unless this is given.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> from fastinfer import dist
    >>> estimate = expectation(lambda x: x**2, dist.Normal(0, 2), atol=0.01, rng=0)
    >>> round(estimate.value, 1), estimate.check.passed
    (4.0, True)
    """
    if not callable(function):
        raise InputTypeError(f"function must be callable, not {function!r}.")
    has_tolerance = atol is not None or rtol is not None
    if has_tolerance and draws is not None:
        raise InputError(
            "Give draws or a tolerance, not both; max_draws limits a tolerance's work."
        )
    method, level = (
        choice("method", method, ("plain", "antithetic", "sobol")),
        fraction("level", level),
    )
    integrand = Integrand(function, _laws(distribution), method)
    kind = SobolRun if method == "sobol" else IndependentRun
    run = kind(integrand, as_generator(rng), 1 if threads is None else threads, progress)
    if has_tolerance:
        absolute = 0.0 if atol is None else positive_number("atol", atol, or_zero=bool(rtol))
        relative = 0.0 if rtol is None else positive_number("rtol", rtol, or_zero=bool(atol))
        reasons = _reach(run, absolute, relative, level, whole_number("max_draws", max_draws, 2))
    else:
        run.extend_to(whole_number("draws", _DEFAULT_DRAWS if draws is None else draws, 2))
        reasons = []
    shape, heavy, sparse = _doubts(run)
    check = Check.of(heavy or sparse or reasons, tail_shape=shape)
    check.warn("The Monte Carlo estimate")
    units = run.units()
    value, se = (plain(each.reshape(integrand.shape)) for each in (units.mean, units.se))
    sample = integrand.sample.reshape(-1, *integrand.shape)
    return Estimate(value, se, run.draws, method, check, units.count - 1, sample, run.trace())


def _laws(distribution: Any) -> list[Distribution]:
    listed = (
        distribution if isinstance(distribution, list | tuple) and distribution else [distribution]
    )
    laws = [require_distribution(each, "expectation") for each in listed]
    if any(law.expressions() for law in laws):
        raise InputTypeError(
            "expectation needs a distribution of numbers, not of unknowns; for a model, average "
            "what fi.simulate gives, or ask a posterior for its mean."
        )
    return laws


def _reach(run: Run, atol: float, rtol: float, level: float, most: int) -> list[str]:
    """Draw until the tolerance is met; return why it was not, if so."""
    target = min(_FIRST_DRAWS, most)
    while True:
        run.extend_to(target)
        units = run.units()
        reach = critical_value(level, units.count - 1) * units.se
        excess = float(np.max(reach / np.maximum(atol + rtol * abs(units.mean), 1e-300)))
        _, heavy, sparse = _doubts(run)
        if heavy and run.draws >= _ENOUGH_FOR_TAILS:
            return []
        unsure = heavy or (sparse and run.draws < _ENOUGH_FOR_RARE)
        if excess <= 1 and not unsure:
            return []
        growth = _MOST_GROWTH if unsure else min(1.1 * min(excess, 1e9) ** 2, _MOST_GROWTH)
        target = run.next_size(growth, most)
        if target <= run.draws:
            short = f"the error is {excess:.3g} times the tolerance after {run.draws:,} draws"
            return [f"{short}; raise max_draws or the tolerance"] * (excess > 1)


def _doubts(run: Run) -> tuple[float, list[str], list[str]]:
    """Return the tail's shape, then any reasons to think it too heavy or too sparsely seen."""
    tail = run.total().tail()
    shape = tail_shape(tail)
    if shape > _heaviest_shape(len(tail)):
        lacks = "neither mean nor variance" if shape > 0.95 else "no finite variance"
        reason = (
            f"the values seem to have {lacks} (Pareto shape {shape:.2f}), so the error means "
            "nothing; estimate a probability or a bounded function instead"
        )
        return shape, [reason], []
    return shape, [], _sparseness(tail, run.draws) if run.draws >= _ENOUGH_TO_DOUBT else []


def _heaviest_shape(length: int) -> float:
    """The variance ends at 1/2, but a short tail's fitted shape is too noisy to be held to that."""
    return 0.4 + 2 / math.sqrt(length)


def _sparseness(tail: Array, draws: int) -> list[str]:
    if tail[-1] == 0:
        return [
            f"every draw gave the same value, and an event rarer than {3 / draws:.1g} would have "
            "been missed; draw more, or nearer to it"
        ]
    if ((tail / tail[-1]) ** 2).sum() < _HANDFUL and tail[0] < 1e-3 * tail[-1]:
        return ["a handful of draws carry all the variance; draw more, or nearer to them"]
    return []
