"""Handles on a model's functions, which C loops and their numpy twins can both call.

A handle has one workspace, so make one per thread. After a C loop, pass the status that stopped it
to `check`, which raises what a Python callable raised.
"""

from cpython.pycapsule cimport (
    PyCapsule_GetContext,
    PyCapsule_GetName,
    PyCapsule_GetPointer,
    PyCapsule_New,
    PyCapsule_SetContext,
)
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.string cimport memcpy

import numpy as np

from fastinfer.errors import InferenceError, InputError, ShapeError

cdef const char *POINT_SIGNATURE = b"int (const double *, double *, double *, void *)"


cdef class NativeFunction:
    cpdef check(self, int status):
        if status == 0:
            return
        failure, self.failure = self.failure, None
        raise failure or InferenceError(f"The density's C function failed with status {status}.")


cdef class PointFunction(NativeFunction):
    @staticmethod
    def from_python(value_and_grad, size_t dim):
        cdef PointFunction self = PointFunction()
        self.owner = value_and_grad
        self.c = fi_point_function(call_python_point, <void *> self, dim)
        return self

    @staticmethod
    def from_low_level(low_level, size_t dim):
        # ctypes and cffi spell the signature without const.
        wanted = POINT_SIGNATURE.decode()
        if low_level.signature.replace("const ", "") != wanted.replace("const ", ""):
            raise InputError(
                f"The LowLevelCallable must have the signature {wanted!r}, "
                f"not {low_level.signature!r}."
            )
        capsule = tuple.__getitem__(low_level, 0)
        cdef PointFunction self = PointFunction()
        self.owner = low_level
        self.c.call = <fi_point_call> PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        self.c.state = PyCapsule_GetContext(capsule)
        self.c.dim = dim
        return self

    @property
    def dim(self):
        return self.c.dim

    def low_level(self):
        from scipy import LowLevelCallable

        function = PyCapsule_New(<void *> self.c.call, POINT_SIGNATURE, NULL)
        PyCapsule_SetContext(function, self.c.state)
        if self.c.state == NULL:
            return self.owner
        workspace = PyCapsule_New(self.c.state, NULL, release_owner)
        PyCapsule_SetContext(workspace, <void *> self)
        Py_INCREF(self)
        return LowLevelCallable(function, workspace)

    def __call__(self, x):
        cdef const double[::1] point = shaped("x", x, (self.c.dim,))
        gradient = np.empty(self.c.dim)
        cdef double[::1] out = gradient
        cdef double value = 0
        cdef int status
        with nogil:
            status = self.c.call(&point[0], &value, &out[0], self.c.state)
        self.check(status)
        return value, gradient


cdef class BatchFunction(NativeFunction):
    @staticmethod
    def from_python(function, size_t dim, size_t width):
        cdef BatchFunction self = BatchFunction()
        self.owner = function
        self.c = fi_batch_function(call_python_batch, <void *> self, dim, width)
        return self

    @property
    def dim(self):
        return self.c.dim

    @property
    def width(self):
        return self.c.width

    def __call__(self, points):
        cdef size_t count = np.shape(points)[1]
        cdef const double[:, ::1] given = shaped("points", points, (self.c.dim, count))
        values = np.empty((self.c.width, count))
        cdef double[:, ::1] out = values
        cdef int status
        with nogil:
            status = self.c.call(&given[0, 0], count, &out[0, 0], self.c.state)
        self.check(status)
        return values


cdef void release_owner(object capsule) noexcept:
    Py_DECREF(<object> PyCapsule_GetContext(capsule))


cdef shaped(str name, values, tuple shape):
    array = np.ascontiguousarray(values, dtype=np.float64)
    if array.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, not {array.shape}.")
    return array


cdef copy_of(const double *values, size_t count):
    array = np.empty(count)
    cdef double[::1] view = array
    memcpy(&view[0], values, count * sizeof(double))
    return array


cdef copy_into(double *to, array):
    cdef const double[::1] view = array.reshape(-1)
    memcpy(to, &view[0], view.shape[0] * sizeof(double))


cdef int call_python_point(
    const double *x, double *logp, double *grad, void *state
) noexcept with gil:
    cdef PointFunction self = <PointFunction> state
    try:
        value, gradient = self.owner(copy_of(x, self.c.dim))
        logp[0] = value
        copy_into(grad, shaped("The gradient", gradient, (self.c.dim,)))
    except BaseException as error:
        self.failure = error
        return -1
    return 0


cdef int call_python_batch(
    const double *points, size_t count, double *values, void *state
) noexcept with gil:
    cdef BatchFunction self = <BatchFunction> state
    try:
        result = self.owner(copy_of(points, self.c.dim * count).reshape(self.c.dim, count))
        copy_into(values, shaped("The values", result, (self.c.width, count)))
    except BaseException as error:
        self.failure = error
        return -1
    return 0
