// Rows: arrays padded with zeros to whole vectors, so that no loop has a remainder.
#ifndef FI_MARKOV_ROWS_H
#define FI_MARKOV_ROWS_H

#include "simd/vector.h"

#define FOR_VECTORS(i, width) for (size_t i = 0; i < (width); i += LANES64)

FI_INLINE size_t padded(size_t count) { return (count + LANES64 - 1) / LANES64 * LANES64; }

FI_INLINE double *aligned(double *memory) {
    return memory + (-(uintptr_t)memory % FI_VECTOR_BYTES) / sizeof(double);
}

FI_INLINE double *take(double **memory, size_t count) {
    double *taken = *memory;
    *memory += count;
    return taken;
}

// Adding zero keeps the compiler from making this a call to memcpy, which short rows would feel.
FI_INLINE void copy_row(double *to, const double *from, size_t width) {
    FOR_VECTORS(i, width) vstore(to + i, vload(from + i) + 0.0);
}

FI_INLINE double dot(const double *a, const double *b, size_t width) {
    vf64 even = {0}, odd = {0};
    size_t i = 0;
    for (; i + LANES64 < width; i += 2 * LANES64) {
        even = vfma(vload(a + i), vload(b + i), even);
        odd = vfma(vload(a + i + LANES64), vload(b + i + LANES64), odd);
    }
    if (i < width)
        even = vfma(vload(a + i), vload(b + i), even);
    return vsum(even + odd);
}

// to = from + factor * row
FI_INLINE void add_multiple(double *to, const double *from, double factor, const double *row,
                            size_t width) {
    FOR_VECTORS(i, width) vstore(to + i, vfma(vsplat(factor), vload(row + i), vload(from + i)));
}

#endif
