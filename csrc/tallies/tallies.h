// Counting for learning: tables, the scores of neighbouring families, and independence tests.
#ifndef FI_TALLIES_H
#define FI_TALLIES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "simd/dispatch.h"

enum { FI_MAX_COLUMNS = 32, FI_INDICATOR_PADDING = 64 };

// Codes as int16 if `wide` and otherwise int8; negative where the cell is empty.
typedef struct {
    const void *codes;
    int32_t size;
    bool wide;
} fi_column;

// A data set twice over. A variable with few states also has a byte per state in `indicators`, so
// that adding up rows counts all such variables at once.
typedef struct {
    size_t rows;
    int32_t count;
    const int16_t *codes; // (variables, rows)
    const int32_t *sizes;
    const int32_t *slot_start; // slots from `width` on have no indicator
    int32_t width, slots;
    const uint8_t *indicators; // (rows, width); the width is a multiple of the padding
    const int32_t *totals;     // per slot
    const double *n_log_n;     // for 0 to rows
} fi_dataset;

// Sets a byte for each cell that is not empty, in the variables whose `slot_start` is not negative.
FI_KERNEL(void, fi_fill_indicators,
          (const int16_t *codes, int32_t count, size_t rows, const int32_t *slot_start,
           size_t width, uint8_t *indicators));

// Each of the next three returns -1 without memory.

// Adds the rows without an empty cell to a row-major table. `weights` may be NULL.
FI_KERNEL(int, fi_count_table,
          (const fi_column *columns, int count, size_t rows, const double *weights, double *table));

// `family` is the parents and then the child. scores[child] is its score, and scores[v] the score
// after adding or removing v as a parent: BDeu if `prior_size` > 0, else the log likelihood.
FI_KERNEL(int, fi_toggle_scores,
          (const fi_dataset *data, const int32_t *family, int count, double prior_size,
           double *scores));

// For every v, the G statistic and degrees of freedom of v against the family's last variable,
// given the others, over the rows where all of them are present.
FI_KERNEL(int, fi_independence_tests,
          (const fi_dataset *data, const int32_t *family, int count, double *statistics,
           double *freedom));

typedef struct {
    double gain;
    int32_t child, parent; // -1 if there is no move
    bool reverses;
} fi_move;

// The best addition, removal or reversal that keeps the graph acyclic. Matrices are (child,
// parent); a later move must beat an earlier one by `tolerance`. Its gain is NaN without memory.
FI_KERNEL(fi_move, fi_best_move,
          (int32_t count, const uint8_t *edges, const double *gains, const uint8_t *barred,
           double tolerance));

#endif
