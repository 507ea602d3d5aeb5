// Mean-field coordinate ascent on Ising spins and Potts labels, for one float type.
#include "lattice/tiles.h"

#include "lattice/labels.h"

typedef struct {
    const fi_spins *spins;
    const fi_relaxation *plan;
} relax_job;

#define PREFETCH_CELLS 256

FI_INLINE void zero_padding(real *tile) {
    FOR_TILE_VECTORS {
        vreal mean = rload(tile + k * LANES);
        rstore(tile + k * LANES, rwhere(holds_site(mean), mean));
    }
}

// Every cell of a visit, with no record of changes. One update is too long a chain for the
// processor to overlap with the next, so each turn of the loop takes five vectors a stage further.
FI_INLINE void relax_all_spins(int degree, bool weighted, bool clamp, const fi_lattice *lattice,
                               const fi_spins *spins, visit at, const batch *work) {
    stencil s = stencil_of(degree, weighted, lattice, spins, at.colour, 0);
    tanh_slope slope = rtanh_slope(work->beta);
    vreal field = {0};
    split_power power = {0};
    pade_terms terms = {0};
    quotient ratio = {0};
#define NEXT_STAGE(cell)                                                                           \
    ratio = rtanh_quotient(rpade_end(terms)), terms = rpade_terms(power),                          \
    power = clamp ? rtanh_begin(field, slope) : rsplit(field, slope.factor),                       \
    field = local_field(degree, weighted, &s, cell)
    FI_UNROLL for (int k = 0; k < 4; k++) NEXT_STAGE(at.begin + k * LANES);
    for (int64_t cell = at.begin; cell < at.end; cell += 2 * LANES) {
        __builtin_prefetch(s.neighbours[0] + cell + PREFETCH_CELLS);
        __builtin_prefetch(s.field + cell + PREFETCH_CELLS);
        FI_UNROLL for (int k = 0; k < 2; k++) {
            rstore(s.own + cell + k * LANES, ratio.above / ratio.below);
            NEXT_STAGE(cell + (k + 4) * LANES);
        }
    }
    for (int64_t tile = at.begin / FI_TILE; tile < at.end / FI_TILE; tile += 8)
        for (uint64_t ragged = eight_flags(work->kinds + tile) & FI_RAGGED * EACH_BYTE; ragged;
             ragged &= ragged - 1)
            zero_padding(s.own + (tile + __builtin_ctzll(ragged) / 8) * FI_TILE);
}

// The listed tiles, three in flight.
FI_INLINE void relax_spins(int degree, bool weighted, const fi_lattice *lattice,
                           const fi_spins *spins, int64_t colour, batch *work) {
    stencil s = stencil_of(degree, weighted, lattice, spins, colour, 0);
    tanh_slope slope = rtanh_slope(work->beta);
    vreal tolerance = rsplat(work->tolerance), fields[TILE_VECTORS];
    split_power powers[TILE_VECTORS];
    int64_t *tiles = work->tiles, *end = tiles + work->count;
    uint8_t *moved = work->moved;
    FOR_TILE_VECTORS {
        vreal first = local_field(degree, weighted, &s, tiles[0] * FI_TILE + k * LANES);
        powers[k] = rtanh_begin(first, slope);
        fields[k] = local_field(degree, weighted, &s, tiles[1] * FI_TILE + k * LANES);
    }
    for (; tiles < end; tiles++) {
        int64_t tile = tiles[0], ahead = tiles[2];
        vmask changed = {0};
        FOR_TILE_VECTORS {
            real *own = s.own + tile * FI_TILE + k * LANES;
            vreal mean = rtanh_end(powers[k]);
            changed |= rabs(mean - rload(own)) >= tolerance;
            rstore(own, rwhere(holds_site(mean), mean));
            powers[k] = rtanh_begin(fields[k], slope);
            fields[k] = local_field(degree, weighted, &s, ahead * FI_TILE + k * LANES);
        }
        moved[tile] = rmask_bits(changed) != 0;
    }
}

static void relax_visit(const fi_lattice *lattice, visit at, const void *argument) {
    const relax_job *job = argument;
    const fi_relaxation *plan = job->plan;
    batch work;
    work.beta = plan->betas[at.sweep];
    work.tolerance = plan->tolerance;
    work.moved = plan->moved + at.colour * (lattice->length / FI_TILE);
    work.kinds = lattice->kinds + at.colour * (lattice->length / FI_TILE);
    fetch_label_ghosts(lattice, at, job->spins);
    if (job->spins->labels == 1 && plan->tolerance == 0) {
        if (work.beta * plan->field_bound < TANH_UNCLAMPED)
            WITH_STENCIL(lattice, job->spins, relax_all_spins, false, lattice, job->spins, at,
                         &work);
        else
            WITH_STENCIL(lattice, job->spins, relax_all_spins, true, lattice, job->spins, at,
                         &work);
        return;
    }
    for (int64_t first = at.begin / FI_TILE, end = at.end / FI_TILE; first < end;
         first += BATCH_TILES) {
        int64_t last = first + BATCH_TILES < end ? first + BATCH_TILES : end, moves = 0;
        if (plan->skip)
            list_unsettled(lattice, at.colour, plan->moved, first, last, &work);
        else
            list_all(first, last, &work);
        for (int64_t tile = first; tile < last; tile += 8)
            memset(work.moved + tile, 0, 8);
        if (work.count == 0)
            continue;
        work.tiles[work.count] = work.tiles[work.count + 1] = work.tiles[0]; // Looked ahead to.
        if (job->spins->labels == 1)
            WITH_STENCIL(lattice, job->spins, relax_spins, lattice, job->spins, at.colour, &work);
        else
            relax_labels(lattice, job->spins, at.colour, &work, plan->scratch);
        for (int64_t tile = first; tile < last; tile += 8)
            moves += eight_flags(work.moved + tile) * EACH_BYTE >> 56;
        plan->moves[at.sweep * lattice->slabs + at.slab] += moves;
    }
}

void REAL_KERNEL(fi_lattice_relax)(const fi_lattice *lattice, const fi_band *band,
                                   const fi_spins *spins, const fi_relaxation *plan) {
    walk(lattice, band, relax_visit, &(relax_job){spins, plan});
}
