"""A discrete variable's distribution given its parents: a table, or a formula for one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array
from fastinfer.bayesnet.states import States
from fastinfer.errors import LimitError, ModelError
from fastinfer.graph.ordering import Node

MAX_TABLE_ENTRIES = 2**26
# Only parents with a single state can reach this within the limit above.
_MAX_PARENTS = 31
# Rounding a probability to three decimals moves it by this much.
_ROUNDING_PER_ENTRY = 5.01e-4
_MOST_ROUNDING = 5e-3


class RowError(ModelError):
    """A row of a table is no distribution. `entry` is its place in the flat table."""

    def __init__(self, message: str, entry: int = 0) -> None:
        super().__init__(message)
        self.entry = entry


@dataclass(frozen=True, eq=False)
class Conditional:
    """A variable and its parents."""

    states: States
    parents: tuple[States, ...]

    @property
    def name(self) -> Node:
        return self.states.variable

    @property
    def parent_names(self) -> list[Node]:
        return [parent.variable for parent in self.parents]

    @property
    def table(self) -> Array:
        """One axis per parent, then the variable's own."""
        raise NotImplementedError

    @property
    def n_parameters(self) -> int:
        return math.prod(map(len, self.parents)) * (len(self.states) - 1)


@dataclass(frozen=True, eq=False)
class Tabular(Conditional):
    """A full table, already checked."""

    probabilities: Array

    @property
    def table(self) -> Array:
        return self.probabilities


@dataclass(frozen=True, eq=False)
class NoisyOr(Conditional):
    """Each parent, in each of its states, has its own chance of turning the variable on."""

    chances: tuple[Array, ...]
    leak: float

    @cached_property
    def table(self) -> Array:
        table_shape(self.states, self.parents)
        with np.errstate(divide="ignore"):
            log_off = _outer_sum(np.log1p(-self.leak), [np.log1p(-p) for p in self.chances])
        return np.stack([np.exp(log_off), 0.0 - np.expm1(log_off)], axis=-1)

    @property
    def n_parameters(self) -> int:
        return 1 + sum(len(parent) - 1 for parent in self.parents)


@dataclass(frozen=True, eq=False)
class Logistic(Conditional):
    """The log odds of the second state are a bias plus a term for each parent's state."""

    terms: tuple[Array, ...]
    bias: float

    @cached_property
    def table(self) -> Array:
        log_odds = _outer_sum(self.bias, self.terms)
        return np.exp(-np.logaddexp(0.0, np.stack([log_odds, -log_odds], axis=-1)))

    @property
    def n_parameters(self) -> int:
        return 1 + sum(len(parent) - 1 for parent in self.parents)


def _outer_sum(start: float, terms: Sequence[Array]) -> Array:
    return reduce(np.add.outer, terms, np.asarray(start))


def table_shape(states: States, parents: Sequence[States]) -> tuple[int, ...]:
    """The shape of a variable's table; one too large to store is an error."""
    shape = (*map(len, parents), len(states))
    if len(parents) > _MAX_PARENTS or math.prod(shape) > MAX_TABLE_ENTRIES:
        raise LimitError(
            f"the table of {states.variable!r}, with {len(parents)} parents, is past the limit of "
            f"{MAX_TABLE_ENTRIES:,} entries and {_MAX_PARENTS} parents. Give it fewer parents."
        )
    return shape


def checked_table(states: States, parents: Sequence[States], values: ArrayLike) -> Array:
    """A copy of `values` with one axis per parent and rows that sum to 1."""
    shape = table_shape(states, parents)
    if not isinstance(values, np.ndarray):
        states.require_own_order(f"the table of {states.variable!r}", values)
    try:
        table = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"the table of {states.variable!r} must be numbers in shape {shape}: {error}"
        ) from None
    if table.shape not in (shape, (math.prod(shape[:-1]), shape[-1])):
        axes = ", ".join(str(axis.variable) for axis in (*parents, states))
        raise ModelError(
            f"the table of {states.variable!r} has shape {table.shape} but needs {shape}, with "
            f"axes ({axes}): the parents first, and the variable's own states last."
        )
    return _normalized(table.reshape(-1, shape[-1]), states, parents).reshape(shape)


def _normalized(rows: Array, states: States, parents: Sequence[States]) -> Array:
    if not (rows.min() >= 0 and rows.max() < 1e300):
        row, column = np.argwhere(~((rows >= 0) & (rows < 1e300)))[0]
        raise RowError(
            f"{describe_row(states, parents, row)} holds {rows[row, column]}, "
            "which is not a probability.",
            row * len(states) + column,
        )
    sums = np.einsum("ij->i", rows)
    errors = np.abs(sums - 1)
    worst = errors.argmax()
    if errors[worst] > min(_ROUNDING_PER_ENTRY * len(states), _MOST_ROUNDING):
        raise RowError(
            f"{describe_row(states, parents, worst)} sums to {sums[worst]:.6g}, not 1. "
            "Each row is a distribution over the variable's own states.",
            int(worst) * len(states),
        )
    # Rows that are right to the last bits stay as they are, so that a saved network loads equal.
    if errors[worst] > 1e-14:
        rows /= np.where(errors > 1e-14, sums, 1.0)[:, None]
    return rows


def describe_row(states: States, parents: Sequence[States], row: Any) -> str:
    """A row of a table as P(child | parent=state, ...)."""
    if not parents:
        return f"P({states.variable})"
    codes = np.unravel_index(row, tuple(map(len, parents)))
    given = (f"{p.variable}={p.labels[code]}" for p, code in zip(parents, codes, strict=True))
    return f"P({states.variable} | {', '.join(given)})"
