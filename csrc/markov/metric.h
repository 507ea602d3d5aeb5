// Products with the metric's map T and with its transpose, on a copy laid out for vectors.
#ifndef FI_MARKOV_METRIC_H
#define FI_MARKOV_METRIC_H

#include "markov.h"
#include "rows.h"

typedef struct {
    size_t dim, width, rank;
    double *scale, *directions, *scratch, *weights;
    const double *stretch;
    // Of a dense T and of T': panels one vector high, each without its columns of zeros.
    double *lower, *upper;
} packed_metric;

FI_INLINE size_t triangle_size(size_t width) { return width * (width + LANES64) / 2; }

FI_INLINE size_t packed_metric_size(const fi_metric *metric, size_t dim) {
    size_t width = padded(dim);
    if (metric->factor)
        return 2 * triangle_size(width);
    return (2 + metric->rank) * width + padded(metric->rank);
}

static inline void pack_triangles(packed_metric *packed, const double *factor) {
    size_t dim = packed->dim;
    double *lower = packed->lower, *upper = packed->upper;
    FOR_VECTORS(top, packed->width) {
        for (size_t column = 0; column < top + LANES64; column++)
            for (size_t row = top; row < top + LANES64; row++)
                *lower++ = column <= row && row < dim ? factor[row * dim + column] : 0;
        for (size_t column = top; column < packed->width; column++)
            for (size_t row = top; row < top + LANES64; row++)
                *upper++ = row <= column && column < dim ? factor[column * dim + row] : 0;
    }
}

static inline packed_metric pack_metric(const fi_metric *metric, size_t dim, double **memory) {
    size_t width = padded(dim);
    packed_metric packed = {.dim = dim, .width = width};
    if (metric->factor) {
        packed.lower = take(memory, triangle_size(width));
        packed.upper = take(memory, triangle_size(width));
        pack_triangles(&packed, metric->factor);
        return packed;
    }
    packed.rank = metric->rank;
    packed.stretch = metric->stretch;
    packed.scale = memcpy(take(memory, width), metric->scale, dim * sizeof(double));
    packed.scratch = take(memory, width);
    packed.weights = take(memory, padded(metric->rank));
    packed.directions = take(memory, metric->rank * width);
    for (size_t k = 0; k < metric->rank; k++)
        memcpy(packed.directions + k * width, metric->directions + k * dim, dim * sizeof(double));
    return packed;
}

// The sum of weights[k] times the vector at columns + k * stride.
FI_INLINE vf64 combine(const double *columns, size_t stride, const double *weights, size_t count) {
    vf64 sums[4] = {{0}};
    size_t whole = count - count % 4;
    for (size_t k = 0; k < whole; k += 4) {
        FI_UNROLL for (size_t j = 0; j < 4; j++) sums[j] =
            vfma(vload(columns + (k + j) * stride), vsplat(weights[k + j]), sums[j]);
    }
    for (size_t k = whole; k < count; k++)
        sums[0] = vfma(vload(columns + k * stride), vsplat(weights[k]), sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// to = (I + U' diag(stretch - 1) U) from
FI_INLINE void apply_stretch(const packed_metric *metric, const double *from, double *to) {
    size_t width = metric->width;
    for (size_t k = 0; k < metric->rank; k++)
        metric->weights[k] =
            (metric->stretch[k] - 1) * dot(metric->directions + k * width, from, width);
    FOR_VECTORS(i, width) {
        vf64 change = combine(metric->directions + i, width, metric->weights, metric->rank);
        vstore(to + i, vload(from + i) + change);
    }
}

// to = from + step T velocity
FI_INLINE void drift(const packed_metric *metric, const double *from, double step,
                     const double *velocity, double *to) {
    size_t width = metric->width;
    if (metric->lower) {
        const double *panel = metric->lower;
        FOR_VECTORS(i, width) {
            vf64 moved = combine(panel, LANES64, velocity, i + LANES64);
            vstore(to + i, vfma(vsplat(step), moved, vload(from + i)));
            panel += (i + LANES64) * LANES64;
        }
        return;
    }
    if (metric->rank) {
        apply_stretch(metric, velocity, metric->scratch);
        velocity = metric->scratch;
    }
    const double *scale = metric->scale;
    FOR_VECTORS(i, width) {
        vstore(to + i, vfma(step * vload(scale + i), vload(velocity + i), vload(from + i)));
    }
}

// force = T' gradient
FI_INLINE void whiten_gradient(const packed_metric *metric, const double *gradient, double *force) {
    size_t width = metric->width;
    if (metric->upper) {
        const double *panel = metric->upper;
        FOR_VECTORS(i, width) {
            vstore(force + i, combine(panel, LANES64, gradient + i, width - i));
            panel += (width - i) * LANES64;
        }
        return;
    }
    const double *scale = metric->scale;
    FOR_VECTORS(i, width) vstore(force + i, vload(scale + i) * vload(gradient + i));
    if (metric->rank)
        apply_stretch(metric, force, force);
}

#endif
