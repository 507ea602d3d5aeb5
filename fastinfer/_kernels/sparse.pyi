import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

def fill(
    row_starts: NDArray[np.intp], columns: NDArray[np.intp], limit: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None: ...
def factor(starts: NDArray[np.intp], rows: NDArray[np.intp], head: int, values: Array) -> float: ...
def solve(
    starts: NDArray[np.intp], rows: NDArray[np.intp], values: Array, sides: Array, half: bool
) -> None: ...
def invert(
    starts: NDArray[np.intp], rows: NDArray[np.intp], head: int, values: Array, inverse: Array
) -> None: ...
def metric(
    starts: NDArray[np.intp],
    rows: NDArray[np.intp],
    head: int,
    values: Array,
    inverse: Array,
    changes: Array,
) -> Array: ...
