import numpy as np

from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import PointFunction
from fastinfer.seeding import new_streams
from tests.kernels.harness import case, junk

DIMS = (1, 2, 3, 4, 5, 7, 8, 9, 17, 33)


def quartic(x):
    return -np.sum(x**2 / 2 + x**4 / 40), -x - x**3 / 10


def walled(x):
    return (np.nan if x[0] > 0.8 else np.inf if x[0] < -1.5 else -x @ x / 2), -x


def metrics(rng, dim):
    scale, no_directions = rng.uniform(0.5, 1.5, dim), (np.empty((0, dim)), np.empty(0))
    directions = np.linalg.qr(rng.normal(size=(dim, (dim + 1) // 2)))[0].T.copy()
    yield scale, *no_directions, None
    yield scale, directions, rng.uniform(0.5, 1.5, len(directions)), None
    yield scale, *no_directions, np.diag(scale) + rng.normal(size=(dim, dim)) / (3 * dim)


def new_state(rng, position, step, clock=0.0):
    return np.array(position, dtype=float), new_streams(rng, 1)[0], np.array([step, 0.8, clock, 0])


def run_nuts(kernels, density, metric, state, count, thin=1, max_depth=6):
    dim, control = len(state[0]), Control()
    outputs = junk((count, dim)), junk((count, dim)), junk((count, 8))
    function = PointFunction.from_python(density, dim)
    kept = kernels.nuts(function, metric, state, thin, max_depth, *outputs, control)
    return kept, outputs, state[0], state[2], control.advance(0)


@case(rtol=1e-7, atol=1e-9)
def nuts_under_each_metric(kernels, rng):
    for dim in DIMS:
        for metric in metrics(rng, dim):
            yield run_nuts(kernels, quartic, metric, new_state(rng, rng.normal(size=dim), 0.2), 5)


@case(rtol=1e-6, atol=1e-9)
def nuts_in_hard_places(kernels, rng):
    metric = next(metrics(rng, 3))
    yield run_nuts(kernels, quartic, metric, new_state(rng, np.ones(3), 50, clock=1), 15)
    yield run_nuts(kernels, quartic, metric, new_state(rng, np.ones(3), 0.4), 3, 4, max_depth=2)
    yield run_nuts(kernels, quartic, metric, new_state(rng, np.ones(3), 0.4), 0)
    yield run_nuts(kernels, walled, metric, new_state(rng, np.zeros(3), 0.3), 30)
    # The energy falls by thousands, so the weights would overflow.
    yield run_nuts(kernels, walled, metric, new_state(rng, [0, 500, 900], 0.3), 6)


@case(rtol=1e-9, atol=1e-12)
def metropolis_under_each_metric(kernels, rng):
    for dim in DIMS:
        for metric, density in zip(metrics(rng, dim), (walled, quartic, quartic), strict=True):
            state, control = new_state(rng, np.zeros(dim), 1 / dim, clock=dim % 2), Control()
            outputs = junk((5, dim)), junk((5, 8))
            function = PointFunction.from_python(density, dim)
            kept = kernels.metropolis(function, metric, state, 3, *outputs, control)
            yield kept, outputs, state[0], state[2], control.advance(0)
