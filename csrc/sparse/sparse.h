// The factorisation H = L D L' of a sparse symmetric matrix, and what follows from it.
#ifndef FI_SPARSE_H
#define FI_SPARSE_H

#include <stdbool.h>
#include <stddef.h>

#include "simd/dispatch.h"

// The lower triangle of L by columns: the diagonal first, then rising rows. A factor holds D on
// the diagonal. The columns from `head` on are left to dense routines.
typedef struct {
    const ptrdiff_t *starts;
    const ptrdiff_t *rows;
    ptrdiff_t size;
    ptrdiff_t head;
} fi_pattern;

// Walks the elimination tree of a matrix whose strict lower triangle is given by rows. Each entry
// of L advances `next` of its column, having stored its row there if `rows` is not NULL. Gives up,
// returning false, past `limit` entries. `work` holds 2 * size.
FI_KERNEL(bool, fi_sparse_fill,
          (const ptrdiff_t *starts, const ptrdiff_t *columns, ptrdiff_t size, ptrdiff_t limit,
           ptrdiff_t *next, ptrdiff_t *rows, ptrdiff_t *work));

// Eliminates the head in place. Returns the sum of log D, or NaN at a pivot that is not positive.
FI_KERNEL(double, fi_sparse_factor, (const fi_pattern *pattern, double *values));

// Multiplies `sides` (size, width) by inverse(H), or if `half` by a square root of it.
FI_KERNEL(void, fi_sparse_solve,
          (const fi_pattern *pattern, const double *factor, double *sides, ptrdiff_t width,
           bool half));

// The entries of inverse(H) in the head's columns, given those in the rest (Takahashi, 1973).
FI_KERNEL(void, fi_sparse_invert,
          (const fi_pattern *pattern, const double *factor, double *inverse));

// Adds the head's part of trace(inverse(H) A_i inverse(H) A_j) to `metric` (width, width). The
// matrices A, as `changes` (entries, width), are carried through the elimination in place. `work`
// holds size * width.
FI_KERNEL(void, fi_sparse_metric,
          (const fi_pattern *pattern, const double *factor, const double *inverse, double *changes,
           ptrdiff_t width, double *metric, double *work));

#endif
