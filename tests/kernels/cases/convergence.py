import numpy as np
from scipy.signal import lfilter

from fastinfer._kernels.control import Control
from tests.kernels.harness import case


def awkward_traces(rng, chains, draws):
    noise = rng.normal(size=(chains, draws))
    columns = [
        noise,
        lfilter([1], [1, -0.9], noise),
        lfilter([1], [1, 0.7], noise),
        noise.cumsum(axis=1),
        noise + np.arange(chains)[:, None],
        noise.round(),
        rng.standard_cauchy(size=noise.shape) ** 3,
        np.where(noise > 2, -1e30, 1 + 1e-6 * noise),
        1e200 * noise,
        np.full(noise.shape, 0.1),
        np.where(noise == noise.max(), np.nan, noise),
        np.where(noise == noise.max(), np.inf, noise),
    ]
    return np.stack(columns, axis=2)


@case(rtol=1e-8)
def awkward_columns(kernels, rng):
    for chains, draws in [(1, 4), (2, 5), (1, 9), (3, 16), (4, 33), (2, 129), (4, 701), (1, 4099)]:
        values = awkward_traces(rng, chains, draws)
        yield kernels.diagnose(values, 0, values.shape[2], Control())
    yield kernels.diagnose(values, 2, 4, Control())
    yield kernels.diagnose(values, 3, 3, Control())
