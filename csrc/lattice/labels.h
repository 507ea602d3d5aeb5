// The mean-field update of Potts labels, for one float type: a softmax with lanes across sites.
//
// Most logits can be exponentiated as they are, which saves the pass that finds their maximum. A
// block whose weights then sum to too much or too little is done again with it.

#define BLOCK_TILES (FI_POTTS_BLOCK / FI_TILE)

// Weights under e^LEAST_LOGIT count as 0, so that no subnormal number slows a sweep.
#define LEAST_LOGIT (FI_REAL_BITS == 32 ? -55 : -300)
#define GREATEST_LOGIT 31
#define SAFE_TOTAL ((real)1e13)

typedef struct {
    const fi_lattice *lattice;
    const fi_spins *spins;
    int64_t colour, count;
    const int64_t *tiles;
    double beta;
    real *weights; // (labels, FI_POTTS_BLOCK)
    real peaks[FI_POTTS_BLOCK], totals[FI_POTTS_BLOCK];
} label_block;

#define FOR_BLOCK_VECTORS(tiles, count)                                                            \
    for (int64_t i = 0; i < (count); i++)                                                          \
    FI_UNROLL for (int64_t lane = 0, cell = (tiles)[i] * FI_TILE, slot = i * FI_TILE;              \
                   lane < FI_TILE; lane += LANES, cell += LANES, slot += LANES)

FI_INLINE void find_peaks(int degree, bool weighted, label_block *b) {
    for (int64_t slot = 0; slot < b->count * FI_TILE; slot++)
        b->peaks[slot] = -INFINITY;
    for (int64_t label = 0; label < b->spins->labels; label++) {
        stencil s = stencil_of(degree, weighted, b->lattice, b->spins, b->colour, label);
        FOR_BLOCK_VECTORS(b->tiles, b->count)
        rstore(b->peaks + slot,
               rmax(rload(b->peaks + slot), local_field(degree, weighted, &s, cell)));
    }
}

// Each turn of the loop finishes one tile's weights and finds the next one's logits.
FI_INLINE void weigh_labels(int degree, bool weighted, label_block *b) {
    const int64_t *tiles = b->tiles, count = b->count, labels = b->spins->labels;
    int64_t plane = b->lattice->colours * b->lattice->length;
    vreal factor = rsplat(FI_LOG2E * b->beta), logits[TILE_VECTORS];
    vreal least = rsplat(LEAST_LOGIT / b->beta), greatest = rsplat(GREATEST_LOGIT / b->beta);
    real *weights = b->weights;
    memset(b->totals, 0, count * FI_TILE * sizeof(real));
    for (int64_t label = 0; label < labels; label++, weights += FI_POTTS_BLOCK) {
        stencil s = stencil_of(degree, weighted, b->lattice, b->spins, b->colour, label);
        // The runs are too short, and too many, for the processor to see them coming.
        int64_t next = label + 1 < labels ? plane : FI_POTTS_BLOCK - label * plane;
        FOR_TILE_VECTORS logits[k] =
            local_field(degree, weighted, &s, tiles[0] * FI_TILE + k * LANES);
        for (int64_t i = 0; i < count; i++) {
            int64_t ahead = tiles[i + 1] * FI_TILE;
            __builtin_prefetch(s.field + next + ahead);
            __builtin_prefetch(s.neighbours[0] + next + ahead);
            __builtin_prefetch(s.own + ahead, 1, 2);
            FOR_TILE_VECTORS {
                int64_t slot = i * FI_TILE + k * LANES;
                vreal logit = rmin(greatest, logits[k] - rload(b->peaks + slot));
                power_of_two p = rpade(rsplit(logit, factor));
                vreal weight = rwhere(logit > least, p.scale * p.above / p.below);
                logits[k] = local_field(degree, weighted, &s, ahead + k * LANES);
                rstore(weights + slot, weight);
                rstore(b->totals + slot, rload(b->totals + slot) + weight);
            }
        }
    }
}

// Inverts the totals, leaving 0 where there is no site; returns whether they were all safe.
static bool invert_totals(label_block *b) {
    const real *field = (const real *)b->spins->field + b->colour * b->lattice->length;
    vmask unsafe = {0};
    FOR_BLOCK_VECTORS(b->tiles, b->count) {
        vreal total = rload(b->totals + slot), inverse = 1 / total;
        vmask live = holds_site(rload(field + cell));
        unsafe |= live & (rmax(total, inverse) > SAFE_TOTAL);
        rstore(b->totals + slot, rwhere(live, inverse));
    }
    return !rmask_bits(unsafe);
}

// Stores the normalised weights, and if `tracked` marks the tiles that moved.
FI_INLINE void store_labels(bool tracked, const label_block *b, const batch *work) {
    const int64_t *tiles = b->tiles, count = b->count;
    const real *weights = b->weights;
    real *own = (real *)b->spins->state + b->colour * b->lattice->length;
    real change[FI_POTTS_BLOCK] = {0};
    int64_t plane = b->lattice->colours * b->lattice->length;
    for (int64_t left = b->spins->labels; left > 0; left--, own += plane, weights += FI_POTTS_BLOCK)
        FOR_BLOCK_VECTORS(tiles, count) {
            vreal next = rload(weights + slot) * rload(b->totals + slot);
            if (tracked)
                rstore(change + slot, rmax(rload(change + slot), rabs(next - rload(own + cell))));
            rstore(own + cell, next);
        }
    if (tracked)
        FOR_BLOCK_VECTORS(tiles, count) {
            vmask moved = (rload(change + slot) >= work->tolerance) & (rload(b->totals + slot) > 0);
            work->moved[tiles[i]] |= rmask_bits(moved) != 0;
        }
}

static void relax_labels(const fi_lattice *lattice, const fi_spins *spins, int64_t colour,
                         const batch *work, real *scratch) {
    label_block b = {lattice, spins, colour, .beta = work->beta, .weights = scratch};
    bool needs_peaks = false;
    for (int64_t done = 0; done < work->count; done += BLOCK_TILES) {
        b.tiles = work->tiles + done;
        b.count = work->count - done < BLOCK_TILES ? work->count - done : BLOCK_TILES;
        for (;; needs_peaks = true) {
            if (needs_peaks)
                WITH_STENCIL(lattice, spins, find_peaks, &b);
            WITH_STENCIL(lattice, spins, weigh_labels, &b);
            if (invert_totals(&b) || needs_peaks)
                break;
        }
        if (work->tolerance > 0)
            store_labels(true, &b, work);
        else
            store_labels(false, &b, work);
    }
}
