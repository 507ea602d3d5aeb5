# The C view of a random stream and of a key, for every binding that draws.

from libc.stdint cimport uint64_t


cdef extern from "simd/stream.h" nogil:
    enum:
        FI_KEY_WORDS
        FI_NORMAL_BLOCK
        FI_STREAM_LANES
        FI_STREAM_WORDS

    ctypedef struct fi_lanes:
        pass

    ctypedef struct fi_stream:
        fi_lanes lanes
        uint64_t words_left
        uint64_t normals_left


cdef inline fi_stream *as_stream(uint64_t[::1] state) except NULL:
    cdef fi_stream *stream = <fi_stream *>&state[0]
    if (
        state.shape[0] != FI_STREAM_WORDS
        or stream.words_left > FI_STREAM_LANES
        or stream.normals_left > FI_NORMAL_BLOCK
    ):
        raise ValueError("not the state of a random stream")
    return stream


cdef inline const uint64_t *as_key(const uint64_t[::1] key) except NULL:
    if key.shape[0] != FI_KEY_WORDS:
        raise ValueError("not the key of random streams")
    return &key[0]
