"""Recognising likelihoods that have one maximum, so that a search needs only one start."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastinfer import distributions as dist
from fastinfer import expr
from fastinfer.distributions.discrete import linked
from fastinfer.distributions.operands import Operand, varies
from fastinfer.expr import Expr
from fastinfer.model.nodes import Observation

if TYPE_CHECKING:
    from fastinfer.model.model import Model

_LINEAR = {
    *("add", "subtract", "negative", "sum", "cumsum", "segment_sum"),
    *("gather", "slice", "reshape", "transpose", "broadcast", "concatenate"),
}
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
_SPREAD = {
    **dict.fromkeys([dist.Normal, dist.LogNormal, dist.Logistic, dist.Gumbel], "scale"),
    **dict.fromkeys([dist.Laplace, dist.HalfNormal], "scale"),
    dist.Weibull: "shape",
}


def is_unimodal(model: Model) -> bool:
    """Whether the log likelihood is concave, in the unknowns or in a one-to-one map of them."""
    if model.factors or model.latent_names:
        return False
    supports = [unknown.support for unknown in model.unknowns.values()]
    if any(varies(support.lower) or varies(support.upper) for support in supports):
        return False
    terms = [node for node in model.observations.values() if any(map(varies, node.inputs()))]
    if len(terms) == 1 and _is_regression(terms[0]):
        return True
    return all(_is_concave(node) for node in terms)


def _is_concave(node: Observation, *, but: str | None = None) -> bool:
    distribution = node.distribution
    if node.censored and type(distribution) not in {*_SPREAD, dist.Exponential}:
        return False
    links = _CONCAVE.get(type(distribution), {})
    return type(distribution) in {*_CONCAVE, *_SPREAD} and all(
        any(
            _is_affine(value if link is None else linked(value, link))
            for link in links.get(name, ())
        )
        for name, value in distribution.parameters.items()
        if varies(value) and name != but
    )


def _is_regression(node: Observation) -> bool:
    """Whether it is concave apart from a spread that is a scalar unknown of its own."""
    parameters = node.distribution.parameters
    name = _SPREAD.get(type(node.distribution))
    spread = _lone_unknown(parameters.get(name or ""))
    if spread is None:
        return False
    others = [value for key, value in parameters.items() if key != name and varies(value)]
    if any(leaf is spread for leaf in expr.walk(others)):
        return False
    return all(_lone_unknown(value) is not None for value in others) or _is_concave(node, but=name)


def _lone_unknown(value: Operand) -> Expr | None:
    """The scalar unknown of which `value` is a monotone function."""
    while isinstance(value, Expr) and value.op.name in {"exp", "sqrt"}:
        value = value.args[0]
    lone = isinstance(value, Expr) and value.op.name == "variable" and not value.shape
    return value if lone else None


def _is_affine(value: Operand) -> bool:
    return value is not None and all(map(_keeps_affine, expr.walk([value])))


def _keeps_affine(node: Expr) -> bool:
    if not node.varies or not node.args or node.op.name in _LINEAR:
        return True
    moving = [arg.varies for arg in node.args]
    if node.op.name in {"multiply", "matmul"}:
        return sum(moving) == 1
    return (node.op.name == "divide" and not moving[1]) or (
        node.op.name == "where" and not moving[0]
    )
