"""Integrates any batch function, trying the rules from the quickest to the most robust."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastinfer.arguments import Array, choice
from fastinfer.errors import InferenceError, LimitError
from fastinfer.inference.integration import cubature, grids, quasi_random, warp
from fastinfer.inference.integration.blocks import Block, frames_of, independent_blocks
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
_TRAPEZOID_NODES = {1: 3_000, 2: 1_500_000, 3: 40_000_000}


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
    if rank > LIMITS[choice("rule", rule, LIMITS)]:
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
        estimate = _split_or_solve(problem)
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


def _split_or_solve(problem: Problem) -> Estimate | None:
    # With few unknowns, one try of Gauss-Hermite costs less than looking for blocks.
    early = problem.rank <= 3
    first = _try_gauss_hermite(problem) if early else None
    if problem.is_settled(first):
        return first
    frames = [piece.frame for piece in problem.pieces]
    if 1 < problem.rank == len(frames[0].centre):
        blocks = independent_blocks(problem.target, frames, problem.rtol)
        if len(blocks) > 1:
            return _product(problem, frames, blocks)
    return _solve(problem, first if early else _try_gauss_hermite(problem))


def _try_gauss_hermite(problem: Problem) -> Estimate | None:
    if problem.rank > grids.MAX_RANK or problem.least_fall < _NORMAL_ENOUGH:
        return None
    return grids.gauss_hermite(problem, problem.left // 3)


def _straightened_rules(problem: Problem) -> Iterator[Estimate | None]:
    if not 3 <= problem.rank <= grids.MAX_RANK or len(problem.pieces) > 1:
        return
    if found := warp.straightened(problem.target, problem.pieces[0].frame):
        own = Problem(found[0], [found[1]], problem.rtol, problem.left // 2, problem.orders)
        estimate = _try_gauss_hermite(own)
        if not own.is_settled(estimate) and own.rank <= cubature.MAX_RANK:
            estimate = grids.double_exponential(own, own.left)
        problem.evaluations += own.evaluations
        yield estimate


def _later_rules(problem: Problem) -> Iterator[Estimate | None]:
    rank = problem.rank
    if rank <= 3:
        yield grids.double_exponential(problem, min(_TRAPEZOID_NODES[rank], problem.left // 2))
        yield cubature.adaptive_cubature(problem, problem.left)
        return
    if rank <= cubature.MAX_RANK:
        yield grids.double_exponential(problem, int(0.9 * problem.left))
        yield cubature.adaptive_cubature(problem, min(problem.left // 2, problem.budget // 20))
    yield quasi_random.sobol(problem, problem.budget // (10 if rank <= cubature.MAX_RANK else 3))


def _solve(problem: Problem, best: Estimate | None) -> Estimate | None:
    """Return the first estimate that settles, or else the one of least error."""
    if problem.is_settled(best):
        return best
    problem.drop_divergent_moments()
    tried = []
    for estimate in itertools.chain(_straightened_rules(problem), _later_rules(problem)):
        if problem.is_settled(estimate):
            return estimate
        if estimate is not None and math.isfinite(estimate.log_integral):
            tried.append(estimate)
    if not tried:
        return best
    best = min(tried, key=lambda estimate: estimate.error)
    # Rules that differ by more than their errors allow cannot both be right.
    best.error = max(best.error, *(problem.distance(best, each) - each.error for each in tried))
    return best


def _product(whole: Problem, frames: list[Frame], blocks: list[Block]) -> Estimate | None:
    """Integrate each block with the others held at the first peak, and multiply."""
    height, count = whole.pieces[0].height, len(whole.offsets)
    product = Estimate("", height, np.empty(count), np.empty(count), 0.0)
    rules: list[str] = []
    rtol = whole.rtol / len(blocks)
    for block in sorted(blocks, key=lambda block: len(block.coordinates)):
        own_frames = frames_of(block.coordinates, frames)
        budget = whole.left if len(rules) == len(blocks) - 1 else whole.left // 2
        problem = Problem(whole.target, own_frames, rtol, budget, 2 * block.followed)
        estimate = _solve(problem, _try_gauss_hermite(problem))
        whole.evaluations += problem.evaluations
        if estimate is None:
            return None
        product.log_integral += estimate.log_integral - height
        product.mean[block.followed] = estimate.mean[block.followed]
        product.sd[block.followed] = estimate.sd[block.followed]
        product.error += estimate.error
        product.improper |= estimate.improper
        rules.append(estimate.rule)
    product.rule = " x ".join(dict.fromkeys(rules))
    return product
