"""`fi.denoise`: checks the arguments and picks the recipe for the image."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from fastinfer._kernels import runner
from fastinfer.arguments import choice, positive_number, whole_number
from fastinfer.errors import InputError
from fastinfer.imaging import recipes
from fastinfer.imaging.planes import Planes
from fastinfer.imaging.smoothing import DEFAULT_NEIGHBOURS, NEIGHBOURHOODS
from fastinfer.imaging.windows import Pixels

KINDS = ("flip", "gaussian", "salt_and_pepper")


@dataclass(frozen=True, eq=False, repr=False)
class Denoised:
    """The result of `denoise`.

    Attributes
    ----------
    image : ndarray
        Of the input's shape, dtype and range.
    uncertainty : ndarray
        One value per pixel: of two levels, the chance that it is wrong; otherwise its standard
        deviation, in the image's units.
    parameters : dict
        What was given or estimated: ``noise`` (its kind, or "none"), and those of
        ``flip_probability``, ``coupling``, ``sigma`` and ``impulse_fraction`` that apply.
    original : ndarray
    channel_axis : int or None
    """

    image: Pixels
    uncertainty: Pixels
    parameters: dict[str, Any]
    original: Pixels
    channel_axis: int | None

    def plot(self, axes: Any = None) -> Any:
        """Draw before, after and the uncertainty side by side; return the figure."""
        from fastinfer.plot.images import plot_denoised

        return plot_denoised(self, axes)

    def describe(self) -> str:
        """Return the parameters as a line of text."""
        shown = (
            f"{name}={value:.3g}" for name, value in self.parameters.items() if name != "noise"
        )
        return ", ".join([f"noise={self.parameters['noise']!r}", *shown])

    def __repr__(self) -> str:
        return f"Denoised(shape={self.image.shape}, dtype={self.image.dtype}, {self.describe()})"


def denoise(
    image: ArrayLike,
    levels: int | str | None = "auto",
    noise: Any = "auto",
    missing: ArrayLike | None = None,
    channel_axis: int | str | None = "auto",
    *,
    alpha: bool | str = "auto",
    coupling: float | None = None,
    neighbors: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Denoised:
    """Remove the noise from a two-level, grey or colour image, or a volume.

    Parameters
    ----------
    image : array_like
    levels : "auto", int or None
        "auto" keeps an image of two values so. 2 turns a grey scan into ink and paper, more rounds
        to evenly spaced levels, and None treats any image as continuous.
    noise : "auto", str, float or (str, float)
        The kind ("flip", "gaussian" or "salt_and_pepper"), the level, or both; the rest comes from
        the image. The level is the share of pixels hit, or sigma in the image's units.
    missing : array_like of bool, optional
        True where a pixel is unknown and is to be filled in.
    channel_axis : "auto", int or None
        "auto" takes a last axis of length 3 or 4 for colour, where there are at least three axes.
    alpha : "auto" or bool
        Whether the last channel is opacity, which is kept as it is. "auto": if there are four.
    coupling : float, optional
        Of the Ising prior for two levels.
    neighbors : int, optional
        Of a pixel in a grey or colour image: 4, 8, 24 (the default), 44 or 68 in two dimensions.
    threads, progress

    Examples
    --------
    >>> import numpy as np
    >>> y, x = np.mgrid[:200, :200]
    >>> disc = (x - 100) ** 2 + (y - 100) ** 2 < 70**2
    >>> clean = denoise(disc ^ (np.random.default_rng(0).random(disc.shape) < 0.1))
    >>> round(clean.parameters["flip_probability"], 1), bool((clean.image != disc).mean() < 0.004)
    (0.1, True)
    """
    planes = Planes(image, missing, channel_axis, choice("alpha", alpha, ("auto", True, False)))
    count = None if levels is None or isinstance(levels, str) else whole_number("levels", levels, 2)
    automatic = isinstance(levels, str) and bool(choice("levels", levels, ("auto",)))
    axes = planes.values.ndim - 1
    options = recipes.Options(
        *_kind_and_level(noise),
        None if coupling is None else positive_number("coupling", coupling, or_zero=True),
        choice("neighbors", neighbors or DEFAULT_NEIGHBOURS[axes], NEIGHBOURHOODS[axes]),
        runner.thread_count(threads),
        progress,
    )
    pairs = recipes.two_values(planes) if automatic or count == 2 else None
    if pairs is not None and options.kind != "gaussian":
        answer = recipes.two_level(planes, pairs, options)
    elif options.kind == "flip" and count != 2:
        raise InputError(
            "noise='flip' needs an image of two values. Pass levels=2 to make it one, or "
            "noise='salt_and_pepper'."
        )
    else:
        answer = (
            recipes.scan(planes, options)
            if count == 2
            else recipes.continuous(planes, count, options)
        )
    spread = answer.uncertainty
    spread = spread[0] if len(spread) == 1 else (spread / len(spread)).sum(axis=0)
    parts = (planes.assemble(answer.values), spread.reshape(planes.shape), answer.parameters)
    return Denoised(*parts, planes.original, planes.channel_axis)


def _kind_and_level(noise: Any) -> tuple[str | None, float | None]:
    if isinstance(noise, str):
        return None if choice("noise", noise, ("auto", *KINDS)) == "auto" else noise, None
    if isinstance(noise, tuple | list) and len(noise) == 2:
        return choice("noise", noise[0], KINDS), positive_number("noise", noise[1], or_zero=True)
    return None, positive_number("noise", noise, or_zero=True)
