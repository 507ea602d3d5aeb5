// Sorts positions by their finite values: a radix sort on the 32 leading bits that vary.
#ifndef FI_CONVERGENCE_ARGSORT_H
#define FI_CONVERGENCE_ARGSORT_H

#include <stdint.h>
#include <string.h>

#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)
#define SHORT_RUN 48

// The low half of an item is a position, and the high half is scratch.
typedef uint64_t item;

static inline uint32_t position_of(item entry) { return (uint32_t)entry; }

static inline size_t digit_of(item entry, int pass) {
    return (entry >> (32 + pass * DIGIT_BITS)) % DIGITS;
}

// An integer that sorts as the value does.
static inline uint64_t ordered_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ (-(bits >> 63) | UINT64_C(1) << 63);
}

static void insertion_sort(const double *values, item *items, size_t count) {
    for (size_t next = 1; next < count; next++) {
        item moved = items[next];
        size_t slot = next;
        for (; slot && values[position_of(items[slot - 1])] > values[position_of(moved)]; slot--)
            items[slot] = items[slot - 1];
        items[slot] = moved;
    }
}

static void radix_sort(const double *values, item *items, item *spare, size_t count, uint64_t least,
                       int shift) {
    uint32_t starts[3][DIGITS] = {{0}};
    for (size_t i = 0; i < count; i++) {
        uint32_t position = position_of(items[i]);
        item keyed = spare[i] = (ordered_bits(values[position]) - least) >> shift << 32 | position;
        for (int pass = 0; pass < 3; pass++)
            starts[pass][digit_of(keyed, pass)]++;
    }
    uint32_t totals[3] = {0};
    for (size_t digit = 0; digit < DIGITS; digit++)
        for (int pass = 0; pass < 3; pass++) {
            uint32_t size = starts[pass][digit];
            starts[pass][digit] = totals[pass];
            totals[pass] += size;
        }
    for (int pass = 0; pass < 3; pass++) {
        const item *from = pass == 1 ? items : spare;
        item *to = pass == 1 ? spare : items;
        for (size_t i = 0; i < count; i++)
            to[starts[pass][digit_of(from[i], pass)]++] = from[i];
    }
}

// Runs that share their leading bits are sorted again on the rest, so this recurses at most once.
static void argsort(const double *values, item *items, item *spare, size_t count) {
    if (count <= SHORT_RUN) {
        insertion_sort(values, items, count);
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = ordered_bits(values[position_of(items[i])]);
        least = bits < least ? bits : least;
        most = bits > most ? bits : most;
    }
    if (least == most)
        return;
    int shift = (most - least) >> 32 ? 32 - __builtin_clzll(most - least) : 0;
    radix_sort(values, items, spare, count, least, shift);
    for (size_t start = 0, end; shift && start < count; start = end) {
        for (end = start + 1; end < count && items[end] >> 32 == items[start] >> 32;)
            end++;
        if (end - start > 1)
            argsort(values, items + start, spare, end - start);
    }
}

#endif
