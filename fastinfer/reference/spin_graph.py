"""The numpy twin of the kernels for spin models on graphs."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastinfer.reference import streams
from fastinfer.reference.spin_rules import Values, flip_chance, uniforms

_REPLICAS = 16


def link(sites: int, first: Values, second: Values) -> tuple[Values, Values, Values]:
    """Return row starts, neighbours and half-bonds: 2 b from bond b's first site, 2 b + 1 back."""
    ends = np.stack([first, second], axis=1).ravel()
    halves = np.argsort(ends, kind="stable")
    return np.append(0, np.bincount(ends, minlength=sites).cumsum()), ends[halves ^ 1], halves


def colour(starts: Values, neighbours: Values) -> Values:
    """Give each site in turn the least colour that no earlier neighbour has."""
    colours = np.full(len(starts) - 1, -1, np.int32)
    for site, (start, end) in enumerate(itertools.pairwise(starts)):
        taken = set(colours[neighbours[start:end]].tolist())
        colours[site] = next(option for option in itertools.count() if option not in taken)
    return colours


def orient(starts: Values, neighbours: Values, couplings: Values) -> tuple[Values, Values]:
    """Return spins that satisfy a breadth-first forest of the bonds, and each site's tree."""
    spins, trees = np.zeros(len(starts) - 1, np.int8), np.zeros(len(starts) - 1, np.int32)
    unreached = (site for site in range(len(spins)) if not spins[site])
    for tree, root in enumerate(unreached):
        spins[root], queue = 1, [root]
        for site in queue:
            trees[site] = tree
            for k in range(starts[site], starts[site + 1]):
                if couplings[k] and not spins[neighbours[k]]:
                    spins[neighbours[k]] = spins[site] * np.sign(couplings[k])
                    queue.append(neighbours[k])
    return spins, trees


def _colours(rows: Any) -> Iterator[tuple[slice, slice, Values]]:
    """Yield each colour's sites, its half-bonds, and their rows counted from its first."""
    for first, last in itertools.pairwise(rows.colour_starts):
        owners = np.repeat(np.arange(last - first), np.diff(rows.starts[first : last + 1]))
        yield slice(first, last), slice(rows.starts[first], rows.starts[last]), owners


def _fields(rows: Any, state: Values) -> Iterator[tuple[slice, Values]]:
    """Yield each colour's sites and the fields on them, from `state` (sites, chains) as it is."""
    for sites, bonds, owners in _colours(rows):
        total = rows.field[sites, None] + np.zeros(state.shape[1])
        np.add.at(total, owners, rows.couplings[bonds, None] * state[rows.neighbours[bonds]])
        yield sites, total


def propagate(rows: Any, reverse: Values, damping: float, messages: Values, control: Any) -> float:
    """Do one sweep of belief propagation, and return the largest change of a message."""
    largest = 0.0
    for sites, bonds, owners in _colours(rows):
        totals = rows.field[sites] + np.bincount(owners, messages[bonds], sites.stop - sites.start)
        j = rows.couplings[bonds]
        h = np.clip(totals[owners] - messages[bonds], -np.abs(j) - 40, np.abs(j) + 40)
        new = (np.logaddexp(h + j, -h - j) - np.logaddexp(h - j, j - h)) / 2
        steps = new - messages[reverse[bonds]]
        messages[reverse[bonds]] += (1 - damping) * steps
        largest = np.abs(steps).max(initial=largest)
    return float(largest)


def relax(rows: Any, means: Values, betas: Values, tolerance: float, control: Any) -> int:
    """Do mean-field sweeps until none moves by `tolerance`; count the sweeps before that one."""
    for sweep, beta in enumerate(betas):
        before = means.copy()
        for sites, fields in _fields(rows, means[:, None]):
            means[sites] = np.tanh(beta * fields[:, 0])
        if np.abs(means - before).max() < tolerance:
            return sweep
    return len(betas)


def _sweep(rows: Any, spins: Values, betas: Any, gibbs: bool, stream: Values) -> Values:
    """Update `spins` (sites, chains), and return each chain's change of energy."""
    spent = np.zeros(spins.shape[1])
    for sites, fields in _fields(rows, spins):
        cost = 2 * spins[sites] * fields
        draws = uniforms(stream, cost.size, rows.field.dtype).reshape(cost.shape)
        flips = draws < flip_chance(betas * cost, gibbs)
        spins[sites][flips] *= -1
        spent += cost.sum(axis=0, where=flips)
    return spent


def sample(
    rows: Any,
    spins: Values,
    betas: Values,
    gibbs: bool,
    stream: Values,
    tally: Values,
    control: Any,
) -> Values:
    """Sweep one chain at each beta; return the changes of energy and magnetisation, (sweeps, 2)."""
    changes = np.empty((len(betas), 2))
    for sweep, beta in enumerate(betas):
        before = spins.sum()
        changes[sweep] = _sweep(rows, spins[:, None], beta, gibbs, stream)[0], spins.sum() - before
        tally += spins
    return changes


def _energies(rows: Any, spins: Values) -> Values:
    owners = np.repeat(np.arange(len(spins)), np.diff(rows.starts))
    bonds = rows.couplings @ (spins[owners] * spins[rows.neighbours]) / 2
    return np.asarray(-bonds - np.where(np.isinf(rows.field), 0, rows.field) @ spins)


def sample_replicas(
    rows: Any,
    replicas: Any,
    betas: Values,
    gibbs: bool,
    stream: Values,
    tally: Values,
    control: Any,
) -> Values:
    """Sweep chains side by side; return energies and magnetisations, (sweeps, counted, 2)."""
    bits = np.arange(_REPLICAS)
    spins = np.hstack([1 - 2 * (word[:, None] >> bits & 1) for word in replicas.spins])
    traces = np.empty((len(betas), replicas.counted, 2))
    for sweep, beta in enumerate(betas):
        lane_betas = beta * replicas.ladder[np.argsort(replicas.lanes)]
        for word in range(len(replicas.spins)):
            lanes = slice(word * _REPLICAS, (word + 1) * _REPLICAS)
            _sweep(rows, spins[:, lanes], lane_betas[lanes], gibbs, stream)
            replicas.spins[word] = (spins[:, lanes] < 0) @ (1 << bits)
        energies = _energies(rows, spins)
        counted = replicas.lanes[: replicas.counted]
        tally += spins[:, counted].sum(axis=1)
        traces[sweep] = np.stack([energies[counted], spins[:, counted].sum(axis=0)], 1)
        for rung in range((replicas.parity + sweep) % 2, len(replicas.swaps), 2):
            pair = replicas.lanes[rung : rung + 2]
            gain = np.diff(lane_betas[pair]) @ np.diff(energies[pair])
            replicas.swaps[rung] += (chance := np.exp(min(gain, 0)))
            if streams.next_uniform(stream) < chance:
                pair[:] = pair[::-1].copy()
    return traces
