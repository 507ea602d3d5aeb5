"""Functions written in plain numpy, which the tests run on numbers and on expressions."""

import numpy as np
import scipy.sparse
import scipy.special as sp

import fastinfer as fi
from fastinfer import expr

_rng = np.random.default_rng(0)
DIM = 12
A = _rng.normal(size=(5, DIM))
TALL = _rng.normal(size=(1300, DIM))
Y = _rng.normal(size=1300)
GROUP = _rng.integers(0, DIM, 1300)
OTHER_GROUP = _rng.integers(0, 3, 1300)
SPARSE = scipy.sparse.csr_array(np.where(TALL[:40] > 1, TALL[:40], 0))
GAPS = np.where(A[1] > 0, np.nan, 2.0)
WIDE = _rng.normal(size=(130, 140))


def matrix(x):
    return x.reshape(3, 4)


def cube(x):
    return x.reshape(2, 3, 2)


def covariance(x):
    return matrix(x) @ matrix(x).T + np.eye(3)


def kernel(x, order):
    return np.exp(-((Y[:order, None] - Y[:order]) ** 2) * x[0]) + np.eye(order) * (1 + x[1])


def garch(x):
    def step(variance, y):
        return x[0] + x[1] * (y - x[2]) ** 2 + 0.5 * x[3] * variance, variance

    return fi.scan(step, x[4], Y[:30])[1]


def forward_algorithm(x):
    def step(log_state, y):
        moved = fi.math.logsumexp(log_state[:, None] + x[:4].reshape(2, 2), axis=0)
        return moved - (y - x[4:6]) ** 2, None

    return fi.scan(step, x[6:8], Y[:9])[0]


def kalman(x):
    def step(state, y):
        mean, cov = state
        cov = cov + np.diag(x[:2])
        gain = np.linalg.solve(cov + np.eye(2), cov)
        return (mean + gain @ (y - mean), cov - gain @ cov), np.linalg.slogdet(cov)[1] + mean @ y

    return fi.scan(step, (x[2:4], np.eye(2)), TALL[:5, :2])[1]


def nested_scan(x):
    def outer(level, row):
        inner, _ = fi.scan(lambda c, y: (np.tanh(c * x[0] + y * level), None), x[1], row)
        return inner + x[2], level

    return fi.scan(outer, x[3], A[:4, :3], reverse=True)[1]


def scan_with_index(x):
    def step(ratings, game):
        winner, y = game
        return ratings + np.tanh(ratings[winner] * y) * x[:3] + expr.as_expr(x)[winner], ratings[
            winner
        ]

    return fi.scan(step, x[3:6], (OTHER_GROUP[:8], Y[:8]))[1]


def python_loop(x):
    total = 0.0
    for k, value in enumerate(x):
        total = 0.9 * total + np.sin(value * x[k - 1])
    return total


ARITHMETIC = {
    "operators": lambda x: (
        (1 - x) * x / (2 + x) + -x + abs(x - 0.5) + 2 / x + (x * 7) % 2 + x // 0.3
    ),
    "powers": lambda x: x**2 + x**3 + x**0.5 + x**-1 + x**1.7 + 2**x + x**x + x**0 + (-x) ** 5,
    "exponentials": lambda x: np.exp(x) + np.expm1(x) + np.exp2(x) + np.logaddexp(x, 2 * x[::-1]),
    "logarithms": lambda x: np.log(x) + np.log1p(x) + np.log2(x) + np.log10(x) + np.sqrt(x),
    "circular": lambda x: np.sin(x) + np.cos(x) + np.tan(x) + np.arcsin(x) + 2 * np.arccos(x),
    "angles": lambda x: np.arctan(x) + np.arctan2(x, x[0]) + np.hypot(x, 2) + np.cbrt(x),
    "hyperbolic": lambda x: np.sinh(x) + np.cosh(x) + np.tanh(x) + np.arcsinh(x) + np.arctanh(x),
    "selection": lambda x: np.maximum(x, 0.5) * np.minimum(x, x[::-1] / 2) + np.clip(x, 0.3, 0.7),
    "where": lambda x: np.where((x > 0.5) & ~(x >= 0.8) | (x == 2), x**2, np.exp(x)),
    "steps": lambda x: x * (np.floor(5 * x) + np.ceil(5 * x) + np.round(x, 1) + np.sign(x - 0.5)),
    "logistic": lambda x: sp.expit(x) + sp.logit(x) + sp.log_expit(-x) + fi.math.softplus(3 * x),
    "links": lambda x: np.log(1 - 1 / (1 + np.exp(-x))) + np.log1p(-np.exp(-x)) + np.log(1 + x),
    "gamma": lambda x: sp.gammaln(x) + sp.digamma(x) + sp.gamma(-x) + fi.math.polygamma(2, x + 1),
    "beta": lambda x: sp.betaln(x, 300 * x[0]) + sp.beta(x, 2) + sp.binom(5, x) + sp.poch(x, 2.5),
    "normal": lambda x: sp.ndtr(x) + sp.log_ndtr(9 * x - 6) + sp.ndtri(x) + sp.erfinv(2 * x - 1),
    "erf": lambda x: sp.erf(x) + 2 * sp.erfc(x) + sp.erfcx(x) + sp.erfcinv(x),
    "entropies": lambda x: sp.xlogy(x, x[0]) + sp.xlog1py(2, x) + sp.entr(x) + sp.rel_entr(x, 2),
    "boxcox": lambda x: sp.boxcox(3 * x, x[0] - 0.5) + sp.exprel(x - 0.5),
    "bessel": lambda x: sp.i0(x) + sp.i1(-x) + sp.i0e(60 * x) + sp.i1e(60 * x),
    "incomplete": lambda x: sp.gammainc(5 * x[:4], 4 * x[4:8]) + sp.betainc(x[:4], x[4:8], x[8:]),
    "tails": lambda x: sp.gammaincc(3 * x[:4], 9 * x[4:8]) + sp.stdtr(9 * x[:4], 4 * x[8:] - 2),
    "polynomial": lambda x: np.polyval(x[:4], Y[:5]),
    "broadcasts": lambda x: cube(x) * x[:2] + x[:3, None] / x[5] + x[:2, None, None],
    "python loop": python_loop,
    "signs": lambda x: sp.beta(x - 1, 2) + sp.binom(2 * x, 3) + np.fmod(1 - 7 * x, x[0]) + -x % 0.3,
    "losses": lambda x: sp.huber(0.5, x) + sp.pseudo_huber(x[0], x) + sp.kl_div(x, x[1]),
    "near zero": lambda x: np.sinc(x**3) + sp.inv_boxcox(x, x[0] / 9) + sp.inv_boxcox(x, 0),
    "counts": lambda x: sp.pdtr(2.5, x) + 2 * sp.pdtrc(1, x) + sp.chdtr(3, x) * sp.gdtrc(2, 3, x),
    "select": lambda x: np.select([x > 0.7, x > 0.4], [x**2, 2], -x) + np.nan_to_num(x * GAPS),
    "partial sums": lambda x: np.nansum(x * GAPS) * np.sum(x, where=A[0] > 0, dtype=float),
}

ORDERING = {
    "sort": lambda x: np.sort(matrix(x) ** 2, 0) * np.sort(matrix(x)) + x[x.argsort()[:4]],
    "argmax": lambda x: x[np.argmax(x)] * matrix(x).argmin(0) + np.ptp(x) + np.count_nonzero(x),
    "quantiles": lambda x: np.quantile(matrix(x), [0, 0.3, 1], axis=0) * np.median(x),
    "long median": lambda x: np.percentile(TALL[:100] @ x, 90),
    "search": lambda x: x * np.searchsorted(np.sort(Y[:7]), x, side="right"),
    "interp": lambda x: np.interp(Y[:20] + x[0], np.cumsum(x[:4]) - 1, x[4:8] ** 2, right=x[9]),
}

GRIDS = {
    "pad": lambda x: np.pad(matrix(x), (1, 2), constant_values=3) * np.pad(x[:5], 1, "reflect"),
    "diff": lambda x: np.diff(matrix(x) ** 2, prepend=0, append=matrix(x)[:, :2]),
    "trapezoid": lambda x: np.trapezoid(matrix(x), x[:3] ** 2, axis=0) + np.trapezoid(x, dx=x[0]),
    "convolve": lambda x: np.convolve(x[:4], x, "same") + np.convolve(x[:9], Y[:4]),
    "long filter": lambda x: np.convolve(np.exp(x[0] * Y[:40]), Y[:50] + x[1], "valid"),
    "grids": lambda x: np.vander(x[:4], 3) * np.multiply(*np.meshgrid(x[:3], x[3:7])),
    "linspace": lambda x: np.linspace(x[0], x[1:3] ** 2, 4),
    "running": lambda x: np.logaddexp.accumulate(x) * np.maximum.accumulate(x),
    "blocks": lambda x: np.block([[matrix(x), A[:3, :1]], [x[:4] ** 2, 1]]).ravel(order="F"),
    "insert": lambda x: np.insert(matrix(x), 1, x[:3] ** 2, axis=1) * np.insert(x[:4], 0, 0),
    "bincount": lambda x: np.bincount(GROUP[:12], x**2, minlength=13),
    "cov": lambda x: np.cov(matrix(x)) * np.cov(x, Y[:12])[0, 1],
}

ARRANGING = {
    "slices": lambda x: x[1::2] * x[::-2] + x[-1] * x[3:9],
    "ellipsis": lambda x: cube(x)[..., None, 1] * cube(x)[None, 0, ::-1, :],
    "gather": lambda x: x[[0, 0, -1, 5]] ** 2 + x[np.array([[1], [2]])],
    "two indices": lambda x: matrix(x)[[0, 2, 2], [1, 1, 3]] * matrix(x)[:, [3, 0, 0]],
    "split indices": lambda x: cube(x)[[0, 1, 1, 0], :, 1] ** 2 + cube(x)[0, :, [1, 0, 0, 1]],
    "mask": lambda x: np.exp(x)[A[0] > 0].sum() * matrix(x)[A[:3, :4] > 0],
    "empty": lambda x: np.concatenate([x[:0] * 2, x[5:2], x[:2] + x[3:3].sum()]),
    "take": lambda x: np.take(matrix(x), [1, 1], axis=1) * np.take(x, 3),
    "along axis": lambda x: np.take_along_axis(matrix(x) ** 2, np.array([[1], [0], [3]]), 1),
    "transposes": lambda x: (
        np.moveaxis(cube(x), 0, -1) * np.swapaxes(cube(x), 0, 1) + matrix(x).T[0, :2]
    ),
    "many axes": lambda x: (
        (x[:, None] * x[:8]).reshape(2, 2, 2, 2, 2, 3).transpose(5, 3, 1, 4, 2, 0)
    ),
    "joins": lambda x: np.concatenate([matrix(x), np.ones((3, 1)), matrix(x)[:, :2] ** 2], axis=1),
    "stacks": lambda x: np.stack([x[0], 1.0, x[1] * x[2]]) * np.vstack([x[:3], x[3:6]]),
    "columns": lambda x: np.column_stack([x[:3], matrix(x)]) * np.hstack([x[0], x[:4]]),
    "diagonals": lambda x: np.diag(x[:2], 1) @ np.diag(matrix(x), 1) + np.trace(matrix(x)),
    "triangles": lambda x: np.tril(matrix(x)) * np.triu(matrix(x), -1),
    "repeats": lambda x: np.repeat(x[:3], [1, 2, 3]) * np.tile(x[:2], 3) + np.roll(x, 2)[:6],
    "axes": lambda x: np.squeeze(np.expand_dims(np.flip(x), (0, 2))) * np.append(x[1:], 2),
    "like": lambda x: (
        np.zeros_like(x) + np.full_like(x, 2.0) * np.broadcast_to(x[0] ** 2, (2, DIM))
    ),
    "split": lambda x: np.split(x, 3)[1] * np.split(x, [4])[0],
    "sums": lambda x: (cube(x) ** 2).sum(axis=(0, 2)) + cube(x).mean(1, keepdims=True).sum(),
    "moments": lambda x: matrix(x).var(0, ddof=1) + x.std() + np.average(x, weights=x**2),
    "extremes": lambda x: matrix(x).max(axis=1) * matrix(x).min() + cube(x).max(axis=(0, 2)),
    "products": lambda x: matrix(x).prod(axis=0) + np.prod(x[:5]),
    "running": lambda x: (
        np.cumsum(matrix(x), axis=1) * np.cumprod(matrix(x), axis=0) + x.cumsum()[5]
    ),
    "differences": lambda x: np.diff(x**2, 2),
    "logsumexp": lambda x: fi.math.logsumexp(9 * matrix(x), axis=1) + fi.math.softmax(x)[:3],
    "ufunc methods": lambda x: np.subtract.outer(x[:2], x[:3]) * np.add.reduce(matrix(x).T),
}

LINEAR_ALGEBRA = {
    "matrix vector": lambda x: np.tanh(A @ x) @ A + x @ x + np.dot(x[:3], matrix(x))[0],
    "stacked": lambda x: cube(x) @ cube(x).swapaxes(1, 2) @ matrix(x) + (A[:3, :3] @ cube(x)).sum(),
    "outer": lambda x: np.outer(x[:2], x[:3]) * np.inner(x, x) + np.kron(x[:2, None], x[3:6]),
    "einsum": lambda x: np.einsum("ijk,jl,l->ki", cube(x), matrix(x), x[:4]),
    "einsum batch": lambda x: (
        np.einsum("...j,...j", cube(x), cube(x) ** 2) * np.einsum("iji->j", cube(x))
    ),
    "sparse": lambda x: (SPARSE @ x**2) @ SPARSE,
    "cholesky": lambda x: np.linalg.cholesky(covariance(x)),
    "cholesky of a triangle": lambda x: np.linalg.cholesky(matrix(x)[:, :3] + 3 * np.eye(3)),
    "solve": lambda x: np.linalg.solve(matrix(x)[:, :3] + np.eye(3), x[:3]),
    "stacked solve": lambda x: np.linalg.solve(x.reshape(3, 2, 2) + np.eye(2), cube(x)[0].T),
    "inverse": lambda x: np.linalg.inv(covariance(x)) * np.linalg.det(matrix(x)[:, 1:]),
    "determinant": lambda x: np.linalg.slogdet(matrix(x)[:, :3])[1] + fi.math.logdet(covariance(x)),
    "triangular": lambda x: (
        fi.math.solve_triangular(covariance(x), matrix(x), lower=True)
        + fi.math.solve_triangular(matrix(x)[:, 1:], matrix(x))
        + fi.math.solve_triangular(matrix(x)[:, 1:], x[:3], trans=1, lower=True)[:, None]
    ),
    "norms": lambda x: np.linalg.norm(x) + np.linalg.norm(matrix(x), 3, axis=0),
    "matrix power": lambda x: np.linalg.matrix_power(matrix(x)[:, :3], 5),
    "large factor": lambda x: fi.math.solve_triangular(
        np.linalg.cholesky(kernel(x, 50)), Y[:50], lower=True
    )[-3:],
    "large product": lambda x: (np.tanh(WIDE.T @ (WIDE * x[0] / 99)) @ (WIDE.T * x[1])).mean(),
}

LONG_ROWS = {
    "logistic": lambda x: np.sum(np.log(sp.expit(np.sign(Y) * (x[0] + TALL @ x)))),
    "poisson": lambda x: np.sum(GROUP * (TALL @ x / 9 + x[1]) - np.exp(TALL @ x / 9 + x[1])),
    "least squares": lambda x: np.sum(((Y - x[0] - TALL[:, 2:] @ x[2:]) / x[1]) ** 2),
    "signed weights": lambda x: np.sum(Y * (TALL[:, 0] - x[0] * TALL[:, 1] - x[1]) ** 2),
    "group effects": lambda x: np.sum((Y - x[GROUP] * TALL[:, 0] - x[3] * TALL[:, 1] + 2) ** 2),
    "crossed groups": lambda x: np.sum(np.cos(x[GROUP] + x[:3][OTHER_GROUP] + TALL @ x + Y * x[0])),
    "two passes": lambda x: fi.math.logsumexp(TALL @ x) + np.std(np.exp(Y * x[0])),
    "rows out": lambda x: np.tanh(TALL @ x + x[GROUP]),
    "classes": lambda x: fi.math.log_softmax(TALL[:, :3] @ matrix(x), axis=1)[
        np.arange(1300), OTHER_GROUP
    ].sum(),
    "mixture": lambda x: np.logaddexp(-((Y - x[0]) ** 2), x[2] - (Y / x[1]) ** 2).sum(),
    "stacked rows": lambda x: np.stack([Y * x[0], np.sin(Y * x[1])], axis=1).max(axis=1).sum(),
    "many columns": lambda x: np.tanh(sum(x[k % DIM] ** k * WIDE[:, k] for k in range(30))).sum(),
    "lags": lambda x: np.sum(np.tanh(Y * x[0])[1:] * np.cos(Y * x[1])[:-1]),
    "segments": lambda x: np.log(fi.math.segment_sum(np.exp(TALL @ x / 5), np.sort(GROUP), DIM)),
}

LOOPS = {
    "garch": garch,
    "forward algorithm": forward_algorithm,
    "kalman": kalman,
    "nested scan": nested_scan,
    "scan with an index": scan_with_index,
    "swapped carries": lambda x: fi.scan(
        lambda c, _: ((c[1], c[0] * x[0] + c[1]), c[0]), (x[1], x[2]), length=6
    )[1],
    "scan over unknowns": lambda x: fi.scan(
        lambda c, row: (c * row[0] + row[1:], c**2), 0.0, matrix(x)
    )[1],
}

EXAMPLES = ARITHMETIC | ORDERING | GRIDS | ARRANGING | LINEAR_ALGEBRA | LONG_ROWS | LOOPS


def point(seed=1):
    return np.random.default_rng(seed).uniform(0.1, 0.9, DIM)
