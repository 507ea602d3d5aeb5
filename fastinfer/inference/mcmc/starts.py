"""Where chains begin: dispersed around each peak that matters, or else around the initial point."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.errors import (
    InferenceError,
    InputError,
    InputTypeError,
    UnsupportedError,
    unknown_name,
)
from fastinfer.inference.mcmc.approach import Region, approach
from fastinfer.inference.mcmc.chain import Chain, Settings, default_step_size, default_target_accept
from fastinfer.inference.mcmc.metric import DENSE_LIMIT, Metric, leapfrog_seconds, with_structure
from fastinfer.inference.peak import Peak, climb_from_each, find_peaks, scattered_starts
from fastinfer.seeding import Seed, as_generator, new_streams

if TYPE_CHECKING:
    from fastinfer.model import Density

Init = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

_JITTER = 2.0
_OVERDISPERSION = 2.0
_NEGLIGIBLE_LOG_MASS = 12.0
_NEAR_STARTS = 8
_FAR_STARTS = 8
_NEWTON_LIMITS: dict[str, Any] = {"tolerance": 1e-2, "max_iterations": 60}
_ATTEMPTS = 100
_DROP_PER_COORDINATE = 100.0


def start_chains(
    density: Density, settings: Settings, count: int, init: Init, rng: Seed
) -> list[Chain]:
    """Return chains that are ready for warm-up."""
    generator = as_generator(rng)
    streams, finder = new_streams(generator, count), _Finder(density, generator)
    with np.errstate(all="ignore"):
        points = finder.scattered(count) if init is None else finder.given(init, count)
    peaks = _peaks_that_matter(density, points, settings)
    with np.errstate(all="ignore"):
        region = None if peaks or init is not None else approach(density)
        points = points if region is None else finder.scattered(count, region)
    metrics = [_curvature_metric(peak, settings) for peak in peaks]
    step_size = default_step_size(settings.method, density.dim)
    target = default_target_accept(settings.method, density.dim)
    chains = []
    for index, (point, stream) in enumerate(zip(points, streams, strict=True)):
        if peaks:
            peak, metric = peaks[index % len(peaks)], metrics[index % len(peaks)]
            point = finder.around(peak) if init is None else point
        else:
            metric = Metric.diagonal(finder.rough_scale(point) if region is None else region.widths)
        chains.append(Chain(point.copy(), stream, metric, step_size, target, has_shape=bool(peaks)))
    return chains


def _is_worth_climbing(density: Density, settings: Settings) -> bool:
    if not density.traced:
        return density.dim <= 30  # Its Hessian comes from differences.
    if any(unknown.hierarchical for unknown in density.model.unknowns.values()):
        return False  # The joint mode, if there is one, lies in a funnel's neck.
    chain_seconds = 1e4 * leapfrog_seconds(settings.gradient_seconds, density.dim)
    return density.dim <= DENSE_LIMIT and 2e-9 * density.dim**3 < chain_seconds


def _peaks_that_matter(density: Density, starts: Array, settings: Settings) -> list[Peak]:
    """Climb from each start, and keep the regular peaks whose mass is not negligible."""
    if not _is_worth_climbing(density, settings):
        return []
    try:
        peaks = find_peaks(density, starts[:_NEAR_STARTS], **_NEWTON_LIMITS)
    except (InferenceError, UnsupportedError):  # NUTS can do without second derivatives.
        return []
    if not peaks[0].converged or any(peak.value > peaks[0].value + 1 for peak in peaks):
        return []
    # A few unknowns are searched quickly, and beside a costly gradient the search is not felt.
    if not density.unimodal and (density.dim <= 5 or settings.gradient_seconds > 1e-6):
        far = scattered_starts(peaks[0], _FAR_STARTS)
        peaks = climb_from_each(density, far, peaks, **_NEWTON_LIMITS)
    regular = sorted((p for p in peaks if p.converged), key=lambda peak: -peak.log_integral)
    return [p for p in regular if p.log_integral > regular[0].log_integral - _NEGLIGIBLE_LOG_MASS]


def _curvature_metric(peak: Peak, settings: Settings) -> Metric:
    scale = peak.covariance.diagonal() ** 0.25 / peak.curvature.diagonal() ** 0.25
    full = Metric.from_covariance(peak.covariance, scale)
    return with_structure(full, settings.metric, settings.gradient_seconds)


class _Finder:
    """Finds points at which the density and its gradient are finite."""

    def __init__(self, density: Density, generator: np.random.Generator) -> None:
        self.density, self.generator = density, generator
        self.function = density.point_function()

    def height(self, point: Array) -> float:
        value, gradient = self.function(point)
        return value if math.isfinite(value) and np.isfinite(gradient).all() else -math.inf

    def scattered(self, count: int, region: Region | None = None) -> Array:
        """Start in opposite pairs, so that modes on both sides of the centre are seen."""
        centre, widths = region or (self.density.initial_point(), 1.0)
        offsets = widths * self.generator.uniform(
            -_JITTER, _JITTER, ((count + 1) // 2, len(centre))
        )
        paired = np.stack([offsets, -offsets], axis=1).reshape(-1, len(centre))
        points = (self.finite_near(centre, offset) for offset in paired[:count])
        return np.array([self.off_the_cliff(centre, point) for point in points])

    def off_the_cliff(self, centre: Array, point: Array) -> Array:
        """Draw in the coordinates that make the density far lower than at the centre.

        A slope on a covariate in the hundreds can put a rate at e^200, from where no chain returns.
        """
        height = self.height(centre)
        lowest = height - abs(height) - _DROP_PER_COORDINATE * len(centre)
        for _ in range(_ATTEMPTS):
            value, gradient = self.function(point)
            if value >= lowest:
                break
            drops = gradient * (centre - point)
            for steep in (drops >= 0.1 * drops.max(), True):
                nearer = np.where(steep, centre + (point - centre) / 4, point)
                if self.height(nearer) > value:
                    point = nearer
                    break
        return point

    def finite_near(self, centre: Array, offset: Array) -> Array:
        # Nearer and nearer if the centre is in the support, and otherwise further and further.
        reach = 1.0
        for _ in range(_ATTEMPTS):
            if self.height(centre + offset) > -math.inf:
                return centre + offset
            reach *= 0.5 if self.height(centre) > -math.inf else 1.1
            offset = reach * self.generator.uniform(-_JITTER, _JITTER, len(centre))
        raise InferenceError(
            "The log density or its gradient is not finite at the start, nor at "
            f"{_ATTEMPTS} points around it. {self.density.explain(centre)} Give the unknowns "
            "starting values with init=, or bounds."
        )

    def around(self, peak: Peak) -> Array:
        """Draw from a widened normal, but not far below where a normal density would be."""
        whitened = _OVERDISPERSION * self.generator.normal(size=len(peak.point))
        offset, lowest = peak.root @ whitened, peak.value - whitened @ whitened - 5
        while self.height(peak.point + offset) < lowest and offset.any():
            offset /= 2
        return np.asarray(peak.point + offset)

    def given(self, init: Any, count: int) -> Array:
        each = [init] * count if isinstance(init, Mapping) else init
        if not (isinstance(each, Sequence) and all(isinstance(one, Mapping) for one in each)):
            raise InputTypeError(
                "init must be a dict of the unknowns' values, or a list with one for each chain, "
                f"not {init!r}."
            )
        if len(each) != count:
            raise InputError(f"init has {len(each)} starts, but there are {count} chains.")
        defaults = self.density.constrain(self.density.initial_point())
        for name in (name for one in each for name in one if name not in defaults):
            raise unknown_name("parameter", name, defaults)
        points = np.array([self.density.unconstrain({**defaults, **one}) for one in each])
        for point in points:
            if self.height(point) == -math.inf:
                raise InputError(f"A chain cannot start at init. {self.density.explain(point)}")
        return points

    def rough_scale(self, point: Array) -> Array:
        """Guess that a coordinate with a steep gradient is a narrow one."""
        return np.asarray(np.clip(np.abs(self.function(point)[1]), 1.0, 1e40) ** -0.5)
