"""Draws rows of codes with parents before children."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import network_sampling, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array, require_memory
from fastinfer.bayesnet.layout import Codes, Integers, Layout, running_sum
from fastinfer.seeding import Words

CHUNK_ROWS = network_sampling.CHUNK_ROWS
_CHUNKS_PER_TASK = 16
_SECONDS_PER_CELL = 1e-9


class Aliases(NamedTuple):
    """Alias tables, as csrc/network_sampling/network_sampling.h describes."""

    bits: Integers
    slot_start: NDArray[np.int64]
    slots: NDArray[np.uint32]


def alias_tables(layout: Layout) -> Aliases:
    """The alias tables of every row of every table."""
    bits = np.array([max((size - 1).bit_length(), 1) for size in layout.sizes.tolist()], np.int32)
    slot_start = running_sum(np.diff(layout.table_start) // layout.sizes << bits, np.int64)
    aliases = Aliases(bits, slot_start, np.empty(slot_start[-1], np.uint32))
    network_sampling.fill_aliases(layout, aliases)
    return aliases


class Sampler:
    """A layout with its alias tables."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._aliases = alias_tables(layout)

    def empty_codes(self, rows: int) -> NDArray[Any]:
        """Room for (variables, rows) codes."""
        dtype = np.dtype(np.int8 if self.layout.sizes.max() < 127 else np.int16)
        size = len(self.layout.sizes) * float(rows) * dtype.itemsize
        require_memory(f"A sample of {rows:,} rows", size, "Draw it in parts.")
        return np.empty((len(self.layout.sizes), rows), dtype)

    def draw(
        self, rows: int, key: Words, threads: int | None, progress: bool | None
    ) -> NDArray[Any]:
        """Codes of shape (variables, rows), drawn from the network."""
        codes, span = self.empty_codes(rows), _CHUNKS_PER_TASK * CHUNK_ROWS
        nothing = np.full(len(codes), -1, np.int16)

        def task(index: int, control: Control) -> None:
            part, chunk = codes[:, index * span : (index + 1) * span], index * _CHUNKS_PER_TASK
            network_sampling.draw_rows(
                self.layout, self._aliases, nothing, key, chunk, part, None, control
            )

        bar, seconds = runner.Progress("rows", rows, progress), codes.size * _SECONDS_PER_CELL
        runner.run(task, -(-rows // span), seconds=seconds, threads=threads, progress=bar)
        return codes

    def draw_weighted(
        self, evidence: Codes, rows: int, key: Words, first_chunk: int, control: Control
    ) -> tuple[NDArray[Any], Array]:
        """Codes drawn with the evidence held fixed, and each row's log likelihood of it."""
        codes, log_weights = self.empty_codes(rows), np.zeros(rows)
        network_sampling.draw_rows(
            self.layout, self._aliases, evidence, key, first_chunk, codes, log_weights, control
        )
        return codes, log_weights
