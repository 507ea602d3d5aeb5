"""Turns a condition into a continuous quantity, so that its boundary can be located."""

from typing import Any

import numpy as np

from fastinfer.expr import Expr

# Adding it changes no difference but zero, and so tells < from <=.
_TIE = 1e-300
_COMPARISONS = {"less": _TIE, "less_equal": 0.0, "greater": _TIE, "greater_equal": 0.0}


def violation(condition: Expr) -> Expr | None:
    """Return what is at most zero exactly where the condition holds; None if it is no condition."""
    name = condition.op.name
    if name in _COMPARISONS:
        lesser, greater = condition.args if name.startswith("less") else condition.args[::-1]
        return lesser - greater + _COMPARISONS[name]
    if name not in ("logical_and", "logical_or", "logical_not"):
        return None
    parts = [violation(part) for part in condition.args]
    known: list[Any] = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    join = np.maximum if name == "logical_and" else np.minimum
    joined: Expr = _TIE - known[0] if name == "logical_not" else join(*known)
    return joined
