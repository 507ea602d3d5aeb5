"""Figures and panels, laid out the same way for every plot."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastinfer.errors import InputError
from fastinfer.extras import require


def panels(
    count: int,
    axes: Any = None,
    *,
    columns: int = 3,
    size: tuple[float, float] = (3.8, 2.9),
) -> tuple[Any, list[Any]]:
    """Return a figure and `count` axes: those given, or a new grid with panels of `size` inches."""
    if axes is not None:
        given = list(np.ravel(axes))
        if len(given) < count:
            raise InputError(f"this plot needs {count} axes, but axes holds {len(given)}.")
        return given[0].figure, given[:count]
    pyplot = require("matplotlib.pyplot", "A plot")
    columns = max(min(columns, count), 1)
    rows = max(math.ceil(count / columns), 1)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def literal(text: object) -> str:
    """Escape a user's label, whose dollar signs matplotlib would read as mathematics."""
    return str(text).replace("$", r"\$")
