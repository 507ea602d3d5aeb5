"""The sparse L D L' factorisation: its pattern, solves, and selected entries of the inverse.

`starts` and `rows` must be a pattern that `fill` made.
"""

from libc.stddef cimport ptrdiff_t

import numpy as np

include "dispatch.pxi"


cdef extern from "sparse/sparse.h" nogil:
    ctypedef struct fi_pattern:
        const ptrdiff_t *starts
        const ptrdiff_t *rows
        ptrdiff_t size
        ptrdiff_t head

    bint c_fill "FI_CHOSEN(fi_sparse_fill)"(
        const ptrdiff_t *, const ptrdiff_t *, ptrdiff_t, ptrdiff_t, ptrdiff_t *, ptrdiff_t *,
        ptrdiff_t *,
    )
    double c_factor "FI_CHOSEN(fi_sparse_factor)"(const fi_pattern *, double *)
    void c_solve "FI_CHOSEN(fi_sparse_solve)"(
        const fi_pattern *, const double *, double *, ptrdiff_t, bint
    )
    void c_invert "FI_CHOSEN(fi_sparse_invert)"(const fi_pattern *, const double *, double *)
    void c_metric "FI_CHOSEN(fi_sparse_metric)"(
        const fi_pattern *, const double *, const double *, double *, ptrdiff_t, double *, double *
    )


cdef fi_pattern as_pattern(
    const ptrdiff_t[::1] starts, const ptrdiff_t[::1] rows, ptrdiff_t head, ptrdiff_t entries
) except *:
    cdef ptrdiff_t size = starts.shape[0] - 1
    if not (0 <= head <= size and starts[size] == rows.shape[0] == entries):
        raise ValueError("the pattern and the values do not match")
    return fi_pattern(&starts[0], &rows[0], size, head)


def fill(const ptrdiff_t[::1] row_starts, const ptrdiff_t[::1] columns, ptrdiff_t limit):
    cdef ptrdiff_t size = row_starts.shape[0] - 1, row, k
    if size < 0 or row_starts[0] != 0 or row_starts[size] != columns.shape[0]:
        raise ValueError("row_starts must run from 0 to the number of entries")
    for row in range(size):
        if not row_starts[row] <= row_starts[row + 1] <= columns.shape[0]:
            raise ValueError("row_starts must not fall")
        for k in range(row_starts[row], row_starts[row + 1]):
            if not 0 <= columns[k] < row:
                raise ValueError("every entry must lie below the diagonal")
    starts = np.zeros(size + 1, np.intp)
    cdef ptrdiff_t[::1] ends = starts[1:], work = np.empty(2 * size, np.intp)
    cdef bint fits
    with nogil:
        fits = c_fill(&row_starts[0], &columns[0], size, limit, &ends[0], NULL, &work[0])
    if not fits:
        return None
    np.cumsum(starts, out=starts)
    rows = np.empty(starts[size], np.intp)
    cdef ptrdiff_t[::1] out = rows
    ends = starts.copy()
    with nogil:
        c_fill(&row_starts[0], &columns[0], size, limit, &ends[0], &out[0], &work[0])
    return starts, rows


def factor(
    const ptrdiff_t[::1] starts, const ptrdiff_t[::1] rows, ptrdiff_t head, double[::1] values
):
    cdef fi_pattern pattern = as_pattern(starts, rows, head, values.shape[0])
    cdef double log_determinant
    with nogil:
        log_determinant = c_factor(&pattern, &values[0])
    return log_determinant


def solve(
    const ptrdiff_t[::1] starts,
    const ptrdiff_t[::1] rows,
    const double[::1] values,
    double[:, ::1] sides,
    bint half,
):
    cdef fi_pattern pattern = as_pattern(starts, rows, 0, values.shape[0])
    if sides.shape[0] != pattern.size:
        raise ValueError("sides must have a row for each column of the pattern")
    with nogil:
        c_solve(&pattern, &values[0], &sides[0, 0], sides.shape[1], half)


def invert(
    const ptrdiff_t[::1] starts,
    const ptrdiff_t[::1] rows,
    ptrdiff_t head,
    const double[::1] values,
    double[::1] inverse,
):
    cdef fi_pattern pattern = as_pattern(starts, rows, head, values.shape[0])
    if inverse.shape[0] != values.shape[0]:
        raise ValueError("inverse must be as long as values")
    with nogil:
        c_invert(&pattern, &values[0], &inverse[0])


def metric(
    const ptrdiff_t[::1] starts,
    const ptrdiff_t[::1] rows,
    ptrdiff_t head,
    const double[::1] values,
    const double[::1] inverse,
    double[:, ::1] changes,
):
    cdef fi_pattern pattern = as_pattern(starts, rows, head, values.shape[0])
    cdef ptrdiff_t width = changes.shape[1]
    if not inverse.shape[0] == changes.shape[0] == values.shape[0]:
        raise ValueError("inverse and changes must be as long as values")
    total = np.zeros((width, width))
    cdef double[:, ::1] out = total
    cdef double[::1] work = np.empty(pattern.size * width + 1)
    with nogil:
        c_metric(&pattern, &values[0], &inverse[0], &changes[0, 0], width, &out[0, 0], &work[0])
    return total
