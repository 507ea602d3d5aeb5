"""One model, fitted to many data sets: a bootstrap, or a fit for each group."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer._kernels import remote, runner
from fastinfer._kernels.control import Control
from fastinfer.arguments import Array
from fastinfer.errors import InputTypeError, silenced, unknown_name, warn
from fastinfer.inference.likelihood import Fit, mle
from fastinfer.inference.results import Quantity
from fastinfer.model import Model
from fastinfer.seeding import Seed, as_generator

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_REMOTE_TASKS = 256  # Each carries the model and plans it again, so data sets go in batches.
_WORTH_THREADS_SECONDS = 5e-5  # Per evaluation; below this a fit's time goes to Python itself.


@dataclass(frozen=True)
class Fits:
    """What `fit_many` returns: a result for each data set, in order, or None where one failed.

    Attributes
    ----------
    results : dict
        The `Fit` or posterior under each data set's key, or its position.
    errors : dict
        The exception of each data set that gave no result.
    """

    results: dict[Hashable, Any]
    errors: dict[Hashable, BaseException]

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.results.values())

    def __getitem__(self, key: Hashable) -> Any:
        if key not in self.results and isinstance(key, int | slice):
            return list(self)[key]
        if key not in self.results:
            raise unknown_name("data set", key, self.results)
        return self.results[key]

    @property
    def passed(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """For each data set, whether it gave a result that did not fail its check."""
        return np.array([_is_sound(result) for result in self], dtype=bool)

    def estimate(self, quantity: Quantity) -> Array:
        """Each fit's estimate, or each posterior's mean, stacked; NaN where there is none."""
        return self._stacked(
            lambda r: r.estimate[quantity] if isinstance(r, Fit) else r.mean(quantity)
        )

    def se(self, quantity: Quantity) -> Array:
        """Each fit's standard error, or each posterior's sd, stacked; NaN where there is none."""
        return self._stacked(lambda r: r.se[quantity] if isinstance(r, Fit) else r.sd(quantity))

    def _stacked(self, read: Callable[[Any], Any]) -> Array:
        values = [np.nan if result is None else read(result) for result in self]
        return np.array(np.broadcast_arrays(*values), dtype=np.float64)

    def __repr__(self) -> str:
        return f"<{len(self)} fits: {self.passed.sum()} passed, {len(self.errors)} raised an error>"


def _is_sound(result: Any) -> bool:
    check = getattr(result, "check", None)
    return result is not None and (check is None or check.passed is not False)


@dataclass(frozen=True)
class _Fitter:
    """Fits a batch of (data set, seed). An exception takes the place of its result."""

    model: Model
    method: Callable[..., Any]
    options: dict[str, Any]

    def __call__(self, batch: Sequence[tuple[Any, Any]]) -> list[Any]:
        return [self.one(*job) for job in batch]

    def one(self, data: Any, seed: Any) -> Any:
        options = self.options if seed is None else {**self.options, "rng": seed}
        try:
            with silenced():
                if isinstance(data, Mapping):
                    return self.method(self.model.with_data(**data), **options)
                return self.method(self.model.with_data(data), **options)
        except Exception as error:
            return error


def fit_many(
    model: Model,
    datasets: Iterable[Any] | Mapping[Any, Any],
    method: Callable[..., Any] = mle,
    *,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Fit one model to each of many data sets. One that fails does not lose the rest.

    Parameters
    ----------
    model : Model
    datasets : iterable or dict
        Each is what `Model.with_data` takes: a dict by name, or a data frame. The keys of a dict
        of data sets, or of a data frame's ``groupby``, become those of the result.
    method : callable
        `fi.mle` by default; or `fi.laplace`, `fi.infer`, `fi.sample` or any function of a model.
    rng : optional
        Gives each data set a stream of its own, the same wherever it runs.
    threads : int, optional
        By default every CPU, unless the model is so small that the fits would only contend.
    executor : concurrent.futures.Executor, optional
        Runs the fits there instead, with the same results. A Dask client will do.
    progress : bool, optional
    **options
        Passed on to `method`.

    Returns
    -------
    Fits
        Errors and failed checks are counted in one `InferenceWarning`.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> _ = m.observe("y", fi.dist.Poisson(m.param("rate", lower=0)), [1])
    >>> fi.fit_many(m, [{"y": [2, 4]}, {"y": [1, 1, 4]}]).estimate("rate").round(6)
    array([3., 2.])
    """
    if not isinstance(model, Model) or not callable(method):
        raise InputTypeError("fit_many takes a Model, data sets and a function such as fi.mle.")
    named = _by_key(datasets)
    accepted = inspect.signature(method).parameters
    inner = {
        name: value for name, value in (("threads", 1), ("progress", False)) if name in accepted
    }
    _require_options(method, options)
    seeded = "rng" in accepted and (rng is not None or accepted["rng"].default is None)
    seeds = (
        as_generator(rng).integers(2**63, size=(len(named), 2)) if seeded else [None] * len(named)
    )
    jobs = list(zip(named.values(), seeds, strict=True))
    fitter, bar = (
        _Fitter(model, method, inner | options),
        runner.Progress("Fitting", len(jobs), progress),
    )

    if executor is None:
        outcomes = _fit_here(fitter, jobs, threads, bar)
    else:
        outcomes = _fit_there(fitter, jobs, executor, bar)
    by_key = dict(zip(named, outcomes, strict=True))
    errors = {key: outcome for key, outcome in by_key.items() if isinstance(outcome, BaseException)}
    fits = Fits({key: None if key in errors else by_key[key] for key in by_key}, errors)
    _report(fits)
    return fits


def _by_key(datasets: Any) -> dict[Hashable, Any]:
    items = list(datasets.items() if isinstance(datasets, Mapping) else datasets)
    keyed = all(isinstance(item, tuple) and len(item) == 2 for item in items)
    named = dict(items if keyed else enumerate(items))
    for key, data in named.items():
        if not (isinstance(data, Mapping) or hasattr(data, "columns")):
            raise InputTypeError(
                f"Data set {key!r} is a {type(data).__name__}, but each must be a data frame or "
                'a dict by name, such as {"y": values}.'
            )
    if len(named) < len(items):
        raise InputTypeError("Two data sets have the same key.")
    return named


def _require_options(method: Callable[..., Any], options: dict[str, Any]) -> None:
    try:
        inspect.signature(method).bind(None, **options)
    except TypeError as error:
        raise InputTypeError(f"fit_many cannot call its method: {error}.") from None


def _fit_here(
    fitter: _Fitter, jobs: list[tuple[Any, Any]], threads: int | None, bar: runner.Progress
) -> list[Any]:
    def task(index: int, control: Control) -> Any:
        outcome = fitter.one(*jobs[index])
        control.advance(1)
        return outcome

    if threads is None and fitter.method is mle and not _is_large(fitter.model):
        threads = 1
    return runner.run(task, len(jobs), seconds=math.inf, threads=threads, progress=bar)


def _is_large(model: Model) -> bool:
    density = model.compile(jacobian=False)
    return density.traced and density.function.cost > _WORTH_THREADS_SECONDS


def _fit_there(
    fitter: _Fitter, jobs: list[tuple[Any, Any]], executor: Executor, bar: runner.Progress
) -> list[Any]:
    size = max(1, -(-len(jobs) // _MOST_REMOTE_TASKS))
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    outcomes: list[Any] = [None] * len(jobs)
    for position, future in remote.completed(executor, fitter, batches, bar):
        try:
            batch = future.result()
        except Exception as error:  # Such as a worker that died.
            batch = [error] * len(batches[position])
        outcomes[position * size : position * size + len(batch)] = batch
    return outcomes


def _report(fits: Fits) -> None:
    problems = []
    if fits.errors:
        key, error = next(iter(fits.errors.items()))
        problems.append(f"{len(fits.errors)} raised an error (data set {key!r}: {error})")
    if failed := len(fits) - len(fits.errors) - int(fits.passed.sum()):
        problems.append(f"{failed} failed their check")
    if problems:
        warn(f"fit_many: of {len(fits)} fits, {' and '.join(problems)}. See .passed and .errors.")
