// One pass of a Gaussian mixture over its data: responsibilities and their weighted moments.
#ifndef FI_MIXTURE_H
#define FI_MIXTURE_H

#include <stddef.h>

#include "core/control.h"
#include "simd/dispatch.h"

#define FI_MIXTURE_BLOCK 128
#define FI_MIXTURE_WORKSPACE(dim, components) ((2 * (dim) + (components) + 7) * FI_MIXTURE_BLOCK)

// A row x belongs to component k with log odds offsets[k] - |roots[k] (x - centres[k])|^2 / 2.
// Only the lower triangle of a root is read.
typedef struct {
    size_t dim, components;
    const double *centres, *roots, *offsets;
} fi_mixture;

// Returns the sum over rows of the log of their total odds. Either output may be NULL.
// `responsibilities` is (rows, components). `moments` is (components, dim + 1, dim + 1): its lower
// triangles get the weighted sums of v v', for v = (x - centre, 1), and must start as zero.
FI_KERNEL(double, fi_mixture_sweep,
          (const fi_mixture *mixture, const double *data, size_t rows, double *responsibilities,
           double *moments, double *workspace, const fi_control *control));

#endif
