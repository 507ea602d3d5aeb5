"""Hill climbing over graphs, with a tabu list and restarts from a shaken best graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from fastinfer._kernels import runner, tallies
from fastinfer.arguments import Array
from fastinfer.bayesnet.learning.constraints import Constraints, Matrix

# Gains closer than this share of the whole score are ties, whatever rounding made of them.
_TIE = 1e-11
_CACHED_ENTRIES = 1 << 23

Parents = list[tuple[int, ...]]


class Scores(Protocol):
    """A score that adds up over families."""

    def toggles(self, child: int, parents: Sequence[int]) -> Array:
        """The family's score at `child`, and elsewhere with that parent added or removed."""


class Climber:
    """A graph, and the gain of adding or removing each edge."""

    def __init__(self, scores: Scores, limits: Constraints, start: Matrix) -> None:
        count = len(start)
        self.scores, self.limits = scores, limits
        self._family = lru_cache(_CACHED_ENTRIES // count)(self._score_family)
        self.edges, self.gains = np.zeros((count, count), np.uint8), np.empty((count, count))
        self.barred = np.zeros_like(self.edges)
        self.parents: Parents = [()] * count
        self.family_scores = [0.0] * count
        for child, row in enumerate(start):
            self._set_parents(child, tuple(np.flatnonzero(row).tolist()))
        self.tolerance = _TIE * (1 + sum(map(abs, self.family_scores)))

    @property
    def score(self) -> float:
        return sum(self.family_scores)

    def search(
        self, tabu: int, restarts: int, generator: np.random.Generator, bar: runner.Bar
    ) -> Matrix:
        """The best graph found. No single change improves it."""
        self._climb(tabu)
        best, best_score = list(self.parents), self.score
        for restart in range(restarts):
            self._shake(generator)
            self._climb(tabu=0)
            if self.score >= best_score - self.tolerance:
                best, best_score = list(self.parents), self.score
            self._restore(best)
            bar.show(restart + 1)
        self._climb(tabu if restarts else 0)
        self._climb(tabu=0)
        return self.edges > 0

    def _climb(self, tabu: int) -> None:
        """Take the best move until `tabu` + 1 in a row bring no new best; go back to that best."""
        best, best_score, idle = list(self.parents), self.score, 0
        recent: deque[tuple[int, int]] = deque()
        while True:
            gain, child, parent, reverses = tallies.best_move(
                self.edges, self.gains, self.barred, self.tolerance
            )
            is_best = self.score + gain > best_score + self.tolerance
            if child < 0 or (not is_best and idle == tabu):
                break
            self._toggle(child, parent)
            if reverses:
                self._toggle(parent, child)
            idle = 0 if is_best else idle + 1
            if is_best:
                best, best_score = list(self.parents), self.score
            else:
                recent.append((child, parent))
                self.barred[child, parent] = self.barred[parent, child] = 1
            if len(recent) > tabu:
                child, parent = recent.popleft()
                self.barred[child, parent] = self.barred[parent, child] = 0
        if recent:
            self.barred[:] = 0
        self._restore(best)

    def _shake(self, generator: np.random.Generator) -> None:
        """Cut the edges around a node, and climb once with some of them unable to return."""
        children, parents = np.nonzero(self.edges)
        if not len(children):
            return
        chosen, reach, bars = generator.integers([len(children), 3, 2]).tolist()
        cut = children == children[chosen]
        if reach:
            near = np.zeros(len(self.edges), bool)
            near[[children[chosen], parents[chosen]]] = True
            if reach > 1:
                near[[*parents[near[children]], *children[near[parents]]]] = True
            cut = near[children] & near[parents] if reach > 1 else near[children] | near[parents]
        cut &= ~self.limits.required[children, parents]
        remaining = self.edges.copy()
        remaining[children[cut], parents[cut]] = 0
        for child in np.unique(children[cut]).tolist():
            self._set_parents(child, tuple(np.flatnonzero(remaining[child]).tolist()))
        barred = cut & (generator.random(len(cut)) < (1.0 if bars else 0.5))
        self.barred[children[barred], parents[barred]] = 1
        self._climb(tabu=0)
        self.barred[:] = 0

    def _toggle(self, child: int, parent: int) -> None:
        self._set_parents(child, tuple(sorted({*self.parents[child]} ^ {parent})))

    def _restore(self, graph: Parents) -> None:
        for child, parents in enumerate(graph):
            if parents != self.parents[child]:
                self._set_parents(child, parents)

    def _set_parents(self, child: int, parents: tuple[int, ...]) -> None:
        self.parents[child] = parents
        self.family_scores[child], self.gains[child], self.edges[child] = self._family(
            child, parents
        )

    def _score_family(self, child: int, parents: tuple[int, ...]) -> tuple[float, Array, Matrix]:
        scores, limits = self.scores.toggles(child, parents), self.limits
        present = np.zeros(len(scores), bool)
        present[list(parents)] = True
        gains = scores - scores[child]
        gains[limits.required[child] | limits.forbidden[child]] = -np.inf
        if len(parents) >= limits.max_parents:
            gains[~present] = -np.inf
        return scores.item(child), gains, present
