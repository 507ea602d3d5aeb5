// Sweeps over a grid whose sites are stored colour by colour, as ising/lattice.py lays them out.
//
// A site's neighbours lie at fixed offsets, in other colours, so a colour is updated a vector at a
// time. Cells that hold no site have a field of NaN. On a periodic grid some of them are ghosts:
// copies of the sites across the boundary, fetched just before they are read.
#ifndef FI_LATTICE_H
#define FI_LATTICE_H

#include "core/control.h"
#include "simd/dispatch.h"
#include "simd/stream.h"
#include <stddef.h>

// The cells of one colour that are skipped together once they have settled.
#define FI_TILE 16

// A tile's kind: it reads ghosts, so it is never skipped; it has cells that hold no site.
enum { FI_RESTLESS = 1, FI_RAGGED = 2 };

typedef struct {
    int64_t colours, degree;
    int64_t length;            // Cells per colour, margins included.
    int64_t slabs;             // A slab's neighbours lie in itself and the two slabs beside it.
    const int64_t *slab_edges; // (slabs + 1), multiples of 128
    const int64_t *offsets;    // (colours, degree): the forward neighbours, then the backward ones
    const int64_t *ghost_runs; // (colours * slabs + 1), positions in ghosts
    const int64_t *ghosts;     // (count, 2): the cell to fill, and its site's cell
    const uint8_t *kinds;      // (colours, length / FI_TILE)
} fi_lattice;

// The slabs to sweep: [first - growth * step, last + growth * step), where a step is one colour.
typedef struct {
    int64_t first, last, growth, sweeps;
    const fi_control *control;
} fi_band;

typedef struct {
    const void *field;     // (labels, colours, length)
    const void *couplings; // (degree / 2, colours, length), or NULL where all equal `coupling`
    double coupling;
    int64_t labels; // 1 for Ising spins
    void *state;    // (labels, colours, length)
} fi_spins;

typedef struct {
    const double *betas; // (sweeps)
    double field_bound;  // on the size of what a site feels, its neighbours included
    double tolerance;    // 0 records no changes
    bool skip;           // whether to pass over tiles none of whose neighbours moved
    uint8_t *moved;      // (colours, length / FI_TILE)
    int64_t *moves;      // (sweeps, slabs), added to: the tiles that moved
    void *scratch;       // FI_POTTS_BLOCK * labels values
} fi_relaxation;

#define FI_POTTS_BLOCK 512

// What a Markov chain reads and writes beside its spins.
typedef struct {
    const double *betas; // (sweeps)
    bool gibbs;
    fi_stream *streams; // (slabs)
    void *tally;        // (colours, length), added to: each spin after each sweep
    double *changes;    // (sweeps, slabs, 2), added to: of the energy and the magnetisation
} fi_chain;

// A chain with one coupling and one field, a byte to a spin. Its tally is float32.
typedef struct {
    double coupling, field;
    const int8_t *live; // (colours, length): -1 at a site, else 0
    int8_t *spins;      // (colours, length)
    int8_t *recent;     // (colours, length): the part of the tally not yet added
    // (2, FI_SUMS) or (sweeps, 2, FI_SUMS): 2^64 times the chance of a flip, for spin +1 then -1,
    // by its sum of products with its neighbours, plus their number.
    // A sum of 8 out of 8 takes the place of 7.
    const uint64_t *chances;
    int64_t chances_stride;
    int64_t sweeps_left; // This band's and later ones', after which the tally must be complete.
} fi_uniform_spins;

#define FI_SUMS 16

FI_KERNEL(void, fi_lattice_sample_uniform,
          (const fi_lattice *, const fi_band *, const fi_uniform_spins *, const fi_chain *));

// Where each row of an array in natural order, labels last, lies among the cells.
typedef struct {
    int64_t rows, width, labels, colours, length;
    const int64_t *row_starts; // cell * colours + colour
} fi_rows;

#define FI_LATTICE_KERNELS(type)                                                                   \
    FI_KERNEL(void, fi_lattice_pack_##type, (const fi_rows *, const void *, void *));              \
    FI_KERNEL(void, fi_lattice_unpack_##type, (const fi_rows *, const void *, void *));            \
    FI_KERNEL(void, fi_lattice_relax_##type,                                                       \
              (const fi_lattice *, const fi_band *, const fi_spins *, const fi_relaxation *));     \
    FI_KERNEL(void, fi_lattice_sample_##type,                                                      \
              (const fi_lattice *, const fi_band *, const fi_spins *, const fi_chain *));          \
    FI_KERNEL(void, fi_lattice_fold_##type, (void *, int64_t, double, double *, double *));        \
    FI_KERNEL(void, fi_lattice_measure_##type, (const fi_lattice *, const fi_spins *, double *))

FI_LATTICE_KERNELS(f32);
FI_LATTICE_KERNELS(f64);

#endif
