"""Twin of exact inference: one row at a time, and always in logarithms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.reference import network_arrays

Floats = NDArray[np.float64]
Integers = NDArray[np.int32]

_ONE = -1


def workload(job: Any, targets: Integers) -> tuple[float, float]:
    """The products of the first row's upward pass, and the bytes of both passes."""
    if not len(job.codes):
        return 0.0, 0.0
    row = _Row(job, job.codes[0], targets.tolist())
    return row.products, row.bytes


def marginals(job: Any, targets: Integers, control: Any) -> tuple[float, Floats, Floats]:
    """Each row's log evidence, and its targets' marginals end to end."""
    result = np.full((len(job.codes), job.layout.sizes[targets].sum()), np.nan)

    def answer(index: int, row: _Row) -> None:
        row.pass_downward()
        result[index] = np.concatenate([[], *map(row.marginal, targets.tolist())])

    return *_each_row(job, targets.tolist(), answer, control), result


def joint(job: Any, control: Any) -> tuple[float, Floats, Floats]:
    """The log evidence, and the flat posterior of the variables that the last step sums."""
    kept = job.tree.summed_at == len(job.tree.steps) - 1
    result = np.full(math.prod(job.layout.sizes[kept].tolist()), np.nan)

    def answer(_: int, row: _Row) -> None:
        last = max(row.operands)
        result[:] = np.exp(row.values[row.operands[last][0]] - row.values[last]).ravel()

    return *_each_row(job, [], answer, control), result


def expected_counts(job: Any, weights: Floats, control: Any) -> tuple[float, Floats, Floats]:
    """Each row's log evidence, and the weighted posteriors of the families, summed over rows."""
    result = np.zeros_like(job.layout.tables)

    def answer(index: int, row: _Row) -> None:
        row.pass_downward()
        for leaf in row.leaves:
            posterior = np.exp(row.values[leaf] + row.adjoints[leaf])
            row.sliced(result, leaf)[...] += weights[index] * posterior

    return *_each_row(job, None, answer, control), result


def completions(
    job: Any, uniforms: Floats | None, control: Any
) -> tuple[float, Floats, NDArray[np.int16]]:
    """Each row's best completion or, given uniforms, draws from its posterior."""
    draws = 1 if uniforms is None else uniforms.shape[1]
    result = np.full((len(job.codes), draws, len(job.required)), -1, np.int16)

    def answer(index: int, row: _Row) -> None:
        result[index] = row.states
        for tensor in reversed(row.operands):
            step = tensor - len(job.required)
            row.choose(
                tensor, result[index], None if uniforms is None else uniforms[index, :, step]
            )

    add = np.maximum if uniforms is None else np.logaddexp
    return *_each_row(job, [], answer, control, add), result


def _each_row(
    job: Any,
    targets: list[int] | None,
    answer: Callable[[int, "_Row"], None],
    control: Any,
    add: np.ufunc = np.logaddexp,
) -> tuple[float, Floats]:
    log_evidence = np.empty(len(job.codes))
    for index, codes in enumerate(job.codes):
        row = _Row(job, codes, targets)
        if row.bytes > job.max_bytes or control.stopped:
            return row.bytes, log_evidence
        log_evidence[index] = row.pass_upward(add)
        if log_evidence[index] > -np.inf:
            answer(index, row)
        control.advance(1)
    return 0.0, log_evidence


class _Row:
    """The tree under one row's evidence. Targets of None ask for every family."""

    def __init__(self, job: Any, codes: NDArray[np.int16], targets: list[int] | None) -> None:
        self.job, self.sizes, self.rank = job, job.layout.sizes, job.tree.ranks.__getitem__
        self.families = network_arrays.families(job.layout)
        self.states = np.where(self.sizes == 1, 0, codes)
        relevant = (job.required > 0) | (codes >= 0)
        for variable in reversed(range(len(codes))):
            relevant[self.families[variable]] |= relevant[variable]
        self.leaves = np.flatnonzero(relevant).tolist()
        self.scopes = {leaf: sorted(self._unobserved(leaf), key=self.rank) for leaf in self.leaves}
        self.products = sum(self._size(scope) for scope in self.scopes.values())
        self.operands: dict[int, tuple[int, int]] = {}
        self._describe_steps()
        self.sources = {v: self._smallest(v) for v in targets or () if self.states[v] < 0}
        self.wanted = set(self.leaves if targets is None else self.sources.values())
        for tensor, operands in self.operands.items():
            self.wanted |= {tensor} if self.wanted.intersection(operands) else set()
        self.bytes = 8 * sum(self._size(self.scopes[t]) for t in [*self.scopes, *self.wanted])
        self.values: dict[int, Floats] = {_ONE: np.zeros(())}
        self.adjoints: dict[int, Floats] = {}

    def sliced(self, tables: Floats, leaf: int) -> Floats:
        family, starts = self.families[leaf], self.job.layout.table_start
        table = tables[starts[leaf] : starts[leaf + 1]].reshape(self.sizes[family])
        index = [slice(None) if state < 0 else state for state in self.states[family]]
        axes = [self._unobserved(leaf).index(variable) for variable in self.scopes[leaf]]
        return table[(*index, ...)].transpose(axes)

    def pass_upward(self, add: np.ufunc) -> float:
        starts, soft = self.job.layout.state_start, self.job.likelihoods
        with np.errstate(divide="ignore"):
            for leaf in self.leaves:
                self.values[leaf] = np.log(self.sliced(self.job.layout.tables, leaf))
                if soft is not None and self.states[leaf] < 0:
                    weights = np.log(soft[starts[leaf] : starts[leaf + 1]])
                    self.values[leaf] += self._spread(weights, [leaf], self.scopes[leaf])
        for tensor, (left, right) in self.operands.items():
            self.values[tensor] = self._contract(tensor, self.values[left], left, right, add)
        return float(sum(self.values[t] for t, scope in self.scopes.items() if not scope))

    def pass_downward(self) -> None:
        for tensor in sorted(self.wanted, reverse=True):
            if not self.scopes[tensor]:
                self.adjoints[tensor] = -self.values[tensor]
            pair = self.operands.get(tensor, (_ONE, _ONE))
            for own, other in (pair, pair[::-1]):
                if own in self.wanted:
                    self.adjoints[own] = self._contract(own, self.adjoints[tensor], tensor, other)

    def marginal(self, variable: int) -> Floats:
        if variable not in self.sources:
            return np.eye(1, self.sizes[variable], self.states[variable])[0]  # type: ignore[no-any-return]
        source = self.sources[variable]
        posterior = np.exp(self.values[source] + self.adjoints[source])
        others = tuple(i for i, v in enumerate(self.scopes[source]) if v != variable)
        return np.asarray(posterior.sum(axis=others) / posterior.sum())

    def choose(self, tensor: int, states: NDArray[np.int16], uniforms: Floats | None) -> None:
        given, (left, right) = self.scopes[tensor], self.operands[tensor]
        union = self._union(left, right)
        summed = [variable for variable in union if variable not in given]
        if not summed:
            return
        terms = self._product(self.values[left], left, right, union)
        terms = terms.transpose([union.index(variable) for variable in given + summed])
        terms = terms[tuple(states[:, given].T)].reshape(-1, int(self._size(summed)))
        if uniforms is None:
            chosen = terms.argmax(axis=1)
        else:
            cumulative = np.exp(terms - terms.max(axis=1, keepdims=True)).cumsum(axis=1)
            chosen = (cumulative <= uniforms[:, None] * cumulative[:, -1:]).sum(axis=1)
        states[:, summed] = np.transpose(np.unravel_index(chosen, self.sizes[summed]))

    def _describe_steps(self) -> None:
        passed = {leaf: leaf for leaf in self.leaves if self.scopes[leaf]}
        for step, pair in enumerate(self.job.tree.steps.tolist()):
            tensor = len(self.states) + step
            left, right, *_ = *(passed[t] for t in pair if t in passed), _ONE, _ONE
            union = self._union(left, right)
            scope = [variable for variable in union if self.job.tree.summed_at[variable] != step]
            if right != _ONE or scope != union:
                self.scopes[tensor], self.operands[tensor] = scope, (left, right)
                self.products += self._size(union)
            if scope:
                passed[tensor] = tensor if tensor in self.scopes else left

    def _unobserved(self, leaf: int) -> list[int]:
        return [member for member in self.families[leaf] if self.states[member] < 0]

    def _size(self, scope: list[int]) -> float:
        return math.prod(float(self.sizes[variable]) for variable in scope)

    def _smallest(self, variable: int) -> int:
        holders = (tensor for tensor, scope in self.scopes.items() if variable in scope)
        return min(holders, key=lambda tensor: (self._size(self.scopes[tensor]), -tensor))

    def _union(self, *tensors: int) -> list[int]:
        return sorted({v for tensor in tensors for v in self.scopes.get(tensor, ())}, key=self.rank)

    def _spread(self, values: Floats, scope: list[int], union: list[int]) -> Floats:
        return values.reshape([self.sizes[v] if v in scope else 1 for v in union])

    def _product(self, values: Floats, left: int, right: int, union: list[int]) -> Floats:
        first = self._spread(values, self.scopes[left], union)
        second = self._spread(self.values[right], self.scopes.get(right, []), union)
        return np.broadcast_to(first + second, tuple(self.sizes[union]))

    def _contract(
        self, out: int, values: Floats, left: int, right: int, add: np.ufunc = np.logaddexp
    ) -> Floats:
        union = self._union(out, left, right)
        summed = tuple(i for i, variable in enumerate(union) if variable not in self.scopes[out])
        return np.asarray(add.reduce(self._product(values, left, right, union), axis=summed))
