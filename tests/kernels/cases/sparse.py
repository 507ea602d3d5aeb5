import numpy as np

from tests.kernels.harness import case, junk

SHAPES = [(1, 0.0), (2, 1.0), (9, 0.0), (9, 1.0), (17, 0.15), (33, 0.4), (65, 0.03)]


def by_rows(matrix):
    rows, columns = np.nonzero(np.tril(matrix, -1))
    return np.searchsorted(rows, np.arange(len(matrix) + 1)), columns.copy()


def matrices(kernels, rng):
    for size, share in SHAPES:
        matrix = np.tril(rng.normal(size=(size, size)) * (rng.random((size, size)) < share), -1)
        matrix += matrix.T + np.diag(1 + 2 * np.abs(matrix + matrix.T).sum(axis=0))
        starts, rows = kernels.fill(*by_rows(matrix), 10**6)
        yield starts, rows, matrix[rows, np.repeat(np.arange(size), np.diff(starts))]


@case()
def patterns(kernels, rng):
    yield from matrices(kernels, rng)
    yield kernels.fill(*by_rows(np.empty((0, 0))), 5)
    yield [kernels.fill(*by_rows(np.ones((6, 6))), limit) is None for limit in (3, 20, 21)]


@case(rtol=1e-10, atol=1e-13)
def factors_and_solves(kernels, rng):
    for starts, rows, values in matrices(kernels, rng):
        size = len(starts) - 1
        yield kernels.factor(starts, rows, size // 2, part := values.copy()), part
        yield kernels.factor(starts, rows, size, -values)
        yield kernels.factor(starts, rows, size, values * 1e100)
        yield kernels.factor(starts, rows, size, values), values
        for width, half in [(0, False), (1, False), (5, False), (9, True)]:
            kernels.solve(starts, rows, values, sides := rng.normal(size=(size, width)), half)
            yield sides


@case(rtol=1e-10, atol=1e-13)
def inverses_and_metrics(kernels, rng):
    for starts, rows, values in matrices(kernels, rng):
        size = len(starts) - 1
        kernels.factor(starts, rows, size, values)
        kernels.invert(starts, rows, size, values, inverse := junk(len(rows)))
        yield inverse
        for width, head in [(1, size), (5, size), (9, size // 2)]:
            changes = rng.normal(size=(len(rows), width))
            yield kernels.metric(starts, rows, head, values, inverse, changes), changes
