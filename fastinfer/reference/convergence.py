"""Convergence diagnostics of Markov chains, from the formulas of Vehtari and others (2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from fastinfer.arguments import Array

if TYPE_CHECKING:
    from fastinfer._kernels.control import Control


def diagnose(values: Array, first: int, last: int, control: Control) -> Array:
    """Return R-hat, bulk and tail ESS, and the errors of the mean and sd: a row for each column.

    `values` has shape (chain, draw, column). A column that is constant or not finite gives NaN.
    """
    results = np.full((last - first, 5), np.nan)
    for row, column in zip(results, np.moveaxis(values[..., first:last], 2, 0), strict=True):
        if not control.stopped and np.isfinite(column).all() and np.ptp(column) > 0:
            with np.errstate(divide="ignore", invalid="ignore"):
                row[:] = *_rank_figures(column), *_errors(column)
    return results


def _rank_figures(draws: Array) -> tuple[float, float, float]:
    halves = _halves(draws)
    bulk, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))
    r_hat = np.sqrt(np.fmax(np.divide(*_variances(bulk)), np.divide(*_variances(folded))))
    quantiles = stats.mstats.mquantiles(draws, [0.05, 0.95], alphap=1, betap=1)
    tail = min(_effective_size(1.0 * (halves <= quantile)) for quantile in quantiles)
    return r_hat, _effective_size(bulk), tail


def _errors(draws: Array) -> tuple[float, float]:
    unit = np.ptp(draws)
    centred = (draws - draws.mean()) / unit
    squares = centred**2
    of_mean = centred.var(ddof=1) / _effective_size(_halves(centred))
    of_sd = squares.var() / _effective_size(_halves(squares)) / (4 * squares.mean())
    return unit * np.sqrt(of_mean), unit * np.sqrt(of_sd)


def _halves(draws: Array) -> Array:
    length = draws.shape[1] // 2
    return np.concatenate([draws[:, :length], draws[:, -length:]])


def _normal_scores(draws: Array) -> Array:
    ranks = stats.rankdata(draws).reshape(draws.shape)
    return np.asarray(stats.norm.ppf((ranks - 3 / 8) / (draws.size + 1 / 4)))


def _variances(chains: Array) -> tuple[float, float]:
    """Return the pooled variance and that within chains."""
    within = (chains - chains[:, :1]).var(axis=1, ddof=1).mean()
    return within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1), within


def _effective_size(chains: Array) -> float:
    length = chains.shape[1]
    pooled, within = _variances(chains)
    if pooled == 0:
        return chains.size
    spectrum = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2).mean(axis=0)[:length] / length
    correlations = 1 - (within - covariances) / pooled
    correlations[0] = 1
    pairs = correlations[: 2 * max((length - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    last = np.append(pairs[:-1] <= 0, True).argmax()
    final = correlations[2 * last] if pairs[last] >= 0 else max(correlations[2 * last], 0)
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + final
    return float(chains.size / max(time, 1 / np.log10(chains.size)))
