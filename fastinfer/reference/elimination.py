"""Twin of the planner: greedy triangulation, then bucket elimination on scopes."""

import math
from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.reference import network_arrays

Integers = NDArray[np.int32]

_LEFT_OUT, _OBSERVED, _SUMMED, _KEPT = range(4)
_HOPELESS_DEGREE = 64
_WINDOW = 6


def junction_tree(
    layout: Any, roles: Integers, weights: Integers, noise: NDArray[np.float64], crowding: float
) -> tuple[Integers, Integers, Integers, float]:
    """Each variable's rank, the steps, the step that sums each variable, and the products made."""
    families = network_arrays.families(layout)
    scopes = {
        variable: {member for member in families[variable] if roles[member] >= _SUMMED}
        for variable in np.flatnonzero(roles != _LEFT_OUT).tolist()
    }
    order = _greedy_order(scopes, roles, weights.tolist(), noise, crowding)
    kept = np.flatnonzero(roles == _KEPT).tolist()
    ranks = np.full(len(roles), -1, np.int32)
    ranks[order + kept] = np.arange(len(order + kept))
    tree = _Tree(scopes, layout.sizes.tolist(), set(kept))
    for leaf in list(scopes):
        if any(tree.holders[v] == 1 for v in scopes[leaf] - tree.kept):
            tree.join(leaf, -1)
    for variable in order:
        tree.join_all([tensor for tensor, scope in scopes.items() if variable in scope])
    if kept:
        last = tree.join_all([tensor for tensor, scope in scopes.items() if scope])
        tree.kept = set()
        tree.join(last, -1)
    return ranks, np.array(tree.steps, np.int32).reshape(-1, 2), tree.summed_at, tree.work


def _greedy_order(
    scopes: dict[int, set[int]], roles: Integers, weights: list[int], noise: Any, crowding: float
) -> list[int]:
    near: dict[int, set[int]] = {variable: set() for variable in range(len(roles))}
    for scope in scopes.values():
        for variable in scope:
            near[variable] |= scope - {variable}

    def score(v: int) -> tuple[float, int, int]:
        fill = sum(weights[a] * weights[b] for a, b in combinations(near[v], 2) if b not in near[a])
        around = sum(weights[other] for other in near[v])
        return (fill + crowding * around) * noise[v], around, v

    order: list[int] = []
    scores = {v: score(v) for v in np.flatnonzero(roles == _SUMMED).tolist()}
    while scores:
        chosen = min(scores.values())[2]
        if len(near[chosen]) > _HOPELESS_DEGREE:
            return order + [v for _, _, v in sorted(scores.values())]
        order.append(chosen)
        del scores[chosen]
        for other in near[chosen]:
            near[other] = (near[other] | near[chosen]) - {other, chosen}
        changed = near[chosen].union(*(near[other] for other in near[chosen]))
        scores.update({v: score(v) for v in changed if v in scores})
    return order


class _Tree:
    def __init__(self, scopes: dict[int, set[int]], sizes: list[int], kept: set[int]) -> None:
        self.scopes, self.sizes, self.kept = scopes, sizes, kept
        self.holders = Counter(variable for scope in scopes.values() for variable in scope)
        self.steps: list[tuple[int, int]] = []
        self.summed_at = np.full(len(sizes), -1, np.int32)
        self.work = 0.0

    def size(self, *tensors: int) -> float:
        union = {variable for tensor in tensors for variable in self.scopes.get(tensor, ())}
        return math.prod(float(self.sizes[variable]) for variable in union)

    def join(self, first: int, second: int) -> int:
        self.work += self.size(first, second)
        left, right = self.scopes.pop(first), self.scopes.pop(second, set())
        self.holders.subtract(left & right)
        summed = {v for v in left | right if self.holders[v] == 1} - self.kept
        self.summed_at[list(summed)] = len(self.steps)
        result = len(self.sizes) + len(self.steps)
        self.scopes[result] = (left | right) - summed
        self.steps.append((first, second))
        return result

    def join_all(self, bucket: list[int]) -> int:
        bucket.sort(key=lambda tensor: (self.size(tensor), tensor))
        while len(bucket) > 1:
            pairs = combinations(range(min(len(bucket), _WINDOW)), 2)
            _, j, i = min((self.size(bucket[i], bucket[j]), j, i) for i, j in pairs)
            bucket[j] = self.join(bucket[i], bucket[j])
            del bucket[i]
        return bucket[0] if bucket else -1
