"""The columns to learn from, as codes or as numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array, choice, float_array
from fastinfer.bayesnet.encoding import encode, observed_states
from fastinfer.bayesnet.frames import Frame
from fastinfer.bayesnet.layout import Codes, Integers
from fastinfer.bayesnet.states import EMPTY, States
from fastinfer.errors import (
    InputError,
    InputTypeError,
    LimitError,
    ShapeError,
    UnknownNameError,
    unknown_name,
)
from fastinfer.graph import DAG
from fastinfer.graph.ordering import Node

_MOST_CROSSED_STATES = 2048


class Columns(NamedTuple):
    """Each variable's states, and its codes."""

    states: dict[Node, States]
    codes: dict[Node, NDArray[Any]]
    rows: int

    def stacked(self) -> tuple[Codes, Integers]:
        """The codes as (variables, rows), and each variable's number of states."""
        for name, states in self.states.items():
            if len(states) > _MOST_CROSSED_STATES:
                raise LimitError(
                    f"column {name!r} has {len(states):,} distinct values, and scores and tests "
                    f"take up to {_MOST_CROSSED_STATES:,}. Bin it or drop it."
                )
        sizes = np.array([len(states) for states in self.states.values()], np.int32)
        return np.array(list(self.codes.values()), np.int16), sizes


def as_dag(structure: Any) -> DAG:
    """A DAG, a network's, a networkx graph's, or that of a list of edges."""
    if isinstance(structure, DAG):
        return structure
    if isinstance(dag := getattr(structure, "dag", None), DAG):
        return dag
    if hasattr(structure, "predecessors"):
        return DAG.from_networkx(structure)
    if not isinstance(structure, list | tuple | set):
        raise InputTypeError(
            f"expected a DAG, a network or a list of edges, not {type(structure).__name__}."
        )
    return DAG(sorted(structure, key=str) if isinstance(structure, set) else structure)


def require_data(frame: Frame, names: Sequence[Node], hidden: Mapping[Node, Any]) -> None:
    """Refuse a frame without rows, or without a column for a variable not declared hidden."""
    if not frame.rows or not names:
        raise InputError("there is nothing to learn from: no rows, or no variables.")
    for name in names:
        if name not in frame and name not in hidden:
            raise UnknownNameError(
                f"{unknown_name('column', name, frame.names)} If it is a hidden variable, give "
                f"its states: states={{{name!r}: 2}}."
            )


def is_gaussian(frame: Frame, names: Sequence[Node], kind: str) -> bool:
    """Whether to treat the columns as continuous: by default, if any looks like measurements."""
    if choice("kind", kind, ("auto", "discrete", "gaussian")) != "auto":
        return kind == "gaussian"
    names = [name for name in names if name in frame]
    continuous = next((name for name in names if frame.is_continuous(name)), None)
    for name in names if continuous is not None else ():
        if not frame.is_numeric(name):
            raise InputError(
                f"column {continuous!r} is continuous and column {name!r} is not, and a network "
                'must be of one kind. Bin the continuous columns, or give kind="discrete".'
            )
    return continuous is not None


def discrete_columns(frame: Frame, names: Sequence[Node], known: Mapping[Node, States]) -> Columns:
    """The columns as codes of the known states, or else of the states that they show."""
    states, codes = {}, {}
    for name in names:
        if name not in frame:
            states[name], codes[name] = known[name], np.full(frame.rows, EMPTY, np.int8)
            continue
        factors = frame.factors(name)
        states[name] = known[name] if name in known else observed_states(name, factors)
        codes[name] = encode(factors, states[name])
    return Columns(states, codes, frame.rows)


def row_weights(frame: Frame, weights: Any) -> Array | None:
    """Weights given as an array or as the name of a column."""
    if weights is None:
        return None
    if isinstance(weights, str) and weights not in frame:
        raise unknown_name("column", weights, frame.names)
    values = frame.numbers(weights) if isinstance(weights, str) else float_array("weights", weights)
    if values.shape != (frame.rows,):
        raise ShapeError(f"weights has shape {values.shape}, but there are {frame.rows} rows.")
    if not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise InputError("weights must be finite, not negative and not all 0.")
    return values
