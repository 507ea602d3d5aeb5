"""Expressions: immutable nodes of a graph, which record what is done to them."""

from __future__ import annotations

import math
import numbers
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer.arguments import float_array
from fastinfer.errors import ShapeError, TraceError

if TYPE_CHECKING:
    from fastinfer.expr.recipe import Recipe

Shape: TypeAlias = tuple[int, ...]
Values: TypeAlias = NDArray[Any]

OPS: dict[str, Op] = {}
# What numpy functions and Python's operators mean for expressions, by name; `tracing` fills it.
MEANINGS: dict[str, Callable[..., Any]] = {}
_LIBRARIES = ("fastinfer.", "numpy", "scipy", "pandas", "polars", "IPython")


def _is_user(depth: int) -> bool:
    """Whether the code that many calls above the caller is not a library's."""
    return not sys._getframe(depth + 1).f_globals.get("__name__", "").startswith(_LIBRARIES)


class DataShape(tuple[int, ...]):
    """The shape of replaceable data, which notes when the user's code reads the length from it."""

    counted = False

    def __getitem__(self, axis: Any) -> Any:
        if axis in (0, -len(self)) and _is_user(depth=1):
            self.counted = True
        return super().__getitem__(axis)


class Op:
    """A primitive operation: its shape rule, its numpy meaning and its derivative rules."""

    elementwise = False
    linear = False  # In its first argument; the others are indices.
    steep = False  # Whether its slope can be infinite where its value is finite.

    def __init__(self, name: str):
        self.name = name
        OPS[name] = self

    def __call__(self, *args: Expr, params: tuple[Any, ...] = ()) -> Expr:
        return Expr(self, args, params, self.shape(args, *params))

    def shape(self, args: Sequence[Expr], /, *params: Any) -> Shape:
        return args[0].shape

    def compute(self, node: Expr, /, *values: Values) -> Any:
        raise NotImplementedError(self.name)

    def pull_back(self, node: Expr, cotangent: Expr, position: int, /) -> Expr | None:
        """The cotangent of one argument, or None where it is zero."""
        return None

    def masks(self, node: Expr, /) -> bool:
        """Whether it is meant to discard parts of its arguments, whatever their values."""
        return False

    def vectorize(self, node: Expr, args: Sequence[Expr], batched: Sequence[bool], /) -> Expr:
        """The node on new arguments, of which the `batched` ones have an extra last axis."""
        return self(*args, params=node.params)

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)

    def __repr__(self) -> str:
        return self.name


def _op_named(name: str) -> Op:
    return OPS[name]


VARIABLE, DATA, CONSTANT = Op("variable"), Op("data"), Op("constant")


def _operator(name: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        result: Expr = MEANINGS[name](other, self) if reflected else MEANINGS[name](self, other)
        return result

    return apply


def _operators(name: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    return _operator(name), _operator(name, reflected=True)


def _method(name: str) -> Callable[..., Expr]:
    def apply(*args: Any, **kwargs: Any) -> Expr:
        result: Expr = MEANINGS[name](*args, **kwargs)
        return result

    return apply


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(self: Expr, *_: Any) -> NoReturn:
        raise TraceError(message.format(self.describe()))

    return refuse


class Expr:
    """An array that depends on unknowns or on replaceable data.

    Use it like a numpy array: operators, ``@``, indexing, numpy functions and `scipy.special`
    ufuncs all give further expressions.

    Examples
    --------
    >>> beta = variable("beta", (3,))
    >>> np.exp(np.ones((10, 3)) @ beta)
    <expression of 'beta', shape (10,)>
    """

    __slots__ = (
        "args", "counted", "number", "op", "params", "plate", "plates", "recipe", "shape", "value",
        "varies",
    )  # fmt: skip
    __array_priority__ = 1000
    __pandas_priority__ = 5000

    def __init__(self, op: Op, args: tuple[Expr, ...], params: tuple[Any, ...], shape: Shape):
        self.op = op
        self.args = args
        self.params = params
        self.shape = shape
        self.varies = op is VARIABLE
        for arg in args:
            if arg.varies:
                self.varies = True
                break
        self.value: Any = None  # The array of a leaf or of precomputed work.
        self.number: float | None = None  # The value of a scalar constant.
        self.counted = False  # Whether the user's code took its length, which is then fixed.
        self.recipe: Recipe | None = None
        self.plates: tuple[Any, ...] = ()  # The plate of each axis, to select by label.
        self.plate: Any = None  # The plate that an index points into.

    @property
    def name(self) -> str | None:
        return self.params[0] if self.op is VARIABLE or self.op is DATA else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        if type(self.shape) is DataShape and _is_user(depth=1):
            self.counted = True
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[np.float64]:
        return np.dtype(np.float64)

    @property
    def T(self) -> Expr:
        return self.transpose()

    def describe(self) -> str:
        """Name the expression in a message, by the unknowns or data that it depends on."""
        if self.name is not None:
            return repr(self.name)
        kind = VARIABLE if self.varies else DATA
        names = list(dict.fromkeys(repr(node.name) for node in walk([self]) if node.op is kind))
        return "expression of " + (", ".join(names[:4] + ["..."] * (len(names) > 4)) or "constants")

    def __repr__(self) -> str:
        if self.number is not None:
            return f"<constant {self.number}>"
        return f"<{self.describe()}, shape {self.shape}>"

    __hash__ = object.__hash__
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("logical_and")
    __or__, __ror__ = _operators("logical_or")
    __xor__, __rxor__ = _operators("logical_xor")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __getitem__ = _operator("getitem")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("logical_not")

    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, all, any = map(_method, ("max", "min", "all", "any"))
    cumsum, cumprod, clip, dot = map(_method, ("cumsum", "cumprod", "clip", "dot"))
    ravel, flatten, squeeze, swapaxes = map(_method, ("ravel", "ravel", "squeeze", "swapaxes"))
    diagonal, trace, repeat, take = map(_method, ("diagonal", "trace", "repeat", "take"))
    argmax, argmin, argsort = map(_method, ("argmax", "argmin", "argsort"))
    copy, conjugate, astype = map(_method, ("positive", "positive", "astype"))
    round = __round__ = _method("round")
    mT = property(_method("matrix_transpose"))

    def reshape(self, *shape: Any, order: str = "C") -> Expr:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Expr:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def __len__(self) -> int:
        return self._length()

    def _length(self) -> int:
        if not self.shape:
            raise TraceError(f"The scalar {self.describe()} has no length.")
        self.counted = self.counted or _is_user(depth=2)
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return map(self.__getitem__, range(self._length()))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc.__name__ in MEANINGS:
            return MEANINGS[ufunc.__name__](*args)
        return MEANINGS["other ufunc"](ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return MEANINGS["array function"](function, args, kwargs)

    def __array__(self, *_: Any, **__: Any) -> Values:
        # scipy.sparse hands `matrix @ self` over only if conversion gives it one opaque object.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse"):
            return np.empty((), dtype=object)
        raise TraceError(
            f"The {self.describe()} has no value yet, so it cannot become a numpy array. Write "
            "np.stack([a, b]) for np.array([a, b]) or a list, np.hstack for np.r_, X @ b for "
            "X.dot(b), frame.to_numpy() @ b for a frame or column on the left of @, "
            "m.data(name, array)[i] for array[i], fi.dist for scipy.stats, np.linalg for "
            "scipy.linalg, and fi.math for logsumexp, softmax, polygamma and solve_triangular."
        )

    __bool__ = _refusal(
        "A Python `if`, `while`, `and`, `or`, max() or min() needs the value of the {}, which is "
        "not known yet. Use np.where(condition, a, b), &, |, np.maximum or np.minimum."
    )
    __float__ = __int__ = __complex__ = _refusal(
        "The {} has no value yet, so it cannot become a Python number or be stored in a numpy "
        "array. Use numpy's functions (np.exp for math.exp), and np.stack to collect values."
    )
    __setitem__ = _refusal(
        "The {} cannot be changed in place. Build a new one with np.where, np.stack or "
        "np.concatenate."
    )

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (self.op, self.args, self.params, self.shape, self.value, self.number, self.recipe)
        labels = {"plate": self.plate, "plates": self.plates, "counted": self.counted}
        return _restored, (_Ancestors.of(self), *fields), (None, labels)


class _Ancestors(list[Expr]):
    """Pickled ahead of a node, oldest first, so that a deep graph does not exhaust the stack."""

    _current = threading.local()
    members: set[Expr]

    @classmethod
    def of(cls, node: Expr) -> list[Expr]:
        current = getattr(cls._current, "reference", lambda: None)()  # The pickler keeps it alive.
        if current is not None and node in current.members:
            return []
        ancestors = cls(walk(node.args))
        ancestors.members = set(ancestors)
        cls._current.reference = weakref.ref(ancestors)
        return ancestors

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


def _restored(_ancestors: list[Expr], *fields: Any) -> Expr:
    node = Expr(*fields[:4])
    node.value, node.number, node.recipe = fields[4:]
    return node


def variable(name: str, shape: Shape = ()) -> Expr:
    """An input, whose value is given at each evaluation."""
    return Expr(VARIABLE, (), (name,), tuple(shape))


def data(name: str, values: Any, *, copy: bool = True) -> Expr:
    """Named values that `substitute` can replace. Integers and booleans keep their type."""
    return _leaf(DATA, (name,), _owned(f"data({name!r})", values, copy, keep="biu"))


def constant(number: float) -> Expr:
    """A scalar that the simplifier may fold."""
    node = Expr(CONSTANT, (), (), ())
    node.number = float(number)
    node.value = np.float64(number)
    return node


def as_expr(values: Any) -> Expr:
    """Return an expression as it is, stack a list that holds some, and copy anything else."""
    if type(values) is Expr:
        return values
    if type(values) in (float, int) or isinstance(values, numbers.Real):
        return constant(values)
    if isinstance(values, list | tuple) and _holds_expression(values):
        return _method("stack")(values)
    array = _owned("An operand", values, copy=True, keep="b")
    return _leaf(CONSTANT, (), array) if array.ndim else constant(array.item())


def as_argument(values: Any) -> Expr:
    """Copy an array for a numpy function, which may need its integers to stay integers."""
    return _leaf(CONSTANT, (), _owned("An argument", values, copy=True, keep="biu"))


def _holds_expression(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    if Expr in kinds or kinds.isdisjoint((list, tuple)):
        return Expr in kinds
    return any(isinstance(part, list | tuple) and _holds_expression(part) for part in values)


def _owned(name: str, values: Any, copy: bool, keep: str) -> Values:
    if type(values) is not np.ndarray:
        is_column = hasattr(values, "__array__") and not hasattr(values, "recordmask")
        if not is_column or np.asarray(values).dtype.kind != "b":
            return float_array(name, values, copy=copy)
        values = np.asarray(values)
    if values.dtype.kind in keep:
        return np.array(values, order="C", copy=copy or None)
    return float_array(name, values, copy=copy)


def _leaf(op: Op, params: tuple[Any, ...], array: Values) -> Expr:
    is_replaceable = op is DATA and array.ndim
    node = Expr(op, (), params, DataShape(array.shape) if is_replaceable else array.shape)
    node.value = array.view()
    node.value.flags.writeable = False
    return node


def walk(
    roots: Iterable[Expr], sources: Callable[[Expr], Sequence[Expr]] | None = None
) -> list[Expr]:
    """List the roots and all that they depend on, each node after its arguments.

    `sources` replaces a node's arguments as the edges to follow.
    """
    order: list[Expr] = []
    seen: set[Expr] = set()
    path: list[Expr] = []
    pending: list[Iterator[Expr]] = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                if edges := node.args if sources is None else sources(node):
                    path.append(node)
                    pending.append(iter(edges))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def broadcast_shape(name: str, args: Sequence[Expr]) -> Shape:
    """The shape to which the arguments of the operation `name` broadcast."""
    shape = args[0].shape
    for arg in args[1:]:
        if not shape:
            shape = arg.shape
        elif arg.shape and arg.shape != shape:
            try:
                shape = np.broadcast_shapes(shape, arg.shape)
            except ValueError:
                shapes = " and ".join(f"{arg.shape} ({arg.describe()})" for arg in args)
                raise ShapeError(f"{name}: the shapes {shapes} do not broadcast.") from None
    return shape
