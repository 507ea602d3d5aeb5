"""An image of any dtype and layout as planes to work on, and the way back."""

from typing import Any

import numpy as np

from fastinfer.arguments import float_array, require_memory
from fastinfer.errors import InputError, InputTypeError, LimitError, ShapeError
from fastinfer.imaging.windows import Mask, Pixels
from fastinfer.ising.model import refuse

MAX_PIXELS = 2**27
_BYTES_PER_VALUE = 48


def check_pixel_count(name: str, pixels: int) -> None:
    """Refuse an image past the limit."""
    if pixels > MAX_PIXELS:
        raise LimitError(
            f"{name} has {pixels:,} pixels, and the limit is {MAX_PIXELS:,}; cut it into parts."
        )


class Planes:
    """A checked image.

    Attributes
    ----------
    original : ndarray
        A copy of the image as given.
    values : ndarray
        Its colour channels first, without alpha or axes of length 1. Unknown pixels hold their
        channel's least known value.
    known : ndarray or None
        Of the same shape, and False where missing or wholly transparent; None if all are known.
    """

    def __init__(self, image: Any, missing: Any, channel_axis: Any, alpha: Any):
        given = _as_array(image)
        self.channel_axis = _checked_axis(given.shape, channel_axis)
        channels = self._channels_first(given)
        self.shape = channels.shape[1:]
        if not 1 <= len(self.shape) <= 3 or given.size == 0:
            raise ShapeError(
                f"image has shape {given.shape}, but needs pixels along 1 to 3 axes, with or "
                "without an axis of channels."
            )
        check_pixel_count("image", channels[0].size)
        require_memory("Denoising this image", _BYTES_PER_VALUE * given.size, "Cut it into parts.")
        self.original = given.copy()
        self.has_alpha = len(channels) == 4 if alpha == "auto" else bool(alpha)
        if self.has_alpha and len(channels) == 1:
            raise InputError("alpha=True needs a channel_axis with at least two channels.")
        self.colours = len(channels) - self.has_alpha
        self._working_shape = (self.colours, *([n for n in self.shape if n > 1] or [1]))
        unknown = self._missing(image, missing)
        if given.dtype.kind == "f" and not np.isfinite(given).all():
            bad = ~np.isfinite(given) if unknown is None else ~np.isfinite(given) & ~unknown
            refuse("image", given, bad, "to fill such pixels in, pass missing=~np.isfinite(image)")
        self.hidden = channels[-1] == 0 if self.has_alpha else np.zeros((), bool)
        native = given.dtype.newbyteorder("=")
        self.values = np.ascontiguousarray(channels[: self.colours], native).reshape(
            self._working_shape
        )
        self.known = self._known(unknown)
        if self.known is not None:
            pairs = zip(self.values, self.known, strict=True)
            self.values = np.stack(
                [np.where(known, plane, plane[known].min()) for plane, known in pairs]
            )

    def assemble(self, values: Pixels) -> Pixels:
        """Put new values into an image like the original; alpha and what it hides are kept."""
        image = self.original.copy()
        colours = self._channels_first(image)[: self.colours]
        shown = ~self.hidden if self.hidden.any() else True
        np.copyto(colours, values.reshape(-1, *self.shape), casting="unsafe", where=shown)
        return image

    def _channels_first(self, array: Pixels) -> Pixels:
        return (
            array[None] if self.channel_axis is None else np.moveaxis(array, self.channel_axis, 0)
        )

    def _missing(self, image: Any, missing: Any) -> Mask | None:
        """Return the missing values in the image's own shape; a masked array brings its own."""
        masked = np.ma.getmaskarray(image) if type(image).__name__ == "MaskedArray" else None
        if missing is None:
            return masked
        mask, shape = np.asarray(missing), self.original.shape
        if mask.dtype.kind not in "biuf" or (
            mask.dtype != bool and not np.isin(mask, (0, 1, 255)).all()
        ):
            raise InputTypeError("missing must be a mask that is True where a pixel is missing.")
        if mask.shape == self.shape and self.channel_axis is not None:
            mask = np.expand_dims(mask, self.channel_axis)
        elif mask.shape != shape:
            raise ShapeError(f"missing has shape {mask.shape}, but the pixels have {self.shape}.")
        return np.asarray(np.broadcast_to(mask != 0, shape) | (False if masked is None else masked))

    def _known(self, unknown: Mask | None) -> Mask | None:
        if unknown is None and not self.hidden.any():
            return None
        given = np.ones(self.original.shape, bool) if unknown is None else ~unknown
        known = self._channels_first(given)[: self.colours]
        if not known.reshape(self.colours, -1).any(axis=1).all():
            raise InputError("missing covers every pixel, so there is nothing to fill them from.")
        shown = known & ~self.hidden
        if shown.reshape(self.colours, -1).any(axis=1).all():
            known = shown
        return None if known.all() else known.reshape(self._working_shape)


def _as_array(image: Any) -> Pixels:
    if isinstance(image, str | bytes) or hasattr(image, "__fspath__"):
        raise InputTypeError(
            "image must be an array, not a path: use fastinfer.imaging.read_image(path).pixels."
        )
    if hasattr(image, "getpalette") and image.mode in ("P", "PA"):  # Else it would give indices.
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    try:
        array = np.asarray(image)
    except ValueError as error:
        raise ShapeError(f"image must be a rectangular array: {error}") from None
    return array if array.dtype.kind in "biuf" else float_array("image", image)


def _checked_axis(shape: tuple[int, ...], axis: Any) -> int | None:
    if isinstance(axis, str) and axis == "auto":
        return len(shape) - 1 if len(shape) >= 3 and shape[-1] in (3, 4) else None
    if axis is None:
        return None
    if not (isinstance(axis, int | np.integer) and -len(shape) <= axis < len(shape)):
        raise InputError(
            f"channel_axis must be 'auto', None or an axis of the shape {shape}, not {axis!r}."
        )
    return int(axis) % len(shape)
