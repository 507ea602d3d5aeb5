"""Exact inference over a junction tree.

Every kernel but `workload` returns first the bytes of a row that it had to refuse, or else 0.
"""

include "dispatch.pxi"

from libc.stdint cimport int16_t, int32_t, uint8_t
from libc.string cimport memset

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.network cimport fi_network, floats, integers, network_of

import numpy as np


cdef extern from "propagation/propagation.h" nogil:
    ctypedef struct fi_tree:
        const int32_t *ranks
        const int32_t *summed_at
        const int32_t *steps
        int32_t step_count

    ctypedef struct fi_query:
        const int16_t *codes
        size_t rows
        const double *likelihoods
        const uint8_t *required
        double max_bytes
        double *log_evidence
        const int32_t *targets
        int32_t target_count
        double *marginals
        double *joint
        const double *weights
        double *counts
        bint maximize
        size_t draws
        const double *uniforms
        int16_t *completions

    ctypedef struct fi_workload:
        double products
        double bytes

    double fi_propagate "FI_CHOSEN(fi_propagate)"(
        const fi_network *, const fi_tree *, const fi_query *, fi_control *
    )
    fi_workload fi_measure "FI_CHOSEN(fi_measure)"(
        const fi_network *, const fi_tree *, const fi_query *
    )


cdef struct Call:
    fi_network network
    fi_tree tree
    fi_query query


cdef int prepare(Call *call, job) except -1:
    layout, tree, evidence, likelihoods, needed, max_bytes = job
    cdef const int32_t[:, ::1] steps = tree.steps
    cdef const int16_t[:, ::1] codes = evidence
    cdef const uint8_t[::1] required = needed
    call.network = network_of(layout)
    cdef int32_t count = call.network.count
    if codes.shape[1] != count or required.shape[0] != count:
        raise ValueError("the evidence does not fit the network")
    call.tree.ranks = integers(tree.ranks, count)
    call.tree.summed_at = integers(tree.summed_at, count)
    call.tree.steps = &steps[0, 0]
    call.tree.step_count = steps.shape[0]
    memset(&call.query, 0, sizeof(fi_query))
    call.query.codes = &codes[0, 0]
    call.query.rows = codes.shape[0]
    call.query.required = &required[0]
    call.query.max_bytes = max_bytes
    if likelihoods is not None:
        call.query.likelihoods = floats(likelihoods, call.network.state_start[count])
    return 0


cdef Py_ssize_t aim(Call *call, const int32_t[::1] targets) except -1:
    """Set the targets, and return how many states they have in all."""
    cdef Py_ssize_t index, width = 0
    for index in range(targets.shape[0]):
        if not (0 <= targets[index] < call.network.count and call.query.required[targets[index]]):
            raise ValueError("a target is not among the required variables")
        width += call.network.sizes[targets[index]]
    call.query.targets = &targets[0]
    call.query.target_count = targets.shape[0]
    return width


cdef tuple propagate(Call *call, result, Control control):
    cdef double refused
    log_evidence = np.empty(call.query.rows)
    call.query.log_evidence = floats(log_evidence, call.query.rows)
    with nogil:
        refused = fi_propagate(&call.network, &call.tree, &call.query, &control.c)
    return refused, log_evidence, result


def workload(job, targets):
    cdef Call call
    prepare(&call, job)
    aim(&call, targets)
    if call.query.rows == 0:
        return 0.0, 0.0
    cdef fi_workload load = fi_measure(&call.network, &call.tree, &call.query)
    return load.products, load.bytes


def marginals(job, targets, Control control not None):
    cdef Call call
    prepare(&call, job)
    result = np.empty((call.query.rows, aim(&call, targets)))
    cdef double[:, ::1] entries = result
    call.query.marginals = &entries[0, 0]
    return propagate(&call, result, control)


def joint(job, Control control not None):
    cdef Call call
    cdef Py_ssize_t variable
    prepare(&call, job)
    size = 1
    for variable in range(call.network.count):
        if call.tree.step_count and call.tree.summed_at[variable] == call.tree.step_count - 1:
            size *= call.network.sizes[variable]
    if call.query.rows != 1 or size == 1:
        raise ValueError("a joint needs one row and a tree with kept variables")
    result = np.empty(size)
    call.query.joint = floats(result, size)
    return propagate(&call, result, control)


def expected_counts(job, weights, Control control not None):
    cdef Call call
    prepare(&call, job)
    result = np.zeros(call.network.table_start[call.network.count])
    call.query.counts = floats(result, len(result))
    call.query.weights = floats(weights, call.query.rows)
    return propagate(&call, result, control)


def completions(job, const double[:, :, ::1] uniforms, Control control not None):
    cdef Call call
    prepare(&call, job)
    call.query.maximize = uniforms is None
    call.query.draws = 1
    if uniforms is not None:
        if <size_t>uniforms.shape[0] != call.query.rows:
            raise ValueError("the uniforms do not fit the rows")
        if uniforms.shape[2] != call.tree.step_count:
            raise ValueError("the uniforms do not fit the tree")
        call.query.draws = uniforms.shape[1]
        call.query.uniforms = &uniforms[0, 0, 0]
    result = np.empty((call.query.rows, call.query.draws, call.network.count), np.int16)
    cdef int16_t[:, :, ::1] entries = result
    call.query.completions = &entries[0, 0, 0]
    return propagate(&call, result, control)
