"""For each kind of image: estimates the noise, and runs the models that suit it."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer.errors import InputError
from fastinfer.imaging import flips, impulses, noise, restoration, scans
from fastinfer.imaging.planes import Planes
from fastinfer.imaging.windows import Mask, Pixels, filled

# Estimated noise counts if white and over the first share of the contrast, or if over the second.
_FAINT, _UNMISTAKABLE = 0.012, 0.045
_PILED = 0.002  # More than this share of the pixels at an extreme were clipped to it.
_STRAYS = 0.001  # The share of denoised pixels that may still lie far below the ink.
_SAMPLE = 1 << 14


class Options(NamedTuple):
    """The checked arguments of `denoise`; None means that it is to be estimated."""

    kind: str | None
    level: float | None
    coupling: float | None
    neighbors: int
    threads: int
    progress: bool | None


class Answer(NamedTuple):
    """New values for the planes, their uncertainty, and the parameters behind them."""

    values: Pixels
    uncertainty: Pixels
    parameters: dict[str, Any]


def two_values(planes: Planes) -> list[Pixels] | None:
    """Return each plane's low and high value, if none has a third."""
    pairs = [np.array([plane.min(), plane.max()]) for plane in planes.values]
    for plane, (low, high) in zip(planes.values, pairs, strict=True):
        if plane.dtype != bool and ((plane != low) & (plane != high)).any():
            return None
    return pairs


def two_level(planes: Planes, pairs: list[Pixels], options: Options) -> Answer:
    """Remove flips from each plane; planes with the same pattern share the work."""
    rate = options.level
    if rate is not None:
        rate /= 1 + (options.kind == "salt_and_pepper")
        if rate >= 0.5:
            raise InputError(f"noise must flip under half of the pixels, not {rate:g} of them.")
    values, doubts = np.empty_like(planes.values), np.empty(planes.values.shape, np.float32)
    seen: Pixels | None = None
    model = flips.FlipModel(0.0, 0.0)
    for index, pair in enumerate(pairs):
        known = None if planes.known is None else planes.known[index]
        spins = (planes.values[index] == pair[1]).view(np.int8) * 2 - 1
        if known is not None:
            spins *= known
        if pair[0] == pair[1]:  # A constant channel has nothing to say about the noise.
            values[index], doubts[index] = pair[0], 0
            continue
        if seen is None or not np.array_equal(spins, seen):
            seen, model = spins, flips.fit_flips(spins, rate, options.coupling)
            means = _mean_spins(spins, known, model, options)
        values[index] = _either(means > 0, pair)
        _doubt(means, out=doubts[index])
    found = {"flip_probability": model.probability, "coupling": model.coupling}
    return Answer(values, doubts, {"noise": "flip" if model.probability else "none", **found})


def _mean_spins(
    spins: Pixels, known: Mask | None, model: flips.FlipModel, options: Options
) -> Pixels:
    if not model.probability and known is None:
        return spins.astype(np.float32)
    field = spins * np.float32(min(model.evidence, 50))
    if known is not None:
        # Order spreads into a wide gap too slowly, so a faint field from further off leads it.
        field += 0.05 * filled(spins.astype(np.float32), known)[0] * ~known
    return flips.posterior_means(field, model.coupling, options.threads, options.progress)


def _either(high: Mask, pair: Pixels) -> Pixels:
    """Choose by bits, which is many times faster than `where` on a mask with no pattern."""
    if pair.dtype.itemsize > 8:
        return np.asarray(np.where(high, pair[1], pair[0]))
    low, top = pair.view(f"u{pair.dtype.itemsize}")
    return np.asarray((high * (low ^ top) ^ low).view(pair.dtype))


def _doubt(means: Pixels, out: Pixels | None = None) -> Pixels:
    doubt: Pixels = np.abs(means, out=out)
    doubt *= -0.5
    doubt += 0.5
    return doubt


class _Restored:
    """A continuous image scaled to [0, 1], with its gaps filled and its noise removed."""

    def __init__(self, planes: Planes, options: Options):
        self.options, self.known = options, planes.known
        self.low, self.high = float(planes.values.min()), float(planes.values.max())
        self.span = (self.high - self.low) or 1.0
        self.unit: Pixels = np.empty(planes.values.shape, np.float32)
        if not math.isfinite(self.span):
            raise InputError("image spans more than the largest number; scale it down.")
        wide = np.result_type(planes.values.dtype, np.float32)
        np.divide(np.subtract(planes.values, self.low, dtype=wide), self.span, out=self.unit)
        self.parameters: dict[str, Any] = {"noise": "none"}
        self._find_impulses()
        self.variances = np.zeros((), np.float32)
        self.seen: Pixels = self.unit
        if self.known is not None:
            self.seen, self.variances = restoration.fill_missing(
                self.unit, self.known, *options[-2:]
            )
        self.sigma, self.means = self._sigma(), self.seen
        if self.sigma:
            self._remove_gaussian()
        self.parameters["sigma"] = self.sigma * self.span

    def _find_impulses(self) -> None:
        kind, level = self.options[:2]
        known = np.broadcast_to(True if self.known is None else self.known, self.unit.shape)
        pairs = list(zip(self.unit, known, strict=True))
        if kind is None and level is None and any(impulses.has_impulses(*pair) for pair in pairs):
            kind = "salt_and_pepper"
        if kind != "salt_and_pepper":
            return
        if level is not None and level >= 1:
            raise InputError(f"noise must hit under all of the pixels, not {level:g} of them.")
        found = [impulses.find_impulses(*pair, level) for pair in pairs]
        left = known & ~np.stack([each.mask for each in found])
        if not left.all() and left.reshape(len(left), -1).any(axis=1).all():
            self.known = left
        fraction = float(np.mean([each.fraction for each in found]))
        self.parameters |= {"noise": kind, "impulse_fraction": fraction}

    def _sigma(self) -> float:
        sample = self.seen.ravel()[:: self.seen.size // _SAMPLE | 1]
        self.clipped = [
            bool(np.count_nonzero(sample == end) > 1 + _PILED * len(sample)) for end in (0, 1)
        ]
        kind, level = self.options[:2]
        if level is not None and kind in (None, "gaussian"):
            return min(level / self.span, 1e6)
        floors = [
            noise.gaussian_floor(
                plane, None if self.known is None else self.known[index], any(self.clipped)
            )
            for index, plane in enumerate(self.seen)
        ]
        sigma = math.sqrt(np.mean([floor.variance for floor in floors]))
        ranked = np.sort(sample)
        contrast = ranked[-1 - len(ranked) // 200] - ranked[len(ranked) // 200]
        least = _FAINT if all(floor.white for floor in floors) else _UNMISTAKABLE
        return sigma if kind == "gaussian" or sigma > least * contrast else 0.0

    def _remove_gaussian(self) -> None:
        self.means, variances = restoration.remove_gaussian(
            self.seen, self.known, self.sigma, *self.options[-3:]
        )
        self.variances = np.maximum(self.variances, variances, out=variances)
        if any(self.clipped):
            self.means = restoration.unclipped(self.means, self.sigma, *self.clipped)
        if self.parameters["noise"] == "none":
            self.parameters["noise"] = "gaussian"


def continuous(planes: Planes, levels: int | None, options: Options) -> Answer:
    """Restore a grey or colour image."""
    restored, dtype = _Restored(planes, options), planes.values.dtype
    spread = np.broadcast_to(np.sqrt(restored.variances), planes.values.shape)
    uncertainty = np.multiply(spread, restored.span, dtype=np.result_type(dtype, np.float32))
    if restored.means is restored.unit and levels is None:
        return Answer(planes.values, uncertainty, restored.parameters)
    unit = restored.means.clip(0, 1)
    if levels is not None:
        unit = np.rint(unit * (levels - 1)) / (levels - 1)
    values = np.multiply(unit, restored.high - restored.low, dtype=uncertainty.dtype)
    values += restored.low
    if dtype.kind != "f":
        np.rint(values, out=values)
    # The largest 64-bit integers round up, out of their type.
    top = (
        restored.high
        if restored.high < 2**63 or dtype.kind == "f"
        else math.nextafter(restored.high, 0)
    )
    values = values.clip(restored.low, top, out=values)
    if not restored.sigma and levels is None and restored.known is not None:
        values = np.where(restored.known, planes.values, values.astype(dtype))
    return Answer(values, uncertainty, restored.parameters)


def scan(planes: Planes, options: Options) -> Answer:
    """Decide between ink and paper at each pixel of a grey or colour image."""
    restored = _Restored(
        planes, options._replace(kind=None, level=None) if options.kind == "flip" else options
    )
    grey, smooth = restored.seen.mean(axis=0), restored.means.mean(axis=0)
    # Light multiplies brightness, which has its zero at black; data below zero have no such point.
    darkest = float(np.quantile(smooth, _STRAYS))
    black = darkest if restored.low + darkest * restored.span < 0 else -restored.low / restored.span
    sigma = restored.sigma / math.sqrt(len(restored.seen))
    field, coupling = scans.paper_evidence(grey - black, smooth - black, sigma)
    coupling = coupling if options.coupling is None else options.coupling
    means = flips.posterior_means(field, coupling, *options[-2:])
    shades = [np.median(smooth[part] if part.any() else smooth) for part in (means <= 0, means > 0)]
    pair = _ink_and_paper(
        planes.values.dtype, *(restored.low + restored.span * float(s) for s in shades)
    )
    parameters = restored.parameters | {"coupling": coupling}
    return Answer(_either(means > 0, pair)[None], _doubt(means)[None], parameters)


def _ink_and_paper(dtype: np.dtype[Any], ink: float, paper: float) -> Pixels:
    """Return black and white if the scale is evident, or else the typical shades themselves."""
    if dtype.kind == "b" or (dtype.kind == "f" and ink > -0.25 and paper < 1.25):
        return np.array([0, 1], dtype)
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return np.array([0, np.iinfo(dtype).max], dtype)
    return np.array([ink, paper]).astype(dtype)
