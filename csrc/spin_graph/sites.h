// Mean-field sweeps and single chains, for one float type. Lanes run across the sites of a colour.
#include "core/real.h"
#include "spin_graph/spin_graph.h"

#define BLOCK_SITES 256

typedef struct {
    int64_t first, count;
} block;

FI_INLINE real dot(const real *a, const real *b, int64_t count) {
    vreal sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        FI_UNROLL for (int k = 0; k < 4; k++) sums[k] =
            rfma(rload(a + i + k * LANES), rload(b + i + k * LANES), sums[k]);
    for (; i + LANES <= count; i += LANES)
        sums[0] = rfma(rload(a + i), rload(b + i), sums[0]);
    sums[1] = rfma(rload_first(a + i, count - i), rload_first(b + i, count - i), sums[1]);
    return rsum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

FI_INLINE bool rows_are_alike(const int64_t *starts, int rows) {
    bool alike = true;
    FI_UNROLL for (int row = 1; row < rows; row++) alike &=
        starts[row + 1] - starts[row] == starts[1] - starts[0];
    return alike;
}

// Several rows of one degree at once, so that their sums overlap.
FI_INLINE void gather_rows(int rows, int64_t degree, const real *couplings,
                           const int32_t *neighbours, const real *state, const real *field,
                           real *fields) {
    real sums[4];
    FI_UNROLL for (int row = 0; row < rows; row++) sums[row] = field[row];
    for (const real *end = couplings + degree; couplings < end; couplings++, neighbours++) {
        __asm__("" : "+r"(couplings)); // Vectorising a row this short costs more than it saves.
        FI_UNROLL for (int row = 0; row < rows; row++) sums[row] +=
            couplings[row * degree] * state[neighbours[row * degree]];
    }
    FI_UNROLL for (int row = 0; row < rows; row++) fields[row] = sums[row];
}

// The fields on a block's sites, padded with zeros to whole vectors.
static void gather(const fi_graph *graph, block at, const real *state, real *restrict fields) {
    const real *couplings = graph->couplings, *field = graph->field;
    const int32_t *neighbours = graph->neighbours;
    int64_t k = graph->starts[at.first], others = graph->sites - 1;
    rstore(fields + (at.count - 1) / LANES * LANES, rsplat(0));
    if (graph->colours == graph->sites && graph->starts[graph->sites] == graph->sites * others &&
        others > 2 * LANES) {
        fields[0] = field[at.first] + dot(couplings + k, state, at.first) +
                    dot(couplings + k + at.first, state + at.first + 1, others - at.first);
        return;
    }
    for (int64_t i = 0; i < at.count;) {
        const int64_t *starts = graph->starts + at.first + i;
        int64_t degree = starts[1] - starts[0];
        int together = i + 4 <= at.count && rows_are_alike(starts, 4) ? 4 : 1;
        if (together == 4)
            gather_rows(4, degree, couplings + *starts, neighbours + *starts, state,
                        field + at.first + i, fields + i);
        else
            gather_rows(1, degree, couplings + *starts, neighbours + *starts, state,
                        field + at.first + i, fields + i);
        i += together;
    }
}

// Moves to the next block of sites that share a colour; false after the last.
FI_INLINE bool next_block(const fi_graph *graph, int64_t *colour, block *at) {
    at->first += at->count;
    if (at->first == graph->sites || fi_stopped(graph->control))
        return false;
    *colour += at->first == graph->colour_starts[*colour + 1];
    int64_t left = graph->colour_starts[*colour + 1] - at->first;
    at->count = left < BLOCK_SITES ? left : BLOCK_SITES;
    return true;
}

FI_INLINE vreal load_up_to(const real *from, int64_t count) {
    return count >= LANES ? rload(from) : rload_first(from, count);
}

FI_INLINE void store_up_to(real *to, int64_t count, vreal value) {
    if (count >= LANES)
        rstore(to, value);
    else
        rstore_first(to, count, value);
}

// Returns the number of sweeps before the first in which no mean moved by `tolerance`.
int64_t REAL_KERNEL(fi_graph_relax)(const fi_graph *graph, const double *betas, int64_t sweeps,
                                    double tolerance, void *state) {
    real fields[BLOCK_SITES];
    for (int64_t sweep = 0; sweep < sweeps; sweep++) {
        tanh_slope slope = rtanh_slope(betas[sweep]);
        vreal change = {0};
        block at = {0};
        for (int64_t colour = 0; next_block(graph, &colour, &at);) {
            real *means = (real *)state + at.first;
            gather(graph, at, state, fields);
            for (int64_t i = 0; i < at.count; i += LANES) {
                vreal mean = rtanh_end(rtanh_begin(rload(fields + i), slope));
                change = rmax(change, rabs(mean - load_up_to(means + i, at.count - i)));
                store_up_to(means + i, at.count - i, mean);
            }
        }
        if (rlargest(change) < tolerance)
            return sweep;
    }
    return sweeps;
}

// `changes` gets each sweep's change of the energy and of the magnetisation.
void REAL_KERNEL(fi_graph_sample)(const fi_graph *graph, const fi_graph_sweeps *plan, void *state,
                                  double *changes) {
    real fields[BLOCK_SITES];
    uint64_t words[BLOCK_SITES * sizeof(real) / sizeof(uint64_t)];
    for (int64_t sweep = 0; sweep < plan->sweeps; sweep++, changes += 2) {
        vreal twice_beta = rsplat(2 * plan->betas[sweep]);
        changes[0] = changes[1] = 0;
        block at = {0};
        for (int64_t colour = 0; next_block(graph, &colour, &at);) {
            real *spins = (real *)state + at.first, *tally = (real *)plan->tally + at.first;
            vreal spent = {0}, flipped = {0};
            fi_lanes_bits(&plan->stream->lanes, words,
                          (at.count + DRAW_VALUES - 1) / DRAW_VALUES * FI_STREAM_LANES);
            gather(graph, at, state, fields);
            for (int64_t i = 0; i < at.count; i += LANES) {
                int64_t left = at.count - i;
                vreal spin = load_up_to(spins + i, left), gain = spin * rload(fields + i);
                vreal uniform = runiform(vload_u64(words + i / LANES * LANES64));
                vmask flip = rflips(plan->gibbs, twice_beta * gain, uniform);
                vreal lost = rwhere(flip, spin);
                spin -= lost + lost;
                spent += rwhere(flip, gain);
                flipped += lost;
                store_up_to(spins + i, left, spin);
                store_up_to(tally + i, left, load_up_to(tally + i, left) + spin);
            }
            changes[0] += 2.0 * rsum(spent);
            changes[1] -= 2.0 * rsum(flipped);
        }
    }
}
