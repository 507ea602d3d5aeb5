"""A Bayesian network's flat arrays as a family and a table per variable, for the twins."""

from typing import Any

import numpy as np

from fastinfer.arguments import Array


def families(layout: Any) -> list[list[int]]:
    """Each variable's parents, then itself."""
    return [family.tolist() for family in np.split(layout.members, layout.family_start[1:-1])]


def tables(layout: Any, flat: Array) -> list[Array]:
    """Views of `flat`, which is laid out as the tables, with an axis per member of each family."""
    pieces = zip(np.split(flat, layout.table_start[1:-1]), families(layout), strict=True)
    return [piece.reshape(layout.sizes[family]) for piece, family in pieces]
