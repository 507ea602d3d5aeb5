"""Integrates any batch function, trying the rules from the quickest to the most robust."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array, choice
from fastinfer.errors import InferenceError, LimitError
from fastinfer.inference.integration import alignment, cubature, grids, quasi_random, warp
from fastinfer.inference.integration.blocks import Split, frames_of, split
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.problem import Estimate, Problem
from fastinfer.inference.integration.target import Source, Target, as_target

#: The most unknowns that each rule takes.
LIMITS = {
    "auto": quasi_random.MAX_RANK,
    "gauss_hermite": grids.MAX_RANK,
    "double_exponential": cubature.MAX_RANK,
    "gauss_kronrod": 3,
    "cubature": cubature.MAX_RANK,
    "sobol": quasi_random.MAX_RANK,
}
_SINGLE_RULES: dict[str, Callable[[Problem, int], Estimate | None]] = {
    "gauss_hermite": lambda problem, left: grids.gauss_hermite(problem, left, persist=True),
    "double_exponential": grids.double_exponential,
    "gauss_kronrod": cubature.adaptive_cubature,
    "cubature": cubature.adaptive_cubature,
    "sobol": quasi_random.sobol,
}
_BUDGET_SECONDS = 20.0
# A density that has fallen less than this, seven sds out, is too far from normal for Gauss-Hermite.
_NORMAL_ENOUGH = 9.0
# Past these many nodes, by rank, the trouble is likely local and adaptive cubature does better.
_TRAPEZOID_NODES = {2: 1_500_000, 3: 40_000_000}
# Up to these many, a grid is quicker than the search for a better change of variables.
_QUICK_NODES = {1: 3_000, 2: 50_000, 3: 400_000}
_LEAST_FOR_RESHAPING = 3000
# Rounding leaves a line parallel to an oblique tail only so far, in sds.
_OBLIQUE_REACH = 1e12


@dataclass(frozen=True)
class Integral:
    """The log integral of a density, and the means and sds of its quantities.

    Attributes
    ----------
    mean, sd : ndarray
        A mean that does not exist is NaN, and such an sd is infinite.
    error : float
        Bounds the error of the log integral, of each mean (in sds) and of each sd (relative).
    improper : bool
        Whether the mass ran to the end of the rule.
    """

    log_integral: float
    mean: Array
    sd: Array
    error: float
    improper: bool
    rule: str
    evaluations: int


def require_rank(rule: str, rank: int) -> None:
    """Refuse an unknown rule, or more unknowns than it takes."""
    if not (isinstance(rule, str) and rule in LIMITS):
        choice("rule", rule, LIMITS)
    if rank > LIMITS[rule]:
        name = "Quadrature" if rule == "auto" else f"The rule {rule!r}"
        instead = 'rule="auto"' if rank <= LIMITS["auto"] else "fi.importance or fi.sample"
        raise LimitError(
            f"{name} takes at most {LIMITS[rule]} unknowns, and there are {rank}. Use {instead}."
        )


def default_budget(target: Target, seconds: float = _BUDGET_SECONDS) -> int:
    """Return how many evaluations take about `seconds`."""
    return int(min(max(seconds / target.cost, 1e3 * seconds), 2e7 * seconds))


@np.errstate(all="ignore")
def integrate(
    function: Source | Target,
    frames: Sequence[Frame],
    *,
    rtol: float = 1e-8,
    rule: str = "auto",
    budget: int | None = None,
) -> Integral:
    """Integrate exp(row 0) of a batch function, with the moments of its other rows, in one pass.

    Parameters
    ----------
    function : BatchFunction, a callable that makes one, or Target
    frames : sequence of Frame
        One for each peak. Their widths need not be right.
    rtol : float
        The error to aim for.
    rule : str
        A key of `LIMITS`.
    budget : int, optional
        The most evaluations to spend.

    Examples
    --------
    >>> from fastinfer._kernels.functions import BatchFunction
    >>> logistic = BatchFunction.from_python(lambda x: [-2 * np.log(np.cosh(x[0] / 2)), x[0]], 1, 2)
    >>> found = integrate(logistic, [Frame(np.zeros(1), np.eye(1))])
    >>> round(math.exp(found.log_integral), 7), found.sd.round(7)
    (4.0, array([1.8137994]))
    """
    target = as_target(function)
    require_rank(rule, frames[0].rank)
    problem = Problem(target, frames, rtol, default_budget(target) if budget is None else budget)
    if rule == "auto":
        estimate = _best(problem, _attempts(problem))
    else:
        problem.drop_divergent_moments()
        estimate = _SINGLE_RULES[rule](problem, problem.left)
    if estimate is None:
        raise InferenceError(
            f"{problem.budget:,} evaluations are too few for any answer with {problem.rank} "
            "unknowns. Raise max_evaluations, or use fi.importance."
        )
    return Integral(
        estimate.log_integral,
        estimate.mean,
        estimate.sd,
        math.inf if estimate.improper or math.isnan(estimate.error) else float(estimate.error),
        estimate.improper,
        estimate.rule,
        problem.evaluations,
    )


def _best(problem: Problem, attempts: Iterable[Estimate | None]) -> Estimate | None:
    """Return the first estimate that settles, or else the one of least error."""
    tried = []
    for estimate in attempts:
        if problem.is_settled(estimate):
            return estimate
        if estimate is not None and math.isfinite(estimate.log_integral):
            tried.append(estimate)
    # Gauss-Hermite sees no far tail, so once it has failed its error says little.
    tried = [each for each in tried if each.rule != "gauss_hermite"] or tried
    if not tried:
        return None
    best = min(tried, key=lambda estimate: estimate.error)
    # An unsettled rule's error is itself less sure, and two that differ cannot both be right.
    best.error = max(2 * best.error, *(problem.distance(best, each) - each.error for each in tried))
    return best


def _attempts(problem: Problem) -> Iterator[Estimate | None]:
    """Yield estimates in the order of their usual cost."""
    rank, is_whole = problem.rank, problem.rank == len(problem.pieces[0].frame.centre)
    if rank <= 3:  # One try costs less than looking for blocks.
        yield _try_gauss_hermite(problem)
    if rank > 1 and is_whole and (found := split(problem.target, problem.frames, problem.rtol)):
        yield _product(problem, found)
        return
    if rank > 3:
        yield _try_gauss_hermite(problem)
    problem.drop_divergent_moments()
    if rank in _QUICK_NODES:
        yield grids.double_exponential(problem, min(_QUICK_NODES[rank], problem.left // 2))
    if rank > 1 and len(problem.pieces) == 1:
        yield from _reshaped_attempts(problem)
    if rank in _TRAPEZOID_NODES:
        yield grids.double_exponential(problem, min(_TRAPEZOID_NODES[rank], problem.left // 2))
    if rank <= 3:
        yield cubature.adaptive_cubature(problem, problem.left)
        return
    if rank <= cubature.MAX_RANK:
        yield grids.double_exponential(problem, int(0.9 * problem.left))
        yield cubature.adaptive_cubature(problem, min(problem.left // 2, problem.budget // 20))
    yield quasi_random.sobol(problem, problem.budget // (10 if rank <= cubature.MAX_RANK else 4))


def _try_gauss_hermite(problem: Problem) -> Estimate | None:
    if problem.rank > grids.MAX_RANK or problem.least_fall < _NORMAL_ENOUGH or problem.shelf < 1:
        return None
    return grids.gauss_hermite(problem, problem.left // 3)


def _reshaped_attempts(problem: Problem) -> Iterator[Estimate | None]:
    """Yield estimates after a change of variables that brings the density nearer to a product."""
    target, frame, rank = problem.target, problem.pieces[0].frame, problem.rank
    if problem.left < _LEAST_FOR_RESHAPING * rank**3:
        return
    if oblique := rank <= alignment.MAX_RANK and alignment.aligned(target, frame):
        unit = Frame(np.zeros(rank), np.eye(rank))
        found = target.warped(oblique, np.zeros((3, rank))), unit
    elif straight := warp.straightened(target, frame):
        found = straight
    else:
        return
    own = Problem(found[0], [found[1]], problem.rtol, problem.left // 2, problem.orders)
    if parts := split(own.target, own.frames, own.rtol):
        estimate = _product(own, parts, is_oblique=bool(oblique))
    elif not own.is_settled(estimate := _try_gauss_hermite(own)):
        last_resort = grids.double_exponential if rank <= cubature.MAX_RANK else quasi_random.sobol
        estimate = last_resort(own, own.left if rank <= cubature.MAX_RANK else own.left // 3)
    problem.evaluations += own.evaluations
    yield estimate


def _product(whole: Problem, parts: Split, *, is_oblique: bool = False) -> Estimate | None:
    """Integrate each block with the others held at the first peak, and combine the results."""
    frames, count = whole.frames, len(parts.blocks)
    estimates = []
    for index, block in enumerate(sorted(parts.blocks, key=len)):
        budget = whole.left if index == count - 1 else whole.left // 2
        own_frames = frames_of(block, frames)
        problem = Problem(whole.target, own_frames, whole.rtol / count, budget, whole.orders)
        lost = problem.drop_divergent_moments(_OBLIQUE_REACH) if is_oblique else 0.0
        estimate = _best(problem, _attempts(problem))
        whole.evaluations += problem.evaluations
        if estimate is None:
            return None
        estimate.error += lost
        estimates.append(estimate)
    at_centre = whole.target.values(frames[0].centre[:, None])[:, 0]
    return _combined(estimates, at_centre[0], at_centre[1:], parts.is_product)


def _combined(
    estimates: list[Estimate], height: float, origin: Array, is_product: NDArray[np.bool_]
) -> Estimate:
    """Join independent blocks, given the log density and the quantities at their common point."""
    mean, variance = estimates[0].mean, estimates[0].sd ** 2
    for each in estimates[1:]:
        gain, spread = each.mean / origin, (each.sd / origin) ** 2
        scaled = variance * (gain**2 + spread) + mean**2 * spread
        is_infinite = np.isinf(variance) | np.isinf(each.sd)
        variance = np.where(
            is_infinite, np.inf, np.where(is_product, scaled, variance + each.sd**2)
        )
        mean = np.where(is_product, mean * gain, mean + (each.mean - origin))
    return Estimate(
        " x ".join(dict.fromkeys(each.rule for each in estimates)),
        height + sum(each.log_integral - height for each in estimates),
        mean,
        np.sqrt(variance),
        sum(each.error for each in estimates),
        any(each.improper for each in estimates),
    )
