"""Newton and trust-region steps by LAPACK. Large matrices come here on every target."""

import math

import numpy as np

from fastinfer.arguments import Array


def newton_step(
    point: Array, gradient: Array, hessian: Array, factor: Array, step: Array
) -> tuple[float, float, float, float]:
    """Factor -hessian and solve; return (decrement, log determinant, least pivot, resolution)."""
    if not all(np.isfinite(part).all() for part in (point, gradient, hessian)):
        return math.inf, math.nan, math.nan, math.nan
    diagonal = -hessian.diagonal()
    resolution = math.ulp(1.0) * math.sqrt(np.abs(diagonal) @ point**2)
    try:
        factor[...] = np.linalg.cholesky(-hessian)
    except np.linalg.LinAlgError:
        return math.inf, math.nan, 0.0, resolution
    whitened = _solve(factor, gradient)
    step[...] = _solve(factor, whitened, transposed=True)
    least_pivot = float(np.min(factor.diagonal() ** 2 / diagonal, initial=1.0))
    log_det = 2 * float(np.log(factor.diagonal()).sum())
    return math.sqrt(whitened @ whitened), log_det, least_pivot, resolution


def bounded_step(
    gradient: Array, hessian: Array, scale: Array, radius: float, slack: float, step: Array
) -> float:
    """Find the best step with |scale * step| <= radius (1 + slack); return its predicted gain."""
    shift = 0.0
    for _ in range(60):
        try:
            factor = np.asarray(np.linalg.cholesky(np.diag(shift * scale**2) - hessian), float)
        except np.linalg.LinAlgError:
            break
        step[...] = _solve(factor, _solve(factor, gradient), transposed=True)
        length = scaled_length(scale, step)
        if length <= radius * (1 + slack):
            return float(gradient @ step + shift * length**2) / 2
        # Newton's method on 1 / length, which is nearly linear in the shift.
        shift += (length / radius - 1) / np.sum(_solve(factor, scale**2 * step / length) ** 2)
        if not math.isfinite(shift):
            shift = float(np.linalg.norm(gradient / scale)) / radius
    return math.nan


def turn_down(hessian: Array, scale: Array, ridge: float, model: Array, curve: Array) -> float:
    """Give each scaled eigenvalue a negative sign; return the highest as a share of the largest."""
    scaled = hessian / scale / scale[:, None]
    if not (scaled.size and np.isfinite(scaled).all()):
        return math.nan
    values, vectors = np.linalg.eigh(scaled)
    largest = np.abs(values).max()
    stretched = vectors * scale[:, None]
    model[...] = (stretched * -(np.abs(values) + ridge * largest)) @ stretched.T
    curve[...] = vectors[:, -1] / scale
    return float(values[-1] / largest)


def secant_direction(moves: Array, changes: Array, diagonal: Array, vector: Array) -> None:
    """Multiply `vector` by the diagonal after a BFGS update with each pair, oldest first."""
    if not len(moves):
        vector *= diagonal
        return
    move, change = moves[-1], changes[-1]
    weight = move @ vector / (move @ change)
    vector -= weight * change
    secant_direction(moves[:-1], changes[:-1], diagonal, vector)
    vector += (weight - change @ vector / (move @ change)) * move


def track_scale(hessian: Array, memory: float, scale: Array) -> None:
    """Raise `scale` to the root of the diagonal, or let it decay towards that."""
    current = np.sqrt(np.abs(hessian.diagonal()))
    scale[...] = np.where(current > 0, np.maximum(current, memory * scale), scale)


def scaled_length(scale: Array, step: Array) -> float:
    """Return |scale * step|."""
    return float(np.linalg.norm(scale * step))


def _solve(factor: Array, values: Array, transposed: bool = False) -> Array:
    from scipy.linalg import solve_triangular

    if not values.size:
        return values
    triangle = factor.T if transposed else factor
    return np.asarray(solve_triangular(triangle, values, lower=not transposed, check_finite=False))
