"""The parameters that REML integrates out along with the latents."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from fastinfer.arguments import Array
from fastinfer.distributions.operands import varies
from fastinfer.errors import ModelError, unknown_name
from fastinfer.expr import Expr
from fastinfer.expr.reverse import dependents
from fastinfer.inference.latent.split import Split
from fastinfer.inference.peak import diagonal_scale
from fastinfer.model import Model, Unknown
from fastinfer.model.nodes import leaves

_MEANS = {"loc", "rate", "log_rate", "p", "logit", "mean", "log_mean"}
# An eigenvalue of the scaled curvature below this is rounding.
_FLAT = 1e-13


def fixed_effects_of(model: Model, reml: bool | Collection[str]) -> tuple[str, ...]:
    """The parameters that REML integrates out: those named, or else those that shift a mean."""
    params = {name: u for name, u in model.unknowns.items() if not u.latent}
    unbounded = {
        name: u.variable
        for name, u in params.items()
        if not (u.support.has_lower or u.support.has_upper or u.support.event_ndim)
    }
    if isinstance(reml, bool | np.bool_):
        found = [name for name, v in unbounded.items() if reml and _shifts_means(model, v)]
        if reml and not found:
            raise ModelError("reml=True found no fixed effects; list their names as reml=[...].")
        return tuple(found)
    names = [reml] if isinstance(reml, str) else list(reml)
    for name in names:
        if name not in unbounded:
            raise unknown_name("unbounded parameter", name, unbounded)
    return tuple(name for name in unbounded if name in names)


def _shifts_means(model: Model, variable: Expr) -> bool:
    """Whether it enters only means, and there scales no latent."""
    means: list[Expr] = []
    others: list[Expr] = []
    for node in model.nodes.values():
        if isinstance(node, Unknown) and not node.latent:
            continue
        for member in node.distribution.family_tree() if hasattr(node, "distribution") else ():
            for role, value in member.parameters.items():
                if varies(value):
                    (means if role in _MEANS else others).append(value)
    order, moved = dependents(means, [variable])
    if variable in set(leaves(others)) or variable not in set(leaves(means)):
        return False
    _, random = dependents(means, [model[name] for name in model.latent_names])
    products = (node for node in order if node.op.name in {"multiply", "product", "contract"})
    return not any(
        (a in moved and a not in random and b in random and _is_plain_latent(b))
        for node in products
        for a, b in (node.args, node.args[::-1])
    )


def _is_plain_latent(node: Expr) -> bool:
    while node.op.linear:
        node = node.args[0]
    return not node.args


@np.errstate(all="ignore")
def require_identified(split: Split, theta: Array, u: Array) -> None:
    """Refuse fixed effects along which the density is flat, so that their integral is infinite."""
    if not split.fixed_effects:
        return
    joint = split.joint
    places = np.concatenate([joint.places[split.sources[name]] for name in split.fixed_effects])
    positions = joint.pattern.positions(*(grid.ravel() for grid in np.meshgrid(places, places)))
    curvature = joint.inner(theta, u)[2][positions].reshape(len(places), -1)
    if not np.isfinite(curvature).all():
        return
    scale = diagonal_scale(curvature)
    values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
    involved = np.linalg.norm(vectors[:, np.abs(values) < _FLAT], axis=1) > 1e-5
    labels = [label for name in split.fixed_effects for label in split.density.model.labels(name)]
    if names := [label for label, flat in zip(labels, involved, strict=True) if flat]:
        raise ModelError(
            f"REML cannot integrate out {', '.join(names)}: the likelihood is flat along a "
            "direction in which they change. Remove whatever is redundant."
        ) from None
