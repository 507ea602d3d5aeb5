"""The two textbook searches that can be asked for by name. Each returns a point and its steps."""

from __future__ import annotations

import math

import numpy as np

from fastinfer.arguments import Array
from fastinfer.inference.peak import Objective


def bisect_score(objective: Objective, start: Array, max_iterations: int) -> tuple[Array, int]:
    """Walk uphill in doubling steps until the score changes sign, then halve that bracket."""

    def evaluate(position: float) -> tuple[float, float]:
        value, gradient = objective.value_and_grad(np.array([position]))
        return float(value), float(gradient[0])

    near = float(start[0])
    height, score = evaluate(near)
    side, far, step, count = math.copysign(1.0, score), math.inf, max(abs(near), 1.0), 0
    while count < max_iterations and score:
        count += 1
        middle = near + side * step if far == math.inf else (near + far) / 2
        if middle in (near, far):
            break
        value, slope = evaluate(middle)
        if not (side * slope > 0 and math.isfinite(value)):
            far = middle
        elif far == math.inf and 0 <= value - height < 1e-3 and abs(slope) < abs(score) / 2:
            break  # The score fades without changing sign.
        else:
            near, height, score, step = middle, value, slope, 2 * step
    return np.array([near]), count


def hill_climb(
    objective: Objective, start: Array, max_iterations: int, rng: np.random.Generator
) -> tuple[Array, int]:
    """Try normal random steps and keep those that go up.

    The steps grow or shrink so that a fifth succeed, and stretch along the successful ones, as in
    the (1+1) evolution strategy of Igel, Suttorp and Hansen (2006).
    """
    point, value, dim = start, float(objective.logp(start)), start.size
    spread = np.diag(0.1 * np.where(start, np.abs(start), 1.0))
    stretch, idle, count = 2 / (dim**2 + 6), 0, 0
    while count < max_iterations and idle < 30 + 10 * dim:
        count += 1
        noise = rng.standard_normal(dim)
        step = spread @ noise
        gain = float(objective.logp(point + step)) - value
        idle = idle + 1 if abs(gain) < 1e-9 else 0
        if 0 < gain < math.inf:
            point, value, length = point + step, value + gain, noise @ noise
            growth = (math.sqrt(1 + stretch * length / (1 - stretch)) - 1) / length
            spread = (spread + growth * np.outer(step, noise)) * math.sqrt(1 - stretch)
            spread *= math.exp(1 / (1 + dim / 2))
        else:
            spread *= math.exp(-0.25 / (1 + dim / 2))
    return point, count
