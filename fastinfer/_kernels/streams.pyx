"""Seeds random streams and draws words, uniforms and normals from them."""

from libc.stdint cimport uint64_t

from fastinfer._kernels.stream_state cimport FI_STREAM_WORDS, as_key, as_stream, fi_stream

include "dispatch.pxi"


cdef extern from "streams/streams.h" nogil:
    void c_seed "FI_CHOSEN(fi_streams_seed)"(const uint64_t *, uint64_t, fi_stream *)
    void c_bits "FI_CHOSEN(fi_streams_bits)"(fi_stream *, uint64_t *, size_t)
    void c_uniform "FI_CHOSEN(fi_streams_uniform)"(fi_stream *, double *, size_t)
    void c_normal "FI_CHOSEN(fi_streams_normal)"(fi_stream *, double *, size_t)
    uint64_t c_below "FI_CHOSEN(fi_streams_below)"(fi_stream *, uint64_t)

STREAM_WORDS = FI_STREAM_WORDS


def seed(const uint64_t[::1] key, uint64_t first, uint64_t[:, ::1] states):
    cdef const uint64_t *words = as_key(key)
    cdef Py_ssize_t row
    if states.shape[1] != FI_STREAM_WORDS:
        raise ValueError("states must have a row of STREAM_WORDS per stream")
    with nogil:
        for row in range(states.shape[0]):
            c_seed(words, first + row, <fi_stream *>&states[row, 0])


def fill_bits(uint64_t[::1] state, uint64_t[::1] out):
    cdef fi_stream *stream = as_stream(state)
    with nogil:
        c_bits(stream, &out[0], out.shape[0])


def fill_uniform(uint64_t[::1] state, double[::1] out):
    cdef fi_stream *stream = as_stream(state)
    with nogil:
        c_uniform(stream, &out[0], out.shape[0])


def fill_normal(uint64_t[::1] state, double[::1] out):
    cdef fi_stream *stream = as_stream(state)
    with nogil:
        c_normal(stream, &out[0], out.shape[0])


def next_below(uint64_t[::1] state, uint64_t bound):
    if bound == 0:
        raise ValueError("bound must be positive")
    return c_below(as_stream(state), bound)
