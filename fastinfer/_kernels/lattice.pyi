from typing import Any

from numpy.typing import NDArray

from fastinfer._kernels.control import Control

def pack(row_starts: NDArray[Any], natural: NDArray[Any], packed: NDArray[Any]) -> None: ...
def unpack(row_starts: NDArray[Any], packed: NDArray[Any], natural: NDArray[Any]) -> None: ...
def relax(
    geometry: Any,
    band: Any,
    field: NDArray[Any],
    coupling: Any,
    state: NDArray[Any],
    betas: NDArray[Any],
    field_bound: float,
    tolerance: float,
    skip: bool,
    moved: NDArray[Any],
    moves: NDArray[Any],
    control: Control,
) -> None: ...
def measure(
    geometry: Any, field: NDArray[Any], coupling: Any, state: NDArray[Any]
) -> tuple[float, float, int]: ...
def sample(
    geometry: Any,
    band: Any,
    field: NDArray[Any],
    coupling: Any,
    state: NDArray[Any],
    betas: NDArray[Any],
    gibbs: bool,
    streams: NDArray[Any],
    tally: NDArray[Any],
    changes: NDArray[Any],
    control: Control,
) -> None: ...
def sample_uniform(
    geometry: Any,
    band: Any,
    field: float,
    coupling: float,
    cells: NDArray[Any],
    chances: NDArray[Any],
    streams: NDArray[Any],
    tally: NDArray[Any],
    changes: NDArray[Any],
    control: Control,
) -> None: ...
def fold(tally: NDArray[Any], draws: float, total: NDArray[Any], squares: NDArray[Any]) -> None: ...
