"""Coding the categories of a formula's terms so that no column is missing or redundant.

formulae's own choice depends on the order of the terms, and can lose columns of an interaction.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

from formulae import terms


def coded(written: list[Any]) -> Iterator[Any]:
    """The terms with their data, from typed ones; main effects come first, as in R.

    A term spans one piece for each subset of its factors, and keeps those that are new.
    """
    spanned: set[frozenset[str]] = set()
    for term in sorted(written, key=lambda term: len(getattr(term, "components", ()))):
        if isinstance(term, terms.Intercept):
            spanned.add(frozenset())
            term.set_data(True)
            yield term
            continue
        factors = [part.name for part in term.components if part.kind == "categoric"]
        numbers = frozenset(part.name for part in term.components).difference(factors)
        subsets = (c for k in range(len(factors) + 1) for c in itertools.combinations(factors, k))
        new = [subset for subset in subsets if numbers.union(subset) not in spanned]
        spanned.update(map(numbers.union, new))
        for coding in _merged([dict.fromkeys(subset, False) for subset in new]):
            parts = [part for part in term.components if part.name in {*numbers, *coding}]
            yield _with_data(parts, coding)


def _merged(codings: list[dict[str, bool]]) -> list[dict[str, bool]]:
    """Join each piece to one with a further factor, which then keeps all its levels (True)."""
    for short, long in itertools.permutations(codings, 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            (further,) = long.keys() - short.keys()
            if not long[further]:
                long[further] = True
                return _merged([coding for coding in codings if coding is not short])
    return codings


def _with_data(parts: list[Any], coding: dict[str, bool]) -> Any:
    # Terms may share a factor, as in f / x, yet each codes it in its own way.
    term = terms.Term(*map(copy.copy, parts))
    term.kind = "interaction" if len(parts) > 1 else parts[0].kind
    term.set_data(coding)
    return term
