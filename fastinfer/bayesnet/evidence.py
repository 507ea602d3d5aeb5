"""Hard and soft evidence for one query."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastinfer.arguments import Array, float_array
from fastinfer.bayesnet.layout import Codes, Mask, Numbered
from fastinfer.bayesnet.states import EMPTY, States, is_empty
from fastinfer.bayesnet.structure import as_assignments
from fastinfer.errors import InputError
from fastinfer.graph.ordering import Node

_MOST_LISTED = 8


class ImpossibleEvidenceError(InputError):
    """The evidence has probability zero, so nothing follows from it."""


class Evidence(NamedTuple):
    """Observed codes, and likelihoods scaled to a largest value of 1."""

    codes: Codes
    soft: dict[int, Array]
    log_scale: float

    def mentioned(self) -> Mask:
        """The variables with evidence of either kind."""
        mask = self.codes >= 0
        mask[list(self.soft)] = True
        return mask

    def likelihoods(self, numbered: Numbered) -> Array | None:
        """The soft evidence as one array over all states, if there is any."""
        if not self.soft:
            return None
        flat = np.ones(numbered.layout.state_start[-1])
        for number, likelihood in self.soft.items():
            flat[numbered.state_slices[number]] = likelihood
        return flat


def read_evidence(numbered: Numbered, evidence: Any) -> Evidence:
    """Each value is a state, a likelihood per state, or empty."""
    codes = np.empty(numbered.count, np.int16)
    codes.fill(EMPTY)
    soft, log_scale = {}, 0.0
    for name, value in as_assignments("evidence", evidence).items():
        number, states = numbered.number(name), numbered.states[name]
        if type(value) is str and value:
            codes[number] = states.code(value)
        elif hasattr(value, "items") or isinstance(value, list | tuple) or np.ndim(value):
            likelihood = _likelihood(states, value)
            soft[number] = likelihood / likelihood.max()
            log_scale += math.log(likelihood.max())
        elif not is_empty(value):
            codes[number] = states.code(value)
    return Evidence(codes, soft, log_scale)


def _likelihood(states: States, value: Any) -> Array:
    argument = f"the soft evidence on {states.variable!r}"
    states.require_own_order(argument, value)
    if isinstance(value, Mapping):
        likelihood = np.zeros(len(states))
        likelihood[list(map(states.code, value))] = float_array(argument, list(value.values()))
    else:
        likelihood = float_array(argument, value)
    if likelihood.shape != (len(states),):
        raise InputError(f"{argument} needs a number for each of {states.labels}, not {value!r}.")
    if not (likelihood.min() >= 0 and 0 < likelihood.max() < math.inf):
        raise InputError(f"{argument} must be finite, not negative and not all 0: {value!r}.")
    return likelihood


def impossible(numbered: Numbered, evidence: Evidence) -> ImpossibleEvidenceError:
    """The error for evidence of probability zero."""
    mentioned = evidence.mentioned()

    def describe(name: Node, number: int) -> str:
        if number in evidence.soft:
            return f"soft evidence on {name}"
        return f"{name}={numbered.states[name].labels[evidence.codes[number]]}"

    findings = [describe(*item) for item in numbered.numbers.items() if mentioned[item[1]]]
    listed = ", ".join(findings[:_MOST_LISTED] + ["..."] * (len(findings) > _MOST_LISTED))
    return ImpossibleEvidenceError(
        f"the evidence is impossible: the network gives probability 0 to {listed}."
    )
