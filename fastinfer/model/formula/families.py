"""The response families and links of a formula, and rough estimates from which to fit them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer import distributions as dist
from fastinfer.arguments import Array
from fastinfer.errors import unknown_name
from fastinfer.expr import math as special


@dataclass(frozen=True)
class Link:
    """A link, its inverse, and the slope of the mean in the predictor as a function of the mean."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta, np.ones_like),
    "log": Link(np.log, np.exp, lambda mean: mean),
    "inverse": Link(np.reciprocal, lambda eta: 1 / eta, lambda mean: -(mean**2)),
    "logit": Link(lambda p: np.log(p / (1 - p)), special.expit, lambda p: p * (1 - p)),
    "probit": Link(
        special.ndtri, special.ndtr, lambda p: np.exp(-0.5 * special.ndtri(p) ** 2) / 2.5066
    ),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda p: -(1 - p) * np.log1p(-p),
    ),
}


@dataclass(frozen=True)
class Family:
    """A response distribution, made from its mean and one more argument that is named `spread`."""

    distribution: Callable[[Any, Any], dist.Distribution]
    links: tuple[str, ...]
    variance: Callable[[Any], Any]
    spread: str | None = None


_CHANCES = ("logit", "probit", "cloglog", "log", "identity")
FAMILIES = {
    "normal": Family(dist.Normal, ("identity", "log", "inverse"), np.ones_like, "sigma"),
    "bernoulli": Family(lambda p, _: dist.Bernoulli(p), _CHANCES, lambda p: p * (1 - p)),
    "binomial": Family(lambda p, n: dist.Binomial(n, p), _CHANCES, lambda p: p * (1 - p)),
    "poisson": Family(lambda rate, _: dist.Poisson(rate), ("log", "identity"), lambda mean: mean),
    "negative_binomial": Family(
        dist.NegativeBinomial, ("log", "identity"), lambda mean: mean + mean**2 / 2, "dispersion"
    ),
    "gamma": Family(
        lambda mean, shape: dist.Gamma(shape, shape / mean),
        ("log", "inverse", "identity"),
        np.square,
        "shape",
    ),
}
_OTHER_NAMES = {"gaussian": "normal", "negativebinomial": "negative_binomial"}
_OTHER_NAMES |= dict.fromkeys(["nbinom2", "negbin", "negbinomial"], "negative_binomial")


def family_name(name: object) -> str:
    """The name of a family as `FAMILIES` spells it."""
    spelt = str(name).lower().replace(" ", "_").replace("-", "_")
    spelt = _OTHER_NAMES.get(spelt, spelt)
    if spelt not in FAMILIES:
        raise unknown_name("family", name, FAMILIES)
    return spelt


class RoughFit:
    """Least squares on the link's scale, for the fixed effects and then for each grouping."""

    def __init__(
        self, family: str, link: str, y: Array, trials: Any, design: Array, offset: Any
    ) -> None:
        self.family = family
        with np.errstate(all="ignore"):
            mean = _softened(family, link, y, trials)
            slope = LINKS[link].slope(mean)
            target = LINKS[link].forward(mean) + (y / np.maximum(trials, 1) - mean) / slope - offset
            weights = trials * slope**2 / FAMILIES[family].variance(mean)
        usable = np.isfinite(target) & np.isfinite(weights) & (weights >= 0)
        target, self.weights = np.where(usable, target, 0.0), np.where(usable, weights, 0.0)
        weighted = design * self.weights[:, None]
        self.coefficients = _ridge_solve(weighted.T @ design, weighted.T @ target, 1e-12)
        self.residuals = target - design @ self.coefficients
        self.total_spread = self._spread()
        self.freedom = len(y) - design.shape[1]

    def _spread(self) -> float:
        total = self.weights.sum()
        return float(np.sqrt(self.weights @ self.residuals**2 / total) if total else 0.0) or 1.0

    def group_effects(self, groups: Any, effects: Array) -> tuple[Array, Array]:
        """The mean and sd over the groups of each column's coefficient, whose fit is taken out."""
        count, width = groups.max() + 1, effects.shape[1]
        weighted = [self.weights * column for column in effects.T]
        sides: Any = np.stack(
            [np.bincount(groups, w * self.residuals, count) for w in weighted], -1
        )
        squares = [[np.bincount(groups, w * z, count) for z in effects.T] for w in weighted]
        matrices = np.moveaxis(np.array(squares), -1, 0)
        matrices += 0.002 * matrices.mean(axis=0)
        coefficients = _ridge_solve(matrices, sides, 1e-6)
        self.residuals = self.residuals - np.einsum("ij,ij->i", coefficients[groups], effects)
        self.freedom -= count * width
        sizes = np.sqrt(np.mean(effects**2, axis=0))
        least = 0.25 * self.total_spread / np.where(sizes > 0, sizes, 1.0)
        return coefficients.mean(axis=0), np.maximum(0.9 * coefficients.std(axis=0), least)

    def spread(self) -> float:
        """The family's own parameter, from what is left over."""
        squares = float(self.weights @ self.residuals**2)
        variance = squares / self.freedom if self.freedom > 0 else 0.0
        variance = variance or 0.5 * self.total_spread**2
        return float({"normal": variance**0.5, "gamma": 1 / variance}.get(self.family, 2.0))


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
        return sides / scales**2
    scaled = matrices / scales[..., None] / scales[..., None, :] + ridge * np.eye(scales.shape[-1])
    return np.asarray(np.linalg.solve(scaled, (sides / scales)[..., None])[..., 0] / scales)
