"""Rough costs of a program, from which threads, lanes and libraries are chosen without a clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fastinfer.reference.engine import Instruction

# The orders from which the interpreter prefers BLAS and LAPACK, if they are loaded.
BLAS_FROM, LAPACK_FROM = 128, 48

_DISPATCH = 3e-9
_CHEAP = 0.15e-9
_MULTIPLY_ADD = 0.08e-9
_VECTOR_FUNCTIONS = (
    "sqrt exp decay expm1 log log1p log1mexp tanh power gammaln polygamma erf erfc erfcx ndtr "
    "log_ndtr ndtri"
)
_LIBRARY_FUNCTIONS = (
    "sin cos tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh ive fmod hypot"
)
_PER_ELEMENT = dict.fromkeys(_VECTOR_FUNCTIONS.split(), 1.5e-9) | dict.fromkeys(
    _LIBRARY_FUNCTIONS.split(), 15e-9
)
_FACTORIZATIONS = ("cholesky", "solve_triangular", "solve", "determinant")
_REDUCTIONS = ("sum", "dot", "max", "sum_log1p", "cumsum")


class Cost(NamedTuple):
    """Seconds per run, and the parts that running many points at once would shrink or grow."""

    seconds: float
    shared_by_lanes: float
    factorizing: float


def estimate(instructions: Sequence[Instruction]) -> Cost:
    """Add up the instructions, each as often as its loops run it."""
    seconds = shared = factorizing = 0.0
    loops = [(len(instructions), 1.0, 1.0)]  # The last position, the calls and the rows in all.
    for position, (name, _, sizes) in enumerate(instructions):
        while position > loops[-1][0]:
            loops.pop()
        _, calls, rows = loops[-1]
        if name == "loop":
            loops.append((position + sizes[2], calls * sizes[0] / sizes[1], calls * sizes[0]))
            continue
        overhead = calls * _DISPATCH * (5 if name in _PER_ELEMENT else 1)
        work = rows * _work(name, sizes)
        seconds += overhead + work
        shared += overhead + work * (name in ("product", "contract", "take", "segment_sum"))
        factorizing += work * (name in _FACTORIZATIONS)
    return Cost(seconds, shared, factorizing)


def _work(name: str, sizes: Sequence[int]) -> float:
    if name == "copy":
        return _CHEAP * math.prod(sizes[1::3])
    if name in ("product", "contract"):
        return _MULTIPLY_ADD * math.prod([max(size, 2) for size in sizes[1:3]]) * sizes[0]
    if name in _FACTORIZATIONS:
        columns = sizes[2] if name.startswith("solve") else 0
        cubic = 0 if name == "solve_triangular" else sizes[1] / 3
        return sizes[0] * sizes[1] ** 2 * (3e-9 + _CHEAP * (cubic + columns))
    if name in ("take", "segment_sum"):
        return sizes[0] * (1e-9 + _CHEAP * sizes[2])
    if name == "sparse_contract":
        return 1.5e-9 * sizes[0] * max(sizes[0] / max(sizes[3], 1), 1)
    if name == "argsort":
        return 5e-9 * sizes[0] * sizes[1] * math.log2(sizes[1] + 1)
    if name in _REDUCTIONS or name == "scale_rows":
        return _CHEAP * math.prod(sizes[:3])
    is_series = name.startswith(("log_gammainc", "log_betainc"))
    return sizes[0] * (400e-9 if is_series else _PER_ELEMENT.get(name, _CHEAP))


def has_large_matrices(instructions: Sequence[Instruction]) -> bool:
    """Whether the program is worth importing scipy's BLAS and LAPACK for."""
    return any(
        (name in ("product", "contract") and min(sizes[1:3]) >= BLAS_FROM)
        or (name in _FACTORIZATIONS and sizes[1] >= LAPACK_FROM)
        for name, _, sizes in instructions
    )
