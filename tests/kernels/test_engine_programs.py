import numpy as np
import pytest

import fastinfer as fi
from fastinfer import expr
from fastinfer._kernels import TARGET, TARGETS
from tests.expr.examples import DIM, EXAMPLES, point
from tests.kernels import harness

engine = harness.compiled("engine")
OUT, DATA = (0, 0, 0), (1, 0, 0)


@pytest.mark.parametrize(
    "code",
    [
        [("nonsense", [OUT, DATA], (1, 0))],
        [("exp", [OUT, DATA], (11, 0))],
        [("exp", [OUT, (1, 1, 0)], (10, 0))],
        [("exp", [OUT, (1, -1, 0)], (2, 0))],
        [("exp", [OUT, (2, 0, 0)], (2, 0))],
        [("exp", [DATA, OUT], (2, 0))],
        [("exp", [OUT, DATA], (-2, 0))],
        [("exp", [OUT, DATA], (2, 1))],
        [("add", [OUT, DATA], (2, 0))],
        [("copy", [OUT, DATA], (0, 4, 1, -1))],
        [("copy", [OUT, DATA], (0, 2, 5, 5, 6, 1, 1))],
        [("product", [OUT, DATA, DATA], (2**32, 2**32, 1))],
        [("solve", [OUT, DATA, DATA, OUT], (1, 2, 1, 8))],
        [("loop", [], (5, 1, 2)), ("exp", [OUT, DATA], (1, 0))],
        [("loop", [], (5, 0, 1)), ("exp", [OUT, DATA], (1, 0))],
        [("loop", [], (11, 4, 1)), ("exp", [OUT, (1, 0, 1)], (1, 0))],
    ],
)
def test_a_program_that_could_leave_its_buffers_is_refused(code):
    with pytest.raises(fi.InputError, match="not valid"):
        engine.Machine(engine.Program(code, 100, [], [], False), [np.zeros(10)])


@pytest.mark.parametrize("name", EXAMPLES)
def test_lowered_programs_agree_with_numpy_on_every_target(name):
    x = expr.variable("x", (DIM,))
    total = np.sum(EXAMPLES[name](x))
    outputs = [total, *expr.gradient(total, [x])]
    expected, plans = expr.evaluate(outputs, {x: point()}), expr.PlanCache()
    try:
        for target in TARGETS:
            engine._use_target(target)
            actual = expr.Function([x], outputs, plans)(point())
            np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), 1e-9, 1e-9)
    finally:
        engine._use_target(TARGET if TARGET in TARGETS else "baseline")
