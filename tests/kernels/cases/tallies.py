import numpy as np

from fastinfer.bayesnet.learning.scores import prepare
from tests.kernels.harness import SIZES, case
from tests.kernels.networks import random_codes


@case()
def tables(kernels, rng):
    for rows in (*SIZES, 70_001):
        for shape in [
            (1,),
            (2,),
            (3, 2),
            (3, 2, 4),
            (4, 4, 4, 4),
            (11, 13, 9),
            (300, 5),
            (70, 40, 30),
        ]:
            codes = random_codes(rng, shape, rows, rng.choice([0, 0.1])).T
            types = [np.int16 if size > 99 or rng.random() < 0.2 else np.int8 for size in shape]
            columns = [column.astype(kind) for column, kind in zip(codes, types, strict=True)]
            yield kernels.count_table(columns, shape, None)
            yield kernels.count_table(columns, shape, rng.random(rows))


@case()
def indicators(kernels, rng):
    for rows in SIZES:
        filled, codes = np.zeros((rows, 64), np.uint8), random_codes(rng, [3, 50, 61], rows, 0.1)
        kernels.fill_indicators(codes.T.copy(), np.array([0, -1, 3], np.int32), filled)
        yield filled


@case(rtol=1e-10, atol=1e-8)
def scores_and_tests(kernels, rng):
    for count, rows in [(1, 1), (4, 5), (6, 300), (30, 2500), (120, 700)]:
        sizes = rng.choice([1, 2, 2, 3, 4, 40], count).astype(np.int32)
        whole, holed = (
            prepare(random_codes(rng, sizes, rows, e).T.copy(), sizes) for e in (0, 0.1)
        )
        for members in range(1, min(count, 3) + 1):
            family = rng.permutation(count)[:members].tolist()
            yield (
                kernels.toggle_scores(whole, family, 0.0),
                kernels.toggle_scores(whole, family, 2.0),
            )
            yield kernels.independence_tests(holed, family)


@case()
def moves(kernels, rng):
    for count in (1, 2, 3, 5, 9, 63, 64, 65):
        for density in (0.0, 0.1, 0.5, 1.0):
            order = rng.permutation(count)
            edges = np.tril(rng.random((count, count)) < density, -1)[order][:, order]
            gains = rng.integers(-9, 9, edges.shape) + 1e-9 * rng.random(edges.shape) + 4 * edges
            gains[rng.random(edges.shape) < 0.2] = -np.inf
            barred = (rng.random(edges.shape) < 0.2).view("u1")
            yield kernels.best_move(np.ascontiguousarray(edges, "u1"), gains, barred, 1e-6)
