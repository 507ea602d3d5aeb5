"""The numpy twin of the lattice kernels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastinfer.reference.spin_rules import Values, flip_chance, random_values, uniforms

_TILE, _DRAW, _STRETCH = 16, 64, 16384
_RESTLESS = 1


class _Visit(NamedTuple):
    sweep: int
    slab: int
    cells: Values  # Positions in a flattened (colours, length) array.
    neighbours: Values  # The same, (degree, cells).


def _visits(geometry: Any, band: Any, state: Values) -> Iterator[_Visit]:
    """Go step by step through a band's slabs, with the ghosts of `state` up to date."""
    colours, slabs = len(geometry.offsets), len(geometry.slab_edges) - 1
    flat = state.reshape(len(state), -1)
    first, last, growth, start, stop = band
    for step, (sweep, colour) in enumerate(np.ndindex(stop - start, colours)):
        for slab in np.arange(first - growth * step, last + growth * step) % slabs:
            run = geometry.ghost_runs[colour * slabs + slab :]
            ghosts, sources = geometry.ghosts[run[0] : run[1]].T
            flat[:, ghosts] = flat[:, sources]
            cells = np.arange(*geometry.slab_edges[slab : slab + 2])
            neighbours = geometry.offsets[colour][:, None] + cells
            yield _Visit(start + sweep, slab, colour * state.shape[-1] + cells, neighbours)


def _take(array: Values, cells: Values) -> Values:
    return array.reshape(len(array), -1)[:, cells]


def _bond_field(coupling: Any, state: Values, at: _Visit) -> Values:
    if not isinstance(coupling, float):
        planes = coupling.reshape(len(coupling), -1)
        backward = np.take_along_axis(planes, at.neighbours[len(planes) :], axis=1)
        coupling = np.concatenate([planes[:, at.cells], backward])
    return np.asarray((coupling * _take(state, at.neighbours)).sum(axis=1))


def _site_cells(row_starts: Values, width: int, colours: int) -> tuple[Values, Values]:
    cells, site_colours = np.divmod(row_starts[:, None] + np.arange(width), colours)
    return site_colours, cells


def pack(row_starts: Values, natural: Values, packed: Values) -> None:
    """Copy (rows, width, labels) into its cells of (labels, colours, length)."""
    packed.transpose(1, 2, 0)[_site_cells(row_starts, natural.shape[1], packed.shape[1])] = natural


def unpack(row_starts: Values, packed: Values, natural: Values) -> None:
    """Undo `pack`."""
    natural[:] = packed.transpose(1, 2, 0)[
        _site_cells(row_starts, natural.shape[1], packed.shape[1])
    ]


def relax(
    geometry: Any,
    band: Any,
    field: Values,
    coupling: Any,
    state: Values,
    betas: Values,
    field_bound: float,
    tolerance: float,
    skip: bool,
    moved: Values,
    moves: Values,
    control: Any,
) -> None:
    """Do a band's mean-field updates, and add to `moves` the tiles that moved by `tolerance`."""
    for at in _visits(geometry, band, state):
        logits = (_take(field, at.cells) + _bond_field(coupling, state, at)).astype(np.float64)
        if len(state) == 1:
            new = np.tanh(betas[at.sweep] * logits)
        else:
            weights = np.exp(betas[at.sweep] * (logits - logits.max(axis=0)))
            new = weights / weights.sum(axis=0)
        tiles = at.cells[::_TILE] // _TILE
        active = np.ones(len(tiles), bool)
        if skip:
            beside = moved.ravel()[at.neighbours // _TILE].any(axis=0).reshape(-1, _TILE)
            active = beside.any(axis=1) | (geometry.kinds.ravel()[tiles] & _RESTLESS > 0)
        if tolerance:
            changed = (np.abs(new - _take(state, at.cells)) >= tolerance).any(axis=0)
            moved.ravel()[tiles] = active & changed.reshape(-1, _TILE).any(axis=1)
            moves[at.sweep, at.slab] += moved.ravel()[tiles].sum(dtype=int)
        chosen = np.repeat(active, _TILE)
        state.reshape(len(state), -1)[:, at.cells[chosen]] = np.nan_to_num(new[:, chosen])


def measure(geometry: Any, field: Values, coupling: Any, state: Values) -> tuple[float, float, int]:
    """Return the expected energy, the entropy, and how many sites sit amid even odds."""
    labels = len(state)
    even = 0 if labels == 1 else 1 / labels
    energy, entropy, undecided = 0.0, 0.0, 0
    for at in _visits(geometry, (0, len(geometry.slab_edges) - 1, 0, 0, 1), state):
        own, q = _take(field, at.cells), _take(state, at.cells).astype(np.float64)
        live, others = ~np.isnan(own), _take(state, at.neighbours)
        pull = np.where(np.isfinite(own), own, 0) + _bond_field(coupling, state, at) / 2
        energy -= (q * pull)[live].sum()
        p = np.stack([1 + q[live], 1 - q[live]]) / 2 if labels == 1 else q[live]
        entropy -= float(p[p > 0] @ np.log(p[p > 0]))
        lean = np.abs(q - even) + np.abs(others - even).sum(axis=1, where=others != 0)
        undecided += int((lean[live] < 0.01 / labels).sum())
    return float(energy), float(entropy), undecided


def sample(
    geometry: Any,
    band: Any,
    field: Values,
    coupling: Any,
    state: Values,
    betas: Values,
    gibbs: bool,
    streams: Values,
    tally: Values,
    changes: Values,
    control: Any,
) -> None:
    """Do a band's Metropolis or Gibbs updates of spins held as floats."""
    for at in _visits(geometry, band, state):
        pull = (_take(field, at.cells) + _bond_field(coupling, state, at))[0].astype(np.float64)
        live = ~np.isnan(pull)
        spins = state.ravel()[at.cells] * live
        cost = 2 * spins * np.where(live, pull, 0)
        draws = uniforms(streams[at.slab], len(spins), state.dtype)
        flips = draws < flip_chance(betas[at.sweep] * cost, gibbs)
        changes[at.sweep, at.slab] += cost[flips].sum(), -2 * spins[flips].sum()
        state.ravel()[at.cells] = np.where(flips, -spins, spins)
        tally.ravel()[at.cells] += state.ravel()[at.cells]


def sample_uniform(
    geometry: Any,
    band: Any,
    field: float,
    coupling: float,
    cells: Values,
    chances: Values,
    streams: Values,
    tally: Values,
    changes: Values,
    control: Any,
) -> None:
    """Do a band's updates by table. `cells` stacks the live mask, the spins and zeroed scratch."""
    for at in _visits(geometry, band, cells[1:2]):
        spins = cells[1].ravel()[at.cells] & cells[0].ravel()[at.cells]
        sums = cells[1].ravel()[at.neighbours].sum(axis=0)
        table = chances[at.sweep % len(chances)]
        chance = table[(spins < 0).astype(int), np.minimum(spins * sums + len(at.neighbours), 15)]
        stretches = [slice(start, start + _STRETCH) for start in range(0, len(spins), _STRETCH)]
        flips = np.concatenate(
            [_draw_by_bytes(chance[part], streams[at.slab]) for part in stretches]
        )
        cost = 2 * spins * (coupling * sums + field)
        changes[at.sweep, at.slab] += cost[flips].sum(), -2 * spins[flips].sum()
        cells[1].ravel()[at.cells] = np.where(flips, -spins, spins)
        tally.ravel()[at.cells] += cells[1].ravel()[at.cells]


def _draw_by_bytes(chance: Values, stream: Values) -> Values:
    """Compare a random byte with the chance's first, and on a tie a word with the rest of it."""
    leading = random_values(stream, len(chance), np.uint8) ^ 128
    flips: Values = leading < chance >> 56
    tied = leading == chance >> 56
    turns = tied.reshape(-1, _DRAW).cumsum(axis=1).ravel() * tied
    for turn in range(1, turns.max() + 1):
        now = turns == turn
        flips[now] = random_values(stream, int(now.sum()), np.uint64) < chance[now] << 8
    return flips


def fold(tally: Values, draws: float, total: Values, squares: Values) -> None:
    """Add a tally of `draws` to `total`, and its square over `draws` to `squares`; zero it."""
    total += tally
    squares += tally.astype(np.float64) ** 2 / draws
    tally[:] = 0
