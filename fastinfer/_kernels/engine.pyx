"""The interpreter of lowered expression graphs. csrc/engine/program.h describes its programs."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, strncpy

from fastinfer._kernels.control cimport Control, fi_control
from fastinfer._kernels.functions cimport (
    BatchFunction,
    PointFunction,
    fi_batch_function,
    fi_point_function,
)

import math

import numpy as np

from fastinfer.errors import InputError, ShapeError

include "dispatch.pxi"

cdef extern from "engine/program.h" nogil:
    enum:
        FI_MOST_OPERANDS
        FI_MOST_SIZES

    ctypedef struct fi_operand:
        int64_t buffer, offset, advance

    ctypedef struct fi_instruction:
        char name[24]
        int operand_count, size_count
        fi_operand operands[FI_MOST_OPERANDS]
        int64_t sizes[FI_MOST_SIZES]

    ctypedef struct fi_lapack:
        pass

    ctypedef struct fi_step:
        pass

    ctypedef struct fi_machine:
        fi_step *steps
        size_t step_count
        double *workspace
        const fi_lapack *lapack
        const fi_control *control
        size_t dim, width, lanes

    ctypedef struct fi_points:
        double *values
        size_t point_stride, element_stride

    ptrdiff_t link "FI_CHOSEN(fi_link)"(
        fi_machine *, const fi_instruction *, double **, const int64_t *, size_t
    )
    void run "FI_CHOSEN(fi_run)"(const fi_machine *)
    void run_points "FI_CHOSEN(fi_run_points)"(const fi_machine *, fi_points, size_t, fi_points)
    int call_point "FI_CHOSEN(fi_call_point)"(const double *, double *, double *, void *)
    int call_batch "FI_CHOSEN(fi_call_batch)"(const double *, size_t, double *, void *)

cdef object empty = np.empty, ndarray = np.ndarray, asarray = np.asarray
cdef object FLOAT64 = np.dtype(np.float64)
cdef fi_lapack LAPACK
cdef enum:
    ALIGNMENT = 64


cdef const fi_lapack *loaded_lapack() except NULL:
    from scipy.linalg import cython_blas, cython_lapack

    cdef void *routines[5]
    capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
    for position, name in enumerate(("dgemm", "dtrsm", "dpotrf", "dgetrf", "dgetrs")):
        routines[position] = PyCapsule_GetPointer(capsules[name], PyCapsule_GetName(capsules[name]))
    memcpy(&LAPACK, routines, sizeof(LAPACK))
    return &LAPACK


cdef void *zeroed(size_t count, size_t size) except NULL:
    cdef void *memory = PyMem_Calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError(f"Cannot allocate {count * size:,} bytes to evaluate an expression.")
    return memory


cdef double *address(array) except? NULL:
    """The memory of a contiguous array, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef double *values = <double *> view.buf
    PyBuffer_Release(&view)
    return values


cdef as_doubles(array):
    if type(array) is ndarray and array.dtype is FLOAT64 and array.flags.c_contiguous:
        return array
    return asarray(array, FLOAT64, "C")


cdef class Program:
    cdef fi_instruction *instructions
    cdef size_t count, workspace_size
    cdef list inputs, outputs  # (shape, size) of each
    cdef const fi_lapack *lapack

    def __init__(self, instructions, workspace_size, input_shapes, output_shapes, uses_lapack):
        cdef fi_instruction *encoded
        self.instructions = <fi_instruction *> zeroed(len(instructions), sizeof(fi_instruction))
        for name, operands, sizes in instructions:
            if len(operands) > FI_MOST_OPERANDS or len(sizes) > FI_MOST_SIZES:
                raise InputError(f"Instruction {self.count} ({name}) is not valid.")
            encoded = &self.instructions[self.count]
            strncpy(encoded.name, name.encode(), sizeof(encoded.name) - 1)
            for buffer, offset, advance in operands:
                encoded.operands[encoded.operand_count] = fi_operand(buffer, offset, advance)
                encoded.operand_count += 1
            for size in sizes:
                encoded.sizes[encoded.size_count] = size
                encoded.size_count += 1
            self.count += 1
        self.inputs = [(tuple(shape), math.prod(shape)) for shape in input_shapes]
        self.outputs = [(tuple(shape), math.prod(shape)) for shape in output_shapes]
        self.workspace_size = max(workspace_size, total(self.inputs) + total(self.outputs))
        self.lapack = loaded_lapack() if uses_lapack else NULL

    def __dealloc__(self):
        PyMem_Free(self.instructions)


cdef size_t total(list arrays) except? 0:
    return sum([size for _, size in arrays])


cdef class Machine:
    cdef fi_machine c
    cdef Program program
    cdef list buffers

    def __init__(self, Program program not None, data, size_t lanes=1):
        self.program = program
        memory = np.zeros(program.workspace_size + ALIGNMENT // sizeof(double))
        skipped = -<uintptr_t> address(memory) % ALIGNMENT // sizeof(double)
        self.buffers = [memory[skipped:][: program.workspace_size]]
        self.buffers += [as_doubles(values) for values in data]
        self.c.steps = <fi_step *> zeroed(program.count, sizeof(fi_step))
        self.c.step_count = program.count
        self.c.workspace = address(self.buffers[0])
        self.c.lapack = program.lapack
        self.c.lanes = lanes or 1
        self.c.dim = total(program.inputs) // self.c.lanes
        self.c.width = total(program.outputs) // self.c.lanes

        cdef size_t count = len(self.buffers)
        addresses = np.array([<uintptr_t> address(values) for values in self.buffers], np.uintp)
        sizes = np.array([values.size for values in self.buffers], np.int64)
        fault = link(
            &self.c,
            program.instructions,
            <double **> address(addresses),
            <int64_t *> address(sizes),
            count,
        )
        if fault >= 0:
            self.c.step_count = 0
            name = program.instructions[fault].name.decode()
            raise InputError(f"Instruction {fault} ({name}) is not valid.")

    def __dealloc__(self):
        PyMem_Free(self.c.steps)

    def run(self, tuple arrays not None, Control control=None):
        cdef double *cursor = self.c.workspace
        cdef size_t size
        if len(arrays) != len(self.program.inputs):
            raise InputError(f"Expected {len(self.program.inputs)} inputs, not {len(arrays)}.")
        for position in range(len(arrays)):
            shape, size = self.program.inputs[position]
            array = as_doubles(arrays[position])
            if array.shape != shape:
                raise ShapeError(f"Input {position} must have shape {shape}, not {array.shape}.")
            memcpy(cursor, address(array), size * sizeof(double))
            cursor += size
        if control is None:  # Too brief to be worth waiting for the GIL again.
            run(&self.c)
        else:
            self.c.control = &control.c
            with nogil:
                run(&self.c)
            self.c.control = NULL
        results = []
        for shape, size in self.program.outputs:
            array = empty(shape)
            memcpy(address(array), cursor, size * sizeof(double))
            cursor += size
            results.append(array)
        return tuple(results)

    def map(self, const double[:, ::1] points, double[:, ::1] values, Control control not None):
        cdef size_t count = points.shape[0], dim = points.shape[1], width = values.shape[1]
        if (dim, width, count) != (self.c.dim, self.c.width, values.shape[0]):
            raise ShapeError(f"Expected {self.c.dim} inputs and {self.c.width} outputs per point.")
        self.c.control = &control.c
        with nogil:
            run_points(
                &self.c,
                fi_points(<double *> &points[0, 0], dim, 1),
                count,
                fi_points(&values[0, 0], width, 1),
            )
        self.c.control = NULL

    def point_function(self):
        if self.c.lanes != 1 or self.c.width != self.c.dim + 1:
            raise ShapeError("A point function gives one value and its gradient.")
        cdef PointFunction handle = PointFunction()
        handle.owner = self
        handle.c = fi_point_function(call_point, &self.c, self.c.dim)
        return handle

    def batch_function(self):
        cdef BatchFunction handle = BatchFunction()
        handle.owner = self
        handle.c = fi_batch_function(call_batch, &self.c, self.c.dim, self.c.width)
        return handle


def elementwise(name, arrays):
    arrays = [as_doubles(array) for array in arrays]
    shape = np.broadcast(*arrays).shape
    count = math.prod(shape)
    if not count:
        return empty(shape)
    scalars = sum([(array.size == 1) << position for position, array in enumerate(arrays)])
    data = [array if array.size == 1 else np.broadcast_to(array, shape) for array in arrays]
    operands = [(buffer, 0, 0) for buffer in range(len(arrays) + 1)]
    cdef Machine machine = Machine(
        Program([(name, operands, (count, scalars))], count, [], [], False), data
    )
    with nogil:
        run(&machine.c)
    return machine.buffers[0].reshape(shape)
