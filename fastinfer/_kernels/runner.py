"""Runs kernels on threads that are made per call, answers Ctrl-C and shows progress.

There is no global pool, because one would not survive a fork.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fastinfer._kernels import blas
from fastinfer._kernels.control import Control
from fastinfer.arguments import whole_number

Result = TypeVar("Result")

_WORTH_THREADS_SECONDS = 1e-3
_UNNOTICED_SECONDS = 0.02  # Far enough below 0.2 s that a poor estimate still answers Ctrl-C.
_POLL_SECONDS = 0.05
_BAR_DELAY_SECONDS = 1.0

_worker = threading.local()


@dataclass(frozen=True)
class Progress:
    """A bar over the `total` steps that tasks count with `Control.advance`.

    `show` is the user's ``progress=``: None shows it after a second, in a terminal or notebook.
    """

    label: str
    total: int
    show: bool | None = None


def thread_count(threads: int | None) -> int:
    """Resolve the user's ``threads=``; None means every CPU that the process may use."""
    if threads is not None:
        return whole_number("threads", threads)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def stop_if_asked() -> None:
    """Inside another run's task, where no signal arrives, pass that run's interruption on."""
    if (outer := getattr(_worker, "control", None)) is not None and outer.stopped:
        raise KeyboardInterrupt


def run(
    task: Callable[[int, Control], Result],
    count: int,
    *,
    seconds: float,
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Return ``task(index, control)`` for each index below `count`, in order.

    Tasks are started in order, on at most `threads` threads. `seconds` is a rough estimate of all
    the work: a short job stays on the calling thread, so tasks may wait for each other only if it
    is infinite and ``count <= threads``. After Ctrl-C or an error in a task, `control` tells the
    others to stop, and the exception is raised once they have.
    """
    stop_if_asked()
    workers = min(thread_count(threads), count)
    control = Control()
    bar_wanted = progress is not None and progress.show
    is_short = seconds < (_WORTH_THREADS_SECONDS if workers > 1 else _UNNOTICED_SECONDS)
    with blas.around_kernels():
        if is_short and not bar_wanted:
            return [task(index, control) for index in range(count)]
        return _Crew(task, count, control).finish(workers, progress)


class _Crew(Generic[Result]):
    """Threads that take tasks from one queue while the calling thread waits for signals."""

    def __init__(self, task: Callable[[int, Control], Result], count: int, control: Control):
        self.task = task
        self.control = control
        self.waiting = list(reversed(range(count)))
        self.results: dict[int, Result] = {}
        self.errors: list[BaseException] = []

    def finish(self, workers: int, progress: Progress | None) -> list[Result]:
        bar = Bar(progress)
        started: list[threading.Event] = []
        try:
            for _ in range(workers):
                done = threading.Event()
                threading.Thread(target=self._work, args=(done,), daemon=True).start()
                started.append(done)
            for done in started:
                while not done.wait(_POLL_SECONDS):
                    stop_if_asked()
                    bar.show(self.control.advance(0))
            bar.show(self.control.advance(0))
        finally:
            self.control.stop()
            for done in started:
                done.wait()
            bar.close()
        if self.errors:
            raise self.errors[0]
        return [self.results[index] for index in sorted(self.results)]

    def _work(self, done: threading.Event) -> None:
        _worker.control = self.control
        try:
            while not self.control.stopped:
                try:
                    index = self.waiting.pop()
                except IndexError:
                    break
                self.results[index] = self.task(index, self.control)
        except BaseException as error:
            self.errors.append(error)
            self.control.stop()
        finally:
            done.set()


class Bar:
    """A tqdm bar that is imported and drawn only once it is due."""

    def __init__(self, progress: Progress | None):
        self.progress = progress
        self.began = time.monotonic()
        self.drawn: Any = None

    def show(self, steps: int) -> None:
        if self.drawn is None and self.progress is not None and self._is_due(self.progress):
            from tqdm.auto import tqdm

            self.drawn = tqdm(desc=self.progress.label, total=self.progress.total, initial=steps)
        if self.drawn is not None:
            self.drawn.update(steps - self.drawn.n)

    def close(self) -> None:
        if self.drawn is not None:
            self.drawn.close()

    def _is_due(self, progress: Progress) -> bool:
        if progress.show is not None:
            return progress.show
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return watched and time.monotonic() - self.began > _BAR_DELAY_SECONDS
