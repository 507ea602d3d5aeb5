// The order in which slabs are visited. Every order gives the result of whole sweeps by colour.
#ifndef FI_LATTICE_WALK_H
#define FI_LATTICE_WALK_H

#include "lattice/lattice.h"
#include "simd/vector.h"

typedef struct {
    int64_t sweep, colour, slab;
    int64_t begin, end; // cells, counted from the start of the colour
} visit;

typedef void (*visitor)(const fi_lattice *lattice, visit at, const void *job);

FI_INLINE visit visit_of(const fi_lattice *lattice, int64_t sweep, int64_t colour, int64_t slab) {
    return (visit){sweep, colour, slab, lattice->slab_edges[slab], lattice->slab_edges[slab + 1]};
}

// Each step trails the one before by a slab, so several sweeps share one pass over memory.
FI_INLINE void walk_shrinking(const fi_lattice *lattice, const fi_band *band, visitor update,
                              const void *job) {
    for (int64_t lead = band->first; lead < band->last && !fi_stopped(band->control); lead++) {
        int64_t step = 0;
        for (int64_t sweep = 0; sweep < band->sweeps; sweep++)
            for (int64_t colour = 0; colour < lattice->colours; colour++, step++)
                if (lead - step >= band->first + step)
                    update(lattice, visit_of(lattice, sweep, colour, lead - step), job);
    }
}

FI_INLINE void walk_by_steps(const fi_lattice *lattice, const fi_band *band, visitor update,
                             const void *job) {
    int64_t first = band->first, last = band->last;
    for (int64_t sweep = 0; sweep < band->sweeps; sweep++)
        for (int64_t colour = 0; colour < lattice->colours; colour++) {
            for (int64_t slab = first; slab < last && !fi_stopped(band->control); slab++) {
                int64_t wrapped = slab < 0 ? slab + lattice->slabs : slab;
                update(lattice, visit_of(lattice, sweep, colour, wrapped), job);
            }
            first -= band->growth;
            last += band->growth;
        }
}

FI_INLINE void walk(const fi_lattice *lattice, const fi_band *band, visitor update,
                    const void *job) {
    if (band->growth < 0)
        walk_shrinking(lattice, band, update, job);
    else
        walk_by_steps(lattice, band, update, job);
}

FI_INLINE void fetch_ghosts(const fi_lattice *lattice, visit at, void *state, size_t cell_bytes) {
    const int64_t *run = lattice->ghost_runs + at.colour * lattice->slabs + at.slab;
    const int64_t *pair = lattice->ghosts + 2 * run[0], *end = lattice->ghosts + 2 * run[1];
    char *cells = state;
    for (; pair < end; pair += 2)
        memcpy(cells + pair[0] * cell_bytes, cells + pair[1] * cell_bytes, cell_bytes);
}

// Calls `function` with the degree as a constant, so that its loops over neighbours unroll.
#define WITH_DEGREE(degree, function, ...)                                                         \
    ((degree) == 4   ? function(4, __VA_ARGS__)                                                    \
     : (degree) == 6 ? function(6, __VA_ARGS__)                                                    \
     : (degree) == 8 ? function(8, __VA_ARGS__)                                                    \
                     : function(2, __VA_ARGS__))

#endif
