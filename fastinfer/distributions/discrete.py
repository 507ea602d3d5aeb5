"""Scalar families on the integers."""

from __future__ import annotations

import numpy as np

from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution
from fastinfer.distributions.operands import (
    Array,
    Operand,
    Shape,
    current_value,
    log_complement,
    shape_of,
    varies,
)
from fastinfer.distributions.support import (
    COUNTS,
    INTEGERS,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Support,
)
from fastinfer.expr import Expr
from fastinfer.expr import math as special

# Up to this count, a table of running sums is cheaper than a log gamma function in every row.
_LONGEST_TABLE = 2048


def linked(value: Operand, link: str) -> Operand | None:
    """The argument of `value`, if it is written as this function of something."""
    return value.args[0] if isinstance(value, Expr) and value.op.name == link else None


def log_choose(n: Operand, k: Operand) -> Operand:
    """The log of the binomial coefficient."""
    return -special.betaln(k + 1, n - k + 1) - np.log1p(n)


class Poisson(Distribution):
    """The Poisson distribution with mean `rate`, or exp(`log_rate`).

    Examples
    --------
    >>> float(Poisson(3).logpdf(0))
    -3.0
    """

    domains = {"rate": NONNEGATIVE, "log_rate": REAL}
    support = COUNTS

    def __init__(self, rate: Operand = None, *, log_rate: Operand = None) -> None:
        self._store_one_of(rate=rate, log_rate=log_rate)

    @property
    def _rate(self) -> Operand:
        given = self.parameters
        return given["rate"] if "rate" in given else np.exp(given["log_rate"])

    def log_density(self, x: Operand) -> Operand:
        rate = self._rate
        log_rate = self.parameters.get("log_rate", linked(rate, "exp"))
        gain = special.xlogy(x, rate) if log_rate is None else x * log_rate
        return gain - rate - special.gammaln(x + 1)

    def log_lower_tail(self, x: Operand) -> Operand:
        return special.log_gammaincc(x + 1, self._rate)

    def log_upper_tail(self, x: Operand) -> Operand:
        return special.log_gammainc(x + 1, self._rate)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        return variates.poisson(rng, shape, self._rate)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"rate": float(values.mean()) or 1 / len(values)}


class Trials(Distribution):
    """A family whose chance of success is given as `p` or as its `logit`."""

    @property
    def _p(self) -> Operand:
        given = self.parameters
        return given["p"] if "p" in given else special.expit(given["logit"])

    @property
    def _q(self) -> Operand:
        logit = self._logit
        return 1 - self._p if logit is None else special.expit(-logit)

    @property
    def _logit(self) -> Operand | None:
        given = self.parameters
        return given["logit"] if "logit" in given else linked(given["p"], "expit")

    @property
    def _log_q(self) -> Operand | None:
        """Log(1 - p), if p is written as -expm1 of it, as by the complementary log-log link."""
        return linked(linked(self._p, "negative"), "expm1")

    def _log_chances(self) -> tuple[Operand, Operand]:
        """Log p and log(1 - p), exact in the tails of a logit, probit or cloglog link."""
        if (logit := self._logit) is not None:
            return -special.softplus(-logit), -special.softplus(logit)
        if (probit := linked(self._p, "ndtr")) is not None:
            return special.log_ndtr(probit), special.log_ndtr(-probit)
        log_q = self._log_q
        return np.log(self._p), np.log1p(-self._p) if log_q is None else log_q

    def _log_kernel(self, successes: Operand, failures: Operand) -> Operand:
        if (log_q := self._log_q) is not None:
            return special.xlogy(successes, self._p) + failures * log_q
        if self._logit is None and linked(self._p, "ndtr") is None:
            return special.xlogy(successes, self._p) + special.xlog1py(failures, -self._p)
        log_p, log_q = self._log_chances()
        return successes * log_p + failures * log_q


class Bernoulli(Trials):
    """1 with probability `p`, or expit(`logit`), and otherwise 0.

    Examples
    --------
    >>> round(float(Bernoulli(logit=0).pdf(1)), 4)
    0.5
    """

    domains = {"p": PROBABILITY, "logit": REAL}
    support = Support(0.0, 1.0, closed=True, discrete=True)

    def __init__(self, p: Operand = None, *, logit: Operand = None) -> None:
        self._store_one_of(p=p, logit=logit)

    def log_density(self, x: Operand) -> Operand:
        if (logit := self._logit) is not None:
            return -special.softplus((1 - 2 * x) * logit)
        if (probit := linked(self._p, "ndtr")) is not None:
            return special.log_ndtr((2 * x - 1) * probit)
        return self._log_kernel(x, 1 - x)

    def log_lower_tail(self, x: Operand) -> Operand:
        return self._log_chances()[1]

    def log_upper_tail(self, x: Operand) -> Operand:
        return self._log_chances()[0]

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        return variates.uniform(rng, shape) < self._p

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"p": (float(values.sum()) + 0.5) / (len(values) + 1)}


class Binomial(Trials):
    """The number of successes in `n` trials, each with probability `p`, or expit(`logit`).

    Examples
    --------
    >>> round(float(Binomial(4, 0.5).pdf(2)), 4)
    0.375
    """

    domains = {"n": COUNTS, "p": PROBABILITY, "logit": REAL}
    n: Operand

    def __init__(self, n: Operand, p: Operand = None, *, logit: Operand = None) -> None:
        self._store(n=n)
        self._store_one_of(p=p, logit=logit)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0.0, self.n, closed=True, discrete=True)

    def log_density(self, x: Operand) -> Operand:
        return log_choose(self.n, x) + self._log_kernel(x, self.n - x)

    def observed_log_density(self, x: Expr) -> Operand:
        logit = self._logit
        if logit is None or varies(self.n):
            return self.log_density(x)
        # One softplus a row, turned so that a row of all successes cancels nothing.
        fewer, sign = np.minimum(x, self.n - x), np.where(2 * x > self.n, -1.0, 1.0)
        turned = sign * logit
        return log_choose(self.n, x) + fewer * turned - self.n * special.softplus(turned)

    def log_lower_tail(self, x: Operand) -> Operand:
        return log_beta_tail(self.n - x, x + 1, self._q, self._p)

    def log_upper_tail(self, x: Operand) -> Operand:
        return log_beta_tail(x + 1, self.n - x, self._p, self._q)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        return variates.binomial(rng, shape, self.n, self._p)


def log_beta_tail(a: Operand, b: Operand, x: Operand, rest: Operand) -> Operand:
    """Log I_x(a, b), from whichever of x and `rest` = 1 - x holds the digits that matter."""
    direct, rounded = special.log_betainc(a, b, x), rest < 1e-3
    if not isinstance(rounded, Expr) and not np.any(rounded):
        return direct
    other = special.log_betainc(b, a, rest)
    return np.where(rounded & (other < -1e-3), log_complement(other), direct)


class Geometric(Trials):
    """The number of trials up to and including the first success: 1, 2, 3, ...

    Examples
    --------
    >>> round(float(Geometric(0.5).pdf(3)), 4)
    0.125
    """

    domains = {"p": Support(np.finfo(float).tiny, 1.0, closed=True), "logit": REAL}
    support = Support(1.0, closed=True, discrete=True)

    def __init__(self, p: Operand = None, *, logit: Operand = None) -> None:
        self._store_one_of(p=p, logit=logit)

    def log_density(self, x: Operand) -> Operand:
        return self._log_kernel(1.0, x - 1)

    def log_upper_tail(self, x: Operand) -> Operand:
        return x * self._log_chances()[1]

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        return 1 + np.floor(variates.exponential(rng, shape) / -self._log_chances()[1])

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"p": len(values) / (float(values.sum()) + 0.5)}


class NegativeBinomial(Distribution):
    """Counts with this `mean`, or exp(`log_mean`), and variance mean + mean**2 / `dispersion`.

    Examples
    --------
    >>> round(float(NegativeBinomial(1, dispersion=1).pdf(0)), 4)
    0.5
    """

    domains = {"mean": POSITIVE, "log_mean": REAL, "dispersion": POSITIVE}
    support = COUNTS
    dispersion: Operand

    def __init__(
        self, mean: Operand = None, dispersion: Operand = None, *, log_mean: Operand = None
    ) -> None:
        self._store_one_of(mean=mean, log_mean=log_mean)
        self._store(dispersion=dispersion)

    @property
    def _log_mean(self) -> Operand:
        given = self.parameters
        return given["log_mean"] if "log_mean" in given else np.log(given["mean"])

    @property
    def _log_odds(self) -> Operand:
        return self._log_mean - np.log(self.dispersion)

    def log_density(self, x: Operand) -> Operand:
        r = self.dispersion
        log_ways = -special.betaln(x + 1, r) - np.log(x + r)
        odds = self._log_odds
        return log_ways - x * special.softplus(-odds) - r * special.softplus(odds)

    def observed_log_density(self, x: Expr) -> Operand:
        r, largest = self.dispersion, int(current_value(x).max(initial=0))
        if not varies(r) or shape_of(r) or largest > _LONGEST_TABLE:
            return self.log_density(x)
        # log(Gamma(x + r) / (Gamma(r) r^x)) as a sum, which stays exact in the Poisson limit.
        steps = np.maximum(np.arange(-1.0, 1 << largest.bit_length()), 0)
        rising = np.cumsum(np.log1p(steps / r))[x.astype(np.intp)]
        kernel = x * self._log_mean - (x + r) * special.softplus(self._log_odds)
        return rising + kernel - special.gammaln(x + 1)

    def log_lower_tail(self, x: Operand) -> Operand:
        odds = self._log_odds
        return log_beta_tail(self.dispersion, x + 1, special.expit(-odds), special.expit(odds))

    def log_upper_tail(self, x: Operand) -> Operand:
        odds = self._log_odds
        return log_beta_tail(x + 1, self.dispersion, special.expit(odds), special.expit(-odds))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        rate = variates.gamma(rng, shape, self.dispersion, np.exp(self._log_odds))
        return variates.poisson(rng, shape, rate)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        mean = float(values.mean()) or 1 / len(values)
        excess = max(float(values.var()) - mean, 0.05 * mean)
        return {"mean": mean, "dispersion": mean**2 / excess}


class BetaBinomial(Distribution):
    """The number of successes in `n` trials whose common probability is Beta(`a`, `b`).

    Examples
    --------
    >>> round(float(BetaBinomial(4, 1, 1).pdf(2)), 4)
    0.2
    """

    domains = {"n": COUNTS, "a": POSITIVE, "b": POSITIVE}
    n: Operand
    a: Operand
    b: Operand

    def __init__(self, n: Operand, a: Operand, b: Operand) -> None:
        self._store(n=n, a=a, b=b)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0.0, self.n, closed=True, discrete=True)

    def log_density(self, x: Operand) -> Operand:
        update = special.betaln(x + self.a, self.n - x + self.b) - special.betaln(self.a, self.b)
        return log_choose(self.n, x) + update

    def log_lower_tail(self, x: Operand) -> Operand:
        return self._log_sum(x, upper=False)

    def log_upper_tail(self, x: Operand) -> Operand:
        return self._log_sum(x, upper=True)

    def _log_sum(self, x: Operand, *, upper: bool) -> Operand:
        """A tail as the sum of its terms, for it has no closed form."""
        ndim = max(len(shape_of(x)), len(self.batch_shape))
        counts = np.arange(current_value(self.n).max() + 1).reshape((-1,) + (1,) * ndim)
        inside = (counts > x if upper else counts <= x) & (counts <= self.n)
        terms = self.log_density(np.minimum(counts, self.n))
        return np.minimum(special.logsumexp(np.where(inside, terms, -np.inf), axis=0), 0.0)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        return variates.binomial(rng, shape, self.n, variates.beta(rng, shape, self.a, self.b))


class DiscreteUniform(Distribution):
    """Each whole number from `low` to `high`, both included, with equal probability.

    Examples
    --------
    >>> round(float(DiscreteUniform(1, 6).cdf(3)), 4)
    0.5
    """

    domains = {"low": INTEGERS, "high": INTEGERS}
    low: Operand
    high: Operand

    def __init__(self, low: Operand, high: Operand) -> None:
        self._store(low=low, high=high)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self.low, self.high, closed=True, discrete=True)

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        return [("low must not exceed high", self.low <= self.high)]

    def log_density(self, x: Operand) -> Operand:
        return -np.log1p(self.high - self.low)

    def log_lower_tail(self, x: Operand) -> Operand:
        return np.log((x - self.low + 1) / (self.high - self.low + 1))

    def log_upper_tail(self, x: Operand) -> Operand:
        return np.log((self.high - x) / (self.high - self.low + 1))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        offset = np.floor(variates.uniform(rng, shape) * (self.high - self.low + 1))
        return np.minimum(self.low + offset, self.high)

    @classmethod
    def guess(cls, values: Array) -> dict[str, float]:
        return {"low": float(values.min()), "high": float(values.max())}
