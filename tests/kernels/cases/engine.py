import itertools

import numpy as np

from fastinfer._kernels.control import Control
from tests.kernels.harness import EXTREMES, SIZES, case, junk

WIDTHS = (1, 2, 3, 4, 7, 8, 9, 13, 25, 33, 70)
EXACT = {
    1: "negative square absolute sign reciprocal logical_not floor ceil rint sqrt",
    2: "add subtract multiply divide strong_multiply gap maximum minimum less less_equal equal "
    "not_equal logical_and logical_or fmod expit_from_decay",
    3: "where",
}
ROUNDED = {
    1: "exp decay expm1 log log1p log1mexp tanh erf erfc erfcx ndtr log_ndtr ndtri gammaln sin cos "
    "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh",
    2: "power arctan2 hypot",
    3: "multiply_add multiply_subtract subtract_product",
}


def run(kernels, instructions, data, size, lapack=False):
    """The first `size` elements of a workspace that was junk, after some instructions."""
    poison = ("copy", [(0, 0, 0), (len(data) + 1, 0, 0)], (0, max(size, 1), 1, 0))
    program = kernels.Program([poison, *instructions], size + 20_000, [], [(size,)], lapack)
    return kernels.Machine(program, [*data, np.full(1, 77.0)]).run(())[0]


def single(kernels, name, data, sizes, size, scratch=(), lapack=False):
    operands = [(buffer, 0, 0) for buffer in range(len(data) + 1)]
    return run(kernels, [(name, [*operands, *scratch], sizes)], data, size, lapack)


def each_elementwise(kernels, rng, table):
    for arity, names in table.items():
        for name, scalars in itertools.product(names.split(), range(2**arity - 1)):
            for count in SIZES[:-2] if not scalars else (3, 17):
                shapes = [() if scalars >> k & 1 else (count,) for k in range(arity)]
                yield kernels.elementwise(name, [rng.normal(size=s).round(1) for s in shapes])


@case(rtol=0)
def exact_functions(kernels, rng):
    yield from each_elementwise(kernels, rng, EXACT)
    for arity, names in EXACT.items():
        for name in names.split():
            yield kernels.elementwise(name, np.meshgrid(*[EXTREMES] * arity))


@case(rtol=1e-13, atol=1e-15)
def rounded_functions(kernels, rng):
    yield from each_elementwise(kernels, rng, ROUNDED)
    for name in ("exp", "decay", "log", "log1mexp", "tanh", "ndtr", "log_ndtr"):
        yield kernels.elementwise(name, [EXTREMES])


@case(rtol=1e-9, atol=1e-12)
def special_functions(kernels, rng):
    for order in range(4):
        yield kernels.elementwise("polygamma", [np.array(order), rng.uniform(0.1, 30, 9)])
        yield kernels.elementwise("ive", [np.array(order), np.array([0, -0.5, 3, 26, -40, 900])])
    a, b = np.exp(rng.uniform(-2, 5, (2, 10)))
    for suffix in ("", "_a", "_aa"):
        x = np.append(a[:-2] * np.exp(rng.normal(size=8) / 2), [0, np.inf])
        yield kernels.elementwise("log_gammainc" + suffix, [a, x])
        yield kernels.elementwise("log_gammaincc" + suffix, [a, x])
    for suffix in ("", "_a", "_b", "_aa", "_ab", "_bb"):
        yield kernels.elementwise("log_betainc" + suffix, [a, b, np.append(rng.random(8), [0, 1])])


@case(rtol=0)
def copies(kernels, rng):
    for width, add in itertools.product(WIDTHS, (0, 1)):
        source = rng.normal(size=12 * width)
        for offset, axes in [
            (0, (width, 1, 1)),
            (2, (width, 1, 0)),
            (width - 1, (width, 2, -1)),
            (0, (3, width, 1, width, 1, 3)),
            (0, (3, width, 1, width, 1, 0)),
            (0, (2, 1, 6 * width, 3, 2, 2 * width, 2, 6, width, width, 12, 1)),
        ]:
            copy = ("copy", [(0, 0, 0), (1, offset, 0)], (add, *axes))
            yield run(kernels, [copy], [source], 12 * width)


@case(atol=1e-13)
def gathers(kernels, rng):
    for count, width in itertools.product((0, 1, 5, 100), (1, 3, 9)):
        outside = np.resize([0, -1, 6, np.nan, 1e300, 5], count)
        for index in (rng.integers(0, 6, count), np.sort(rng.integers(0, 6, count)), outside):
            table, rows = rng.normal(size=(6, width)), rng.normal(size=(count, width))
            yield single(kernels, "take", [table, index], (count, 6, width), count * width)
            yield single(kernels, "segment_sum", [rows, index], (count, 6, width), 6 * width)
            places = np.stack([np.arange(count) // width, index, rng.permutation(index)])
            data = [rng.normal(size=(2, count)), places]
            yield single(kernels, "sparse_contract", data, (count, 6, 5, count, 2, 3), 30)


@case(atol=1e-12)
def reductions(kernels, rng):
    for length, inner in itertools.product(SIZES[:-1], (1, 2, 8, 37)):
        a, b = rng.random((2, 2, length, inner))
        for name, data in {"sum": [a], "dot": [a, b], "max": [a], "sum_log1p": [a]}.items():
            yield single(kernels, name, data, (2, length, inner, 0), 2 * inner)
            yield single(kernels, name, data, (1, length, inner, name != "max"), inner)
        for backwards in (0, 1) if length < 20 else ():
            yield single(kernels, "cumsum", [a], (2, length, inner, backwards), a.size)
    for position in range(0, 70, 9):
        values = np.where(np.arange(70) == position, np.nan, 1.0)
        yield single(kernels, "max", [values], (1, 70, 1, 0), 1)


@case(rtol=0)
def sorting(kernels, rng):
    for length in SIZES[:-1]:
        for values in (rng.normal(size=(3, length)), rng.choice(EXTREMES, (3, length))):
            yield single(kernels, "argsort", [values], values.shape, values.size)


@case(atol=1e-12)
def products(kernels, rng):
    for m, k, n in [*itertools.product((1, 3, 4, 9), WIDTHS, WIDTHS), (130, 129, 131)]:
        a, b = rng.normal(size=(m, k)), rng.normal(size=(k, n))
        yield single(kernels, "product", [a, b], (m, k, n), m * n, lapack=m > 99)
        yield single(kernels, "contract", [a, b], (k, m, n, k % 2, 0), m * n, lapack=m > 99)
    for width in WIDTHS:
        a, scales = rng.normal(size=(5, width)), rng.normal(size=5)
        gram = ("contract", [(0, 0, 0), (1, 0, 0), (1, 0, 0)], (5, width, width, 0, 1))
        yield run(kernels, [gram, ("mirror", [(0, 0, 0)], (width,))], [a], width**2)
        yield single(kernels, "scale_rows", [a, scales], a.shape, a.size)


@case(rtol=1e-9, atol=1e-11)
def factorizations(kernels, rng):
    for n, columns in itertools.product((1, 2, 5, 11, 50), (1, 3, 9)):
        general, right = rng.normal(size=(3, n, n)), rng.normal(size=(3, n, columns))
        definite = general @ general.swapaxes(1, 2) + n * np.eye(n)
        definite[1, -1, -1], general[1] = -1, 0
        yield single(kernels, "cholesky", [definite], (3, n), definite.size, lapack=True)
        for transposed in (0, 1):
            sizes = (3, n, columns, transposed)
            yield single(
                kernels, "solve_triangular", [definite, right], sizes, right.size, lapack=True
            )
        room, scratch = n * (n + 12), [(0, 9000, 0)]
        yield single(
            kernels, "solve", [general, right], (3, n, columns, room), right.size, scratch, True
        )
        yield single(kernels, "determinant", [general], (3, n, 2, room), 6, scratch, True)


@case(atol=1e-12)
def loops(kernels, rng):
    for total, block in itertools.product((1, 7, 64, 131), (1, 8, 64)):
        matrix, vector = rng.normal(size=(total, 5)), rng.normal(size=5)
        body = [
            ("product", [(0, 1000, 0), (1, 0, 5), (2, 0, 0)], (1, 5, 1)),
            ("tanh", [(0, 6, 1), (0, 1000, 0)], (1, 0)),
            ("sum", [(0, 5, 0), (0, 6, 1)], (1, 1, 1, 1)),
            ("contract", [(0, 0, 0), (1, 0, 5), (0, 6, 1)], (1, 5, 1, 1, 0)),
        ]
        yield run(kernels, [("loop", [], (total, block, 4)), *body], [matrix, vector], total + 6)
    factors, terms = rng.normal(size=(2, 30))
    forwards = ("multiply_add", [(0, 1, 1), (0, 0, 1), (1, 0, 1), (2, 0, 1)], (1, 7))
    backwards = ("multiply_add", [(0, 29, -1), (1, 0, 0), (0, 30, -1), (2, 29, -1)], (1, 7))
    for step in (forwards, backwards):
        yield run(kernels, [("loop", [], (30, 1, 1)), step], [factors / 2, terms], 31)


@case()
def handles(kernels, rng):
    def machine(dim, lanes):
        """Gives the sum of the logs of x, and their derivatives."""
        x, total, rest = ((0, offset * lanes, 0) for offset in (0, dim, dim + 1))
        code = [
            ("log", [rest, x], (dim * lanes, 0)),
            ("sum", [total, rest], (1, dim, lanes, 0)),
            ("reciprocal", [rest, x], (dim * lanes, 0)),
        ]
        program = kernels.Program(code, 0, [(dim, lanes)], [(dim + 1, lanes)], False)
        return kernels.Machine(program, [], lanes)

    for dim in (1, 2, 9):
        yield machine(dim, 1).point_function()(rng.random(dim))
        yield machine(dim, 1).point_function()(-rng.random(dim))
        for lanes, count in itertools.product((1, 32), (0, 1, 31, 32, 70)):
            points, values = rng.random((count, dim)), junk((count, dim + 1))
            machine(dim, lanes).map(points, values, Control())
            yield values, machine(dim, lanes).batch_function()(points.T)
