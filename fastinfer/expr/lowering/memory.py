"""Where values live: slots of the workspace, reused once they are dead, and buffers of data."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastinfer.expr.node import Expr, as_expr
from fastinfer.reference.engine import Instruction

_CACHE_LINE = 8
_NUMBERS_BUFFER = 1


class Slot:
    """A stretch of a buffer. One in the workspace gets its offset once its life is known."""

    __slots__ = ("buffer", "first", "last", "offset", "size")

    def __init__(self, size: int, buffer: int = 0, offset: int | None = None):
        self.size, self.buffer, self.offset = size, buffer, offset
        self.first = self.last = -1


class Place(NamedTuple):
    """The address of a contiguous value, and how far it moves per row of the enclosing loop."""

    slot: Slot
    offset: int = 0
    advance: int = 0

    def shifted(self, elements: int) -> "Place":
        return Place(self.slot, self.offset + elements, self.advance)

    def moving(self, advance: int) -> "Place":
        return Place(self.slot, self.offset, advance)


class Operation(NamedTuple):
    """An instruction whose slots have no offsets yet."""

    name: str
    operands: Sequence[Place]
    sizes: Sequence[int]


class Memory:
    """The buffers of one program. `fixed` are the inputs and outputs, which open the workspace."""

    def __init__(self, fixed_sizes: Sequence[int]):
        offsets = [0, *itertools.accumulate(fixed_sizes)]
        self._size = offsets[-1]
        interface = Slot(self._size, offset=0)
        self.fixed = [Place(interface, offset) for offset in offsets[:-1]]
        self._numbers: dict[str, Place] = {}
        self._data: dict[Expr, Place] = {}

    def number(self, value: float) -> Place:
        if (key := value.hex()) not in self._numbers:
            self._numbers[key] = Place(Slot(1, _NUMBERS_BUFFER, len(self._numbers)))
        return self._numbers[key]

    def of_data(self, node: Expr) -> Place:
        if node.number is not None:
            return self.number(node.number)
        if node not in self._data:
            self._data[node] = Place(Slot(node.size, _NUMBERS_BUFFER + 1 + len(self._data), 0))
        return self._data[node]

    def data(self) -> list[Expr]:
        """What each buffer after the workspace holds."""
        return [as_expr(np.array([float.fromhex(key) for key in self._numbers])), *self._data]

    def allocate(self, code: Sequence[Operation]) -> tuple[list[Instruction], int]:
        """Give every slot an offset; return the instructions and the size of the workspace."""
        born, dying = defaultdict(list), defaultdict(list)
        for slot in _with_lives(code):
            born[slot.first].append(slot)
            dying[slot.last].append(slot)
        free: defaultdict[int, list[int | None]] = defaultdict(list)
        for position in range(len(code)):
            for slot in born.get(position, ()):
                slot.offset = free[slot.size].pop() if free[slot.size] else self._extend(slot.size)
            for slot in dying.get(position, ()):
                free[slot.size].append(slot.offset)
        instructions: list[Instruction] = [
            (name, [(s.buffer, (s.offset or 0) + at, step) for s, at, step in operands], sizes)
            for name, operands, sizes in code
        ]
        return instructions, self._size

    def _extend(self, size: int) -> int:
        start = self._size if size == 1 else self._size + -self._size % _CACHE_LINE
        # An odd line between blocks keeps them from falling on the same sets of the cache.
        self._size = start + size + (_CACHE_LINE if size % 128 == 0 else 0)
        return start


def _with_lives(code: Sequence[Operation]) -> list[Slot]:
    """The workspace's slots, marked with their first and last use."""
    slots = []
    loops = []
    for position, (name, operands, sizes) in enumerate(code):
        if name == "loop":
            loops.append((position, position + sizes[2]))
        for slot, _, _ in operands:
            if slot.offset is None:
                if slot.first < 0:
                    slot.first = position
                    slots.append(slot)
                slot.last = position
    # A value that crosses a loop's border must last through every turn of it.
    for start, end in reversed(loops):
        for slot in slots:
            if slot.first < start < slot.last < end:
                slot.last = end
            elif start < slot.first <= end < slot.last:
                slot.first = start
    return slots
