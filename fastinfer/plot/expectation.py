"""Pictures of a Monte Carlo estimate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.errors import PositionError
from fastinfer.plot.figure import panels

if TYPE_CHECKING:
    from fastinfer.inference.expectation import Estimate


def plot_estimate(estimate: Estimate, kind: str, element: int, axes: Any) -> Any:
    """Draw the first values' histogram, and the running mean within two standard errors."""
    if element not in range(size := np.size(estimate.value)):
        raise PositionError(f"element must be a position under {size}, not {element!r}.")
    figure, chosen = panels(1 + (kind == "both"), axes, size=(4.6, 3.3))
    value = np.ravel(estimate.value)[element]
    if kind != "running_mean":
        sample = estimate.sample.reshape(len(estimate.sample), -1)[:, element]
        low, high = np.quantile(sample, [0.005, 0.995])
        chosen[0].hist(sample, 50, range=(low, high) if low < high else None, color="C0", alpha=0.6)
        chosen[0].axvline(value, color="C1", label="mean")
        chosen[0].set(xlabel="value", ylabel=f"count among the first {len(sample):,}")
        chosen[0].legend(frameon=False)
    if kind != "histogram":
        draws, means, errors = estimate.trace
        mean, reach = means[:, element], 2 * errors[:, element]
        chosen[-1].fill_between(draws, mean - reach, mean + reach, alpha=0.2, lw=0)
        chosen[-1].plot(draws, mean)
        chosen[-1].axhline(value, color="C1", lw=1)
        chosen[-1].set(xscale="log", xlabel="draws", ylabel="running mean ± 2 se")
    return figure
