"""The search for the highest proper maximum of a surface, from one start and then from more."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import Array
from fastinfer.inference.likelihood import starts
from fastinfer.inference.likelihood.centring import is_well_conditioned
from fastinfer.inference.likelihood.kinks import settle_on_kink
from fastinfer.inference.likelihood.labelling import nearest_twin
from fastinfer.inference.likelihood.named_methods import hill_climb
from fastinfer.inference.likelihood.prospecting import prospect
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.peak import Peak, Restricted, find_peak, lbfgs, newton, scattered_starts

_MANY_UNKNOWNS = 200
_MOST_PROSPECTED = 20
_SHORT_CLIMB = 50
_REGULAR = ("converged", "corner")
_LEVEL = ("flat", "diverging")
_FAILED = ("unbounded", "stalled", "exhausted", "not finite")


@dataclass
class Maximum:
    """The peak that won, the others that were found, and the number of searches made."""

    peak: Peak
    others: list[Peak] = field(default_factory=list)
    searches: int = 1


def maximize(
    surface: Surface,
    start: Array,
    *,
    further: int | None,
    max_iterations: int,
    chosen: bool,
    staged: bool,
    has_better_coordinates: Callable[[], bool] | None = None,
) -> Maximum | None:
    """Climb from `start`, then from `further` other points: by default as many as seem useful.

    `chosen` says that the user gave the start, and `staged` that it may be far from the data.
    The result is None if a first, short climb is ill-conditioned and `has_better_coordinates()`.
    """

    def begun(limit: int) -> _Search:
        search = _Search(surface, start, limit, chosen=chosen)
        search.begin(staged=staged and not surface.unimodal)
        search.max_iterations = max_iterations
        return search

    short = has_better_coordinates is not None and surface.dim <= _MANY_UNKNOWNS
    search = begun(min(max_iterations, _SHORT_CLIMB) if short else max_iterations)
    if has_better_coordinates and not is_well_conditioned(search.best) and has_better_coordinates():
        return None
    if short and search.best.status == "exhausted":
        search = begun(max_iterations)
    if further is None:
        settled = surface.unimodal and search.best.status not in _FAILED
        further = 0 if settled else _affordable_starts(surface, search.best)
    if further:
        search.retry_by_other_routes()
        search.scatter(further)
        search.prospect(further)
        search.restore_labels()
    search.settle()
    return Maximum(search.best, [p for p in search.peaks if p is not search.best], search.count)


def _affordable_starts(surface: Surface, first: Peak) -> int:
    """Eight, or fewer when there are so many rows that a lesser peak is rare and a search dear."""
    work = (np.nan_to_num(surface.rows) + surface.dim**2) * surface.dim
    if surface.dim > _MANY_UNKNOWNS:
        return 2
    if first.status not in _REGULAR or starts.has_components(surface):
        return 16 if work < 1e5 else 4
    return 8 if work < 2e4 else 4 if work < 2e5 else 2


class _Search:
    """The peaks found so far, and the `best` of them."""

    best: Peak

    def __init__(
        self, surface: Surface, start: Array, max_iterations: int, *, chosen: bool
    ) -> None:
        self.surface, self.start, self.max_iterations = surface, start, max_iterations
        self.peaks: list[Peak] = []
        self.count = 0
        self.chosen, self.staged = chosen, False

    def begin(self, *, staged: bool) -> None:
        """Make the first search; an error if no point near the start has a finite value."""
        self.staged = staged
        point = self._by_stages(self.start) if staged else self.start
        if staged and self.units is not None:
            self._climb(point, units=self.units)
        if not self.peaks:
            self.count = 1
            self.best = find_peak(self.surface, point, max_iterations=self.max_iterations)
            self.peaks.append(self.best)
        self.settle()

    def retry_by_other_routes(self) -> None:
        """Leave the same start in other ways, since on a rough surface the route matters."""
        if self.best.converged and self.units is None:
            return
        scaled = self._over(self.start, self.scales)
        self._climb(scaled if self.staged else self._by_stages(self.start))
        if self.units is not None:
            rest = self.sized
            self._climb(self._over(scaled, rest, units=self.units[rest], tolerance=1e-4))
        if self.best.status == "diverging":
            gone = np.abs(self.best.drift) > 0.1 * np.abs(self.best.point - self.start)
            self._climb(self._over(np.where(gone, self.start, self.best.point), ~gone))

    def scatter(self, count: int) -> None:
        """Start from other guesses, and from far around the best peak."""
        surface = self.surface
        limit = min(self.max_iterations, 100 + 2 * max(peak.iterations for peak in self.peaks))
        for point in self._further_starts(count):
            self._climb(point, limit=limit)
        if self.best.status == "stalled":  # Random steps can slide along an edge of the support.
            with np.errstate(all="ignore"):
                rng = np.random.default_rng(0)
                self._climb(hill_climb(surface, self.best.point, 3 * self.max_iterations, rng)[0])
        elif self.best.status == "exhausted":
            self._climb(self.best.point)

    def prospect(self, count: int) -> None:
        """Start at sizes taken from the data, if the start was a blind one or has failed."""
        surface = self.surface
        if not (surface.density.traced and surface.dim == surface.density.dim <= _MOST_PROSPECTED):
            return
        informed = self.chosen or starts.is_linear(surface)
        if self.best.status not in _REGULAR or not informed:
            for point in prospect(surface, count):
                self._climb(self._by_stages(point), limit=min(self.max_iterations, 150))

    def restore_labels(self) -> None:
        """Move to the twin of the best peak, if it has one, that is nearest to the given start."""
        if self.units is None or not self.best.converged:
            return
        twin = nearest_twin(self.surface, self.best, self.start, self.sized)
        if twin is not self.best.point and (peak := newton(self.surface, twin)).converged:
            self.peaks[self.peaks.index(self.best)] = self.best = peak

    def settle(self) -> None:
        """Finish a search that may have stopped at a corner."""
        if self.best.status in ("stalled", "flat", "exhausted"):
            corner = settle_on_kink(self.surface, self.best)
            if corner is not None:
                self.peaks[self.peaks.index(self.best)] = self.best = corner

    def _further_starts(self, count: int) -> Iterator[Array]:
        surface = self.surface
        if starts.has_components(surface):
            guesses = (starts.guessed_start(surface, attempt) for attempt in range(1, count + 1))
            yield from {guess.tobytes(): guess for guess in guesses}.values()
            count //= 2
        elif surface.density.priors:
            yield surface.initial_point()
        # Other peaks lie at distances that are fixed in the data's terms, not in standard errors.
        reach = max(100.0, 4 * float(np.sqrt(np.nan_to_num(surface.rows))))
        centre = self.best.point if self.best.status in _REGULAR else self.start
        for point in scattered_starts(self.best, count, reach):
            offset = point - self.best.point
            if self.best.status not in _REGULAR:
                sizes = np.where(centre, np.abs(centre), 1.0)
                offset = sizes * np.tanh(offset / np.maximum(np.abs(self.best.point), 1.0))
            yield self._drawn_in(
                centre, np.where(surface.transformed, np.clip(offset, -2, 2), offset)
            )

    def _drawn_in(self, centre: Array, offset: Array) -> Array:
        """Shorten an offset that ends far down an exponential wall, whence the climb is long."""
        for _ in range(6):
            usual = (
                100
                + self.best.distance(centre + offset) ** 2
                + 20 * np.nan_to_num(self.surface.rows)
            )
            if self.best.value - self.surface.logp(centre + offset) < usual:
                break
            offset = offset / 2
        return centre + offset

    @functools.cached_property
    def sized(self) -> NDArray[np.bool_]:
        """The coordinates whose size says something: neither logarithms nor scales."""
        return ~(self.surface.transformed | self.scales)

    @functools.cached_property
    def scales(self) -> NDArray[np.bool_]:
        return starts.coordinates_of(self.surface, "scale")

    @functools.cached_property
    def units(self) -> Array | None:
        """The sizes of the starting values, if the user chose them and none is zero."""
        if not (self.chosen and self.sized.any() and self.start[self.sized].all()):
            return None
        return np.where(self.sized, np.abs(self.start), 3.0)

    def _by_stages(self, point: Array) -> Array:
        """Fit the scales, which frees the search of the data's units; then all but the shapes.

        Until the location is about right, a shape would run off to infinity to explain the misfit.
        """
        point = self._over(point, self.scales)
        shapes = starts.coordinates_of(self.surface, "df", "dispersion")
        return self._over(point, ~shapes) if shapes.any() else point

    def _over(
        self, point: Array, free: NDArray[np.bool_], tolerance: float = 0.1, **options: Any
    ) -> Array:
        """Roughly maximise over some coordinates, unless that leads nowhere."""
        if not free.any() or free.all():
            return point
        part = Restricted(self.surface, point, free)
        peak = newton(part, part.start, tolerance=tolerance, **options)
        return part.whole(peak.point) if peak.converged else point

    def _approach(self, point: Array) -> Array:
        if self.surface.dim <= _MANY_UNKNOWNS:
            return point
        return lbfgs(self.surface.value_and_grad, point, max_iterations=self.max_iterations).point

    def _climb(self, point: Array, units: Array | None = None, limit: int | None = None) -> None:
        self.count += 1
        known = [peak for peak in self.peaks if peak.converged]
        point = self._approach(point)
        if any(peak.distance(point) < 0.25 for peak in known):
            return
        limit = limit or self.max_iterations
        peak = newton(
            self.surface,
            point,
            units=units,
            known=known,
            max_iterations=limit,
            costly=self.surface.costly,
        )
        if peak.status == "not finite" or peak in self.peaks:
            return
        if peak.converged and any(other.distance(peak.point) < 0.01 for other in known):
            return
        self.peaks.append(peak)
        if len(self.peaks) == 1 or self._beats(peak, self.best):
            self.best = peak

    def _beats(self, peak: Peak, best: Peak) -> bool:
        rise, rounding = peak.value - best.value, best.rounding
        if "unbounded" in (peak.status, best.status):
            # A pole at a few rows is spurious. One at every row is an exact fit.
            exact = abs(rise) > 10 * self.surface.rows
            spurious = best.status == "unbounded" and peak.status not in _FAILED and not exact
            return spurious or (exact and rise > 0 and best.status != "unbounded")
        if best.status in _FAILED:
            return peak.status not in _FAILED or rise > rounding
        if peak.status in _REGULAR:
            return rise > rounding
        if peak.status in _LEVEL and rise > 1e-4 + rounding:
            return best.status in _LEVEL or self._is_on_bound(peak)
        return False

    def _is_on_bound(self, peak: Peak) -> bool:
        surface, moving = self.surface, np.abs(peak.drift) > 1e-3
        if peak.status != "diverging" or not surface.transformed[moving].all():
            return False
        far = peak.point + 1e6 * np.where(moving, peak.drift, 0.0)
        return bool(np.isfinite(surface.values(surface.natural, far)).all())
