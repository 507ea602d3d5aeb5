"""Seeded integrals of 1 to 5 unknowns whose value and moments are known in closed form."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import fastinfer as fi

LOG_2PI = math.log(2 * math.pi)


class Known(NamedTuple):
    """Moments run over all unknowns. A mean that does not exist is NaN; such an sd is infinite."""

    model: object
    log_integral: float
    mean: np.ndarray
    sd: np.ndarray


class Kernel(NamedTuple):
    """An unnormalised density on a line."""

    log_density: object
    log_integral: float
    exact: object
    lower: float | None = None
    upper: float | None = None


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


def known(log_density, dim, log_integral, mean, sd, **options):
    m = fi.Model()
    m.factor("f", log_density(m.param("x", shape=dim, **options)))
    return Known(m, float(log_integral), np.asarray(mean, float), np.asarray(sd, float))


def mixing_matrix(rng, dim):
    return (np.eye(dim) + 0.4 * rng.normal(size=(dim, dim))) * log_uniform(rng, 0.1, 10, (dim, 1))


def smooth_kernel(rng):
    a, df = log_uniform(rng, 0.7, 30), rng.uniform(4, 12)
    t = stats.t(df)
    options = [
        Kernel(lambda y: a * y - np.exp(y), math.lgamma(a), stats.loggamma(a)),
        Kernel(lambda y: -y - 2 * fi.math.softplus(-y), 0, stats.logistic()),
        Kernel(lambda y: -(y**4), math.log(2 * math.gamma(1.25)), stats.gennorm(4)),
        Kernel(lambda y: -(y**2) / 2, LOG_2PI / 2, stats.norm()),
        Kernel(lambda y: -(df + 1) / 2 * np.log1p(y**2 / df), -t.logpdf(0), t),
    ]
    return options[rng.integers(len(options))]


def awkward_kernel(rng):
    a, b, big = *log_uniform(rng, 0.15, 8, 2), log_uniform(rng, 100, 1e5)
    scale, at, df = log_uniform(rng, 1e-3, 1e3), rng.normal(), rng.choice([1, 1.5, 2.5, 3, 5])
    t, cut = stats.t(df, at * scale, scale), stats.truncnorm(at + 1, np.inf)

    def gamma(shape):
        total = math.lgamma(shape) + shape * math.log(scale)
        exact = stats.gamma(shape, scale=scale)
        return Kernel(lambda y: (shape - 1) * np.log(y) - y / scale, total, exact, 0)

    def beta(y):
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)

    def student(y):
        return -(df + 1) / 2 * np.log1p((y / scale - at) ** 2 / df)

    options = [
        gamma(a),
        gamma(big),
        Kernel(beta, special.betaln(a, b), stats.beta(a, b), 0, 1),
        Kernel(student, -t.logpdf(at * scale), t),
        Kernel(lambda y: -abs(y - at) / a, math.log(2 * a), stats.laplace(at, a)),
        Kernel(lambda y: -(y**2) / 2, LOG_2PI / 2 + special.log_ndtr(-at - 1), cut, at + 1),
        Kernel(
            lambda y: -np.log(y) - np.log(y) ** 2 / 4.5,
            LOG_2PI / 2 + math.log(1.5),
            stats.lognorm(1.5),
            0,
        ),
    ]
    return options[rng.integers(len(options))]


def narrow_normal(rng, dim):
    root = mixing_matrix(rng, dim) * log_uniform(rng, 1e-4, 1e2)
    centre, inverse = 30 * rng.normal(size=dim), np.linalg.inv(root)
    total = dim / 2 * LOG_2PI + np.linalg.slogdet(root)[1]
    sd = np.linalg.norm(root, axis=1)
    return known(lambda x: -np.sum((inverse @ (x - centre)) ** 2) / 2, dim, total, centre, sd)


def awkward_product(rng, dim):
    kernels, m = [awkward_kernel(rng) for _ in range(dim)], fi.Model()
    parts = [m.param(f"x{i}", lower=k.lower, upper=k.upper) for i, k in enumerate(kernels)]
    m.factor("f", sum(k.log_density(part) for k, part in zip(kernels, parts, strict=True)))
    sd = np.array([k.exact.std() for k in kernels])
    mean = np.array([k.exact.mean() for k in kernels])
    total = sum(k.log_integral for k in kernels)
    return Known(
        m, total, np.where(np.isinf(mean), np.nan, mean), np.where(np.isnan(sd), np.inf, sd)
    )


def mixed_linearly(rng, dim, kernels=None):
    kernels = kernels or [smooth_kernel(rng) for _ in range(dim)]
    root, shift = mixing_matrix(rng, dim), rng.normal(size=dim)

    def log_density(x):
        y = np.linalg.inv(root) @ (x - shift)
        return sum(k.log_density(y[i]) for i, k in enumerate(kernels))

    total = sum(k.log_integral for k in kernels) + np.linalg.slogdet(root)[1]
    mean = shift + root @ [k.exact.mean() for k in kernels]
    sd = np.sqrt(root**2 @ [k.exact.var() for k in kernels])
    return known(log_density, dim, total, mean, sd, init=shift + 0.1 * sd)


def slanted_kink(rng, dim):
    normal = Kernel(lambda y: -(y**2) / 2, LOG_2PI / 2, stats.norm())
    kink = Kernel(lambda y: -abs(y), math.log(2), stats.laplace())
    return mixed_linearly(rng, dim, [kink] + [normal] * (dim - 1))


def student(rng, dim):
    df, root = rng.choice([1, 2, 3, 5, 10]), mixing_matrix(rng, dim)
    centre, inverse = rng.normal(size=dim), np.linalg.inv(root)
    total = -stats.multivariate_t(centre, root @ root.T, df).logpdf(centre)
    sd = np.linalg.norm(root, axis=1) * (math.sqrt(df / (df - 2)) if df > 2 else np.inf)

    def log_density(x):
        return -(df + dim) / 2 * np.log1p(np.sum((inverse @ (x - centre)) ** 2) / df)

    return known(log_density, dim, total, centre if df > 1 else centre * np.nan, sd)


def several_peaks(rng, dim):
    count = rng.integers(2, 5)
    centres = rng.normal(size=(count, dim)) * rng.uniform(2, 10)
    widths, shares = log_uniform(rng, 0.4, 1.5, (count, dim)), rng.dirichlet(np.full(count, 2))
    heights = np.log(shares) - np.log(widths).sum(axis=1)
    mean = shares @ centres
    sd = np.sqrt(shares @ (widths**2 + (centres - mean) ** 2))

    def log_density(x):
        return fi.math.logsumexp(heights - np.sum(((x - centres) / widths) ** 2, axis=1) / 2)

    return known(log_density, dim, dim / 2 * LOG_2PI, mean, sd)


def banana(rng, dim):
    bends = rng.uniform(0.2, 2, dim) * rng.choice([-1, 1], dim) * (np.arange(dim) > 0) / dim**0.5

    def log_density(x):
        return -np.sum((x - bends * x[0] ** 2) ** 2) / 2

    return known(log_density, dim, dim / 2 * LOG_2PI, bends, np.sqrt(1 + 2 * bends**2))


def funnel(rng, dim):
    spread = rng.uniform(0.5, 3)

    def log_density(x):
        rest = np.sum(x[1:] ** 2) * np.exp(-x[0]) + (dim - 1) * x[0] if dim > 1 else 0
        return -((x[0] / spread) ** 2 + rest) / 2

    sd = [spread] + [math.exp(spread**2 / 4)] * (dim - 1)
    return known(log_density, dim, dim / 2 * LOG_2PI + math.log(spread), np.zeros(dim), sd)


def dirichlet(rng, dim):
    alpha = log_uniform(rng, 0.4, 20, dim + 1)
    total, exact = special.gammaln(alpha).sum() - math.lgamma(alpha.sum()), stats.dirichlet(alpha)

    def log_density(x):
        return np.sum((alpha - 1) * np.log(x))

    return known(
        log_density, dim + 1, total, exact.mean(), exact.var() ** 0.5, constraint="simplex"
    )


def small_regression(rng, dim):
    """Flat coefficients and a 1 / sigma prior, on so few rows that the tails are heavy."""
    slopes, df = dim - 1, int(rng.integers(3, 20))
    design = rng.normal(size=(slopes + df, slopes)) + 0.5
    y = design @ rng.normal(size=slopes) + rng.normal(size=slopes + df)
    fit = np.linalg.lstsq(design, y, rcond=None)[0]
    squares, gram = np.sum((y - design @ fit) ** 2), design.T @ design
    m = fi.Model()
    beta = [m.param("beta", shape=slopes)] if slopes else []
    sigma = m.param("sigma", lower=0)
    m.observe("y", fi.dist.Normal(design @ beta[0] if slopes else 0, sigma), y)
    m.factor("prior", -np.log(sigma))
    total = math.lgamma(df / 2) - df / 2 * math.log(math.pi * squares) - math.log(2)
    typical = math.sqrt(squares / 2) * math.exp(math.lgamma((df - 1) / 2) - math.lgamma(df / 2))
    variances = squares / (df - 2) * np.append(np.diag(np.linalg.inv(gram)), 1)
    variances[-1] -= typical**2
    return Known(m, total - np.linalg.slogdet(gram)[1] / 2, np.append(fit, typical), variances**0.5)


def corner_peak(rng, dim):
    """Genz's (1 + a x)^-(dim + 1) on the unit cube; the moments come from Gauss-Legendre."""
    a = rng.uniform(0.3, 2, dim)
    corners = np.array(list(itertools.product((0, 1), repeat=dim)))
    total = (
        np.sum((-1.0) ** corners.sum(axis=1) / (1 + corners @ a)) / math.factorial(dim) / a.prod()
    )
    nodes, weights = np.polynomial.legendre.leggauss(16)
    axes = np.meshgrid(*[(nodes + 1) / 2] * dim, sparse=True)
    masses = math.prod(np.meshgrid(*[weights] * dim, sparse=True))
    masses = masses * (1 + sum(each * axis for each, axis in zip(a, axes, strict=True))) ** -(
        dim + 1.0
    )
    mean, square = ([np.sum(masses * axis**k) / masses.sum() for axis in axes] for k in (1, 2))

    def log_density(x):
        return -(dim + 1) * np.log1p(a @ x)

    sd = np.sqrt(square - np.square(mean))
    return known(log_density, dim, math.log(total), mean, sd, lower=0, upper=1)


FAMILIES = [
    narrow_normal,
    awkward_product,
    mixed_linearly,
    student,
    several_peaks,
    banana,
    dirichlet,
    awkward_product,
    small_regression,
    funnel,
    corner_peak,
    slanted_kink,
    mixed_linearly,
]


def seeded(number):
    """Return a name and an integral; every 65 numbers cover each family in each dimension."""
    family, dim = FAMILIES[number % len(FAMILIES)], 1 + number % 5
    return f"{family.__name__}-{dim}-{number}", family(np.random.default_rng(number), dim)


def true_error(posterior, truth):
    """Return the largest error of the log evidence and the moments, in the check's units."""
    names, errors = truth.model.unknown_names, [posterior.log_evidence - truth.log_integral]
    mean, sd = (np.hstack([moment(n) for n in names]) for moment in (posterior.mean, posterior.sd))
    if (np.isnan(mean) != np.isnan(truth.mean)).any() or (np.isinf(sd) != np.isinf(truth.sd)).any():
        return math.inf
    finite = np.isfinite(truth.sd)
    errors += [*(mean - truth.mean)[finite] / sd[finite], *(sd[finite] / truth.sd[finite] - 1)]
    return float(np.max(np.abs(errors)))
