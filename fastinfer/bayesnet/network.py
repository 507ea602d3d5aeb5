"""A Bayesian network of discrete variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer.arguments import Array, float_array, real_number
from fastinfer.bayesnet.conditionals import (
    Conditional,
    Logistic,
    NoisyOr,
    Tabular,
    checked_table,
    table_shape,
)
from fastinfer.bayesnet.states import States
from fastinfer.bayesnet.structure import Structure, as_assignments
from fastinfer.errors import ModelError
from fastinfer.graph.ordering import Node


class Network(Structure[Conditional]):
    """Discrete variables with named states, each with a distribution given its parents.

    Examples
    --------
    >>> net = Network()
    >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
    >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
    >>> net
    <Network with 2 variables, 1 edges and 3 parameters>
    """

    def add(
        self,
        name: Node,
        states: int | Iterable[Any],
        table: ArrayLike,
        parents: Iterable[Node] = (),
    ) -> None:
        """Add a variable, after its parents.

        Parameters
        ----------
        name
            The new variable.
        states
            Its labels, kept as text, or a count for the labels "0", "1", ...
        table
            Probabilities with an axis per parent and the variable's own axis last, or the same as
            a list of rows, in which the last parent changes fastest.
        parents
            Variables already in the network.
        """
        own, above = self._states_of_new(name, states, parents)
        self._store(Tabular(own, above, checked_table(own, above, table)))

    def add_noisy_or(
        self, name: Node, states: Iterable[Any], causes: Mapping[Any, Any], leak: float = 0.0
    ) -> None:
        """Add a two-state effect that any one of its causes may bring about on its own.

        Parameters
        ----------
        name, states
            The new variable and its two labels, the absent one first.
        causes
            For each parent, the chance that it alone produces the effect: a number for the second
            of its two states, a number for each state, or ``{state: number}``.
        leak
            The chance of the effect with no cause.

        Examples
        --------
        >>> net = Network()
        >>> net.add("flu", ["no", "yes"], [0.9, 0.1])
        >>> net.add_noisy_or("fever", ["no", "yes"], {"flu": 0.8}, leak=0.5)
        >>> net.table("fever")
        array([[0.5, 0.5],
               [0.1, 0.9]])
        """
        own, above, chances = self._per_parent_terms(name, states, causes)
        leak = real_number("leak", leak)
        if not all(np.all((chance >= 0) & (chance <= 1)) for chance in (*chances, np.array(leak))):
            raise ModelError(f"the causes and the leak of {name!r} must lie between 0 and 1.")
        self._store(NoisyOr(own, above, chances, leak))

    def add_logistic(
        self, name: Node, states: Iterable[Any], weights: Mapping[Any, Any], bias: float = 0.0
    ) -> None:
        """Add a two-state variable whose log odds add up over its parents.

        Parameters
        ----------
        name, states
            The new variable and its two labels. The odds are those of the second.
        weights
            For each parent, what it adds to the log odds: a number for the second of its two
            states, a number for each state, or ``{state: number}``.
        bias
            The log odds when nothing is added.

        Examples
        --------
        >>> net = Network()
        >>> net.add("smoker", ["no", "yes"], [0.7, 0.3])
        >>> net.add_logistic("cough", ["no", "yes"], {"smoker": 2.0}, bias=-2.0)
        >>> net.table("cough").round(3)
        array([[0.881, 0.119],
               [0.5  , 0.5  ]])
        """
        own, above, terms = self._per_parent_terms(name, states, weights)
        table_shape(own, above)
        self._store(Logistic(own, above, terms, real_number("bias", bias)))

    def states(self, name: Node) -> list[str]:
        """The labels of a variable's states, in order."""
        return list(self.family(name).states.labels)

    def table(self, name: Node) -> Array:
        """A copy of a variable's table: an axis per parent, in order, and then its own."""
        return self.family(name).table.copy()

    def set_table(self, name: Node, table: ArrayLike) -> None:
        """Replace a variable's table, keeping its states and parents."""
        old = self.family(name)
        self._store(Tabular(old.states, old.parents, checked_table(old.states, old.parents, table)))

    def do(self, interventions: Mapping[Any, Any] | None = None, /, **named: Any) -> Network:
        """The network in which some variables are cut from their parents and set to a state.

        Examples
        --------
        >>> net = Network()
        >>> net.add("rain", ["no", "yes"], [0.8, 0.2])
        >>> net.add("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], parents=["rain"])
        >>> net.do({"wet": "yes"}).table("wet")
        array([0., 1.])
        """
        fixed: list[Conditional] = []
        for name, value in {**as_assignments("do", interventions), **named}.items():
            states = self.family(name).states
            fixed.append(Tabular(states, (), np.eye(1, len(states), states.code(value))[0]))
        return self._intervened(fixed)

    def _states_of_new(
        self, name: Node, states: int | Iterable[Any], parents: Iterable[Node]
    ) -> tuple[States, tuple[States, ...]]:
        above = tuple(parent.states for parent in self._parents_of_new(name, parents))
        return States(name, states), above

    def _per_parent_terms(
        self, name: Node, states: Iterable[Any], terms: Mapping[Any, Any]
    ) -> tuple[States, tuple[States, ...], tuple[Array, ...]]:
        terms = as_assignments(f"the parents of {name!r}", terms)
        own, above = self._states_of_new(name, states, terms)
        if len(own) != 2:
            raise ModelError(f"{name!r} has {len(own)} states, but this kind of node needs 2.")
        vectors = tuple(_per_state(name, parent, terms[parent.variable]) for parent in above)
        if not all(np.isfinite(numbers).all() for numbers in vectors):
            raise ModelError(f"the parameters of {name!r} must be finite.")
        return own, above, vectors


def _per_state(child: Node, parent: States, term: Any) -> Array:
    vector, argument = np.zeros(len(parent)), f"the term of {parent.variable!r} in {child!r}"
    parent.require_own_order(argument, term)
    if isinstance(term, Mapping):
        vector[[parent.code(state) for state in term]] = float_array(argument, list(term.values()))
    elif (numbers := float_array(argument, term)).shape == (len(parent),):
        vector[:] = numbers
    elif numbers.ndim == 0 and len(parent) == 2:
        vector[1] = numbers
    else:
        raise ModelError(
            f"{child!r} needs a number for each of the {len(parent)} states of "
            f"{parent.variable!r}, as a list or as {{state: number}}, not {term!r}."
        )
    return vector
