"""The twin of the engine's interpreter: each instruction as a line or two of numpy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastinfer._kernels.functions import BatchFunction, PointFunction
from fastinfer.arguments import Array
from fastinfer.errors import ShapeError
from fastinfer.reference import engine_functions
from fastinfer.reference.engine_arrays import (
    MATRIX_FUNCTIONS,
    contract_sparse,
    sum_segments,
    take_rows,
)

# A name, each operand as (buffer, offset, advance), and the sizes.
Instruction: TypeAlias = tuple[str, Sequence[tuple[int, int, int]], Sequence[int]]


def elementwise(name: str, arrays: Sequence[Array]) -> Array:
    """Apply one elementwise opcode to arrays that broadcast together."""
    with np.errstate(all="ignore"):
        return np.asarray(engine_functions.named(name)(*arrays), dtype=np.float64)


class Program(NamedTuple):
    """Instructions, with the layout of their workspace."""

    instructions: Sequence[Instruction]
    workspace_size: int
    input_shapes: Sequence[tuple[int, ...]]
    output_shapes: Sequence[tuple[int, ...]]
    uses_lapack: bool


class _Operand(NamedTuple):
    buffer: Array
    offset: int

    def shaped(self, *shape: int) -> Array:
        return self.buffer[self.offset : self.offset + math.prod(shape)].reshape(shape)


class Machine:
    """A program with its data and a workspace. With `lanes`, it takes that many points at once."""

    def __init__(self, program: Program, data: Sequence[Array], lanes: int = 1):
        self.program, self.lanes = program, lanes
        self.shapes = [*program.input_shapes, *program.output_shapes]
        self.offsets = np.cumsum([0, *map(math.prod, self.shapes)])
        self.dim = int(self.offsets[len(program.input_shapes)]) // lanes
        self.width = int(self.offsets[-1]) // lanes - self.dim
        self.workspace = np.full(max(program.workspace_size, self.offsets[-1]), np.nan)
        self.buffers = [self.workspace, *(np.asarray(x, np.float64).ravel() for x in data)]

    def run(self, arrays: tuple[Any, ...], control: Any = None) -> tuple[Array, ...]:
        places = zip(self.offsets, self.shapes, strict=False)
        views = [_Operand(self.workspace, offset).shaped(*shape) for offset, shape in places]
        for view, array in zip(views[: len(self.program.input_shapes)], arrays, strict=True):
            if np.shape(array) != view.shape:
                raise ShapeError(f"An input must have shape {view.shape}, not {np.shape(array)}.")
            view[...] = array
        self._execute(self.program.instructions, 0, 1)
        return tuple(view.copy() for view in views[len(arrays) :])

    def map(self, points: Array, values: Array, control: Any) -> None:
        values[...] = self._batch(points.T).T

    def point_function(self) -> PointFunction:
        def value_and_gradient(x: Array) -> tuple[float, Array]:
            values = self._batch(x[:, None])[:, 0]
            return -np.inf if np.isnan(values[0]) else values[0], values[1:]

        return PointFunction.from_python(value_and_gradient, self.dim)

    def batch_function(self) -> BatchFunction:
        return BatchFunction.from_python(self._batch, self.dim, self.width)

    def _batch(self, points: Array) -> Array:
        rows = _Operand(self.workspace, 0).shaped(self.dim + self.width, self.lanes)
        values = np.empty((self.width, points.shape[1]))
        for first in range(0, points.shape[1], self.lanes):
            chosen = np.minimum(np.arange(first, first + self.lanes), points.shape[1] - 1)
            rows[: self.dim] = points[:, chosen]
            self._execute(self.program.instructions, 0, 1)
            values[:, chosen] = rows[self.dim :]
        return values

    @np.errstate(all="ignore")
    def _execute(self, instructions: Sequence[Instruction], start: int, rows: int) -> None:
        position = 0
        while position < len(instructions):
            name, operands, sizes = instructions[position]
            position += 1
            if name == "loop":
                total, block, length = sizes
                body = instructions[position : (position := position + length)]
                for first in range(0, total, block):
                    self._execute(body, first, min(block, total - first))
                continue
            at = [_Operand(self.buffers[b], offset + start * step) for b, offset, step in operands]
            _INSTRUCTIONS.get(name, _elementwise)(name, at, rows, *sizes)


def _elementwise(name: str, at: list[_Operand], rows: int, count: int, scalars: int) -> None:
    args = [x.shaped(1 if scalars >> k & 1 else count * rows) for k, x in enumerate(at[1:])]
    at[0].shaped(count * rows)[...] = elementwise(name, args)


def _copy(_: str, at: list[_Operand], rows: int, add: int, *axes: int) -> None:
    shape = (axes[0] * rows, *axes[3::3])
    out, source = (
        as_strided(x.shaped(1), shape, [8 * stride for stride in axes[k + 1 :: 3]])
        for k, x in enumerate(at)
    )
    out[...] = out + source if add else source


def _scale_rows(_: str, at: list[_Operand], rows: int, count: int, width: int) -> None:
    count *= rows
    at[0].shaped(count, width)[...] = at[1].shaped(count, width) * at[2].shaped(count, 1)


def _take(_: str, at: list[_Operand], rows: int, count: int, length: int, width: int) -> None:
    count *= rows
    at[0].shaped(count, width)[...] = take_rows(at[1].shaped(length, width), at[2].shaped(count))


def _segment_sum(
    _: str, at: list[_Operand], rows: int, count: int, length: int, width: int
) -> None:
    values, index = at[1].shaped(count * rows, width), at[2].shaped(count * rows)
    at[0].shaped(length, width)[...] += sum_segments(values, index, length)


def _mirror(_: str, at: list[_Operand], rows: int, order: int) -> None:
    matrix = at[0].shaped(order, order)
    matrix[...] = np.where(np.tri(order), matrix, matrix.T)


def _reduce(name: str, at: list[_Operand], rows: int, *sizes: int) -> None:
    outer, length, inner, accumulate = sizes
    outer, length = (outer, length * rows) if accumulate else (outer * rows, length)
    terms = np.prod([x.shaped(outer, length, inner) for x in at[1:]], axis=0)
    terms = np.log1p(terms) if name == "sum_log1p" else terms
    result = terms.max(axis=1, initial=-np.inf) if name == "max" else terms.sum(axis=1)
    out = at[0].shaped(outer, inner)
    out[...] = out + result if accumulate else result


def _cumsum(_: str, at: list[_Operand], rows: int, *sizes: int) -> None:
    outer, length, inner, backwards = sizes
    out, values = (x.shaped(outer * rows, length, inner)[:, :: -1 if backwards else 1] for x in at)
    out[...] = values.cumsum(axis=1)


def _argsort(_: str, at: list[_Operand], rows: int, lines: int, length: int) -> None:
    out, values = (x.shaped(lines * rows, length) for x in at)
    out[...] = values.argsort(kind="stable")


def _product(_: str, at: list[_Operand], rows: int, m: int, k: int, n: int) -> None:
    at[0].shaped(m * rows, n)[...] = at[1].shaped(m * rows, k) @ at[2].shaped(k, n)


def _contract(_: str, at: list[_Operand], rows: int, *sizes: int) -> None:
    k, m, n, accumulate, _lower_only = sizes
    out, result = at[0].shaped(m, n), at[1].shaped(k * rows, m).T @ at[2].shaped(k * rows, n)
    out[...] = out + result if accumulate else result


def _sparse_contract(_: str, at: list[_Operand], rows: int, *sizes: int) -> None:
    count, m, n = sizes[:3]
    at[0].shaped(m, n)[...] = contract_sparse(
        at[1].shaped(2, count), at[2].shaped(3, count), (m, n)
    )


def _on_matrices(name: str, at: list[_Operand], rows: int, count: int, n: int, *more: int) -> None:
    args: list[Any] = [at[1].shaped(count, n, n)]
    if name.startswith("solve"):
        args += [at[2].shaped(count, n, more[0]), *more[1:] * (name == "solve_triangular")]
    result = MATRIX_FUNCTIONS[name](*args)
    at[0].shaped(*result.shape)[...] = result


_INSTRUCTIONS: dict[str, Callable[..., None]] = {
    "copy": _copy,
    "scale_rows": _scale_rows,
    "take": _take,
    "segment_sum": _segment_sum,
    "mirror": _mirror,
    "cumsum": _cumsum,
    "argsort": _argsort,
    "product": _product,
    "contract": _contract,
    "sparse_contract": _sparse_contract,
    **dict.fromkeys(("sum", "dot", "max", "sum_log1p"), _reduce),
    **dict.fromkeys(MATRIX_FUNCTIONS, _on_matrices),
}
