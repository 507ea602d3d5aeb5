"""From a formula to its response, its design matrices and its groupings."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulae import expr as syntax
from formulae import terms
from formulae.environment import Environment
from formulae.parser import Parser
from formulae.resolver import Resolver
from formulae.scanner import Scanner
from formulae.token import Token

from fastinfer.arguments import Array, require_memory
from fastinfer.errors import FastinferError, InputError, InputTypeError
from fastinfer.model.formula.coding import coded


class _Numpy:
    """numpy under the name `np`, in a form that pickles."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np, name)


def _successes_and_failures(successes: Any, failures: Any) -> tuple[Any, Any]:
    return successes, successes + failures


def _successes_and_trials(successes: Any, trials: Any) -> tuple[Any, Any]:
    return successes, trials


_FUNCTIONS = {
    "np": _Numpy(),
    **{
        name: getattr(np, name)
        for name in ["log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos"]
    },
}
_RESPONSE_FUNCTIONS = {
    "cbind": _successes_and_failures,
    **dict.fromkeys(["p", "prop", "proportion"], _successes_and_trials),
}


@contextlib.contextmanager
def reading(formula: str) -> Iterator[None]:
    """Turn whatever formulae raises, and prints as it does so, into an error of ours."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            yield
    except (FastinferError, MemoryError):
        raise
    except KeyError as error:
        raise InputError(
            f"The formula {formula!r} uses {error}, which is neither a column nor a known "
            "function. Write a factor as C(f), and pass your own functions in namespace=."
        ) from None
    except Exception as error:
        advice = ". Write powers with **." if str(error).endswith("^") else ""
        raise InputError(f"Cannot use the formula {formula!r}: {error}{advice}") from error


class Design:
    """The columns of one right-hand side. Its first table fixes levels and transformations."""

    def __init__(self, tree: Any, environment: Any) -> None:
        self.description, self.environment = _described(tree), environment
        self.labels: list[str] = []
        self._learnt = False

    def evaluate(self, table: Any) -> tuple[Array, Array | None]:
        """The design matrix, and the sum of the offsets if there are any."""
        first, self._learnt = not self._learnt, True
        if first:
            self.description.set_types(table, self.environment)
            self._require_room(table)
            self._terms = list(coded(self.description.common_terms))
        columns, offset = [np.empty((len(table), 0))], None
        for term in self._terms:
            values = term.data if first else term.eval_new_data(table)
            values = np.asarray(values, dtype=np.float64).reshape(len(table), -1)
            _require_finite(term.name, values)
            if term.kind == "offset":
                offset = values[:, 0] if offset is None else offset + values[:, 0]
            else:
                columns.append(values)
                self.labels += term.labels if first else []
        return np.concatenate(columns, axis=1), offset

    def _require_room(self, table: Any) -> None:
        for term in self.description.common_terms:
            parts = [part for part in getattr(term, "components", ()) if part.kind == "categoric"]
            levels = np.prod([float(table[_names(part, table)].nunique().max()) for part in parts])
            require_memory(
                f"The term {term.name!r}, with {levels:,.0f} levels,",
                24 * levels * max(len(table), levels),
                "Make it a random effect, as in (1 | g).",
            )


def _names(part: Any, table: Any) -> list[str]:
    return [name for name in part.var_names if name in table]


def _described(tree: Any) -> Any:
    description = Resolver(tree).resolve()
    if isinstance(description, terms.NegatedIntercept):
        return terms.Model()
    description = description if isinstance(description, terms.Model) else terms.Model(description)
    if description.group_terms:
        raise InputError("A random effect such as (1 | g) must be added to the formula on its own.")
    return description


def _require_finite(name: str, values: Array) -> None:
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(f"The term {name!r} is not finite at row {np.argmin(finite)}.")


@dataclass
class Grouping:
    """One bar of a formula, (effects | factor), for one factor."""

    effects: Design
    factor: Any
    correlated: bool

    def labels(self, table: Any) -> Any:
        """The group of each row."""
        columns = [self._column(part, table) for part in self.factor.components]
        if len(columns) == 1:
            return columns[0]
        codes, cells = pd.MultiIndex.from_arrays(columns).factorize(sort=True)
        return pd.Categorical.from_codes(codes, [":".join(map(_level, cell)) for cell in cells])

    def _column(self, part: Any, table: Any) -> Any:
        if isinstance(part, terms.Variable):
            return table[part.name]
        part.set_type(table, self.effects.environment)
        values = part.call.eval(table, part.env)
        return values.data if type(values).__name__ == "CategoricalBox" else values


def _level(value: Any) -> str:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return repr(text) if ":" in text else text


class Formula:
    """A parsed formula: `fixed`, `groupings`, and the response."""

    def __init__(self, text: str, namespace: Mapping[str, Any]) -> None:
        if not isinstance(text, str):
            raise InputTypeError(f"formula must be text, such as 'y ~ x', not {text!r}.")
        self.text, self.namespace = text, {**_FUNCTIONS, **namespace}
        environment = Environment([self.namespace])
        tree = _parsed(text)
        self._response = Resolver(tree.left).resolve()
        if not isinstance(self._response, terms.Term) or len(self._response.components) != 1:
            raise InputError(f"The formula {text!r} needs one response; put arithmetic in I(...).")
        fixed, bars = _without_bars(tree.right)
        self.fixed = Design(fixed, environment)
        self.groupings = [
            Grouping(
                Design(_with_intercept(bar.left), environment), factor, bar.operator.lexeme == "|"
            )
            for bar in bars
            for factor in _described(bar.right).common_terms
        ]

    @property
    def response_name(self) -> str:
        """The response as written; for successes out of trials, the successes."""
        part = self._response.components[0]
        if isinstance(part, terms.Call) and part.call.callee in _RESPONSE_FUNCTIONS:
            return str(part.call.args[0])
        return str(part.name)

    @property
    def response_columns(self) -> set[str]:
        """The names on the left."""
        return set(self._response.var_names)

    @property
    def predictor_columns(self) -> set[str]:
        """The names on the right."""
        parts = [self.fixed.description]
        for grouping in self.groupings:
            parts += [grouping.effects.description, grouping.factor]
        return set().union(*(part.var_names for part in parts))

    def response(self, table: Any) -> tuple[Any, Any]:
        """The response's values, and the numbers of trials if it states them."""
        part = self._response.components[0]
        if isinstance(part, terms.Variable):
            column = table[part.name]
            if part.reference is not None:
                column = column.astype(str) == str(part.reference)
            return column, None
        functions = {"I": np.asarray, **self.namespace, **_RESPONSE_FUNCTIONS}
        values = part.call.eval(table, Environment([functions]))
        return values if isinstance(values, tuple) else (values, None)


def _parsed(text: str) -> Any:
    tokens: list[Any] = []
    for token in Scanner(text).scan():
        if token.kind == "PIPE" and tokens and tokens[-1].kind == "PIPE":
            tokens[-1] = Token("PIPE", "||")
        else:
            tokens.append(token)
    parser = Parser(tokens)
    tree = parser.parse()
    if not parser.at_end():
        raise InputError(
            f"Cannot use the formula {text!r} from {parser.peek().lexeme!r} on. Join terms with +, "
            "and put each random effect in brackets, as in (1 | g)."
        )
    if _operator(tree) != "TILDE":
        raise InputError(f"The formula {text!r} needs a response, as in 'y ~ x'.")
    return tree


def _operator(tree: Any) -> str | None:
    return tree.operator.kind if isinstance(tree, syntax.Binary) else None


def _without_bars(tree: Any) -> tuple[Any, list[Any]]:
    """A sum without its random effects, and those."""
    if _operator(tree) not in {"PLUS", "MINUS"}:
        return tree, []
    left, bars = _without_bars(tree.left)
    right = tree.right
    while isinstance(right, syntax.Grouping):
        right = right.expression
    if _operator(tree) == "PLUS" and _operator(right) == "PIPE":
        return left, [*bars, right]
    return syntax.Binary(left, tree.operator, tree.right), bars


def _with_intercept(tree: Any) -> Any:
    if _operator(tree) in {"PLUS", "MINUS"}:
        return syntax.Binary(_with_intercept(tree.left), tree.operator, tree.right)
    return syntax.Binary(syntax.Literal(1), Token("PLUS", "+"), tree)
