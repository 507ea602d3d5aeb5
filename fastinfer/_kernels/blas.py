"""Holds BLAS to one thread, so that results do not depend on the number of CPUs.

Worth it only around large matrices: BLAS keeps small ones on one thread by itself, and finding the
loaded libraries takes milliseconds the first time.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any


@functools.cache
def _controller(scipy_is_loaded: bool) -> Any:
    """The loaded BLAS libraries. scipy brings its own, so its arrival is part of the cache key."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Hold:
    """The limit is process-wide, so the first holder sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.kernels_use_blas = False
        self.limits: dict[bool, Any] = {}

    def enter(self) -> None:
        with self.lock:
            scipy_is_loaded = "scipy.linalg" in sys.modules
            if scipy_is_loaded not in self.limits:
                self.limits[scipy_is_loaded] = _controller(scipy_is_loaded).limit(limits=1)
            self.holders += 1

    def leave(self) -> None:
        with self.lock:
            self.holders -= 1
            while self.limits and not self.holders:
                self.limits.popitem()[1].restore_original_limits()

    def replace_lock(self) -> None:
        self.lock = threading.Lock()


_hold = _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.replace_lock)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit every loaded BLAS to one thread for the duration."""
    _hold.enter()
    try:
        yield
    finally:
        _hold.leave()


def note_use_by_kernels() -> None:
    """From now on, a kernel that evaluates a model may call BLAS on large matrices."""
    _hold.kernels_use_blas = True


def around_kernels() -> contextlib.AbstractContextManager[None]:
    """`one_blas_thread`, in a process whose kernels need it."""
    return one_blas_thread() if _hold.kernels_use_blas else contextlib.nullcontext()
