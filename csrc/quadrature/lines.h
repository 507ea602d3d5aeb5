// The part of a product grid that a flood has reached, as a queue and a hash table of lines.
#ifndef FI_QUADRATURE_LINES_H
#define FI_QUADRATURE_LINES_H

#include <stdbool.h>
#include <stdlib.h>

#include "quadrature/quadrature.h"

// Holds the memory of one flood to about 350 MB.
enum { MAX_LINES = 1 << 23 };

// Up to 64 consecutive nodes along axis 0, a bit for each. Lines count from 1, and 0 means none.
typedef struct {
    uint64_t key;
    uint64_t claimed; // Evaluated or waiting to be.
    uint64_t waiting;
    uint64_t bright; // Above the threshold, and not yet passed on to the neighbouring lines.
    uint32_t next;
} line;

typedef struct {
    line *all;
    uint32_t *slots;
    uint32_t count, front, back;
    int slot_bits, status;
} lines;

static inline uint32_t *home_slot(const lines *set, uint64_t key) {
    return set->slots + (key * 0x9E3779B97F4A7C15u >> (64 - set->slot_bits));
}

static inline uint32_t *find_slot(const lines *set, uint64_t key) {
    uint32_t *slot = home_slot(set, key), *end = set->slots + ((size_t)1 << set->slot_bits);
    while (*slot && set->all[*slot].key != key)
        slot = slot + 1 == end ? set->slots : slot + 1;
    return slot;
}

// Makes room for half as many lines as slots.
static inline bool resize_lines(lines *set, int slot_bits) {
    size_t room = (size_t)1 << (slot_bits - 1);
    if (room > MAX_LINES) {
        set->status = FI_UNFINISHED;
        return false;
    }
    line *all = realloc(set->all, (room + 1) * sizeof *all);
    free(set->slots);
    set->slots = calloc(2 * room, sizeof *set->slots);
    set->all = all ? all : set->all;
    if (!all || !set->slots) {
        set->status = FI_NO_MEMORY;
        return false;
    }
    set->slot_bits = slot_bits;
    for (uint32_t index = 1; index <= set->count; index++)
        *find_slot(set, all[index].key) = index;
    return true;
}

static inline void claim(lines *set, uint32_t index, uint64_t nodes) {
    line *entry = set->all + index;
    nodes &= ~entry->claimed;
    if (nodes && !entry->waiting) {
        entry->next = 0;
        *(set->front ? &set->all[set->back].next : &set->front) = index;
        set->back = index;
    }
    entry->claimed |= nodes;
    entry->waiting |= nodes;
}

// Queues those of `nodes` that are new on the line with this key.
static inline void request(lines *set, uint64_t key, uint64_t nodes) {
    bool full = set->count == (uint32_t)1 << (set->slot_bits - 1);
    if (set->status || (full && !resize_lines(set, set->slot_bits + 1)))
        return;
    uint32_t *slot = find_slot(set, key);
    if (!*slot) {
        *slot = ++set->count;
        set->all[*slot] = (line){.key = key};
    }
    claim(set, *slot, nodes);
}

#endif
