"""Recognising likelihoods that have one maximum, so that a search needs only one start."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING

import numpy as np

from fastinfer import distributions as dist
from fastinfer import expr
from fastinfer.distributions.discrete import linked
from fastinfer.distributions.operands import Operand, broadcast, varies
from fastinfer.distributions.restricted import Constrained
from fastinfer.expr import Expr
from fastinfer.model.nodes import Observation

if TYPE_CHECKING:
    from fastinfer.model.model import Model

_SUMS = {"add", "subtract", "negative", "positive", "place"}
_MONOTONE = {"exp", "sqrt", "log", "softplus", "negative", "add", "subtract", "multiply"}
_LOGIT = {"logit": (None,), "p": (None, "expit", "ndtr")}

# For each family: the parameters in which its log density is concave, each with the links that
# keep it so (None for no link).
_CONCAVE: dict[type, dict[str, tuple[str | None, ...]]] = {
    **{family: {"loc": (None,)} for family in (dist.Normal, dist.LogNormal, dist.Logistic)},
    **{family: {"loc": (None,)} for family in (dist.Gumbel, dist.Laplace, dist.MultivariateNormal)},
    **dict.fromkeys((dist.Bernoulli, dist.Binomial, dist.Geometric), _LOGIT),
    **{family: {"logit": (None,), "p": (None,)} for family in (dist.Categorical, dist.Multinomial)},
    dist.Poisson: {"log_rate": (None,), "rate": (None, "exp")},
    dist.NegativeBinomial: {"log_mean": (None,), "mean": ("exp",)},
    dist.Exponential: {"rate": (None, "exp")},
    dist.Gamma: {"shape": (None,), "rate": (None,)},
    dist.ChiSquared: {"df": (None,)},
    dist.InverseGamma: {"shape": (None,), "scale": (None,)},
    dist.Beta: {"a": (None,), "b": (None,)},
    dist.Dirichlet: {"alpha": (None,)},
    dist.Weibull: {"scale": ("exp",)},
}
# Location-scale families with a log-concave density are concave in (loc / scale, 1 / scale).
_SPREAD: dict[type, str] = {
    **dict.fromkeys([dist.Normal, dist.LogNormal, dist.Logistic, dist.Gumbel], "scale"),
    **dict.fromkeys([dist.Laplace, dist.HalfNormal], "scale"),
    dist.Weibull: "shape",
}


_LOG_CONCAVE = {
    *(dist.Normal, dist.Logistic, dist.Gumbel, dist.Laplace, dist.Uniform, dist.HalfNormal),
    *(dist.Exponential, dist.MultivariateNormal, dist.Truncated, Constrained),
}


def is_unimodal(model: Model, *, priors: bool) -> bool:
    """Whether the log density is concave, in the unknowns or in a one-to-one map of them."""
    if model.factors:
        return False
    supports = [unknown.support for unknown in model.unknowns.values()]
    if any(varies(support.lower) or varies(support.upper) for support in supports):
        return False
    terms = [node for node in model.observations.values() if any(map(varies, node.inputs()))]
    counted = {
        u.variable: u.prior for u in model.unknowns.values() if (priors or u.latent) and u.prior
    }
    # A prior on a regression's coefficients can pull against the data and make a second mode.
    spread = _regression_spread(terms[0]) if len(terms) == 1 else None
    if spread is not None and all(v is spread and _suits_spread(p) for v, p in counted.items()):
        return True
    return all(map(_is_concave, terms)) and all(map(_is_log_concave, counted.values()))


def is_generalized_linear(model: Model) -> bool:
    """Whether one family's predictor is affine in the fixed effects and in normal latents."""
    latents = [u.distribution for u in model.unknowns.values() if u.latent]
    normal = all(type(latent) in {dist.Normal, dist.MultivariateNormal} for latent in latents)
    return normal and not model.factors and all(map(_has_affine_mean, model.observations.values()))


def _has_affine_mean(node: Observation) -> bool:
    for name, value in node.distribution.parameters.items():
        if type(node.distribution) is dist.Gamma and name == "rate":
            value = value.args[1] if linked(value, "divide") is not None else value
        if varies(value) and not is_affine(_without_link(value)):
            return False
    return type(node.distribution) in _CONCAVE


def _without_link(value: Operand) -> Operand:
    while isinstance(value, Expr):
        inverted = value.op.name == "divide" and not value.args[0].varies
        if not (inverted or value.op.name in {"exp", "expit", "ndtr", "expm1", "negative"}):
            break
        value = value.args[-1]
    return value


def _is_log_concave(prior: dist.Distribution) -> bool:
    def is_concave(member: dist.Distribution) -> bool:
        powers = {dist.Gamma: ["shape"], dist.Beta: ["a", "b"], dist.Dirichlet: ["alpha"]}
        if names := powers.get(type(member)):
            return all(np.all(member.parameters[name] >= 1) for name in names)
        return type(member) in _LOG_CONCAVE

    return not prior.expressions() and all(map(is_concave, prior.family_tree()))


def _suits_spread(prior: dist.Distribution) -> bool:
    """Whether it is concave in the log of its value, as a normal likelihood is in log sigma."""
    return not prior.expressions() and type(prior) in {
        *(dist.HalfNormal, dist.HalfCauchy, dist.Exponential, dist.Uniform),
        *(dist.Gamma, dist.InverseGamma, dist.LogNormal),
    }


def _is_concave(node: Observation, *, but: str | None = None) -> bool:
    distribution = node.distribution
    if node.censored and type(distribution) not in {*_SPREAD, dist.Exponential}:
        return False
    links = _CONCAVE.get(type(distribution), {})
    return type(distribution) in {*_CONCAVE, *_SPREAD} and all(
        any(
            is_affine(value if link is None else linked(value, link))
            for link in links.get(name, ())
        )
        for name, value in distribution.parameters.items()
        if varies(value) and name != but
    )


def _regression_spread(node: Observation) -> Expr | None:
    """The scalar unknown that alone sets the spread, if the term is concave in the others."""
    parameters = node.distribution.parameters
    name = _SPREAD.get(type(node.distribution))
    spread = _lone_unknown(parameters.get(name or ""))
    if spread is None:
        return None
    others = [value for key, value in parameters.items() if key != name and varies(value)]
    if spread in set(expr.walk(others)):
        return None
    lone = all(_lone_unknown(value) is not None for value in others)
    return spread if lone or _is_concave(node, but=name) else None


def _lone_unknown(value: Operand) -> Expr | None:
    """The scalar unknown of which `value` is a monotone function."""
    while isinstance(value, Expr) and value.op.name in _MONOTONE:
        moving = [arg for arg in value.args if arg.varies]
        if len(moving) != 1 or value.shape:
            return None
        value = moving[0]
    lone = isinstance(value, Expr) and value.op.name == "variable" and not value.shape
    return value if lone else None


def is_affine(value: Operand) -> bool:
    """Whether an expression is a constant plus a linear function of the unknowns."""
    return value is not None and all(map(_keeps_affine, expr.walk([value])))


def linear_predictors(model: Model) -> dict[Expr, tuple[Expr, Operand]]:
    """The likelihood's sums over several rows, innermost first, each as (affine part, the rest)."""
    terms = [*model.observations.values(), *model.factors.values()]
    roots = [root for term in terms for root in term.inputs()]
    parts: dict[Expr, tuple[Operand, Operand]] = {}
    affine: set[Expr] = set()
    whole = set(roots)
    for node in expr.walk(roots):
        if _keeps_affine(node) and affine.issuperset(node.args):
            affine.add(node)
            parts[node] = node, 0.0
        elif node.op.name in {"add", "subtract"} and math.prod(node.shape) > 1:
            combine = operator.add if node.op.name == "add" else operator.sub
            linear, rest = map(combine, *(parts[arg] for arg in node.args))
            parts[node] = linear, rest
        else:
            parts[node] = 0.0, node
            whole.update(node.args)
    return {
        node: (broadcast(linear, node.shape), rest)
        for node, (linear, rest) in parts.items()
        if node in whole and node.args and varies(linear) and math.prod(node.shape) > 1
    }


def _keeps_affine(node: Expr) -> bool:
    if not node.varies or not node.args or node.op.name in _SUMS:
        return True
    moving = [arg.varies for arg in node.args]
    if node.op.name in {"multiply", "product", "contract"}:
        return sum(moving) == 1
    if node.op.name == "where":
        return not moving[0]
    return (node.op.linear or node.op.name == "divide") and not any(moving[1:])
