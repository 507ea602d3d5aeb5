"""Reads and writes image files so that depth, range, orientation and alpha survive."""

import contextlib
import dataclasses
import io
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from fastinfer.errors import (
    FastinferError,
    FileAccessError,
    FileFormatError,
    InputError,
    LimitError,
)
from fastinfer.files import write_whole
from fastinfer.imaging import deep_colour
from fastinfer.imaging.planes import MAX_PIXELS, check_pixel_count
from fastinfer.imaging.windows import Pixels

FilePath: TypeAlias = str | os.PathLike[str]

_FORMATS = {
    ".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP",
    ".gif": "GIF", ".webp": "WEBP", ".pbm": "PPM", ".pgm": "PPM", ".ppm": "PPM", ".pnm": "PPM",
}  # fmt: skip
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"lossless": True, "exact": True},
}
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "CMYK", "I", "F")
_SUBFILE_TYPE, _REDUCED = 254, 1  # Marks a TIFF page as a thumbnail of another.
_SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap the axes.
_BIG_ENDIAN_NUMBERS = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


@dataclasses.dataclass(frozen=True, eq=False)
class Picture:
    """One page of an image file.

    Attributes
    ----------
    pixels : ndarray
        Upright, as (rows, columns) or (rows, columns, channels), in the file's own depth.
    cmyk, palette : bool
        Whether the channels are inks, and whether the file listed its colours.
    info : dict
        The colour profile, resolution and EXIF data to write back.
    """

    pixels: Pixels
    cmyk: bool = False
    palette: bool = False
    info: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is opacity."""
        return self.pixels.ndim == 3 and self.pixels.shape[2] in (2, 4) and not self.cmyk

    def with_pixels(self, pixels: Pixels) -> "Picture":
        """Return a picture like this one with other pixels."""
        return dataclasses.replace(self, pixels=pixels)


def read_image(path: FilePath) -> Picture:
    """Read a PNG, TIFF, JPEG, BMP, GIF, WebP or Netpbm file of one page.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "ramp.png"
    >>> write_image(path, np.array([[0, 300, 65535]], np.uint16))
    >>> read_image(path).pixels
    array([[    0,   300, 65535]], dtype=uint16)
    """
    pages = read_pages(path)
    if len(pages) > 1:
        raise FileFormatError(f"{os.fspath(path)} has {len(pages)} pages; use read_pages.")
    return pages[0]


def read_pages(path: FilePath) -> list[Picture]:
    """Read every page of a TIFF file, or the one of any other."""
    name = os.fspath(path)
    try:
        stream = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise FileAccessError(f"Cannot read {name}: {error.strerror}.") from error
    with stream, _explained(name):
        source = stream if stream.seekable() else io.BytesIO(stream.read())
        image: Any = Image.open(source, formats=sorted(set(_FORMATS.values())))
        # A camera's MPO file is a JPEG with previews after it.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if count > 1 and image.format != "TIFF":
            raise FileFormatError("it is an animation; save its frames one by one")
        pages: list[Picture] = []
        total = 0
        for page in range(count):
            image.seek(page)
            if pages and image.tag_v2.get(_SUBFILE_TYPE, 0) & _REDUCED:
                continue
            check_pixel_count(name, total := total + image.width * image.height)
            pages.append(_picture(image, source, page))
        return pages


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an error that names the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    except Image.DecompressionBombError:
        raise LimitError(
            f"{name} has over {MAX_PIXELS:,} pixels, the limit; cut it into parts."
        ) from None
    except UnidentifiedImageError:
        cause = (
            "it is empty"
            if os.path.isfile(name) and not os.path.getsize(name)
            else "it is not an image, or not of a kind that can be decoded"
        )
        raise FileFormatError(f"Cannot read {name}: {cause}. Use PNG, TIFF or JPEG.") from None
    except LimitError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, FastinferError) else f"it is damaged ({error})"
        raise FileFormatError(f"Cannot read {name}: {cause}.") from error


def _picture(image: Any, source: Any, page: int) -> Picture:
    def reopen() -> Any:
        again = Image.open(source)
        again.seek(page)
        return again

    deep, key = deep_colour.is_deep(image), image.info.get("transparency")
    if image.format == "TIFF" and image.tile[0].codec_name == "libtiff":
        # libtiff gives native byte order, but Pillow would swap these types again.
        raw, *rest = image.tile[0].args
        image.tile = [image.tile[0]._replace(args=(_BIG_ENDIAN_NUMBERS.get(raw, raw), *rest))]
    sideways = (reopen() if deep else image).getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    upright: Any = ImageOps.exif_transpose(reopen() if deep else image)
    if deep:
        pixels = deep_colour.read_deep(
            reopen, lambda part: np.asarray(ImageOps.exif_transpose(part))
        )
    else:
        pixels = _shallow_pixels(upright, image)
    if pixels.dtype == np.uint16 and key is not None:
        opaque = (np.atleast_3d(pixels) != key).any(axis=2)
        pixels = np.dstack([pixels, opaque * np.uint16(65535)])
    info = {
        name: value for name in ("icc_profile", "dpi", "exif") if (value := upright.info.get(name))
    }
    if "dpi" in info and not all(0 < float(dpi) < 1e7 for dpi in info["dpi"]):
        del info["dpi"]
    if "dpi" in info and sideways:
        info["dpi"] = info["dpi"][::-1]
    if image.mode in ("LAB", "P", "PA") and (
        image.mode == "LAB" or pixels.ndim == 2 or pixels.shape[2] == 2
    ):
        info.pop("icc_profile", None)  # It describes channels that the pixels no longer have.
    return Picture(pixels, image.mode == "CMYK", image.mode in ("P", "PA"), info)


def _shallow_pixels(image: Any, opened: Any) -> Pixels:
    if image.mode.startswith("I;16") or (image.mode == "I" and opened.format == "PPM"):
        white_is_zero = (
            opened.format == "TIFF"
            and opened.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        )
        pixels = np.asarray(image).astype(np.uint16)
        return ~pixels if white_is_zero else pixels
    signed = opened.format == "TIFF" and 2 in opened.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())
    if signed or (image.mode == "I" and opened.format == "TIFF"):
        size = opened.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0] // 8
        return np.asarray(image).astype(f"{'i' if signed else 'u'}{size}")
    if image.mode in _PLAIN_MODES and "transparency" not in image.info:
        # Pillow's true bytes are 255, which numpy's bool operations do not expect.
        return np.asarray(image.convert("L")) > 0 if image.mode == "1" else np.array(image)
    pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if image.mode in ("1", "L", "P", "PA") and (pixels[..., :2] == pixels[..., 1:3]).all():
        return pixels[..., 2:].copy() if image.has_transparency_data else pixels[..., 0].copy()
    return pixels


def write_image(path: FilePath, image: Picture | ArrayLike) -> None:
    """Write a picture, or an array of bool, 8-bit or 16-bit pixels, whole or not at all.

    The extension chooses the format. One that would lose depth or alpha is refused.
    """
    write_pages(path, [image if isinstance(image, Picture) else Picture(np.asarray(image))])


def write_pages(path: FilePath, pages: Sequence[Picture]) -> None:
    """Write the pages of a TIFF file, or the one of any other."""
    kind = checked_format(path, pages)
    stream = io.BytesIO()
    if len(pages) == 1:
        stream.write(_encoded(pages[0], kind))
    else:
        with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
            for page in pages:
                writer.write(_encoded(page, kind))
                writer.newFrame()
    write_whole(path, stream.getvalue())


def checked_format(path: FilePath, pages: Sequence[Picture]) -> str:
    """Return the format that the extension names, if it can hold these pages."""
    name, kind = os.fspath(path), _FORMATS.get(Path(path).suffix.lower())
    if kind is None:
        raise InputError(f"Cannot write {name}: its name must end in one of {' '.join(_FORMATS)}.")
    if len(pages) > 1 and kind != "TIFF":
        raise InputError(f"Cannot write {len(pages)} pages to {name}; use .tif.")
    for page in pages:
        shape, dtype = page.pixels.shape, page.pixels.dtype
        grey = len(shape) == 2
        if not (grey or (len(shape) == 3 and shape[2] in (2, 3, 4))) or not math.prod(shape):
            raise InputError(f"Cannot write {name}: an image cannot have the shape {shape}.")
        able = _formats_for(page)
        if kind not in able:
            what = f"{'CMYK ' * page.cmyk}{dtype} pixels{' with alpha' * page.has_alpha}"
            mend = "use .png" if "PNG" in able else "use .tif" if able else "convert them to uint8"
            raise InputError(f"Cannot write {name}: {kind} cannot hold {what}; {mend}.")
    return kind


def _formats_for(page: Picture) -> set[str]:
    dtype, grey = page.pixels.dtype, page.pixels.ndim == 2
    if dtype == np.uint16:
        if grey or page.cmyk:
            return {"TIFF", "PNG", "PPM"} if grey else {"TIFF"}
        return {"PNG"} if page.pixels.shape[2] == 2 else {"TIFF", "PNG"}
    if dtype != np.uint8 and not (dtype == np.bool_ and grey):
        numbers = ("int8", "int16", "int32", "uint32", "float32")
        return {"TIFF"} if grey and dtype.name in numbers else set()
    if page.cmyk:
        return {"TIFF", "JPEG"}
    if not page.has_alpha:
        return set(_FORMATS.values())
    all_or_nothing = page.palette and np.isin(page.pixels[..., -1], (0, 255)).all()
    return {"PNG", "TIFF", "WEBP"} | ({"GIF"} if all_or_nothing else set())


def _encoded(page: Picture, kind: str) -> bytes:
    pixels = np.ascontiguousarray(page.pixels)
    deep = pixels.dtype == np.uint16 and pixels.ndim == 3
    if deep or pixels.dtype.name in ("int8", "int16", "uint32"):
        if kind == "PNG":
            return deep_colour.deep_png(pixels, page.info)
        return deep_colour.deep_tiff(pixels, page.info, page.cmyk)
    image = Image.fromarray(pixels)
    if page.cmyk:
        image = Image.frombytes("CMYK", image.size, pixels.tobytes())
    elif (
        page.palette
        and kind in ("PNG", "GIF")
        and image.getcolors(256)
        and pixels.dtype == np.uint8
    ):
        image = _with_palette(image, kind)
    options = _SAVE_OPTIONS.get(kind, {}) | page.info
    if kind == "TIFF":
        options.pop("exif", None)
    stream = io.BytesIO()
    try:
        image.save(stream, kind, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot encode this image as {kind} ({error}); use .png or .tif."
        ) from error
    return stream.getvalue()


def _with_palette(image: Any, kind: str) -> Any:
    """List the colours exactly; Pillow's quantisers would move some."""
    colours, indices = np.unique(
        np.asarray(image.convert("RGBA")).view(np.uint32), return_inverse=True
    )
    table, alpha = colours.view(np.uint8).reshape(-1, 4), "A" in image.mode and kind == "PNG"
    clear = np.flatnonzero((table[:, 3] == 0) & (kind == "GIF"))
    if len(clear):  # GIF has one transparent entry.
        indices[np.isin(indices, clear)] = clear[0]
    listed = Image.fromarray(indices.reshape(image.height, image.width).astype(np.uint8))
    listed.putpalette(table[:, : 3 + alpha].tobytes(), "RGBA" if alpha else "RGB")
    if len(clear):
        listed.info["transparency"] = int(clear[0])
    return listed
