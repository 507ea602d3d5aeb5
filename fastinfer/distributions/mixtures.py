"""Distributions that sum a discrete choice out: mixtures, extra zeros and hidden Markov chains."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastinfer import expr
from fastinfer.distributions import variates
from fastinfer.distributions.base import Distribution, require_distribution
from fastinfer.distributions.categorical import normalized_rows
from fastinfer.distributions.discrete import Trials
from fastinfer.distributions.operands import (
    Operand,
    Shape,
    broadcast,
    choose,
    common_shape,
    shape_of,
)
from fastinfer.distributions.support import (
    MATRIX,
    PROBABILITIES,
    PROBABILITY,
    REAL,
    Support,
)
from fastinfer.errors import InputError, ShapeError
from fastinfer.expr import Expr
from fastinfer.expr import math as special

# Stands for log 0 inside a recursion, where -inf would make the derivatives NaN.
_LOG_ZERO = -1e280


class _Choice(Distribution):
    """A family whose values each come from one of several components."""

    components: tuple[Distribution, ...]

    def _store_components(self, given: Distribution | Sequence[Distribution], count: int) -> None:
        if isinstance(given, list | tuple):
            parts = tuple(require_distribution(part, f"{self.family}") for part in given)
        else:
            whole = require_distribution(given, self.family)
            found = whole.batch_shape[-1] if whole.batch_shape else 1
            parts = tuple(_component(whole, k) for k in range(found))
        if len(parts) != count:
            raise ShapeError(
                f"{self.family}: there are {count} probabilities but {len(parts)} components. Give "
                "a list of distributions, or one whose parameters' last axis runs over them."
            )
        if len({(p.support.discrete, p.support.structure, p.event_shape) for p in parts}) > 1:
            raise InputError(
                f"{self.family}: the components must be all discrete or all continuous, with "
                "values of one shape. For a point mass at zero use ZeroInflated."
            )
        self.components = parts

    def _hull(self) -> Support:
        first, *others = supports = [part.support for part in self.components]
        if all(other is first for other in others):
            return first
        lower = functools.reduce(np.minimum, [support.lower for support in supports])
        upper = functools.reduce(np.maximum, [support.upper for support in supports])
        return Support(
            lower if all(support.has_lower for support in supports) else -np.inf,
            upper if all(support.has_upper for support in supports) else np.inf,
            closed=any(support.closed for support in supports),
            discrete=first.discrete,
            structure=first.structure,
        )

    def _share_support(self) -> bool:
        first = self.components[0]
        plain = all(type(part).contains is Distribution.contains for part in self.components)
        return plain and all(part.support is first.support for part in self.components)

    def _log_densities(self, x: Operand) -> list[Operand]:
        if self._share_support() and isinstance(x, Expr):
            return [part.log_density(x) for part in self.components]
        return [part.logpdf(x) for part in self.components]

    def _draw_chosen(self, chosen: Any, shape: Shape, rng: np.random.Generator) -> Operand:
        chosen = np.reshape(chosen, np.shape(chosen) + (1,) * (len(shape) - np.ndim(chosen)))
        values = self.components[0].draw(shape, rng)
        for k, part in enumerate(self.components[1:], 1):
            values = np.where(chosen == k, part.draw(shape, rng), values)
        return values


def _component(whole: Distribution, k: int) -> Distribution:
    def pick(value: Operand, own_axes: int) -> Operand:
        shape = shape_of(value)
        if len(shape) <= own_axes:
            return value
        return value[(..., min(k, shape[-1 - own_axes] - 1), *[slice(None)] * own_axes)]

    return whole.mapped(pick)


class Mixture(_Choice):
    """A draw from one of several distributions, chosen with probabilities `weights`.

    Parameters
    ----------
    weights : array, expression or list
        Probabilities along the last axis.
    components : list of distributions, or one distribution
        In the second form the last axis of its parameters runs over the components.

    Examples
    --------
    >>> from fastinfer import dist
    >>> round(float(Mixture([0.25, 0.75], dist.Normal([-50, 50], 1)).cdf(0)), 4)
    0.25
    """

    domains = {"weights": PROBABILITIES}
    weights: Operand

    def __init__(self, weights: Operand, components: Distribution | Sequence[Distribution]) -> None:
        self.components = ()
        self._store(weights=weights)
        self._store_components(components, shape_of(self.weights)[-1])
        self._store()

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self._hull()

    @property
    def event_shape(self) -> Shape:
        return self.components[0].event_shape if self.components else ()

    @property
    def has_cdf(self) -> bool:
        return all(part.has_cdf for part in self.components)

    def contains(self, x: Operand, *, edges: bool = False) -> Operand:
        if self._share_support() or (not self.support.has_lower and self._has_real_component()):
            return super().contains(x, edges=edges)
        tests = [part.contains(x, edges=edges) for part in self.components]
        return functools.reduce(lambda left, right: left | right, tests)

    def _has_real_component(self) -> bool:
        return any(part.support is REAL for part in self.components)

    def _mixed(self, logs: list[Operand]) -> Operand:
        log_weights = np.log(normalized_rows(self.weights))
        return functools.reduce(np.logaddexp, [log_weights[..., k] + v for k, v in enumerate(logs)])

    def log_density(self, x: Operand) -> Operand:
        return self._mixed(self._log_densities(x))

    def log_lower_tail(self, x: Operand) -> Operand:
        return np.minimum(self._mixed([part.logcdf(x) for part in self.components]), 0.0)

    def log_upper_tail(self, x: Operand) -> Operand:
        return np.minimum(self._mixed([part.logsf(x) for part in self.components]), 0.0)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        batch = shape[: len(shape) - self.support.event_ndim]
        weights = self.weights
        return self._draw_chosen(variates.categorical(rng, batch, weights), shape, rng)

    def typical(self) -> Operand | None:
        return self.components[0].typical()


class ZeroInflated(Trials):
    """0 with probability `p`, or expit(`logit`), and otherwise a draw from `distribution`.

    Around a distribution that gives 0 no probability this is a hurdle model.

    Examples
    --------
    >>> from fastinfer import dist
    >>> round(float(ZeroInflated(dist.Poisson(50), 0.2).pdf(0)), 4)
    0.2
    """

    domains = {"p": PROBABILITY, "logit": REAL}

    def __init__(
        self, distribution: Distribution, p: Operand = None, *, logit: Operand = None
    ) -> None:
        self.distribution = require_distribution(distribution, "ZeroInflated", scalar=True)
        self._store_one_of(p=p, logit=logit)

    @property
    def support(self) -> Support:  # type: ignore[override]
        inner = self.distribution.support
        lower = np.minimum(inner.lower, 0.0) if inner.has_lower else -np.inf
        upper = np.maximum(inner.upper, 0.0) if inner.has_upper else np.inf
        return Support(lower, upper, closed=True, discrete=inner.discrete)

    @property
    def has_cdf(self) -> bool:
        return self.distribution.has_cdf

    def contains(self, x: Operand, *, edges: bool = False) -> Operand:
        return (x == 0) | self.distribution.contains(x, edges=edges)

    def describe_support(self) -> str:
        return f"0 and {self.distribution.describe_support()}"

    def below_mass(self, x: Operand) -> Operand:
        return (x < self.support.lower) | (x == -np.inf)

    def log_density(self, x: Operand) -> Operand:
        inner, (log_p, log_q) = self.distribution, self._log_chances()
        at_zero = log_p
        if inner.support.discrete:
            at_zero = np.logaddexp(log_p, log_q + inner.logpdf(0.0))
        return choose(x == 0, at_zero, log_q + inner.log_density(x))

    def log_lower_tail(self, x: Operand) -> Operand:
        return self._with_zero(x >= 0, self.distribution.logcdf(x))

    def log_upper_tail(self, x: Operand) -> Operand:
        return self._with_zero(x < 0, self.distribution.logsf(x))

    def _with_zero(self, holds_zero: Operand, log_tail: Operand) -> Operand:
        log_p, log_q = self._log_chances()
        both = np.minimum(np.logaddexp(log_p, log_q + log_tail), 0.0)
        return choose(holds_zero, both, log_q + log_tail)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        zero = variates.uniform(rng, shape) < self._p
        return np.where(zero, 0, self.distribution.draw(shape, rng))


class HiddenMarkov(_Choice):
    """A series, along the last axis, emitted by a Markov chain whose states are summed out.

    Parameters
    ----------
    initial : vector
        The probabilities of the K states at the first step.
    transition : matrix
        `transition[j, k]` is the probability of moving from state j to state k.
    emission : list of K scalar distributions, or one distribution
        As the components of a `Mixture`. Their parameters may vary along the series.

    Examples
    --------
    >>> from fastinfer import dist
    >>> chain = HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], dist.Bernoulli([0, 1]))
    >>> round(float(chain.pdf([0, 0, 1])), 4)
    0.045
    >>> chain.sample(100, rng=0).shape
    (100,)
    """

    domains = {"initial": PROBABILITIES, "transition": MATRIX}
    initial: Operand
    transition: Operand

    def __init__(
        self, initial: Operand, transition: Operand, emission: Distribution | Sequence[Distribution]
    ) -> None:
        self._store(initial=initial, transition=transition)
        states = shape_of(self.initial)[-1]
        if (shape_of(self.initial), shape_of(self.transition)) != ((states,), (states, states)):
            raise ShapeError(
                f"HiddenMarkov: initial has shape {shape_of(self.initial)} and transition has "
                f"shape {shape_of(self.transition)}; they must be (K,) and (K, K)."
            )
        self._store_components(emission, states)
        require_distribution(self.components[0], "HiddenMarkov", scalar=True)

    @property
    def support(self) -> Support:  # type: ignore[override]
        each = self._hull()
        return Support(each.lower, each.upper, each.closed, each.discrete, "vector")

    def joint_conditions(self) -> list[tuple[str, Operand]]:
        rows_are_valid = np.all(PROBABILITIES.contains(self.transition))
        return [(f"each row of transition takes {PROBABILITIES}", rows_are_valid)]

    def log_density(self, x: Operand) -> Operand:
        parts = self._log_densities(x)
        shape = common_shape("HiddenMarkov", [shape_of(x), *map(shape_of, parts)])
        stacked = np.stack([broadcast(part, shape) for part in parts], axis=-1)
        emissions = np.moveaxis(stacked, -2, 0) if len(shape) > 1 else stacked
        if not (self._share_support() and isinstance(x, Expr)):
            emissions = np.maximum(emissions, _LOG_ZERO)
        rescaled = (
            len(emissions) > 1 and isinstance(emissions, Expr) and _is_positive(self.transition)
        )
        total = self._rescaled_forward(emissions) if rescaled else self._forward(emissions)
        return np.where(total > 1e-3 * _LOG_ZERO, total, -np.inf)

    def _rescaled_forward(self, emissions: Operand) -> Operand:
        """`_forward` with no logarithm in the loop; safe where any state can follow any."""
        transition = normalized_rows(self.transition)
        first = _log_probabilities(self.initial) + emissions[:1]
        emissions = np.concatenate([first, emissions[1:]])
        tops = special.stop_gradient(np.max(emissions, axis=-1, keepdims=True))

        def step(predicted: Operand, emitted: Operand) -> tuple[Operand, Operand]:
            joint = predicted * emitted
            total = np.sum(joint, axis=-1, keepdims=True)
            return (joint / total) @ transition, total

        _, totals = expr.scan(step, np.ones(emissions.shape[1:]), np.exp(emissions - tops))
        return np.sum(np.log(totals) + tops, axis=(0, -1))

    def _forward(self, emissions: Operand) -> Operand:
        """The forward algorithm on log emission densities laid out (step, ..., state)."""
        log_transition = _log_probabilities(self.transition)

        def step(state: Operand, emitted: Operand) -> tuple[Operand, Operand]:
            state = special.logsumexp(state[..., None] + log_transition, axis=-2) + emitted
            return state, ()

        state = _log_probabilities(self.initial) + emissions[0]
        if isinstance(state, Expr) or isinstance(log_transition, Expr):
            if shape_of(emissions)[0] > 1:
                state, _ = expr.scan(step, state, emissions[1:])
        else:
            for emitted in emissions[1:]:
                state, _ = step(state, emitted)
        return special.logsumexp(state, axis=-1)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Operand:
        if not shape:
            raise ShapeError("HiddenMarkov.sample needs a size, whose last axis is the length.")
        count = shape_of(self.initial)[-1]
        weights = np.broadcast_to(self.initial, (*shape, count))[..., 0, :]
        transition = np.broadcast_to(self.transition, (*shape, count, count))[..., 0, :, :]
        thresholds = np.cumsum(normalized_rows(transition), axis=-1)[..., :-1]
        series = np.indices(shape[:-1], sparse=True)
        uniform, states = variates.uniform(rng, shape), np.empty(shape, dtype=np.intp)
        states[..., 0] = variates.categorical(rng, shape[:-1], weights)
        for t in range(1, shape[-1]):
            rows = thresholds[(*series, states[..., t - 1])]
            states[..., t] = (uniform[..., t, None] > rows).sum(axis=-1)
        return self._draw_chosen(states, shape, rng)


def _is_positive(p: Operand) -> bool:
    """Whether probabilities are free of zeros that were written in."""
    nodes = expr.walk([expr.as_expr(p)])
    unsure = {"where", "maximum", "segment_sum", "less", "less_equal", "equal", "not_equal"}
    return all(
        node.op.name not in unsure
        and (node.value is None or bool(np.all(node.value != 0)))
        and (node.op.name != "place" or sum(arg.size for arg in node.args) >= node.size)
        and node.op.name != "data"
        for node in nodes
    )


def _log_probabilities(p: Operand) -> Operand:
    return np.where(p > 0, np.log(normalized_rows(p)), _LOG_ZERO)
