"""What every spin model offers to the methods."""

import abc
import copy
import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastinfer._kernels import spin_graph
from fastinfer.arguments import Array, float_array, positive_number
from fastinfer.errors import InputError, InputTypeError, ModelError, ShapeError
from fastinfer.ising.adjacency import Adjacency, Bonds, by_colour, link
from fastinfer.ising.lattice import Reals

# Sums of couplings, and couplings over the temperature, then stay finite in float32.
_LARGEST_SCALE = 1e15
# A field this weak, over the temperature, cannot lead an iteration away from the symmetric saddle.
_NO_FIELD = 1e-3


class SpinModel(abc.ABC):
    """A model of coupled sites, made by `grid`, `graph` or `potts`. It never changes.

    Attributes
    ----------
    shape : tuple of int
        Of the sites.
    labels : int or None
        The number of Potts labels, or None for spins of ±1.
    dtype : numpy.dtype
    temperature : float
    field_range, coupling_range : tuple of float
        The least and the greatest.
    """

    shape: tuple[int, ...]
    labels: int | None = None
    dtype: np.dtype[Any]
    temperature: float
    field_range: tuple[float, float]
    coupling_range: tuple[float, float]

    @property
    @abc.abstractmethod
    def field(self) -> Reals:
        """A copy of the field; of a Potts model, the log probabilities."""

    @property
    @abc.abstractmethod
    def bonds(self) -> Bonds:
        """The coupled pairs, each once, and their couplings."""

    @property
    @abc.abstractmethod
    def strongest_pull(self) -> float:
        """A bound on the sum of one site's absolute couplings."""

    @property
    def size(self) -> int:
        """The number of sites."""
        return math.prod(self.shape)

    def needs_ordered_start(self) -> bool:
        """Return whether the couplings may order the sites with no field to say which way."""
        low, high = self.field_range
        spread = high - low if self.labels else max(high, -low)
        return spread < _NO_FIELD * self.temperature and self.strongest_pull > self.temperature

    def cooling_betas(self, sweeps: int) -> Array:
        """Step 1 / T from where the couplings are too weak to order, up toward the model's."""
        hottest = max(self.strongest_pull, self.temperature)
        return np.linspace(1 / hottest, 1 / self.temperature, sweeps, endpoint=False)

    def ordered_state(self) -> NDArray[np.int8]:
        """Return spins that satisfy every bond if any can, or else those of a spanning forest.

        Each connected part points the way that its field prefers.
        """
        rows = link(self.size, self.bonds)
        spins, trees = spin_graph.orient(rows.starts, rows.neighbours, rows.couplings)
        return self._facing_field(spins, trees)

    def _facing_field(self, spins: NDArray[np.int8], trees: Any) -> NDArray[np.int8]:
        """Reverse each numbered part, or else the whole, if its field prefers that."""
        if self.labels is None and self.field_range != (0, 0):
            gains = spins * self.field.ravel().clip(-_LARGEST_SCALE, _LARGEST_SCALE)
            pulls = gains.sum() if trees is None else np.bincount(trees, gains)[trees]
            spins = np.where(pulls < 0, -spins, spins)
        return spins.reshape(self.shape)

    @functools.cached_property
    def adjacency(self) -> Adjacency:
        """The model by rows, as the graph kernels read it."""
        return by_colour(self.field.ravel(), self.bonds)

    def with_temperature(self, temperature: float) -> Self:
        """Return the same model at another temperature; the two share their arrays."""
        other = copy.copy(self)
        other.temperature = checked_temperature(temperature)
        return other

    def energy(self, spins: ArrayLike) -> Any:
        """Return the energy of a configuration, or of each in a stack of them.

        An infinite field adds nothing where its spin obeys it, and infinity where not.

        Examples
        --------
        >>> from fastinfer import ising
        >>> float(ising.grid([0.5, 0.0, 0.0], coupling=1.0).energy([1, 1, -1]))
        -0.5
        """
        states = self.checked_states("spins", spins)
        energies = [self.energy_of(state) for state in states.reshape(-1, self.size)]
        return np.reshape(energies, states.shape[: states.ndim - len(self.shape)])[()]

    def energy_of(self, state: NDArray[np.signedinteger[Any]]) -> float:
        """Return the energy of one flat configuration, unchecked."""
        first, second, coupling = self.bonds
        if self.labels is None:
            own, agreement = state * self.field.ravel(), state.take(first) * state.take(second)
        else:
            own = self.field.reshape(self.size, -1)[np.arange(self.size), state]
            agreement = state.take(first) == state.take(second)
        return -float(own.sum(dtype=np.float64, where=own < np.inf) + coupling @ agreement)

    def checked_states(self, name: str, states: ArrayLike) -> NDArray[np.signedinteger[Any]]:
        """Return spins or labels, whose last axes are the model's, as integers."""
        values = float_array(name, states)
        if values.shape[-len(self.shape) :] != self.shape:
            raise ShapeError(f"{name} has shape {values.shape}, but the model has {self.shape}.")
        if self.labels is None:
            refuse(name, values, np.abs(values) != 1, "a spin is +1 or -1; map bits by 2 * b - 1")
            return values.astype(np.int8)
        outside = ~np.isin(values, np.arange(self.labels))
        refuse(name, values, outside, f"a label is a whole number from 0 to {self.labels - 1}")
        return values.astype(np.int32)


def checked_model(model: object, method: str | None = None) -> SpinModel:
    """Return the model; naming a `method` refuses a Potts model on its behalf."""
    if not isinstance(model, SpinModel):
        raise InputTypeError(
            "model must come from ising.grid, ising.graph or ising.potts, "
            f"not be a {type(model).__name__}."
        )
    if method and model.labels is not None:
        raise ModelError(f"{method} takes spins of ±1; for a Potts model use mean_field or exact.")
    return model


def checked_temperature(temperature: float, name: str = "temperature") -> float:
    """Return a temperature that the kernels can divide by."""
    value = positive_number(name, temperature)
    if not 1 / _LARGEST_SCALE <= value <= _LARGEST_SCALE:
        raise InputError(f"{name} must lie between 1e-15 and 1e15, not {value}; rescale the model.")
    return value


def real_array(name: str, values: Any) -> Reals:
    """Convert to float64, except that float32 stays; an empty array is an error."""
    kind = getattr(values, "dtype", None)
    single = kind is not None and str(kind).lower() in ("float32", ">f4")
    plain = single and type(values) is np.ndarray
    array: Reals = np.asarray(values, np.float32) if plain else float_array(name, values)
    if array.size == 0:
        raise ShapeError(f"{name} is empty: its shape is {array.shape}.")
    return array.astype(np.float32, copy=False) if single else array


def field_range(name: str, field: Reals) -> tuple[float, float]:
    """Return the least and greatest value of a field, which must hold no NaN."""
    low, high = float(field.min()), float(field.max())
    if math.isnan(low):
        refuse(name, field, np.isnan(field), "use 0 where nothing is known about a site")
    return low, high


def coupling_range(couplings: Array) -> tuple[float, float]:
    """Return the least and greatest coupling, which must be finite."""
    low, high = (float(couplings.min()), float(couplings.max())) if couplings.size else (0.0, 0.0)
    if not -_LARGEST_SCALE <= low <= high <= _LARGEST_SCALE:
        bad = ~(np.abs(couplings) <= _LARGEST_SCALE)
        refuse("coupling", couplings, bad, "couplings must be finite and at most 1e15 in size")
    return low, high


def refuse(name: str, values: NDArray[Any], bad: NDArray[np.bool_], mend: str) -> None:
    """Raise an error that names the first bad value, if there is one."""
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        index = f"[{', '.join(map(str, where))}]" if where else ""
        value = "NaN" if np.isnan(values[where]) else f"{values[where]:g}"
        raise InputError(f"{name}{index} is {value}: {mend}.")
