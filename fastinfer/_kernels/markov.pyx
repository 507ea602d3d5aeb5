"""Markov chain transitions. The numpy twin documents the arguments."""

from libc.stdint cimport uint64_t

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.functions cimport PointFunction, fi_point_function
from fastinfer._kernels.stream_state cimport as_stream, fi_stream

import numpy as np

include "dispatch.pxi"


cdef extern from "markov/markov.h" nogil:
    int FI_MAX_TREE_DEPTH

    ctypedef struct fi_metric:
        const double *scale
        const double *directions
        const double *stretch
        size_t rank
        const double *factor

    ctypedef struct fi_tuning:
        pass

    ctypedef struct fi_record:
        pass

    ctypedef struct fi_segment:
        fi_point_function function
        fi_metric metric
        double *position
        fi_stream *stream
        fi_tuning *tuning
        size_t count
        size_t thin
        double *points
        double *gradients
        fi_record *records
        fi_control *control
        size_t kept

    size_t workspace_size "FI_CHOSEN(fi_markov_workspace)"(const fi_segment *, int)
    int c_nuts "FI_CHOSEN(fi_nuts)"(fi_segment *, int, double *)
    int c_metropolis "FI_CHOSEN(fi_metropolis)"(fi_segment *, double *)


def nuts(
    PointFunction function not None,
    tuple metric not None,
    tuple state not None,
    size_t thin,
    int max_depth,
    double[:, ::1] points not None,
    double[:, ::1] gradients,
    double[:, ::1] records not None,
    Control control not None,
):
    cdef fi_segment segment = describe(function, metric, state, thin, points, records, control)
    require(1 <= max_depth <= FI_MAX_TREE_DEPTH, "max_depth")
    if gradients is not None:
        require(gradients.shape[0] == points.shape[0], "gradients")
        require(gradients.shape[1] == points.shape[1], "gradients")
        segment.gradients = &gradients[0, 0]
    cdef double[::1] workspace = np.zeros(workspace_size(&segment, max_depth))
    cdef int status
    with nogil:
        status = c_nuts(&segment, max_depth, &workspace[0])
    function.check(status)
    return segment.kept


def metropolis(
    PointFunction function not None,
    tuple metric not None,
    tuple state not None,
    size_t thin,
    double[:, ::1] points not None,
    double[:, ::1] records not None,
    Control control not None,
):
    cdef fi_segment segment = describe(function, metric, state, thin, points, records, control)
    cdef double[::1] workspace = np.zeros(workspace_size(&segment, 0))
    cdef int status
    with nogil:
        status = c_metropolis(&segment, &workspace[0])
    function.check(status)
    return segment.kept


cdef require(bint condition, str name):
    if not condition:
        raise ValueError(f"the sampler's {name} has the wrong size")


# The tuples keep their arrays alive for as long as the pointers are used.
cdef fi_segment describe(
    PointFunction function,
    tuple metric,
    tuple state,
    size_t thin,
    double[:, ::1] points,
    double[:, ::1] records,
    Control control,
):
    cdef double[::1] position, tuning
    cdef uint64_t[::1] stream
    position, stream, tuning = state
    cdef Py_ssize_t dim = function.c.dim
    require(dim > 0 and position.shape[0] == dim and points.shape[1] == dim, "position")
    require(tuning.shape[0] * sizeof(double) == sizeof(fi_tuning), "tuning")
    require(records.shape[0] == points.shape[0], "records")
    require(records.shape[1] * sizeof(double) == sizeof(fi_record), "records")
    require(thin > 0, "thin")
    return fi_segment(
        function.c,
        describe_metric(metric, dim),
        &position[0],
        as_stream(stream),
        <fi_tuning *> &tuning[0],
        points.shape[0],
        thin,
        &points[0, 0],
        NULL,
        <fi_record *> &records[0, 0],
        &control.c,
        0,
    )


cdef fi_metric describe_metric(tuple metric, Py_ssize_t dim):
    cdef const double[::1] scale, stretch
    cdef const double[:, ::1] directions, factor
    scale, directions, stretch, factor = metric
    require(scale.shape[0] == dim and directions.shape[1] == dim, "metric")
    require(directions.shape[0] == stretch.shape[0], "metric")
    cdef fi_metric described = fi_metric(
        &scale[0], &directions[0, 0], &stretch[0], stretch.shape[0], NULL
    )
    if factor is not None:
        require(factor.shape[0] == dim and factor.shape[1] == dim, "metric")
        described.factor = &factor[0, 0]
    return described
