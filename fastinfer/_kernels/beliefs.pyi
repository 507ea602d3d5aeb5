from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.control import Control

def mean_field(
    log_layout: Any,
    list_start: NDArray[np.int32],
    families: NDArray[np.int32],
    evidence: NDArray[np.int16],
    beliefs: NDArray[np.float64],
    tolerance: float,
    max_sweeps: int,
    control: Control,
) -> tuple[int, float, float]: ...
def loopy(
    layout: Any,
    evidence: NDArray[np.int16],
    beliefs: NDArray[np.float64],
    tolerance: float,
    max_sweeps: int,
    damping: float,
    control: Control,
) -> tuple[int, float, float]: ...
