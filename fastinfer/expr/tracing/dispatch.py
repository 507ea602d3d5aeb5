"""Routes numpy's calls to their meanings, and names the ones that have none."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastinfer.errors import ShapeError, TraceError
from fastinfer.expr.evaluation import precompute
from fastinfer.expr.node import MEANINGS, Expr, as_argument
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
_RUNNING = ("maximum", "minimum", "logaddexp")
_LEFT_TO_NUMPY: set[str] = set()


def means(*names: str, unless_data: bool = False) -> Callable[[Function], Function]:
    """Register a function as the meaning of these numpy functions, such as "linalg.solve".

    With `unless_data`, a call on data alone is left to numpy's own function.
    """

    def register(function: Function) -> Function:
        MEANINGS.update(dict.fromkeys(names, function))
        _LEFT_TO_NUMPY.update(names if unless_data else ())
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
    if name not in MEANINGS or (name in _LEFT_TO_NUMPY and not _any_varies((args, kwargs))):
        return _on_data(f"np.{name}", function, args, kwargs)
    if kwargs.get("dtype", "") in (None, float, np.float64) and name not in _LEFT_TO_NUMPY:
        kwargs = {key: value for key, value in kwargs.items() if key != "dtype"}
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
    if method == "accumulate" and name in _RUNNING and set(kwargs) <= {"axis"}:
        return MEANINGS["running"](MEANINGS[name], *args, kwargs.get("axis", 0))
    if method == "outer" and name in MEANINGS and not kwargs:
        left, right = map_operands(lambda operand: operand, args)
        return MEANINGS[name](MEANINGS["getitem"](left, (..., *[None] * np.ndim(right))), right)
    if method == "__call__":
        return _on_data(
            f"{name} with {', '.join(kwargs)}=" if kwargs else name, ufunc, args, kwargs
        )
    return _on_data(f"{name}.{method}", getattr(ufunc, method), args, kwargs)


def _any_varies(tree: Any) -> bool:
    if isinstance(tree, tuple | list | dict):
        return any(map(_any_varies, tree.values() if isinstance(tree, dict) else tree))
    return isinstance(tree, Expr) and tree.varies


def _on_data(name: str, function: Any, args: Any, kwargs: Any) -> Expr:
    """Any function works on data; only those with a meaning work on unknowns."""

    def require_data(operand: Expr) -> Expr:
        if operand.varies:
            raise TraceError(
                f"{name} is not supported on unknowns (here, the {operand.describe()}). Write it "
                "with other numpy functions or fi.math, or use fi.Model.from_callable."
            )
        return operand

    args, kwargs = map_operands(require_data, (args, kwargs), as_argument)
    return precompute(function, *args, **kwargs)
