import numpy as np

from tests.kernels.harness import SIZES, case, junk


def seeded(kernels, rng, count=1, first=0):
    states = junk((count, kernels.STREAM_WORDS), np.uint64)
    kernels.seed(rng.integers(2**64, size=3, dtype=np.uint64), first, states)
    return states


@case()
def seeding(kernels, rng):
    for count, first in [(0, 0), (1, 0), (3, 5), (2, 2**40)]:
        yield seeded(kernels, rng, count, first)


@case(rtol=0)
def words_and_uniforms(kernels, rng):
    state = seeded(kernels, rng)[0]
    for size in SIZES:
        kernels.fill_bits(state, words := junk(size, np.uint64))
        kernels.fill_uniform(state, uniforms := junk(size))
        yield words, uniforms, state
    for bound in (1, 2, 7, 2**32 + 1, 2**63 + 1, 2**64 - 1):
        yield np.array([kernels.next_below(state, bound) for _ in range(20)], np.uint64)


@case(rtol=2e-15)
def normals_between_uniforms(kernels, rng):
    state = seeded(kernels, rng)[0]
    for size in SIZES:
        kernels.fill_normal(state, normals := junk(size))
        kernels.fill_uniform(state, uniforms := junk(3))
        yield normals, uniforms
