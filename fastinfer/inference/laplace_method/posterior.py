"""The posterior that Laplace's method gives."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.arguments import Array, choice
from fastinfer.errors import InferenceError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.inference.laplace_method import audit, fully_exponential, moments
from fastinfer.inference.laplace_method.derivatives import Smooth
from fastinfer.inference.laplace_method.marginals import is_affordable, laplace_marginal
from fastinfer.inference.laplace_method.mgf import standard_quantiles
from fastinfer.inference.laplace_method.survey import survey
from fastinfer.inference.results import Check, Draws, Marginal, Posterior, Quantity
from fastinfer.inference.results.marginal import plain

if TYPE_CHECKING:
    from fastinfer.inference.peak import Peak
    from fastinfer.model import Density

_MOST_REMEMBERED = 256
_AUDIT_DRAWS = 32_000
#: The most elements of a quantity, other than an unknown, that are compared with a reference.
MOST_CHECKED = 100


class LaplacePosterior(Posterior):
    """Tierney-Kadane moments, Laplace marginals and importance-resampled draws.

    Attributes
    ----------
    modes : list of Mode
        Largest mass first, each with `point`, `covariance`, `log_integral` and `kind`, in the
        space of the expansion.
    mode_weights : ndarray
        Their shares of the mass.
    """

    def __init__(
        self,
        density: Density,
        peaks: Sequence[Peak],
        order: int,
        draws: int,
        sampling: dict[str, Any],
    ) -> None:
        self.modes, faults = survey(density, peaks, order)
        super().__init__(density, method="laplace", check=Check.of(faults) if faults else None)
        self.mode_weights = np.ones(1)
        if self.modes[0].kind != "missing":
            logs = np.array([mode.log_integral for mode in self.modes])
            self.log_evidence = float(np.logaddexp.reduce(logs))
            self.mode_weights = np.exp(logs - self.log_evidence)
        #: The keywords with which the check and the draws call on importance sampling.
        self.sampling = {"peaks": peaks if density.space == "unconstrained" else (), **sampling}
        self._draw_count = draws
        self._audits = False  # True once the check has passed.
        self._reference_draws: Draws | None = None  # The check's own, if it sampled.
        self._answers: dict[Expr, _Answers] = {}

    @property
    def mode(self) -> dict[str, Any]:
        """The unknowns' values at the main mode of the density that was expanded."""
        values = self.density.constrain(self.modes[0].point)
        return {name: plain(values[name]) for name in self.model.unknown_names}

    def mean(self, q: Quantity, method: moments.Method = "auto") -> Any:
        """Return the posterior mean of `q`.

        `method` is ``"fully_exponential"``, ``"mgf"`` or ``"normal"`` (the value at the mode). By
        default the first serves a quantity of one sign, and the second any other.
        """
        return plain(self._moments(self._resolve(q), method)[0])

    def sd(self, q: Quantity, method: moments.Method = "auto") -> Any:
        """Return the posterior standard deviation of `q`, by `method` as for `mean`."""
        return plain(np.sqrt(self.var(q, method)))

    def var(self, q: Quantity, method: moments.Method = "auto") -> Any:
        """Return the posterior variance of `q`, by `method` as for `mean`. It is never negative."""
        return plain(self._moments(self._resolve(q), method)[1])

    def cov(
        self, q: Quantity, other: Quantity | None = None, method: moments.Method = "auto"
    ) -> Any:
        """Return covariances, with shape ``q.shape + other.shape``, by `method` as for `mean`."""
        return self._paired(partial(self._covariance, method=method), q, other)

    def _is_expanded(self, name: str) -> bool:
        """Whether the moments of `name` are all Laplace's own, with none left to the draws."""
        return not np.isnan(self._mode_moments(self._resolve(name), "auto")[1]).any()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_answers": {}}

    def _mean(self, expression: Expr) -> Array:
        return self._moments(expression, "auto")[0]

    def _sd(self, expression: Expr) -> Array:
        return np.sqrt(self._moments(expression, "auto")[1])

    def _moments(self, expression: Expr, method: moments.Method) -> tuple[Array, Array]:
        """Mix the modes' moments, and take from the draws those that no expansion gives."""
        mean, variance = self._mixed(*self._mode_moments(expression, method))
        if (missing := np.isnan(variance)).any():
            if method != "auto":
                raise InferenceError(
                    f"method={method!r} fails here: the quantity or its product with the density "
                    "has no smooth peak next to the posterior's. Leave method out."
                )
            mean[missing] = np.ravel(super()._mean(expression))[missing]
            variance[missing] = np.ravel(super()._sd(expression))[missing] ** 2
        return mean.reshape(expression.shape), variance.reshape(expression.shape)

    def _mode_moments(self, expression: Expr, method: moments.Method) -> tuple[Array, Array]:
        answers = self._about(expression)
        if choice("method", method, moments.METHODS) not in answers.moments:
            with np.errstate(all="ignore"):
                found = [moments.moments(mode, answers.g, method) for mode in self.modes]
                means, variances = np.swapaxes(found, 0, 1)
                if method == "auto" and self._needs_audit(expression):
                    values, mixed = self._columns(expression), self._mixed(means, variances)
                    variances[:, audit.refutes_moments(self._draws, values, *mixed)] = np.nan
            answers.moments[method] = means, variances
        return answers.moments[method]

    def _mixed(self, means: Array, variances: Array) -> tuple[Array, Array]:
        mean = self.mode_weights @ means
        return mean, self.mode_weights @ (variances + (means - mean) ** 2)

    def _needs_audit(self, expression: Expr) -> bool:
        """Whether a passed check would be taken to vouch for a quantity that it has not seen."""
        return (
            self._audits
            and expression.size <= MOST_CHECKED
            and not any(expression is self._resolve(name) for name in self.names)
        )

    def _columns(self, expression: Expr) -> Array:
        return self._values(expression).reshape(len(self._draws.flat), expression.size)

    def _covariance(self, expression: Expr, method: moments.Method = "auto") -> Array:
        mean = self._moments(expression, method)[0]
        means, variances = self._mode_moments(expression, method)
        if np.isnan(variances).any():
            return super()._covariance(expression)
        total = (means - mean).T * self.mode_weights @ (means - mean)
        for mode, weight, sd in zip(self.modes, self.mode_weights, variances**0.5, strict=True):
            with np.errstate(all="ignore"):
                correlation = moments.correlation(mode, self._about(expression).g, method)
            total += weight * np.outer(sd, sd) * correlation
        return np.asarray(total)

    def _marginal(self, expression: Expr) -> Marginal:
        return self._laplace_marginals(expression)[0] or super()._marginal(expression)

    def _quantiles(self, expression: Expr, levels: Array) -> Array:
        g, (mode, *others) = self._about(expression).g, self.modes
        is_one_bell = mode.kind == "regular" and not others
        if is_one_bell and not is_affordable(self.density, g.size) and g.is_affine:
            standard = standard_quantiles(mode, g, levels).reshape(len(levels), *expression.shape)
            return self._mean(expression) + self._sd(expression) * standard
        marginals = self._laplace_marginals(expression)
        found = np.empty((len(levels), len(marginals)))
        if not all(marginals):
            found[:] = super()._quantiles(expression, levels).reshape(found.shape)
        for index, marginal in enumerate(marginals):
            if marginal:
                found[:, index] = marginal.ppf(levels)
        return found.reshape(len(levels), *expression.shape)

    def _probability(self, expression: Expr) -> Array:
        """Read a comparison from the marginal of the difference, which reaches into the tails."""
        if expression.op.name in ("less", "less_equal"):
            left, right = expression.args
            if is_upper_tail := not left.varies:
                left, right = right, left
            gap, limit = (left - right, 0.0) if right.varies else (left, self._constant(right))
            marginals = self._laplace_marginals(gap)
            if all(marginals):
                table = np.array(marginals, dtype=object).reshape(gap.shape)
                below = np.vectorize(Marginal.cdf, otypes=[float])(table, limit)
                return np.asarray(1 - below if is_upper_tail else below)
        return super()._probability(expression)

    def _constant(self, expression: Expr) -> Array:
        return np.asarray(self.density.values(expression, self.modes[0].point[np.newaxis])[0])

    def _log_mean_exp(self, expression: Expr) -> Array:
        found = np.ravel(self._constant(expression)).astype(np.float64)
        possible = np.flatnonzero(found > -math.inf)
        g = Smooth(self.density, expression.reshape(-1)[possible])
        if g.has_kinks or any(mode.kind != "regular" for mode in self.modes):
            return super()._log_mean_exp(expression)
        with np.errstate(all="ignore"):
            for index, place in enumerate(possible):
                logs = [fully_exponential.log_mean_exp(mode, g, index) for mode in self.modes]
                found[place] = np.logaddexp.reduce(logs + np.log(self.mode_weights))
            if self._needs_audit(expression):
                found[audit.refutes_log_mean(self._draws, self._columns(expression), found)] = (
                    np.nan
                )
        if (missing := np.isnan(found)).any():
            found[missing] = np.ravel(super()._log_mean_exp(expression))[missing]
        return found.reshape(expression.shape)

    def _laplace_marginals(self, expression: Expr) -> list[Marginal | None]:
        """Return a marginal for each element, or None where the draws must stand in."""
        answers = self._about(expression)
        if answers.marginals is None:
            g = answers.g
            marginals: list[Marginal | None] = [None] * g.size
            with contextlib.suppress(UnsupportedError), np.errstate(all="ignore"):
                if is_affordable(self.density, g.size) and not g.has_kinks:
                    marginals = [laplace_marginal(self.modes, g, k) for k in range(g.size)]
                if any(marginals) and self._needs_audit(expression) and not g.is_affine:
                    for k, values in enumerate(self._columns(expression).T):
                        if (own := marginals[k]) and audit.refutes_marginal(
                            self._draws, values, own
                        ):
                            marginals[k] = None
            answers.marginals = marginals
        return answers.marginals

    def _about(self, expression: Expr) -> _Answers:
        if expression not in self._answers:
            if len(self._answers) >= _MOST_REMEMBERED:
                self._answers = {}
            self._answers[expression] = _Answers(Smooth(self.density, expression))
        return self._answers[expression]

    def _sample(self) -> Draws:
        from fastinfer.inference.integration import importance_posterior

        draws = self._reference_draws
        if draws is None or len(draws.flat) < self._draw_count:
            count = max(self._draw_count, _AUDIT_DRAWS if self._audits else 0)
            sampled = importance_posterior(self.model, draws=count, **self.sampling)
            if self.check.passed is None:
                sampled.check.warn("The importance sampling behind these draws")
            draws = sampled._draws
        draws = draws.resampled_to(self._draw_count)
        if self.density.space == "unconstrained":
            return draws
        return draws.moved(partial(self._natural_coordinates, self.model.compile()))

    def _natural_coordinates(self, source: Density, points: Array) -> Array:
        columns = []
        for name, values in source.constrain(points).items():
            places = {label: place for place, label in enumerate(self.model.labels(name))}
            free = [places[label] for label in self.density.names[self.density.slices[name]]]
            columns.append(values.reshape(len(points), -1)[:, free])
        return np.concatenate(columns, axis=1)


class _Answers:
    """What has been worked out about one quantity."""

    def __init__(self, g: Smooth) -> None:
        self.g = g
        self.moments: dict[str, tuple[Array, Array]] = {}
        self.marginals: list[Marginal | None] | None = None
