from fastinfer._kernels.control import Control
from fastinfer.arguments import Array

def diagnose(values: Array, first: int, last: int, control: Control) -> Array: ...
