import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

def draw_reals(
    law: str, state: NDArray[np.uint64], first: Array, second: Array, out: Array
) -> None: ...
def draw_counts(
    law: str, state: NDArray[np.uint64], first: Array, second: Array, out: NDArray[np.int64]
) -> None: ...
def draw_categories(
    state: NDArray[np.uint64], cumulative: Array, rows: NDArray[np.int64], out: NDArray[np.int64]
) -> None: ...
