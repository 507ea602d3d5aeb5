// Increments bound the speed of counting, so rows of a small table are counted two or four at a
// time: a pair of rows is one cell of the table crossed with itself.
#include "cells.h"

enum { MOST_FOLDED_CELLS = 1024 };

// Here the empty row is digit 0 and cell c is digit c + 1, so that there are `radix` digits.
static void fold(int32_t *cells, size_t half, int32_t radix) {
    int32_t *restrict low = cells;
    const int32_t *restrict high = cells + half;
    for (size_t row = 0; row < half; row++)
        low[row] += (high[row] + 1) * radix;
}

static void unfold(histogram h, int32_t folded_radix, int32_t radix, int folds, double *table) {
    for (int32_t folded = 1; folded < folded_radix; folded++) {
        uint32_t total = cell_total(h, folded - 1);
        for (int32_t rest = folded, digit = 0; total && digit < 1 << folds; digit++, rest /= radix)
            if (rest % radix)
                table[rest % radix - 1] += total;
    }
}

static void add_weights(const fi_column *columns, int count, size_t rows, const double *weights,
                        double *table) {
    int32_t cells[BLOCK_ROWS];
    for (size_t first = 0; first < rows; first += BLOCK_ROWS) {
        size_t block = rows - first < BLOCK_ROWS ? rows - first : BLOCK_ROWS;
        find_cells(columns, count, first, block, cells);
        for (size_t row = 0; row < block; row++)
            if (cells[row] >= 0)
                table[cells[row]] += weights[first + row];
    }
}

int FI_TARGETED(fi_count_table)(const fi_column *columns, int count, size_t rows,
                                const double *weights, double *table) {
    if (weights) {
        add_weights(columns, count, rows, weights, table);
        return 0;
    }
    int32_t radix = cell_count(columns, count) + 1, cells[BLOCK_ROWS];
    int64_t folded = radix, most = rows / 64 < MOST_FOLDED_CELLS ? rows / 64 : MOST_FOLDED_CELLS;
    int folds = 0;
    for (; folded * folded <= most; folds++)
        folded *= folded;
    histogram h = new_histogram((int32_t)folded - 1, rows);
    if (!h.counts)
        return -1;
    for (size_t first = 0; first < rows; first += BLOCK_ROWS) {
        size_t block = rows - first < BLOCK_ROWS ? rows - first : BLOCK_ROWS;
        find_cells(columns, count, first, block, cells);
        while (block % (1 << folds))
            cells[block++] = -1;
        for (int32_t digits = radix; digits < folded; digits *= digits)
            fold(cells, block /= 2, digits);
        add_cells(h, cells, block);
    }
    unfold(h, (int32_t)folded, radix, folds, table);
    free(h.counts);
    return 0;
}
