// The two forms in which a C loop sees a model. Each returns 0, or else the loop must stop.
// A state belongs to one thread at a time.
#ifndef FI_FUNCTIONS_H
#define FI_FUNCTIONS_H

#include <stddef.h>

typedef int (*fi_point_call)(const double *x, double *logp, double *grad, void *state);

// The log density and its gradient at one point.
typedef struct {
    fi_point_call call;
    void *state;
    size_t dim;
} fi_point_function;

typedef int (*fi_batch_call)(const double *points, size_t count, double *values, void *state);

// Row-major points (dim, count) to values (width, count), so that vectors run across points.
typedef struct {
    fi_batch_call call;
    void *state;
    size_t dim;
    size_t width;
} fi_batch_function;

#endif
