import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastinfer as fi
from fastinfer import arguments


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.Series([1, pd.NA, 3]),
        pd.Series([1, None, 3], dtype="Int64"),
        pl.Series([1, None, 3]),
    ],
)
def test_a_missing_cell_becomes_nan(values):
    np.testing.assert_array_equal(arguments.float_array("y", values), [1, np.nan, 3])


@pytest.mark.parametrize("values", [["1", "2"], [1j], [[1], [1, 2]], {"a": 1}, pd.Series(["a"])])
def test_what_is_not_numbers_is_named(values):
    with pytest.raises(fi.InputTypeError, match="y must be an array of real numbers"):
        arguments.float_array("y", values)


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        (arguments.whole_number, [1, 1e6, np.int8(3)], [0, 1.5, True, "2", np.inf]),
        (arguments.positive_number, [1e-300, np.array(2.0)], [0, -1, np.nan, None]),
        (arguments.fraction, [0.5], [0, 1, 95]),
    ],
)
def test_a_number_outside_its_range_is_named(check, good, bad):
    assert [check("level", value) for value in good] == good
    for value in bad:
        with pytest.raises(fi.FastinferError, match="level must"):
            check("level", value)


def test_a_job_too_large_for_memory_is_refused():
    arguments.require_memory("This job", 1e8)
    with pytest.raises(MemoryError, match="This job needs 931,322.6 GiB.*Ask for less"):
        arguments.require_memory("This job", 1e15, "Ask for less.")
