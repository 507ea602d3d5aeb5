"""When EM stops, and the record that it leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fastinfer.check import Check


@dataclass(frozen=True)
class Stopping:
    """Stop when an iteration gains less than `tol` per row, or after `max_iterations`."""

    tol: float
    max_iterations: int

    def has_converged(self, objectives: Sequence[float], rows: float) -> bool:
        """Whether the last gain was small enough."""
        return len(objectives) > 1 and abs(objectives[-1] - objectives[-2]) < self.tol * rows


@dataclass(frozen=True, repr=False)
class Training:
    """How a network was fitted.

    Attributes
    ----------
    trace
        The log likelihood before each update that EM kept; of the fit itself for complete data.
    iterations
        EM's passes over the data; 0 for complete data.
    converged
    """

    trace: list[float]
    iterations: int
    converged: bool

    @property
    def log_likelihood(self) -> float:
        """The last log likelihood measured."""
        return self.trace[-1]

    @property
    def check(self) -> Check:
        """Whether EM converged."""
        stopped = f"it was still improving after {self.iterations} iterations; raise max_iterations"
        return Check.of([] if self.converged else [stopped], iterations=self.iterations)

    def __repr__(self) -> str:
        return f"Training(log_likelihood={self.log_likelihood:.10g}, {self.check})"
