"""What the results of the deterministic methods share."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.ising.lattice import Reals
from fastinfer.ising.model import SpinModel


@dataclass(frozen=True, eq=False, repr=False)
class Marginals:
    """Each site's distribution: `mean` for spins, `probabilities` and `labels` for any model.

    Spins count as two labels, 0 for -1 and 1 for +1.
    """

    model: SpinModel
    _values: Reals

    @property
    def mean(self) -> Reals:
        """The expected spin at each site."""
        if self.model.labels is not None:
            raise AttributeError("Potts labels have no mean; use probabilities or labels.")
        return self._values

    @property
    def probabilities(self) -> Reals:
        """The probability of each label, on the last axis."""
        if self.model.labels is not None:
            return self._values
        return np.stack([1 - self._values, 1 + self._values], axis=-1) / 2

    @functools.cached_property
    def labels(self) -> NDArray[np.intp]:
        """The most probable label at each site."""
        return np.asarray(self.probabilities.argmax(axis=-1))

    def plot(self, axes: Any = None) -> Any:
        """Draw the means or the labels; return the figure."""
        from fastinfer.plot.spins import plot_marginals

        return plot_marginals(self, axes)


def convergence_check(converged: bool, tol: float, sweeps: int, mend: str) -> Check:
    """Judge an iteration, unless no tolerance was set."""
    if tol == 0:
        return Check.skipped(sweeps=sweeps)
    reason = f"it had not converged to {tol:g} after {sweeps} sweeps; {mend}"
    return Check.of([] if converged else [reason], sweeps=sweeps)


def entropy(probabilities: Array) -> Array:
    """Return the entropy of distributions along the first axis."""
    logs = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
    result: Array = -(probabilities * logs).sum(axis=0)
    return result
