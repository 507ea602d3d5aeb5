"""Families over a set of categories: one draw, counts of draws, and the probabilities."""

from __future__ import annotations

import numpy as np

from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution
from fastinfer.distributions.operands import Array, Operand, Shape, shape_of, times_log
from fastinfer.distributions.support import COUNTS, PROBABILITIES, SIMPLEX, VECTOR, Support
from fastinfer.expr import Expr
from fastinfer.expr import math as special


def normalized_rows(weights: Operand) -> Operand:
    """Probabilities freed of the rounding with which they were typed."""
    if isinstance(weights, Expr) and weights.varies:
        return weights
    return weights / np.sum(weights, axis=-1, keepdims=True)


class _Categories(Distribution):
    """A family whose category probabilities are `p`, or softmax(`logit`), along the last axis."""

    @property
    def categories(self) -> int:
        """How many categories there are."""
        given = self.parameters
        return shape_of(given["p"] if "p" in given else given["logit"])[-1]

    @property
    def _p(self) -> Operand:
        given = self.parameters
        if "p" in given:
            return normalized_rows(given["p"])
        return special.softmax(given["logit"], axis=-1)

    @property
    def _log_p(self) -> Operand:
        given = self.parameters
        return np.log(self._p) if "p" in given else special.log_softmax(given["logit"], axis=-1)

    def _log_kernel(self, counts: Operand) -> Operand:
        terms = special.xlogy(counts, self._p) if "p" in self.parameters else counts * self._log_p
        return np.sum(terms, axis=-1)


class Categorical(_Categories):
    """One of the categories 0 to K - 1, with probabilities `p` or softmax(`logit`).

    Examples
    --------
    >>> round(float(Categorical([0.2, 0.3, 0.5]).cdf(1)), 4)
    0.5
    """

    domains = {"p": PROBABILITIES, "logit": VECTOR}

    def __init__(self, p: Operand = None, *, logit: Operand = None) -> None:
        self._store_one_of(p=p, logit=logit)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0.0, self.categories - 1.0, closed=True, discrete=True)

    def log_density(self, x: Operand) -> Operand:
        return self._log_kernel(1.0 * (x[..., None] == np.arange(self.categories)))

    def observed_log_density(self, x: Expr) -> Operand:
        log_p = self._log_p
        if self.batch_shape or not isinstance(log_p, Expr):
            return self.log_density(x)
        return log_p[x.astype(np.intp)]

    def log_lower_tail(self, x: Operand) -> Operand:
        return self._log_share(x[..., None] >= np.arange(self.categories))

    def log_upper_tail(self, x: Operand) -> Operand:
        return self._log_share(x[..., None] < np.arange(self.categories))

    def _log_share(self, included: Operand) -> Operand:
        terms = np.where(included, self._log_p, -np.inf)
        return np.minimum(special.logsumexp(terms, axis=-1), 0.0)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        return variates.categorical(rng, shape, self._p)


class Multinomial(_Categories):
    """The counts in each category after `n` draws with probabilities `p` or softmax(`logit`).

    Examples
    --------
    >>> round(float(Multinomial(2, [0.5, 0.5]).pdf([1, 1])), 4)
    0.5
    """

    domains = {"n": COUNTS, "p": PROBABILITIES, "logit": VECTOR}
    support = Support(0.0, closed=True, discrete=True, structure="vector")
    n: Operand

    def __init__(self, n: Operand, p: Operand = None, *, logit: Operand = None) -> None:
        self._store_one_of(p=p, logit=logit)
        self._store(n=n)

    @property
    def event_shape(self) -> Shape:
        return (self.categories,)

    def contains(self, x: Operand, *, edges: bool = False) -> Operand:
        return super().contains(x, edges=edges) & (np.sum(x, axis=-1) == self.n)

    def describe_support(self) -> str:
        return "counts that sum to n"

    def log_density(self, x: Operand) -> Operand:
        ways = special.gammaln(self.n + 1) - np.sum(special.gammaln(x + 1), axis=-1)
        return ways + self._log_kernel(x)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        p = self._p
        rest = np.cumsum(p[..., ::-1], axis=-1)[..., ::-1]
        shares = np.where(rest > 0, p / rest, 0.0)
        counts = np.empty(shape, dtype=np.int64)
        left = np.broadcast_to(self.n, shape[:-1])
        for k in range(shape[-1] - 1):
            counts[..., k] = variates.binomial(rng, shape[:-1], left, shares[..., k])
            left = left - counts[..., k]
        counts[..., -1] = left
        return counts


class Dirichlet(Distribution):
    """Probabilities along the last axis, with density proportional to prod(x ** (`alpha` - 1)).

    The density is that of all but the last element, which the others determine.

    Examples
    --------
    >>> round(float(Dirichlet([1, 1, 1]).pdf([0.2, 0.3, 0.5])), 4)
    2.0
    """

    domains = {"alpha": Support(0.0, structure="vector")}
    support = SIMPLEX
    alpha: Operand

    def __init__(self, alpha: Operand) -> None:
        self._store(alpha=alpha)

    @property
    def event_shape(self) -> Shape:
        return shape_of(self.alpha)[-1:]

    def log_density(self, x: Operand) -> Operand:
        terms = times_log(self.alpha - 1, x) - special.gammaln(self.alpha)
        return np.sum(terms, axis=-1) + special.gammaln(np.sum(self.alpha, axis=-1))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.asarray(special.softmax(variates.log_gamma(rng, shape, self.alpha), axis=-1))

    def typical(self) -> Operand:
        return self.alpha / np.sum(self.alpha, axis=-1, keepdims=True)
