"""A posterior as ArviZ data: an InferenceData under ArviZ 0.x, a DataTree under 1.x."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.extras import require

if TYPE_CHECKING:
    from fastinfer.inference.results.posterior import Posterior
    from fastinfer.model import Model


def export(posterior: Posterior, log_likelihood: bool) -> Any:
    """Gather the draws, the sampler's statistics, the data and the pointwise log likelihood."""
    arviz = require("arviz", "to_arviz")
    model = posterior.model
    terms = posterior.density.pointwise if log_likelihood else {}
    groups = {
        "posterior": {name: posterior.draws(name) for name in posterior.names},
        "sample_stats": dict(posterior._sample_stats()),
        "log_likelihood": {name: posterior._drawn(term) for name, term in terms.items()},
        "observed_data": {name: model.observed_values(name) for name in model.observed_names},
    }
    filled = {group: arrays for group, arrays in groups.items() if arrays}
    coords, dims = _axes(model, (*posterior.names, *model.observed_names))
    datasets = {
        group: _dataset(arrays, coords, dims, sampled=group != "observed_data")
        for group, arrays in filled.items()
    }
    datasets["posterior"].attrs.update(_attributes(posterior))
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    import xarray

    return xarray.DataTree.from_dict(datasets)


def _axes(model: Model, names: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Name each axis after its plate, where no variable or earlier axis has taken that name."""
    coords: dict[str, Any] = {}
    dims: dict[str, list[str]] = {name: [] for name in names}
    for name, axes in dims.items():
        for position, plate in enumerate(model.plates_of(name)):
            axis = f"{name}_dim_{position}" if plate is None else plate.name
            while axis in (*names, *axes, "chain", "draw"):
                axis += "_"
            axes.append(axis)
            if plate is not None:
                coords[axis] = _storable(plate.labels)
    return coords, dims


def _storable(labels: Any) -> Any:
    """Keep numbers and dates as they are; netCDF holds anything else only as text."""
    if len({type(label) for label in labels}) == 1 and np.ndim(labels[0]) == 0:
        array = np.asarray(labels)
        if array.dtype.kind in "iufM":
            return array
    return np.array([str(label) for label in labels])


def _dataset(
    arrays: dict[str, Any], coords: dict[str, Any], dims: dict[str, list[str]], *, sampled: bool
) -> Any:
    import xarray

    leading = ["chain", "draw"] if sampled else []
    variables = {}
    for name, values in arrays.items():
        # A multivariate term's log likelihood lacks the last axis of its observations.
        count = np.ndim(values) - len(leading)
        own = dims.get(name, [])[:count]
        own += [f"{name}_dim_{position}" for position in range(len(own), count)]
        variables[name] = ([*leading, *own], np.asarray(values))
    dataset = xarray.Dataset(variables)
    sizes = dataset.sizes.items()
    return dataset.assign_coords({axis: coords.get(axis, np.arange(n)) for axis, n in sizes})


def _attributes(posterior: Posterior) -> dict[str, Any]:
    attributes = {
        "inference_library": "fastinfer",
        "method": posterior.method,
        "check": str(posterior.check),
        "log_evidence": posterior.log_evidence,
        "log_evidence_error": posterior.log_evidence_error,
    }
    return {key: value for key, value in attributes.items() if value is not None}
