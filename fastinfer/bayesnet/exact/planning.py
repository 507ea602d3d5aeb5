"""Searches for a cheap junction tree, for about as long as using it will take."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from fastinfer._kernels import elimination, streams
from fastinfer.arguments import Array
from fastinfer.bayesnet.layout import Integers, Layout, Mask
from fastinfer.seeding import keyed_streams

LEFT_OUT, OBSERVED, SUMMED, KEPT = range(4)

# One more order costs about as much as this many products per entry of the families.
_PRODUCTS_PER_MEMBER = 250
_MOST_SEARCH_PRODUCTS = 3e8
# No order will bring a tree this large within reach.
_HOPELESS_PRODUCTS = 1e16
_FEWEST_TRIALS_IF_HOPELESS = 3
_NOISE_KEY = np.arange(3, dtype=np.uint64)


class Tree(NamedTuple):
    """A binary junction tree, as csrc/elimination/elimination.h describes."""

    ranks: Integers
    steps: Integers
    summed_at: Integers
    products: float


def assign_roles(layout: Layout, relevant: Mask, observed: Mask) -> Integers:
    """What a tree does with each variable."""
    is_axis = ~observed & (layout.sizes > 1)
    return (relevant * (OBSERVED + is_axis)).astype(np.int32)


def trial_cost(layout: Layout) -> float:
    """The time that trying one order takes, in products."""
    return _PRODUCTS_PER_MEMBER * (len(layout.members) + 100.0)


def search_tree(layout: Layout, roles: Integers, runs: float = 1, most_trials: int = 1000) -> Tree:
    """The best of several greedy orders. Effort is counted, not timed, so every run agrees."""
    heuristics, cost = _heuristics(layout), trial_cost(layout)
    best = Tree(*elimination.junction_tree(layout, roles, *next(heuristics)))
    for trials in range(1, most_trials):
        if trials * cost > min(runs * best.products, _MOST_SEARCH_PRODUCTS):
            break
        if trials >= _FEWEST_TRIALS_IF_HOPELESS and best.products > _HOPELESS_PRODUCTS:
            break
        tree = Tree(*elimination.junction_tree(layout, roles, *next(heuristics)))
        best = tree if tree.products < best.products else best
    return best


def _heuristics(layout: Layout) -> Iterator[tuple[Integers, Array, float]]:
    """Weighted min-fill, min-fill and min-size; then the same with noisy scores."""
    noise = np.ones(len(layout.sizes))
    yield layout.sizes, noise, 0.0
    log_sizes = np.rint(4 * np.log2(layout.sizes)).astype(np.int32)
    rules = [
        (layout.sizes, 0.0),
        (np.ones_like(log_sizes), 0.0),
        (log_sizes, 0.0),
        (log_sizes, 4.0),
    ]
    for weights, crowding in rules[1:]:
        yield weights, noise, crowding
    stream = keyed_streams(_NOISE_KEY, 1)[0]
    for trial in count():
        streams.fill_uniform(stream, noise)
        weights, crowding = rules[trial % len(rules)]
        yield weights, 1 + noise * (0.2, 0.6, 1.5)[trial % 3], crowding
