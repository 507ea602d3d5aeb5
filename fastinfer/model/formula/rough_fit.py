"""Rough estimates from which to fit a formula: a few passes of penalised quasi-likelihood."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.model.formula.families import FAMILIES, LINKS

# Counts and chances need their working response renewed; each pass saves about one Newton step.
_PASSES = {"log": 3, "logit": 3, "probit": 3, "cloglog": 2}


class RoughEffects:
    """The coefficients of some columns (or of 1.0) in each group, and their sds over the groups.

    `shared` pairs a column with the fixed effect of the same name, which takes over its mean.
    """

    def __init__(self, groups: Any, columns: list[Any], shared: list[tuple[int, int]]) -> None:
        self.groups, self.columns, self.shared = groups, columns, shared
        self.count = int(groups.max()) + 1
        self.fitted: Any = 0.0
        self.sds = np.zeros(len(columns))
        self.sizes = np.array([np.sqrt(np.mean(np.square(column))) or 1.0 for column in columns])

    def refit(self, residuals: Array, weights: Array, least: float) -> Array:
        """Fit the residuals, shrinking by the last sds if there are any; the mean coefficients."""
        weighted = [_times(weights, column) for column in self.columns]
        sides = np.array([self._sums(w * residuals) for w in weighted]).T
        squares = np.array([[self._sums(_times(w, z)) for z in self.columns] for w in weighted]).T
        shrinks = self.sds.all()
        penalty = np.diag(self.sds**-2) if shrinks else 0.002 * squares.mean(axis=0)
        coefficients = _ridge_solve(squares + penalty, sides, 1e-6)
        means = coefficients.mean(axis=0)
        for own, _ in self.shared:
            coefficients[:, own] -= means[own]
        parts = [
            _times(c.take(self.groups), z)
            for c, z in zip(coefficients.T, self.columns, strict=True)
        ]
        self.fitted = sum(parts[1:], parts[0])
        variances = coefficients.var(axis=0) * (1.0 if shrinks else 0.8)
        if shrinks:
            variances += np.mean(1 / np.diagonal(squares + penalty, axis1=1, axis2=2), axis=0)
        self.sds = np.maximum(np.sqrt(variances), least / self.sizes)
        return np.asarray(means)

    def _sums(self, values: Array) -> Any:
        return np.bincount(self.groups, values, self.count)


class RoughFit:
    """Weighted least squares on the link's scale, for the fixed effects and each grouping in turn.

    Attributes
    ----------
    coefficients : ndarray
    spread : float
        The family's own parameter.
    """

    def __init__(self, family: str, link: str, design: Array, effects: list[RoughEffects]) -> None:
        self.family, self.link, self.effects = family, link, effects
        self.columns = np.ascontiguousarray(design.T)
        self.coefficients, self.spread = np.zeros(design.shape[1]), 2.0

    @np.errstate(all="ignore")
    def run(self, y: Array, trials: Any, offset: Any) -> None:
        """Fit these values."""
        link, variance = LINKS[self.link], FAMILIES[self.family].variance
        mean, shares = _softened(self.family, self.link, y, trials), y / np.maximum(trials, 1)
        predictor = link.forward(mean)
        counts = self.family not in {"normal", "gamma"}
        reach = 30.0 if self.link in _PASSES else np.inf
        for _ in range(_PASSES.get(self.link, 1) if counts else 1):
            slope = link.slope(mean)
            target = (shares - mean) / slope
            np.clip(target, -reach, reach, out=target)
            target += predictor
            weights = slope / variance(mean)
            weights *= slope
            weights *= trials
            if not np.isfinite(target.sum() + weights.sum()):
                usable = np.isfinite(target) & np.isfinite(weights)
                target, weights = np.where(usable, target, 0.0), np.where(usable, weights, 0.0)
            predictor = target - self._pass(target - offset, np.abs(weights, out=weights))
            mean = link.inverse(predictor)

    def _pass(self, residuals: Array, weights: Array) -> Array:
        weighted = self.columns * weights
        for each in self.effects:
            residuals -= each.fitted
        self.coefficients = _ridge_solve(weighted @ self.columns.T, weighted @ residuals, 1e-12)
        residuals -= self.coefficients @ self.columns
        total = (
            float(np.nan_to_num(np.einsum("i,i,i", weights, residuals, residuals) / weights.sum()))
            or 1.0
        )
        # Coarse groups take their share first.
        for each in sorted(self.effects, key=lambda each: each.count):
            residuals += each.fitted
            means = each.refit(residuals, weights, 0.25 * total**0.5)
            residuals -= each.fitted
            for own, fixed in each.shared:
                self.coefficients[fixed] += means[own]
                residuals -= means[own] * each.columns[own]
        used = len(self.coefficients) + sum(each.count * len(each.sds) for each in self.effects)
        left = (
            float(np.einsum("i,i,i", weights, residuals, residuals)) / (len(weights) - used)
            if len(weights) > used
            else 0.0
        )
        left = left or 0.5 * total
        self.spread = {"normal": left**0.5, "gamma": 1 / left}.get(self.family, 2.0)
        return np.asarray(residuals)


def _times(values: Array, column: Any) -> Array:
    return values if isinstance(column, float) else np.asarray(values * column)


def _softened(family: str, link: str, y: Array, trials: Any) -> Array:
    """The response, moved off the ends of its range."""
    if family in {"bernoulli", "binomial"}:
        return np.asarray((y + 0.5) / (trials + 1))
    if family == "gamma" or (family == "normal" and link == "identity"):
        return y
    return np.asarray(np.maximum(y, 0) + (0.1 * np.abs(y).mean() if family == "normal" else 0.5))


def _ridge_solve(matrices: Array, sides: Array, ridge: float) -> Array:
    scales = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    scales = np.where(scales > 0, scales, 1.0)
    if scales.shape[-1] == 1:
        return np.asarray(sides / scales**2)
    scaled = matrices / scales[..., None] / scales[..., None, :] + ridge * np.eye(scales.shape[-1])
    return np.asarray(np.linalg.solve(scaled, (sides / scales)[..., None])[..., 0] / scales)
