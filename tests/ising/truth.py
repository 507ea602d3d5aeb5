"""Small models, and answers for them by brute force that share no code with the library."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp

from fastinfer import ising


def steps_of(ndim, neighbors):
    axes = [tuple(step) for step in np.eye(ndim, dtype=int)]
    return axes + [(1, 1), (1, -1)] * (neighbors == 8)


def grid_matrix(shape, coupling, neighbors=None, periodic=False):
    """The dense coupling matrix of a grid, site by site."""
    steps, wraps = steps_of(len(shape), neighbors), np.broadcast_to(periodic, len(shape))
    matrix = np.zeros(shape + shape)
    for index, step in enumerate(steps):
        values = np.broadcast_to(coupling if np.isscalar(coupling) else coupling[index], shape)
        if any(n == 1 and move for n, move in zip(shape, step, strict=True)):
            continue
        for site in np.ndindex(shape):
            other = np.where(wraps, np.add(site, step) % shape, np.add(site, step))
            if ((other >= 0) & (other < shape)).all():
                matrix[site + tuple(other)] += values[site]
    matrix = matrix.reshape(np.prod(shape), -1)
    return matrix + matrix.T


def random_couplings(rng, shape, neighbors=None, scale=0.5):
    return [rng.normal(0, scale, shape) for _ in steps_of(len(shape), neighbors)]


def enumerate_spins(field, matrix, temperature=1.0):
    field = np.ravel(field).astype(float)
    spins = np.array(list(itertools.product([-1, 1], repeat=len(field))))
    spins = spins[(spins * field > -np.inf).all(axis=1)]
    energy = -spins @ np.where(np.isinf(field), 0, field) - (spins @ matrix * spins).sum(axis=1) / 2
    log_z = logsumexp(-energy / temperature)
    weights = np.exp(-energy / temperature - log_z)
    n, m = len(field), spins.mean(axis=1)

    def variance(values):
        return weights @ (values - weights @ values) ** 2

    return SimpleNamespace(
        log_z=log_z,
        mean=weights @ spins,
        ground=energy.min(),
        mean_energy=weights @ energy / n,
        mean_magnetization=weights @ m,
        abs_magnetization=weights @ np.abs(m),
        susceptibility=n * variance(m) / temperature,
        abs_susceptibility=n * variance(np.abs(m)) / temperature,
        specific_heat=variance(energy) / n / temperature**2,
        binder_cumulant=1 - weights @ m**4 / (3 * (weights @ m**2 or np.nan) ** 2),
    )


def small_models():
    """Yield a name, a model, and its field and dense couplings."""
    rng = np.random.default_rng(0)
    clamps = np.array([[np.inf, 0, 0.2, 0], [0, -0.1, 0, 0], [0, 0, 0, -np.inf]])
    grids = {
        "one site": (np.array([0.3]), 0.5, None, True),
        "ring of 8": (np.zeros(8), 0.5, None, True),
        "ring of 7 in a weak field": (np.full((1, 7), 0.01), -0.5, None, True),
        "chain": (rng.normal(size=9), random_couplings(rng, (9,)), None, False),
        "torus": (np.zeros((4, 4)), 0.3, None, True),
        "odd torus, antiferromagnet": (np.full((3, 5), 0.2), -0.4, None, True),
        "open, uniform": (np.full((3, 4), -0.1), 0.4, None, False),
        "ladder": (np.zeros((2, 6)), (0.2, -0.4), None, True),
        "diagonals": (np.full((3, 4), 0.05), 0.15, 8, True),
        "diagonals, open": (np.zeros((4, 3), np.float32), -0.25, 8, False),
        "diagonal glass": (rng.normal(size=(3, 3)), random_couplings(rng, (3, 3), 8), 8, True),
        "cylinder": (rng.normal(size=(4, 3)).astype(np.float32), 0.375, None, (False, True)),
        "box": (np.full((2, 2, 3), 0.1), 0.2, None, (False, False, True)),
        "glass box": (np.zeros((2, 3, 2)), random_couplings(rng, (2, 3, 2)), None, False),
        "clamped": (clamps, 0.5, None, False),
    }
    for name, (field, *bonds) in grids.items():
        yield name, ising.grid(field, *bonds), field, grid_matrix(field.shape, *bonds)
    dense = np.triu(rng.normal(0, 0.4, (12, 12)), 1)
    signs = np.sign(dense) * (rng.random((12, 12)) < 0.2) / 2
    for name, field, upper in (("dense", clamps.ravel(), dense), ("sparse", np.zeros(12), signs)):
        yield name, ising.graph(field, upper + upper.T), field, upper + upper.T


SMALL = {name: rest for name, *rest in small_models()}
