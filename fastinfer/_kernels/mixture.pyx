"""One pass of a Gaussian mixture over its data."""

import numpy as np

from fastinfer._kernels.control cimport Control, fi_control

include "dispatch.pxi"


cdef extern from "mixture/mixture.h" nogil:
    ctypedef struct fi_mixture:
        size_t dim
        size_t components
        const double *centres
        const double *roots
        const double *offsets

    size_t FI_MIXTURE_WORKSPACE(size_t, size_t)
    double c_sweep "FI_CHOSEN(fi_mixture_sweep)"(
        const fi_mixture *, const double *, size_t, double *, double *, double *, const fi_control *
    )


cdef double sweep(
    const double[:, ::1] data,
    const double[:, ::1] centres,
    const double[:, :, ::1] roots,
    const double[::1] offsets,
    double *shares,
    double *sums,
    Control control,
) except? -1:
    cdef Py_ssize_t dim = data.shape[1], count = offsets.shape[0]
    if not (
        0 < count == centres.shape[0] == roots.shape[0]
        and 0 < dim == centres.shape[1] == roots.shape[1] == roots.shape[2]
    ):
        raise ValueError("the components do not fit the data")
    cdef fi_mixture mixture = fi_mixture(dim, count, &centres[0, 0], &roots[0, 0, 0], &offsets[0])
    cdef double[::1] work = np.empty(FI_MIXTURE_WORKSPACE(dim, count))
    cdef double total
    with nogil:
        total = c_sweep(&mixture, &data[0, 0], data.shape[0], shares, sums, &work[0], &control.c)
    return total


def weighted_moments(data, centres, roots, offsets, Control control not None):
    size = data.shape[1] + 1
    moments = np.zeros((len(offsets), size, size))
    cdef double[:, :, ::1] view = moments
    return sweep(data, centres, roots, offsets, NULL, &view[0, 0, 0], control), moments


def responsibilities(data, centres, roots, offsets, double[:, ::1] out, Control control not None):
    if out.shape[0] != data.shape[0] or out.shape[1] != len(offsets):
        raise ValueError("out must have shape (rows, components)")
    sweep(data, centres, roots, offsets, &out[0, 0], NULL, control)
