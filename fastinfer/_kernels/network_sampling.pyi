from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.control import Control

CHUNK_ROWS: int

def fill_aliases(layout: Any, aliases: Any) -> None: ...
def draw_rows(
    layout: Any,
    aliases: Any,
    evidence: NDArray[np.int16],
    key: NDArray[np.uint64],
    first_chunk: int,
    codes: NDArray[Any],
    log_weights: NDArray[np.float64] | None,
    control: Control,
) -> None: ...
def gibbs(
    layout: Any,
    blankets: Any,
    evidence: NDArray[np.int16],
    states: NDArray[np.int16],
    sweeps: int,
    stream: NDArray[np.uint64],
    control: Control,
) -> tuple[NDArray[np.float64], float]: ...
