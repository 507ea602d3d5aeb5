"""Draws from a Bayesian network."""

include "dispatch.pxi"

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.network cimport (
    check_length, codes_of, fi_network, floats, integers, network_of
)
from fastinfer._kernels.stream_state cimport as_key, as_stream, fi_stream

import numpy as np


cdef extern from "network_sampling/network_sampling.h" nogil:
    enum:
        FI_CHUNK_ROWS

    ctypedef struct fi_aliases:
        const int32_t *bits
        const int64_t *slot_start
        uint32_t *slots

    ctypedef struct fi_draws:
        const int16_t *evidence
        const uint64_t *key
        uint64_t first_chunk
        size_t rows
        char *codes
        ptrdiff_t variable_stride
        bint wide
        double *log_weights

    ctypedef struct fi_gibbs_model:
        const double *log_tables
        const int32_t *child_start
        const int32_t *children
        const int32_t *child_strides
        const int32_t *informed
        const int16_t *evidence

    int fi_fill_aliases "FI_CHOSEN(fi_fill_aliases)"(const fi_network *, fi_aliases)
    void fi_draw_rows "FI_CHOSEN(fi_draw_rows)"(
        const fi_network *, fi_aliases, const fi_draws *, fi_control *
    )
    int fi_gibbs "FI_CHOSEN(fi_gibbs)"(
        const fi_network *, const fi_gibbs_model *, int16_t *, size_t, fi_stream *, double *,
        double *, fi_control *
    )

CHUNK_ROWS = FI_CHUNK_ROWS


cdef fi_aliases aliases_of(aliases, int32_t count) except *:
    cdef const int64_t[::1] slot_start = aliases.slot_start
    cdef uint32_t[::1] slots = aliases.slots
    check_length(slot_start.shape[0], count + 1)
    check_length(slots.shape[0], slot_start[count])
    return fi_aliases(integers(aliases.bits, count), &slot_start[0], &slots[0])


def fill_aliases(layout, aliases):
    cdef fi_network network = network_of(layout)
    cdef fi_aliases tables = aliases_of(aliases, network.count)
    cdef int status
    with nogil:
        status = fi_fill_aliases(&network, tables)
    if status:
        raise MemoryError


def draw_rows(
    layout, aliases, evidence, key, uint64_t first_chunk, codes, log_weights,
    Control control not None,
):
    cdef fi_network network = network_of(layout)
    cdef fi_aliases tables = aliases_of(aliases, network.count)
    cdef int8_t[:, :] narrow
    cdef int16_t[:, :] wide
    cdef fi_draws draws
    if codes.size == 0:
        return
    check_length(codes.shape[0], network.count)
    if codes.shape[1] > 1 and codes.strides[1] != codes.itemsize:
        raise ValueError("each variable's codes must be contiguous")
    draws.wide = codes.itemsize == 2
    if draws.wide:
        wide = codes
        draws.codes = <char *>&wide[0, 0]
    else:
        narrow = codes
        draws.codes = <char *>&narrow[0, 0]
    draws.evidence = codes_of(evidence, network.count)
    draws.key = as_key(key)
    draws.first_chunk = first_chunk
    draws.rows = codes.shape[1]
    draws.variable_stride = codes.strides[0]
    draws.log_weights = NULL if log_weights is None else floats(log_weights, draws.rows)
    with nogil:
        fi_draw_rows(&network, tables, &draws, &control.c)


def gibbs(layout, blankets, evidence, states, size_t sweeps, stream, Control control not None):
    cdef fi_network network = network_of(layout)
    cdef int32_t count = network.count
    cdef fi_gibbs_model model
    model.log_tables = floats(blankets.log_tables, network.table_start[count])
    model.child_start = integers(blankets.child_start, count + 1)
    model.children = integers(blankets.children, model.child_start[count])
    model.child_strides = integers(blankets.child_strides, model.child_start[count])
    model.informed = integers(blankets.informed, count)
    model.evidence = codes_of(evidence, count)
    result = np.zeros(network.state_start[count])
    cdef double *sums = floats(result, len(result))
    cdef int16_t *current = codes_of(states, count)
    cdef fi_stream *source = as_stream(stream)
    cdef double least = 0
    cdef int status
    with nogil:
        status = fi_gibbs(&network, &model, current, sweeps, source, sums, &least, &control.c)
    if status:
        raise MemoryError
    return result, least
