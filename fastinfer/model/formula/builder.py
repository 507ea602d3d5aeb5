"""The model that a formula describes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastinfer import distributions as dist
from fastinfer.arguments import Array, choice, float_array
from fastinfer.errors import InputError, ModelError, unknown_name
from fastinfer.expr import Expr
from fastinfer.extras import require
from fastinfer.model.columns import as_table, named_columns
from fastinfer.model.formula.families import FAMILIES, LINKS, family_name
from fastinfer.model.formula.rough_fit import RoughEffects, RoughFit
from fastinfer.model.model import Model
from fastinfer.model.nodes import Data, Derived
from fastinfer.model.plates import plate_of_groups

_DESIGN, _OFFSET, _TRIALS, _WEIGHTS = "(design)", "(offset)", "(trials)", "(weights)"


class FormulaModel(Model):
    """A model from a formula, whose `with_data` takes the formula's columns."""

    def __init__(
        self,
        formula: str,
        frame: Any,
        *,
        family: str,
        link: str | None,
        extras: dict[str, Any],
        priors: Mapping[str, dist.Distribution],
        namespace: Mapping[str, Any],
        drop_missing: bool,
    ) -> None:
        require("formulae", "A model formula")
        from fastinfer.model.formula.design import Formula, reading

        super().__init__()
        self.family = family_name(family)
        links = FAMILIES[self.family].links
        self.link = choice(f"The link of the {self.family} family", link or links[0], links)
        columns = dict(named_columns(frame))
        # The column behind each of offset=, trials= and weights=; an array becomes a column.
        self._extras = {
            f"({role})": given if isinstance(given, str) else role + "="
            for role, given in extras.items()
            if given is not None
        }
        columns |= {f"{r}=": given for r, given in extras.items() if not isinstance(given, str)}
        self._levels: list[Any] | None = None
        with reading(formula):
            self.formula = Formula(formula, namespace)
            self._table = as_table(columns, self._needed(columns), drop_missing=drop_missing)
            values = self._predictors(self._table) | self._response(self._table)
        self._unused_priors = dict(priors)
        self._declare(values)
        for name in self._unused_priors:
            raise unknown_name("parameter in priors", name, self.unknowns)

    def _needed(self, columns: Mapping[str, Any]) -> list[str]:
        from formulae.categorical import ENCODINGS

        used = self.formula.predictor_columns | self.formula.response_columns
        used |= set(self._extras.values())
        for name in sorted(used - {*columns, *self.formula.namespace, *ENCODINGS, ""}, key=str):
            raise unknown_name("column", name, [c for c in columns if not str(c).endswith("=")])
        return [name for name in columns if name in used]

    # From columns to the model's data.

    def _predictors(self, table: Any) -> dict[str, Any]:
        design, offset = self.formula.fixed.evaluate(table)
        values: dict[str, Any] = {_DESIGN: design} if design.size else {}
        if _OFFSET in self._extras:
            given = float_array("offset", table[self._extras[_OFFSET]])
            offset = given if offset is None else offset + given
        if offset is not None:
            values[_OFFSET] = offset
        for number, grouping in enumerate(self.formula.groupings):
            values[f"({grouping.factor.name} labels)"] = grouping.labels(table)
            effects, _ = grouping.effects.evaluate(table)
            if not effects.size:
                raise InputError(f"The random effect of {grouping.factor.name!r} has no terms.")
            if grouping.effects.labels != ["Intercept"]:
                values[f"(effects {number})"] = effects
        return values

    def _response(self, table: Any) -> dict[str, Any]:
        y, trials = self.formula.response(table)
        if _TRIALS in self._extras:
            trials = table[self._extras[_TRIALS]]
        if trials is not None and self.family != "binomial":
            raise InputError(f'Numbers of trials need family="binomial", not {self.family!r}.')
        if y.dtype.kind == "O" and self.family in {"bernoulli", "binomial"}:
            y = self._second_level(y)
        y = float_array(f"The response {self.formula.response_name!r}", y)
        values = {self.formula.response_name: y}
        if self.family == "binomial":
            if trials is None and y.max() > 1:
                raise InputError(
                    "A binomial response needs its numbers of trials: write "
                    "'cbind(successes, failures) ~ ...', or pass trials=."
                )
            values[_TRIALS] = float_array("trials", 1 if trials is None else trials) + 0 * y
        if _WEIGHTS in self._extras:
            values[_WEIGHTS] = float_array("weights", table[self._extras[_WEIGHTS]])
        return values

    def _second_level(self, column: Any) -> Any:
        """Whether each row has the later of a response's two levels, which counts as success."""
        found = column.astype("category").cat.categories.tolist()
        self._levels = self._levels or found
        if len(self._levels) != 2 or not set(found) <= set(self._levels):
            raise InputError(
                f"The response has the levels {found[:6]}, but needs two. To say which one is "
                "success, write y[level] ~ ..."
            )
        return column == self._levels[1]

    # The model.

    def _declare(self, values: dict[str, Any]) -> None:
        response, family = self.formula.response_name, FAMILIES[self.family]
        y = values.pop(response)
        data = {name: self._declare_data(name, value) for name, value in values.items()}
        rough = self._rough_fit(y, values)
        starts = dict(zip(self.formula.fixed.labels, rough.coefficients, strict=True))
        parts = [data[_OFFSET]] if _OFFSET in data else []
        if starts:
            parts.append(data[_DESIGN] @ np.stack([self._parameter(*s) for s in starts.items()]))
        parts += [self._random_part(number, each.sds) for number, each in enumerate(rough.effects)]
        if not parts:
            raise ModelError(f"The formula {self.formula.text!r} has no terms.")
        predictor = functools.reduce(operator.add, parts)
        mean = LINKS[self.link].inverse(predictor)
        other = data.get(_TRIALS)
        if family.spread:
            other = self._parameter(self._free(family.spread), rough.spread, lower=0)
        self.observe(response, family.distribution(mean, other), y, weights=data.get(_WEIGHTS))
        for name, quantity in [("linear_predictor", predictor), ("mean", mean)]:
            self._add(Derived(self._free(name), quantity, shown=False))

    def _rough_fit(self, y: Array, values: dict[str, Any]) -> RoughFit:
        fixed, effects = self.formula.fixed.labels, []
        for number, grouping in enumerate(self.formula.groupings):
            groups = self[f"({grouping.factor.name} labels)"].value
            columns = list(values[key].T) if (key := f"(effects {number})") in values else [1.0]
            labels = enumerate(grouping.effects.labels)
            shared = [(own, fixed.index(label)) for own, label in labels if label in fixed]
            effects.append(RoughEffects(groups, columns, shared))
        rough = RoughFit(
            self.family, self.link, values.get(_DESIGN, np.empty((len(y), 0))), effects
        )
        rough.run(y, values.get(_TRIALS, 1.0), values.get(_OFFSET, 0.0))
        return rough

    def _declare_data(self, name: str, values: Any) -> Expr:
        if not name.endswith(" labels)"):
            return self.data(name, values)
        plate, positions = plate_of_groups(name[1:].removesuffix(" labels)"), name, values)
        return self._add(Data(name, plate.index(name, positions)))

    def _free(self, name: str) -> str:
        while name in self.nodes or name == self.formula.response_name:
            name += "_"
        return name

    def _parameter(self, name: str, start: Any, **options: Any) -> Expr:
        prior = self._unused_priors.pop(name, None)
        if start is not None and not np.isfinite(start):
            start = None
        if start is not None and prior is not None and prior.contains(start) is not np.True_:
            start = None
        return self.param(name, prior, init=start, **options)

    def _random_part(self, number: int, starts: Array) -> Expr:
        grouping = self.formula.groupings[number]
        factor, key = grouping.factor.name, f"(effects {number})"
        group = self[f"({factor} labels)"]
        terms = ["1" if label == "Intercept" else label for label in grouping.effects.labels]
        for term in terms:
            if f"sd({term}|{factor})" in self:
                raise ModelError(
                    f"The formula has the random effect ({term} | {factor}) twice. A slope on its "
                    "own is written (0 + x | g)."
                )
        sds = [
            self._parameter(f"sd({term}|{factor})", start, lower=0)
            for term, start in zip(terms, starts, strict=True)
        ]
        if grouping.correlated and len(terms) > 1:
            name = f"{'+'.join(terms)}|{factor}"
            axis = self.plate(f"{name} term", grouping.effects.labels)
            chol = np.stack(sds)[:, None] * self._correlation_factor(name, terms, factor, axis)
            u = self.latent(name, dist.MultivariateNormal(chol=chol), shape=(group.plate, axis))
            effects = [u[:, k] for k in range(len(terms))]
        else:
            effects = [
                self.latent(f"{term}|{factor}", dist.Normal(0, sd), shape=group.plate)
                for term, sd in zip(terms, sds, strict=True)
            ]
        parts = [
            u[group] if term == "1" else u[group] * self[key][:, k]
            for k, (term, u) in enumerate(zip(terms, effects, strict=True))
        ]
        return functools.reduce(operator.add, parts)

    def _correlation_factor(self, name: str, terms: list[str], factor: str, axis: Any) -> Any:
        if len(terms) == 2:
            r = self._parameter(f"corr({terms[0]},{terms[1]}|{factor})", 0.0, lower=-1, upper=1)
            below, corner = np.array([[0.0, 0], [1, 0]]), np.diag([0.0, 1])
            return np.diag([1.0, 0]) + r * below + np.sqrt((1 - r) * (1 + r)) * corner
        chol = self._parameter(
            f"chol({name})", None, shape=(axis, axis), constraint="corr_cholesky"
        )
        for later in range(1, len(terms)):
            for earlier in range(later):
                label = f"corr({terms[earlier]},{terms[later]}|{factor})"
                self.derived(label, chol[earlier] @ chol[later])
        return chol

    # New data.

    def _data_names(self) -> set[str]:
        return {*super()._data_names(), *self._table}

    def _replaced(self, values: dict[str, Any]) -> Self:
        from fastinfer.model.formula.design import reading

        given = {name: values.pop(name) for name in list(values) if name in self._table}
        if not given:
            return super()._replaced(values)
        length = len(as_table(given, given, drop_missing=False))
        columns = dict(self._table) | given if length == len(self._table) else given
        needed = self.formula.predictor_columns | {self._extras.get(_OFFSET)}
        if absent := [name for name in self._table if name in needed and name not in columns]:
            raise InputError(
                f"Data of another length must also give {', '.join(map(repr, absent))}."
            )
        table = as_table(columns, columns, drop_missing=False)
        with reading(self.formula.text):
            new = self._predictors(table)
            if len(columns) == len(self._table.columns):
                new |= self._response(table)
            elif _TRIALS in self:
                new[_TRIALS] = table.get(self._extras.get(_TRIALS), np.ones(length))
        model = super()._replaced(new | values)
        if len(columns) == len(self._table.columns):
            model._table = table
        return model
