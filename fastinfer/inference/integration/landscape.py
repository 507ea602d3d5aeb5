"""What lies beyond a density's first peak: other peaks, and tails that do not fall away."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from fastinfer import expr
from fastinfer._kernels import quadrature as kernels
from fastinfer._kernels import runner
from fastinfer.arguments import Array
from fastinfer.inference.integration import alignment, tails
from fastinfer.inference.integration.branches import branch_tops
from fastinfer.inference.integration.frames import Frame
from fastinfer.inference.integration.problem import fit_piece
from fastinfer.inference.integration.target import Target
from fastinfer.inference.peak import Peak, find_peak

if TYPE_CHECKING:
    from fastinfer.model import Density

MAX_PEAKS = 32
_NEGLIGIBLE = 45.0  # A peak this far below the greatest, in log mass, is left out.
_WIDEST = 12.0  # The log of how much wider than a known peak, on each axis, a lower one may be.
_MOST_POLISHED = 3 * MAX_PEAKS
_QUICK_SECONDS = 0.02
_THOROUGH_SECONDS = 0.3
_MAX_CLIMBING_DIM = 200
_MOST_AXES = 10
_SLOW_CLIMB = 4  # A limit must hold for climbs that take this many times the usual steps.
_MIXING = {"logaddexp", "logsumexp", "maximum", "max", "sin", "cos"}

_mixes: WeakKeyDictionary[Density, bool] = WeakKeyDictionary()


@dataclass
class Landscape:
    """The frames of a density's peaks, and what would make integrating over them unsound.

    Attributes
    ----------
    frames : list of Frame
        The peak above the initial point comes first.
    peaks : list of Peak
        One for each frame.
    reasons : list of str
        Each is enough to fail a check.
    improper : bool
        Whether the density fails to fall away in some direction.
    unreachable : float
        The share of the mass that lies closer to a bound than floating point can tell.
    """

    frames: list[Frame] = field(default_factory=list)
    peaks: list[Peak] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    improper: bool = False
    unreachable: float = 0.0


@np.errstate(all="ignore")
def survey(
    density: Density, target: Target, peaks: Sequence[Peak] = (), seconds: float = math.inf
) -> Landscape:
    """Probe the far tails, and climb from scattered starts to find further peaks.

    `target` gives the density's batches, and `peaks` are any that are known already. `seconds`
    limits the estimated cost of the climbs, unless they find a second peak.
    """
    explorer = _Explorer(density, target)
    first, *others = peaks or [find_peak(density)]
    explorer.add(first, explorer.frame_of(first))
    for peak in others:
        explorer.consider(peak)
    land = explorer.land
    direction, land.unreachable = tails.probe(target, land.frames[0], first)
    if direction is not None:
        explorer.note_improper(direction)
    elif density.has_gradient and density.dim <= _MAX_CLIMBING_DIM:
        explorer.search(seconds / _SLOW_CLIMB)
    return land


def _is_mixture(density: Density) -> bool:
    """Whether the log density has operations that commonly make several peaks."""
    if density not in _mixes:
        nodes = [node for node in expr.walk([density.log_density]) if node.varies]
        logged = [node.args[0] for node in nodes if node.op.name == "log"]
        _mixes[density] = any(node.op.name in _MIXING for node in nodes) or any(
            node.op.name in ("sum", "matmul")
            or (node.op.name == "add" and all(part.varies for part in node.args))
            for node in logged
        )
    return _mixes[density]


@lru_cache(maxsize=32)
def _scatter(count: int, dim: int) -> tuple[Array, Array]:
    """Return starts in whitened units, from 3 sds out to very many, and starts in plain units."""
    directions = tails.directions(count, dim)
    fractions = (np.arange(count)[:, None] + 0.5) / count
    whitened = directions * 3 * np.exp(2.5 * fractions + 8 * fractions**6)
    plain = directions[: count // 4] * math.sqrt(dim) * np.geomspace(0.5, 30, count // 4)[:, None]
    return whitened, plain


class _Explorer:
    def __init__(self, density: Density, target: Target) -> None:
        self.density, self.target, self.land = density, target, Landscape()
        self.budget = min(40 + 20 * density.dim, 300)
        self.step_cost = 3 * target.cost + 2e-7 + 2e-9 * density.dim**2
        self.polished, self.top, self.floor = 0, -math.inf, -math.inf

    def frame_of(self, peak: Peak) -> Frame:
        frame = Frame.of(peak)
        if peak.converged:
            return frame
        frame = fit_piece(self.target, frame)[0].frame
        is_top = peak.status in ("flat", "stalled") and 1 < frame.rank <= alignment.MAX_RANK
        return alignment.rounded(self.target, frame) if is_top else frame

    def add(self, peak: Peak, frame: Frame) -> None:
        self.land.peaks.append(peak)
        self.land.frames.append(frame)
        self.top = max(self.top, peak.value)
        self.floor = self.top - _NEGLIGIBLE - _WIDEST * min(frame.rank, 8)

    def is_known(self, point: Array, radius: float) -> bool:
        return any(frame.holds(point, radius) for frame in self.land.frames)

    def note_improper(self, direction: Array) -> None:
        self.land.improper = True
        names = self.density.names
        self.land.reasons.append(tails.describe(direction, names, self.is_hierarchical))

    @property
    def is_hierarchical(self) -> bool:
        return any(each.hierarchical for each in self.density.model.unknowns.values())

    def climb(self, frame: Frame, starts: Array) -> tuple[Array, Array]:
        function = self.density.point_function()
        return runner.run(
            lambda _, control: kernels.climb(
                function, frame.centre, frame.factor, starts, self.budget, control
            ),
            1,
            seconds=len(starts) * 20 * self.step_cost,
            threads=1,
        )[0]

    def affordable(self, seconds: float, least: int, most: int) -> int:
        return min(max(int(seconds / (20 * self.step_cost)), least), most)

    def search(self, seconds: float) -> None:
        """Look round the first peak and, where there is cause, thoroughly round each one."""
        density, dim, land = self.density, self.density.dim, self.land
        is_plain = density.traced and not _is_mixture(density)
        if is_plain:
            most = 2 * dim if density.unimodal else 4 * dim * dim + 4
            count = self.affordable(min(_QUICK_SECONDS, seconds), min(12, most), most)
            self.search_from(land.frames[0], count)
        else:
            self.follow_structure()
            if seconds < _THOROUGH_SECONDS:
                self.search_from(land.frames[0], self.affordable(seconds, 16, 128 * dim * dim))
        if len(land.frames) == 1 and (is_plain or seconds < _THOROUGH_SECONDS):
            return
        count = self.affordable(_THOROUGH_SECONDS, 16, 128 * dim * dim)
        for index, frame in enumerate(land.frames):  # The list grows as peaks are found.
            if not land.reasons:
                self.search_from(frame, count if index < 3 else count // 8)

    def search_from(self, frame: Frame, count: int) -> None:
        whitened, plain = _scatter(count, frame.rank)
        starts = [whitened, frame.whitened(plain), frame.whitened(-frame.centre[None])]
        if frame.rank == 1:
            starts.append(self.bumps(frame, 16 * count))
        self.explore(frame, np.concatenate(starts))

    def follow_structure(self) -> None:
        """Start where a mixture's components peak or, without a graph, along simple directions."""
        density, frame = self.density, self.land.frames[0]
        if density.traced:
            points = branch_tops(density, frame.centre)
        else:
            lines = np.vstack([np.ones(density.dim), np.eye(density.dim)[:_MOST_AXES]])
            points = frame.centre + np.vstack([reach * lines for reach in (-30, -6, 6, 30)])
        if len(points):
            self.explore(frame, frame.whitened(points))

    def explore(self, frame: Frame, starts: Array) -> None:
        ends, heights = self.climb(frame, starts)
        fresh = (heights > self.floor) & (np.einsum("ij,ij->i", ends, ends) >= 1)
        if fresh.any():
            # Of level ends the furthest goes first, since it says most about a ridge.
            merits = heights[fresh] + 1e-2 * np.log(abs(ends[fresh]).max(axis=1))
            self.polish(frame.points(ends[fresh].T).T, merits)

    def bumps(self, frame: Frame, count: int) -> Array:
        """Return the local maxima of a scan of the line, which a climb could step over."""
        fractions = np.linspace(-1, 1, count)
        z = np.sinh(5 * fractions + 6 * fractions**7)
        heights = self.target.heights(frame.points(z[None]))
        is_top = (heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])
        return np.asarray(z[1:-1][is_top, None])

    def polish(self, points: Array, heights: Array) -> None:
        """Take each end that no known peak explains to its own peak, highest first."""
        land, points, seen, failures = self.land, points[np.argsort(-heights)], 0, 0
        while not land.reasons and self.polished < _MOST_POLISHED and failures < 4:
            for frame in land.frames[seen:]:
                points = points[np.linalg.norm(frame.whitened(points), axis=1) > 1]
            seen = len(land.frames)
            if not len(points):
                return
            self.polished += 1
            self.consider(find_peak(self.density, points[0], max_iterations=60))
            points, failures = points[1:], failures + (len(land.frames) == seen)

    def consider(self, peak: Peak) -> None:
        land = self.land
        if peak.value < self.floor or self.is_duplicate(peak):
            return
        frame, home = self.frame_of(peak), land.frames[0]
        masses = [p.value + f.log_volume for p, f in zip(land.peaks, land.frames, strict=True)]
        if peak.value + frame.log_volume < max(masses) - _NEGLIGIBLE and peak.value < self.top:
            return
        if peak.status == "exhausted" and peak.value > self.top + 10 and self.is_hierarchical:
            # A funnel's neck is so narrow that climbs from all sides seem to return to it.
            self.note_improper(peak.point - home.centre)
        elif not (peak.converged or self.is_summit(frame)):
            if not self.is_known(peak.point, 10) and self.stays_high(peak):
                self.note_improper(peak.point - home.centre)
        elif len(self.land.frames) < MAX_PEAKS:
            self.add(peak, frame)
        else:
            self.land.reasons.append(f"the density has more than {MAX_PEAKS} peaks")

    def is_duplicate(self, peak: Peak) -> bool:
        """Whether this is a known peak again. Searches stop at different places along a kink."""
        land = self.land
        for index, (known, frame) in enumerate(zip(land.peaks, land.frames, strict=True)):
            if peak.converged and known.converged:
                if max(known.distance(peak.point), peak.distance(known.point)) < 0.5:
                    return True
            elif frame.holds(peak.point, 10):
                path = np.linspace(known.point, peak.point, 9, axis=1)
                if self.target.heights(path).min() > min(known.value, peak.value) - 1e-6:
                    if peak.value > known.value + 1e-3:
                        land.peaks[index], land.frames[index] = peak, self.frame_of(peak)
                    return True
        return False

    def stays_high(self, peak: Peak) -> bool:
        """Whether a search that found no top is on a ridge, and not just slow on its way home."""
        home, is_level = self.land.frames[0], peak.status in ("diverging", "flat", "unbounded")
        if peak.value < self.top + (-10 if is_level else 1):
            return False
        # A level ridge may close on itself, as a ring does, unless it leads very far.
        far = 10 if peak.value > self.top + 1 else 300
        return math.hypot(*self.climb(home, home.whitened(peak.point[None]))[0][0]) > far

    def is_summit(self, frame: Frame) -> bool:
        """Whether climbs from all sides return to a point, as to a kink and not to a ridge."""
        outward = frame.whitened(self.land.frames[0].centre)
        outward *= 3 / np.linalg.norm(outward)
        starts = np.vstack([outward, -outward, 3 * tails.directions(4, frame.rank)])
        ends = self.climb(frame, starts)[0]
        widths = np.abs(frame.factor).max(axis=1)
        resolved = (widths > 1e-9 * np.abs(frame.centre)).all()
        return bool(resolved and (np.linalg.norm(ends, axis=1) < 1.5).all())
