"""Checks of arguments, with errors that name the argument, its value and what is allowed."""

import contextlib
import math
import numbers
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastinfer.errors import InputError, InputTypeError, LimitError

Array: TypeAlias = NDArray[np.float64]
Option = TypeVar("Option")

_ALWAYS_AFFORDABLE_BYTES = 1 << 26


def float_array(name: str, values: Any, *, copy: bool = False) -> Array:
    """Convert any array-like to a C-ordered float64 array; masked and missing cells become NaN."""
    try:
        if type(values).__name__ == "MaskedArray":
            values = values.astype(np.float64).filled(np.nan)
        raw = np.asarray(values)
        if raw.dtype.kind == "O" and hasattr(values, "isna"):
            raw = np.where(np.asarray(values.isna()), np.nan, raw)
        if raw.dtype.kind in "biufO":
            return np.array(raw, dtype=np.float64, order="C", copy=copy or None)
        cause = f"its values have type {raw.dtype}"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise InputTypeError(f"{name} must be an array of real numbers: {cause}")


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int that is at least `minimum`; 1e6 counts as whole."""
    number = real_number(name, value)
    if not number.is_integer() or number < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any) -> float:
    """Return `value` as a finite float."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputTypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    """Return `value` as a finite float above zero."""
    number = real_number(name, value)
    if number < 0 or (number == 0 and not or_zero):
        allowed = "zero or positive" if or_zero else "positive"
        raise InputError(f"{name} must be {allowed}, not {value!r}.")
    return number


def fraction(name: str, value: Any) -> float:
    """Return `value` as a float strictly between 0 and 1."""
    number = real_number(name, value)
    if not 0 < number < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return number


def choice(name: str, value: Option, options: Collection[Option]) -> Option:
    """Return `value` if it is one of the options."""
    if not (np.ndim(value) == 0 and value in tuple(options)):  # type: ignore[arg-type]
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def require_memory(job: str, size: float, advice: str = "") -> None:
    """Refuse a job of `size` bytes, before it allocates, if this process could not hold it."""
    if size > _ALWAYS_AFFORDABLE_BYTES and size > (limit := memory_limit()):
        raise LimitError(
            f"{job} needs {size / 2**30:,.1f} GiB of memory, but this process may use "
            f"{limit / 2**30:,.1f} GiB. {advice}".rstrip()
        )


def memory_limit() -> float:
    """The least of physical memory, the container's limit and the address-space limit, in bytes."""
    limits = [math.inf]
    if os.name == "posix":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            limits.append(address_space)
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
