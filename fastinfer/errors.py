"""The errors and the warning that fastinfer raises. Each is also the fitting built-in."""

import contextlib
import contextvars
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import FrameType


class FastinferError(Exception):
    """The base of every error that fastinfer raises."""


class InputError(FastinferError, ValueError):
    """An argument has a value that is not allowed."""


class InputTypeError(FastinferError, TypeError):
    """An argument is of the wrong kind."""


class ShapeError(InputError):
    """Shapes do not fit together."""


class PositionError(InputError, IndexError):
    """An index lies outside its axis."""


class ModelError(InputError):
    """A model is inconsistent, or does not suit the method."""


class LimitError(InputError, MemoryError):
    """A job is past a stated limit of size or memory."""


class FileFormatError(InputError):
    """A file's contents cannot be understood."""


class FileAccessError(FastinferError, OSError):
    """A file cannot be opened or written."""


class TraceError(FastinferError, TypeError):
    """Python code did something with an unknown that cannot be recorded as an expression."""


class UnsupportedError(FastinferError, NotImplementedError):
    """A valid request that fastinfer has no method for."""


class InferenceError(FastinferError, RuntimeError):
    """A method could not produce any answer."""


class MissingExtraError(FastinferError, ImportError):
    """An optional dependency is not installed."""


class UnknownNameError(InputError, KeyError):
    """A name is not among those that exist."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes.


class InferenceWarning(UserWarning):
    """A result failed its own check."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> UnknownNameError:
    """Make the error for a misspelt name, with the nearest one that exists.

    Examples
    --------
    >>> print(unknown_name("state", "HIHG", ["LOW", "HIGH"]))
    Unknown state 'HIHG'. Did you mean 'HIGH'?
    """
    import difflib

    by_text = {str(option).casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_text, n=1)
    if nearest:
        return UnknownNameError(f"Unknown {kind} {name!r}. Did you mean {by_text[nearest[0]]!r}?")
    options = [repr(option) for option in by_text.values()]
    listed = ", ".join(options[:12] + ["..."] * (len(options) > 12))
    return UnknownNameError(f"Unknown {kind} {name!r}. Known: {listed or 'none'}.")


_is_silent = contextvars.ContextVar("is_silent", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's `InferenceWarning`s, for a caller that reports on the checks itself."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def warn(message: str) -> None:
    """Emit an `InferenceWarning` that points at the user's line."""
    if _is_silent.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("fastinfer.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InferenceWarning, stacklevel=level)
