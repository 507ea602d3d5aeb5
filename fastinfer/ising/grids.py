"""Ising and Potts models on grids of one to three dimensions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer.arguments import Array, choice, float_array, require_memory
from fastinfer.errors import InputTypeError, LimitError, ShapeError
from fastinfer.ising.adjacency import Bonds
from fastinfer.ising.lattice import Lattice, Reals, Step, bond_directions, lattice_of
from fastinfer.ising.model import (
    SpinModel,
    checked_temperature,
    coupling_range,
    field_range,
    real_array,
    refuse,
)

MAX_SITES = 2**31 - 1


class Grid(SpinModel):
    """A model on a grid, held in the layout that the kernels read; see `grid` and `potts`."""

    def __init__(
        self, lattice: Lattice, field: Reals, coupling: float | list[Array], temperature: float
    ):
        self.lattice = lattice
        self.shape, self.dtype = lattice.shape, field.dtype
        self.labels = field.shape[-1] if field.ndim > len(self.shape) else None
        self.temperature = checked_temperature(temperature)
        self.field_range = field_range("log_prob" if self.labels else "field", field)
        require_memory("This grid", 3 * field.nbytes)
        self.packed_field = lattice.pack(field, np.nan)
        self.packed_coupling: float | Reals
        if isinstance(coupling, float):
            self.packed_coupling = float(self.dtype.type(coupling))
            self.coupling_range = (self.packed_coupling, self.packed_coupling)
        else:
            self.packed_coupling = lattice.pack_bonds([c.astype(self.dtype) for c in coupling])
            self.coupling_range = (
                float(self.packed_coupling.min()),
                float(self.packed_coupling.max()),
            )

    @property
    def field(self) -> Reals:
        return self.lattice.unpack(self.packed_field)

    @property
    def strongest_pull(self) -> float:
        return 2 * len(self.lattice.steps) * max(map(abs, self.coupling_range))

    @functools.cached_property
    def bonds(self) -> Bonds:
        lattice = self.lattice
        sites = np.arange(self.size, dtype=np.int32).reshape(self.shape)
        parts: list[tuple[NDArray[Any], ...]] = [(sites[:0], sites[:0], np.empty(0))]
        for index, step in enumerate(lattice.steps):
            if isinstance(self.packed_coupling, float):
                coupling: Reals = np.broadcast_to(self.packed_coupling, self.shape)
            else:
                coupling = lattice.unpack(self.packed_coupling[index : index + 1])
            region = lattice.bond_region(step)
            parts.append((sites[region], lattice.across(sites, step)[region], coupling[region]))
        return Bonds(*(np.concatenate(column, axis=None) for column in zip(*parts, strict=True)))

    def ordered_state(self) -> NDArray[np.int8]:
        if not isinstance(self.packed_coupling, float):
            return super().ordered_state()
        sign = np.int8(-1 if self.packed_coupling < 0 else 1)
        spins = functools.reduce(
            np.multiply.outer, [sign ** (np.arange(n) % 2).astype(np.int8) for n in self.shape]
        )
        return self._facing_field(spins.ravel(), None)

    def __repr__(self) -> str:
        low, high = self.coupling_range
        facts = [
            " x ".join(map(str, self.shape)),
            *([f"{self.labels} labels"] if self.labels else []),
            f"{self.lattice.neighbors} neighbours",
            *(["periodic"] if any(self.lattice.periodic) else []),
            f"coupling {low:g}" if low == high else "a coupling per bond",
            f"temperature {self.temperature:g}",
        ]
        return f"<{'Potts' if self.labels else 'Ising'} grid: {', '.join(facts)}>"


def grid(
    field: ArrayLike,
    coupling: Any = 0.8,
    neighbors: int | None = None,
    periodic: bool | Sequence[bool] = False,
    temperature: float = 1.0,
) -> Grid:
    """Make an Ising model on a grid: p(s) ∝ exp((Σ h_i s_i + Σ_{i<j} J_ij s_i s_j) / temperature).

    Parameters
    ----------
    field : array_like
        h, with one to three axes. An infinite value clamps its spin. Float32 computes in float32.
    coupling : float or sequence
        J: one number, or an entry per direction. The directions are the axes, then with 8
        neighbours the steps (1, 1) and (1, -1). An entry is a number or an array of each site's
        bond to the next site that way, with or without the sites on an open edge that have none.
        On a chain the array may stand alone.
    neighbors : int, optional
        2 per axis by default; 8 adds the diagonals of a two-dimensional grid.
    periodic : bool or sequence of bool
        Whether the grid, or each axis, wraps around. A periodic axis of length 2 has double bonds.
    temperature : float

    Examples
    --------
    >>> grid(np.zeros((4, 6)), coupling=0.5, periodic=True)
    <Ising grid: 4 x 6, 4 neighbours, periodic, coupling 0.5, temperature 1>
    """
    values = real_array("field", field)
    lattice = _checked_lattice("field", values.shape, neighbors, periodic)
    return Grid(lattice, values, _couplings(lattice, coupling), temperature)


def potts(
    log_prob: ArrayLike,
    coupling: Any = 1.0,
    guide: ArrayLike | None = None,
    *,
    neighbors: int | None = None,
    periodic: bool | Sequence[bool] = False,
    temperature: float = 1.0,
) -> Grid:
    """Make a Potts model: p(x) ∝ exp((Σ log_prob[i, x_i] + Σ_{i<j} J_ij [x_i = x_j]) / T).

    Parameters
    ----------
    log_prob : array_like
        Each site's log probabilities or logits, labels last. Minus infinity rules a label out.
    coupling, neighbors, periodic, temperature
        As for `grid`.
    guide : array_like, optional
        An image of the grid's shape, with or without channels last. A bond is weakened by
        exp(-d² / (2 mean(d²))), where d is the difference across it, so labels follow its edges.

    Examples
    --------
    >>> potts(np.zeros((32, 32, 5)))
    <Potts grid: 32 x 32, 5 labels, 4 neighbours, coupling 1, temperature 1>
    """
    values = real_array("log_prob", log_prob)
    if values.ndim < 2 or values.shape[-1] < 2:
        raise ShapeError(
            f"log_prob has shape {values.shape}, but needs the grid's axes and then an axis of at "
            "least 2 labels."
        )
    lattice = _checked_lattice("log_prob", values.shape[:-1], neighbors, periodic)
    couplings = _couplings(lattice, coupling)
    if guide is not None and lattice.steps:
        couplings = _follow_guide(lattice, couplings, float_array("guide", guide))
    model = Grid(lattice, values, couplings, temperature)
    if model.field_range[1] == np.inf:
        refuse("log_prob", values, values == np.inf, "use -inf to rule the other labels out")
    if model.field_range[0] == -np.inf:
        best = values.max(axis=-1)
        refuse("log_prob", best, best == -np.inf, "every label is ruled out at that site")
    return model


def _checked_lattice(
    name: str, shape: tuple[int, ...], neighbors: int | None, periodic: Any
) -> Lattice:
    ndim = len(shape)
    if not 1 <= ndim <= 3:
        raise ShapeError(
            f"{name} describes a grid of shape {shape}, but a grid has 1 to 3 axes; "
            "ising.graph takes any other structure."
        )
    if np.prod(shape) > MAX_SITES:
        raise LimitError(f"{name} has {np.prod(shape):,} sites; the limit is {MAX_SITES:,}.")
    allowed = (4, 8) if ndim == 2 else (2 * ndim,)
    count = allowed[0] if neighbors is None else int(choice("neighbors", neighbors, allowed))
    wraps = np.asarray(periodic)
    if wraps.dtype.kind not in "bi" or wraps.shape not in ((), (ndim,)):
        raise InputTypeError(f"periodic must be a bool, or one for each axis, not {periodic!r}.")
    return lattice_of(shape, tuple(np.broadcast_to(wraps != 0, ndim).tolist()), count)


def _couplings(lattice: Lattice, coupling: Any) -> float | list[Array]:
    """Return one number, or an array of the grid's shape for each of the lattice's steps."""
    directions = bond_directions(len(lattice.shape), lattice.neighbors)
    if not isinstance(coupling, list | tuple):
        coupling = float_array("coupling", coupling)
        if coupling.ndim == 0:
            return coupling_range(coupling)[0]
    if len(directions) == 1 and len(coupling) != 1:
        coupling = [coupling]
    if len(coupling) != len(directions):
        raise ShapeError(
            f"coupling must be a number, or have one entry for each of the {len(directions)} "
            f"directions {directions}, but it has {len(coupling)}."
        )
    entries = dict(zip(directions, coupling, strict=True))
    return [_per_site(lattice, step, entries[step]) for step in lattice.steps] or 0.0


def _per_site(lattice: Lattice, step: Step, entry: Any) -> Array:
    given, region = float_array("coupling", entry), lattice.bond_region(step)
    couplings = np.zeros(lattice.shape)
    if given.shape not in ((), couplings[region].shape, lattice.shape):
        raise ShapeError(
            f"coupling in direction {step} has shape {given.shape}, but there are "
            f"{couplings[region].shape} such bonds on a grid of shape {lattice.shape}."
        )
    couplings[region] = given[region] if given.shape == lattice.shape else given
    coupling_range(couplings)
    return couplings


def _follow_guide(lattice: Lattice, couplings: float | list[Array], guide: Array) -> list[Array]:
    """Weaken the bonds that cross the guide's edges (Boykov and Jolly's contrast term)."""
    ndim = len(lattice.shape)
    if guide.shape[:ndim] != lattice.shape or guide.ndim > ndim + 1 or guide.size == 0:
        raise ShapeError(
            f"guide has shape {guide.shape}, but needs the grid's shape {lattice.shape}, with or "
            "without a last axis of channels."
        )
    scale = np.abs(guide).max()
    if not scale < np.inf:
        refuse("guide", guide, ~np.isfinite(guide), "a guide must be finite")
    channels = guide.reshape(*lattice.shape, -1) / (scale or 1)
    gaps = [lattice.across(channels, step) - channels for step in lattice.steps]
    squares = [np.einsum("...c,...c->...", gap, gap) for gap in gaps]
    real = [sq[lattice.bond_region(step)] for sq, step in zip(squares, lattice.steps, strict=True)]
    typical = sum(part.sum() for part in real) / sum(part.size for part in real)
    if isinstance(couplings, float):
        couplings = [_per_site(lattice, step, couplings) for step in lattice.steps]
    return [
        coupling * np.exp(square / (-2 * (typical or 1)))
        for coupling, square in zip(couplings, squares, strict=True)
    ]
