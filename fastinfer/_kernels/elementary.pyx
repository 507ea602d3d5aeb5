"""The vector math functions, applied to arrays. `out` may be the input itself."""

include "dispatch.pxi"


cdef extern from "elementary/elementary.h" nogil:
    bint c_apply64 "FI_CHOSEN(fi_apply64)"(const char *, const double *, double *, size_t)
    bint c_apply32 "FI_CHOSEN(fi_apply32)"(const char *, const float *, float *, size_t)
    void c_polygamma "FI_CHOSEN(fi_polygamma)"(int, const double *, double *, size_t)
    void c_power "FI_CHOSEN(fi_power)"(const double *, const double *, double *, size_t)


cdef size_t common_length(Py_ssize_t first, Py_ssize_t second) except? 0:
    if first != second:
        raise ValueError("the arrays differ in length")
    return first


def apply64(str name, const double[::1] x, double[::1] out):
    cdef bytes encoded = name.encode()
    cdef const char *text = encoded
    cdef size_t count = common_length(x.shape[0], out.shape[0])
    with nogil:
        known = c_apply64(text, &x[0], &out[0], count)
    if not known:
        raise KeyError(name)


def apply32(str name, const float[::1] x, float[::1] out):
    cdef bytes encoded = name.encode()
    cdef const char *text = encoded
    cdef size_t count = common_length(x.shape[0], out.shape[0])
    with nogil:
        known = c_apply32(text, &x[0], &out[0], count)
    if not known:
        raise KeyError(name)


def polygamma(int order, const double[::1] x, double[::1] out):
    cdef size_t count = common_length(x.shape[0], out.shape[0])
    with nogil:
        c_polygamma(order, &x[0], &out[0], count)


def power(const double[::1] x, const double[::1] y, double[::1] out):
    cdef size_t count = common_length(common_length(x.shape[0], y.shape[0]), out.shape[0])
    with nogil:
        c_power(&x[0], &y[0], &out[0], count)
