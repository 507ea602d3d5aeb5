"""One integral in progress: its pieces, the scale of its sums, and what is left of its budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.functions import BatchFunction
from fastinfer.arguments import Array
from fastinfer.errors import InferenceError
from fastinfer.inference.integration.frames import Frame, Mixture
from fastinfer.inference.integration.target import Integrand, Target

_EPSILON = float(np.finfo(np.float64).eps)
_PROBE_RADII = (1.0, 7.0)
_SHELF_RADII = 8 * 6.0 ** np.arange(9)
_LOG_SHELF_RADII = np.log(_SHELF_RADII).tolist()
_WIDTHS = 2.0 ** np.arange(-200, 201)
# A moment diverges if the nodes of tiny weight hold this much of it. They span the outer two thirds
# of a rule's logarithmic reach, so what lies beyond the rule is about the cube of their share.
_DIVERGENT_SHARE = 0.3
# A spread below this fraction of a quantity's size is mostly rounding.
_LEAST_SPREAD = 1e-6


@dataclass
class Estimate:
    """An integral and its moments, by one rule.

    `error` bounds that of the log integral, of each mean in sds, and of each sd relative to itself.
    A mean that does not exist is NaN, and such an sd is infinite.
    """

    rule: str
    log_integral: float
    mean: Array
    sd: Array
    error: float = math.inf
    improper: bool = False


class Piece(NamedTuple):
    """A peak's frame and height, and how the density falls away from it.

    `falls` is the lesser fall seven sds out along each axis. `shelf` is the density, relative to
    the peak, of any low and wide part beyond that still holds mass, as under a spike; or else 1.
    """

    frame: Frame
    height: float
    falls: list[float]
    shelf: float


def _generic_direction(rank: int) -> Array:
    direction = np.cos(np.arange(rank))
    return direction / math.hypot(*direction)


@cache
def _probes(rank: int) -> Array:
    """The centre, both ends of each axis at each radius, and both ways along one far ray."""
    ends = [sign * radius * np.eye(rank) for radius in _PROBE_RADII for sign in (1, -1)]
    ray = np.outer(_generic_direction(rank), _SHELF_RADII)
    return np.hstack([np.zeros((rank, 1)), *ends, ray, -ray])


def _shelf(heights: list[float], top: float, rank: int) -> float:
    """Return the lowest relative density on the way to where the mass of a shell rises again."""
    lowest, previous, shelf = top, math.inf, 1.0
    for height, log_radius in zip(heights, _LOG_SHELF_RADII, strict=True):
        shell = height - top + rank * log_radius
        lowest = height if height < lowest else lowest
        if shell > previous and shell + 2 * log_radius > -25:
            shelf = math.exp(max(lowest - top, -140))
        previous = shell
    return shelf


def _measured_width(target: Target, frame: Frame, axis: int, height: float) -> float:
    """Return how far along an axis the density has fallen as a normal does in one sd."""
    steps = np.outer(frame.factor[:, axis], np.concatenate([_WIDTHS, -_WIDTHS]))
    gentler = target.heights(frame.centre[:, None] + steps).reshape(2, -1).max(axis=0)
    fallen = height - gentler >= 0.5
    return float(_WIDTHS[fallen.argmax()]) if fallen.any() else 1.0


def fit_piece(target: Target, frame: Frame, *, resize: bool = True) -> tuple[Piece, Array]:
    """Probe a frame, resizing any axis on which it misleads, as at a kink or a flat top.

    Also returns the quantities at the centre and then one sd out.
    """
    values = target.values(frame.points(_probes(frame.rank)))
    # In plain floats: on so few numbers, numpy's overhead would be a tenth of a small fit.
    height, *others = values[0].tolist()
    if not math.isfinite(height):
        raise InferenceError(f"The log density is {height} at the centre of integration.")
    rank, count = frame.rank, len(_SHELF_RADII)
    falls = [height - other if other < math.inf else math.inf for other in others[: 4 * rank]]
    near, far = (
        zip(part, part[rank:], strict=False) for part in (falls[: 2 * rank], falls[2 * rank :])
    )
    misleading = [min(pair) > 3 or max(pair) < 0.1 for pair in near]
    if resize and any(misleading):
        widths = [
            _measured_width(target, frame, axis, height) if is_wrong else 1.0
            for axis, is_wrong in enumerate(misleading)
        ]
        return fit_piece(target, frame.stretched(np.array(widths)), resize=False)
    rays = others[-2 * count : -count], others[-count:]
    shelf = min(_shelf(ray, height, rank) for ray in rays)
    return Piece(frame, height, [min(pair) for pair in far], shelf), values[1:, : 1 + 2 * rank]


def _usable_spread(spread: float, size: float, default: float) -> float:
    floored = max(spread, _LEAST_SPREAD * abs(size))
    return floored if 1e-300 < floored < math.inf else default


def _first_scale(centre: float, *around: float) -> tuple[float, float]:
    """Return an offset and a scale for a quantity, from its values at and around a peak."""
    offset = centre if math.isfinite(centre) else 0.0
    spread = max([abs(value - offset) for value in around if math.isfinite(value)], default=0.0)
    return offset, 1 / _usable_spread(spread, offset, 1.0)


class Problem:
    """The state that successive rules share.

    With several peaks the density is split by a partition of unity, and each piece is integrated
    in the frame of its own peak. `orders` is each quantity's highest moment that must converge.
    """

    def __init__(
        self,
        target: Target,
        frames: Sequence[Frame],
        rtol: float,
        budget: int,
        orders: NDArray[np.int64] | None = None,
    ) -> None:
        self.target, self.rtol, self.budget = target, rtol, budget
        self.evaluations = 0
        self.rank = frames[0].rank
        fitted = [fit_piece(target, frame) for frame in frames]
        self.pieces = [piece for piece, _ in fitted]
        self.least_fall = min(min(piece.falls) for piece in self.pieces)
        # A ray from one peak may meet another, but a shelf shows from all of them.
        self.shelf = max(piece.shelf for piece in self.pieces)
        masses = [piece.height + piece.frame.log_volume for piece in self.pieces]
        self.shift = max(masses) + self.rank / 2 * math.log(2 * math.pi)
        self.mixture = self._partition() if len(frames) > 1 else None
        main, quantities = fitted[masses.index(max(masses))]
        scalings = [_first_scale(*row) for row in quantities.tolist()]
        self.offsets, self.scales = (np.array([pair[i] for pair in scalings]) for i in (0, 1))
        self.orders = np.array([2] * len(scalings), np.int64) if orders is None else orders
        #: The error that rounding alone causes, which no rule can lower.
        self.rounding = 4 * _EPSILON * (abs(main.height) + 50)

    @property
    def frames(self) -> list[Frame]:
        """The pieces' frames."""
        return [piece.frame for piece in self.pieces]

    @property
    def left(self) -> int:
        """How many evaluations the budget still allows."""
        return self.budget - self.evaluations

    def is_settled(self, estimate: Estimate | None) -> bool:
        """Whether more work would be wasted."""
        if estimate is None:
            return False
        return estimate.improper or estimate.error <= max(self.rtol, 4 * self.rounding)

    def integrand(self, piece: int, frame: Frame, function: BatchFunction) -> Integrand:
        """Return one piece in the coordinates of `frame`, with the Jacobian included."""
        return Integrand(
            function,
            frame.centre,
            frame.factor,
            self.shift - frame.log_volume,
            self.offsets,
            self.scales,
            self.orders,
            self.mixture,
            piece,
            self.target.batch,
        )

    def estimate(self, rule: str, sums: Array, loss: float = 0.0) -> Estimate:
        """Turn a kernel's sums into moments. The error is what the rule left out, `loss` too."""
        mass = float(sums[0, 0])
        if not 0 < mass < math.inf:
            unknown = np.full(len(self.offsets), np.nan)
            return Estimate(rule, math.nan, unknown, unknown, improper=mass > 0)
        moments = sums[:, 1:] / mass
        first, second, far_first, far_second = moments[0], moments[1], moments[2], moments[3]
        error, orders = loss / mass + self.rounding, self.orders
        if any(far_first.tolist()) or not math.isfinite(sum(second.tolist())):
            shares = np.array([far_first / (far_first + abs(first) + 1), far_second / (second + 1)])
            exists = shares < _DIVERGENT_SHARE
            orders = self.orders = np.minimum(orders, exists[0] * (1 + exists[1]))
            error += float(np.max(shares, where=orders > [[0], [1]], initial=0)) ** 3
        mean = self.offsets + first / self.scales
        sd = np.sqrt(np.maximum(second - first * first, 0)) / self.scales
        if min(orders.tolist(), default=2) < 2:
            mean[orders < 1] = np.nan
            sd[orders < 2] = np.where(np.isnan(second[orders < 2]), np.nan, np.inf)
        return Estimate(rule, self.shift + math.log(mass), mean, sd, error)

    def rescale(self, estimate: Estimate) -> None:
        """Make later sums come out near 1, so that thresholds and errors are relative."""
        if math.isfinite(estimate.log_integral):
            self.shift = estimate.log_integral
            spreads = map(_usable_spread, estimate.sd, estimate.mean, 1 / self.scales)
            self.scales = 1 / np.array(list(spreads))
            self.offsets = np.where(np.isfinite(estimate.mean), estimate.mean, self.offsets)

    def gaps(self, one: Estimate, other: Estimate) -> list[float]:
        """Return the differences between two estimates, in the units of an error."""
        gaps = [one.log_integral - other.log_integral]
        columns = self.orders, self.scales, one.mean, one.sd, other.mean, other.sd
        for order, scale, mean, sd, *theirs in zip(
            *(each.tolist() for each in columns), strict=True
        ):
            unit = _usable_spread(sd, mean, 1 / scale)
            gaps += [(mean - theirs[0]) / unit, (sd - theirs[1]) / unit][:order]
        return gaps

    def distance(self, one: Estimate, other: Estimate) -> float:
        """Return the largest of the gaps."""
        gaps = self.gaps(one, other)
        return math.inf if math.isnan(sum(gaps)) else max(map(abs, gaps))

    def drop_divergent_moments(self, reach: float = 1e80) -> float:
        """Stop following moments that power-law tails show not to exist.

        A rule would find that out too, but only by visiting the whole of its reach. Returns about
        how much of any other moment lies beyond `reach`.
        """
        inner, outer = reach**0.25, reach**0.5
        z = np.outer(_generic_direction(self.rank), [inner, -inner, outer, -outer])
        values = self.target.values(self.pieces[0].frame.points(z))
        growth = np.log(
            abs((values[1:, 2:] - self.offsets[:, None]) / (values[1:, :2] - self.offsets[:, None]))
        )
        mass_growth = values[0, 2:] - values[0, :2] + self.rank * math.log(inner)
        has_mass = (values[0, :2] - self.shift > -1e4) & (growth > 0.1)
        for order in (2, 1):
            diverges = ((mass_growth + order * growth > -0.02) & has_mass).any(axis=1)
            self.orders = np.where(diverges, np.minimum(self.orders, order - 1), self.orders)
        remaining = mass_growth + self.orders[:, None] * growth
        return math.exp(4 * np.max(remaining, where=has_mass & (remaining < 0), initial=-np.inf))

    def _partition(self) -> Mixture:
        # Normal kernels split a normal mixture exactly, but hand heavy tails over too abruptly.
        dof = 1e6 if self.least_fall > 12 else 10.0
        frames = [piece.frame for piece in self.pieces]
        heights = np.array([piece.height for piece in self.pieces])
        return Mixture.on(frames, np.full(len(frames), dof), heights - heights.max())
