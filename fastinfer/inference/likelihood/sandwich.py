"""The spread of the scores, from which come errors that do not trust the model's variance."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import InputError, ShapeError
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.model.plates import plate_of_groups


def score_products(surface: Surface, point: Array, clusters: Any = None) -> Array:
    """Sum the outer products of each row's score, or of each cluster's total score."""
    if clusters is not None:
        totals = _cluster_totals(surface, point, clusters)
        return totals.T @ totals
    products = np.zeros((surface.dim, surface.dim))
    for _, scores, weights in surface.scores(point):
        if np.ndim(weights):  # A row of weight w is w rows, and its score is their total.
            scores = scores / np.sqrt(np.where(weights, weights, 1.0))[:, None]
        products += scores.T @ scores
    return products


def _cluster_totals(surface: Surface, point: Array, clusters: Any) -> Array:
    plate, positions = plate_of_groups("clusters", "clusters", clusters)
    if len(plate) < 2:
        raise InputError("clusters must hold at least two different labels.")
    totals = np.zeros((len(plate), surface.dim))
    for name, scores, _ in surface.scores(point):
        if len(scores) != positions.size:
            raise ShapeError(
                f"clusters has {positions.size} labels, but the term {name!r} has {len(scores)} "
                "rows; give one label for each row."
            )
        for total, column in zip(totals.T, scores.T, strict=True):
            total += np.bincount(positions.ravel(), column, len(plate))
    return totals
