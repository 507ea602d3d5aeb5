"""Coordinates in which the nearly collinear columns of a linear predictor are orthogonal.

A Hessian squares the condition of its design, so beside an intercept it loses a timestamp, or the
powers of a year, in rounding. This does for any model what centring the covariate by hand would.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.distributions.operands import Operand, varies
from fastinfer.expr import Expr
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.peak import Peak
from fastinfer.model import Density
from fastinfer.model.concavity import linear_predictors
from fastinfer.model.density import with_hessian
from fastinfer.model.layout import Layout

_MOST_INFLATION = 1e8  # Of a variance. Up to here the errors keep six digits.
# The share of a column that the earlier ones leave unexplained: little, and no more than rounding.
_NEARLY_COLLINEAR, _COLLINEAR = 1e-2, 1e-13
_MOST_ENTRIES, _MOST_WORK = 2e8, 2e10


def is_well_conditioned(peak: Peak) -> bool:
    """Whether it is a regular maximum whose covariance is safe from rounding."""
    if peak.status not in ("converged", "corner"):
        return False
    inflation = peak.covariance.diagonal() * peak.curvature.diagonal()
    return bool(inflation.max() < _MOST_INFLATION)


def centred(surface: Surface) -> Surface | None:
    """The same surface with its predictors' columns made orthogonal, if any need it."""
    density = surface.density
    if not (density.traced and surface.dim == density.dim):
        return None
    layout = density.layout
    supports = [transform.support for transform in layout.transforms.values()]
    if any(varies(support.lower) or varies(support.upper) for support in supports):
        return None
    predictors, size = linear_predictors(surface.model), len(surface.names)
    entries = size * sum(math.prod(predictor.shape) for predictor in predictors)
    if not 0 < entries <= min(_MOST_ENTRIES, _MOST_WORK / size):
        return None
    forms = {
        node: (*_offset_and_design(layout, linear, size), rest)
        for node, (linear, rest) in predictors.items()
    }
    factors: list[Any] = [np.linalg.qr(design, mode="r") for _, design, _ in forms.values()]
    if density.priors:
        factors.append(np.diag(_prior_precisions(surface) ** 0.5))
    shear = _orthogonalizing_shear(np.vstack(factors), _unbounded_elements(surface))
    if np.count_nonzero(shear) == size:
        return None

    def sheared() -> Density:
        twin = Density(surface.model, space="unconstrained", jacobian=False, priors=density.priors)
        twin.layout = _ShearedLayout(twin.layout, shear, forms)
        return twin

    result = Surface(surface.model.remembered(("centred", density.priors), sheared))
    result.transformed = surface.transformed
    return result


class _ShearedLayout(Layout):
    """A layout whose unknowns, end to end, are `shear` times those of the `plain` one."""

    def __init__(
        self, plain: Layout, shear: Array, forms: dict[Expr, tuple[Array, Array, Operand]]
    ) -> None:
        vars(self).update(vars(plain))
        self._shear = shear
        working: Any = np.concatenate([value.reshape(-1) for value in plain.values.values()])
        self.values = {}
        for variable, span in _spans(plain).items():
            self.values[variable] = plain.values[variable]
            # Only the columns in use, since an infinite estimate times zero would spread NaN.
            added = shear[span] - np.eye(len(shear))[span]
            if (used := np.flatnonzero(added.any(axis=0))).size:
                self.values[variable] += (added[:, used] @ working[used]).reshape(variable.shape)
        for predictor, (offset, design, rest) in forms.items():
            used = np.flatnonzero(design.any(axis=0))
            product = (design @ shear[:, used]) @ working[used]
            others = expr.substitute([expr.as_expr(rest)], self.values)[0]
            self.values[predictor] = (offset + product).reshape(predictor.shape) + others

    def unconstrain(self, values: Mapping[str, Any]) -> Array:
        whole = self.whole_values(values)
        flat = np.linalg.solve(self._shear, np.concatenate([v.ravel() for v in whole.values()]))
        spans = _spans(self).items()
        return super().unconstrain({str(v.name): flat[span].reshape(v.shape) for v, span in spans})

    def initial_point(self) -> Array:
        return self.unconstrain({str(v.name): x for v, x in self.starting_values().items()})


def _spans(layout: Layout) -> dict[Expr, slice]:
    """The place of each unknown when their elements are laid end to end."""
    spans, end = {}, 0
    for unknown in layout.unknowns.values():
        spans[unknown.variable] = slice(end, end := end + math.prod(unknown.shape))
    return spans


def _unbounded_elements(surface: Surface) -> NDArray[np.bool_]:
    plain = (~surface.transformed[span] for span in surface.slices.values())
    sizes = (math.prod(unknown.shape) for unknown in surface.model.unknowns.values())
    return np.concatenate(
        [
            m if m.size == size else np.zeros(size, bool)
            for m, size in zip(plain, sizes, strict=True)
        ]
    )


def _prior_precisions(surface: Surface) -> Array:
    """Each unbounded element's curvature in the prior, which parts columns as a row would."""
    density = surface.density
    hessian = density.compile([density.log_prior]).derive(with_hessian)(surface.initial_point())[2]
    unbounded = _unbounded_elements(surface)
    precisions = np.zeros(unbounded.size)
    for places, span in zip(_spans(density.layout).values(), surface.slices.values(), strict=True):
        if unbounded[places].any():
            precisions[places] = np.nan_to_num(np.abs(hessian.diagonal()[span]))
    return precisions * unbounded


def _offset_and_design(layout: Layout, predictor: Expr, size: int) -> tuple[Array, Array]:
    elements = expr.variable("(elements)", (size,))
    pieces = {v: elements[span].reshape(v.shape) for v, span in _spans(layout).items()}
    flat = expr.substitute([predictor], pieces)[0].reshape(-1)
    offset, design = expr.Function([elements], [flat, expr.jacobian(flat, elements)])(
        np.zeros(size)
    )
    # A row that is missing is one that a `where` leaves out.
    return offset, np.nan_to_num(design, copy=False, posinf=0.0, neginf=0.0)


def _orthogonalizing_shear(columns: Array, unbounded: NDArray[np.bool_]) -> Array:
    """Gram-Schmidt on the columns that need it, as a matrix with a unit diagonal.

    Only an unbounded unknown can absorb part of another. A column that is truly redundant stays as
    it is, so that the fit still names it.
    """
    rows, size = columns.shape
    shear, lengths, count = np.eye(size), np.linalg.norm(columns, axis=0), 0
    basis, recipes = np.empty((size, rows)), np.empty((size, size))
    for index in np.argsort(~unbounded, kind="stable"):
        rest, recipe = columns[:, index], shear[:, index]
        for _ in range(2):  # The second pass removes what rounding left of the first.
            shares = basis[:count] @ rest
            rest, recipe = rest - shares @ basis[:count], recipe - shares @ recipes[:count]
        length = np.linalg.norm(rest)
        if not length > _COLLINEAR * (np.abs(recipe) @ lengths):
            continue
        if length < _NEARLY_COLLINEAR * lengths[index]:
            shear[:, index] = recipe
        if unbounded[index]:
            basis[count], recipes[count], count = rest / length, recipe / length, count + 1
    return shear
