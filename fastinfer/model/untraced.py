"""Models given as a callable that cannot be traced, and their densities."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from fastinfer._kernels.functions import BatchFunction, PointFunction
from fastinfer.arguments import Array, float_array
from fastinfer.errors import InputError, InputTypeError, ModelError, ShapeError, UnsupportedError
from fastinfer.expr import Expr
from fastinfer.model.density import Density
from fastinfer.model.model import Model
from fastinfer.model.nodes import Derived, Node

_EPSILON = float(np.finfo(float).eps)


class CallableModel(Model):
    """A model whose one unknown, "x", has a log density that only a callable knows."""

    def __init__(self, source: Any, init: Any) -> None:
        super().__init__()
        start = float_array("init", init)
        self.param("x", shape=start.shape, init=start)
        self.source, self.is_compiled = source, type(source).__name__ == "LowLevelCallable"
        if not (self.is_compiled or callable(source)):
            raise InputTypeError(f"value_and_grad must be callable, not {source!r}.")
        self.has_gradient = self.is_compiled or isinstance(source(start.copy()[()]), tuple | list)
        value, gradient = self.point_function()(start.ravel())
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise InputError(
                f"At init the log density is {value} and its gradient is {gradient}; choose a "
                "point at which both are finite."
            )

    def _add(self, node: Node, *companions: Node) -> Expr:
        if self.nodes and not isinstance(node, Derived):
            raise ModelError(
                f"{node.title}: a model from a callable takes only derived quantities."
            )
        return super()._add(node, *companions)

    def point_function(self) -> PointFunction:
        """A handle on the callable. Without a gradient, the handle's is zero."""
        size = int(np.prod(self["x"].shape))
        if self.is_compiled:
            return PointFunction.from_low_level(self.source, size)
        call = functools.partial(_call, self.source, self["x"].shape, self.has_gradient)
        return PointFunction.from_python(call, size)

    def _density(self, space: str, jacobian: bool, priors: bool) -> Density:
        return CallableDensity(self, space=space, jacobian=jacobian, priors=priors)


def _call(source: Any, shape: tuple[int, ...], has_gradient: bool, x: Array) -> tuple[float, Array]:
    with np.errstate(all="ignore"):  # Methods probe far tails, where overflow is expected.
        result = source(x.reshape(shape)[()])
    if has_gradient and len(result) != 2:
        raise InputTypeError("The callable must return (log density, gradient), or a log density.")
    value, gradient = result if has_gradient else (result, np.zeros(x.size))
    value, gradient = float_array("The log density", value), float_array("The gradient", gradient)
    if value.size != 1 or gradient.size != x.size:
        raise ShapeError(
            f"The callable must return one number and a gradient of shape {shape}, but their "
            f"shapes are {value.shape} and {gradient.shape}."
        )
    return float(value.item()), gradient.ravel()


class CallableDensity(Density):
    """The density of a `CallableModel`. Derivatives that it lacks are central differences."""

    traced = False
    unimodal = False
    snapshot: CallableModel

    @property
    def has_gradient(self) -> bool:  # type: ignore[override]
        """Whether the callable gives its own gradient."""
        return self.snapshot.has_gradient

    @property
    def terms(self) -> NoReturn:
        raise UnsupportedError(
            "This needs the log density as an expression, which Model.from_callable cannot give. "
            "Write the model with Model.from_function, or use fi.sample."
        )

    @property
    def pointwise(self) -> dict[str, Expr]:
        return {}

    def point_function(self) -> PointFunction:
        return self.snapshot.point_function()

    def batch_function(self, quantities: Sequence[str | Expr] = ()) -> BatchFunction:
        width = 1 + sum(int(np.prod(self.resolve(quantity).shape)) for quantity in quantities)

        def evaluate(columns: Array) -> Array:
            points = np.ascontiguousarray(columns.T)
            rows = [self.values(q, points).reshape(len(points), -1).T for q in quantities]
            return np.vstack([self.logp(points), *rows])

        return BatchFunction.from_python(evaluate, self.dim, width)

    def logp(self, x: Any, *, threads: int | None = None) -> Any:
        return self._each(self.point_function(), x, [(), (self.dim,)])[0]

    def value_and_grad(self, x: Any, *, threads: int | None = None) -> tuple[Any, Array]:
        value, gradient = self._each(self._sloped(), x, [(), (self.dim,)])
        return value, gradient

    def value_grad_hessian(self, x: Any, *, threads: int | None = None) -> tuple[Any, Array, Array]:
        sloped = self._sloped()

        def curved(point: Array) -> tuple[float, Array, Array]:
            value, gradient = sloped(point)
            power = 1 / 3 if self.has_gradient else 1 / 4
            hessian = self._differences(lambda near: sloped(near)[1], point, power)
            return value, gradient, (hessian + hessian.T) / 2

        value, gradient, hessian = self._each(curved, x, [(), (self.dim,), (self.dim, self.dim)])
        return value, gradient, hessian

    def explain(self, x: Any) -> str:
        value, gradient = self.point_function()(self._points(x))
        if np.isfinite(value) and np.isfinite(gradient).all():
            return "The callable's value and gradient are finite there."
        return f"The callable gave the log density {value} and the gradient {gradient}."

    def _sloped(self) -> Callable[[Array], tuple[float, Array]]:
        function = self.point_function()
        if self.has_gradient:
            return function
        return lambda x: (function(x)[0], self._differences(lambda y: function(y)[0], x, 1 / 3))

    def _differences(self, function: Callable[[Array], Any], x: Array, power: float) -> Array:
        """Central differences, with steps in proportion to each coordinate's own scale."""
        with np.errstate(all="ignore"):
            steps = self._scales(x) * _EPSILON**power
            steps = (x + np.maximum(steps, 4 * _EPSILON * np.abs(x))) - x
            pairs = zip(np.diag(steps), steps, strict=True)
            return np.array([(function(x + e) - function(x - e)) / (2 * h) for e, h in pairs])

    def _scales(self, x: Array) -> Array:
        """For each coordinate, about the distance over which the log density bends by 1."""
        function = self.point_function()
        centre, scales = function(x)[0], np.where(x != 0, 1e-2 * np.abs(x), 1e-2)
        wanted = max(1.0, abs(centre)) ** 0.5 if np.isfinite(centre) else 1.0
        for axis, unit in enumerate(np.eye(self.dim) if np.isfinite(centre) else ()):
            for _ in range(12):
                step = scales[axis] * unit
                bend = abs(function(x + step)[0] + function(x - step)[0] - 2 * centre) / wanted
                if 1e-2 < bend < 10:
                    break
                if bend < 1e-20:  # The coordinate is all but zero, which says nothing of its scale.
                    scales[axis] = max(scales[axis], 1e-8)
                scales[axis] *= (
                    np.clip(bend**-0.5, 0.01, 30) if 0 < bend < np.inf else 30 if bend == 0 else 0.1
                )
        return scales

    def _each(self, function: Any, x: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
        points = self._points(x)
        outputs = [np.empty(points.shape[:-1] + shape) for shape in shapes]
        for place in np.ndindex(points.shape[:-1]):
            for output, result in zip(outputs, function(points[place]), strict=True):
                output[place] = result
        value = np.where(np.isnan(outputs[0]), -np.inf, outputs[0])
        return [value if value.ndim else float(value), *outputs[1:]]
