"""Runs tasks on a user's executor: other processes, or other machines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from fastinfer._kernels.runner import Bar, Progress, stop_if_asked
from fastinfer.errors import InputTypeError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05


def completed(
    executor: Executor,
    task: Callable[[Item], Result],
    items: Iterable[Item],
    progress: Progress | None = None,
) -> Iterator[tuple[int, Future[Result]]]:
    """Submit ``task(item)`` for each item, and yield each position and future as it finishes.

    The task and the items must pickle. Whatever ends the iteration cancels the tasks that remain.
    """
    import queue

    executor = _as_executor(executor)
    finished: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    waiting: dict[Future[Result], int] = {}
    bar = Bar(progress)
    try:
        for position, item in enumerate(items):
            future = executor.submit(task, item)
            waiting[future] = position
            future.add_done_callback(finished.put)
        count = len(waiting)
        while waiting:
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                stop_if_asked()
            else:
                yield waiting.pop(future), future
            if progress is not None:
                bar.show(progress.total * (count - len(waiting)) // count)
    finally:
        for future in waiting:
            future.cancel()
        bar.close()


def results(
    executor: Executor,
    task: Callable[[Item], Result],
    items: Iterable[Item],
    progress: Progress | None = None,
) -> list[Result]:
    """``task(item)`` for each item, in order. The first error cancels the rest and is raised."""
    found = {k: future.result() for k, future in completed(executor, task, items, progress)}
    return [found[position] for position in range(len(found))]


def _as_executor(given: Any) -> Executor:
    """A Dask client's own futures are of another kind, but it offers a standard executor."""
    executor: Executor = given.get_executor() if hasattr(given, "get_executor") else given
    if not hasattr(executor, "submit"):
        raise InputTypeError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {given!r}."
        )
    return executor
