// One sweep of Gaussian mean-field on an image whose bonds weaken between unlike patches.
//
// Arrays are flat and padded, so a neighbour lies at a fixed offset. For each offset, a patch of
// three pixels along every axis has the weight (1 + D / scale)^-4, where D is its mean squared
// difference from the patch that far on. A bond's precision is its strength times the mean weight
// of the patches that hold it.
#ifndef FI_PATCHES_H
#define FI_PATCHES_H

#include <stdint.h>

#include "simd/dispatch.h"

typedef struct {
    int64_t channels, length; // The shape of the five arrays.
    const float *observed;
    const float *precisions; // of the observations, or NULL where all are 1
    const float *means;
    float *next_means, *variances;
    const float *emphases; // (channels): each one's share of D
    const float *tensions; // (channels): each one's factor on the bonds
    int64_t axes, bonds;
    const int64_t *strides; // (axes), the last of them 1
    const int64_t *offsets; // (bonds), positive
    const float *strengths; // (bonds)
    float scale;
} fi_patch_sweep;

// Updates the pixels [begin, end). The scratch holds (channels + 1) (end - begin) values and twice
// (end - begin + the largest offset + 4 times the sum of the strides).
FI_KERNEL(void, fi_sweep_patches, (const fi_patch_sweep *, int64_t begin, int64_t end, float *));

#endif
