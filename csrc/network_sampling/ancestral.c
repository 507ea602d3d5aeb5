// Ancestral sampling, a variable at a time over a chunk of rows.
#include <stdlib.h>

#include "network_sampling.h"
#include "simd/random.h"

// Whole numbers that sum to 2^32. Rounding the running sum keeps an impossible state at zero.
static void round_shares(const double *row, int32_t size, int32_t slots, int64_t *shares) {
    double total = 0, running = 0;
    int64_t before = 0;
    for (int32_t state = 0; state < size; state++)
        total += row[state];
    for (int32_t state = 0; state < slots; state++) {
        running += state < size ? row[state] : 0;
        int64_t reached = (int64_t)(running / total * 0x1p32 + 0.5);
        shares[state] = reached - before;
        before = reached;
    }
}

// Vose's (1991) pairing. `stack` holds the poor slots from its front and the rich from its back.
static void pair_slots(int64_t *shares, int bits, int32_t *stack, uint32_t *slots) {
    int32_t count = 1 << bits, poor = 0, rich = count;
    int64_t full = (int64_t)1 << (32 - bits);
    for (int32_t slot = 0; slot < count; slot++) {
        slots[slot] = (uint32_t)slot << (32 - bits);
        stack[shares[slot] < full ? poor++ : --rich] = slot;
    }
    while (poor) {
        int32_t taker = stack[--poor], giver = stack[rich];
        slots[taker] = (uint32_t)giver << (32 - bits) | (uint32_t)shares[taker];
        shares[giver] -= full - shares[taker];
        if (shares[giver] < full)
            stack[poor++] = stack[rich++];
    }
}

int FI_TARGETED(fi_fill_aliases)(const fi_network *network, fi_aliases aliases) {
    enum { MOST_SLOTS = 1 << 15 };
    int64_t *shares = malloc(MOST_SLOTS * (sizeof(int64_t) + sizeof(int32_t)));
    if (!shares)
        return -1;
    for (int32_t v = 0; v < network->count; v++) {
        int32_t size = network->sizes[v], bits = aliases.bits[v];
        uint32_t *slots = aliases.slots + aliases.slot_start[v];
        for (int64_t at = network->table_start[v]; at < network->table_start[v + 1]; at += size) {
            round_shares(network->tables + at, size, 1 << bits, shares);
            pair_slots(shares, bits, (int32_t *)(shares + MOST_SLOTS), slots);
            slots += 1 << bits;
        }
    }
    free(shares);
    return 0;
}

typedef struct {
    char *codes;
    ptrdiff_t stride;
    size_t rows;
    uint32_t index[FI_CHUNK_ROWS];
    union {
        uint64_t words[FI_CHUNK_ROWS / 2];
        uint32_t halves[FI_CHUNK_ROWS];
    } random;
} chunk;

FI_INLINE uint32_t code_at(bool wide, const void *restrict column, size_t row) {
    return wide ? ((const uint16_t *)column)[row] : ((const uint8_t *)column)[row];
}

FI_INLINE void set_code(bool wide, void *restrict column, size_t row, uint32_t code) {
    if (wide)
        ((uint16_t *)column)[row] = (uint16_t)code;
    else
        ((uint8_t *)column)[row] = (uint8_t)code;
}

// Adds to each row's index the number of its parents' combination, times `stride`.
FI_INLINE void add_parents(bool wide, const fi_network *network, int32_t v, uint32_t stride,
                           chunk *restrict c) {
    for (int i = fi_family_size(network, v) - 2; i >= 0; i--) {
        int32_t parent = fi_family(network, v)[i];
        const char *restrict column = c->codes + parent * c->stride;
        for (size_t row = 0, rows = c->rows; row < rows; row++)
            c->index[row] += stride * code_at(wide, column, row);
        stride *= network->sizes[parent];
    }
}

FI_INLINE void draw_variable(bool wide, const fi_network *network, fi_aliases aliases, int32_t v,
                             fi_lanes *lanes, chunk *restrict c) {
    const uint32_t *restrict slots = aliases.slots + aliases.slot_start[v];
    char *restrict column = c->codes + v * c->stride;
    int bits = aliases.bits[v], shift = 32 - bits;
    size_t rows = c->rows;
    fi_lanes_bits(lanes, c->random.words, (rows + 15) / 16 * 8);
    for (size_t row = 0; row < rows; row++)
        c->index[row] = c->random.halves[row] >> shift;
    add_parents(wide, network, v, 1u << bits, c);
    _Pragma("GCC unroll 8") for (size_t row = 0; row < rows; row++) c->index[row] =
        slots[c->index[row]];
    for (size_t row = 0; row < rows; row++) {
        uint32_t random = c->random.halves[row], slot = c->index[row];
        set_code(wide, column, row, (random << bits < slot << bits ? random : slot) >> shift);
    }
}

FI_INLINE void weigh_variable(bool wide, const fi_network *network, int32_t v, uint32_t state,
                              chunk *restrict c, double *log_weights) {
    const double *table = network->tables + network->table_start[v];
    for (size_t row = 0; row < c->rows; row++) {
        set_code(wide, c->codes + v * c->stride, row, state);
        c->index[row] = state;
    }
    add_parents(wide, network, v, network->sizes[v], c);
    for (size_t row = 0; log_weights && row < c->rows; row += LANES64) {
        size_t count = c->rows - row < LANES64 ? c->rows - row : LANES64;
        vf64 chance = {0};
        FI_UNROLL for (size_t lane = 0; lane < LANES64; lane++) chance[lane] =
            lane < count ? table[c->index[row + lane]] : 1;
        vstore_first(log_weights + row, count,
                     vload_first(log_weights + row, count) + vlog(chance));
    }
}

FI_INLINE void draw_chunk(bool wide, const fi_network *network, fi_aliases aliases,
                          const fi_draws *draws, size_t first, chunk *c) {
    double *log_weights = draws->log_weights ? draws->log_weights + first : NULL;
    fi_stream stream;
    fi_stream_seed(&stream, draws->key, draws->first_chunk + first / FI_CHUNK_ROWS);
    c->codes = draws->codes + (wide ? 2 * first : first);
    if (log_weights)
        memset(log_weights, 0, c->rows * sizeof *log_weights);
    for (int32_t v = 0; v < network->count; v++)
        if (draws->evidence[v] < 0)
            draw_variable(wide, network, aliases, v, &stream.lanes, c);
        else
            weigh_variable(wide, network, v, draws->evidence[v], c, log_weights);
}

void FI_TARGETED(fi_draw_rows)(const fi_network *network, fi_aliases aliases, const fi_draws *draws,
                               fi_control *control) {
    chunk c;
    c.stride = draws->variable_stride;
    for (size_t first = 0; first < draws->rows && !fi_stopped(control); first += FI_CHUNK_ROWS) {
        c.rows = draws->rows - first < FI_CHUNK_ROWS ? draws->rows - first : FI_CHUNK_ROWS;
        if (draws->wide)
            draw_chunk(true, network, aliases, draws, first, &c);
        else
            draw_chunk(false, network, aliases, draws, first, &c);
        fi_advance(control, c.rows);
    }
}
