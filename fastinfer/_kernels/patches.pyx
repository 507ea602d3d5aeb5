"""Gaussian mean-field on images; see csrc/patches/patches.h."""

from libc.stdint cimport int64_t

import numpy as np

include "dispatch.pxi"


cdef extern from "patches/patches.h" nogil:
    ctypedef struct fi_patch_sweep:
        int64_t channels, length
        const float *observed
        const float *precisions
        const float *means
        float *next_means
        float *variances
        const float *emphases
        const float *tensions
        int64_t axes, bonds
        const int64_t *strides
        const int64_t *offsets
        const float *strengths
        float scale

    void sweep_patches "FI_CHOSEN(fi_sweep_patches)"(
        const fi_patch_sweep *, int64_t, int64_t, float *)


def sweep(prior, observed, precisions, means, next_means, variances, int64_t begin, int64_t end):
    """Update the pixels [begin, end) of arrays (channels, length); `precisions` may be None."""
    cdef const float[:, ::1] given = observed, current = means, weights = precisions
    cdef float[:, ::1] updated = next_means, spreads = variances
    cdef const float[::1] emphases = prior.emphases, tensions = prior.tensions
    cdef const float[::1] strengths = prior.strengths
    cdef const int64_t[::1] strides = prior.strides, offsets = prior.offsets
    cdef int64_t reach = 2 * sum(prior.strides.tolist()), longest = prior.offsets.max()
    cdef int64_t channels = given.shape[0], length = given.shape[1]
    arrays = (observed, precisions, means, next_means, variances)
    if not (
        len({array.shape for array in arrays if array is not None}) == 1
        and emphases.shape[0] == tensions.shape[0] == channels
        and strengths.shape[0] == offsets.shape[0]
        and reach + longest <= begin <= end <= length - reach - longest
    ):
        raise ValueError("the arrays do not fit the prior")
    cdef float[::1] scratch = np.empty(
        (channels + 3) * (end - begin) + 2 * longest + 4 * reach, np.float32)
    cdef fi_patch_sweep job = fi_patch_sweep(
        channels, length, &given[0, 0], NULL, &current[0, 0], &updated[0, 0], &spreads[0, 0],
        &emphases[0], &tensions[0], strides.shape[0], offsets.shape[0], &strides[0], &offsets[0],
        &strengths[0], prior.scale)
    if precisions is not None:
        job.precisions = &weights[0, 0]
    with nogil:
        sweep_patches(&job, begin, end, &scratch[0])
