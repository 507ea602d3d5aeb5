// A batch of nodes on its way from coordinates to sums. Every rule shares these steps.
//
// Rows have stride `count` and are handled in whole vectors, so each spills into the next: write
// rows in increasing order. The buffers have room for the last row's spill.
#ifndef FI_QUADRATURE_BATCH_H
#define FI_QUADRATURE_BATCH_H

#include <math.h>
#include <stdlib.h>

#include "quadrature/quadrature.h"
#include "simd/math.h"

enum { ROW_ROOM = FI_MAX_BATCH + 4 * LANES64 };

// Nodes lighter than exp(-150) still add to a moment only if it diverges.
static const double FAR_WEIGHT = 7.175095973164411e-66;
static const double LEAST_LOG_WEIGHT = -660;
// Without it the witness would miss a jump between two values that are symmetric about the mean.
static const double WITNESS_OFFSET = 0.37;

typedef struct {
    size_t count;
    double *log_weights, *weights, *witnesses, *log_total;
    double *z, *points, *gaps, *values, *terms;
} batch;

static inline double *batch_memory(const fi_integrand *f) {
    size_t rows = 4 + f->rank + 2 * f->function.dim + f->function.width + f->mixture.count;
    return calloc(rows * ROW_ROOM, sizeof(double));
}

static inline void lay_out_batch(batch *b, const fi_integrand *f, double *memory) {
    size_t dim = f->function.dim, width = f->function.width;
    b->log_weights = memory;
    b->weights = b->log_weights + ROW_ROOM;
    b->witnesses = b->weights + ROW_ROOM;
    b->log_total = b->witnesses + ROW_ROOM;
    b->z = b->log_total + ROW_ROOM;
    b->points = b->z + f->rank * ROW_ROOM;
    b->gaps = b->points + dim * ROW_ROOM;
    b->values = b->gaps + dim * ROW_ROOM;
    b->terms = b->values + width * ROW_ROOM;
}

static inline bool open_batch(batch *b, const fi_integrand *f) {
    if ((b->log_weights = batch_memory(f)))
        lay_out_batch(b, f, b->log_weights);
    return b->log_weights;
}

static inline void close_batch(batch *b) { free(b->log_weights); }

static inline size_t next_count(const fi_integrand *f, size_t left) {
    return left < f->batch ? left : f->batch;
}

static inline void copy_rows(double *to, size_t to_stride, const double *from, size_t from_stride,
                             size_t rows, size_t count) {
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, count * sizeof *to);
}

// out = start + coefficients @ rows, skipping zeros, since the matrices are mostly triangular.
static inline void combine_rows(double *out, double start, const double *coefficients,
                                const double *rows, size_t size, size_t count) {
    for (size_t i = 0; i < count; i += 4 * LANES64) {
        vf64 sum[4] = {vsplat(start), vsplat(start), vsplat(start), vsplat(start)};
        for (size_t row = 0; row < size; row++) {
            if (coefficients[row] == 0)
                continue;
            const double *from = rows + row * count + i;
            FI_UNROLL for (int v = 0; v < 4; v++) sum[v] =
                vfma(vsplat(coefficients[row]), vload(from + v * LANES64), sum[v]);
        }
        FI_UNROLL for (int v = 0; v < 4; v++) vstore(out + i + v * LANES64, sum[v]);
    }
}

static inline void place_points(batch *b, const fi_integrand *f) {
    for (size_t row = 0; row < f->function.dim; row++)
        combine_rows(b->points + row * b->count, f->centre[row], f->factor + row * f->rank, b->z,
                     f->rank, b->count);
}

static inline void mixture_term(batch *b, const fi_integrand *f, size_t k) {
    const fi_mixture *mixture = &f->mixture;
    size_t dim = f->function.dim, count = b->count;
    double *term = b->terms + k * count, *whitened = b->witnesses, dof = mixture->dofs[k];
    for (size_t row = 0; row < dim; row++)
        for (size_t i = row * count; i < (row + 1) * count; i += LANES64)
            vstore(b->gaps + i, vload(b->points + i) - mixture->centres[k * dim + row]);
    memset(term, 0, (count + LANES64) * sizeof *term);
    for (size_t axis = 0; axis < f->rank; axis++) {
        combine_rows(whitened, 0, mixture->whiteners + (k * f->rank + axis) * dim, b->gaps, dim,
                     count);
        for (size_t i = 0; i < count; i += LANES64)
            vstore(term + i, vfma(vload(whitened + i), vload(whitened + i), vload(term + i)));
    }
    double power = (dof + (double)f->rank) / 2;
    for (size_t i = 0; i < count; i += LANES64)
        vstore(term + i, mixture->heights[k] - power * vlog1p(vload(term + i) * (1 / dof)));
}

static inline void evaluate_mixture(batch *b, const fi_integrand *f) {
    size_t terms = f->mixture.count;
    for (size_t k = 0; k < terms; k++)
        mixture_term(b, f, k);
    for (size_t i = 0; i < b->count; i += LANES64) {
        vf64 top = vsplat(-INFINITY), total = vsplat(0);
        for (size_t k = 0; k < terms; k++)
            top = vmax(vload(b->terms + k * b->count + i), top);
        for (size_t k = 0; k < terms; k++)
            total += vexp(vload(b->terms + k * b->count + i) - top);
        vstore(b->log_total + i, top + vlog(total));
    }
}

static inline int evaluate(batch *b, const fi_integrand *f, const fi_control *control) {
    if (fi_stopped(control))
        return FI_UNFINISHED;
    return f->function.call(b->points, b->count, b->values, f->function.state);
}

// A log density of NaN or +inf gives no weight: both come from rounding at the edge of a support.
static inline void weigh(batch *b, const fi_integrand *f) {
    bool shared = f->mixture.count > 1;
    if (shared)
        evaluate_mixture(b, f);
    for (size_t i = 0; i < b->count; i += LANES64) {
        vf64 height = vload(b->values + i) - f->shift + vload(b->log_weights + i);
        if (shared)
            height += vload(b->terms + f->piece * b->count + i) - vload(b->log_total + i);
        vi64 live = (height > LEAST_LOG_WEIGHT) & (height < INFINITY) & vfirst(b->count - i);
        vf64 weight = vselect(live, vexp(vselect(live, height, vsplat(0))), vsplat(0));
        vstore(b->weights + i, weight);
        vstore(b->witnesses + i, weight);
    }
}

// Adds one quantity to its column of the sums and to the witnesses. `rule` multiplies the sums.
FI_INLINE void add_quantity(batch *b, const fi_integrand *f, size_t column, const double *rule,
                            double *sums) {
    const double *values = b->values + column * b->count;
    double offset = f->offsets[column - 1], scale = f->scales[column - 1];
    int64_t order = f->orders[column - 1];
    vf64 zero = vsplat(0), totals[FI_SUM_ROWS] = {zero, zero, zero, zero};
    for (size_t i = 0; i < b->count; i += LANES64) {
        vf64 w = vload(b->weights + i);
        vi64 live = w > 0;
        vf64 u = vselect(live, (vload(values + i) - offset) * scale, zero);
        vf64 first = (rule ? w * vload(rule + i) : w) * u, second = first * u;
        totals[0] += first;
        totals[1] += second;
        vi64 far = live & (w < FAR_WEIGHT);
        if (vany(far)) {
            totals[2] += vselect(far, vabs(first), zero);
            totals[3] += vselect(far, second, zero);
        }
        if (order) {
            vf64 v = u + WITNESS_OFFSET;
            vf64 term = order > 1 ? w * v * v : w * vmin(vsqrt(1 + v * v), 1 + vabs(v));
            vstore(b->witnesses + i, vload(b->witnesses + i) + vmax(term, zero));
        }
    }
    for (size_t row = 0; row < FI_SUM_ROWS; row++)
        sums[row * f->function.width + column] += vsum(totals[row]);
}

// From points and log weights to sums. `rule`, if not NULL, has finite padding.
FI_INLINE int add_batch(batch *b, const fi_integrand *f, const double *rule, double *sums,
                        const fi_control *control) {
    int status = evaluate(b, f, control);
    if (status)
        return status;
    weigh(b, f);
    vf64 mass = vsplat(0);
    for (size_t i = 0; i < b->count; i += LANES64)
        mass += rule ? vload(b->weights + i) * vload(rule + i) : vload(b->weights + i);
    sums[0] += vsum(mass);
    sums[f->function.width] += vsum(mass);
    for (size_t column = 1; column < f->function.width; column++)
        add_quantity(b, f, column, rule, sums);
    return 0;
}

#endif
