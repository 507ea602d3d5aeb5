"""Newton and trust-region steps on small dense matrices."""

from libc.stdlib cimport free, malloc

include "dispatch.pxi"

cdef extern from "steps/steps.h" nogil:
    ctypedef struct fi_newton_figures:
        double decrement
        double log_det
        double least_pivot
        double resolution

    fi_newton_figures c_newton_step "FI_CHOSEN(fi_newton_step)"(
        size_t, const double *, const double *, const double *, double *, double *
    )
    double c_bounded_step "FI_CHOSEN(fi_bounded_step)"(
        size_t, const double *, const double *, const double *, double, double, double *, double *
    )
    double c_turn_down "FI_CHOSEN(fi_turn_down)"(
        size_t, const double *, const double *, double, double *, double *, double *
    )
    void c_secant_direction "FI_CHOSEN(fi_secant_direction)"(
        size_t, size_t, const double *, const double *, const double *, double *, double *
    )
    void c_track_scale "FI_CHOSEN(fi_track_scale)"(size_t, const double *, double, double *)
    double c_scaled_length "FI_CHOSEN(fi_scaled_length)"(size_t, const double *, const double *)


cdef int require(bint sizes_agree) except -1:
    if not sizes_agree:
        raise ValueError("the sizes of the arrays do not agree")
    return 0


cdef double *allocate(size_t count) except NULL:
    cdef double *work = <double *> malloc((count + 1) * sizeof(double))
    if work == NULL:
        raise MemoryError
    return work


def newton_step(
    const double[::1] point,
    const double[::1] gradient,
    const double[:, ::1] hessian,
    double[:, ::1] factor,
    double[::1] step,
):
    cdef Py_ssize_t dim = point.shape[0]
    require(dim == gradient.shape[0] == step.shape[0])
    require(dim == hessian.shape[0] == hessian.shape[1] == factor.shape[0] == factor.shape[1])
    cdef fi_newton_figures figures = c_newton_step(
        dim, &point[0], &gradient[0], &hessian[0, 0], &factor[0, 0], &step[0]
    )
    return figures.decrement, figures.log_det, figures.least_pivot, figures.resolution


def bounded_step(
    const double[::1] gradient,
    const double[:, ::1] hessian,
    const double[::1] scale,
    double radius,
    double slack,
    double[::1] step,
):
    cdef Py_ssize_t dim = gradient.shape[0]
    require(dim == hessian.shape[0] == hessian.shape[1] == scale.shape[0] == step.shape[0])
    cdef double *work = allocate(dim * (dim + 1))
    cdef double gain = c_bounded_step(
        dim, &gradient[0], &hessian[0, 0], &scale[0], radius, slack, work, &step[0]
    )
    free(work)
    return gain


def turn_down(
    const double[:, ::1] hessian,
    const double[::1] scale,
    double ridge,
    double[:, ::1] model,
    double[::1] curve,
):
    cdef Py_ssize_t dim = scale.shape[0]
    require(dim == curve.shape[0])
    require(dim == hessian.shape[0] == hessian.shape[1] == model.shape[0] == model.shape[1])
    cdef double *work = allocate(2 * dim * dim)
    cdef double share = c_turn_down(
        dim, &hessian[0, 0], &scale[0], ridge, work, &model[0, 0], &curve[0]
    )
    free(work)
    return share


def secant_direction(
    const double[:, ::1] moves,
    const double[:, ::1] changes,
    const double[::1] diagonal,
    double[::1] vector,
):
    cdef Py_ssize_t dim = vector.shape[0], count = moves.shape[0]
    require(dim == diagonal.shape[0] == moves.shape[1] == changes.shape[1])
    require(count == changes.shape[0])
    cdef double *work = allocate(2 * count)
    c_secant_direction(dim, count, &moves[0, 0], &changes[0, 0], &diagonal[0], work, &vector[0])
    free(work)


def track_scale(const double[:, ::1] hessian, double memory, double[::1] scale):
    require(scale.shape[0] == hessian.shape[0] == hessian.shape[1])
    c_track_scale(scale.shape[0], &hessian[0, 0], memory, &scale[0])


def scaled_length(const double[::1] scale, const double[::1] step):
    require(scale.shape[0] == step.shape[0])
    return c_scaled_length(scale.shape[0], &scale[0], &step[0])
