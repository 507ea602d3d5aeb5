"""A query as the approximate methods see it: hard evidence on a network of what is relevant."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels import beliefs, runner
from fastinfer.arguments import Array
from fastinfer.bayesnet.ancestral import Sampler
from fastinfer.bayesnet.exact.single import NO_TARGETS, Query
from fastinfer.bayesnet.layout import Integers, Mask, lay_out
from fastinfer.check import Check
from fastinfer.errors import InferenceError

_AFFORDABLE_PRODUCTS = 3e7
_PRODUCTS_PER_SAMPLED_VARIABLE = 2e5
_MOST_PRODUCTS = 2e8
_TYPICAL_SWEEPS = 30
_SECONDS_PER_ENTRY = 1e-8
# Stands for log 0 where a method must be able to leave an impossible state.
LOG_ZERO = -1e6


class Estimate(NamedTuple):
    """The targets' marginals end to end, and what is known of their error."""

    values: Array
    log_evidence: float | None
    check: Check
    errors: Array | None = None
    log_evidence_error: float | None = None


class Run(NamedTuple):
    """Where an iteration over every state's belief ended."""

    beliefs: Array
    sweeps: int
    change: float
    log_evidence: float


def iterate(kernel: Callable[..., tuple[int, float, float]], *arguments: Any) -> Any:
    """Run a kernel of `beliefs`, whose first argument is a layout, so that Ctrl-C can stop it."""
    seconds = len(arguments[0].tables) * _TYPICAL_SWEEPS * _SECONDS_PER_ENTRY
    return runner.run(lambda _, control: kernel(*arguments, control), 1, seconds=seconds)[0]


class Problem:
    """The ancestors of the targets and the evidence. Soft evidence becomes an observed child."""

    def __init__(self, question: Query, targets: Integers) -> None:
        self.question, self.original_targets = question, targets
        numbered, evidence = question.engine.numbered, question.evidence
        informed = numbered.with_ancestors(evidence.mentioned())
        # The first variable is a root, and keeps the network from being empty.
        relevant = numbered.with_ancestors(informed | (question.engine.mask(targets, [0]) > 0))
        renumber, kept = (np.cumsum(relevant) - 1).tolist(), np.flatnonzero(relevant).tolist()
        self.families = [[renumber[member] for member in numbered.families[v]] for v in kept]
        tables = [numbered.tables[variable] for variable in kept]
        for variable, likelihood in evidence.soft.items():
            self.families.append([renumber[variable], len(tables)])
            tables.append(np.column_stack([likelihood, 1 - likelihood]))
        self.layout = lay_out(self.families, tables)
        self.codes = np.append(evidence.codes[kept], np.zeros(len(evidence.soft), np.int16))
        self.informed = np.append(informed[kept], np.ones(len(evidence.soft), bool))
        self.targets = [renumber[target] for target in targets.tolist()]
        self.log_scale = evidence.log_scale

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.layout)

    @cached_property
    def target_states(self) -> Integers:
        """Where the targets' states are in an array over all states."""
        starts = self.layout.state_start.tolist()
        return np.array([s for t in self.targets for s in range(*starts[t : t + 2])], np.int32)

    @property
    def is_unobserved(self) -> Mask:
        """For each of the targets' states, whether its variable is unobserved."""
        return (self.codes < 0).repeat(self.layout.sizes)[self.target_states]

    def can_afford_exact(self, targets: Integers) -> bool:
        """Whether exact inference would take a moment, or no longer than sampling."""
        affordable = max(_AFFORDABLE_PRODUCTS, _PRODUCTS_PER_SAMPLED_VARIABLE * len(self.codes))
        return self.question.products(targets) <= min(affordable, _MOST_PRODUCTS)

    def propagate(self, tol: float, max_sweeps: int, damping: float) -> Run:
        """Loopy belief propagation."""
        found = np.empty(self.layout.state_start[-1])
        arguments = self.layout, self.codes, found, tol, max_sweeps, damping
        return Run(found, *iterate(beliefs.loopy, *arguments))

    def log_tables(self, log_zero: float = LOG_ZERO) -> Array:
        """The logarithms of the tables, all finite."""
        tables = self.layout.tables
        return np.log(tables, out=np.full_like(tables, log_zero), where=tables > 0)

    def no_support(self, attempt: str) -> InferenceError:
        """The error for a method that met nothing possible. Impossible evidence is raised here."""
        if not self.can_afford_exact(NO_TARGETS):
            return InferenceError(f"{attempt}, so the evidence is very unlikely or impossible.")
        log_evidence = self.question.marginals(NO_TARGETS)[0]
        return InferenceError(
            f"{attempt}: its log probability is only {log_evidence:.1f}. "
            'Use method="exact", with fewer targets if need be.'
        )
