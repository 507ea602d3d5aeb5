"""Coordinates in which a variance that may be near 0 is easy to sample."""

from __future__ import annotations

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.integration import Frame
from fastinfer.inference.latent.split import Split
from fastinfer.inference.peak import Peak

# A logarithm with a smaller sd than this stays well clear of its long tail.
_LEAST_SPREAD = 0.15


class Shifted:
    """w = log(s + c) in place of theta = log s, for vague scales s, where c is s at the peak.

    Towards s = 0, theta has a long and curved tail, which a proposal misses. In w it ends at log c,
    and draws beyond that have no weight. With no peak, w is theta.
    """

    def __init__(self, split: Split, peak: Peak | None) -> None:
        self._axes, self._logs = np.empty(0, np.intp), np.empty(0)
        if peak is not None:
            is_scale = np.zeros(split.density.dim, dtype=bool)
            for name, span in split.density.slices.items():
                support = split.unknowns[name].support
                is_scale[span] = support.has_lower and not (support.has_upper or support.structure)
            is_vague = np.linalg.norm(peak.root, axis=1) > _LEAST_SPREAD
            self._axes = np.flatnonzero(is_scale[split.free] & is_vague)
            self._logs = peak.point[self._axes]

    def frame(self, peak: Peak) -> Frame:
        """A peak's normal approximation, in w."""
        centre, root = peak.point.copy(), peak.root.copy()
        centre[self._axes] = np.logaddexp(centre[self._axes], self._logs)
        root[self._axes] *= np.exp(peak.point - centre)[self._axes, None]
        return Frame(centre, root)

    def thetas(self, points: Array) -> tuple[Array, Array]:
        """Theta at each row of w, and the log Jacobian, which is -inf beyond the end."""
        thetas, gaps = points.copy(), points[:, self._axes] - self._logs
        logs = np.log(-np.expm1(-np.where(gaps > 0, gaps, 1.0)))
        thetas[:, self._axes] += logs
        return thetas, np.where((gaps > 0).all(axis=1), -logs.sum(axis=1), -np.inf)
