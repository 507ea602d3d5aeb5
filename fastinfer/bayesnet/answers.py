"""What queries of a discrete network return."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.bayesnet.states import States
from fastinfer.check import Check
from fastinfer.errors import InputError, unknown_name
from fastinfer.extras import require
from fastinfer.graph.ordering import Node

# For each target, its states and where they start in an array over all the targets' states.
Places = dict[Node, tuple[States, int]]

EXACT = Check(passed=True)


def place_targets(targets: Sequence[States]) -> Places:
    """Lay the targets' states end to end."""
    places, start = {}, 0
    for states in targets:
        places[states.variable] = states, start
        start += len(states.labels)
    return places


class Marginal(Mapping[str, float]):
    """One variable's distribution: a mapping from states to probabilities, and an array."""

    __slots__ = ("_answer", "_start", "_states")

    def __init__(self, answer: Answer, states: States, start: int) -> None:
        self._answer = answer
        self._states = states
        self._start = start

    @property
    def states(self) -> list[str]:
        """The labels, in the order of `probabilities`."""
        return list(self._states.labels)

    @property
    def probabilities(self) -> Array:
        """The probability of each state."""
        return self._answer._values[self._start : self._start + len(self._states.labels)].copy()

    @property
    def se(self) -> dict[str, float] | None:
        """Each state's Monte Carlo standard error; None if the method does not sample."""
        errors = self._answer._errors
        if errors is None:
            return None
        return dict(zip(self, errors[self._start : self._start + len(self)].tolist(), strict=True))

    @property
    def mode(self) -> str:
        """The most probable state."""
        return self._states.labels[self.probabilities.argmax()]

    def __getitem__(self, state: Any) -> float:
        return self._answer._values.item(self._start + self._states.code(state))

    def __iter__(self) -> Iterator[str]:
        return iter(self._states.labels)

    def __len__(self) -> int:
        return len(self._states.labels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.probabilities, dtype)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{state!r}: {chance:.6g}" for state, chance in self.items()) + "}"


class Answer(Mapping[Node, Marginal]):
    """The posterior marginals of a query, by variable.

    Attributes
    ----------
    log_evidence : float or None
        The log probability of the evidence: exact, estimated, a lower bound for mean-field, or
        None for Gibbs sampling.
    log_evidence_error : float or None
        Its standard error, where there is one.
    method : str
    check : Check
    """

    def __init__(
        self,
        places: Places,
        values: Array,
        log_evidence: float | None,
        method: str = "exact",
        check: Check = EXACT,
        errors: Array | None = None,
        log_evidence_error: float | None = None,
    ) -> None:
        self._places = places
        self._values = values
        self._errors = errors
        self.log_evidence = log_evidence
        self.log_evidence_error = log_evidence_error
        self.method = method
        self.check = check

    def to_dict(self) -> dict[Node, dict[str, float]]:
        """The marginals as plain dictionaries."""
        values = self._values.tolist()
        return {
            name: dict(zip(states.labels, values[start : start + len(states)], strict=True))
            for name, (states, start) in self._places.items()
        }

    def to_pandas(self) -> Any:
        """A data frame with a row for each state of each variable."""
        pairs = [(name, state) for name in self for state in self[name]]
        frame = require("pandas", "to_pandas").DataFrame(pairs, columns=["variable", "state"])
        frame["probability"] = self._values.copy()
        return frame if self._errors is None else frame.assign(se=self._errors.copy())

    def summary(self) -> str:
        """The marginals as a table of text."""
        rows = [["variable", "state", "probability", "" if self._errors is None else "se"]]
        for name, marginal in self.items():
            errors = marginal.se or {}
            for position, (state, chance) in enumerate(marginal.items()):
                shown = f"{chance:.4e}" if 0 < chance < 1e-4 else f"{chance:.6f}"
                error = f"{errors[state]:.2g}" if errors else ""
                rows.append(["" if position else str(name), state, shown, error])
        lines = aligned(rows)
        if self.log_evidence is not None:
            lines.append(f"log evidence: {round(self.log_evidence, 12) + 0.0:.10g}")
        if self.method != "exact":
            lines.append(f"{self.method}: {self.check}")
        return "\n".join(lines)

    __repr__ = summary

    def __getitem__(self, name: Node) -> Marginal:
        try:
            states, start = self._places[name]
        except KeyError:
            raise unknown_name("target", name, self._places) from None
        return Marginal(self, states, start)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[Node]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@dataclass(frozen=True, eq=False, repr=False)
class Joint:
    """The joint posterior of some variables. Index it with one state for each.

    Attributes
    ----------
    table : ndarray
        An axis per variable, in the order asked for.
    log_evidence : float
    """

    _axes: list[States]
    table: Array
    log_evidence: float

    @property
    def variables(self) -> list[Node]:
        """The variable along each axis."""
        return [axis.variable for axis in self._axes]

    def __getitem__(self, states: Any) -> float:
        states = states if isinstance(states, tuple) else (states,)
        if len(states) != len(self._axes):
            raise InputError(f"give one state for each of {self.variables}, not {states!r}.")
        return float(self.table[tuple(map(States.code, self._axes, states))])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.table, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Joint over {self.variables}:\n{self.table}"


class Explanation(dict[Node, str]):
    """The most probable states, as a dictionary.

    Attributes
    ----------
    log_probability : float
        The log probability of these states together with the evidence.
    log_evidence : float
    """

    log_probability: float
    log_evidence: float

    @property
    def probability(self) -> float:
        """The probability of these states given the evidence."""
        return min(1.0, float(np.exp(self.log_probability - self.log_evidence)))


def aligned(rows: list[list[str]]) -> list[str]:
    """Rows of cells as lines with columns, and with control characters spelled out."""
    rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
