"""Exact answers for one set of evidence."""

from __future__ import annotations

import math

import numpy as np

from fastinfer._kernels import propagation
from fastinfer.arguments import Array
from fastinfer.bayesnet.evidence import Evidence, impossible
from fastinfer.bayesnet.exact.engine import (
    LIGHT_PRODUCTS,
    Engine,
    Job,
    memory_allowance,
    run_once,
    too_large,
)
from fastinfer.bayesnet.exact.planning import KEPT, SUMMED, Tree, assign_roles, trial_cost
from fastinfer.bayesnet.layout import Codes, Integers, Mask
from fastinfer.bayesnet.states import EMPTY

NO_TARGETS = np.zeros(0, np.int32)
_QUICK_TRIALS = 2
_BEYOND_ANY_MEMORY = 1e13
_MOST_BLAMED = 200


class Query:
    """An engine, the evidence, and the memory that may be spent on them."""

    def __init__(self, engine: Engine, evidence: Evidence, max_memory: float | None = None) -> None:
        self.engine = engine
        self.evidence = evidence
        self.max_memory = max_memory

    def marginals(self, targets: Integers) -> tuple[float, Array]:
        """The log evidence, and the targets' marginals end to end."""
        job = self._general_job(targets)
        if job.tree.products <= LIGHT_PRODUCTS or self._is_light(job):
            log_evidence, values = run_once(propagation.marginals, job, targets)
            return self._checked(log_evidence), values[0]
        planned = [(self._affordable_job(group), group) for group in self._groups(targets)]
        found: dict[int, Array] = {}
        for job, group in planned:
            log_evidence, values = run_once(propagation.marginals, job, group)
            log_evidence = self._checked(log_evidence)
            pieces = np.split(values[0], self.engine.layout.sizes[group].cumsum())
            found.update(zip(group.tolist(), pieces, strict=False))
        return log_evidence, np.concatenate([[], *(found[target] for target in targets.tolist())])

    def joint(self, targets: Integers) -> tuple[float, Array]:
        """The log evidence, and the posterior with an axis per target."""
        roles = self._roles(self._relevant(targets))
        shape = self.engine.layout.sizes[targets].tolist()
        kept = targets[roles[targets] == SUMMED]
        roles[kept] = KEPT
        job = self._job(self.engine.tree(roles), targets)
        size = 16 * math.prod(map(float, shape))
        allowed = memory_allowance(self.max_memory, job.tree._replace(products=size))
        if size > allowed:
            raise too_large("this joint distribution", size, allowed)
        if len(kept):
            log_evidence, values = run_once(propagation.joint, job)
        else:
            log_evidence, values = (
                self.marginals(NO_TARGETS)[0] - self.evidence.log_scale,
                np.ones(1),
            )
        by_rank = np.sort(kept)
        table = np.zeros(shape)
        index = [slice(None) if t in kept else max(self.evidence.codes[t], 0) for t in targets]
        values = values.reshape(self.engine.layout.sizes[by_rank])
        table[tuple(index)] = values.transpose(np.searchsorted(by_rank, kept))
        return self._checked(log_evidence), table

    def completions(self, generator: np.random.Generator | None, draws: int) -> tuple[float, Codes]:
        """Draws of all variables from the posterior or, without a generator, their best states."""
        everything = np.arange(self.engine.numbered.count, dtype=np.int32)
        job = self.job(everything)
        uniforms = None if generator is None else generator.random((1, draws, len(job.tree.steps)))
        log_probability, codes = run_once(propagation.completions, job, uniforms)
        return self._checked(log_probability), codes[0]

    def job(self, targets: Integers) -> Job:
        """The job for these targets: on the general tree, unless one of its own is worthwhile."""
        job = self._general_job(targets)
        return job if self._is_light(job) else self._job(self._own_tree(targets), targets)

    def products(self, targets: Integers) -> float:
        """Roughly what `marginals` would cost at most, found without a long search."""
        general = propagation.workload(self._general_job(targets), targets)[0]
        if general <= LIGHT_PRODUCTS:
            return general
        return min(general, self._quick_cost(self._relevant(targets)))

    def _job(self, tree: Tree, targets: Integers) -> Job:
        engine, evidence = self.engine, self.evidence
        is_all = len(targets) == engine.numbered.count
        required = engine.everything if is_all else engine.mask(targets, list(evidence.soft))
        likelihoods = evidence.likelihoods(engine.numbered)
        allowed = memory_allowance(self.max_memory, tree)
        return Job(engine.layout, tree, evidence.codes[None], likelihoods, required, allowed)

    def _affordable_job(self, targets: Integers) -> Job:
        job = self._job(self._own_tree(targets), targets)
        if (size := propagation.workload(job, targets)[1]) > job.max_bytes:
            raise too_large("this query", size, job.max_bytes)
        return job

    def _general_job(self, targets: Integers) -> Job:
        return self._job(self.engine.general_tree, targets)

    def _is_light(self, job: Job) -> bool:
        worth_planning = max(LIGHT_PRODUCTS, 4 * trial_cost(job.layout))
        return propagation.workload(job, NO_TARGETS)[0] <= worth_planning

    def _relevant(self, targets: Integers | list[int]) -> Mask:
        chosen = self.evidence.mentioned()
        chosen[targets] = True
        return self.engine.numbered.with_ancestors(chosen)

    def _roles(self, relevant: Mask) -> Integers:
        return assign_roles(self.engine.layout, relevant, self.evidence.codes >= 0)

    def _own_tree(self, targets: Integers) -> Tree:
        return self.engine.tree(self._roles(self._relevant(targets)))

    def _quick_cost(self, relevant: Mask) -> float:
        return self.engine.tree(self._roles(relevant), most_trials=_QUICK_TRIALS).products

    def _groups(self, targets: Integers) -> list[Integers]:
        """Split the targets where that is cheaper.

        A variable without an observed descendant ties its parents together only in trees that
        include it, so a few smaller trees may cost far less than one for all.
        """
        base = self._relevant([])
        waiting = sorted(targets[~base[targets]].tolist(), reverse=True)
        whole = self._quick_cost(self._relevant(targets))
        planning = _QUICK_TRIALS * trial_cost(self.engine.layout)
        if len(waiting) < 2 or whole < max(4 * self._quick_cost(base), len(waiting) * planning):
            return [targets]
        parts, costs, covered = [base], [0.0], base
        for target in waiting:
            if covered[target]:
                continue
            alone = self._relevant([target])
            if (cost := self._quick_cost(alone)) > _BEYOND_ANY_MEMORY:
                return [np.array([target], np.int32), targets]  # The first will be refused.
            merged = self._quick_cost(parts[-1] | alone)
            if merged <= costs[-1] + cost + planning:
                parts[-1], costs[-1] = parts[-1] | alone, merged
            else:
                parts.append(alone)
                costs.append(cost)
            covered = covered | alone
            if sum(costs) > whole:
                return [targets]
        first_part = np.argmax(np.array(parts)[:, targets], axis=0)
        return [targets[first_part == part] for part in np.unique(first_part)]

    def _checked(self, log_probability: float) -> float:
        if log_probability == -math.inf:
            raise impossible(self.engine.numbered, self._conflict())
        return log_probability + self.evidence.log_scale

    def _conflict(self) -> Evidence:
        """The evidence, less the findings without which it is still impossible."""
        codes, observed = self.evidence.codes.copy(), np.flatnonzero(self.evidence.codes >= 0)
        job = self._general_job(NO_TARGETS)._replace(codes=codes[None], max_bytes=math.inf)
        for variable in observed if len(observed) <= _MOST_BLAMED else ():
            codes[variable] = EMPTY
            is_cheap = (
                propagation.workload(job, NO_TARGETS)[0] * len(observed) <= 5 * LIGHT_PRODUCTS
            )
            if not is_cheap or run_once(propagation.marginals, job, NO_TARGETS)[0] > -math.inf:
                codes[variable] = self.evidence.codes[variable]
        return self.evidence._replace(codes=codes)
