"""Exact random variates. A parameter has one value, or one for each entry of `out`."""

from libc.stdint cimport int64_t, uint64_t

from fastinfer._kernels.stream_state cimport as_stream, fi_lanes

include "dispatch.pxi"


cdef extern from "variates/variates.h" nogil:
    ctypedef enum fi_real_law:
        FI_UNIFORM, FI_NORMAL, FI_EXPONENTIAL, FI_GAMMA, FI_LOG_GAMMA, FI_BETA

    ctypedef enum fi_count_law:
        FI_POISSON, FI_BINOMIAL

    ctypedef struct fi_parameter:
        const double *values
        bint varies

    void c_reals "FI_CHOSEN(fi_draw_reals)"(
        fi_real_law, fi_lanes *, const fi_parameter *, double *, size_t
    )
    void c_counts "FI_CHOSEN(fi_draw_counts)"(
        fi_count_law, fi_lanes *, const fi_parameter *, int64_t *, size_t
    )
    void c_categories "FI_CHOSEN(fi_draw_categories)"(
        fi_lanes *, const double *, size_t, const int64_t *, int64_t *, size_t
    )

_REAL_LAWS = {
    "uniform": FI_UNIFORM,
    "normal": FI_NORMAL,
    "exponential": FI_EXPONENTIAL,
    "gamma": FI_GAMMA,
    "log_gamma": FI_LOG_GAMMA,
    "beta": FI_BETA,
}
_COUNT_LAWS = {"poisson": FI_POISSON, "binomial": FI_BINOMIAL}


cdef fi_parameter as_parameter(const double[::1] values, Py_ssize_t count) except *:
    if values.shape[0] != 1 and values.shape[0] != count:
        raise ValueError("a parameter needs one value, or one for each variate")
    return fi_parameter(&values[0], values.shape[0] != 1)


def draw_reals(
    str law, uint64_t[::1] state, const double[::1] first, const double[::1] second, double[::1] out
):
    cdef fi_real_law code = _REAL_LAWS[law]
    cdef fi_lanes *lanes = &as_stream(state).lanes
    cdef fi_parameter parameters[2]
    parameters[0] = as_parameter(first, out.shape[0])
    parameters[1] = as_parameter(second, out.shape[0])
    with nogil:
        c_reals(code, lanes, parameters, &out[0], out.shape[0])


def draw_counts(
    str law,
    uint64_t[::1] state,
    const double[::1] first,
    const double[::1] second,
    int64_t[::1] out,
):
    cdef fi_count_law code = _COUNT_LAWS[law]
    cdef fi_lanes *lanes = &as_stream(state).lanes
    cdef fi_parameter parameters[2]
    parameters[0] = as_parameter(first, out.shape[0])
    parameters[1] = as_parameter(second, out.shape[0])
    with nogil:
        c_counts(code, lanes, parameters, &out[0], out.shape[0])


def draw_categories(
    uint64_t[::1] state, const double[:, ::1] cumulative, const int64_t[::1] rows, int64_t[::1] out
):
    cdef fi_lanes *lanes = &as_stream(state).lanes
    cdef const int64_t *each = NULL
    cdef Py_ssize_t at
    if cumulative.shape[1] == 0 or rows.shape[0] not in (1, out.shape[0]):
        raise ValueError("there must be a category, and one row or one for each variate")
    for at in range(rows.shape[0]):
        if not 0 <= rows[at] < cumulative.shape[0]:
            raise IndexError("a row is outside the table")
    cdef const double *table = &cumulative[rows[0] if rows.shape[0] == 1 else 0, 0]
    if rows.shape[0] != 1:
        each = &rows[0]
    with nogil:
        c_categories(lanes, table, cumulative.shape[1], each, &out[0], out.shape[0])
