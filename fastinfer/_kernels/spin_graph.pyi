from typing import Any

from numpy.typing import NDArray

from fastinfer._kernels.control import Control

def link(
    sites: int, first: NDArray[Any], second: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
def colour(starts: NDArray[Any], neighbours: NDArray[Any]) -> NDArray[Any]: ...
def orient(
    starts: NDArray[Any], neighbours: NDArray[Any], couplings: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def propagate(
    rows: Any, reverse: NDArray[Any], damping: float, messages: NDArray[Any], control: Control
) -> float: ...
def relax(
    rows: Any, means: NDArray[Any], betas: NDArray[Any], tolerance: float, control: Control
) -> int: ...
def sample(
    rows: Any,
    spins: NDArray[Any],
    betas: NDArray[Any],
    gibbs: bool,
    stream: NDArray[Any],
    tally: NDArray[Any],
    control: Control,
) -> NDArray[Any]: ...
def sample_replicas(
    rows: Any,
    replicas: Any,
    betas: NDArray[Any],
    gibbs: bool,
    stream: NDArray[Any],
    tally: NDArray[Any],
    control: Control,
) -> NDArray[Any]: ...
