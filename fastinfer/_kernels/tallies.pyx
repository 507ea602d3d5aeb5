"""Counts, scores and tests for learning a Bayesian network. Codes must lie below their sizes."""

include "dispatch.pxi"

from libc.math cimport isnan
from libc.stdint cimport INT32_MAX, int8_t, int16_t, int32_t, uint8_t

from fastinfer._kernels.network cimport check_length, floats, integers

import numpy as np


cdef extern from "tallies/tallies.h" nogil:
    enum:
        FI_MAX_COLUMNS
        FI_INDICATOR_PADDING

    ctypedef struct fi_column:
        const void *codes
        int32_t size
        bint wide

    ctypedef struct fi_dataset:
        size_t rows
        int32_t count
        const int16_t *codes
        const int32_t *sizes
        const int32_t *slot_start
        int32_t width
        int32_t slots
        const uint8_t *indicators
        const int32_t *totals
        const double *n_log_n

    ctypedef struct fi_move:
        double gain
        int32_t child
        int32_t parent
        bint reverses

    void fi_fill_indicators "FI_CHOSEN(fi_fill_indicators)"(
        const int16_t *, int32_t, size_t, const int32_t *, size_t, uint8_t *
    )
    int fi_count_table "FI_CHOSEN(fi_count_table)"(
        const fi_column *, int, size_t, const double *, double *
    )
    int fi_toggle_scores "FI_CHOSEN(fi_toggle_scores)"(
        const fi_dataset *, const int32_t *, int, double, double *
    )
    int fi_independence_tests "FI_CHOSEN(fi_independence_tests)"(
        const fi_dataset *, const int32_t *, int, double *, double *
    )
    fi_move fi_best_move "FI_CHOSEN(fi_best_move)"(
        int32_t, const uint8_t *, const double *, const uint8_t *, double
    )

INDICATOR_PADDING = FI_INDICATOR_PADDING


cdef int check_table(Py_ssize_t columns, double cells, Py_ssize_t rows) except -1:
    if not 0 < columns <= FI_MAX_COLUMNS or cells > 1 << 30 or rows >= INT32_MAX:
        raise ValueError("the table or the data is too large to count")
    return 0


cdef fi_column column_of(codes, int32_t size, Py_ssize_t rows) except *:
    cdef const int8_t[::1] narrow
    cdef const int16_t[::1] wide
    check_length(len(codes), rows)
    if codes.itemsize == 2:
        wide = codes
        return fi_column(&wide[0], size, True)
    narrow = codes
    return fi_column(&narrow[0], size, False)


def count_table(columns, shape, weights):
    cdef fi_column described[FI_MAX_COLUMNS]
    cdef int index, status, count = len(columns)
    cdef Py_ssize_t rows = len(columns[0])
    check_length(len(shape), count)
    result = np.zeros(shape)
    check_table(count, result.size, rows)
    for index in range(count):
        described[index] = column_of(columns[index], shape[index], rows)
    cdef const double *weight = NULL if weights is None else floats(weights, rows)
    cdef double *table = floats(result.reshape(-1), result.size)
    with nogil:
        status = fi_count_table(described, count, rows, weight, table)
    if status:
        raise MemoryError
    return result


def fill_indicators(
    const int16_t[:, ::1] codes not None, slot_start, uint8_t[:, ::1] indicators not None
):
    cdef Py_ssize_t count = codes.shape[0], rows = codes.shape[1], width = indicators.shape[1]
    cdef const int32_t *starts = integers(slot_start, count)
    check_length(indicators.shape[0], rows)
    with nogil:
        fi_fill_indicators(&codes[0, 0], count, rows, starts, width, &indicators[0, 0])


cdef fi_dataset dataset_of(data, family, int32_t *members) except *:
    cdef const int16_t[:, ::1] codes = data.codes
    cdef const uint8_t[:, ::1] indicators = data.indicators
    cdef fi_dataset result
    cdef double cells = 1
    cdef int index
    result.count, result.rows = codes.shape[0], codes.shape[1]
    result.width, result.slots = indicators.shape[1], len(data.totals)
    check_length(indicators.shape[0], result.rows)
    check_length(result.width % FI_INDICATOR_PADDING, 0)
    result.codes = &codes[0, 0]
    result.indicators = &indicators[0, 0]
    result.sizes = integers(data.sizes, result.count)
    result.slot_start = integers(data.slot_start, result.count)
    result.totals = integers(data.totals, result.slots)
    result.n_log_n = floats(data.n_log_n, result.rows + 1)
    for index in range(min(len(family), FI_MAX_COLUMNS)):
        members[index] = family[index]
        if not 0 <= members[index] < result.count:
            raise ValueError("a member of the family is not in the data")
        cells *= result.sizes[members[index]]
    check_table(len(family), cells, result.rows)
    return result


def toggle_scores(data, family, double prior_size):
    cdef int32_t members[FI_MAX_COLUMNS]
    cdef fi_dataset dataset = dataset_of(data, family, members)
    cdef int status, count = len(family)
    result = np.empty(dataset.count)
    cdef double *scores = floats(result, dataset.count)
    with nogil:
        status = fi_toggle_scores(&dataset, members, count, prior_size, scores)
    if status:
        raise MemoryError
    return result


def independence_tests(data, family):
    cdef int32_t members[FI_MAX_COLUMNS]
    cdef fi_dataset dataset = dataset_of(data, family, members)
    cdef int status, count = len(family)
    result = np.empty((2, dataset.count))
    cdef double[:, ::1] rows = result
    with nogil:
        status = fi_independence_tests(&dataset, members, count, &rows[0, 0], &rows[1, 0])
    if status:
        raise MemoryError
    return result


def best_move(
    const uint8_t[:, ::1] edges not None,
    const double[:, ::1] gains not None,
    const uint8_t[:, ::1] barred not None,
    double tolerance,
):
    cdef Py_ssize_t count = edges.shape[0]
    cdef fi_move move
    check_length(edges.shape[1], count)
    check_length(gains.shape[0] * gains.shape[1], count * count)
    check_length(barred.shape[0] * barred.shape[1], count * count)
    with nogil:
        move = fi_best_move(count, &edges[0, 0], &gains[0, 0], &barred[0, 0], tolerance)
    if isnan(move.gain):
        raise MemoryError
    return move.gain, move.child, move.parent, move.reverses
