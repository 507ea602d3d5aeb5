"""Spin models on any graph; see csrc/spin_graph/spin_graph.h."""

from cython cimport floating
from libc.stdint cimport int8_t, int32_t, int64_t, uint16_t

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.stream_state cimport as_stream, fi_stream

import numpy as np

include "dispatch.pxi"


cdef extern from "spin_graph/spin_graph.h" nogil:
    enum:
        FI_REPLICAS

    ctypedef struct fi_graph:
        int64_t sites, colours
        const int64_t *colour_starts
        const int64_t *starts
        const int32_t *neighbours
        const void *couplings
        const void *field
        const fi_control *control

    ctypedef struct fi_graph_sweeps:
        int64_t sweeps
        const double *betas
        bint gibbs
        fi_stream *stream
        void *tally

    ctypedef struct fi_replicas:
        int64_t words, counted
        uint16_t *spins
        const double *ladder
        int64_t *lanes
        double *traces
        double *swaps
        int64_t parity
        double *scratch

    void link_bonds "FI_CHOSEN(fi_graph_link)"(
        int64_t, int64_t, const int32_t *, const int32_t *, int64_t *, int32_t *, int64_t *)
    void colour_sites "FI_CHOSEN(fi_graph_colour)"(const fi_graph *, int32_t *, int32_t *)
    void orient_sites "FI_CHOSEN(fi_graph_orient)"(const fi_graph *, int8_t *, int32_t *, int32_t *)
    double pass_messages "FI_CHOSEN(fi_graph_propagate)"(
        const fi_graph *, const int64_t *, double, double *, double *)
    int64_t relax_f32 "FI_CHOSEN(fi_graph_relax_f32)"(
        const fi_graph *, const double *, int64_t, double, void *)
    int64_t relax_f64 "FI_CHOSEN(fi_graph_relax_f64)"(
        const fi_graph *, const double *, int64_t, double, void *)
    void sample_f32 "FI_CHOSEN(fi_graph_sample_f32)"(
        const fi_graph *, const fi_graph_sweeps *, void *, double *)
    void sample_f64 "FI_CHOSEN(fi_graph_sample_f64)"(
        const fi_graph *, const fi_graph_sweeps *, void *, double *)
    void replicas_f32 "FI_CHOSEN(fi_graph_replicas_f32)"(
        const fi_graph *, const fi_graph_sweeps *, const fi_replicas *)
    void replicas_f64 "FI_CHOSEN(fi_graph_replicas_f64)"(
        const fi_graph *, const fi_graph_sweeps *, const fi_replicas *)


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("the arrays do not fit the graph")
    return 0


cdef fi_graph rows_of(const int64_t[::1] starts, const int32_t[::1] neighbours) except *:
    cdef int64_t sites = starts.shape[0] - 1
    require(sites > 0 and starts[sites] == neighbours.shape[0])
    return fi_graph(sites, 0, NULL, &starts[0], &neighbours[0], NULL, NULL, NULL)


cdef fi_graph graph_of(rows, floating[::1] per_site, Control control) except *:
    cdef fi_graph graph = rows_of(rows.starts, rows.neighbours)
    cdef const int64_t[::1] colour_starts = rows.colour_starts
    cdef const floating[::1] couplings = rows.couplings, field = rows.field
    graph.colours, graph.colour_starts = colour_starts.shape[0] - 1, &colour_starts[0]
    graph.couplings, graph.field, graph.control = &couplings[0], &field[0], &control.c
    require(field.shape[0] == per_site.shape[0] == colour_starts[graph.colours] == graph.sites)
    require(couplings.shape[0] == graph.starts[graph.sites])
    return graph


def link(Py_ssize_t sites, const int32_t[::1] first, const int32_t[::1] second):
    """Return row starts, neighbours and half-bonds: 2 b from bond b's first site, 2 b + 1 back."""
    cdef Py_ssize_t bond, bonds = first.shape[0]
    require(second.shape[0] == bonds)
    for bond in range(bonds):
        require(0 <= first[bond] < sites and 0 <= second[bond] < sites)
    rows = (np.empty(sites + 1, np.int64), np.empty(2 * bonds, np.int32),
            np.empty(2 * bonds, np.int64))
    cdef int64_t[::1] starts = rows[0], halves = rows[2]
    cdef int32_t[::1] neighbours = rows[1]
    with nogil:
        link_bonds(sites, bonds, &first[0], &second[0], &starts[0], &neighbours[0], &halves[0])
    return rows


def colour(starts, neighbours):
    """Give each site in turn the least colour that no earlier neighbour has."""
    cdef fi_graph graph = rows_of(starts, neighbours)
    result = np.empty(graph.sites, np.int32)
    cdef int32_t[::1] colours = result, scratch = np.empty(graph.sites + 1, np.int32)
    with nogil:
        colour_sites(&graph, &colours[0], &scratch[0])
    return result


def orient(starts, neighbours, const double[::1] couplings):
    """Return spins that satisfy a breadth-first forest of the bonds, and each site's tree."""
    cdef fi_graph graph = rows_of(starts, neighbours)
    require(couplings.shape[0] == len(neighbours))
    graph.couplings = &couplings[0]
    result = np.empty(graph.sites, np.int8), np.empty(graph.sites, np.int32)
    cdef int8_t[::1] spins = result[0]
    cdef int32_t[::1] trees = result[1], scratch = np.empty(graph.sites, np.int32)
    with nogil:
        orient_sites(&graph, &spins[0], &trees[0], &scratch[0])
    return result


def propagate(rows, const int64_t[::1] reverse, double damping, double[::1] messages,
              Control control not None):
    """Do one sweep of belief propagation, and return the largest change of a message."""
    cdef double[::1] field = rows.field, scratch = np.empty(messages.shape[0] + 1)
    cdef fi_graph graph = graph_of(rows, field, control)
    cdef double change
    require(reverse.shape[0] == messages.shape[0] == graph.starts[graph.sites])
    with nogil:
        change = pass_messages(&graph, &reverse[0], damping, &messages[0], &scratch[0])
    return change


def relax(rows, floating[::1] means, const double[::1] betas, double tolerance,
          Control control not None):
    """Do mean-field sweeps until none moves by `tolerance`; count the sweeps before that one."""
    cdef fi_graph graph = graph_of(rows, means, control)
    cdef int64_t moving
    with nogil:
        if floating is float:
            moving = relax_f32(&graph, &betas[0], betas.shape[0], tolerance, &means[0])
        else:
            moving = relax_f64(&graph, &betas[0], betas.shape[0], tolerance, &means[0])
    return moving


def sample(rows, floating[::1] spins, const double[::1] betas, bint gibbs, stream,
           floating[::1] tally, Control control not None):
    """Sweep one chain at each beta; return the changes of energy and magnetisation, (sweeps, 2)."""
    cdef fi_graph graph = graph_of(rows, spins, control)
    cdef fi_graph_sweeps plan = fi_graph_sweeps(
        betas.shape[0], &betas[0], gibbs, as_stream(stream), &tally[0])
    require(tally.shape[0] == graph.sites)
    result = np.empty((plan.sweeps, 2))
    cdef double[:, ::1] changes = result
    with nogil:
        if floating is float:
            sample_f32(&graph, &plan, &spins[0], &changes[0, 0])
        else:
            sample_f64(&graph, &plan, &spins[0], &changes[0, 0])
    return result


def sample_replicas(rows, replicas, const double[::1] betas, bint gibbs, stream,
                    floating[::1] tally, Control control not None):
    """Sweep chains side by side; return energies and magnetisations, (sweeps, counted, 2)."""
    cdef fi_graph graph = graph_of(rows, tally, control)
    cdef fi_graph_sweeps plan = fi_graph_sweeps(
        betas.shape[0], &betas[0], gibbs, as_stream(stream), &tally[0])
    cdef uint16_t[:, ::1] spins = replicas.spins
    cdef double[::1] ladder = replicas.ladder, swaps = replicas.swaps
    cdef int64_t[::1] lanes = replicas.lanes
    cdef Py_ssize_t rungs = spins.shape[0] * FI_REPLICAS
    require(spins.shape[1] == graph.sites and 0 < replicas.counted <= rungs)
    require(ladder.shape[0] == lanes.shape[0] == rungs)
    require(swaps.shape[0] in (0, rungs - 1))
    result = np.empty((plan.sweeps, replicas.counted, 2))
    cdef double[:, :, ::1] traces = result
    cdef double[::1] scratch = np.empty(3 * rungs)
    cdef fi_replicas chains = fi_replicas(
        spins.shape[0], replicas.counted, &spins[0, 0], &ladder[0], &lanes[0],
        &traces[0, 0, 0], NULL, replicas.parity, &scratch[0])
    if swaps.shape[0]:
        chains.swaps = &swaps[0]
    with nogil:
        if floating is float:
            replicas_f32(&graph, &plan, &chains)
        else:
            replicas_f64(&graph, &plan, &chains)
    return result
