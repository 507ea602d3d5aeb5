from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike
from scipy import LowLevelCallable
from typing_extensions import disjoint_base

from fastinfer.arguments import Array

@disjoint_base
class NativeFunction:
    def check(self, status: int) -> None: ...

@disjoint_base
class PointFunction(NativeFunction):
    @staticmethod
    def from_python(value_and_grad: Callable[[Array], Any], dim: int) -> PointFunction: ...
    @staticmethod
    def from_low_level(low_level: LowLevelCallable[Any, Any], dim: int) -> PointFunction: ...
    @property
    def dim(self) -> int: ...
    def low_level(self) -> LowLevelCallable[Any, Any]: ...
    def __call__(self, x: ArrayLike) -> tuple[float, Array]: ...

@disjoint_base
class BatchFunction(NativeFunction):
    @staticmethod
    def from_python(
        function: Callable[[Array], ArrayLike], dim: int, width: int
    ) -> BatchFunction: ...
    @property
    def dim(self) -> int: ...
    @property
    def width(self) -> int: ...
    def __call__(self, points: ArrayLike) -> Array: ...
