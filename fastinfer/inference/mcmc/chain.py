"""One Markov chain: its settings, its state, and the kernel that moves it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import markov
from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import PointFunction
from fastinfer.arguments import Array, whole_number
from fastinfer.errors import InputError
from fastinfer.inference.mcmc.metric import Metric

#: The columns of the kernels' records, under ArviZ's names.
RECORD = (
    "lp",
    "energy",
    "acceptance_rate",
    "step_size",
    "n_steps",
    "tree_depth",
    "diverging",
    "reached_max_treedepth",
)

_DEEPEST_TREE = 30


@dataclass(frozen=True)
class Settings:
    """What all the chains of a run share. Where a setting is None, each chain's warm-up chooses."""

    method: str
    target_accept: float | None
    max_depth: int
    metric: str
    thin: int | None
    gradient_seconds: float  # An estimate, never a timing.


@dataclass
class Chain:
    """All that is needed to carry on with a chain, in another process too."""

    position: Array
    stream: NDArray[np.uint64]
    metric: Metric
    step_size: float
    target_accept: float
    thin: int = 1
    has_shape: bool = False  # Whether the metric came from the curvature or an earlier warm-up.

    def copy(self) -> Chain:
        return dataclasses.replace(self, position=self.position.copy(), stream=self.stream.copy())


class Stopped(Exception):
    """The run was told to stop during warm-up."""


def column(records: Array, name: str) -> Array:
    """Pick one statistic out of the kernels' records."""
    return records[..., RECORD.index(name)]


def depth_limit(max_depth: int) -> int:
    """Check the user's ``max_depth=``."""
    if (depth := whole_number("max_depth", max_depth)) > _DEEPEST_TREE:
        raise InputError(f"max_depth must be at most {_DEEPEST_TREE}, not {max_depth!r}.")
    return depth


def default_step_size(method: str, dim: int) -> float:
    """Return about the best step size for a standard normal."""
    return float(1.3 * dim**-0.25) if method == "nuts" else 2.38 / math.sqrt(dim)


def default_target_accept(method: str, dim: int) -> float:
    """A random walk does best at 0.44 in one dimension and at 0.234 in many."""
    return 0.8 if method == "nuts" else 0.234 + 0.206 / dim


def transitions_per_iteration(method: str, dim: int) -> int:
    """A random walk needs about 3 * dim proposals to go as far as one NUTS transition."""
    return 1 if method == "nuts" else 3 * dim + 3


@dataclass
class Mover:
    """Moves a chain on one thread."""

    function: PointFunction
    chain: Chain
    settings: Settings
    control: Control

    def fill(
        self,
        points: Array,
        records: Array,
        *,
        thin: int = 1,
        tuning: Array | None = None,
        max_depth: int | None = None,
        gradients: Array | None = None,
    ) -> int:
        """Make a draw for each row, and return how many were made before any stop.

        `tuning` is the state of the step size's adaptation; without it the step size is fixed.
        """
        chain, settings = self.chain, self.settings
        if tuning is None:
            tuning = np.array([chain.step_size, chain.target_accept, 0.0, 0.0])
        thin *= transitions_per_iteration(settings.method, len(chain.position))
        walk = self.function, chain.metric[:], (chain.position, chain.stream, tuning), thin
        if settings.method == "metropolis":
            return markov.metropolis(*walk, points, records, self.control)
        depth = min(settings.max_depth, max_depth or settings.max_depth)
        return markov.nuts(*walk, depth, points, gradients, records, self.control)
