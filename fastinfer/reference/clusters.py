"""The numpy twin of the cluster updates."""

import itertools
from typing import Any

import numpy as np

from fastinfer.reference import streams
from fastinfer.reference.spin_rules import Values, flip_chance, random_values, uniforms

_DRAWS = 1024


def _finish(
    bonds: Any, beta: float, spins: Values, stream: Values, tally: Values, trace: Values
) -> None:
    if bonds.interleaved:
        rows, draws = bonds.rows, uniforms(stream, -(-len(spins) // 64) * 64, np.float64)
        for site, (start, end) in enumerate(itertools.pairwise(rows.starts)):
            field = rows.couplings[start:end] @ spins[rows.neighbours[start:end]]
            field += bonds.field[site] if len(bonds.field) else 0
            spins[site] = 1 if draws[site] < flip_chance(-2 * beta * field, gibbs=True) else -1
    tally += spins
    gain = bonds.couplings @ (spins[bonds.first] * spins[bonds.second])
    if len(bonds.field):
        gain += np.where(np.isfinite(bonds.field), bonds.field, 0) @ spins
    trace[:] = -gain, spins.sum()


def swendsen_wang(
    bonds: Any,
    grips: Values,
    beta: float,
    spins: Values,
    stream: Values,
    tally: Values,
    traces: Values,
    control: Any,
) -> None:
    """Do a sweep for each row of `traces`, and write its energy and magnetisation there."""
    from scipy.sparse import coo_array, csgraph

    sites = len(spins)
    for trace in traces:
        draws = random_values(stream, len(grips), np.uint32) >> 1
        joins = spins[bonds.first] * spins[bonds.second] * grips > draws
        ends = bonds.first[joins], bonds.second[joins]
        joined = coo_array((np.ones(joins.sum()), ends), shape=(sites, sites))
        clusters = csgraph.connected_components(joined, directed=False)[1]
        roots = np.unique(clusters, return_index=True)[1]
        if len(bonds.field):
            cost = 2 * beta * np.bincount(clusters, bonds.field * spins)
            flips = uniforms(stream, sites, np.float64)[roots] < flip_chance(cost, gibbs=True)
        else:
            flips = random_values(stream, sites, np.int8)[roots] < 0
        spins[flips[clusters]] *= -1
        _finish(bonds, beta, spins, stream, tally, trace)


def wolff(
    bonds: Any,
    grips: Values,
    typical: Values,
    clusters: int,
    beta: float,
    spins: Values,
    stream: Values,
    tally: Values,
    traces: Values,
    control: Any,
) -> int:
    """Do the same with `clusters` single clusters to a sweep; count the sites that joined one."""
    refills = (random_values(stream, _DRAWS, np.uint32) >> 1 for _ in itertools.count())
    draws = itertools.chain.from_iterable(refills)
    starts, neighbours, joined = bonds.rows.starts, bonds.rows.neighbours, 0
    for trace in traces:
        for _ in range(clusters):
            members = [streams.next_below(stream, len(spins))]
            inside = set(members)
            for site in members:
                for k in range(starts[site], starts[site + 1]):
                    other = int(neighbours[k])
                    if spins[site] * spins[other] * grips[k] > next(draws) and other not in inside:
                        members.append(other)
                        inside.add(other)
            joined += len(members)
            if len(bonds.field):
                cost = 2 * beta * bonds.field[members] @ spins[members]
                if streams.next_uniform(stream) >= np.exp(-max(cost, 0)):
                    continue
            spins[members] *= -1
        _finish(bonds, beta, spins, stream, tally, trace)
    return joined
