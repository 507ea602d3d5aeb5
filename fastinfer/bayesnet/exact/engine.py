"""A network's junction trees, kept for reuse, and the running of kernels on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, memory_limit, positive_number
from fastinfer.bayesnet.answers import Places, place_targets
from fastinfer.bayesnet.exact.planning import Tree, assign_roles, search_tree
from fastinfer.bayesnet.layout import Codes, Integers, Layout, Numbered
from fastinfer.bayesnet.network import Network
from fastinfer.errors import LimitError

T = TypeVar("T")

# Up to here a tree needs little memory and no thread that listens for Ctrl-C.
LIGHT_PRODUCTS = 4e6
SECONDS_PER_PRODUCT = 1.5e-9
_TREES_KEPT = 128
_GENERAL_TRIALS = 16


class Job(NamedTuple):
    """What every propagation kernel takes; csrc/propagation/propagation.h explains the parts."""

    layout: Layout
    tree: Tree
    codes: Codes
    likelihoods: Array | None
    required: NDArray[np.uint8]
    max_bytes: float


class Engine:
    """Get a network's engine with ``network.compiled(Engine)``."""

    def __init__(self, network: Network, chain_noisy_or: bool = True) -> None:
        self.numbered = Numbered(network, chain_noisy_or)
        self.layout = self.numbered.layout
        self.everything = np.ones(self.numbered.count, np.uint8)
        self._search = lru_cache(_TREES_KEPT)(partial(_search, self.layout))

    @cached_property
    def general_tree(self) -> Tree:
        """The tree that serves any evidence and any targets."""
        roles = assign_roles(self.layout, self.everything > 0, self.everything == 0)
        return search_tree(self.layout, roles, most_trials=_GENERAL_TRIALS)

    @cached_property
    def all_places(self) -> Places:
        """The places of every named variable."""
        return place_targets(list(self.numbered.states.values()))

    def tree(self, roles: Integers, runs: int = 1, most_trials: int = 1000) -> Tree:
        """A tree for these roles alone, good enough to be run about `runs` times."""
        return self._search(roles.tobytes(), 4 ** (runs.bit_length() // 2), most_trials)

    def mask(self, *numbers: Any) -> NDArray[np.uint8]:
        """The `required` of a job, from lists of variables."""
        mask = np.zeros(self.numbered.count, np.uint8)
        for some in numbers:
            if len(some):
                mask[some] = 1
        return mask


def tabulated_engine(network: Network) -> Engine:
    """An engine without unnamed variables, which a maximisation would not sum out."""
    engine = network.compiled(Engine)
    return engine if engine.numbered.count == len(network) else Engine(network, False)


def _search(layout: Layout, roles: bytes, runs: int, most_trials: int) -> Tree:
    return search_tree(layout, np.frombuffer(roles, np.int32), runs, most_trials)


def memory_allowance(max_memory: float | None, tree: Tree) -> float:
    """The bytes that a query may take: by default, half of what the process may use."""
    if max_memory is not None:
        return positive_number("max_memory", max_memory)
    return math.inf if tree.products <= LIGHT_PRODUCTS else memory_limit() / 2


def run_once(
    kernel: Callable[..., tuple[float, Array, T]], job: Job, *arguments: Any
) -> tuple[float, T]:
    """The log evidence and the result of a kernel on a job of one row."""
    if job.tree.products <= LIGHT_PRODUCTS:
        refused, log_evidence, result = kernel(job, *arguments, Control())
    else:
        seconds = job.tree.products * SECONDS_PER_PRODUCT
        [(refused, log_evidence, result)] = runner.run(
            lambda _, control: kernel(job, *arguments, control), 1, seconds=seconds
        )
    if refused:
        raise too_large("this query", refused, job.max_bytes)
    return log_evidence.item(), result


def too_large(what: str, size: float, allowed: float) -> LimitError:
    """The error for exact inference that does not fit."""
    return LimitError(
        f"exact inference for {what} needs {_in_units(size)} of memory, and the limit is "
        f"{_in_units(allowed)} (max_memory). Ask for fewer variables, or approximate with "
        'query(..., method="likelihood_weighting"), "gibbs" or "loopy".'
    )


def _in_units(size: float) -> str:
    units = ["bytes", "KiB", "MiB", "GiB", "TiB"]
    if size == math.inf:
        return "more than 1e308 bytes"
    power = min(int(math.log(max(size, 1), 1024)), len(units) - 1)
    return f"{size / 1024**power:.4g} {units[power]}"
