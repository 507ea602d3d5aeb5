#include "sparse/sparse.h"

#include <math.h>
#include <string.h>

bool FI_TARGETED(fi_sparse_fill)(const ptrdiff_t *starts, const ptrdiff_t *columns, ptrdiff_t size,
                                 ptrdiff_t limit, ptrdiff_t *next, ptrdiff_t *rows,
                                 ptrdiff_t *work) {
    ptrdiff_t *parent = work, *last_row = work + size, entries = 0;
    for (ptrdiff_t row = 0; row < size && entries <= limit; row++) {
        parent[row] = -1;
        last_row[row] = -1;
        // The extra turn of this loop enters the diagonal.
        for (ptrdiff_t k = starts[row] - 1; k < starts[row + 1]; k++) {
            ptrdiff_t column = k < starts[row] ? row : columns[k];
            while (last_row[column] != row) {
                last_row[column] = row;
                if (rows) {
                    rows[next[column]] = row;
                }
                next[column]++;
                entries++;
                if (column != row) {
                    column = parent[column] = parent[column] < 0 ? row : parent[column];
                }
            }
        }
    }
    return entries <= limit;
}

// The position of (row, column), which lies at `from` or after it.
static inline ptrdiff_t locate(const fi_pattern *pattern, ptrdiff_t row, ptrdiff_t column,
                               ptrdiff_t from) {
    ptrdiff_t start = pattern->starts[column];
    if (pattern->starts[column + 1] - start == pattern->size - column) {
        return start + row - column;
    }
    while (pattern->rows[from] < row) {
        from++;
    }
    return from;
}

static inline void add_multiple(double *restrict to, double weight, const double *restrict from,
                                ptrdiff_t count) {
    for (ptrdiff_t k = 0; k < count; k++) {
        to[k] += weight * from[k];
    }
}

// Whether a column's entries from `first` on fill a run of rows, so that they lie side by side in
// the column of the first too.
static inline bool is_run(const fi_pattern *pattern, ptrdiff_t first, ptrdiff_t end) {
    return pattern->rows[end - 1] - pattern->rows[first] == end - 1 - first;
}

double FI_TARGETED(fi_sparse_factor)(const fi_pattern *pattern, double *values) {
    const ptrdiff_t *starts = pattern->starts, *rows = pattern->rows;
    double log_sum = 0, product = 1;
    for (ptrdiff_t column = 0; column < pattern->head; column++) {
        ptrdiff_t end = starts[column + 1];
        double pivot = values[starts[column]];
        if (!(pivot > 0 && pivot < INFINITY)) {
            return NAN;
        }
        // One logarithm serves as many pivots as their product can hold.
        if (product * pivot > 1e-150 && product * pivot < 1e150) {
            product *= pivot;
        } else {
            log_sum += log(product) + log(pivot);
            product = 1;
        }
        for (ptrdiff_t b = starts[column] + 1; b < end; b++) {
            double multiplier = values[b] / pivot;
            ptrdiff_t at = starts[rows[b]];
            if (is_run(pattern, b, end)) {
                add_multiple(values + at, -multiplier, values + b, end - b);
            } else {
                for (ptrdiff_t a = b; a < end; a++) {
                    at = locate(pattern, rows[a], rows[b], at);
                    values[at] -= multiplier * values[a];
                }
            }
            values[b] = multiplier;
        }
    }
    return log_sum + log(product);
}

void FI_TARGETED(fi_sparse_solve)(const fi_pattern *pattern, const double *factor, double *sides,
                                  ptrdiff_t width, bool half) {
    const ptrdiff_t *starts = pattern->starts, *rows = pattern->rows;
    for (ptrdiff_t column = 0; column < pattern->size; column++) {
        double *own = sides + column * width, pivot = factor[starts[column]];
        for (ptrdiff_t a = starts[column] + 1; !half && a < starts[column + 1]; a++) {
            add_multiple(sides + rows[a] * width, -factor[a], own, width);
        }
        double scale = 1 / (half ? sqrt(pivot) : pivot);
        for (ptrdiff_t k = 0; k < width; k++) {
            own[k] *= scale;
        }
    }
    for (ptrdiff_t column = pattern->size - 1; column >= 0; column--) {
        for (ptrdiff_t a = starts[column] + 1; a < starts[column + 1]; a++) {
            add_multiple(sides + column * width, -factor[a], sides + rows[a] * width, width);
        }
    }
}

void FI_TARGETED(fi_sparse_invert)(const fi_pattern *pattern, const double *factor,
                                   double *inverse) {
    const ptrdiff_t *starts = pattern->starts, *rows = pattern->rows;
    for (ptrdiff_t column = pattern->head - 1; column >= 0; column--) {
        ptrdiff_t start = starts[column], end = starts[column + 1];
        memset(inverse + start, 0, (size_t)(end - start) * sizeof *inverse);
        double diagonal = 1 / factor[start];
        for (ptrdiff_t b = start + 1; b < end; b++) {
            ptrdiff_t at = starts[rows[b]];
            double own = inverse[b] - inverse[at] * factor[b];
            for (ptrdiff_t a = b + 1; a < end; a++) {
                at = locate(pattern, rows[a], rows[b], at);
                own -= inverse[at] * factor[a];
                inverse[a] -= inverse[at] * factor[b];
            }
            inverse[b] = own;
            diagonal -= own * factor[b];
        }
        inverse[start] = diagonal;
    }
}

static inline void add_outer(double *metric, double weight, const double *left, const double *right,
                             ptrdiff_t width) {
    for (ptrdiff_t i = 0; i < width; i++) {
        add_multiple(metric + i * width, weight * left[i], right, width);
    }
}

// With pivot d, multipliers l and the inverse S of what remains, a column gives
// d_i d_j / d^2 + 2 d l_i' S l_j, where a subscript marks the change along that matrix.
void FI_TARGETED(fi_sparse_metric)(const fi_pattern *pattern, const double *factor,
                                   const double *inverse, double *changes, ptrdiff_t width,
                                   double *metric, double *work) {
    const ptrdiff_t *starts = pattern->starts, *rows = pattern->rows;
    for (ptrdiff_t column = 0; column < pattern->head; column++) {
        ptrdiff_t start = starts[column], end = starts[column + 1];
        double pivot = factor[start];
        const double *of_pivot = changes + start * width;
        add_outer(metric, 1 / (pivot * pivot), of_pivot, of_pivot, width);
        memset(work, 0, (size_t)((end - start) * width) * sizeof *work);
        // Going backwards, entry b becomes d times its multiplier's change after every a > b has.
        for (ptrdiff_t b = end - 1; b > start; b--) {
            double *of_b = changes + b * width, *spread_b = work + (b - start) * width;
            add_multiple(of_b, -factor[b], of_pivot, width);
            ptrdiff_t at = starts[rows[b]];
            for (ptrdiff_t a = b; a < end; a++) {
                at = locate(pattern, rows[a], rows[b], at);
                const double *of_a = changes + a * width;
                double *restrict target = changes + at * width;
                for (ptrdiff_t k = 0; k < width; k++) {
                    target[k] -=
                        factor[b] * (of_a[k] + factor[a] * of_pivot[k]) + factor[a] * of_b[k];
                }
                add_multiple(spread_b, inverse[at], of_a, width);
                if (a > b) {
                    add_multiple(work + (a - start) * width, inverse[at], of_b, width);
                }
            }
        }
        for (ptrdiff_t b = start + 1; b < end; b++) {
            add_outer(metric, 2 / pivot, changes + b * width, work + (b - start) * width, width);
        }
    }
}
