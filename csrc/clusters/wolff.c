// One cluster at a time, breadth first. While a site is in the cluster its spin is 0, so that no
// bond can take it again.
#include "clusters/finish.h"

#define DRAWS 1024

typedef struct {
    const int64_t *starts;
    const int32_t *neighbours, *grips;
} rows;

typedef struct {
    int64_t used;
    uint32_t values[DRAWS];
} draw_buffer;

static void refill(draw_buffer *draws, fi_stream *stream) {
    uint64_t words[DRAWS / 2];
    fi_lanes_bits(&stream->lanes, words, DRAWS / 2);
    memcpy(draws->values, words, sizeof words);
}

// Lists the cluster's sites in `links` and their spins in `marks`; returns their number.
static int64_t grow(rows graph, int32_t seed, const fi_cluster_chain *chain, draw_buffer *draws) {
    int8_t *restrict spins = chain->spins, *restrict held = chain->marks;
    int32_t *restrict members = chain->links;
    int64_t size = 1, used = draws->used;
    members[0] = seed;
    held[0] = spins[seed];
    spins[seed] = 0;
    for (int64_t head = 0; head < size; head++) {
        int32_t site = members[head], spin = held[head];
        for (int64_t k = graph.starts[site], end = graph.starts[site + 1]; k < end; k++) {
            if (__builtin_expect(used == DRAWS, 0)) {
                refill(draws, chain->stream);
                used = 0;
                if (fi_stopped(chain->control))
                    return size;
            }
            int32_t other = graph.neighbours[k], theirs = spins[other];
            int32_t joins = spin * graph.grips[k] * theirs > (int32_t)(draws->values[used++] >> 1);
            members[size] = other;
            held[size] = theirs;
            spins[other] = theirs & (joins - 1);
            size += joins;
        }
    }
    draws->used = used;
    return size;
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

int64_t FI_TARGETED(fi_wolff)(const fi_cluster_model *model, const int32_t *grips, int64_t clusters,
                              const fi_cluster_chain *chain) {
    draw_buffer draws = {.used = DRAWS};
    int64_t joined = 0;
    for (int64_t sweep = 0; sweep < chain->sweeps && !fi_stopped(chain->control); sweep++) {
        for (int64_t cluster = 0; cluster < clusters && !fi_stopped(chain->control); cluster++) {
            int32_t seed = fi_next_below(chain->stream, model->sites);
            int64_t size =
                grow((rows){model->starts, model->neighbours, grips}, seed, chain, &draws);
            release(model, chain, size);
            joined += size;
        }
        finish_sweep(model, chain, sweep);
    }
    return joined;
}
