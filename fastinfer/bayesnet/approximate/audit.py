"""A second opinion on a sampler, whose own figures cannot show the states that it never reached."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.approximate.problem import Estimate, Problem
from fastinfer.check import Check

_MOST_STANDARD_ERRORS = 5
_NEGLIGIBLE = 0.002
_LOOPY_TOL, _LOOPY_SWEEPS, _LOOPY_DAMPING = 1e-6, 50, 0.2
# Loopy beliefs are rough, so only a state that they find many times likelier counts as missed.
_LEAST_MISSED, _MISSED_RATIO = 0.02, 20
MEND = 'take more draws, or use method="exact" with fewer targets'


def audited(problem: Problem, estimate: Estimate, reached: Array, check: bool) -> Estimate:
    """The estimate with its final verdict. `reached` has the sampled chance of every state."""
    reasons, figures = list(estimate.check.reasons), dict(estimate.check.figures)
    if not check:
        return estimate if reasons else estimate._replace(check=Check.skipped(**figures))
    if problem.can_afford_exact(problem.original_targets):
        reasons += _against_exact(problem, estimate, figures)
    elif not reasons:
        reasons += _against_loopy(problem, reached, figures)
    return estimate._replace(check=Check.of(reasons, **figures))


def _against_exact(problem: Problem, estimate: Estimate, figures: dict[str, Any]) -> list[str]:
    log_evidence, truth = problem.question.marginals(problem.original_targets)
    gaps = np.abs(estimate.values - truth)
    figures.update(against="exact", error=float(gaps.max(initial=0)))
    compared = {"a probability": (gaps, np.asarray(estimate.errors))}
    if estimate.log_evidence is not None:
        gap = abs(estimate.log_evidence - log_evidence)
        compared["the log evidence"] = np.array([gap]), np.array([estimate.log_evidence_error])
    return [
        f"{what} is off by {found[beyond].max():.3f}, far more than its standard error; {MEND}"
        for what, (found, errors) in compared.items()
        if (beyond := found > _MOST_STANDARD_ERRORS * errors + _NEGLIGIBLE).any()
    ]


def _against_loopy(problem: Problem, reached: Array, figures: dict[str, Any]) -> list[str]:
    run = problem.propagate(_LOOPY_TOL, _LOOPY_SWEEPS, _LOOPY_DAMPING)
    figures["against"] = "loopy"
    informed = problem.informed.repeat(problem.layout.sizes)
    missed = informed & (run.beliefs > np.maximum(_LEAST_MISSED, _MISSED_RATIO * reached))
    if not missed.any():
        return []
    return [
        "the draws hardly reach a state that may explain the evidence (loopy propagation gives it "
        f"{run.beliefs[missed].max():.2f}); {MEND}"
    ]
