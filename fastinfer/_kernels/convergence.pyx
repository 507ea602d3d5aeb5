"""Convergence diagnostics of Markov chains."""

from fastinfer._kernels.control cimport Control, fi_control

import numpy as np

include "dispatch.pxi"


cdef extern from "convergence/convergence.h" nogil:
    ctypedef struct fi_diagnosis:
        pass

    ctypedef struct fi_traces:
        const double *values
        size_t chains
        size_t draws
        size_t columns

    size_t workspace_size "FI_CHOSEN(fi_diagnose_workspace)"(fi_traces)
    void c_diagnose "FI_CHOSEN(fi_diagnose)"(
        fi_traces, size_t, size_t, fi_diagnosis *, double *, const fi_control *
    )


def diagnose(const double[:, :, ::1] values, size_t first, size_t last, Control control not None):
    cdef fi_traces traces = fi_traces(
        &values[0, 0, 0], values.shape[0], values.shape[1], values.shape[2]
    )
    if traces.draws < 4 or not 0 < traces.chains * traces.draws <= 0xFFFFFFFFU:
        raise ValueError("diagnose needs at least 4 draws in a chain, and under 2**32 in all")
    if not first <= last <= traces.columns:
        raise ValueError("diagnose was asked for columns that do not exist")
    results = np.empty((last - first, sizeof(fi_diagnosis) // sizeof(double)))
    cdef double[:, ::1] out = results
    cdef double[::1] workspace = np.empty(workspace_size(traces))
    with nogil:
        c_diagnose(
            traces, first, last - first, <fi_diagnosis *> &out[0, 0], &workspace[0], &control.c
        )
    return results
