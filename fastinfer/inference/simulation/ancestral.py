"""`simulate`: draws each node given its parents, for all the draws at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer import expr
from fastinfer._kernels.runner import thread_count
from fastinfer.arguments import require_memory, whole_number
from fastinfer.distributions.operands import Shape, current_value
from fastinfer.errors import InputError, InputTypeError, ModelError
from fastinfer.expr import Expr
from fastinfer.inference.simulation.given import Given, read_posterior
from fastinfer.model import Model
from fastinfer.model.nodes import Derived, Node, Observation, Unknown
from fastinfer.model.validation import blaming
from fastinfer.seeding import Seed, as_generator

_DEFAULT_DRAWS = 1000
_ARRAYS_AT_ONCE = 3


def simulate(
    model: Model,
    draws: int = _DEFAULT_DRAWS,
    posterior: Any = None,
    *,
    rng: Seed = None,
    threads: int | None = None,
) -> dict[str, NDArray[Any]]:
    """Draw every unknown, derived quantity and observation, each given its parents.

    Data stay fixed, so a recursion over observed values gives one-step-ahead draws. Observations
    are drawn without censoring, and an unknown fixed by `Model.condition` keeps its value.

    Parameters
    ----------
    model : Model
        For predictions on new data, ``model.with_data(...)``.
    draws : int
    posterior : optional
        A posterior, a `Fit`, ArviZ data, or a dict of ``(draws, ...)`` arrays. The unknowns come
        from it instead of their priors, except on plate labels that it has not seen.
    rng, threads : optional

    Returns
    -------
    dict
        An array of shape ``(draws, ...)`` for each name; integers for a discrete node.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Gamma(4, 2))
    >>> _ = m.observe("y", fi.dist.Poisson(rate), [3, 1, 4])
    >>> prior = fi.simulate(m, 10_000, rng=0)
    >>> prior["y"].shape, round(float(prior["y"].mean()), 1)
    ((10000, 3), 2.0)
    """
    if not isinstance(model, Model):
        raise InputTypeError(
            f"simulate takes a Model, not {type(model).__name__}. A posterior goes in posterior=, "
            "and a distribution has its own sample method."
        )
    count, generator = whole_number("draws", draws), as_generator(rng)
    nodes = [n for n in model.nodes.values() if isinstance(n, Unknown | Derived | Observation)]
    sizes = [math.prod(_drawn_shape(node)) for node in nodes]
    numbers = count * (sum(sizes) + _ARRAYS_AT_ONCE * max(sizes, default=0))
    require_memory(f"Simulating {count:,} draws", 8.0 * numbers, "Ask for fewer draws at a time.")
    given = {} if posterior is None else read_posterior(posterior, model, count, generator)
    walk = _Walk(model, count, generator, thread_count(threads))
    drawn = {}
    for node in nodes:
        with blaming(node.title):
            drawn[node.name] = walk.visit(node, given.get(node.name))
    return drawn


class _Walk:
    def __init__(self, model: Model, count: int, rng: np.random.Generator, threads: int) -> None:
        self.model, self.count, self.rng, self.threads = model, count, rng, threads
        self.known: dict[Expr, NDArray[Any]] = {}

    def visit(self, node: Unknown | Derived | Observation, given: Given | None) -> NDArray[Any]:
        if isinstance(node, Observation) and node.conditioned:
            return np.repeat(self.model.observed_values(node.name)[None], self.count, axis=0)
        if isinstance(node, Observation):
            return self.draw(node)
        if isinstance(node, Derived):
            values = self.evaluate([node.expression])[node.expression]
            if node.expression in self.known or len(values) != self.count:
                return np.broadcast_to(values, (self.count, *node.shape)).copy()
        elif given is None:
            values = self.draw(node)
        else:
            values = given.placed(lambda: self.draw(node))
        if node.expression.varies:
            self.known[node.expression] = values
        return values

    def draw(self, node: Unknown | Observation) -> NDArray[Any]:
        if isinstance(node, Unknown) and node.prior is None:
            raise ModelError(
                "its prior is flat, so there is nothing to draw from. Give it a proper prior, fix "
                "it with m.condition, or pass a posterior that has all of it."
            )
        inputs, shape = self.evaluate(node.distribution.expressions()), _drawn_shape(node)
        try:
            return np.asarray(node.distribution.sample_given(inputs, self.count, shape, self.rng))
        except InputError as error:
            if any(each.varies for each in inputs):
                mend = "That came from its parents' draws: bound them, or narrow their priors."
                error.args = (f"{error} {mend}",)
            raise

    def evaluate(self, wanted: list[Expr]) -> dict[Expr, NDArray[Any]]:
        """Return each as (draws, ...), or as (1, ...) if it is the same in every draw."""
        found = {e: self.known[e] for e in wanted if e in self.known}
        found |= {e: np.asarray(current_value(e))[None] for e in wanted if not e.varies}
        if not (rest := [e for e in dict.fromkeys(wanted) if e not in found]):
            return found
        leaves = [e for e in expr.walk(rest) if e.op.name == "variable"]
        ends = np.cumsum([0, *(math.prod(leaf.shape) for leaf in leaves)]).tolist()
        flat = expr.variable("draw", (ends[-1],))
        places = {e: flat[ends[at] : ends[at + 1]].reshape(e.shape) for at, e in enumerate(leaves)}
        function = expr.Function([flat], expr.substitute(rest, places), cache=self.model.plans)
        points = np.hstack(
            [self.known[leaf].reshape(self.count, -1) for leaf in leaves], dtype=float
        )
        return found | dict(zip(rest, function.map(points, threads=self.threads), strict=True))


def _drawn_shape(node: Node) -> Shape:
    """An observation has its distribution's axes, and those of its values that it broadcasts to."""
    if not isinstance(node, Observation):
        return node.shape
    own, observed = node.distribution.value_shape, node.shape
    if len(own) > len(observed):
        return own
    leading = len(observed) - len(own)
    shape = [
        seen if size == 1 else size for size, seen in zip(own, observed[leading:], strict=True)
    ]
    leaves = expr.walk(node.distribution.expressions())
    if own[:1] == (1,) and any(e.op.name == "data" and e.shape[:1] == (1,) for e in leaves):
        shape[0] = 1  # One row of new data, not an axis to broadcast.
    return (*observed[:leading], *shape)
