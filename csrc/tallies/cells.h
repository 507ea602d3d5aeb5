// Which cell of a table each row falls in.
#ifndef FI_TALLIES_CELLS_H
#define FI_TALLIES_CELLS_H

#include <stdlib.h>

#include "simd/vector.h"
#include "tallies.h"

enum { BLOCK_ROWS = 2048 };

// Consecutive rows often share a cell, and an increment waits for the one before it. So a small
// table is counted in this many interleaved copies.
enum { COPIES = 8, MOST_COPIED_CELLS = 2048 };

static inline int32_t cell_count(const fi_column *columns, int count) {
    int32_t cells = 1;
    for (int i = 0; i < count; i++)
        cells *= columns[i].size;
    return cells;
}

FI_INLINE void append_column(bool wide, bool first, const void *restrict codes, int32_t size,
                             size_t rows, int32_t *restrict cells) {
    for (size_t row = 0; row < rows; row++) {
        int32_t code = wide ? ((const int16_t *)codes)[row] : ((const int8_t *)codes)[row];
        cells[row] = first ? code : (cells[row] * size + code) | (cells[row] | code) >> 31;
    }
}

// -1 for a row with an empty cell.
static inline void find_cells(const fi_column *columns, int count, size_t first, size_t rows,
                              int32_t *cells) {
    for (int i = 0; i < count; i++) {
        const void *codes = (const char *)columns[i].codes + (first << columns[i].wide);
        if (columns[i].wide)
            i ? append_column(true, false, codes, columns[i].size, rows, cells)
              : append_column(true, true, codes, columns[i].size, rows, cells);
        else
            i ? append_column(false, false, codes, columns[i].size, rows, cells)
              : append_column(false, true, codes, columns[i].size, rows, cells);
    }
}

// Counts for cells -1 and up: `copies` of each, side by side.
typedef struct {
    uint32_t *counts;
    int copies;
} histogram;

static inline histogram new_histogram(int32_t cells, size_t rows) {
    int copies = cells <= MOST_COPIED_CELLS && rows > (size_t)cells * COPIES ? COPIES : 1;
    return (histogram){calloc(((size_t)cells + 1) * copies, sizeof(uint32_t)), copies};
}

static inline void add_cells(histogram h, const int32_t *restrict cells, size_t rows) {
    uint32_t *restrict counts = h.counts + h.copies;
    size_t row = 0;
    for (; h.copies == COPIES && row + COPIES <= rows; row += COPIES)
        FI_UNROLL for (int copy = 0; copy < COPIES; copy++)
            counts[(ptrdiff_t)cells[row + copy] * COPIES + copy]++;
    for (; row < rows; row++)
        counts[(ptrdiff_t)cells[row] * h.copies]++;
}

static inline uint32_t cell_total(histogram h, int32_t cell) {
    uint32_t total = 0;
    for (int copy = 0; copy < h.copies; copy++)
        total += h.counts[(size_t)(cell + 1) * h.copies + copy];
    return total;
}

#endif
