from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

INDICATOR_PADDING: int

def count_table(
    columns: Sequence[NDArray[Any]], shape: Sequence[int], weights: _Floats | None
) -> _Floats: ...
def fill_indicators(
    codes: NDArray[np.int16], slot_start: NDArray[np.int32], indicators: NDArray[np.uint8]
) -> None: ...
def toggle_scores(data: Any, family: Sequence[int], prior_size: float) -> _Floats: ...
def independence_tests(data: Any, family: Sequence[int]) -> _Floats: ...
def best_move(
    edges: NDArray[np.uint8], gains: _Floats, barred: NDArray[np.uint8], tolerance: float
) -> tuple[float, int, int, bool]: ...
