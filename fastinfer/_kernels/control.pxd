from libc.stdint cimport int64_t


cdef extern from "core/control.h" nogil:
    ctypedef struct fi_control:
        pass

    bint fi_stopped(const fi_control *control)
    void fi_stop(fi_control *control)
    int64_t fi_advance(fi_control *control, int64_t steps)


cdef class Control:
    cdef fi_control c
