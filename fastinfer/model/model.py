"""The model: calls that declare unknowns, data and likelihood terms, and that compile them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self, TypeVar

from fastinfer import expr
from fastinfer.arguments import choice, float_array
from fastinfer.distributions import Distribution
from fastinfer.distributions.base import require_distribution
from fastinfer.distributions.operands import Operand, as_operand
from fastinfer.errors import InputTypeError, ModelError, unknown_name
from fastinfer.expr import Expr
from fastinfer.model import replacement, unknowns, validation
from fastinfer.model.columns import named_columns
from fastinfer.model.contents import Contents
from fastinfer.model.density import Density
from fastinfer.model.nodes import Data, Derived, Factor, Node, Observation
from fastinfer.model.plates import Plate, plate_of_groups
from fastinfer.model.validation import blaming

Work = TypeVar("Work")


class Model(Contents):
    """A probability model, written as numpy on its unknowns.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Gamma(2, 1))
    >>> counts = m.observe("counts", fi.dist.Poisson(rate), [4, 2, 5])
    >>> m
    Model
      param     rate ~ Gamma(shape=2, rate=1)
      observe   counts[3] ~ Poisson(rate=rate)
    """

    def __init__(self) -> None:
        super().__init__()
        self.plans = expr.PlanCache()
        # Observations whose values wait to be checked against new data until a density is needed.
        self.unchecked: frozenset[str] = frozenset()
        self._forget()

    def _forget(self) -> None:
        self._compiled: dict[Hashable, Any] = {}
        self._owned: set[Expr] = set()
        self._vetted: set[Expr] = set()

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), nodes=dict(self.nodes), plates=dict(self.plates))
        clone._forget()
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return vars(copy.copy(self))

    # Declarations.

    def plate(self, name: str, labels: Any) -> Plate:
        """Declare a labelled axis, from its labels or its size, for use as a `shape`."""
        self._require_new(name, self.plates)
        plate = self.plates[name] = Plate(name, labels)
        return plate

    def param(
        self,
        name: str,
        prior: Distribution | None = None,
        *,
        shape: Any = (),
        lower: Operand = None,
        upper: Operand = None,
        constraint: str | None = None,
        init: Any = None,
    ) -> Expr:
        """Declare an unknown, and return its expression.

        Parameters
        ----------
        name : str
        prior : Distribution, optional
            Without one the density is 1 on the unknown's range.
        shape : plate, int or tuple of them, optional
            By default that of the prior.
        lower, upper : number, array or expression, optional
            Bounds. They truncate a prior and renormalise it.
        constraint : {"ordered", "simplex", "corr_cholesky"}, optional
            Acts on the last axis; the last of them on the last two.
        init : array, optional
            Where searches start.
        """
        with blaming(f'param("{name}")'):
            node = unknowns.declare(
                name, prior, shape=shape, lower=lower, upper=upper, constraint=constraint, init=init
            )
        return self._add(node)

    def latent(self, name: str, distribution: Distribution, *, shape: Any = ()) -> Expr:
        """Declare a random effect: an unknown that `fi.mle` integrates out."""
        with blaming(f'latent("{name}")'):
            node = unknowns.declare(name, distribution, shape=shape, latent=True)
        return self._add(node)

    def data(self, name: str, values: Any) -> Expr:
        """Declare data that `with_data` can replace. The values are copied.

        A scipy.sparse matrix can then be used in one way: on the left of ``@``.
        """
        with blaming(f'data("{name}")'):
            leaf = replacement.as_data(name, values)
        self._add(Data(name, leaf, sparse=hasattr(values, "tocoo")))
        return self[name]

    def index(self, name: str, labels: Any, plate: Plate | None = None) -> Expr:
        """Declare a group label for each row, as an index: `u[g]`, where `u` has `shape=g.plate`.

        Without `plate`, one of the same name is made from the labels: in category order for a
        categorical column, and otherwise sorted.
        """
        self._require_new(name, self.nodes)
        what = f'index("{name}")'
        if plate is None and name not in self.plates:
            plate, positions = plate_of_groups(name, what, labels)
        else:
            plate = self.plates[name] if plate is None else plate
            if not isinstance(plate, Plate):
                raise InputTypeError(f"{what}: plate must come from m.plate, not be {plate!r}.")
            _, positions = plate.encode(what, labels)
        return self._add(Data(name, plate.index(name, positions)))

    def observe(
        self,
        name: str,
        distribution: Distribution,
        values: Any,
        *,
        right_censored: Any = None,
        left_censored: Any = None,
        weights: Any = None,
    ) -> Expr:
        """Add a likelihood term, and return its values as data.

        Parameters
        ----------
        name : str
            Also the name under which `with_data` replaces the values.
        distribution : Distribution
            It must broadcast to the shape of the values.
        values : array, or expression of data
        right_censored, left_censored : boolean array, optional
            True where the true value lies above, or below, the recorded one.
        weights : array, optional
            Multiplies each row's log likelihood, as if the row occurred that many times.

        Notes
        -----
        For a term "y", `with_data` replaces masks and weights as ``y_right_censored``,
        ``y_left_censored`` and ``y_weights``.
        """
        given = {
            "right_censored": right_censored,
            "left_censored": left_censored,
            "weights": weights,
        }
        with blaming(f'observe("{name}")'):
            require_distribution(distribution, "the second argument")
            observed = _known("the values", name, values)
            qualifiers = {
                argument: _known(argument, f"{name}_{argument}", value)
                for argument, value in given.items()
                if value is not None
            }
        hidden = [
            Data(f"{name}_{argument}", leaf, shown=False)
            for argument, leaf in qualifiers.items()
            if leaf is not given[argument]
        ]
        return self._add(Observation(name, observed, distribution, **qualifiers), *hidden)  # type: ignore[arg-type]

    def factor(self, name: str, log_value: Operand) -> Expr:
        """Add the sum of an expression to the log likelihood."""
        with blaming(f'factor("{name}")'):
            expression = expr.as_expr(as_operand(log_value, "log_value"))
        return self._add(Factor(name, expression))

    def derived(self, name: str, expression: Operand) -> Expr:
        """Name a quantity for the results, and return it."""
        with blaming(f'derived("{name}")'):
            named = expr.as_expr(as_operand(expression, "the expression"))
        return self._add(Derived(name, named))

    def _require_new(self, name: object, taken: dict[str, Any]) -> None:
        if not isinstance(name, str) or not name:
            raise InputTypeError(f"The first argument must be a name, not {name!r}.")
        if name in taken:
            raise ModelError(
                f"The model already has something named {name!r}; choose another name."
            )

    def _add(self, node: Node, *companions: Node) -> Expr:
        """Add nodes once they have passed every check, so that a refusal changes nothing."""
        earlier = self.nodes.get(node.name) if isinstance(node.name, str) else None
        observes_own_data = isinstance(node, Observation) and isinstance(earlier, Data)
        if not (observes_own_data and earlier and earlier.expression is node.expression):
            self._require_new(node.name, self.nodes)
        for companion in companions:
            self._require_new(companion.name, self.nodes)
        plates = [*filter(None, [node.expression.plate, *node.expression.plates])]
        with blaming(node.title):
            validation.check_ownership(node, self.nodes, self._owned)
            validation.check(node, self._vetted)
            if any(self.plates.get(plate.name, plate) is not plate for plate in plates):
                raise ModelError("its plate belongs to another model; take one from m.plates.")
        if self._compiled and not isinstance(node, Derived):
            self._let_densities_go()
        self.plates.update({plate.name: plate for plate in plates})
        self.nodes.pop(node.name, None)
        self.nodes.update({added.name: added for added in (*companions, node)})
        return node.expression

    def _let_densities_go(self) -> None:
        """Results do lazy work on their density's model, so they keep it as it was fitted."""
        fitted = copy.copy(self)
        for work in self._compiled.values():
            if isinstance(work, Density):
                work.detach(fitted)
        self._compiled = {}

    # Related models.

    def with_data(self, frame: Any = None, /, **values: Any) -> Self:
        """A model with other data, of another length too, that reuses the compiled work.

        A name is that of data, an index, an observation or a plate. Labels that an index has not
        seen are appended to its plate, on which the old ones keep their positions. Of a data
        frame or dict passed whole, the columns that the model has no use for are ignored.
        """
        if frame is None:
            return self._replaced(values)
        columns, names = named_columns(frame), self._data_names()
        if not (used := {name: column for name, column in columns.items() if name in names}):
            raise unknown_name("data", next(iter(columns), None), sorted(names))
        return self._replaced(used | values)

    def _data_names(self) -> set[str]:
        return {*self._of_kind(Data), *self.observations}

    def _replaced(self, values: dict[str, Any]) -> Self:
        model = copy.copy(self)
        replacement.replace_data(model, values)
        return model

    def condition(self, /, **values: Any) -> Self:
        """A model in which these unknowns are evidence: their priors become likelihood terms."""
        model = copy.copy(self)
        replacement.fix_unknowns(model, values)
        return model

    @classmethod
    def from_function(
        cls,
        log_density: Callable[[Any], Operand],
        init: Any,
        *,
        lower: Operand = None,
        upper: Operand = None,
    ) -> Self:
        """A model with one unknown, "x", shaped like `init`, by tracing a numpy-style function.

        Examples
        --------
        >>> m = Model.from_function(lambda x: -0.5 * x @ x, [1.0, 2.0])
        >>> m.compile().logp([1.0, 2.0])
        -2.5
        """
        if not callable(log_density):
            raise InputTypeError(f"log_density must be a function, not {log_density!r}.")
        model, start = cls(), float_array("init", init)
        x = model.param("x", shape=start.shape, lower=lower, upper=upper, init=start)
        value = log_density(x)
        if not (isinstance(value, Expr) and value.varies):
            raise ModelError(
                f"log_density must return an expression of its argument, but returned {value!r}."
            )
        model.factor("log_density", value)
        return model

    @staticmethod
    def from_callable(value_and_grad: Any, init: Any) -> Model:
        """A model with one unknown, "x", from code that cannot be traced.

        Parameters
        ----------
        value_and_grad : callable or scipy.LowLevelCallable
            Takes an array shaped like `init`, and returns the log density and its gradient, or
            the log density alone. The C signature is that of `Density.low_level`.
        init : array
            A point at which the log density is finite.
        """
        from fastinfer.model.untraced import CallableModel

        return CallableModel(value_and_grad, init)

    @staticmethod
    def from_formula(
        formula: str,
        frame: Any,
        family: str = "normal",
        *,
        link: str | None = None,
        offset: Any = None,
        trials: Any = None,
        weights: Any = None,
        priors: Mapping[str, Distribution] | None = None,
        namespace: Mapping[str, Any] | None = None,
        drop_missing: bool = False,
    ) -> Model:
        """A regression or mixed model from a formula such as ``"y ~ x + C(f) + (1 + x | g)"``.

        Parameters
        ----------
        formula : str
        frame : data frame or dict of columns
        family : {"normal", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma"}
        link : str, optional
            By default identity for the normal family, logit for chances, and otherwise log.
        offset, trials, weights : column name or array, optional
            A formula can also say ``offset(...)`` and ``cbind(successes, failures) ~``.
        priors : dict, optional
            A distribution for any parameter, by name; the others are flat.
        namespace : dict, optional
            Functions and constants that the formula uses, beyond ``np`` and formulae's own.
        drop_missing : bool
            Whether to drop the rows in which a used column is missing, instead of raising an error.

        Examples
        --------
        >>> frame = {"y": [1, 0, 4, 7], "x": [0.1, 0.2, 0.3, 0.4], "g": list("aabb")}
        >>> Model.from_formula("y ~ x + (1 | g)", frame, family="poisson").unknown_names
        ('Intercept', 'x', 'sd(1|g)', '1|g')
        """
        from fastinfer.model.formula import FormulaModel

        return FormulaModel(
            formula,
            frame,
            family=family,
            link=link,
            extras={"offset": offset, "trials": trials, "weights": weights},
            priors=priors or {},
            namespace=namespace or {},
            drop_missing=drop_missing,
        )

    def compile(
        self, *, space: str = "unconstrained", jacobian: bool = True, priors: bool = True
    ) -> Density:
        """The log density as a function of one flat vector.

        Parameters
        ----------
        space : {"unconstrained", "natural"}
            Whether the vector's coordinates are free of bounds, or the unknowns as written.
        jacobian : bool
            Whether the change of volume from the vector to the unknowns counts.
        priors : bool
            Whether the priors of `param` count. Those of `latent` always do.
        """
        key = (choice("space", space, ("unconstrained", "natural")), bool(jacobian), bool(priors))
        return self.remembered(key, lambda: self._density(*key))

    def remembered(self, key: Hashable, make: Callable[[], Work]) -> Work:
        """The result of `make`, kept until the model changes. It must not refer to the model."""
        if key not in self._compiled:
            self._compiled[key] = make()
        work: Work = self._compiled[key]
        return work

    def _density(self, space: str, jacobian: bool, priors: bool) -> Density:
        return Density(self, space=space, jacobian=jacobian, priors=priors)


def _known(what: str, name: str, values: Any) -> Expr:
    if not isinstance(values, Expr):
        return expr.data(name, float_array(what, values))
    if values.varies:
        raise ModelError(
            f"{what} must not depend on an unknown. Move the unknown into the distribution, or "
            "add distribution.logpdf(...) with m.factor."
        )
    return values
