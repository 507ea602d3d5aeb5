from typing import Any

from numpy.typing import NDArray

def sweep(
    prior: Any,
    observed: NDArray[Any],
    precisions: NDArray[Any] | None,
    means: NDArray[Any],
    next_means: NDArray[Any],
    variances: NDArray[Any],
    begin: int,
    end: int,
) -> None: ...
