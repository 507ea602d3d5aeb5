import numpy as np
import pytest

import fastinfer as fi

DIM = 12
CENTRES = np.random.default_rng(0).normal(0, 8, (3, DIM)) * [[0], [1], [1]]
WIDTHS = np.array([1, 0.4, 0.3])
SHARES = np.array([0.5, 0.3, 0.2])
HEIGHTS = SHARES / WIDTHS**DIM


def exponents(x):
    return -0.5 * np.sum((x - CENTRES) ** 2, axis=1) / WIDTHS**2


def nested(x):
    logs = exponents(x) + np.log(HEIGHTS)
    return np.logaddexp(np.logaddexp(logs[0], logs[1]), logs[2])


@pytest.mark.parametrize(
    "log_density",
    [
        nested,
        lambda x: fi.math.logsumexp(exponents(x) + np.log(HEIGHTS)),
        lambda x: np.log(HEIGHTS @ np.exp(exponents(x))),
        lambda x: np.log(sum(HEIGHTS[k] * np.exp(exponents(x)[k]) for k in range(3))),
    ],
)
def test_narrow_far_modes_are_found_however_the_mixture_is_written(log_density):
    post = fi.importance(fi.Model.from_function(log_density, np.zeros(DIM)), 8000, rng=0)
    assert post.check.peaks == 3
    np.testing.assert_allclose(post.mean("x"), SHARES @ CENTRES, atol=0.2)
