"""The local quadratic model of an objective, made concave where the objective is not."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels import steps as compiled_steps
from fastinfer.arguments import Array
from fastinfer.inference.peak.objective import Bounds, Objective
from fastinfer.reference import steps as lapack_steps

LARGE_DIM = 200  # Past this, LAPACK's blocked factorisation repays its import.
_MOST_FOR_JACOBI = 12
_RIDGE = 1e-12


class Quadratic:
    """The value and two derivatives at a point, with the Newton step that they imply.

    Coordinates that press against a bound are `held`: `slope` and `model`, the gradient and
    Hessian from which steps come, leave them out.
    """

    __slots__ = (
        "concave",
        "decrement",
        "definite",
        "factor",
        "finite",
        "gradient",
        "held",
        "hessian",
        "kernels",
        "least_pivot",
        "log_det",
        "model",
        "point",
        "resolution",
        "slope",
        "step",
        "uphill_curve",
        "value",
    )

    def __init__(self, objective: Objective, point: Array, bounds: Bounds | None = None) -> None:
        value, gradient, hessian = objective.value_grad_hessian(point)
        self.point, self.value = point, float(value)
        self.gradient = self.slope = gradient
        self.hessian = self.model = hessian
        self.held: NDArray[np.bool_] | None = None
        self.uphill_curve: Array | None = None
        if bounds is not None:
            self._hold(*bounds)
        dim = point.size
        self.kernels = compiled_steps if dim <= LARGE_DIM else lapack_steps
        self.factor, self.step = np.empty((dim, dim)), np.empty(dim)
        self.decrement: float
        self.resolution: float
        self.decrement, self.log_det, self.least_pivot, self.resolution = self.kernels.newton_step(
            point, self.slope, self.model, self.factor, self.step
        )
        self.definite = self.concave = self.least_pivot > 1e-14
        self.finite = math.isfinite(self.value + self.least_pivot)

    def make_concave(self, scale: Array) -> None:
        """Replace a model that has no single top by one that has, in the units 1 / `scale`.

        A singular model gets a faint ridge. In one that curves upwards each eigenvalue gets a
        negative sign, which is far less prone than the exact trust-region step to leap into
        another basin.
        """
        self.concave = True
        if self.least_pivot > -1e-6:
            diagonal = self.model.diagonal()
            if not diagonal.all():
                blank = np.minimum(scale, 1 / np.abs(self.point))
                diagonal = np.where(diagonal, diagonal, -(blank**2))
            if self._adopt(self.model + np.diag(_RIDGE * diagonal)):
                return
        kernels = compiled_steps if scale.size <= _MOST_FOR_JACOBI else lapack_steps
        model, curve = np.empty(self.model.shape), np.empty(scale.size)
        share = kernels.turn_down(self.model, scale, _RIDGE, model, curve)
        if share > 1e-13:
            self.uphill_curve = curve
        if math.isnan(share) or not self._adopt(model):
            self._adopt(np.diag(-(scale**2)))

    def bounded_step(self, scale: Array, radius: float) -> tuple[Array, float]:
        """Return the model's best step with |scale * step| near `radius`, and its gain."""
        step = np.zeros(self.point.size)
        return step, self.kernels.bounded_step(self.slope, self.model, scale, radius, 0.05, step)

    def predicted_gain(self, step: Array) -> float:
        """Return the model's rise over any step."""
        return float(step.dot(self.slope + self.model.dot(step) / 2))

    def _adopt(self, model: Array) -> bool:
        figures = self.kernels.newton_step(self.point, self.slope, model, self.factor, self.step)
        decrement: float = figures[0]
        if decrement < math.inf:
            self.model, self.decrement = model, decrement
        return decrement < math.inf

    def _hold(self, lower: Array, upper: Array) -> None:
        room = np.where(self.gradient < 0, self.point - lower, upper - self.point)
        held = (room * np.abs(self.gradient) < 1e-14) & (self.gradient != 0)
        held &= room * room * np.abs(self.hessian.diagonal()) < 1e-14
        if held.any():
            self.held = held
            self.slope = np.where(held, 0.0, self.gradient)
            self.model = np.where(held | held[:, None], 0.0, self.hessian)
            self.model[held, held] = -1.0
