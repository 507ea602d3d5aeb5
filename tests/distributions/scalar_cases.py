"""Every scalar family beside scipy's, and its log density in mpmath."""

from dataclasses import dataclass

import mpmath as mp
import numpy as np
from scipy import special, stats

from fastinfer import dist


@dataclass
class Case:
    make: object
    parameters: tuple
    peer: object
    exact: object  # The log density of (x, *parameters).

    @property
    def ours(self):
        return self.make(*self.parameters)


def normal(x, m, s):
    return -(((x - m) / s) ** 2) / 2 - mp.log(s * mp.sqrt(2 * mp.pi))


def cauchy(x, m, s):
    return -mp.log(mp.pi * s * (1 + ((x - m) / s) ** 2))


def student(x, v, m, s):
    constant = mp.loggamma((v + 1) / 2) - mp.loggamma(v / 2) - mp.log(s * mp.sqrt(v * mp.pi))
    return constant - (v + 1) / 2 * mp.log(1 + ((x - m) / s) ** 2 / v)


def gamma(x, a, r):
    return a * mp.log(r) + (a - 1) * mp.log(x) - r * x - mp.loggamma(a)


def beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log(1 - x) - mp.log(mp.beta(a, b))


def poisson(x, r):
    return x * mp.log(r) - r - mp.loggamma(x + 1)


def binomial(x, n, p):
    return mp.log(mp.binomial(n, x)) + x * mp.log(p) + (n - x) * mp.log(1 - p)


def negative_binomial(x, m, r):
    return mp.log(mp.binomial(x + r - 1, x)) + r * mp.log(r / (r + m)) + x * mp.log(m / (r + m))


def expit(t):
    return 1 / (1 + mp.exp(-t))


def table(values, probabilities):
    return stats.rv_discrete(values=(values, probabilities / np.sum(probabilities)))


class TwoNormals(stats.rv_continuous):
    def _pdf(self, x):
        return 0.3 * stats.norm.pdf(x, -1, 0.5) + 0.7 * stats.norm.pdf(x, 2, 1.5)

    def _cdf(self, x):
        return 0.3 * stats.norm.cdf(x, -1, 0.5) + 0.7 * stats.norm.cdf(x, 2, 1.5)

    def _sf(self, x):
        return 0.3 * stats.norm.sf(x, -1, 0.5) + 0.7 * stats.norm.sf(x, 2, 1.5)


class Rayleigh(dist.Distribution):
    domains = {"scale": dist.POSITIVE}  # noqa: RUF012
    support = dist.POSITIVE

    def log_density(self, x):
        return np.log(x / self.scale**2) + self.log_upper_tail(x)

    def log_upper_tail(self, x):
        return -0.5 * (x / self.scale) ** 2


COUNTS = np.arange(60)
CASES = {
    "Normal": Case(dist.Normal, (1.5, 2.0), stats.norm(1.5, 2), normal),
    "HalfNormal": Case(
        dist.HalfNormal, (2.0,), stats.halfnorm(0, 2), lambda x, s: normal(x, 0, s) + mp.log(2)
    ),
    "Cauchy": Case(dist.Cauchy, (-1.0, 0.5), stats.cauchy(-1, 0.5), cauchy),
    "HalfCauchy": Case(
        dist.HalfCauchy, (3.0,), stats.halfcauchy(0, 3), lambda x, s: cauchy(x, 0, s) + mp.log(2)
    ),
    "StudentT": Case(dist.StudentT, (3.5, 1.0, 2.0), stats.t(3.5, 1, 2), student),
    "StudentT-nearly-normal": Case(dist.StudentT, (1e4, 0.0, 1.0), stats.t(1e4), student),
    "Laplace": Case(
        dist.Laplace,
        (1.0, 2.0),
        stats.laplace(1, 2),
        lambda x, m, s: -abs(x - m) / s - mp.log(2 * s),
    ),
    "Logistic": Case(
        dist.Logistic,
        (1.0, 2.0),
        stats.logistic(1, 2),
        lambda x, m, s: mp.log(expit((x - m) / s) * expit((m - x) / s) / s),
    ),
    "Gumbel": Case(
        dist.Gumbel,
        (1.0, 2.0),
        stats.gumbel_r(1, 2),
        lambda x, m, s: (m - x) / s - mp.exp((m - x) / s) - mp.log(s),
    ),
    "Uniform": Case(dist.Uniform, (0.0, 3.0), stats.uniform(0, 3), lambda x, a, b: -mp.log(b - a)),
    "Exponential": Case(dist.Exponential, (2.5,), stats.expon(0, 0.4), lambda x, r: gamma(x, 1, r)),
    "Gamma": Case(dist.Gamma, (2.5, 4.0), stats.gamma(2.5, 0, 0.25), gamma),
    "Gamma-spiked": Case(dist.Gamma, (0.2, 1.0), stats.gamma(0.2), gamma),
    "ChiSquared": Case(dist.ChiSquared, (3.0,), stats.chi2(3), lambda x, k: gamma(x, k / 2, 0.5)),
    "InverseGamma": Case(
        dist.InverseGamma,
        (3.0, 2.0),
        stats.invgamma(3, 0, 2),
        lambda x, a, s: gamma(1 / x, a, s) - 2 * mp.log(x),
    ),
    "LogNormal": Case(
        dist.LogNormal,
        (0.5, 0.8),
        stats.lognorm(0.8, 0, np.exp(0.5)),
        lambda x, m, s: normal(mp.log(x), m, s) - mp.log(x),
    ),
    "Weibull": Case(
        dist.Weibull,
        (1.7, 3.0),
        stats.weibull_min(1.7, 0, 3),
        lambda x, k, s: mp.log(k / s) + (k - 1) * mp.log(x / s) - (x / s) ** k,
    ),
    "Pareto": Case(
        dist.Pareto,
        (2.5, 2.0),
        stats.pareto(2.5, 0, 2),
        lambda x, a, s: mp.log(a * s**a / x ** (a + 1)),
    ),
    "Beta": Case(dist.Beta, (2.5, 4.0), stats.beta(2.5, 4), beta),
    "Beta-spiked": Case(dist.Beta, (0.3, 1.5), stats.beta(0.3, 1.5), beta),
    "Poisson": Case(dist.Poisson, (6.5,), stats.poisson(6.5), poisson),
    "Poisson-log": Case(
        lambda t: dist.Poisson(log_rate=t),
        (1.0,),
        stats.poisson(np.e),
        lambda x, t: poisson(x, mp.exp(t)),
    ),
    "Bernoulli": Case(dist.Bernoulli, (0.3,), stats.bernoulli(0.3), lambda x, p: binomial(x, 1, p)),
    "Bernoulli-logit": Case(
        lambda t: dist.Bernoulli(logit=t),
        (0.8,),
        stats.bernoulli(special.expit(0.8)),
        lambda x, t: binomial(x, 1, expit(t)),
    ),
    "Binomial": Case(
        lambda p: dist.Binomial(20, p),
        (0.3,),
        stats.binom(20, 0.3),
        lambda x, p: binomial(x, 20, p),
    ),
    "Binomial-logit": Case(
        lambda t: dist.Binomial(9, logit=t),
        (0.8,),
        stats.binom(9, special.expit(0.8)),
        lambda x, t: binomial(x, 9, expit(t)),
    ),
    "Geometric": Case(
        dist.Geometric, (0.22,), stats.geom(0.22), lambda x, p: mp.log(p * (1 - p) ** (x - 1))
    ),
    "NegativeBinomial": Case(
        lambda m, r: dist.NegativeBinomial(m, dispersion=r),
        (4.0, 1.5),
        stats.nbinom(1.5, 1.5 / 5.5),
        negative_binomial,
    ),
    "NegativeBinomial-log": Case(
        lambda t, r: dist.NegativeBinomial(log_mean=t, dispersion=r),
        (2.0, 30.0),
        stats.nbinom(30, 30 / (30 + np.exp(2))),
        lambda x, t, r: negative_binomial(x, mp.exp(t), r),
    ),
    "BetaBinomial": Case(
        lambda a, b: dist.BetaBinomial(12, a, b),
        (1.5, 2.5),
        stats.betabinom(12, 1.5, 2.5),
        lambda x, a, b: mp.log(mp.binomial(12, x) * mp.beta(x + a, 12 - x + b) / mp.beta(a, b)),
    ),
    "DiscreteUniform": Case(
        lambda: dist.DiscreteUniform(-2, 4), (), stats.randint(-2, 5), lambda x: -mp.log(7)
    ),
    "Categorical": Case(
        lambda p: dist.Categorical([p, 0.25, 0.75 - p]),
        (0.35,),
        table([0, 1, 2], np.array([0.35, 0.25, 0.4])),
        lambda x, p: mp.log([p, 0.25, 0.75 - p][int(x)]),
    ),
    "Categorical-logit": Case(
        lambda t: dist.Categorical(logit=[0, t, 2 * t]),
        (0.4,),
        table([0, 1, 2], np.exp([0, 0.4, 0.8])),
        lambda x, t: x * t - mp.log(1 + mp.exp(t) + mp.exp(2 * t)),
    ),
    "Truncated": Case(
        lambda m, s: dist.Truncated(dist.Normal(m, s), 0, 5),
        (1.0, 2.0),
        stats.truncnorm(-0.5, 2, 1, 2),
        lambda x, m, s: normal(x, m, s) - mp.log(mp.ncdf(5, m, s) - mp.ncdf(0, m, s)),
    ),
    "Truncated-far": Case(
        lambda m, s: dist.Truncated(dist.Normal(m, s), lower=40),
        (0.0, 1.0),
        stats.truncnorm(40, np.inf),
        lambda x, m, s: normal(x, m, s) - mp.log(mp.ncdf((m - 40) / s)),
    ),
    "Truncated-counts": Case(
        lambda r: dist.Truncated(dist.Poisson(r), lower=1),
        (1.5,),
        table(COUNTS[1:], stats.poisson.pmf(COUNTS[1:], 1.5)),
        lambda x, r: poisson(x, r) - mp.log(1 - mp.exp(-r)),
    ),
    "ZeroInflated": Case(
        lambda r, p: dist.ZeroInflated(dist.Poisson(r), p),
        (3.0, 0.2),
        table(COUNTS, 0.8 * stats.poisson.pmf(COUNTS, 3) + 0.2 * (COUNTS == 0)),
        lambda x, r, p: mp.log((1 - p) * mp.exp(poisson(x, r)) + p * (x == 0)),
    ),
    "Mixture": Case(
        lambda w, m: dist.Mixture([w, 1 - w], dist.Normal([m, 2], [0.5, 1.5])),
        (0.3, -1.0),
        TwoNormals(),
        lambda x, w, m: mp.log(w * mp.exp(normal(x, m, 0.5)) + (1 - w) * mp.exp(normal(x, 2, 1.5))),
    ),
    "user-defined": Case(
        Rayleigh,
        (2.0,),
        stats.rayleigh(0, 2),
        lambda x, s: mp.log(x / s**2) - (x / s) ** 2 / 2,
    ),
}
