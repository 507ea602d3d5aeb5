from typing import Any

from numpy.typing import NDArray

from fastinfer._kernels.control import Control

def swendsen_wang(
    bonds: Any,
    grips: NDArray[Any],
    beta: float,
    spins: NDArray[Any],
    stream: NDArray[Any],
    tally: NDArray[Any],
    traces: NDArray[Any],
    control: Control,
) -> None: ...
def wolff(
    bonds: Any,
    grips: NDArray[Any],
    typical: NDArray[Any],
    clusters: int,
    beta: float,
    spins: NDArray[Any],
    stream: NDArray[Any],
    tally: NDArray[Any],
    traces: NDArray[Any],
    control: Control,
) -> int: ...
