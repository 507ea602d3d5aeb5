// Metropolis and Gibbs sweeps with one coupling and one field: a byte of state and of randomness
// to a spin. A random byte is compared with the leading byte of the chance of a flip, and the one
// site in 256 that ties draws the remaining bits afterwards, so the chances are exact.
#include "lattice/bytes.h"
#include "lattice/walk.h"
#include "simd/random.h"

#define DRAW_CELLS 64       // What one step of the generators serves.
#define SUM_CELLS 128       // Few enough for their sums to fit a byte in every lane.
#define STRETCH_CELLS 16384 // Ties are settled after this many cells.
#define RECENT_SWEEPS 127

typedef struct {
    const fi_uniform_spins *model;
    const fi_chain *chain;
} uniform_job;

typedef struct {
    int8_t *own, *recent;
    const int8_t *live, *neighbours[8];
    const uint64_t *chances;
    fi_stream *stream;
    int64_t bonds, spins; // Over flipped spins: spin times the sum of its neighbours, and spin.
} colour_view;

// For each draw of a stretch, a bit for each of its cells that tied.
typedef uint64_t tie_masks[STRETCH_CELLS / DRAW_CELLS];

// Leading bytes less 128, since bytes compare as signed.
FI_INLINE vi8 leading_bytes(const uint64_t *chances) {
    int8_t entries[FI_SUMS];
    for (int sum = 0; sum < FI_SUMS; sum++)
        entries[sum] = (int)(chances[sum] >> 56) - 128;
    return byte_table(entries);
}

FI_INLINE int64_t total_less_offsets(vu64 sums, int64_t cells) {
    int64_t total = 0;
    FI_UNROLL for (int part = 0; part < LANES64; part++) total += sums[part];
    return total - 128 * LANES8 * (cells / SUM_CELLS);
}

FI_INLINE void flip_by_bytes(int degree, bool symmetric, colour_view *view, vi8 if_up, vi8 if_down,
                             int64_t begin, int64_t end, tie_masks ties) {
    const colour_view v = *view;
    fi_lanes lanes = v.stream->lanes;
    vu64 bonds = {0}, spins = {0};
    char *tied = (char *)ties;
    for (int64_t start = begin; start < end; start += SUM_CELLS) {
        vu8 bond_bytes = vsplat_u8(128), spin_bytes = bond_bytes;
        FI_UNROLL for (int draw = 0; draw < SUM_CELLS; draw += DRAW_CELLS) {
            vu64 words[FI_LANE_VECTORS];
            fi_lanes_next(&lanes, words);
            FI_UNROLL for (int part = 0; part < FI_LANE_VECTORS; part++) {
                int64_t cell = start + draw + part * LANES8;
                vi8 spin = vload_i8(v.own + cell) & vload_i8(v.live + cell), sum = {0};
                FI_UNROLL for (int k = 0; k < degree; k++) sum += vload_i8(v.neighbours[k] + cell);
                vi8 aligned = byte_times_sign(sum, spin);
                vi8 index = aligned + (int8_t)degree + (degree == 8 ? aligned == 8 : (vi8){0});
                vi8 chance = byte_lookup(if_up, index);
                if (!symmetric)
                    chance = byte_by_sign(spin, byte_lookup(if_down, index), chance);
                vi8 flip = chance > (vi8)words[part], lost = flip & spin;
                uint64_t equal = byte_mask_bits(chance == (vi8)words[part]);
                memcpy(tied, &equal, LANES8 / 8);
                tied += LANES8 / 8;
                bond_bytes += (vu8)(flip & aligned);
                spin_bytes += (vu8)lost;
                spin -= lost + lost;
                vstore_i8(v.own + cell, spin);
                vstore_i8(v.recent + cell, vload_i8(v.recent + cell) + spin);
            }
        }
        bonds += byte_sums(bond_bytes);
        spins += byte_sums(spin_bytes);
    }
    v.stream->lanes = lanes;
    view->bonds += total_less_offsets(bonds, end - begin);
    view->spins += total_less_offsets(spins, end - begin);
}

// Takes the first tie of every draw, then the second, so that no branch depends on their number.
FI_INLINE void settle_ties(int degree, colour_view *view, int64_t begin, int64_t end,
                           tie_masks ties) {
    colour_view v = *view;
    uint64_t words[STRETCH_CELLS / DRAW_CELLS];
    int64_t firsts[STRETCH_CELLS / DRAW_CELLS], count = 0;
    for (int64_t first = begin, draw = 0; first < end; first += DRAW_CELLS, draw++) {
        uint64_t mask = ties[draw];
        ties[count] = mask;
        firsts[count] = first;
        count += mask != 0;
    }
    for (int64_t left; count > 0; count = left) {
        fi_lanes_bits(&v.stream->lanes, words, (count + 7) / 8 * 8);
        left = 0;
        for (int64_t i = 0; i < count; i++) {
            uint64_t mask = ties[i];
            int64_t first = firsts[i], cell = first + __builtin_ctzll(mask);
            int64_t spin = v.own[cell], sum = 0;
            FI_UNROLL for (int k = 0; k < degree; k++) sum += v.neighbours[k][cell];
            int64_t aligned = spin * sum, index = aligned + degree - (degree == 8 && aligned == 8);
            int64_t flip = -(int64_t)(words[i] < v.chances[(spin & FI_SUMS) + index] << 8);
            v.own[cell] = spin - 2 * (flip & spin);
            v.recent[cell] -= 2 * (flip & spin);
            v.bonds += flip & aligned;
            v.spins += flip & spin;
            firsts[left] = first;
            ties[left] = mask &= mask - 1;
            left += mask != 0;
        }
    }
    *view = v;
}

FI_INLINE void sample_cells(int degree, colour_view *view, visit at) {
    vi8 if_up = leading_bytes(view->chances), if_down = leading_bytes(view->chances + FI_SUMS);
    tie_masks ties;
    for (int64_t begin = at.begin; begin < at.end; begin += STRETCH_CELLS) {
        int64_t end = begin + STRETCH_CELLS < at.end ? begin + STRETCH_CELLS : at.end;
        if (vany((vi64)(if_up != if_down)))
            flip_by_bytes(degree, false, view, if_up, if_down, begin, end, ties);
        else
            flip_by_bytes(degree, true, view, if_up, if_down, begin, end, ties);
        settle_ties(degree, view, begin, end, ties);
    }
}

static void move_to_tally(int8_t *restrict recent, float *restrict tally, visit at) {
    for (int64_t cell = at.begin; cell < at.end; cell++) {
        tally[cell] += recent[cell];
        recent[cell] = 0;
    }
}

static void uniform_visit(const fi_lattice *lattice, visit at, const void *argument) {
    const uniform_job *job = argument;
    const fi_uniform_spins *model = job->model;
    int64_t own = at.colour * lattice->length;
    colour_view view = {.own = model->spins + own,
                        .recent = model->recent + own,
                        .live = model->live + own,
                        .chances = model->chances + at.sweep * model->chances_stride,
                        .stream = job->chain->streams + at.slab};
    for (int64_t k = 0; k < lattice->degree; k++)
        view.neighbours[k] = model->spins + lattice->offsets[at.colour * lattice->degree + k];
    fetch_ghosts(lattice, at, model->spins, 1);
    WITH_DEGREE(lattice->degree, sample_cells, &view, at);
    double *changes = job->chain->changes + 2 * (at.sweep * lattice->slabs + at.slab);
    changes[0] += 2 * (model->coupling * view.bonds + model->field * view.spins);
    changes[1] -= 2 * view.spins;
    if ((model->sweeps_left - 1 - at.sweep) % RECENT_SWEEPS == 0)
        move_to_tally(view.recent, (float *)job->chain->tally + own, at);
}

void FI_TARGETED(fi_lattice_sample_uniform)(const fi_lattice *lattice, const fi_band *band,
                                            const fi_uniform_spins *spins, const fi_chain *chain) {
    walk(lattice, band, uniform_visit, &(uniform_job){spins, chain});
}
