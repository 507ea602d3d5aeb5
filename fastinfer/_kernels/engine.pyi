from collections.abc import Sequence
from typing import Any

from typing_extensions import disjoint_base

from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction, PointFunction
from fastinfer.arguments import Array
from fastinfer.reference.engine import Instruction

@disjoint_base
class Program:
    def __init__(
        self,
        instructions: Sequence[Instruction],
        workspace_size: int,
        input_shapes: Sequence[tuple[int, ...]],
        output_shapes: Sequence[tuple[int, ...]],
        uses_lapack: bool,
    ) -> None: ...

@disjoint_base
class Machine:
    def __init__(self, program: Program, data: Sequence[Array], lanes: int = 1) -> None: ...
    def run(self, arrays: tuple[Any, ...], control: Control | None = None) -> tuple[Array, ...]: ...
    def map(self, points: Array, values: Array, control: Control) -> None: ...
    def point_function(self) -> PointFunction: ...
    def batch_function(self) -> BatchFunction: ...

def elementwise(name: str, arrays: Sequence[Array]) -> Array: ...
