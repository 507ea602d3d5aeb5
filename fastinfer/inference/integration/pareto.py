"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

import math

import numpy as np

from fastinfer.arguments import Array

_LEAST_TAIL = 5


def fit_generalised_pareto(excesses: Array) -> tuple[float, float]:
    """Return the shape and scale of sorted excesses, by Zhang and Stephens (2009).

    Examples
    --------
    >>> levels = (np.arange(4000) + 0.5) / 4000
    >>> np.round(fit_generalised_pareto(((1 - levels) ** -0.5 - 1) / 0.5), 2)
    array([0.5, 1. ])
    """
    count = len(excesses)
    size = 30 + int(math.sqrt(count))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    rates = 1 / excesses[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-np.outer(rates, excesses)).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max())
    rate = float(weights @ rates / weights.sum())
    shape = float(np.log1p(-rate * excesses).mean())
    return shape, -shape / rate


@np.errstate(all="ignore")
def smooth(log_ratios: Array) -> tuple[Array, float]:
    """Replace the largest ratios by quantiles of a Pareto fit, and return them with its shape.

    The shape is k-hat: the ratios have about 1 / k moments.
    """
    count = len(log_ratios)
    size = math.ceil(min(count / 5, 3 * math.sqrt(count)))
    if size < _LEAST_TAIL:
        return log_ratios, math.inf
    largest = np.argpartition(log_ratios, count - size - 1)[-size - 1 :]
    largest = largest[np.argsort(log_ratios[largest], kind="stable")]
    top = log_ratios[largest[-1]]
    ratios = np.exp(log_ratios[largest] - top)
    if ratios[0] > 1 - 1e-9:  # All equal, but for rounding: there is no tail.
        return log_ratios, -math.inf
    above = ratios > ratios[0]
    tail, size = largest[above], int(above.sum())
    if size < _LEAST_TAIL:
        return log_ratios, math.inf
    shape, scale = fit_generalised_pareto(ratios[above] - ratios[0])
    k_hat = (size * shape + 5) / (size + 10)  # The paper's weak prior, centred on 0.5.
    if not math.isfinite(k_hat):
        return log_ratios, math.inf
    log_survival = np.log1p(-(np.arange(size) + 0.5) / size)
    quantiles = ratios[0] + scale * np.expm1(-k_hat * log_survival) / k_hat
    smoothed = log_ratios.copy()
    smoothed[tail] = top + np.log(np.minimum(quantiles, 1))
    return smoothed, k_hat
