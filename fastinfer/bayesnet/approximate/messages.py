"""Mean-field and loopy belief propagation, each measured against a method that can be trusted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastinfer._kernels import beliefs
from fastinfer.arguments import Array, positive_number, whole_number
from fastinfer.bayesnet.approximate.problem import Estimate, Problem, Run, iterate
from fastinfer.bayesnet.approximate.weighting import likelihood_weighting, resampled_states
from fastinfer.bayesnet.layout import running_sum
from fastinfer.check import Check
from fastinfer.errors import InferenceError, InputError

_MOST_ERROR = 0.05
_UNKNOWN_ERROR = "its error is unknown: exact inference is too costly and sampling too noisy"
_CHECK_DRAWS = 50_000
_START_SWEEPS = 10


def loopy(
    problem: Problem,
    *,
    tol: float = 1e-8,
    max_sweeps: int = 1000,
    damping: float = 0.2,
    check: bool = True,
) -> Estimate:
    """Sum-product messages until they settle. It is exact where the graph has no loop."""
    tol, max_sweeps = _stopping_rule(tol, max_sweeps)
    if positive_number("damping", damping, or_zero=True) >= 1:
        raise InputError(f"damping must be below 1, not {damping!r}.")
    return _judged(problem, problem.propagate(tol, max_sweeps, damping), tol, check)


def mean_field(
    problem: Problem, *, tol: float = 1e-8, max_sweeps: int = 1000, check: bool = True
) -> Estimate:
    """The better of two coordinate ascents: from loopy beliefs, and from one possible state."""
    tol, max_sweeps = _stopping_rule(tol, max_sweeps)
    certain = np.zeros(problem.layout.state_start[-1])
    certain[problem.layout.state_start[:-1] + resampled_states(problem, 1, rng=0)[0]] = 1
    starts = [problem.propagate(tol, _START_SWEEPS, 0.0).beliefs, certain]
    runs = [_ascend(problem, start, tol, max_sweeps) for start in starts]
    return _judged(problem, max(runs, key=lambda run: run.log_evidence), tol, check)


def _stopping_rule(tol: float, max_sweeps: int) -> tuple[float, int]:
    return positive_number("tol", tol, or_zero=True), whole_number("max_sweeps", max_sweeps)


def _ascend(problem: Problem, found: Array, tol: float, max_sweeps: int) -> Run:
    layout = problem.layout
    owners = np.repeat(np.arange(len(layout.sizes), dtype=np.int32), np.diff(layout.family_start))
    starts = running_sum(np.bincount(layout.members), np.int32)
    shared = starts, owners[np.argsort(layout.members, kind="stable")], problem.codes, found, tol
    logs = layout._replace(tables=problem.log_tables())
    sweeps, change, _ = iterate(beliefs.mean_field, logs, *shared, max_sweeps)
    # The ascent only penalises impossible states, but any weight on one voids the bound.
    strict = layout._replace(tables=problem.log_tables(log_zero=-1e200))
    bound = iterate(beliefs.mean_field, strict, *shared, 0)[2]
    return Run(found, sweeps, change, bound if bound > -1e100 else -math.inf)


def _judged(problem: Problem, run: Run, tol: float, check: bool) -> Estimate:
    if not run.log_evidence > -math.inf:
        raise problem.no_support("the iteration found no states that agree with the evidence")
    values, converged = run.beliefs[problem.target_states], run.change <= tol
    figures: dict[str, Any] = {"sweeps": run.sweeps, "converged": converged}
    reasons = [] if converged else [f"it had not settled after {run.sweeps} sweeps"]
    if check:
        reasons += _measure_error(problem, values, figures)
    verdict = Check.of(reasons, **figures) if check or reasons else Check.skipped(**figures)
    return Estimate(values, run.log_evidence + problem.log_scale, verdict)


def _measure_error(problem: Problem, values: Array, figures: dict[str, Any]) -> list[str]:
    """Add the largest error to the figures, and return the reasons against the answer."""
    question, targets = problem.question, problem.original_targets
    if problem.can_afford_exact(targets):
        figures["against"], truth, noise = "exact", question.marginals(targets)[1], np.zeros(1)
    else:
        try:
            sampled = likelihood_weighting(problem, draws=_CHECK_DRAWS, rng=0)
        except InferenceError:
            return [_UNKNOWN_ERROR]
        truth, noise = sampled.values, np.asarray(sampled.errors)
        if not sampled.check or 3 * noise.max(initial=0) > _MOST_ERROR:
            return [_UNKNOWN_ERROR]
        figures["against"] = "likelihood_weighting"
    gaps = np.abs(values - truth)
    figures["error"] = error = float(gaps.max(initial=0))
    if (gaps > _MOST_ERROR + noise).any():
        return [f"a probability is off by {error:.3f}, more than {_MOST_ERROR}"]
    return []
