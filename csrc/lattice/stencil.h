// The field that a vector of sites feels, for one float type.
#include "core/real.h"
#include "lattice/walk.h"

typedef struct {
    const real *field;
    real *own;
    const real *neighbours[8];
    const real *couplings[8];
    vreal coupling;
} stencil;

FI_INLINE stencil stencil_of(int degree, bool weighted, const fi_lattice *lattice,
                             const fi_spins *spins, int64_t colour, int64_t label) {
    int64_t plane = lattice->colours * lattice->length, own = colour * lattice->length;
    const int64_t *offsets = lattice->offsets + colour * degree;
    real *state = (real *)spins->state + label * plane;
    stencil s = {.field = (const real *)spins->field + label * plane + own,
                 .own = state + own,
                 .coupling = rsplat(spins->coupling)};
    FI_UNROLL for (int k = 0; k < degree; k++) {
        s.neighbours[k] = state + offsets[k];
        // A bond is stored with the site that it leads forward from.
        if (weighted)
            s.couplings[k] = (const real *)spins->couplings + k % (degree / 2) * plane +
                             (k < degree / 2 ? own : offsets[k]);
    }
    return s;
}

// `start` plus the sum over neighbours of coupling times state.
FI_INLINE vreal add_neighbours(int degree, bool weighted, const stencil *s, int64_t cell,
                               vreal start) {
    if (weighted) {
        FI_UNROLL for (int k = 0; k < degree; k++) start =
            rfma(rload(s->couplings[k] + cell), rload(s->neighbours[k] + cell), start);
        return start;
    }
    vreal sum = rload(s->neighbours[0] + cell) + rload(s->neighbours[1] + cell);
    FI_UNROLL for (int k = 2; k < degree; k += 2) sum +=
        rload(s->neighbours[k] + cell) + rload(s->neighbours[k + 1] + cell);
    return rfma(s->coupling, sum, start);
}

FI_INLINE vreal local_field(int degree, bool weighted, const stencil *s, int64_t cell) {
    return add_neighbours(degree, weighted, s, cell, rload(s->field + cell));
}

FI_INLINE vmask holds_site(vreal field) { return field == field; }

FI_INLINE void fetch_label_ghosts(const fi_lattice *lattice, visit at, const fi_spins *spins) {
    int64_t plane = lattice->colours * lattice->length;
    for (int64_t label = 0; label < spins->labels; label++)
        fetch_ghosts(lattice, at, (real *)spins->state + label * plane, sizeof(real));
}

// Calls `function` with the degree, and whether couplings differ, as constants.
#define WITH_STENCIL(lattice, spins, function, ...)                                                \
    ((spins)->couplings ? WITH_DEGREE((lattice)->degree, function, true, __VA_ARGS__)              \
                        : WITH_DEGREE((lattice)->degree, function, false, __VA_ARGS__))
