"""Writes the instructions for a scheduled graph."""

from collections.abc import Sequence

from fastinfer.expr.lowering import copies
from fastinfer.expr.lowering.fusion import GRAM, Fusion
from fastinfer.expr.lowering.instructions import scratch_size, sizes_of
from fastinfer.expr.lowering.memory import Memory, Operation, Place, Slot
from fastinfer.expr.lowering.schedule import Loop, Schedule
from fastinfer.expr.node import Expr
from fastinfer.expr.ops.factorizations import DETERMINANT, SOLVE
from fastinfer.expr.ops.gathers import SEGMENT_SUM
from fastinfer.expr.ops.shapes import BROADCAST, PLACE, SLICE, TRANSPOSE, is_tiling
from fastinfer.expr.recurrence import HISTORY, RECURRENCE, Step

Code = list[Operation]


def emit(
    memory: Memory,
    inputs: dict[Expr, Place],
    outputs: Sequence[Expr],
    destinations: Sequence[Place],
    *,
    in_blocks: bool,
) -> Code:
    """The code that puts `outputs` at `destinations`; with `in_blocks`, long rows go in loops."""
    fusion = Fusion(outputs, in_blocks=in_blocks)
    schedule = Schedule(fusion.outputs, fusion.resident | set(inputs), in_blocks=in_blocks)
    return _Emitter(memory, schedule, inputs).code(fusion.outputs, destinations)


class _Emitter:
    def __init__(self, memory: Memory, schedule: Schedule, inputs: dict[Expr, Place]):
        self.memory, self.schedule = memory, schedule
        self.places = dict(inputs)  # Where a whole value is.
        self.blocks: dict[Expr, Place] = {}  # Where the current rows are, inside a loop.
        self.homes: dict[Expr, Place] = {}  # Where a value should be made, to save a copy.
        self.histories: dict[Expr, list[Place]] = {}

    def code(self, outputs: Sequence[Expr], destinations: Sequence[Place]) -> Code:
        for output, destination in zip(outputs, destinations, strict=True):
            self.homes.setdefault(self.schedule.source(output), destination)
        for node in reversed(self.schedule.nodes):
            if node.op is PLACE and node not in self.schedule.roles:
                self._house_parts(node)
        code: Code = []
        for step in self.schedule.steps:
            code += self._loop(step) if isinstance(step, Loop) else self._whole(step)
        for output, destination in zip(outputs, destinations, strict=True):
            if self._place(output) != destination:
                code += copies.copy_flat(destination, self._place(output), output.size)
        return code

    def _house_parts(self, node: Expr) -> None:
        """Have the parts of a concatenation made where it wants them."""
        if is_tiling(*node.params):
            for window, part in zip(node.params[1], node.args, strict=True):
                offset, strides = copies.window_layout(node.shape, window)
                if copies.is_contiguous(part.shape, strides):
                    home = self._home(node).shifted(offset)
                    self.homes.setdefault(self.schedule.source(part), home)

    def _home(self, node: Expr) -> Place:
        if node not in self.homes:
            self.homes[node] = Place(Slot(node.size))
        return self.homes[node]

    def _place(self, node: Expr) -> Place:
        source = self.schedule.source(node)
        return self.places[source] if source in self.places else self.memory.of_data(source)

    def _zeros(self, place: Place, size: int) -> Code:
        return copies.copy_flat(place, self.memory.number(0.0), size, repeat=True)

    def _whole(self, node: Expr) -> Code:
        if node.op is RECURRENCE:
            return self._recurrence(node)
        if node.op is HISTORY:
            self.places[node] = self.histories[node.args[0]][node.params[0]]
            return []
        args = [self._place(arg) for arg in node.args]
        if node.op is SLICE:
            offset, strides = copies.source_layout(node)
            if copies.is_contiguous(node.shape, strides):
                self.places[node] = args[0].shifted(offset)
                return []
        out = self.places[node] = self._home(node)
        if not node.size:
            return []
        before = self._zeros(out, node.size) if node.op is SEGMENT_SUM else []
        return before + self._operations(node, out, args, 1) + _finish(node, out)

    def _loop(self, loop: Loop) -> Code:
        before: Code = []
        body: Code = []
        after: Code = []
        self.blocks = {}
        for node in loop.nodes:
            role = self.schedule.roles[node]
            args = [
                self._rows(arg, loop.length) if position in role.by_rows else self._place(arg)
                for position, arg in enumerate(node.args)
            ]
            width = node.size // loop.length
            if role.reduces:
                out = self.places[node] = self._home(node)
                before += self._zeros(out, node.size)
                after += _finish(node, out)
            elif node in self.schedule.stored:
                self.places[node] = self._home(node)
                out = self.blocks[node] = self.places[node].moving(width)
            else:
                out = self.blocks[node] = Place(Slot(loop.block * width))
                if node.op is BROADCAST and not role.by_rows:  # Every block would be the same.
                    strides = copies.strides_of(node.shape), copies.source_layout(node)[1]
                    before += copies.copy(out, args[0], (loop.block, *node.shape[1:]), strides)
                    continue
            body += self._operations(node, out, args, loop.length)
        return [*before, Operation("loop", (), (loop.length, loop.block, len(body))), *body, *after]

    def _rows(self, node: Expr, length: int) -> Place:
        source = self.schedule.source(node)
        return self.blocks.get(source) or self._place(source).moving(node.size // length)

    def _operations(self, node: Expr, out: Place, args: list[Place], length: int) -> Code:
        op = node.op
        if op is PLACE:
            return self._placed(node, out, args, by_rows=length > 1)
        if op is BROADCAST or op is TRANSPOSE or op is SLICE:
            offset, strides = copies.source_layout(node)
            both = copies.strides_of(node.shape), strides
            return copies.copy(out, args[0].shifted(offset), node.shape, both, by_rows=length > 1)
        if op is SOLVE or op is DETERMINANT:
            args = [*args, Place(Slot(scratch_size(node)))]
        return [
            Operation("contract" if op is GRAM else op.name, (out, *args), sizes_of(node, length))
        ]

    def _placed(self, node: Expr, out: Place, parts: list[Place], *, by_rows: bool) -> Code:
        add = not is_tiling(*node.params)
        code = self._zeros(out, node.size // len(node) if by_rows else node.size) if add else []
        for window, arg, part in zip(node.params[1], node.args, parts, strict=True):
            offset, strides = copies.window_layout(node.shape, window)
            if part != out.shifted(offset):
                both = strides, copies.strides_of(arg.shape)
                code += copies.copy(
                    out.shifted(offset), part, arg.shape, both, add=add, by_rows=by_rows
                )
        return code

    def _recurrence(self, node: Expr) -> Code:
        step: Step = node.params[0]
        _, length, backwards = node.params
        code: Code = []
        places = []
        for arg in node.args:
            places.append(self._place(arg))
            if places[-1].advance:  # It moves with an outer loop, whose position is hidden inside.
                places[-1] = Place(Slot(arg.size))
                code += copies.copy_flat(places[-1], self._place(arg), arg.size)
        starts, sequences, fixed = step.split(places)

        def in_time(place: Place, x: Expr, last: int) -> Place:
            return (
                place.shifted(last * x.size).moving(-x.size) if backwards else place.moving(x.size)
            )

        self.histories[node] = [Place(Slot((length + 1) * x.size)) for x in step.carries]
        carries = [
            in_time(h, x, length) for h, x in zip(self.histories[node], step.carries, strict=True)
        ]
        for x, carry, start in zip(step.carries, carries, starts, strict=True):
            code += copies.copy_flat(carry.moving(0), start, x.size)
        rows = [
            in_time(place, x, length - 1) for place, x in zip(sequences, step.rows, strict=True)
        ]
        inputs = dict(zip(step.inputs, carries + rows + fixed, strict=True))
        updated = [carry.shifted(carry.advance) for carry in carries]
        body = emit(self.memory, inputs, step.updates, updated, in_blocks=False)
        return [*code, Operation("loop", (), (length, 1, len(body))), *body] if length else code


def _finish(node: Expr, out: Place) -> Code:
    """A symmetric product is computed below its diagonal only."""
    return [Operation("mirror", (out,), (len(node),))] if node.op is GRAM else []
