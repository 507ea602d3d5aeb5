"""Turns the user's ``rng=`` into the random streams that kernels draw from.

A key names a numbered sequence of independent streams. Giving each chain or fixed-size chunk the
stream of its own number keeps results the same for any number of threads.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import streams
from fastinfer.errors import InputError, InputTypeError

Seed: TypeAlias = Any  # Whatever numpy.random.default_rng takes.
Words: TypeAlias = NDArray[np.uint64]

STREAM_WORDS = streams.STREAM_WORDS


def as_generator(rng: Seed) -> "np.random.Generator":
    """Return ``numpy.random.default_rng(rng)``, with an error that names the argument."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        kind = InputTypeError if isinstance(error, TypeError) else InputError
        raise kind(
            f"rng must be None, a non-negative integer or a numpy Generator, not {rng!r}."
        ) from None


def stream_key(rng: Seed) -> Words:
    """Draw the three words of a key; a Generator moves on, so that its next key differs."""
    generator = as_generator(rng)
    if isinstance(generator.bit_generator, np.random.PCG64):
        return generator.bit_generator.random_raw(3)  # The same words, in a tenth of the time.
    return generator.integers(2**64, size=3, dtype=np.uint64)


def keyed_streams(key: Words, count: int, first: int = 0) -> Words:
    """Return the states of a key's streams from number `first` on, one per row."""
    states = np.empty((count, STREAM_WORDS), np.uint64)
    streams.seed(key, first, states)
    return states


def new_streams(rng: Seed, count: int) -> Words:
    """Return the states of `count` independent streams, one per row.

    Examples
    --------
    >>> bool((new_streams(0, 4)[:2] == new_streams(0, 2)).all())
    True
    """
    return keyed_streams(stream_key(rng), count)
