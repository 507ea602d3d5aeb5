"""Message passing in a Bayesian network. Both kernels return (sweeps, change, log evidence)."""

include "dispatch.pxi"

from libc.stdint cimport int16_t, int32_t, int64_t

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.network cimport codes_of, fi_network, floats, integers, network_of


cdef extern from "beliefs/beliefs.h" nogil:
    ctypedef struct fi_iteration:
        const int16_t *evidence
        double tolerance
        double damping
        int64_t max_sweeps
        double *beliefs
        int64_t sweeps
        double change
        double log_evidence

    int fi_mean_field "FI_CHOSEN(fi_mean_field)"(
        const fi_network *, const int32_t *, const int32_t *, fi_iteration *, fi_control *
    )
    int fi_loopy "FI_CHOSEN(fi_loopy)"(const fi_network *, fi_iteration *, fi_control *)


cdef fi_iteration iteration(
    fi_network network, evidence, beliefs, double tolerance, int64_t max_sweeps, double damping
) except *:
    return fi_iteration(
        codes_of(evidence, network.count), tolerance, damping, max_sweeps,
        floats(beliefs, network.state_start[network.count]), 0, 0, 0,
    )


def mean_field(
    log_layout, list_start, families, evidence, beliefs, tolerance, max_sweeps,
    Control control not None,
):
    cdef fi_network network = network_of(log_layout)
    cdef fi_iteration run = iteration(network, evidence, beliefs, tolerance, max_sweeps, 0)
    cdef const int32_t *starts = integers(list_start, network.count + 1)
    cdef const int32_t *owners = integers(families, starts[network.count])
    cdef int status
    with nogil:
        status = fi_mean_field(&network, starts, owners, &run, &control.c)
    if status:
        raise MemoryError
    return run.sweeps, run.change, run.log_evidence


def loopy(layout, evidence, beliefs, tolerance, max_sweeps, damping, Control control not None):
    cdef fi_network network = network_of(layout)
    cdef fi_iteration run = iteration(network, evidence, beliefs, tolerance, max_sweeps, damping)
    cdef int status
    with nogil:
        status = fi_loopy(&network, &run, &control.c)
    if status:
        raise MemoryError
    return run.sweeps, run.change, run.log_evidence
