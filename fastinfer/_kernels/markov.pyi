from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import PointFunction
from fastinfer.arguments import Array
from fastinfer.reference.markov import ChainState, MetricArrays

def nuts(
    function: PointFunction,
    metric: MetricArrays,
    state: ChainState,
    thin: int,
    max_depth: int,
    points: Array,
    gradients: Array | None,
    records: Array,
    control: Control,
) -> int: ...
def metropolis(
    function: PointFunction,
    metric: MetricArrays,
    state: ChainState,
    thin: int,
    points: Array,
    records: Array,
    control: Control,
) -> int: ...
