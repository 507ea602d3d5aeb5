"""Turns a simplified graph into a program for the interpreter."""

from collections.abc import Sequence
from typing import NamedTuple

from fastinfer._kernels import blas, engine
from fastinfer.arguments import require_memory
from fastinfer.expr.lowering import costs
from fastinfer.expr.lowering.emission import emit
from fastinfer.expr.lowering.memory import Memory
from fastinfer.expr.node import Expr


class Lowered(NamedTuple):
    """A program, the data-only nodes whose values are its buffers, and what a run costs."""

    program: engine.Program
    data: list[Expr]
    cost: costs.Cost
    workspace_size: int
    has_large_matrices: bool


def lower(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Lowered:
    """Lower `outputs`, which must be simplified, as a function of `inputs`."""
    memory = Memory([node.size for node in (*inputs, *outputs)])
    places = dict(zip(inputs, memory.fixed, strict=False))
    code = emit(memory, places, outputs, memory.fixed[len(inputs) :], in_blocks=True)
    instructions, size = memory.allocate(code)
    require_memory("Evaluating this expression", 8.0 * size)
    shapes = [x.shape for x in inputs], [output.shape for output in outputs]
    if large := costs.has_large_matrices(instructions):
        blas.note_use_by_kernels()
    needs_lu = any(name in ("solve", "determinant") for name, _, _ in instructions)
    program = engine.Program(instructions, size, *shapes, large or needs_lu)
    return Lowered(program, memory.data(), costs.estimate(instructions), size, large)
