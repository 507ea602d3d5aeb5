from typing import Any

import numpy as np
from numpy.typing import NDArray

def junction_tree(
    layout: Any,
    roles: NDArray[np.int32],
    weights: NDArray[np.int32],
    noise: NDArray[np.float64],
    crowding: float,
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], float]: ...
