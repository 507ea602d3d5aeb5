from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction, PointFunction
from fastinfer.arguments import Array

def grid_sums(
    integrand: Any, grid: Any, threshold: float, budget: int, keep: bool, control: Control
) -> tuple[Array, Array, float, int, tuple[NDArray[np.int32], Array] | None] | None: ...
def box_sums(
    integrand: Any, middles: Array, halves: Array, nodes: Array, weights: Array, control: Control
) -> tuple[Array, Array]: ...
def point_sums(
    integrand: Any, z: Array, log_weights: Array, control: Control
) -> tuple[Array, Array]: ...
def weigh_draws(integrand: Any, z: Array, control: Control) -> tuple[Array, Array]: ...
def warped(integrand: Any, coefficients: Array) -> BatchFunction: ...
def climb(
    function: PointFunction,
    centre: Array,
    factor: Array,
    starts: Array,
    budget: int,
    control: Control,
) -> tuple[Array, Array]: ...
