"""How far a result can be trusted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fastinfer.errors import warn


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A method's verdict on its own answer.

    Attributes
    ----------
    passed : bool or None
        None where the check was turned off.
    reasons : tuple of str
        Why it failed, one sentence each.
    figures : mapping
        The measurements behind the verdict. Each can also be read as an attribute.

    Examples
    --------
    >>> check = Check.of(["k-hat is 0.93, above 0.7"], k_hat=0.93)
    >>> check.passed, check.k_hat
    (False, 0.93)
    """

    passed: bool | None
    reasons: tuple[str, ...] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, reasons: Iterable[str] = (), /, **figures: Any) -> Check:
        """Return a check that passes unless there is a reason against it."""
        listed = tuple(dict.fromkeys(reasons))
        return cls(not listed, listed, figures)

    @classmethod
    def skipped(cls, **figures: Any) -> Check:
        """Return the check of a result that was not checked."""
        return cls(None, (), figures)

    def warn(self, method: str) -> None:
        """Emit one `InferenceWarning`, at the user's own line, if the check failed."""
        if self.passed is False:
            warn(f"{method} failed its check: {'; '.join(self.reasons)}")

    def __getattr__(self, name: str) -> Any:
        # Through __dict__, because unpickling asks for attributes before there are any.
        figures = self.__dict__.get("figures", {})
        if name in figures:
            return figures[name]
        raise AttributeError(f"this check has no figure {name!r}; it has {list(figures)}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.figures]

    def __bool__(self) -> bool:
        return bool(self.passed)

    def __str__(self) -> str:
        verdict = {True: "check passed", False: "check FAILED", None: "not checked"}[self.passed]
        figures = ", ".join(self._short_figures())
        head = f"{verdict} ({figures})" if figures else verdict
        return "\n".join([head, *(f"  - {reason}" for reason in self.reasons)])

    def __repr__(self) -> str:
        parts = [f"passed={self.passed}", f"reasons={self.reasons}", *self._short_figures()]
        return f"Check({', '.join(parts)})"

    def _short_figures(self) -> list[str]:
        return [
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.figures.items()
            if isinstance(value, int | float | str)
        ]
