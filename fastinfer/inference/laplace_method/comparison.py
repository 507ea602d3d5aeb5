"""Bayes factors between models of the same observations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import expr
from fastinfer.arguments import Array, positive_number
from fastinfer.errors import InputError, InputTypeError, ModelError, unknown_name, warn
from fastinfer.inference.results import Posterior, Table

if TYPE_CHECKING:
    from fastinfer.model import Model


class ModelComparison(Table):
    """A table of models, best first.

    Attributes
    ----------
    best
        The name of the most probable model.
    log_evidence, probability : dict
        By name: the log evidence, and the posterior probability among these models.
    """

    def __init__(self, posteriors: Mapping[Any, Posterior], prior: Mapping[Any, float]) -> None:
        evidence = {name: float(post.log_evidence or 0) for name, post in posteriors.items()}
        scores = {name: value + math.log(prior[name]) for name, value in evidence.items()}
        names = sorted(scores, key=lambda name: -scores[name])
        total = np.logaddexp.reduce(list(scores.values()))
        self.best = names[0]
        self.log_evidence = {name: evidence[name] for name in names}
        self.probability = {name: math.exp(scores[name] - total) for name in names}
        verdicts = {True: "passed", False: "FAILED", None: None}
        columns: dict[str, list[Any]] = {
            "log_evidence": list(self.log_evidence.values()),
            "error": [posteriors[name].log_evidence_error for name in names],
            "log_bayes_factor": [self.log_bayes_factor(name, self.best) for name in names],
            "probability": list(self.probability.values()),
            "method": [posteriors[name].method for name in names],
            "check": [verdicts[posteriors[name].check.passed] for name in names],
        }
        formats = {"log_evidence": ".3f", "error": ".2g", "log_bayes_factor": ".3f"}
        super().__init__(names, columns, formats=formats)

    def log_bayes_factor(self, first: Any, second: Any) -> float:
        """Return the log of how strongly the observations favour `first` over `second`."""
        for name in (first, second):
            if name not in self.log_evidence:
                raise unknown_name("model", name, self.log_evidence)
        return self.log_evidence[first] - self.log_evidence[second]

    def bayes_factor(self, first: Any, second: Any) -> float:
        """Return how strongly the observations favour `first` over `second`."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bayes_factor(first, second)))


def compare_models(
    posteriors: Mapping[Any, Posterior], prior: Mapping[Any, float] | None = None
) -> ModelComparison:
    """Compare models of the same observations by their evidence.

    Parameters
    ----------
    posteriors : mapping of name to Posterior
        From any methods that give a log evidence.
    prior : mapping of name to float, optional
        The models' prior odds; equal by default.

    Returns
    -------
    ModelComparison

    Raises
    ------
    ModelError
        If a prior is flat or unnormalised, or the observations differ: a Bayes factor would then
        be an arbitrary number.

    Examples
    --------
    >>> import fastinfer as fi
    >>> def coin(strength):
    ...     m = fi.Model()
    ...     p = m.param("p", fi.dist.Beta(strength, strength))
    ...     m.observe("heads", fi.dist.Binomial(100, p), 70)
    ...     return fi.laplace(m)
    >>> models = fi.compare_models({"any": coin(1), "near fair": coin(100)})
    >>> models.best, round(models.bayes_factor("any", "near fair"), 1)
    ('any', 35.7)
    """
    if not isinstance(posteriors, Mapping) or len(posteriors) < 2:
        raise InputError("compare_models takes a dict of two or more results, {name: posterior}.")
    for name, posterior in posteriors.items():
        _require_evidence(name, posterior)
    (first_name, first), *others = posteriors.items()
    for name, posterior in others:
        if not _same_observations(first.model, posterior.model):
            raise ModelError(
                f"The models {first_name!r} and {name!r} were fitted to different observations, "
                "so their evidences cannot be compared. Observe the same values, on the same "
                "scale and with the same weights and censoring, in both."
            )
    odds = dict.fromkeys(posteriors, 1.0) if prior is None else prior
    if set(odds) != set(posteriors):
        raise InputError(f"prior must have one entry for each of {list(posteriors)}.")
    odds = {name: positive_number(f"prior[{name!r}]", value) for name, value in odds.items()}
    if failed := [name for name, post in posteriors.items() if post.check.passed is False]:
        warn(f"The results {failed} failed their checks, so their Bayes factors may be wrong.")
    return ModelComparison(posteriors, odds)


def _require_evidence(name: Any, posterior: Posterior) -> None:
    if not isinstance(posterior, Posterior):
        raise InputTypeError(
            f"{name!r} is a {type(posterior).__name__}, not a posterior; pass fi.laplace(model)."
        )
    if improper := list(posterior.model.unnormalized_priors):
        raise ModelError(
            f"In the model {name!r}, the prior of {', '.join(map(repr, improper))} is flat or "
            "unnormalised, so its evidence holds an arbitrary constant. Give it a proper prior."
        )
    if posterior.log_evidence is None or not math.isfinite(posterior.log_evidence):
        raise ModelError(
            f"The result {name!r}, by {posterior.method}, has no log evidence. Use "
            "fi.infer(model, evidence=True), fi.laplace, fi.quadrature or fi.importance."
        )


def _same_observations(first: Model, second: Model) -> bool:
    """Terms of one name and size must agree in order; the rest may be split or named freely."""
    left, right = _observed_rows(first), _observed_rows(second)
    for name in left.keys() & right.keys():
        if left[name].shape == right[name].shape and not np.array_equal(left[name], right[name]):
            return False
    pooled = [np.concatenate([np.empty((0, 3)), *rows.values()]) for rows in (left, right)]
    ours, theirs = (rows[np.lexsort(rows.T)] for rows in pooled)
    return np.array_equal(ours, theirs)


def _observed_rows(model: Model) -> dict[str, Array]:
    """Return, for each term, a row of value, weight and side of censoring per observed number."""
    rows = {}
    for name, term in model.observations.items():
        values = np.asarray(model.observed_values(name), dtype=np.float64)
        events = (1,) * len(term.distribution.event_shape)
        weights = _numbers(term.weights, 1.0)
        side = _numbers(term.right_censored, 0.0) - _numbers(term.left_censored, 0.0)
        columns = np.broadcast_arrays(values, weights.reshape(weights.shape + events), side)
        rows[name] = np.stack(columns, axis=-1).reshape(-1, 3)
    return rows


def _numbers(option: Any, default: float) -> Array:
    values = default if option is None else expr.evaluate([expr.as_expr(option)], {})[0]
    return np.asarray(values, dtype=np.float64)
