"""Sweeps over a grid stored colour by colour; see csrc/lattice/lattice.h."""

from cython cimport floating
from libc.stdint cimport int8_t, int64_t, uint8_t, uint64_t

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.stream_state cimport as_stream, fi_stream

import numpy as np

include "dispatch.pxi"


cdef extern from "lattice/lattice.h" nogil:
    enum:
        FI_TILE
        FI_POTTS_BLOCK
        FI_SUMS

    ctypedef struct fi_lattice:
        int64_t colours, degree, length, slabs
        const int64_t *slab_edges
        const int64_t *offsets
        const int64_t *ghost_runs
        const int64_t *ghosts
        const uint8_t *kinds

    ctypedef struct fi_band:
        int64_t first, last, growth, sweeps
        const fi_control *control

    ctypedef struct fi_spins:
        const void *field
        const void *couplings
        double coupling
        int64_t labels
        void *state

    ctypedef struct fi_relaxation:
        const double *betas
        double field_bound, tolerance
        bint skip
        uint8_t *moved
        int64_t *moves
        void *scratch

    ctypedef struct fi_chain:
        const double *betas
        bint gibbs
        fi_stream *streams
        void *tally
        double *changes

    ctypedef struct fi_uniform_spins:
        double coupling, field
        const int8_t *live
        int8_t *spins
        int8_t *recent
        const uint64_t *chances
        int64_t chances_stride, sweeps_left

    ctypedef struct fi_rows:
        int64_t rows, width, labels, colours, length
        const int64_t *row_starts

    void pack_f32 "FI_CHOSEN(fi_lattice_pack_f32)"(const fi_rows *, const void *, void *)
    void pack_f64 "FI_CHOSEN(fi_lattice_pack_f64)"(const fi_rows *, const void *, void *)
    void unpack_f32 "FI_CHOSEN(fi_lattice_unpack_f32)"(const fi_rows *, const void *, void *)
    void unpack_f64 "FI_CHOSEN(fi_lattice_unpack_f64)"(const fi_rows *, const void *, void *)
    void relax_f32 "FI_CHOSEN(fi_lattice_relax_f32)"(
        const fi_lattice *, const fi_band *, const fi_spins *, const fi_relaxation *)
    void relax_f64 "FI_CHOSEN(fi_lattice_relax_f64)"(
        const fi_lattice *, const fi_band *, const fi_spins *, const fi_relaxation *)
    void sample_f32 "FI_CHOSEN(fi_lattice_sample_f32)"(
        const fi_lattice *, const fi_band *, const fi_spins *, const fi_chain *)
    void sample_f64 "FI_CHOSEN(fi_lattice_sample_f64)"(
        const fi_lattice *, const fi_band *, const fi_spins *, const fi_chain *)
    void sample_bytes "FI_CHOSEN(fi_lattice_sample_uniform)"(
        const fi_lattice *, const fi_band *, const fi_uniform_spins *, const fi_chain *)
    void fold_f32 "FI_CHOSEN(fi_lattice_fold_f32)"(void *, int64_t, double, double *, double *)
    void fold_f64 "FI_CHOSEN(fi_lattice_fold_f64)"(void *, int64_t, double, double *, double *)
    void measure_f32 "FI_CHOSEN(fi_lattice_measure_f32)"(
        const fi_lattice *, const fi_spins *, double *)
    void measure_f64 "FI_CHOSEN(fi_lattice_measure_f64)"(
        const fi_lattice *, const fi_spins *, double *)


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("the arrays do not fit the lattice")
    return 0


cdef fi_rows rows_of(const int64_t[::1] row_starts, const Py_ssize_t *natural,
                     const Py_ssize_t *packed) except *:
    require(row_starts.shape[0] == natural[0] > 0 and natural[2] == packed[0])
    require(row_starts[natural[0] - 1] + natural[1] <= packed[1] * packed[2])
    return fi_rows(natural[0], natural[1], natural[2], packed[1], packed[2], &row_starts[0])


cdef fi_lattice lattice_of(geometry) except *:
    cdef const int64_t[::1] slab_edges = geometry.slab_edges
    cdef const int64_t[:, ::1] offsets = geometry.offsets
    cdef const int64_t[::1] ghost_runs = geometry.ghost_runs
    cdef const int64_t[:, ::1] ghosts = geometry.ghosts
    cdef const uint8_t[:, ::1] kinds = geometry.kinds
    return fi_lattice(
        offsets.shape[0], offsets.shape[1], kinds.shape[1] * FI_TILE, slab_edges.shape[0] - 1,
        &slab_edges[0], &offsets[0, 0], &ghost_runs[0], &ghosts[0, 0], &kinds[0, 0])


cdef fi_band band_of(band, Control control) except *:
    return fi_band(band.first, band.last, band.growth, band.stop - band.start, &control.c)


cdef fi_spins spins_of(const fi_lattice *lattice, field, coupling,
                       floating[:, :, ::1] state) except *:
    cdef const floating[:, :, ::1] fields = field
    cdef const floating[:, :, ::1] couplings
    cdef fi_spins spins = fi_spins(&fields[0, 0, 0], NULL, 0, state.shape[0], &state[0, 0, 0])
    require(state.shape[1] == lattice.colours and state.shape[2] == lattice.length)
    require(field.shape == (state.shape[0], lattice.colours, lattice.length))
    if isinstance(coupling, float):
        spins.coupling = coupling
    else:
        require(coupling.shape == (lattice.degree // 2, lattice.colours, lattice.length))
        couplings = coupling
        spins.couplings = &couplings[0, 0, 0]
    return spins


cdef fi_chain chain_of(const fi_lattice *lattice, band, uint64_t[:, ::1] streams,
                       double[:, :, ::1] changes) except *:
    cdef Py_ssize_t start = band.start
    require(band.stop <= changes.shape[0] and changes.shape[2] == 2)
    require(streams.shape[0] == changes.shape[1] == lattice.slabs)
    return fi_chain(NULL, False, as_stream(streams[0]), NULL, &changes[start, 0, 0])


def pack(const int64_t[::1] row_starts, const floating[:, :, ::1] natural,
         floating[:, :, ::1] packed):
    """Copy (rows, width, labels) into its cells of (labels, colours, length)."""
    cdef fi_rows rows = rows_of(row_starts, natural.shape, packed.shape)
    with nogil:
        if floating is float:
            pack_f32(&rows, &natural[0, 0, 0], &packed[0, 0, 0])
        else:
            pack_f64(&rows, &natural[0, 0, 0], &packed[0, 0, 0])


def unpack(const int64_t[::1] row_starts, const floating[:, :, ::1] packed,
           floating[:, :, ::1] natural):
    """Undo `pack`."""
    cdef fi_rows rows = rows_of(row_starts, natural.shape, packed.shape)
    with nogil:
        if floating is float:
            unpack_f32(&rows, &packed[0, 0, 0], &natural[0, 0, 0])
        else:
            unpack_f64(&rows, &packed[0, 0, 0], &natural[0, 0, 0])


def relax(geometry, band, field, coupling, floating[:, :, ::1] state, const double[::1] betas,
          double field_bound, double tolerance, bint skip, uint8_t[:, ::1] moved,
          int64_t[:, ::1] moves, Control control not None):
    """Do a band's mean-field updates, and add to `moves` the tiles that moved by `tolerance`."""
    cdef fi_lattice lattice = lattice_of(geometry)
    cdef fi_band sweeps = band_of(band, control)
    cdef fi_spins spins = spins_of(&lattice, field, coupling, state)
    cdef double[::1] scratch = np.empty(FI_POTTS_BLOCK * spins.labels)
    cdef Py_ssize_t start = band.start
    require(band.stop <= betas.shape[0] == moves.shape[0] and moves.shape[1] == lattice.slabs)
    require(moved.shape[0] == lattice.colours and moved.shape[1] * FI_TILE == lattice.length)
    require(tolerance > 0 or not skip)
    cdef fi_relaxation plan = fi_relaxation(
        &betas[start], field_bound, tolerance, skip, &moved[0, 0], &moves[start, 0], &scratch[0])
    with nogil:
        if floating is float:
            relax_f32(&lattice, &sweeps, &spins, &plan)
        else:
            relax_f64(&lattice, &sweeps, &spins, &plan)


def measure(geometry, field, coupling, floating[:, :, ::1] state):
    """Return the expected energy, the entropy, and how many sites sit amid even odds."""
    cdef fi_lattice lattice = lattice_of(geometry)
    cdef fi_spins spins = spins_of(&lattice, field, coupling, state)
    cdef double totals[3]
    with nogil:
        if floating is float:
            measure_f32(&lattice, &spins, totals)
        else:
            measure_f64(&lattice, &spins, totals)
    return totals[0], totals[1], int(totals[2])


def sample(geometry, band, field, coupling, floating[:, :, ::1] state, const double[::1] betas,
           bint gibbs, streams, floating[:, ::1] tally, changes, Control control not None):
    """Do a band's Metropolis or Gibbs updates of spins held as floats."""
    cdef fi_lattice lattice = lattice_of(geometry)
    cdef fi_band sweeps = band_of(band, control)
    cdef fi_spins spins = spins_of(&lattice, field, coupling, state)
    cdef fi_chain chain = chain_of(&lattice, band, streams, changes)
    cdef Py_ssize_t start = band.start
    require(band.stop <= betas.shape[0] and spins.labels == 1)
    require(tally.shape[0] == lattice.colours and tally.shape[1] == lattice.length)
    chain.betas, chain.gibbs, chain.tally = &betas[start], gibbs, &tally[0, 0]
    with nogil:
        if floating is float:
            sample_f32(&lattice, &sweeps, &spins, &chain)
        else:
            sample_f64(&lattice, &sweeps, &spins, &chain)


def sample_uniform(geometry, band, double field, double coupling, int8_t[:, :, ::1] cells,
                   const uint64_t[:, :, ::1] chances, streams, float[:, ::1] tally, changes,
                   Control control not None):
    """Do a band's updates by table. `cells` stacks the live mask, the spins and zeroed scratch."""
    cdef fi_lattice lattice = lattice_of(geometry)
    cdef fi_band sweeps = band_of(band, control)
    cdef fi_chain chain = chain_of(&lattice, band, streams, changes)
    cdef bint varies = chances.shape[0] != 1
    cdef Py_ssize_t start = band.start * varies
    require(cells.shape[0] == 3 and cells.shape[1] == tally.shape[0] == lattice.colours)
    require(cells.shape[2] == tally.shape[1] == lattice.length)
    require(chances.shape[1] == 2 and chances.shape[2] == FI_SUMS)
    require(not varies or band.stop <= chances.shape[0])
    cdef fi_uniform_spins spins = fi_uniform_spins(
        coupling, field, &cells[0, 0, 0], &cells[1, 0, 0], &cells[2, 0, 0], &chances[start, 0, 0],
        2 * FI_SUMS * varies, len(changes) - band.start)
    chain.tally = &tally[0, 0]
    with nogil:
        sample_bytes(&lattice, &sweeps, &spins, &chain)


def fold(floating[::1] tally, double draws, double[::1] total, double[::1] squares):
    """Add a tally of `draws` to `total`, and its square over `draws` to `squares`; zero it."""
    require(tally.shape[0] == total.shape[0] == squares.shape[0])
    with nogil:
        if floating is float:
            fold_f32(&tally[0], tally.shape[0], draws, &total[0], &squares[0])
        else:
            fold_f64(&tally[0], tally.shape[0], draws, &total[0], &squares[0])
