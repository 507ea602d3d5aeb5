import ctypes
import gc

import numpy as np
import pytest
from scipy import LowLevelCallable

import fastinfer as fi
from fastinfer._kernels.functions import BatchFunction, PointFunction

DOUBLES = ctypes.POINTER(ctypes.c_double)


def test_a_low_level_callable_keeps_its_workspace_alive():
    low_level = PointFunction.from_python(lambda x: (-x @ x / 2, -x), 2).low_level()
    gc.collect()
    value, gradient = PointFunction.from_low_level(low_level, 2)([3, 4])
    assert (value, list(gradient)) == (-12.5, [-3, -4])


def test_a_failing_c_function_is_an_error():
    failing = ctypes.CFUNCTYPE(ctypes.c_int, DOUBLES, DOUBLES, DOUBLES, ctypes.c_void_p)
    function = PointFunction.from_low_level(LowLevelCallable(failing(lambda *_: 3)), 1)
    with pytest.raises(fi.InferenceError, match="status 3"):
        function([0])


def test_another_signature_is_refused():
    other = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs)
    with pytest.raises(fi.InputError, match="signature"):
        PointFunction.from_low_level(LowLevelCallable(other), 1)


def test_a_python_error_crosses_the_c_boundary():
    with pytest.raises(ZeroDivisionError):
        PointFunction.from_python(lambda x: 1 / 0, 1)([0])
    with pytest.raises(fi.ShapeError, match="gradient"):
        PointFunction.from_python(lambda x: (0, [1, 2]), 1)([0])


def test_a_batch_has_one_column_per_point():
    function = BatchFunction.from_python(lambda points: [points.sum(axis=0)], 2, 1)
    np.testing.assert_array_equal(function([[1, 2, 3], [10, 20, 30]]), [[11, 22, 33]])
