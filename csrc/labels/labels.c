// The hash table is so sparse that nearly every cell is found at once, by a branch that predicts.
#include "labels.h"

#include <stdbool.h>
#include <string.h>

enum { SLOT_BITS = 13, SLOTS = 1 << SLOT_BITS, VACANT = FI_MOST_LABELS, HEAD_BYTES = 24 };

typedef struct {
    uint64_t head[HEAD_BYTES / 8], length;
} text_key;

static inline size_t slot_of(uint64_t word) {
    return (word ^ word >> 32) * 0x9E3779B97F4A7C15u >> (64 - SLOT_BITS);
}

int FI_TARGETED(fi_number_words)(const uint64_t *words, size_t rows, uint8_t *codes,
                                 int64_t *first_rows) {
    uint8_t table[SLOTS];
    uint64_t known[FI_MOST_LABELS];
    int count = 0;
    memset(table, VACANT, sizeof table);
    for (size_t row = 0; row < rows; row++) {
        size_t slot = slot_of(words[row]);
        while (table[slot] != VACANT && known[table[slot]] != words[row])
            slot = (slot + 1) % SLOTS;
        if (table[slot] == VACANT) {
            if (count == FI_MOST_LABELS)
                return -1;
            known[count] = words[row];
            first_rows[count] = row;
            table[slot] = count++;
        }
        codes[row] = table[slot];
    }
    return count;
}

// The first bytes of a text, padded with zeros. A mask avoids branching on the length.
static inline text_key key_of(const uint8_t *start, size_t length, size_t readable) {
    static const uint64_t ones_then_zeros[2 * HEAD_BYTES / 8] = {UINT64_MAX, UINT64_MAX,
                                                                 UINT64_MAX};
    size_t kept = length < HEAD_BYTES ? length : HEAD_BYTES;
    const uint8_t *mask = (const uint8_t *)ones_then_zeros + HEAD_BYTES - kept;
    uint8_t padded[HEAD_BYTES];
    if (readable < HEAD_BYTES)
        start = memcpy(memset(padded, 0, HEAD_BYTES), start, kept);
    text_key key = {.length = length};
    for (int i = 0; i < HEAD_BYTES / 8; i++) {
        uint64_t word, bits;
        memcpy(&word, start + 8 * i, 8);
        memcpy(&bits, mask + 8 * i, 8);
        key.head[i] = word & bits;
    }
    return key;
}

static inline bool same_key(const text_key *a, const text_key *b) {
    return !((a->head[0] ^ b->head[0]) | (a->head[1] ^ b->head[1]) | (a->head[2] ^ b->head[2]) |
             (a->length ^ b->length));
}

int FI_TARGETED(fi_number_texts)(const uint8_t *text, size_t size, const int64_t *offsets,
                                 size_t rows, uint8_t *codes, int64_t *first_rows) {
    uint8_t table[SLOTS];
    text_key known[FI_MOST_LABELS];
    int count = 0;
    memset(table, VACANT, sizeof table);
    for (size_t row = 0; row < rows; row++) {
        uint64_t start = offsets[row], stop = offsets[row + 1], length = stop - start;
        if (start > stop || stop > size)
            return -1;
        text_key key = key_of(text + start, length, size - start);
        uint64_t digest = key.head[0] + 3 * key.head[1] + 5 * key.head[2] + length, last = 0;
        if (length > HEAD_BYTES)
            memcpy(&last, text + stop - 8, 8);
        size_t slot = slot_of(digest + 9 * last);
        for (; table[slot] != VACANT; slot = (slot + 1) % SLOTS)
            if (same_key(&known[table[slot]], &key) &&
                (length <= HEAD_BYTES ||
                 !memcmp(text + offsets[first_rows[table[slot]]], text + start, length)))
                break;
        if (table[slot] == VACANT) {
            if (count == FI_MOST_LABELS)
                return -1;
            known[count] = key;
            first_rows[count] = row;
            table[slot] = count++;
        }
        codes[row] = table[slot];
    }
    return count;
}
