"""Routes numpy's calls to their meanings, and names the ones that have none."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastinfer.errors import ShapeError, TraceError
from fastinfer.expr.evaluation import precompute
from fastinfer.expr.node import MEANINGS, Expr
from fastinfer.expr.recipe import map_operands

Function = TypeVar("Function", bound=Callable[..., Any])

_REDUCTIONS = {
    ("add", "reduce"): "sum",
    ("add", "accumulate"): "cumsum",
    ("multiply", "reduce"): "prod",
    ("multiply", "accumulate"): "cumprod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logaddexp", "reduce"): "logsumexp",
}


def means(*names: str) -> Callable[[Function], Function]:
    """Register a function as the meaning of these numpy functions, such as "linalg.solve"."""

    def register(function: Function) -> Function:
        MEANINGS.update(dict.fromkeys(names, function))
        return function

    return register


def one_axis(axis: int, ndim: int) -> int:
    """An axis as a position from the front."""
    if not -ndim <= axis < ndim:
        raise ShapeError(f"axis {axis} does not exist in an expression with {ndim} axes.")
    return int(axis) % ndim


def several_axes(axis: Any, ndim: int) -> list[int]:
    """None, an axis or several, as positions from the front."""
    if axis is None:
        return list(range(ndim))
    axes = [one_axis(each, ndim) for each in (axis if isinstance(axis, tuple | list) else [axis])]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"axis {axis} names an axis twice.")
    return axes


@means("array function")
def _array_function(function: Any, args: Any, kwargs: Any) -> Any:
    module = function.__module__.removeprefix("numpy").removeprefix(".")
    name = f"{module}.{function.__name__}".removeprefix(".")
    if name not in MEANINGS:
        return _on_data(f"np.{name}", function, args, kwargs)
    try:
        return MEANINGS[name](*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(MEANINGS[name]).bind(*args, **kwargs)
        except TypeError as mismatch:
            return _on_data(f"This use of np.{name} ({mismatch})", function, args, kwargs)
        raise


@means("other ufunc")
def _other_ufunc(ufunc: np.ufunc, method: str, args: Any, kwargs: Any) -> Any:
    name = ufunc.__name__
    if "out" in kwargs or method == "at":
        raise TraceError(
            f"{name}: an expression cannot be written into a numpy array. "
            "Write total = total + term instead of total += term."
        )
    if (name, method) in _REDUCTIONS:
        return MEANINGS[_REDUCTIONS[name, method]](*args, **{"axis": 0, **kwargs})
    if method == "outer" and name in MEANINGS and not kwargs:
        left, right = map_operands(lambda operand: operand, args)
        return MEANINGS[name](MEANINGS["getitem"](left, (..., *[None] * np.ndim(right))), right)
    if method == "__call__":
        return _on_data(
            f"{name} with {', '.join(kwargs)}=" if kwargs else name, ufunc, args, kwargs
        )
    return _on_data(f"{name}.{method}", getattr(ufunc, method), args, kwargs)


def _on_data(name: str, function: Any, args: Any, kwargs: Any) -> Expr:
    """Any function works on data; only those with a meaning work on unknowns."""

    def require_data(operand: Expr) -> Expr:
        if operand.varies:
            raise TraceError(
                f"{name} is not supported on unknowns (here, the {operand.describe()}). Write it "
                "with other numpy functions or fi.math, or use fi.Model.from_callable."
            )
        return operand

    args, kwargs = map_operands(require_data, (args, kwargs))
    return precompute(function, *args, **kwargs)
