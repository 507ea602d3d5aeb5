from fastinfer._kernels.control import Control
from fastinfer.arguments import Array

def weighted_moments(
    data: Array, centres: Array, roots: Array, offsets: Array, control: Control
) -> tuple[float, Array]: ...
def responsibilities(
    data: Array, centres: Array, roots: Array, offsets: Array, out: Array, control: Control
) -> None: ...
