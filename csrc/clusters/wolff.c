// One cluster at a time, breadth first. While a site is in the cluster its spin is 0, so that no
// bond can take it again.
#include "clusters/finish.h"

#define DRAWS 1024

typedef int32_t quad __attribute__((vector_size(16), aligned(4)));
typedef uint32_t unsigned_quad __attribute__((vector_size(16), aligned(4)));

// For each mask of four bits, the positions of those that are set.
static const quad SET_BITS[16] = {{0},    {0},       {1},       {0, 1},      {2},    {0, 2},
                                  {1, 2}, {0, 1, 2}, {3},       {0, 3},      {1, 3}, {0, 1, 3},
                                  {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};

// Appends the sites whose mask is set; it may write four.
FI_INLINE int append_chosen(int32_t *list, quad sites, quad mask) {
#if defined(FI_AVX2) || defined(FI_AVX512)
    int bits = _mm_movemask_ps((__m128)mask);
    *(quad *)list = (quad)_mm_permutevar_ps((__m128)sites, (__m128i)SET_BITS[bits]);
    return __builtin_popcount(bits);
#else
    int bits = (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
    FI_UNROLL for (int k = 0; k < 4; k++) list[k] = sites[SET_BITS[bits][k]];
    return -(mask[0] + mask[1] + mask[2] + mask[3]);
#endif
}

// A growing cluster, whose sites are in the chain's `links` and their spins in its `marks`.
// Each draw decides one bond's offer; those from `settled` to `used` are pending.
typedef struct {
    const fi_cluster_chain *chain;
    int64_t size, settled, used;
    uint32_t draws[DRAWS];
    int32_t sites[DRAWS + 4], holds[DRAWS + 4];
} search;

// Deciding and listing are separate loops. In one, each store's address would hang on the decision
// before it, and the processor would run them in single file.
static void settle_offers(search *s) {
    int8_t *restrict spins = s->chain->spins, *restrict held = s->chain->marks, taken[DRAWS];
    int32_t *restrict members = s->chain->links, offered[DRAWS + 4];
    int64_t size = s->size, count = 0;
    *(quad *)(s->holds + s->used) = (quad){0};
    for (int64_t i = s->settled, used = s->used; i < used; i += 4)
        count += append_chosen(offered + count, *(quad *)(s->sites + i), *(quad *)(s->holds + i));
    for (int64_t i = 0; i < count; i++) {
        taken[i] = spins[offered[i]]; // 0 at a site's second offer.
        spins[offered[i]] = 0;
    }
    for (int64_t i = 0; i < count; i++) {
        members[size] = offered[i];
        held[size] = taken[i];
        size += taken[i] & 1;
    }
    s->size = size;
    s->settled = s->used;
}

static void refill(search *s) {
    uint64_t words[DRAWS / 2];
    settle_offers(s);
    fi_lanes_bits(&s->chain->stream->lanes, words, DRAWS / 2);
    memcpy(s->draws, words, sizeof words);
    s->settled = s->used = 0;
}

FI_INLINE void offer(search *s, int64_t at, int32_t site, int32_t grip, const int8_t *spins) {
    s->sites[at] = site;
    s->holds[at] = -(grip * spins[site] > (int32_t)(s->draws[at] >> 1));
}

// Offers along any row. A typical site borrows the example's, which is in the cache.
static void offer_row(const fi_cluster_model *model, const fi_wolff_bonds *bonds, search *s,
                      int32_t site, int32_t spin) {
    int32_t row = bonds->typical[site] ? bonds->example : site;
    const int32_t *neighbours = model->neighbours, *grips = bonds->grips;
    const int8_t *spins = s->chain->spins;
    for (int64_t k = model->starts[row], end = model->starts[row + 1]; k < end;) {
        if (s->used == DRAWS)
            refill(s);
        int64_t at = s->used, stop = k + DRAWS - at < end ? k + DRAWS - at : end;
        for (; k < stop; k++)
            offer(s, at++, neighbours[k] + (site - row), spin * grips[k], spins);
        s->used = at;
    }
}

// Offers along every bond of the members [head, tail), unrolled inside a square lattice.
static void make_offers(const fi_cluster_model *model, const fi_wolff_bonds *bonds, search *s,
                        int64_t head, int64_t tail) {
    const int32_t *members = s->chain->links;
    const int8_t *held = s->chain->marks, *spins = s->chain->spins;
    const uint8_t *typical = bonds->typical;
    const int64_t *row = model->starts + bonds->example;
    bool square = row[1] - row[0] == 4;
    quad steps = {0}, grips = {0};
    for (int k = 0; square && k < 4; k++) {
        steps[k] = model->neighbours[row[0] + k] - bonds->example;
        grips[k] = bonds->grips[row[0] + k];
    }
    for (; head < tail; head++) {
        int64_t at = s->used;
        for (; square && head < tail && typical[members[head]] && at + 4 <= DRAWS; head++) {
            int32_t site = members[head], spin = held[head];
            const int8_t *near = spins + site;
            quad theirs = {near[steps[0]], near[steps[1]], near[steps[2]], near[steps[3]]};
            *(quad *)(s->sites + at) = site + steps;
            *(quad *)(s->holds + at) =
                spin * grips * theirs > (quad)(*(unsigned_quad *)(s->draws + at) >> 1);
            at += 4;
        }
        s->used = at;
        if (head < tail)
            offer_row(model, bonds, s, members[head], held[head]);
    }
}

static int64_t grow(const fi_cluster_model *model, const fi_wolff_bonds *bonds, search *s,
                    int32_t seed) {
    const fi_cluster_chain *chain = s->chain;
    chain->links[0] = seed;
    chain->marks[0] = chain->spins[seed];
    chain->spins[seed] = 0;
    s->size = 1;
    for (int64_t head = 0, tail; head < s->size && !fi_stopped(chain->control); head = tail) {
        tail = s->size;
        make_offers(model, bonds, s, head, tail);
        settle_offers(s);
    }
    return s->size;
}

// Puts the spins back, reversed unless the field forbids it by Metropolis's rule.
static void release(const fi_cluster_model *model, const fi_cluster_chain *chain, int64_t size) {
    const int32_t *members = chain->links;
    const int8_t *held = chain->marks;
    int8_t *restrict spins = chain->spins, sign = -1;
    if (model->field) {
        double pull = 0;
        for (int64_t i = 0; i < size; i++)
            pull += model->field[members[i]] * held[i];
        if (fi_next_uniform(chain->stream) >= exp(-2 * model->beta * pull))
            sign = 1;
    }
    for (int64_t i = 0; i < size; i++)
        spins[members[i]] = sign * held[i];
}

int64_t FI_TARGETED(fi_wolff)(const fi_cluster_model *model, const fi_wolff_bonds *bonds,
                              int64_t clusters, const fi_cluster_chain *chain) {
    search s = {.chain = chain, .settled = DRAWS, .used = DRAWS};
    int64_t joined = 0;
    for (int64_t sweep = 0; sweep < chain->sweeps && !fi_stopped(chain->control); sweep++) {
        for (int64_t cluster = 0; cluster < clusters && !fi_stopped(chain->control); cluster++) {
            int32_t seed = fi_next_below(chain->stream, model->sites);
            int64_t size = grow(model, bonds, &s, seed);
            release(model, chain, size);
            joined += size;
        }
        finish_sweep(model, chain, sweep);
    }
    return joined;
}
