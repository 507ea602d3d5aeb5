"""What an answer must achieve, and how Monte Carlo answers are held to it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastinfer.arguments import Array
from fastinfer.model import Model

#: An error counts as this many standard errors.
STANDARD_ERRORS = 2.0
_MOST_DERIVED_CHECKED = 100


@dataclass(frozen=True)
class Aim:
    """The arguments of `infer`. `deadline` is on the clock of `time.monotonic`."""

    accuracy: float
    evidence: bool
    max_draws: int
    deadline: float
    rng: np.random.Generator
    threads: int | None
    progress: bool | None

    @property
    def workers(self) -> dict[str, Any]:
        return {"threads": self.threads, "progress": self.progress}

    @property
    def effective_size(self) -> float:
        """How many independent draws would give a mean this accurately."""
        return (STANDARD_ERRORS / self.accuracy) ** 2


def checked_names(model: Model) -> list[str]:
    """Return the unknowns, and the derived quantities but for long ones such as predictions."""
    derived = (n for n in model.derived_names if math.prod(model[n].shape) <= _MOST_DERIVED_CHECKED)
    return [*model.unknown_names, *derived]


def element_label(model: Model, position: int) -> str:
    """Return the label of one of the elements of `checked_names`."""
    return [label for name in checked_names(model) for label in model.labels(name)][position]


class Precision(NamedTuple):
    """The standard errors of each element's mean, in sds, and of its sd, relative to itself."""

    mean: Array
    sd: Array

    @property
    def error(self) -> float:
        """The largest error to be expected."""
        worst = float(np.concatenate(self).max())
        return math.inf if math.isnan(worst) else STANDARD_ERRORS * worst

    @property
    def figures(self) -> dict[str, float]:
        return {"mean_mcse": float(self.mean.max()), "sd_mcse": float(self.sd.max())}

    def shortfall(self, model: Model, accuracy: float) -> list[str]:
        """Return the reason against an answer this precise, if there is one."""
        if self.error <= accuracy:
            return []
        kind, position = divmod(int(np.nan_to_num(self, nan=np.inf).argmax()), len(self.mean))
        known = f"{self.error:.1%}" if kind else f"{self.error:.2g} sd"
        label = element_label(model, position)
        return [f"the {('mean', 'sd')[kind]} of {label} is known only to {known}"]
