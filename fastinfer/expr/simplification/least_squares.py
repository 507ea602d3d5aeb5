"""A sum of squares of linear terms, through the QR factor of their data.

With D = QR, |Dc|² = |Rc|², and unlike D'D, R keeps the conditioning of the data. One set of group
effects u is handled by projecting D on each group: |s u + Pc|² + |Rc|², with R from what is left.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastinfer.expr.evaluation import deferred
from fastinfer.expr.node import Expr, Values
from fastinfer.expr.ops import elementwise as ew
from fastinfer.expr.ops.products import product
from fastinfer.expr.ops.shapes import add_all, concatenate, reshape, select, sum_all
from fastinfer.expr.simplification.algebra import ONE, split_scale
from fastinfer.reference.engine_arrays import as_matrix, sum_segments

_MOST_COLUMNS = 512  # Factoring costs about as much as one evaluation per column.
_CHUNK_ROWS = 4096


class Columns(NamedTuple):
    """The term ``weights * (values @ coefficients)``, with one column or several."""

    weights: Expr
    values: Expr
    coefficients: Expr


class Groups(NamedTuple):
    """The term ``weights * effects[members]``."""

    weights: Expr
    members: Expr
    effects: Expr


def sum_of_squares(columns: Sequence[Columns], groups: Groups | None = None) -> Expr | None:
    """The sum of the squares of the terms' total, or None where the rows are cheaper."""
    columns = sorted(columns, key=lambda term: not term.coefficients.varies)
    width = sum(term.coefficients.size for term in columns)
    count = 0 if groups is None else len(groups.effects)
    if not 0 < width <= _MOST_COLUMNS or 3 * (width + count) > 2 * len(columns[0].values):
        return None
    data = [array for term in columns for array in term[:2]]
    if groups is None:
        return sum_all(ew.square(_times(deferred(_factor, (width, width), *data), columns)))
    reducer = functools.partial(_factor_with_groups, count)
    table = deferred(reducer, (count + width, width + 1), *groups[:2], *data)
    norms = reshape(select(table, (range(count), range(width, width + 1))), (count,))
    between = _times(select(table, (range(count), range(width))), columns)
    within = _times(select(table, (range(count, count + width), range(width))), columns)
    scale, effects = _fixed_scale(groups.effects)
    return sum_all(ew.square((scale * norms) * effects + between)) + sum_all(ew.square(within))


def _fixed_scale(x: Expr) -> tuple[Expr, Expr]:
    """The factor of `x` that can be folded into data, and the rest."""
    scale, core = split_scale(x)
    return (ONE, x) if scale.varies else (scale, core)


def _times(matrix: Expr, columns: Sequence[Columns]) -> Expr:
    """``matrix @ coefficients``, with all that does not vary left as work on data."""
    moving: list[tuple[Expr, Expr]] = []
    terms, start = [], 0
    for term in columns:
        size = term.coefficients.size
        block = select(matrix, (range(len(matrix)), range(start, start := start + size)))
        scale, core = _fixed_scale(term.coefficients)
        if core.varies:
            moving.append((scale * block, reshape(core, (size,))))
        else:
            terms.append(product(block, reshape(core, (size,))))
    if len(moving) > 2:
        blocks, cores = zip(*moving, strict=True)
        moving = [(concatenate(blocks, 1), concatenate(cores, 0))]
    return add_all(terms + [product(block, core) for block, core in moving])


def _chunks(data: Sequence[Values]) -> Iterator[tuple[slice, Values]]:
    """The weighted columns side by side, a few rows at a time and never copied whole."""
    for start in range(0, len(data[0]), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        pairs = zip(data[::2], data[1::2], strict=True)
        blocks = [as_matrix(weights[rows]) * as_matrix(values[rows]) for weights, values in pairs]
        yield rows, np.hstack(blocks)


def _running_factor(chunks: Iterator[Values]) -> Values:
    factors: list[Any] = []
    for chunk in chunks:
        factors = [np.linalg.qr(np.vstack([*factors, chunk]), mode="r")]
    return np.asarray(factors[0])


def _factor(*data: Values) -> Values:
    return _running_factor(chunk for _, chunk in _chunks(data))


def _factor_with_groups(count: int, weights: Values, index: Values, *data: Values) -> Values:
    """The table [[P, s], [R, 0]]."""
    index = index.astype(np.intp, copy=False)
    norms = np.sqrt(sum_segments(np.square(weights, dtype=np.float64), index, count))
    units = as_matrix(weights / np.where(norms > 0, norms, 1.0)[index])
    projections = np.zeros((count, sum(as_matrix(values[:1]).shape[1] for values in data[1::2])))
    for rows, chunk in _chunks(data):
        np.add.at(projections, index[rows], units[rows] * chunk)
    left = (chunk - units[rows] * projections[index[rows]] for rows, chunk in _chunks(data))
    factor = _running_factor(left)
    return np.block([[projections, norms[:, None]], [factor, np.zeros((len(factor), 1))]])
