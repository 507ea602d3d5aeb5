"""Kaufman's (1949) partition function of a uniform ferromagnet on a torus in zero field."""

import math

import numpy as np

from fastinfer.ising.grids import Grid
from fastinfer.ising.model import SpinModel


def torus_log_z(model: SpinModel) -> float | None:
    """Return log Z, or None if the formula does not apply."""
    if not (isinstance(model, Grid) and model.labels is None and model.field_range == (0, 0)):
        return None
    lattice, k = model.lattice, model.coupling_range[0] / model.temperature
    square = lattice.periodic == (True, True) and lattice.neighbors == 4 and min(model.shape) > 1
    if not (square and isinstance(model.packed_coupling, float) and 1e-100 < k < 300):
        return None
    rows, columns = model.shape
    angles = np.pi * np.arange(1, 2 * columns) / columns
    gammas = np.arccosh(math.cosh(2 * k) / math.tanh(2 * k) - np.cos(angles))
    # The first changes sign at the critical point.
    halves = rows / 2 * np.append(2 * k + math.log(math.tanh(k)), gammas)
    logs, products = [], []
    for part in (halves[0::2], halves[1::2]):
        logs.append(np.logaddexp(part, -part).sum())
        products.append(1 + np.tanh(part).prod())
    total = np.exp(np.subtract(logs, max(logs))) @ products
    return float(model.size / 2 * math.log(2 * math.sinh(2 * k)) + max(logs) + math.log(total / 2))
