"""The response families and links of a formula."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer import distributions as dist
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
