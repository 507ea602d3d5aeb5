"""From a data file's arrays to the first gradient, beside the time that an import takes."""

import subprocess
import sys

import numpy as np
import pytest

from tests import reference_posteriors

GROUP = "building and compiling a model"


@pytest.mark.parametrize("name", reference_posteriors.NAMES)
def test_fastinfer_builds(benchmark, shared_data, name):
    benchmark.group = GROUP
    data = reference_posteriors.data(shared_data, name)

    def first_gradient():
        density = reference_posteriors.BUILDERS[name](data).compile()
        return density.value_and_grad(density.initial_point())[0]

    assert np.isfinite(benchmark.pedantic(first_gradient, rounds=7, warmup_rounds=1))


def test_import_of_numpy_and_scipy_linalg(benchmark):
    benchmark.group = GROUP
    command = [sys.executable, "-c", "import numpy, scipy.linalg"]
    benchmark.pedantic(subprocess.check_call, (command,), rounds=3, warmup_rounds=1)
