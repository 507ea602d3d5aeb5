"""The vector functions against mpmath, in units in the last place, on every target."""

import functools

import mpmath as mp
import numpy as np
import pytest

from fastinfer._kernels import TARGET, TARGETS
from tests.kernels import harness

elementary = harness.compiled("elementary")


def even(low, high):
    return lambda rng, count: rng.uniform(low, high, count)


def spread(low, high, sign=1, around=0):
    return lambda rng, count: around + sign * 10 ** rng.uniform(low, high, count)


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def ndtri(p):
    if p > 0.5:
        return -ndtri(1 - p)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(2 * p)))


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def polygamma(order):
    return functools.partial(mp.polygamma, order)


POSITIVE = [even(0, 3), even(3, 12), spread(-8, 8)]
# name: (truth, ulps allowed, ranges of the argument)
FLOAT64 = {
    "exp": (mp.exp, 1.1, [even(-1, 1), even(-746, 709.78), even(-746, -707), spread(-20, 0)]),
    "expm1": (mp.expm1, 1.3, [even(-1.5, 1.5), even(-45, 709.78), spread(-323, 0, -1)]),
    "log": (mp.log, 1.4, [even(0.5, 3), spread(-323, 308.2), spread(-15, -1, -1, 1)]),
    "log1p": (mp.log1p, 1.7, [even(-1, 3), spread(-323, 308.2), spread(-15, 0, 1, -1)]),
    "tanh": (mp.tanh, 1.3, [even(-1.5, 1.5), even(-21, 21), spread(-323, 3)]),
    "tanh_quick": (mp.tanh, 9, [even(-3, 3), even(-45, 45), spread(-323, 3)]),
    "lgamma": (mp.loggamma, 8, [*POSITIVE, spread(-323, 305), spread(-15, -1, -1, 2)]),
    "polygamma0": (mp.digamma, 8, [*POSITIVE, spread(-15, -1, 1, 1.4616321449683622)]),
    "polygamma1": (polygamma(1), 3, POSITIVE),
    "polygamma2": (polygamma(2), 8, POSITIVE),
    "polygamma5": (polygamma(5), 12, POSITIVE),
    "erf": (mp.erf, 2, [even(-1.5, 1.5), even(-6, 6), spread(-320, 1)]),
    "erfc": (mp.erfc, 8, [even(-3, 3), even(0, 27.3)]),
    "erfcx": (erfcx, 8, [even(-3, 5), even(-26.6, 30), spread(-5, 308)]),
    "ndtr": (mp.ncdf, 8, [even(-3, 3), even(-38.6, 9)]),
    "log_ndtr": (log_ndtr, 8, [even(-3, 3), even(-40, 38.6), spread(0, 8, -1)]),
    "ndtri": (ndtri, 8, [even(0, 1), spread(-323, -1), spread(-15, -1, -1, 1)]),
}
FLOAT32 = {
    "exp": (1.1, [even(-1, 1), even(-105, 88.72), spread(-10, 0)]),
    "expm1": (1.3, [even(-1.5, 1.5), even(-20, 88.72), spread(-45, 0, -1)]),
    "log": (1.6, [even(0.5, 3), spread(-44, 38.5)]),
    "log1p": (1.7, [even(-0.999, 3), spread(-45, 38.5), spread(-7, 0, 1, -1)]),
    "tanh": (1.3, [even(-1.5, 1.5), even(-11, 11), spread(-45, 3)]),
    "tanh_quick": (7, [even(-3, 3), even(-20, 20), spread(-45, 3)]),
}


@pytest.fixture(params=TARGETS, autouse=True)
def target(request):
    elementary._use_target(request.param)
    yield
    elementary._use_target(TARGET if TARGET in TARGETS else "baseline")


def evaluate(name, x):
    out = np.empty_like(x)
    if name.startswith("polygamma"):
        elementary.polygamma(int(name.removeprefix("polygamma")), x, out)
    else:
        (elementary.apply64 if x.dtype == np.float64 else elementary.apply32)(name, x, out)
    return out


def arguments(ranges, count):
    rng = np.random.default_rng(0)
    return rng.permutation(np.concatenate([draw(rng, count) for draw in ranges]))


@mp.workdps(40)
def exactly(function, *arrays):
    """The true values, rounded, and what the rounding lost in units in the last place."""
    values = [function(*map(mp.mpf, point)) for point in zip(*arrays, strict=True)]
    rounded = np.array(values, float)
    lost = [
        (value - near) / np.spacing(abs(near))
        for value, near in zip(values, rounded.tolist(), strict=True)
    ]
    return rounded, np.array(lost, float)


def ulps(actual, rounded, lost):
    return abs((actual - rounded) / np.spacing(abs(rounded)) - lost).max()


@functools.cache
def truth(name, count):
    function, _, ranges = FLOAT64[name]
    x = arguments(ranges, count)
    return x, *exactly(function, x)


@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FLOAT64)
def test_float64_error(name, count):
    x, *expected = truth(name, count)
    assert ulps(evaluate(name, x), *expected) < FLOAT64[name][1]


@pytest.mark.parametrize("name", FLOAT32)
def test_float32_error(name):
    allowed, ranges = FLOAT32[name]
    x = arguments(ranges, 50_000).astype(np.float32)
    expected = getattr(np, name.removesuffix("_quick"))(x.astype(np.float64))
    errors = (evaluate(name, x) - expected) / np.spacing(abs(expected).astype(np.float32))
    assert abs(errors).max() < allowed


def test_power_error_up_to_overflow_and_underflow():
    x = arguments([even(0.7, 1.6), spread(-320, 308), spread(-12, -1, 1, 1)], 500)
    y = np.random.default_rng(1).uniform(-745, 709, len(x)) / np.log(x)
    elementary.power(x, y, out := np.empty_like(x))
    assert ulps(out, *exactly(mp.power, x, y)) < 2


@pytest.mark.parametrize("order", [0, 1, 2, 3, 4, 9, 40])
def test_polygamma_of_negative_arguments(order):
    x = arguments([even(-20, 0), spread(-5, -1, 1, -3)], 15)
    expected, _ = exactly(polygamma(order), x)
    np.testing.assert_allclose(evaluate(f"polygamma{order}", x), expected, 1e-13, 1e-14)


def test_lgamma_of_negative_arguments():
    x = arguments([even(-20, 0), spread(-320, 12, -1), spread(-12, -1, 1, -3)], 50)
    expected, _ = exactly(lambda x: mp.loggamma(x).real, x)
    np.testing.assert_allclose(evaluate("lgamma", x), expected, 2e-15, 4e-15)


@pytest.mark.parametrize("name", FLOAT64)
def test_a_lane_does_not_depend_on_its_neighbours(name):
    x = np.sort(arguments(FLOAT64[name][2], 100))
    for neighbour in (np.nan, -1.5, 0.3, 1e10):
        mixed = np.column_stack([x, np.full_like(x, neighbour)]).ravel()
        np.testing.assert_array_equal(evaluate(name, mixed)[::2], evaluate(name, x))
