"""Twin of the numbering of a column's distinct cells, by sorting."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbering = tuple[NDArray[np.uint8], NDArray[np.int64]] | None

_MOST_LABELS = 255


def number_words(words: NDArray[np.uint64]) -> Numbering:
    """Each row's code and each code's first row, in order of appearance; None for too many."""
    return _numbered(words)


def number_texts(text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> Numbering:
    """The same for the texts between consecutive offsets."""
    return _numbered(np.array([text[a:b].tobytes() for a, b in pairwise(offsets)], object))


def _numbered(cells: NDArray[Any]) -> Numbering:
    _, first_rows, ranks = np.unique(cells, return_index=True, return_inverse=True)
    if len(first_rows) > _MOST_LABELS:
        return None
    return first_rows.argsort().argsort()[ranks].astype(np.uint8), np.sort(first_rows)
