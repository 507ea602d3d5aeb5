from collections import namedtuple
from types import SimpleNamespace

import numpy as np

from fastinfer._kernels.control import Control
from fastinfer._kernels.functions import BatchFunction, PointFunction
from tests.kernels.harness import SIZES, case

Mixture = namedtuple("Mixture", "centres whiteners dofs heights")


def bent(x):
    """A skewed, curved density that is undefined in places, and three quantities."""
    height = -np.logaddexp(x, -2 * x).sum(axis=0) - 0.3 * (x[-1] - np.tanh(x[0])) ** 2
    height = np.where(x[0] > 9, np.nan, np.where(x[0] < -6, np.inf, height))
    return [height, x[0], np.exp(x[-1] / 4), x[0] > 0]


def integrand(rng, rank, pieces=0, batch=256, fixed=0, function=bent):
    dim = rank + fixed
    mixture = None
    if pieces:
        centres, whiteners = rng.normal(size=(pieces, dim)), rng.normal(size=(pieces, rank, dim))
        mixture = Mixture(centres, whiteners, rng.uniform(3, 30, pieces), rng.normal(size=pieces))
    return SimpleNamespace(
        function=BatchFunction.from_python(function, dim, 4),
        centre=0.1 * rng.normal(size=dim),
        factor=np.eye(dim, rank) + 0.2 * np.tril(rng.normal(size=(dim, rank)), -1),
        shift=0.3,
        offsets=rng.normal(size=3),
        scales=rng.uniform(0.5, 2, 3),
        orders=np.array([2, 1, 0]),
        mixture=mixture,
        piece=max(pieces - 1, 0),
        batch=batch,
    )


def even_grid(lengths, span, reach=2):
    lengths = np.array(lengths)
    nodes = np.concatenate([np.linspace(-span, span, n) if n > 1 else [0.0] for n in lengths])
    return lengths, nodes, np.log1p(nodes**2) / 10 - 1, lengths // 2, reach


@case(rtol=1e-10, atol=1e-13)
def floods(kernels, rng):
    shapes = [
        [1],
        [2],
        [63],
        [64],
        [65],
        [300],
        [129, 9],
        [5, 70],
        [9, 8, 7],
        [4, 3, 5, 2, 3, 1, 2, 3],
    ]
    for lengths in shapes:
        for pieces, batch, fixed in [(0, 256, 0), (3, 7, 1)]:
            f, grid = integrand(rng, len(lengths), pieces, batch, fixed), even_grid(lengths, 10)
            threshold = 1e-5 if len(lengths) < 4 else 1e-30
            *totals, (indices, weights) = kernels.grid_sums(
                f, grid, threshold, 9999, True, Control()
            )
            order = np.lexsort(indices.T)
            yield totals, indices[order], weights[order]
            count = totals[3]
            yield kernels.grid_sums(f, grid, threshold, count, False, Control())[:4]
            yield kernels.grid_sums(f, grid, threshold, count - 1, False, Control()) is None


@case(rtol=1e-10, atol=1e-13)
def a_flood_that_outgrows_its_first_table(kernels, rng):
    grid = even_grid([6, 40, 40], 4)
    yield kernels.grid_sums(integrand(rng, 3), grid, 1e-7, 10**5, False, Control())[:4]


@case(rtol=1e-9)
def far_nodes_of_a_divergent_moment(kernels, rng):
    f = integrand(rng, 1, function=lambda x: [-np.log1p(x[0] ** 2), x[0], x[0], np.log(x[0])])
    z = np.geomspace(1, 1e99, 77)
    yield kernels.point_sums(f, z[None], np.log(z), Control())
    yield kernels.point_sums(f, -z[None], np.log(z), Control())


@case(rtol=1e-9, atol=1e-13)
def boxes(kernels, rng):
    for rank, size, count in [(1, 17, 0), (1, 17, 5), (2, 289, 3), (3, 1, 2), (5, 93, 4)]:
        f = integrand(rng, rank, pieces=rank % 3, batch=100)
        middles, halves = rng.normal(size=(count, rank)), rng.uniform(0.01, 1, (count, rank))
        nodes, weights = rng.uniform(-1, 1, (rank, size)), rng.normal(size=size)
        yield kernels.box_sums(f, middles, halves, nodes, weights, Control())


@case(rtol=1e-10, atol=1e-12)
def listed_points(kernels, rng):
    for count in SIZES:
        rank = 1 + count % 5
        f, z = integrand(rng, rank, pieces=1 + count % 3), 4 * rng.normal(size=(rank, count))
        yield kernels.point_sums(f, z, rng.normal(size=count), Control())
        yield kernels.weigh_draws(f, z, Control())


@case(rtol=1e-6, atol=1e-6)
def climbs(kernels, rng):
    def two_peaks(x):
        near, far = -x @ x / 2, -np.sum(np.cosh(x - 6)) + len(x)
        height = np.logaddexp(near, far)
        gradient = -np.exp(near - height) * x - np.exp(far - height) * np.sinh(x - 6)
        return (np.nan if x[0] < -9 else height), gradient

    for dim, count, budget in [(1, 0, 9), (1, 8, 40), (2, 20, 60), (3, 20, 4), (5, 9, 1)]:
        function = PointFunction.from_python(two_peaks, dim)
        factor = np.eye(dim) + 0.1 * rng.normal(size=(dim, dim))
        starts = np.outer(rng.uniform(-14, 10, count), np.ones(dim)) + rng.normal(size=(count, dim))
        yield kernels.climb(function, np.zeros(dim), factor, starts, budget, Control())


@case(rtol=1e-10, atol=1e-12)
def warps(kernels, rng):
    for count in SIZES[1:]:
        rank = 1 + count % 4
        f = integrand(rng, rank, batch=100, fixed=count % 2)
        yield kernels.warped(f, 0.3 * rng.normal(size=(3, rank)))(rng.normal(size=(rank, count)))
