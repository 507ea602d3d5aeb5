"""Plans exact inference in a Bayesian network."""

include "dispatch.pxi"

from libc.stdint cimport int32_t

from fastinfer._kernels.network cimport fi_network, floats, integers, network_of

import numpy as np


cdef extern from "elimination/elimination.h" nogil:
    ctypedef struct fi_heuristic:
        const int32_t *weights
        const double *noise
        double crowding

    int fi_elimination_ranks "FI_CHOSEN(fi_elimination_ranks)"(
        const fi_network *, const int32_t *, fi_heuristic, int32_t *
    )
    int32_t fi_junction_tree "FI_CHOSEN(fi_junction_tree)"(
        const fi_network *, const int32_t *, const int32_t *, int32_t *, int32_t *, double *
    )


def junction_tree(layout, roles, weights, noise, double crowding):
    cdef fi_network network = network_of(layout)
    cdef const int32_t *role = integers(roles, network.count)
    cdef fi_heuristic heuristic
    cdef int32_t step_count = -1
    cdef double work = 0
    heuristic.weights = integers(weights, network.count)
    heuristic.noise = floats(noise, network.count)
    heuristic.crowding = crowding
    ranks, summed_at = np.empty((2, network.count), np.int32)
    steps = np.empty((2 * network.count + 1, 2), np.int32)
    cdef int32_t[::1] rank = ranks, summed = summed_at
    cdef int32_t[:, ::1] step = steps
    with nogil:
        if fi_elimination_ranks(&network, role, heuristic, &rank[0]) == 0:
            step_count = fi_junction_tree(&network, role, &rank[0], &step[0, 0], &summed[0], &work)
    if step_count < 0:
        raise MemoryError
    return ranks, steps[:step_count], summed_at, work
