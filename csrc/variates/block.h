// Variates are made a block at a time, in arrays that are padded to whole groups of 16. Random
// words are used up by the group, so every target draws the same ones.
#ifndef FI_VARIATES_BLOCK_H
#define FI_VARIATES_BLOCK_H

#include "simd/random.h"
#include "variates/variates.h"

#define BLOCK 512
#define EACH_VECTOR(at, count) for (size_t at = 0; at < padded(count); at += LANES64)

typedef double column[BLOCK] __attribute__((aligned(64)));

// The two parameters of `count` variates. If they do not vary, every entry is the same.
typedef struct {
    column first, second;
    size_t count;
    bool varies;
} block;

FI_INLINE size_t padded(size_t count) { return (count + 15) & ~(size_t)15; }

FI_INLINE void pad_column(double *values, size_t count) {
    for (size_t at = count; at < padded(count); at++)
        values[at] = values[0];
}

static inline void load_column(double *to, fi_parameter from, size_t start, size_t count) {
    if (from.varies) {
        memcpy(to, from.values + start, count * sizeof *to);
        pad_column(to, count);
    } else if (start == 0) {
        EACH_VECTOR(at, count) vstore(to + at, vsplat(*from.values));
    }
}

// Moves on to the block at `start`, of `total` variates. Blocks must come in order.
static inline void load_block(block *to, const fi_parameter from[2], size_t start, size_t total) {
    to->count = total - start < BLOCK ? total - start : BLOCK;
    to->varies = from[0].varies || from[1].varies;
    load_column(to->first, from[0], start, to->count);
    load_column(to->second, from[1], start, to->count);
}

// Positions in a block, in rising order.
typedef struct {
    uint16_t at[BLOCK];
    size_t count;
} selection;

// The positions of the first `count` masks that are set. Packing 64 masks into a word first
// avoids a mispredicted branch for each of them.
static inline void select_set(const vi64 *masks, size_t count, selection *chosen) {
    size_t found = 0;
    for (size_t start = 0; start < count; start += 64) {
        size_t length = count - start < 64 ? count - start : 64;
        vu64 packed = {0}, bit = {0};
        FI_UNROLL for (int lane = 0; lane < LANES64; lane++) bit[lane] = 1u << lane;
        for (size_t at = 0; at < length; at += LANES64, bit <<= LANES64)
            packed |= (vu64)masks[(start + at) / LANES64] & bit;
        uint64_t word = 0;
        FI_UNROLL for (int lane = 0; lane < LANES64; lane++) word |= packed[lane];
        for (word &= UINT64_MAX >> (64 - length); word; word &= word - 1)
            chosen->at[found++] = (uint16_t)(start + __builtin_ctzll(word));
    }
    chosen->count = found;
}

// `to` may be `from`.
static inline void gather(const double *from, const selection *chosen, double *to) {
    for (size_t at = 0; at < chosen->count; at++)
        to[at] = from[chosen->at[at]];
    pad_column(to, chosen->count);
}

static inline void scatter(const double *from, const selection *chosen, double *to) {
    for (size_t at = 0; at < chosen->count; at++)
        to[chosen->at[at]] = from[at];
}

static inline void gather_block(const block *from, const selection *chosen, block *to) {
    gather(from->first, chosen, to->first);
    gather(from->second, chosen, to->second);
    to->count = chosen->count;
    to->varies = from->varies;
}

#endif
