"""The maximum and its check for so many unknowns that the Hessian must wait."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.estimates import Kind, limits_along
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.likelihood.verdict import irregular_estimates
from fastinfer.inference.peak import Ascent, lbfgs, rises_for_ever


def climb_by_gradients(
    surface: Surface, start: Array, max_iterations: int
) -> tuple[Array, Array, Check]:
    """Return the end of L-BFGS, the direction in which it still rises if any, and the check."""

    def climb(point: Array, variances: Array | None, tolerance: float = 1e-6) -> Ascent:
        return lbfgs(
            surface.value_and_grad,
            point,
            variances=variances,
            tolerance=tolerance,
            max_iterations=max_iterations,
        )

    near = climb(start, None, 0.03)
    top = climb(near.point, near.variances)
    steps, drift = near.iterations + top.iterations, np.zeros(surface.dim)
    if not top.converged:
        reason = "L-BFGS did not converge; raise max_iterations, or add priors"
        return top.point, drift, Check.of([reason], lbfgs_steps=steps)
    # Go on past the top and climb again: what has a finite estimate comes back.
    push = top.point - near.point
    further = climb(top.point + push, near.variances)
    stayed = further.point - top.point
    sizes = np.abs(stayed) / np.sqrt(near.variances)
    gone = (stayed * push > push**2 / 2) & (sizes > min(0.03, 0.01 * sizes.max()))
    drift[gone] = stayed[gone]
    if not (gone.any() and rises_for_ever(surface, further.point, further.value, drift)):
        return top.point, np.zeros(surface.dim), Check.skipped(lbfgs_steps=steps)
    values, kinds = drifting_estimates(surface, surface.natural, further.point, drift)
    reasons, named = irregular_estimates(surface.names, values, kinds)
    return further.point, drift, Check.of(reasons, lbfgs_steps=steps, **named)


def drifting_estimates(
    surface: Surface, expression: Expr, point: Array, drift: Array
) -> tuple[Array, NDArray[np.intp]]:
    """Return a quantity's elements in the limit of a drift, and the `Kind` of each."""
    values = surface.values(expression, point).ravel()
    behind = surface.values(expression, point - drift).ravel()
    limits, kinds = limits_along(surface, expression, point, drift)
    # Where infinite estimates cancel, their drifts do so only roughly.
    moves = np.abs(values - behind) > np.where(kinds == Kind.INFINITE, 1e-3, 0.0) * np.abs(values)
    return np.where(moves, limits, values), np.where(moves, kinds, Kind.REGULAR)
