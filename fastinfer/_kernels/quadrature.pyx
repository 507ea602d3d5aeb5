"""Sums over the nodes of integration rules. csrc/quadrature/quadrature.h defines the terms."""

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.functions cimport (
    BatchFunction,
    NativeFunction,
    PointFunction,
    fi_batch_function,
    fi_point_function,
)

import numpy as np

from fastinfer.errors import LimitError, ShapeError

include "dispatch.pxi"

cdef extern from "quadrature/quadrature.h" nogil:
    enum:
        FI_UNFINISHED, FI_NO_MEMORY, FI_MAX_BATCH, FI_MAX_GRID_RANK, FI_SUM_ROWS

    ctypedef struct fi_mixture:
        size_t count
        const double *centres
        const double *whiteners
        const double *dofs
        const double *heights

    ctypedef struct fi_integrand:
        fi_batch_function function
        size_t rank, batch, piece
        const double *centre
        const double *factor
        double shift
        const double *offsets
        const double *scales
        const int64_t *orders
        fi_mixture mixture

    ctypedef struct fi_grid:
        const int64_t *lengths
        const double *nodes
        const double *log_weights
        const int64_t *middle
        int64_t reach
        double threshold
        int64_t budget

    ctypedef struct fi_grid_result:
        double *sums
        double *masses
        double fringe
        int64_t evaluations, kept
        int32_t *kept_indices
        double *kept_weights

    ctypedef struct fi_boxes:
        size_t count, size
        const double *middles
        const double *halves
        const double *nodes
        const double *weights

    ctypedef struct fi_warp:
        fi_integrand inner
        const double *coefficients
        double *memory

    int c_warped_call "FI_CHOSEN(fi_warped_call)"(
        const double *, size_t, double *, void *
    ) noexcept
    int c_grid_sums "FI_CHOSEN(fi_grid_sums)"(
        const fi_integrand *, const fi_grid *, fi_grid_result *, const fi_control *
    )
    int c_box_sums "FI_CHOSEN(fi_box_sums)"(
        const fi_integrand *, const fi_boxes *, double *, double *, const fi_control *
    )
    int c_point_sums "FI_CHOSEN(fi_point_sums)"(
        const fi_integrand *, const double *, const double *, size_t, double *, double *,
        const fi_control *
    )
    int c_weigh_draws "FI_CHOSEN(fi_weigh_draws)"(
        const fi_integrand *, const double *, size_t, double *, double *, const fi_control *
    )
    int c_climb "FI_CHOSEN(fi_climb)"(
        const fi_point_function *, const double *, const double *, double *, size_t, int64_t,
        double *, const fi_control *
    )


cdef double *data(array, tuple shape) except? NULL:
    """The address of a C-ordered array, valid while the caller holds the array."""
    if array.shape != shape or not array.flags.c_contiguous:
        raise ShapeError(f"Expected a C-ordered array of shape {shape}, not {array.shape}.")
    cdef const double[::1] view = array if len(shape) == 1 else array.ravel()
    return <double *> &view[0] if view.shape[0] else NULL


cdef const int64_t *integers(const int64_t[::1] view, Py_ssize_t count) except? NULL:
    if view.shape[0] != count:
        raise ShapeError(f"Expected {count} integers, not {view.shape[0]}.")
    return &view[0] if count else NULL


cdef fi_integrand unpack(integrand) except *:
    cdef BatchFunction function = <BatchFunction?> integrand.function
    cdef fi_integrand f
    dim, rank, quantities = function.c.dim, integrand.factor.shape[1], function.c.width - 1
    f.function, f.rank, f.shift = function.c, rank, integrand.shift
    f.batch = min(max(integrand.batch, 1), FI_MAX_BATCH)
    f.centre, f.factor = data(integrand.centre, (dim,)), data(integrand.factor, (dim, rank))
    f.offsets = data(integrand.offsets, (quantities,))
    f.scales = data(integrand.scales, (quantities,))
    f.orders = integers(integrand.orders, quantities)
    f.mixture, f.piece = fi_mixture(0, NULL, NULL, NULL, NULL), integrand.piece
    if integrand.mixture is not None:
        centres, whiteners, dofs, heights = integrand.mixture
        count = len(dofs)
        f.mixture = fi_mixture(
            count, data(centres, (count, dim)), data(whiteners, (count, rank, dim)),
            data(dofs, (count,)), data(heights, (count,)),
        )
    if not f.rank or f.piece >= max(f.mixture.count, <size_t> 1):
        raise ShapeError("An integrand needs an axis, and a piece that its mixture has.")
    return f


cdef check(NativeFunction function, int status):
    if status == FI_NO_MEMORY:
        raise LimitError("There is not enough memory for this integral.")
    if status != FI_UNFINISHED:
        function.check(status)


def grid_sums(integrand, grid, double threshold, int64_t budget, bint keep, Control control):
    cdef fi_integrand f = unpack(integrand)
    lengths, nodes, log_weights, middle, reach = grid
    cdef fi_grid c
    c.lengths, c.middle = integers(lengths, f.rank), integers(middle, f.rank)
    c.reach, c.threshold, c.budget = reach, threshold, budget
    total = bits = 0
    for axis in range(f.rank):
        if not 0 <= c.middle[axis] < c.lengths[axis]:
            raise ShapeError("The middle of a grid must be one of its nodes.")
        total += c.lengths[axis]
        bits += (<object> c.lengths[axis]).bit_length()
    if f.rank > <size_t> FI_MAX_GRID_RANK:
        raise ShapeError(f"A grid has at most {FI_MAX_GRID_RANK} axes, not {f.rank}.")
    c.nodes, c.log_weights = data(nodes, (total,)), data(log_weights, (total,))
    sums, masses = np.zeros((FI_SUM_ROWS, f.function.width)), np.zeros(total)
    cdef fi_grid_result result = fi_grid_result(
        data(sums, sums.shape), data(masses, (total,)), 0, 0, 0, NULL, NULL
    )
    cdef int32_t[:, ::1] index_view
    if keep and budget > 0:
        indices, weights = np.empty((budget, f.rank), np.int32), np.empty(budget)
        index_view = indices
        result.kept_indices, result.kept_weights = &index_view[0, 0], data(weights, (budget,))
    cdef int status = FI_UNFINISHED
    if bits < 64:
        with nogil:
            status = c_grid_sums(&f, &c, &result, &control.c)
    check(integrand.function, status)
    if status:
        return None
    kept = (indices[:result.kept].copy(), weights[:result.kept].copy()) if keep else None
    return sums, masses, result.fringe, result.evaluations, kept


def box_sums(integrand, middles, halves, nodes, weights, Control control):
    cdef fi_integrand f = unpack(integrand)
    count, size = len(middles), len(weights)
    cdef fi_boxes boxes = fi_boxes(
        count, size, data(middles, (count, f.rank)), data(halves, (count, f.rank)),
        data(nodes, (f.rank, size)), data(weights, (size,)),
    )
    sums, witnesses = np.zeros((count, FI_SUM_ROWS, f.function.width)), np.empty((count, size))
    cdef double *c_sums = data(sums, sums.shape)
    cdef double *c_witnesses = data(witnesses, witnesses.shape)
    with nogil:
        status = c_box_sums(&f, &boxes, c_sums, c_witnesses, &control.c)
    check(integrand.function, status)
    return sums, witnesses


def point_sums(integrand, z, log_weights, Control control):
    cdef fi_integrand f = unpack(integrand)
    cdef size_t count = len(log_weights)
    sums, weights = np.zeros((FI_SUM_ROWS, f.function.width)), np.empty(count)
    cdef double *c_z = data(z, (f.rank, count))
    cdef double *c_log_weights = data(log_weights, (count,))
    cdef double *c_sums = data(sums, sums.shape)
    cdef double *c_weights = data(weights, (count,))
    with nogil:
        status = c_point_sums(&f, c_z, c_log_weights, count, c_sums, c_weights, &control.c)
    check(integrand.function, status)
    return sums, weights


def weigh_draws(integrand, z, Control control):
    cdef fi_integrand f = unpack(integrand)
    if not f.mixture.count:
        raise ShapeError("Draws are weighed against a mixture, and this integrand has none.")
    cdef size_t count = z.shape[1]
    points, log_ratios = np.empty((f.function.dim, count)), np.empty(count)
    cdef double *c_z = data(z, (f.rank, count))
    cdef double *c_points = data(points, points.shape)
    cdef double *c_ratios = data(log_ratios, (count,))
    with nogil:
        status = c_weigh_draws(&f, c_z, count, c_points, c_ratios, &control.c)
    check(integrand.function, status)
    return points, log_ratios


cdef class _Warped(BatchFunction):
    cdef fi_warp state

    cpdef check(self, int status):
        check(self.owner[0].function, status)

    def __dealloc__(self):
        free(self.state.memory)


def warped(integrand, coefficients):
    cdef _Warped function = _Warped()
    cdef fi_integrand f = unpack(integrand)
    function.owner = integrand, coefficients
    function.state = fi_warp(f, data(coefficients, (3, f.rank)), NULL)
    function.c = fi_batch_function(c_warped_call, &function.state, f.rank, f.function.width)
    return function


def climb(PointFunction function not None, centre, factor, starts, int64_t budget, Control control):
    cdef size_t count = len(starts), dim = function.c.dim
    ends, heights = np.array(starts, np.float64, order="C"), np.empty(count)
    cdef double *c_centre = data(centre, (dim,))
    cdef double *c_factor = data(factor, (dim, dim))
    cdef double *c_ends = data(ends, (count, dim))
    cdef double *c_heights = data(heights, (count,))
    with nogil:
        status = c_climb(
            &function.c, c_centre, c_factor, c_ends, count, budget, c_heights, &control.c
        )
    check(function, status)
    return ends, heights
