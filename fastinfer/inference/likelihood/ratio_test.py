"""The likelihood-ratio test of a model against a larger one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastinfer import expr
from fastinfer.arguments import whole_number
from fastinfer.distributions.operands import current_value
from fastinfer.errors import InputError, InputTypeError, ModelError
from fastinfer.inference.likelihood.estimation import mle
from fastinfer.inference.likelihood.fit import Fit
from fastinfer.model import Model


@dataclass(frozen=True)
class LikelihoodRatio:
    """Twice the gain in log likelihood, its degrees of freedom, and the chi-squared tail."""

    statistic: float
    df: int
    p_value: float

    @property
    def pvalue(self) -> float:
        """The same as `p_value`, as scipy spells it."""
        return self.p_value


def likelihood_ratio_test(
    null: Fit | Model, alternative: Fit | Model, *, df: int | None = None, boundary: bool = False
) -> LikelihoodRatio:
    """Test a model against a larger one that contains it, fitted to the same observations.

    Parameters
    ----------
    null, alternative : Fit or Model
        In either order: the one with fewer parameters is the null.
    df : int, optional
        By default the difference in the number of identified parameters.
    boundary : bool
        Whether the null puts one of the extra parameters on its bound, as a variance of zero
        does. The reference is then an even mixture of chi-squared with `df` and `df` - 1.

    Examples
    --------
    >>> import fastinfer as fi
    >>> waits = [1.2, 0.7, 3.1, 2.2, 1.9, 1.4]
    >>> exponential = fi.fit_distribution(fi.dist.Exponential, waits)
    >>> test = fi.likelihood_ratio_test(exponential, fi.fit_distribution(fi.dist.Gamma, waits))
    >>> test.df, round(test.p_value, 3)
    (1, 0.021)
    """
    small, large = sorted(map(_as_fit, (null, alternative)), key=_identified)
    _require_comparable(small, large)
    df = _identified(large) - _identified(small) if df is None else whole_number("df", df)
    if not df:
        raise ModelError(
            "The fits have equally many parameters, so neither model contains the other. Compare "
            "their aic or bic."
        )
    gain = large.loglik - (small.loglik - _priors_of_fixed(small, large))
    if gain < -1e-6 - small.peak.rounding:
        raise ModelError(
            f"The larger model fits worse, by {-gain:.3g} in log likelihood. Either it does not "
            "contain the smaller one, or its fit is a local maximum: try more starts=."
        )
    gain = max(gain, 0.0)
    tails = [_chi_squared_tail(each, 2 * gain) for each in ((df, df - 1) if boundary else (df,))]
    return LikelihoodRatio(2 * gain, df, float(np.mean(tails)))


def _as_fit(given: Fit | Model) -> Fit:
    if isinstance(given, Model):
        return mle(given)
    if not isinstance(given, Fit):
        raise InputTypeError(f"The test takes two fits or models, not {type(given).__name__}.")
    if given.surface.density.priors:
        raise InputError("The test needs maximum-likelihood fits, not posterior modes; use fi.mle.")
    if given.peak.status in ("unbounded", "stalled", "exhausted"):
        raise InputError(f"A fit has no maximum to compare: {given.peak.reason}.")
    return given


def _identified(fit: Fit) -> int:
    redundant = fit.peak.flat_directions.shape[1] if fit.peak.status == "flat" else 0
    return fit.n_parameters - redundant


def _priors_of_fixed(small: Fit, large: Fit) -> float:
    """What `condition` added to the smaller likelihood, by fixing parameters that had priors."""
    fixed = [
        node
        for name, node in small.model.observations.items()
        if node.conditioned and name in large.surface.parameters
    ]
    densities = (expr.as_expr(node.distribution.log_density(node.values)) for node in fixed)
    return sum(float(np.sum(small.estimate[density])) for density in densities)


def _require_comparable(small: Fit, large: Fit) -> None:
    if small.surface.restricted or large.surface.restricted:
        raise InputError("REML criteria are not likelihoods of the data; refit with reml=False.")
    if not (small.model.observations and large.model.observations):
        return
    (first, first_rows), (second, second_rows) = _observed(small), _observed(large)
    if not (np.array_equal(first, second) and np.isclose(first_rows, second_rows)):
        raise ModelError(
            f"The fits are of different observations ({first_rows:,.10g} and {second_rows:,.10g} "
            "rows), so their likelihoods cannot be compared. Fit both to the same values."
        )


def _observed(fit: Fit) -> tuple[np.ndarray[tuple[int], np.dtype[np.float64]], float]:
    """The sorted values, whatever terms hold them. Conditioning only fixes a parameter."""
    nodes = [node for node in fit.model.observations.values() if not node.conditioned]
    values = [np.ravel(current_value(node.values)) for node in nodes]
    return np.sort(np.concatenate([np.empty(0), *values])), fit.n_observations


def _chi_squared_tail(df: int, statistic: float) -> float:
    return float(expr.math.gammaincc(df / 2, statistic / 2)) if df else float(statistic < 1e-8)
