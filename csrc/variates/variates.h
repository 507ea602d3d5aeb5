// Exact random variates, with a scalar or an array for each parameter.
#ifndef FI_VARIATES_H
#define FI_VARIATES_H

#include <stdbool.h>
#include <stddef.h>

#include "simd/dispatch.h"
#include "simd/stream.h"

typedef enum {
    FI_UNIFORM,     // low, high
    FI_NORMAL,      // location, scale
    FI_EXPONENTIAL, // unused, scale
    FI_GAMMA,       // shape, scale
    FI_LOG_GAMMA,   // shape, unused
    FI_BETA,        // a, b
} fi_real_law;

typedef enum {
    FI_POISSON,  // rate, unused
    FI_BINOMIAL, // trials, probability
} fi_count_law;

// One value for each variate if it varies, and otherwise one for all.
typedef struct {
    const double *values;
    bool varies;
} fi_parameter;

FI_KERNEL(void, fi_draw_reals,
          (fi_real_law law, fi_lanes *lanes, const fi_parameter parameters[2], double *out,
           size_t count));
FI_KERNEL(void, fi_draw_counts,
          (fi_count_law law, fi_lanes *lanes, const fi_parameter parameters[2], int64_t *out,
           size_t count));

// Variate i uses row rows[i] of the cumulative weights, or the first row if `rows` is NULL.
FI_KERNEL(void, fi_draw_categories,
          (fi_lanes * lanes, const double *cumulative, size_t categories, const int64_t *rows,
           int64_t *out, size_t count));

#endif
