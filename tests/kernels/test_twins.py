import functools
import inspect

import numpy as np
import pytest

from fastinfer._kernels import TARGET, TARGETS
from tests.kernels import harness

CASES = [(family, name) for family in harness.FAMILIES for name in harness.cases(family)]


@functools.cache
def twin_run(family, name):
    recorder = harness.Recorder(harness.twin(family))
    return harness.results(harness.cases(family)[name], recorder), recorder.used


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("family", "name"), CASES)
def test_kernel_agrees_with_its_twin(family, name, target):
    chosen, module = harness.cases(family)[name], harness.compiled(family)
    expected, _ = twin_run(family, name)
    assert expected, "the case yielded nothing"
    module._use_target(target)
    try:
        harness.assert_agree(harness.results(chosen, module), expected, chosen)
    finally:
        module._use_target(TARGET if TARGET in TARGETS else "baseline")


@pytest.mark.parametrize("family", harness.FAMILIES)
def test_every_kernel_has_a_twin_and_a_case(family):
    module, twin = harness.compiled(family), harness.twin(family)
    recorder = harness.Recorder(module)
    for chosen in harness.cases(family).values():
        harness.results(chosen, recorder)
    for name in harness.kernel_names(module):
        assert hasattr(twin, name), f"{family}.{name} has no twin"
        assert name in recorder.used, f"{family}.{name} has no case"
        if not inspect.isclass(kernel := getattr(module, name)):
            twin_parameters = inspect.signature(getattr(twin, name)).parameters
            assert list(inspect.signature(kernel).parameters) == list(twin_parameters)


@pytest.mark.parametrize("wrong", [[1.0, 2.0 + 1e-9], [1.0, np.nan], [1.0], [[1.0, 2.0]]])
def test_the_harness_notices_a_wrong_result(wrong):
    with pytest.raises(AssertionError):
        harness.assert_agree([np.array(wrong)], [np.array([1.0, 2.0])], harness.case()(None))
