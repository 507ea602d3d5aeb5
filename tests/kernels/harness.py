"""Compares a kernel family with its numpy twin.

A case, in cases/FAMILY.py, is a generator ``(kernels, rng)`` marked with ``@case``. It runs on the
compiled module and on the twin with equal seeds, and what it yields must agree.
"""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

import fastinfer._kernels

# 0, 1, around each vector and block width, and large.
SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 1000, 4099)
EXTREMES = np.array([0.0, -0.0, 5e-324, -1e-310, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan])

PLUMBING = {"_memoryview", "control", "cpu", "functions"}
BUILT = Path(fastinfer._kernels.__file__).parent.glob("*.so")
FAMILIES = sorted({path.name.partition(".")[0] for path in BUILT} - PLUMBING)


@dataclasses.dataclass(frozen=True)
class Case:
    generate: Callable
    rtol: float
    atol: float


def case(rtol=1e-12, atol=0.0):
    return lambda generate: Case(generate, rtol, atol)


def junk(shape, dtype=np.float64):
    """An output buffer whose old contents show if a kernel reads them or leaves them."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 77, dtype=dtype)


def compiled(family):
    return importlib.import_module(f"fastinfer._kernels.{family}")


def twin(family):
    return importlib.import_module(f"fastinfer.reference.{family}")


def cases(family):
    module = importlib.import_module(f"tests.kernels.cases.{family}")
    return {name: value for name, value in vars(module).items() if isinstance(value, Case)}


def kernel_names(module):
    return {
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    }


class Recorder:
    """A module that notes which of its names are used."""

    def __init__(self, module):
        self._module = module
        self.used = set()

    def __getattr__(self, name):
        self.used.add(name)
        return getattr(self._module, name)


def results(chosen, module):
    with np.errstate(all="ignore"):
        return [snapshot(result) for result in chosen.generate(module, np.random.default_rng(0))]


def snapshot(result):
    """Copy a result into nested lists of arrays, since a case may go on to reuse its buffers."""
    if isinstance(result, Mapping):
        result = list(result.items())
    if isinstance(result, tuple | list):
        return [snapshot(part) for part in result]
    return np.array(result)


def assert_agree(actual, expected, chosen, where="result"):
    if isinstance(expected, list):
        assert len(actual) == len(expected), where
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_agree(*pair, chosen, f"{where}[{position}]")
        return
    assert actual.shape == expected.shape, where
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, chosen.rtol, chosen.atol, err_msg=where)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=where)
