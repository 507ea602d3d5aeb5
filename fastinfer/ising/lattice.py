"""The bonds of a grid, and the layout in memory that lets a sweep run on vectors.

The grid is padded and flattened. The site at flat position p has colour ``p % colours`` and lies in
cell ``p // colours`` of that colour's array. The padding is chosen so that neighbours never share a
colour, across a periodic boundary too: two colours on most grids, more on odd periodic ones.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels import lattice as kernels

Reals: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.int64]
Step: TypeAlias = tuple[int, ...]

TILE = 16
_RESTLESS, _RAGGED = 1, 2
_GRAIN = 128
_CACHE_LINE = 64


class Geometry(NamedTuple):
    """A lattice cut into slabs, as csrc/lattice/lattice.h describes it."""

    slab_edges: Indices
    offsets: Indices
    ghost_runs: Indices
    ghosts: Indices
    kinds: NDArray[np.uint8]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array of zeros that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


def bond_directions(ndim: int, neighbors: int) -> tuple[Step, ...]:
    """List the forward steps to a neighbour: along each axis, then the diagonals."""
    along_axes = tuple(tuple(int(axis == k) for k in range(ndim)) for axis in range(ndim))
    return along_axes + ((1, 1), (1, -1)) * (neighbors > 2 * ndim)


@functools.lru_cache(maxsize=16)
def lattice_of(shape: tuple[int, ...], periodic: tuple[bool, ...], neighbors: int) -> "Lattice":
    """Return the lattice, shared between models since laying one out takes longer than a sweep."""
    return Lattice(shape, periodic, neighbors)


class Lattice:
    """A grid's sites, bonds and cells. An axis of length 1 has no bonds."""

    def __init__(self, shape: tuple[int, ...], periodic: tuple[bool, ...], neighbors: int):
        self.shape, self.periodic, self.neighbors = shape, periodic, neighbors
        self.size = math.prod(shape)
        self.steps = tuple(
            step
            for step in bond_directions(len(shape), neighbors)
            if all(n > 1 for n, move in zip(shape, step, strict=True) if move)
        )
        self._axes = [axis for axis, n in enumerate(shape) if n > 1] or [len(shape) - 1]
        self.colours, self._strides = self._choose_strides()
        # A lone site still needs a stencil; it reads padding.
        forward = [int(np.dot(step, self._strides)) for step in self.steps] or [1]
        self._jumps = np.array(forward + [-jump for jump in forward])
        self.degree = len(self._jumps)
        self._margin = _round_up(max(forward) // self.colours + 2, _GRAIN)
        last = int(np.dot(np.subtract(shape, 1), self._strides))
        self._span = _round_up(last // self.colours + 1, _GRAIN)
        self.length = self._span + 2 * self._margin + _GRAIN
        first_columns = [np.arange(n) for n in shape]
        first_columns[self._axes[-1]] = np.arange(1)
        self._row_starts = self._positions(first_columns).ravel()
        self._width = shape[self._axes[-1]]
        self._geometries: dict[int, Geometry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return lattice_of, (self.shape, self.periodic, self.neighbors)

    def pack(self, values: Reals, padding: float, out: Reals | None = None) -> Reals:
        """Lay out an array of the grid's shape, with or without labels last, as cells.

        The result has shape (labels, colours, length).
        """
        rows = self._as_rows(np.ascontiguousarray(values))
        if out is None:
            out = aligned_zeros((rows.shape[2], self.colours, self.length), values.dtype)
        out.fill(padding)
        kernels.pack(self._row_starts, rows, out)
        return out

    def pack_bonds(self, couplings: list[Reals]) -> Reals:
        """Lay out one array of couplings per step, ghosts included."""
        packed = aligned_zeros((len(couplings), self.colours, self.length), couplings[0].dtype)
        _, _, ghosts, sources = self._ghosts
        for values, plane in zip(couplings, packed, strict=True):
            cells = self.pack(values, 0.0, plane[None]).reshape(-1)
            cells[ghosts] = cells[sources]
        return packed

    def unpack(self, packed: Reals, out: Reals | None = None) -> Reals:
        """Undo `pack`. A single label gets no axis."""
        if out is None:
            out = np.empty(self.size * len(packed), packed.dtype)
        kernels.unpack(self._row_starts, packed, self._as_rows(out))
        return out.reshape(self.shape + (len(packed),) * (len(packed) > 1))

    def state_and_output(self, labels: int, dtype: DTypeLike) -> tuple[Reals, Reals | None]:
        """Allocate cells of zero, and room to unpack them that overlaps them as far as is safe."""
        shape = (labels, self.colours, self.length)
        if labels > 1:
            return aligned_zeros(shape, dtype), None
        lead = _round_up(self.size - self.size // self.colours + self._width, _GRAIN)
        shared = aligned_zeros((lead + math.prod(shape),), dtype)
        return shared[lead:].reshape(shape), shared[: self.size]

    def geometry(self, slab_cells: int) -> Geometry:
        """Cut the cells into slabs of at least this many."""
        if slab_cells not in self._geometries:
            self._geometries[slab_cells] = self._cut(slab_cells)
        return self._geometries[slab_cells]

    def bond_region(self, step: Step) -> tuple[slice, ...]:
        """Select the sites that have a neighbour one `step` on."""
        return tuple(
            slice(None) if wraps else slice(int(move < 0), n - (move > 0))
            for n, wraps, move in zip(self.shape, self.periodic, step, strict=True)
        )

    def across(self, values: NDArray[Any], step: Step) -> NDArray[Any]:
        """Return each site's neighbour's value; it means something inside `bond_region`."""
        return np.roll(values, np.negative(step), range(len(step)))

    def _as_rows(self, values: Reals) -> Reals:
        return values.reshape(-1, self._width, values.size // self.size)

    def _choose_strides(self) -> tuple[int, Indices]:
        """Find the fewest colours, and the least strides, that keep neighbours apart."""
        moves = np.array(list(self._displacements()), np.int64).reshape(-1, len(self.shape))
        moves = moves[:, self._axes]
        colours, residues = next(
            (count, (*outer, 1))
            for count in itertools.count(2)
            for outer in itertools.product(range(1, count), repeat=len(self._axes) - 1)
            if np.all(moves @ (*outer, 1) % count)
        )
        strides, least = np.zeros(len(self.shape), np.int64), 1
        for axis, residue in zip(self._axes[::-1], residues[::-1], strict=True):
            strides[axis] = least + (residue - least) % colours
            least = int(strides[axis]) * (self.shape[axis] + 1 + self.periodic[axis])
        return colours, strides

    def _displacements(self) -> Iterator[Step]:
        for step in self.steps:
            yield from itertools.product(
                *(
                    {move, move * (1 - n)} if wraps else {move}
                    for n, wraps, move in zip(self.shape, self.periodic, step, strict=True)
                )
            )

    def _positions(self, coordinates: list[Indices]) -> Indices:
        """Flat positions of the outer product of one coordinate list per axis."""
        parts = (along * stride for along, stride in zip(coordinates, self._strides, strict=True))
        outer: Indices = functools.reduce(np.add.outer, parts)
        return outer + self._margin * self.colours

    def _cells(self, positions: Indices) -> Indices:
        return positions % self.colours * self.length + positions // self.colours

    @functools.cached_property
    def _ghosts(self) -> tuple[Indices, Indices, Indices, Indices]:
        """For each read across a boundary: the reader's colour and cell, the ghost, its source."""
        found = [np.empty((3, 0), np.int64)]
        for step in (*self.steps, *(tuple(np.negative(step)) for step in self.steps)):
            inside = [
                np.arange(n)[part]
                for n, part in zip(self.shape, self.bond_region(step), strict=True)
            ]
            for axis in np.flatnonzero(np.multiply(step, self.periodic)):
                face = list(inside)
                face[axis] = inside[axis][-1:] if step[axis] > 0 else inside[axis][:1]
                beyond = [along + move for along, move in zip(face, step, strict=True)]
                wrapped = [along % n for along, n in zip(beyond, self.shape, strict=True)]
                found.append(
                    np.stack([self._positions(c).ravel() for c in (face, beyond, wrapped)])
                )
        readers, ghosts, sources = np.concatenate(found, axis=1)
        cells, colours = np.divmod(readers, self.colours)
        return colours, cells, self._cells(ghosts), self._cells(sources)

    def _ragged_tiles(self) -> NDArray[np.bool_]:
        """Mark the tiles that do not lie within one row."""
        tiles, per_tile = self.length // TILE, TILE * self.colours
        begins = np.bincount(-(-self._row_starts // per_tile), minlength=tiles)
        ends = np.bincount((self._row_starts + self._width) // per_tile, minlength=tiles)
        return np.tile((begins - ends).cumsum() <= 0, (self.colours, 1))

    def _cut(self, slab_cells: int) -> Geometry:
        # A ghost's source may be a row further off than the ghost itself.
        reach = int(self._jumps.max()) * (1 + any(self.periodic)) // self.colours + 2 * TILE
        width = _round_up(max(slab_cells, reach), _GRAIN)
        slabs = max(self._span // width, 1)
        edges = self._margin + np.append(np.arange(slabs) * width, self._span)
        colours, cells, ghosts, sources = self._ghosts
        visits = colours * slabs + np.minimum((cells - self._margin) // width, slabs - 1)
        order = np.argsort(visits, kind="stable")
        kinds = self._ragged_tiles() * np.uint8(_RAGGED)
        kinds[colours, cells // TILE] |= _RESTLESS
        return Geometry(
            slab_edges=edges,
            offsets=self._cells(
                np.arange(self.colours)[:, None] + self._jumps + self._margin * self.colours
            )
            - self._margin,
            ghost_runs=np.searchsorted(visits[order], np.arange(self.colours * slabs + 1)),
            ghosts=np.stack([ghosts[order], sources[order]], axis=1),
            kinds=kinds,
        )


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
