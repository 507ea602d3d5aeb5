"""Each row's code and each code's first row, or None for a column with too many distinct cells."""

include "dispatch.pxi"

from libc.stdint cimport int64_t, uint8_t, uint64_t

import numpy as np


cdef extern from "labels/labels.h" nogil:
    enum:
        FI_MOST_LABELS

    int fi_number_words "FI_CHOSEN(fi_number_words)"(
        const uint64_t *, size_t, uint8_t *, int64_t *
    )
    int fi_number_texts "FI_CHOSEN(fi_number_texts)"(
        const uint8_t *, size_t, const int64_t *, size_t, uint8_t *, int64_t *
    )


def number_words(const uint64_t[::1] words not None):
    cdef int count
    codes, first_rows = np.empty(words.shape[0], np.uint8), np.empty(FI_MOST_LABELS, np.int64)
    cdef uint8_t[::1] code = codes
    cdef int64_t[::1] first = first_rows
    with nogil:
        count = fi_number_words(&words[0], words.shape[0], &code[0], &first[0])
    return None if count < 0 else (codes, first_rows[:count])


def number_texts(const uint8_t[::1] text not None, const int64_t[::1] offsets not None):
    cdef Py_ssize_t rows = offsets.shape[0] - 1
    cdef int count
    codes, first_rows = np.empty(rows, np.uint8), np.empty(FI_MOST_LABELS, np.int64)
    cdef uint8_t[::1] code = codes
    cdef int64_t[::1] first = first_rows
    with nogil:
        count = fi_number_texts(&text[0], text.shape[0], &offsets[0], rows, &code[0], &first[0])
    return None if count < 0 else (codes, first_rows[:count])
