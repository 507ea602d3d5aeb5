"""The approximate methods of `query`, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastinfer.arguments import choice
from fastinfer.bayesnet.answers import Answer, Places
from fastinfer.bayesnet.approximate.gibbs import gibbs
from fastinfer.bayesnet.approximate.messages import loopy, mean_field
from fastinfer.bayesnet.approximate.problem import Estimate, Problem
from fastinfer.bayesnet.approximate.weighting import likelihood_weighting
from fastinfer.bayesnet.exact.single import Query
from fastinfer.bayesnet.layout import Integers
from fastinfer.errors import unknown_name

METHODS: dict[str, Callable[..., Estimate]] = {
    "likelihood_weighting": likelihood_weighting,
    "gibbs": gibbs,
    "mean_field": mean_field,
    "loopy": loopy,
}


def approximate(
    question: Query,
    places: Places,
    targets: Integers,
    method: str,
    options: dict[str, Any],
    optional: frozenset[str],
) -> Answer:
    """Run a method, less any `optional` options that it has no use for; warn if it fails."""
    run = METHODS[choice("method", method, ["exact", *METHODS])]
    known = run.__kwdefaults__ or {}
    for option in options.keys() - known - optional:
        raise unknown_name(f"option of {method}", option, known)
    options = {option: value for option, value in options.items() if option in known}
    values, log_evidence, check, *errors = run(Problem(question, targets), **options)
    check.warn(method)
    return Answer(places, values, log_evidence, method, check, *errors)  # type: ignore[arg-type]
