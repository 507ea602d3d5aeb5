from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.control import Control

_Floats: TypeAlias = NDArray[np.float64]

def workload(job: Any, targets: NDArray[np.int32]) -> tuple[float, float]: ...
def marginals(
    job: Any, targets: NDArray[np.int32], control: Control
) -> tuple[float, _Floats, _Floats]: ...
def joint(job: Any, control: Control) -> tuple[float, _Floats, _Floats]: ...
def expected_counts(
    job: Any, weights: _Floats, control: Control
) -> tuple[float, _Floats, _Floats]: ...
def completions(
    job: Any, uniforms: _Floats | None, control: Control
) -> tuple[float, _Floats, NDArray[np.int16]]: ...
