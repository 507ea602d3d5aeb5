"""Starts for a nonlinear model whose unknowns have no starting values, in the data's own units.

Nearly every unknown has the size of a value in the data, of a spread, or of a ratio of these. A few
chains try such sizes at random, keeping what is higher, and so do not depend on the units.
"""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer.arguments import Array
from fastinfer.inference.likelihood.surface import Surface

_ROUNDS, _TRIALS = 5, 24
_MOST_ARRAYS, _MOST_VALUES_READ = 4, 2000


def prospect(surface: Surface, count: int) -> Array:
    """Return `count` points that are fairly high, as rows."""
    rng, pool = np.random.default_rng(0), _sizes_in_data(surface)
    logged = _logarithms(surface)

    def draw(*shape: int) -> Array:
        sizes = rng.choice(pool, (*shape, surface.dim))
        plain = sizes * np.where(rng.random(sizes.shape) < 0.2, -1, 1)
        others = np.where(surface.transformed, rng.normal(size=sizes.shape), plain)
        return np.where(logged, np.log(np.abs(sizes)), others)

    points, chains = draw(count), np.arange(count)
    for attempt in range(_ROUNDS):
        redrawn = rng.random((count, _TRIALS, surface.dim)) < (1.5 / surface.dim if attempt else 1)
        redrawn[:, 0] = False
        trials = np.where(redrawn, draw(count, _TRIALS), points[:, None])
        heights = np.nan_to_num(surface.logp(trials), posinf=-np.inf)
        points = trials[chains, heights.argmax(axis=1)]
    return points


def _logarithms(surface: Surface) -> NDArray[np.bool_]:
    """The coordinates that are the logarithm of a distance from one bound."""
    mask = np.zeros(surface.dim, dtype=bool)
    for name, value in surface.constrain(np.full(surface.dim, 100.0)).items():
        if np.size(value) == mask[surface.slices[name]].size:
            mask[surface.slices[name]] = np.abs(np.ravel(value)) > 1e40
    return mask


def _sizes_in_data(surface: Surface) -> Array:
    """Nonzero values, spreads, variances, their reciprocals and ratios, and numbers near 1."""
    terms = [term.rows for term in surface.density.terms.values()]
    found = (part.value for part in expr.walk(terms) if not (part.args or part.varies))
    arrays = [value for value in found if isinstance(value, np.ndarray) and value.size > 2]
    samples = [1.0 * a.flat[:: a.size // _MOST_VALUES_READ + 1] for a in arrays[:_MOST_ARRAYS]]
    with np.errstate(all="ignore"):
        sizes, spreads = [0.3, 1.0, 3.0], np.array([sample.std() for sample in samples])
        for sample, spread in zip(samples, spreads, strict=True):
            sizes += [*np.quantile(sample, [0.1, 0.3, 0.5, 0.7, 0.9, 1.0], method="nearest")]
            sizes += [spread / 3, spread, spread**2 / 3, 1 / spread]
        sizes += [first / second for first, second in itertools.permutations(spreads, 2)]
    pool = np.array(sizes)
    return np.asarray(pool[np.isfinite(pool) & (pool != 0)])
