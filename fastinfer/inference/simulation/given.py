"""Reads a posterior in any of its forms, and lines its plate labels up with a model's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array, float_array
from fastinfer.errors import InputError, InputTypeError, ModelError, ShapeError
from fastinfer.inference.results import Posterior
from fastinfer.model import Model
from fastinfer.model.nodes import Unknown
from fastinfer.model.plates import Plate
from fastinfer.model.validation import blaming


class _Stored(NamedTuple):
    """Draws (count, ...) of one unknown, with the labels of each axis where they are known."""

    values: Array
    labels: Sequence[Sequence[Hashable] | None]


@dataclass(frozen=True)
class Given:
    """A posterior's draws of one unknown; `sources` says where each position of an axis is in them.

    A source of -1 is a label that the posterior has not seen.
    """

    values: NDArray[Any]
    sources: list[NDArray[np.intp]]

    def placed(self, from_prior: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the draws in the model's order, with new labels filled in from the prior."""
        values = self.values
        for axis, source in enumerate(self.sources, 1):
            if not np.array_equal(source, np.arange(values.shape[axis])):
                values = values.take(source[source >= 0], axis=axis)
        if all((source >= 0).all() for source in self.sources):
            return values
        whole = from_prior()
        seen = [np.flatnonzero(source >= 0) for source in self.sources]
        whole[np.ix_(np.arange(len(whole)), *seen)] = values
        return whole


def read_posterior(
    posterior: Any, model: Model, count: int, rng: np.random.Generator
) -> dict[str, Given]:
    """Return `count` joint draws of the model's unknowns that the posterior has."""
    stored = _read(posterior, model.unknown_names)
    _require_cover(model, stored)
    lengths = {len(each.values) for each in stored.values()}
    if len(lengths) > 1 or 0 in lengths:
        raise ShapeError(f"posterior must have equally many draws of each unknown, not {lengths}.")
    rows = _spread_rows(max(lengths, default=1), count, rng)
    given = {}
    for name, (values, labels) in stored.items():
        unknown = model.unknowns[name]
        with blaming(unknown.title):
            chosen = values[rows].astype(np.int64) if unknown.support.discrete else values[rows]
            given[name] = Given(chosen, _sources(unknown, values.shape[1:], labels))
    return given


def _read(posterior: Any, names: tuple[str, ...]) -> dict[str, _Stored]:
    if isinstance(posterior, Posterior) or hasattr(posterior, "estimate"):
        fitted = posterior.model.unknowns
        return {
            name: _Stored(
                _of_result(posterior, name), [p and p.labels for p in fitted[name].plates]
            )
            for name in names
            if name in fitted
        }
    group = getattr(posterior, "posterior", posterior)
    if hasattr(group, "data_vars"):
        return {name: _of_xarray(group[name]) for name in names if name in group.data_vars}
    if isinstance(posterior, Mapping):
        arrays = {n: np.atleast_1d(float_array(n, posterior[n])) for n in names if n in posterior}
        return {name: _Stored(each, [None] * (each.ndim - 1)) for name, each in arrays.items()}
    raise InputTypeError(
        "posterior must be a result, a Fit, ArviZ data (read a file with arviz.from_netcdf) or a "
        f"dict of draws, not {type(posterior).__name__}."
    )


def _of_result(result: Any, name: str) -> Array:
    if not isinstance(result, Posterior):
        return np.asarray(result.estimate[name], dtype=np.float64)[None]
    return np.concatenate(result.draws(name))


def _of_xarray(array: Any) -> _Stored:
    sampled = [axis for axis in ("chain", "draw", "sample") if axis in array.dims]
    array = array.transpose(*sampled, ...)
    own = array.dims[len(sampled) :]
    values = float_array(str(array.name), array.values).reshape(-1, *array.shape[len(sampled) :])
    # ArviZ numbers an axis that has no labels, and names it after its variable.
    labelled = [
        not str(axis).startswith(f"{array.name}_dim_") and axis in array.coords for axis in own
    ]
    return _Stored(
        values,
        [list(array[a].values) if has else None for a, has in zip(own, labelled, strict=True)],
    )


def _require_cover(model: Model, stored: Mapping[str, _Stored]) -> None:
    """An unknown may be new, but not if the posterior is silent on one that others rest on."""
    if model.unknown_names and not stored:
        raise InputError(f"posterior has none of the unknowns {', '.join(model.unknown_names)}.")
    for name in stored:
        for parent in model.parents(name):
            if parent in model.unknowns and parent not in stored:
                raise InputError(f"posterior has {name!r} but not {parent!r}, on which it depends.")


def _spread_rows(available: int, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Use every draw equally often, in order, and a random selection for the remainder."""
    remainder = np.sort(rng.choice(available, count % available, replace=False))
    return np.append(np.arange(count - len(remainder)) % available, remainder)


def _sources(
    unknown: Unknown, shape: tuple[int, ...], labels: Sequence[Sequence[Hashable] | None]
) -> list[NDArray[np.intp]]:
    mismatch = ShapeError(
        f"it has shape {unknown.shape}, but the posterior's draws have shape {shape}. Only an axis "
        "with plate labels on both sides may change."
    )
    if len(shape) != len(unknown.shape):
        raise mismatch
    sources = []
    for plate, size, old_size, old in zip(
        unknown.plates, unknown.shape, shape, labels, strict=True
    ):
        if plate is not None and old is not None:
            sources.append(_positions(plate, old))
        elif size == old_size:
            sources.append(np.arange(size))
        else:
            raise mismatch
    joint = sources[len(sources) - unknown.support.event_ndim :]
    if any((source < 0).any() for source in joint):
        raise ModelError(
            "its prior ties its elements together, so new labels cannot be drawn on their own. "
            "Fit the model again with those labels on the plate."
        )
    return sources


def _positions(plate: Plate, old: Sequence[Hashable]) -> NDArray[np.intp]:
    """Stored data keep some labels only as text, so text is the second way to match."""
    by_label = {label: at for at, label in enumerate(old)}
    return np.array([by_label.get(each, by_label.get(str(each), -1)) for each in plate.labels])
