"""Sums over the nodes of integration rules. csrc/quadrature/quadrature.h defines the terms."""

import math
from typing import Any

import numpy as np

from fastinfer.arguments import Array

_Position = tuple[Array, float, Array]


def _terms(integrand: Any, points: Array) -> Array:
    centres, whiteners, dofs, heights = integrand.mixture
    squares = ((whiteners @ (points - centres[..., None])) ** 2).sum(axis=1)
    powers = (dofs + whiteners.shape[1]) / 2
    return np.asarray(heights[:, None] - powers[:, None] * np.log1p(squares / dofs[:, None]))


@np.errstate(all="ignore")
def _sums(
    integrand: Any, z: Array, log_weights: Array, rule: Any = 1.0
) -> tuple[Array, Array, Array]:
    """Return the sums, and each node's weight and witness."""
    points = integrand.centre[:, None] + integrand.factor @ z
    values = integrand.function(points)
    heights = values[0] - integrand.shift + log_weights
    if integrand.mixture is not None and len(integrand.mixture.dofs) > 1:
        terms = _terms(integrand, points)
        heights += terms[integrand.piece] - np.logaddexp.reduce(terms)
    w = np.where((heights > -660) & (heights < np.inf), np.exp(heights), 0)
    u = np.where(w > 0, (values[1:] - integrand.offsets[:, None]) * integrand.scales[:, None], 0)
    first = w * rule * u
    far = w < math.exp(-150)
    rows = [first, first * u, np.where(far, abs(first), 0), np.where(far, first * u, 0)]
    mass = np.sum(w * rule)
    sums = np.column_stack([[mass, mass, 0, 0], np.sum(rows, axis=-1)])
    v, orders = u + 0.37, integrand.orders[:, None]
    shares = np.where(orders > 1, w * v * v, np.where(orders > 0, w * np.hypot(1, v), 0))
    return sums, w, w + np.nansum(shares, axis=0)


def grid_sums(
    integrand: Any, grid: Any, threshold: float, budget: int, keep: bool, control: Any
) -> Any:
    """Flood a product rule; None if that takes more than `budget` nodes."""
    lengths, nodes, log_weights, middle, reach = grid
    if sum(int(length).bit_length() for length in lengths) >= 64:
        return None
    axes = np.eye(len(lengths), dtype=np.int64)
    starts, steps = np.cumsum(lengths) - lengths, np.concatenate([axes, -axes])
    front = middle + np.concatenate([steps, np.outer(np.arange(-reach, reach + 1), axes[0])])
    sums, masses = np.zeros((4, integrand.function.width)), np.zeros(len(nodes))
    seen: set[int] = set()
    indices: list[Any] = []
    weights: list[Array] = []
    fringe = 0.0
    while True:
        front = front[((front >= 0) & (front < lengths)).all(axis=1)]
        new = sorted(set(np.ravel_multi_index(front.T, lengths).tolist()) - seen)
        seen.update(new)
        if len(seen) > budget or control.stopped:
            return None
        if not new:
            kept = (np.concatenate(indices).astype(np.int32), np.concatenate(weights))
            return sums, masses, fringe, len(seen), kept if keep else None
        front = np.column_stack(np.unravel_index(new, lengths))
        at = (front + starts).T
        part, w, witnesses = _sums(integrand, nodes[at], log_weights[at].sum(axis=0))
        sums += part
        masses += np.bincount(at.ravel(), np.tile(w, len(lengths)), len(nodes))
        bright = witnesses > threshold
        fringe += witnesses[~bright].sum()
        indices.append(front[bright])
        weights.append(w[bright])
        front = (front[bright, None] + steps).reshape(-1, len(lengths))


def box_sums(
    integrand: Any, middles: Array, halves: Array, nodes: Array, weights: Array, control: Any
) -> tuple[Array, Array]:
    """Apply one rule to each box."""
    sums = np.zeros((len(middles), 4, integrand.function.width))
    witnesses = np.empty((len(middles), len(weights)))
    for box, (middle, half) in enumerate(zip(middles[..., None], halves[..., None], strict=True)):
        s = middle + half * nodes
        slopes = half * np.cosh(s / 3) * np.cosh(3 * np.sinh(s / 3))
        z = np.sinh(3 * np.sinh(s / 3))
        sums[box], _, witnesses[box] = _sums(integrand, z, np.log(slopes).sum(axis=0), weights)
    return sums, witnesses


def point_sums(integrand: Any, z: Array, log_weights: Array, control: Any) -> tuple[Array, Array]:
    """Sum over listed nodes."""
    return _sums(integrand, z, log_weights)[:2]


@np.errstate(all="ignore")
def weigh_draws(integrand: Any, z: Array, control: Any) -> tuple[Array, Array]:
    """Place draws, and compare the density with the mixture at each."""
    points = integrand.centre[:, None] + integrand.factor @ z
    ratios = integrand.function(points)[0] - np.logaddexp.reduce(_terms(integrand, points))
    return points, np.where(ratios < np.inf, ratios, -np.inf)


def warped(integrand: Any, coefficients: Array) -> Any:
    """Return the integrand's function of coordinates in which axis 0 drives the others."""
    slopes, bows, growths = coefficients[:, 1:, None]

    @np.errstate(all="ignore")
    def call(z: Array) -> Array:
        t = z[0]
        bent = np.vstack([t, slopes * t + bows * t**2 + np.exp(growths * t) * z[1:]])
        values = integrand.function(integrand.centre[:, None] + integrand.factor @ bent)
        values[0] += growths.sum() * t - integrand.shift
        return np.asarray(values)

    return integrand.function.from_python(call, coefficients.shape[1], integrand.function.width)


class _Climber:
    def __init__(self, function: Any, centre: Array, factor: Array, budget: int) -> None:
        self.function, self.centre, self.factor, self.left = function, centre, factor, budget

    def measure(self, z: Array) -> _Position:
        self.left -= 1
        height, gradient = self.function(self.centre + self.factor @ z)
        gradient = gradient @ self.factor
        return z, height if np.isfinite(height + gradient @ gradient) else -np.inf, gradient

    def search_line(self, here: _Position, direction: Array, slope: float) -> _Position:
        longest = (1 + np.linalg.norm(here[0])) / np.linalg.norm(direction)
        step, shortened, best = min(1.0, float(longest)), False, here
        while self.left > 0:
            trial = self.measure(here[0] + step * direction)
            if trial[1] > best[1]:
                best = trial
                steep = best[2] @ direction > 0.3 * slope
                if shortened or not steep or step >= longest or best[0] @ best[0] < 1:
                    break
                step = min(4 * step, float(longest))
            elif best is not here or step * slope < 1e-7:
                break
            else:
                step, shortened = step / 3, True
        return best

    def ascend(self, z: Array) -> _Position:
        here = self.measure(z)
        while here[1] == -np.inf and self.left > 0 and here[0] @ here[0] >= 1:
            here = self.measure(here[0] / 2)
        inverse = identity = np.eye(len(z))
        fresh = True
        while self.left > 0 and here[0] @ here[0] >= 1:
            direction = inverse @ here[2]
            slope = float(direction @ here[2])
            best = self.search_line(here, direction, slope) if slope > 1e-6 else here
            if best is here:
                if fresh:
                    break
                inverse, fresh = identity, True
                continue
            step, fall = best[0] - here[0], here[2] - best[2]
            if (bend := step @ fall) > 0:
                projector = identity - np.outer(step, fall) / bend
                inverse = projector @ inverse @ projector.T + np.outer(step, step) / bend
            here, fresh = best, False
        return here


@np.errstate(all="ignore")
def climb(
    function: Any, centre: Array, factor: Array, starts: Array, budget: int, control: Any
) -> tuple[Array, Array]:
    """Ascend from each start by BFGS, with `budget` evaluations each."""
    ends = [_Climber(function, centre, factor, budget).ascend(start) for start in starts]
    points = np.reshape([end[0] for end in ends], np.shape(starts))
    return points, np.array([end[1] for end in ends], dtype=np.float64)
