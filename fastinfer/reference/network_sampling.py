"""Twin of sampling from a Bayesian network, replaying the same streams."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.reference import network_arrays, streams

Codes = NDArray[np.int16]

CHUNK_ROWS = 2048


def fill_aliases(layout: Any, aliases: Any) -> None:
    """Fill each row's slots with an alias in the top bits and a threshold in the rest."""
    for variable, table in enumerate(network_arrays.tables(layout, layout.tables)):
        bits = int(aliases.bits[variable])
        rows = np.pad(table.reshape(-1, table.shape[-1]), [(0, 0), (0, 2**bits - table.shape[-1])])
        running = rows.cumsum(axis=1)
        reached = np.floor(running / running[:, -1:] * 2**32 + 0.5).astype(np.int64)
        slots = [_pair(shares, 2 ** (32 - bits)) for shares in np.diff(reached, prepend=0).tolist()]
        start, stop = aliases.slot_start[variable : variable + 2]
        aliases.slots[start:stop] = np.ravel(slots)


def _pair(shares: list[int], full: int) -> list[int]:
    slots = [slot * full for slot in range(len(shares))]
    poor = [slot for slot, share in enumerate(shares) if share < full]
    rich = [slot for slot, share in enumerate(shares) if share >= full]
    while poor:
        taker, giver = poor.pop(), rich[-1]
        slots[taker] = giver * full + shares[taker]
        shares[giver] -= full - shares[taker]
        if shares[giver] < full:
            poor.append(rich.pop())
    return slots


def draw_rows(
    layout: Any,
    aliases: Any,
    evidence: Codes,
    key: streams.Words,
    first_chunk: int,
    codes: NDArray[Any],
    log_weights: Array | None,
    control: Any,
) -> None:
    """Draw each unobserved variable given its parents, and weigh rows by the observed ones."""
    tables = network_arrays.tables(layout, layout.tables)
    slots = np.split(aliases.slots.astype(np.int64), aliases.slot_start[1:-1])
    for first in range(0, codes.shape[1], CHUNK_ROWS):
        stream = streams.seeded(key, first_chunk + first // CHUNK_ROWS)
        chunk = codes[:, first : first + CHUNK_ROWS]
        rows, log_weight = chunk.shape[1], np.zeros(chunk.shape[1])
        for v, family in enumerate(network_arrays.families(layout)):
            if evidence[v] >= 0:
                chunk[v] = evidence[v]
                with np.errstate(divide="ignore"):
                    log_weight += np.log(tables[v][tuple(chunk[family])])
                continue
            words = streams.lane_words(stream, -(-rows // 16)).ravel().view(np.uint32)[:rows]
            full = 2 ** (32 - int(aliases.bits[v]))
            column, fraction = np.divmod(words.astype(np.int64), full)
            slot = slots[v].reshape(*tables[v].shape[:-1], -1)[(*chunk[family[:-1]], column)]
            chunk[v] = np.where(fraction < slot % full, column, slot // full)
        if log_weights is not None:
            log_weights[first : first + CHUNK_ROWS] = log_weight
        control.advance(rows)


def gibbs(
    layout: Any,
    blankets: Any,
    evidence: Codes,
    states: Codes,
    sweeps: int,
    stream: streams.Words,
    control: Any,
) -> tuple[Array, float]:
    """The summed conditionals of some sweeps, and the least log entry at the last states."""
    chain = _Chain(layout, blankets, evidence, states, stream)
    sums = np.zeros(layout.state_start[-1])
    for _ in range(sweeps):
        chain.redraw_descendants(everything=True)
        chain.redraw_descendants(everything=False)
        sums += np.concatenate([chain.update(variable) for variable in range(len(states))])
        if control.stopped:
            break
        control.advance(1)
    return sums, min(map(chain.log_entry, range(len(states))))


class _Chain:
    def __init__(
        self, layout: Any, blankets: Any, evidence: Codes, states: Codes, stream: streams.Words
    ) -> None:
        self.families = network_arrays.families(layout)
        self.tables = network_arrays.tables(layout, layout.tables)
        self.log_tables = network_arrays.tables(layout, blankets.log_tables)
        self.children = np.split(blankets.children, blankets.child_start[1:-1])
        self.informed, self.observed = blankets.informed > 0, evidence >= 0
        self.states, self.stream = states, stream

    def log_entry(self, owner: int) -> float:
        return float(self.log_tables[owner][tuple(self.states[self.families[owner]])])

    def along(self, tables: list[Array], owner: int, variable: int) -> Array:
        index = (slice(None) if v == variable else self.states[v] for v in self.families[owner])
        return tables[owner][tuple(index)]

    def draw(self, variable: int, chances: Array) -> None:
        passed = (chances.cumsum() <= streams.next_uniform(self.stream)).sum()
        self.states[variable] = min(passed, np.flatnonzero(chances)[-1])

    def redraw_descendants(self, everything: bool) -> None:
        saved, observed = self.states.copy(), np.flatnonzero(self.observed).tolist()
        before = sum(map(self.log_entry, observed))
        redrawn = np.full(len(saved), everything)
        redrawn[streams.next_below(self.stream, len(saved))] = True
        for variable in np.flatnonzero(self.informed & ~self.observed).tolist():
            if redrawn[variable]:
                self.draw(variable, self.along(self.tables, variable, variable))
                redrawn[self.children[variable]] = True
        if np.log(streams.next_uniform(self.stream)) >= sum(map(self.log_entry, observed)) - before:
            self.states[:] = saved

    def update(self, variable: int) -> Array:
        chances = self.along(self.tables, variable, variable)
        if self.observed[variable]:
            return np.asarray(np.arange(len(chances)) == self.states[variable], np.float64)
        if self.informed[variable]:
            owners = [variable, *self.children[variable]]
            logs = np.sum([self.along(self.log_tables, owner, variable) for owner in owners], 0)
            chances = np.exp(logs - np.logaddexp.reduce(logs))
        self.draw(variable, chances)
        return chances
