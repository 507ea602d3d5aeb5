"""Replays csrc/simd/random.h on the same state arrays, with numpy's own SFC64 as each lane."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array

Words: TypeAlias = NDArray[np.uint64]

STREAM_WORDS = 56
LANES = 8
_COUNTER, _WORDS_LEFT, _NORMALS_LEFT = 24, 25, 26
_WORDS, _NORMALS = slice(32, 40), slice(40, 56)


def seed(key: Words, first: int, states: Words) -> None:
    """Make the rows of `states` the key's streams from number `first` on."""
    for index, state in enumerate(states, first):
        positions = np.arange(1, LANES + 1, dtype=np.uint64) + np.uint64(index * LANES % 2**64)
        z = key[:, None] + positions * 0x9E3779B97F4A7C15
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
        z = (z ^ z >> 27) * 0x94D049BB133111EB
        state[:] = 0
        state[:_COUNTER] = (z ^ z >> 31).ravel()
        state[_COUNTER] = 1
        lane_words(state, 12)


def seeded(key: Words, index: int) -> Words:
    """Return the state that fi_stream_seed makes."""
    states = np.empty((1, STREAM_WORDS), np.uint64)
    seed(key, index, states)
    return states.ravel()


def lane_words(state: Words, steps: int) -> Words:
    """Return the (steps, 8) words of that many calls of fi_lanes_next, which skips the buffers."""
    words = np.empty((steps, LANES), np.uint64)
    if steps:
        generator = np.random.SFC64(0)
        record: Any = generator.state
        for lane in range(LANES):
            record["state"]["state"] = np.append(state[lane:_COUNTER:LANES], state[_COUNTER])
            generator.state = record
            words[:, lane] = generator.random_raw(steps)
            state[lane:_COUNTER:LANES] = generator.state["state"]["state"][:3]
        state[_COUNTER] += np.uint64(steps)
    return words


def to_uniform(words: Words) -> Array:
    """Return the midpoints of the cells of (0, 1) that the words' 52 high bits choose."""
    return ((words >> 12).astype(np.float64) + 0.5) / 2.0**52


def lane_normals(state: Words, blocks: int) -> Array:
    """Return the (blocks, 16) normals of fi_lanes_normal."""
    radial, angular = lane_words(state, 2 * blocks).reshape(blocks, 2, LANES).transpose(1, 0, 2)
    radius = np.sqrt(-2 * np.log(to_uniform(radial)))
    angle = np.pi / 2 * (to_uniform(angular) - 0.5)
    across, up = radius * np.cos(angle) * np.where(angular & 1, -1, 1), radius * np.sin(angle)
    return np.hstack([np.where(angular & 2, up, across), np.where(angular & 2, across, up)])


def _fill_buffered(
    state: Words, out: NDArray[Any], left: int, place: slice, make: Callable[[Words, int], Any]
) -> None:
    buffer = state[place].view(out.dtype)
    waiting = buffer[len(buffer) - int(state[left]) :]
    blocks = -(-max(len(out) - len(waiting), 0) // len(buffer))
    values = np.append(waiting, make(state, blocks)) if blocks else waiting
    out[:] = values[: len(out)]
    state[left] = len(values) - len(out)
    if blocks and state[left]:
        buffer[:] = values[-len(buffer) :]


def fill_bits(state: Words, out: Words) -> None:
    """Draw 64-bit words."""
    _fill_buffered(state, out, _WORDS_LEFT, _WORDS, lane_words)


def fill_uniform(state: Words, out: Array) -> None:
    """Draw uniforms on the open interval (0, 1)."""
    words = np.empty(len(out), np.uint64)
    fill_bits(state, words)
    out[:] = to_uniform(words)


def fill_normal(state: Words, out: Array) -> None:
    """Draw standard normals."""
    _fill_buffered(state, out, _NORMALS_LEFT, _NORMALS, lane_normals)


def next_bits(state: Words) -> int:
    """Draw one word."""
    fill_bits(state, out := np.empty(1, np.uint64))
    return int(out[0])


def next_uniform(state: Words) -> float:
    """Draw one uniform."""
    fill_uniform(state, out := np.empty(1))
    return float(out[0])


def next_normal(state: Words) -> float:
    """Draw one normal."""
    fill_normal(state, out := np.empty(1))
    return float(out[0])


def next_below(state: Words, bound: int) -> int:
    """Draw an integer in [0, bound)."""
    while True:
        value, remainder = divmod(next_bits(state) * int(bound), 2**64)
        if remainder >= 2**64 % int(bound):
            return value
