// The functions of simd/math.h and simd/special.h, applied to arrays.
#ifndef FI_ELEMENTARY_H
#define FI_ELEMENTARY_H

#include <stdbool.h>
#include <stddef.h>

#include "simd/dispatch.h"

// These two return false if no function has that name.
FI_KERNEL(bool, fi_apply64, (const char *name, const double *x, double *out, size_t count));
FI_KERNEL(bool, fi_apply32, (const char *name, const float *x, float *out, size_t count));
FI_KERNEL(void, fi_polygamma, (int order, const double *x, double *out, size_t count));
FI_KERNEL(void, fi_power, (const double *x, const double *y, double *out, size_t count));

#endif
