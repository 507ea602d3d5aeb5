import numpy as np

from fastinfer.reference.streams import seeded
from tests.kernels.harness import case, junk

SIZES = (0, 1, 3, 15, 16, 17, 63, 65, 511, 512, 513, 1100)


def new_state(rng):
    return seeded(rng.integers(2**64, size=3, dtype=np.uint64), 0)


def draws(kernel, law, rng, dtype, scalars, arrays):
    """Scalar parameters, arrays of every size, and one of each."""
    state = new_state(rng)
    jobs = [(np.array([a], float), np.array([b], float), 700) for a, b in scalars]
    jobs += [(*arrays(size), size) for size in SIZES]
    jobs += [(arrays(99)[0], arrays(1)[1], 99), (arrays(1)[0], arrays(99)[1], 99)]
    for first, second, size in jobs:
        kernel(law, state, first, second, out := junk(size, dtype))
        yield out, state


@case(atol=1e-14)
def transformed(kernels, rng):
    for law in ("uniform", "normal", "exponential"):
        yield from draws(
            kernels.draw_reals, law, rng, float, [(0, 1)], lambda size: rng.random((2, size))
        )


@case(rtol=1e-10, atol=1e-320)
def gamma_and_beta(kernels, rng):
    scalars = [(1e-3, 1e-3), (0.5, 3), (1, 1), (7, 0.2), (1e9, 1e6), (5e-324, 2)]
    for law in ("gamma", "log_gamma", "beta"):
        yield from draws(
            kernels.draw_reals, law, rng, float, scalars, lambda n: rng.lognormal(1, 2, (2, n))
        )


@case()
def counts(kernels, rng):
    scalars = [(0, 0.5), (1, 0.3), (5, 0), (5, 1), (23, 0.5), (24, 0.9), (48, 0.5), (1e9, 1e-8)]
    scalars += [(1e9, 0.7), (2e15, 0.1)]

    def arrays(size):
        return np.floor(rng.lognormal(4, 2, size)), rng.random(size)

    for law in ("poisson", "binomial"):
        yield from draws(kernels.draw_counts, law, rng, np.int64, scalars, arrays)


@case()
def categories(kernels, rng):
    state = new_state(rng)
    for size, count in zip(SIZES, (2, 1, 2, 3, 4, 5, 7, 8, 9, 33, 100, 6), strict=True):
        weights = rng.random((4, count)) * (rng.random((4, count)) < 0.7)
        weights[:, count // 2] += 0.1
        for rows in (np.array([2]), rng.integers(4, size=size)):
            kernels.draw_categories(
                state, weights.cumsum(axis=1), rows, out := junk(size, np.int64)
            )
            yield out, state
