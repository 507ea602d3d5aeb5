cdef extern from "core/functions.h" nogil:
    ctypedef int (*fi_point_call)(const double *, double *, double *, void *) noexcept nogil
    ctypedef int (*fi_batch_call)(const double *, size_t, double *, void *) noexcept nogil

    ctypedef struct fi_point_function:
        fi_point_call call
        void *state
        size_t dim

    ctypedef struct fi_batch_function:
        fi_batch_call call
        void *state
        size_t dim
        size_t width


cdef class NativeFunction:
    cdef object owner  # Whatever keeps the state alive.
    cdef object failure

    cpdef check(self, int status)


cdef class PointFunction(NativeFunction):
    cdef fi_point_function c


cdef class BatchFunction(NativeFunction):
    cdef fi_batch_function c
