import numpy as np

from tests.kernels.harness import EXTREMES, SIZES, case, junk

ELEMENTARY = ("exp", "expm1", "log", "log1p", "tanh")
GAUSSIAN = ("erf", "erfc", "erfcx", "ndtr", "log_ndtr")
EDGES = np.append(EXTREMES, [1, -1, 2, -2, -3, 0.5, -0.5, 2.5, 1.7e308, -1.7e308, 2.0**53 - 1])


def inputs(rng, low=-6, high=6):
    yield EDGES
    for size in SIZES:
        yield rng.uniform(low, high, size)


def with_signs(values):
    return values, np.signbit(values) & ~np.isnan(values)


@case(rtol=1e-15)
def elementary_float64(kernels, rng):
    for name in ELEMENTARY:
        for x in inputs(rng):
            kernels.apply64(name, x, out := junk(len(x)))
            yield with_signs(out)


@case(rtol=3e-7)
def elementary_float32(kernels, rng):
    for name in ELEMENTARY:
        for x in [*inputs(rng), np.array([1e-45, -1e-40, 3.4e38, 88.7, 88.8, -104.0])]:
            kernels.apply32(name, x.astype(np.float32), out := junk(len(x), np.float32))
            yield with_signs(out)


@case(rtol=3e-14, atol=1e-322)
def gaussian(kernels, rng):
    for name in (*GAUSSIAN, "ndtri"):
        for x in inputs(rng, 0, 1) if name == "ndtri" else inputs(rng):
            kernels.apply64(name, x, out := junk(len(x)))
            yield out


@case(rtol=1e-12, atol=1e-13)
def gamma_family(kernels, rng):
    for x in inputs(rng, -4, 20):
        kernels.apply64("lgamma", x, out := junk(len(x)))
        yield out
        kernels.polygamma(0, x, out)
        yield out
    for order in (1, 2, 3, 6):
        for x in [np.array([0, 1e-300, 1e300, np.inf, np.nan]), *list(inputs(rng, 0, 30))[1:]]:
            kernels.polygamma(order, x, out := junk(len(x)))
            yield out


@case(rtol=1e-15, atol=1e-323)
def power(kernels, rng):
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    kernels.power(x, y, out := junk(len(x)))
    yield with_signs(out)
    for size in SIZES:
        kernels.power(rng.lognormal(size=size), rng.normal(0, 30, size), out := junk(size))
        yield out
