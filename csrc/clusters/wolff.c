// One cluster at a time, breadth first. While a site is in the cluster its spin is 0, so that no
// bond can take it again.
#include "clusters/finish.h"

#define DRAWS 1024

// A growing cluster, whose sites are in the chain's `links` and their spins in its `marks`.
typedef struct {
    const fi_cluster_chain *chain;
    int64_t size, used, offers;
    uint32_t draws[DRAWS];
    // The sites that bonds have offered to the cluster, and their spins.
    int32_t sites[DRAWS + 1];
    int8_t spins[DRAWS + 1];
} search;

// Taking and listing are separate loops. In one, each store's address would hang on the load
// before it, and the processor would run them in single file.
static void settle_offers(search *s) {
    int8_t *restrict spins = s->chain->spins, *restrict held = s->chain->marks;
    int32_t *restrict members = s->chain->links;
    int64_t size = s->size, offers = s->offers;
    for (int64_t i = 0; i < offers; i++) {
        s->spins[i] = spins[s->sites[i]]; // 0 at a site's second offer.
        spins[s->sites[i]] = 0;
    }
    for (int64_t i = 0; i < offers; i++) {
        int8_t taken = s->spins[i];
        members[size] = s->sites[i];
        held[size] = taken;
        size += taken & 1;
    }
    s->size = size;
    s->offers = 0;
}

static void refill(search *s) {
    uint64_t words[DRAWS / 2];
    fi_lanes_bits(&s->chain->stream->lanes, words, DRAWS / 2);
    memcpy(s->draws, words, sizeof words);
    s->used = 0;
}

// Lists the site if the bond holds and its spin is the one that would join.
FI_INLINE int64_t offer(search *s, int64_t offers, int32_t site, int32_t spin, int32_t grip,
                        uint32_t draw, const int8_t *spins) {
    int32_t theirs = spins[site];
    s->sites[offers] = site;
    return offers + (spin * grip * theirs > (int32_t)(draw >> 1));
}

// Draws for every bond of the members [head, tail).
static void make_offers(const fi_cluster_model *model, const fi_wolff_bonds *bonds, search *s,
                        int64_t head, int64_t tail) {
    const int32_t *members = s->chain->links, *grips = bonds->grips;
    const int8_t *held = s->chain->marks, *spins = s->chain->spins;
    const uint8_t *typical = bonds->typical;
    int64_t used = s->used, offers = 0, example = bonds->example;
    const int32_t *usual = model->neighbours + model->starts[example];
    const int32_t *usual_grips = grips + model->starts[example];
    int64_t degree = model->starts[example + 1] - model->starts[example];
    for (; head < tail; head++) {
        int32_t site = members[head], spin = held[head], shift = site - example;
        if (typical[site] && degree == 4 && used + 4 <= DRAWS) {
            FI_UNROLL for (int k = 0; k < 4; k++) offers =
                offer(s, offers, usual[k] + shift, spin, usual_grips[k], s->draws[used++], spins);
            continue;
        }
        // A typical site borrows the example's row, which spares a trip to memory for its own.
        int32_t row = typical[site] ? example : site;
        for (int64_t k = model->starts[row], end = model->starts[row + 1]; k < end; k++) {
            if (used == DRAWS) {
                s->offers = offers;
                settle_offers(s);
                refill(s);
                used = offers = 0;
            }
            int32_t other = model->neighbours[k] + (site - row);
            offers = offer(s, offers, other, spin, grips[k], s->draws[used++], spins);
        }
    }
    s->used = used;
    s->offers = offers;
}

static int64_t grow(const fi_cluster_model *model, const fi_wolff_bonds *bonds, search *s, int32_t seed) {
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

int64_t FI_TARGETED(fi_wolff)(const fi_cluster_model *model, const fi_wolff_bonds *bonds, int64_t clusters,
                              const fi_cluster_chain *chain) {
    search s = {.chain = chain, .used = DRAWS};
    int64_t joined = 0;
    for (int64_t sweep = 0; sweep < chain->sweeps && !fi_stopped(chain->control); sweep++) {
        for (int64_t cluster = 0; cluster < clusters && !fi_stopped(chain->control); cluster++) {
            int32_t seed = fi_next_below(chain->stream, model->sites);
            int64_t size =
                grow(model, bonds, &s, seed);
            release(model, chain, size);
            joined += size;
        }
        finish_sweep(model, chain, sweep);
    }
    return joined;
}
