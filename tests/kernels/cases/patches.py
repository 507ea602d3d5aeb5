import itertools

import numpy as np

from fastinfer.imaging.smoothing import Prior
from tests.kernels.harness import SIZES, case, junk


@case(rtol=2e-5, atol=1e-6)
def sweeps(kernels, rng):
    for count, strides in itertools.product(SIZES, ([1], [9, 1], [30, 5, 1])):
        channels, margin = 1 + count % 3, 2 * sum(strides) + 11
        shape = (channels, count + 2 * margin)
        factors = rng.uniform(0.5, 2, 2 * channels + 3).astype(np.float32)
        strengths, emphases, tensions = np.split(factors, [3, 3 + channels])
        prior = Prior(np.array(strides), np.array([1, 11, 8]), strengths, emphases, tensions, 3.0)
        observed, means = rng.standard_normal((2, *shape), np.float32)
        means[:, ::37] *= 1e4
        precisions = rng.integers(1, 4, shape).astype(np.float32) if count % 2 else None
        outputs = junk(shape, np.float32), junk(shape, np.float32)
        kernels.sweep(prior, observed, precisions, means, *outputs, margin, margin + count)
        yield outputs
