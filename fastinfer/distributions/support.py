"""Supports: the sets in which a distribution's values and parameters lie."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from fastinfer.distributions.operands import Operand, is_number, shape_of
from fastinfer.expr import Expr

Structure: TypeAlias = Literal["ordered", "simplex", "corr_cholesky", "vector", "matrix"]

# Probabilities typed to six digits, or held in float32, still count as summing to 1.
SUM_TOLERANCE = 1e-5
_EVENT_AXES = {None: 0, "ordered": 1, "simplex": 1, "vector": 1, "corr_cholesky": 2, "matrix": 2}


@dataclass(frozen=True, eq=False)
class Support:
    """A set of values: an interval for each element, and a structure over the last axes.

    Parameters
    ----------
    lower, upper : number, array or expression
        The bounds of each element.
    closed : bool
        Whether finite bounds belong to the set.
    discrete : bool
        Whether only whole numbers do.
    structure : {"ordered", "simplex", "corr_cholesky", "vector", "matrix"}, optional
        What ties the last axes together. The last two only mark them as one value.

    Examples
    --------
    >>> from fastinfer import dist
    >>> dist.Support(0, 10, closed=True, discrete=True).contains(np.array([-1, 0, 2.5]))
    array([False,  True, False])
    """

    lower: Operand = -np.inf
    upper: Operand = np.inf
    closed: bool = False
    discrete: bool = False
    structure: Structure | None = None

    @property
    def event_ndim(self) -> int:
        """How many trailing axes make up one value."""
        return _EVENT_AXES[self.structure]

    @property
    def has_lower(self) -> bool:
        """Whether any element is bounded below."""
        return not is_number(self.lower, -np.inf)

    @property
    def has_upper(self) -> bool:
        """Whether any element is bounded above."""
        return not is_number(self.upper, np.inf)

    def contains(self, x: Operand, *, edges: bool = False) -> Operand:
        """Whether each value of `x` lies in the set; with `edges`, in its closure."""
        tests = self.bound_tests(x, edges=edges)
        if not isinstance(x, Expr) or not tests:
            tests.append(np.abs(x) < np.inf)
        if self.discrete:
            tests.append(np.floor(x) == x)
        inside = all_of(tests)
        if self.structure == "corr_cholesky":
            inside = inside & _is_correlation_factor(x)
        for _ in range(self.event_ndim):
            inside = np.all(inside, axis=-1)
        if self.structure == "simplex":
            return inside & (np.abs(np.sum(x, axis=-1) - 1) <= SUM_TOLERANCE)
        if self.structure == "ordered" and shape_of(x)[-1] > 1:
            return inside & np.all(x[..., 1:] >= x[..., :-1], axis=-1)
        return inside

    def bound_tests(self, x: Operand, *, edges: bool = False) -> list[Operand]:
        """The comparisons of `x` with whichever bounds there are, element by element."""
        below = operator.le if self.closed or edges else operator.lt
        tests = [below(self.lower, x)] if self.has_lower else []
        return [*tests, below(x, self.upper)] if self.has_upper else tests

    def __str__(self) -> str:
        if self.structure == "simplex":
            return f"{'non-negative' if self.closed else 'positive'} numbers that sum to 1"
        if self.structure == "corr_cholesky":
            return "lower-triangular matrices with rows of length 1 and a positive diagonal"
        kind = "whole numbers" if self.discrete else "finite numbers"
        if self.structure == "ordered":
            kind = "increasing " + kind
        limits = []
        if self.has_lower:
            limits.append(f"{'>=' if self.closed else '>'} {_bound_text(self.lower, 'lower')}")
        if self.has_upper:
            limits.append(f"{'<=' if self.closed else '<'} {_bound_text(self.upper, 'upper')}")
        return f"{kind} {' and '.join(limits)}".rstrip()


def all_of(tests: list[Operand]) -> Operand:
    """The elementwise conjunction of at least one test."""
    return functools.reduce(operator.and_, tests)


def _is_correlation_factor(x: Operand) -> Operand:
    size = shape_of(x)[-1]
    unit_rows = np.abs(np.sum(x * x, axis=-1, keepdims=True) - 1) <= SUM_TOLERANCE
    triangular = (x == 0) | np.tri(size, dtype=bool)
    return unit_rows & triangular & ((x > 0) | ~np.eye(size, dtype=bool))


def _bound_text(bound: Operand, side: str) -> str:
    if isinstance(bound, Expr) or np.ndim(bound):
        return f"the {side} bound"
    return f"{bound:.12g}"


REAL = Support()
POSITIVE = Support(0.0)
NONNEGATIVE = Support(0.0, closed=True)
UNIT_INTERVAL = Support(0.0, 1.0)
PROBABILITY = Support(0.0, 1.0, closed=True)
INTEGERS = Support(discrete=True)
COUNTS = Support(0.0, closed=True, discrete=True)
SIMPLEX = Support(0.0, 1.0, structure="simplex")
PROBABILITIES = Support(0.0, closed=True, structure="simplex")
VECTOR = Support(structure="vector")
MATRIX = Support(structure="matrix")
