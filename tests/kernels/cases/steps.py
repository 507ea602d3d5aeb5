import numpy as np

from tests.kernels.harness import SIZES, case, junk

DIMS = [size for size in SIZES if size < 200]


def quadratic(rng, dim):
    units = 10.0 ** rng.uniform(-8, 8, dim)
    rows = rng.normal(size=(2 * dim + 3, dim)) * units
    return rng.normal(size=dim) * units, -rows.T @ rows, units


@case(rtol=1e-9, atol=1e-11)
def newton_steps(kernels, rng):
    for dim in DIMS:
        gradient, hessian, units = quadratic(rng, dim)
        factor, step = junk((dim, dim)), junk(dim)
        point = rng.normal(size=dim) / units * 1e15
        yield kernels.newton_step(point, gradient, hessian, factor, step)
        yield factor / units[:, None], step * units


@case()
def matrices_without_a_factor(kernels, rng):
    for corner in (1.0, 0.0, -1.0, np.nan, np.inf):
        hessian = np.array([[-1.0, 1.0], [1.0, corner]])
        decrement, _, pivot, _ = kernels.newton_step(
            np.ones(2), np.ones(2), hessian, junk((2, 2)), junk(2)
        )
        yield decrement, pivot <= 0, np.isnan(pivot)
        if np.isfinite(corner):
            yield kernels.bounded_step(np.ones(2), hessian, np.ones(2), 1.0, 0.1, junk(2))


@case(rtol=1e-7, atol=1e-11)
def bounded_steps(kernels, rng):
    for dim in DIMS:
        gradient, hessian, units = quadratic(rng, dim)
        for radius in (1e-3, 0.1, 1e3):
            step = junk(dim)
            yield kernels.bounded_step(gradient, hessian, units, radius, 1e-10, step), step * units
            yield kernels.scaled_length(units, step)


@case()
def a_newton_step_that_overflows(kernels, rng):
    step = junk(1)
    yield kernels.bounded_step(np.ones(1), np.array([[-1e-300]]), np.ones(1), 2.0, 0.1, step), step


@case(rtol=1e-9, atol=1e-11)
def indefinite_matrices(kernels, rng):
    for dim in DIMS[:12]:
        scale, square = 10.0 ** rng.uniform(-8, 8, dim), rng.normal(size=(dim, dim))
        units, model, curve = scale * scale[:, None], junk((dim, dim)), junk(dim)
        share = kernels.turn_down((square + square.T) * units, scale, 1e-3, model, curve)
        yield share, model / units, np.abs(curve * scale)
    yield kernels.turn_down(np.ones((1, 1)), np.zeros(1), 0.0, junk((1, 1)), junk(1))


@case(rtol=1e-10, atol=1e-12)
def secant_directions(kernels, rng):
    for dim in SIZES[1:]:
        for count in (0, 1, 7):
            moves, vector = rng.normal(size=(count, dim)), rng.normal(size=dim)
            kernels.secant_direction(moves, moves * rng.uniform(1, 3, dim), rng.random(dim), vector)
            yield vector


@case()
def scales(kernels, rng):
    for dim in DIMS:
        hessian = rng.normal(size=(dim, dim)) * rng.integers(2, size=dim)
        scale = rng.random(dim)
        kernels.track_scale(hessian, 0.8, scale)
        yield scale
