"""Cluster updates of spin models; see csrc/clusters/clusters.h."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.stream_state cimport as_stream, fi_stream

import numpy as np

include "dispatch.pxi"


cdef extern from "clusters/clusters.h" nogil:
    enum:
        FI_BOND_BLOCK

    ctypedef struct fi_cluster_model:
        int64_t sites, bonds, chained
        const int32_t *first
        const int32_t *second
        const double *couplings
        const double *field
        double beta
        bint interleaved
        const int64_t *starts
        const int32_t *neighbours
        const double *row_couplings

    ctypedef struct fi_cluster_chain:
        int64_t sweeps
        int8_t *spins
        fi_stream *stream
        float *tally
        double *traces
        const fi_control *control
        int8_t *agreements
        int32_t *links
        int8_t *marks
        double *pulls

    ctypedef struct fi_wolff_bonds:
        const int32_t *grips
        const uint8_t *typical
        int64_t example

    void all_clusters "FI_CHOSEN(fi_swendsen_wang)"(
        const fi_cluster_model *, const int32_t *, const fi_cluster_chain *)
    int64_t single_clusters "FI_CHOSEN(fi_wolff)"(
        const fi_cluster_model *, const fi_wolff_bonds *, int64_t, const fi_cluster_chain *)


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("the arrays do not fit the bonds")
    return 0


cdef class _Job:
    """A model and a chain as the kernels see them, and the scratch that they point into."""

    cdef fi_cluster_model model
    cdef fi_cluster_chain chain
    cdef tuple scratch

    def __init__(self, bonds, double beta, int8_t[::1] spins, stream, float[::1] tally,
                 double[:, ::1] traces, Control control not None):
        cdef const int32_t[::1] first = bonds.first, second = bonds.second
        cdef const double[::1] couplings = bonds.couplings, field = bonds.field
        cdef const int64_t[::1] starts = bonds.rows.starts
        cdef const int32_t[::1] neighbours = bonds.rows.neighbours
        cdef const double[::1] row_couplings = bonds.rows.couplings
        cdef Py_ssize_t sites = spins.shape[0], room = sites + FI_BOND_BLOCK
        require(first.shape[0] == second.shape[0] == couplings.shape[0] >= bonds.chained)
        require(first.shape[0] % FI_BOND_BLOCK == 0 and traces.shape[1] == 2)
        require(tally.shape[0] == sites > 0 and field.shape[0] in (0, sites))
        require(starts.shape[0] == sites + 1)
        require(starts[sites] == neighbours.shape[0] == row_couplings.shape[0])
        self.scratch = (np.empty(first.shape[0], np.int8), np.empty(room, np.int8),
                        np.empty(room, np.int32), np.zeros(room if field.shape[0] else 0))
        cdef int8_t[::1] agreements = self.scratch[0], marks = self.scratch[1]
        cdef int32_t[::1] links = self.scratch[2]
        cdef double[::1] pulls = self.scratch[3]
        self.model = fi_cluster_model(
            sites, first.shape[0], bonds.chained, &first[0], &second[0], &couplings[0],
            NULL, beta, bonds.interleaved, &starts[0], &neighbours[0], &row_couplings[0])
        if field.shape[0]:
            self.model.field = &field[0]
        self.chain = fi_cluster_chain(
            traces.shape[0], &spins[0], as_stream(stream), &tally[0], &traces[0, 0], &control.c,
            &agreements[0], &links[0], &marks[0], &pulls[0])


def swendsen_wang(bonds, const int32_t[::1] grips, beta, spins, stream, tally, traces, control):
    """Do a sweep for each row of `traces`, and write its energy and magnetisation there."""
    cdef _Job job = _Job(bonds, beta, spins, stream, tally, traces, control)
    require(grips.shape[0] == job.model.bonds)
    with nogil:
        all_clusters(&job.model, &grips[0], &job.chain)


def wolff(bonds, const int32_t[::1] grips, const uint8_t[::1] typical, int64_t clusters, beta,
          spins, stream, tally, traces, control):
    """Do the same with `clusters` single clusters to a sweep; count the sites that joined one."""
    cdef _Job job = _Job(bonds, beta, spins, stream, tally, traces, control)
    cdef fi_wolff_bonds rows = fi_wolff_bonds(&grips[0], &typical[0], np.argmax(typical))
    cdef int64_t joined
    require(typical.shape[0] == job.model.sites)
    require(job.model.starts[job.model.sites] == grips.shape[0])
    with nogil:
        joined = single_clusters(&job.model, &rows, clusters, &job.chain)
    return joined
