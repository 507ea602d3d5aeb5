# For the bindings of Bayesian networks. Pointers are borrowed: their arrays must outlive them.

from libc.stdint cimport int16_t, int32_t, int64_t


cdef extern from "core/network.h":
    ctypedef struct fi_network:
        int32_t count
        const int32_t *sizes
        const int32_t *state_start
        const int32_t *family_start
        const int32_t *members
        const int64_t *table_start
        const double *tables


cdef inline int check_length(Py_ssize_t length, Py_ssize_t expected) except -1:
    if length != expected:
        raise ValueError("an array does not fit the network")
    return 0


cdef inline double *floats(const double[::1] array, Py_ssize_t count) except? NULL:
    check_length(array.shape[0], count)
    return <double *>&array[0]


cdef inline int32_t *integers(const int32_t[::1] array, Py_ssize_t count) except? NULL:
    check_length(array.shape[0], count)
    return <int32_t *>&array[0]


cdef inline int16_t *codes_of(const int16_t[::1] array, Py_ssize_t count) except? NULL:
    check_length(array.shape[0], count)
    return <int16_t *>&array[0]


cdef inline fi_network network_of(layout) except *:
    cdef const int64_t[::1] table_start = layout.table_start
    cdef fi_network network
    network.count = table_start.shape[0] - 1
    network.sizes = integers(layout.sizes, network.count)
    network.state_start = integers(layout.state_start, network.count + 1)
    network.family_start = integers(layout.family_start, network.count + 1)
    network.members = integers(layout.members, network.family_start[network.count])
    network.table_start = &table_start[0]
    network.tables = floats(layout.tables, table_start[network.count])
    return network
