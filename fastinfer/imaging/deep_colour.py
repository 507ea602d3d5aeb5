"""PNG and TIFF with 16 bits in each of several channels, which Pillow would cut to 8."""

import io
import struct
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import TiffImagePlugin

from fastinfer.errors import FileFormatError
from fastinfer.imaging.windows import Pixels

_OTHER_END = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_PNG_COLOUR_TYPES = {2: 4, 3: 2, 4: 6}
_INCH = 0.0254


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def is_deep(image: Any) -> bool:
    """Say whether an image that is opened but not loaded has 16-bit colour."""
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw":
        return bool(image.tile[0].args[-1] > 255)
    if image.format == "TIFF":
        return len(image.getbands()) > 1 and max(image.tag_v2[TiffImagePlugin.BITSPERSAMPLE]) > 8
    return image.format == "PNG" and image.mode != "I;16" and ";16" in _raw_mode(image.tile[0])


def read_deep(reopen: Callable[[], Any], decode: Callable[[Any], Pixels]) -> Pixels:
    """Decode twice: as Pillow would for the high bytes, and in the other byte order for the low."""
    image = reopen()
    raw = _raw_mode(image.tile[0])
    if raw == "LA;16B":  # Its four bytes pass through as if they were four channels.
        image.tile = [tile._replace(args="RGBA") for tile in image.tile]
        return np.ascontiguousarray(decode(image)).view(">u2").astype(np.uint16)
    planar = image.format == "TIFF" and image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    if planar or raw[:-1] not in ("RGB;16", "RGBA;16", "RGBX;16", "CMYK;16"):
        raise FileFormatError(
            "this layout of 16-bit colour cannot be read in full depth; save it as PNG, or as a "
            "TIFF with interleaved channels and no premultiplied alpha"
        )
    swapped = raw[:-1] + _OTHER_END[raw[-1]]
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    return np.asarray(decode(reopen()).astype(np.uint16) << 8 | decode(image))


def deep_png(pixels: Pixels, info: dict[str, Any]) -> bytes:
    """Encode uint16 pixels of two to four channels."""
    height, width, channels = pixels.shape
    rows = pixels.astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    # Filter 2 stores each row as its difference from the one above.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    chunks = {
        b"IHDR": struct.pack(">2I5B", width, height, 16, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    }
    if "icc_profile" in info:
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(info["icc_profile"])
    if "dpi" in info:
        chunks[b"pHYs"] = struct.pack(">2IB", *(round(dpi / _INCH) for dpi in info["dpi"]), 1)
    chunks |= {b"IDAT": zlib.compress(filtered.tobytes()), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )


def deep_tiff(pixels: Pixels, info: dict[str, Any], cmyk: bool) -> bytes:
    """Encode integers of any width and any number of channels, as one deflated strip."""
    height, width, channels = np.atleast_3d(pixels).shape
    strip = zlib.compress(pixels.astype(pixels.dtype.newbyteorder("<")).tobytes())
    tiff, tags = TiffImagePlugin, TiffImagePlugin.ImageFileDirectory_v2()
    tags[tiff.IMAGEWIDTH], tags[tiff.IMAGELENGTH], tags[tiff.ROWSPERSTRIP] = width, height, height
    tags[tiff.SAMPLESPERPIXEL], tags[tiff.BITSPERSAMPLE] = (
        channels,
        (8 * pixels.itemsize,) * channels,
    )
    tags[tiff.SAMPLEFORMAT] = (1 + (pixels.dtype.kind == "i"),) * channels
    tags[tiff.PHOTOMETRIC_INTERPRETATION] = 5 if cmyk else 1 + (channels > 2)
    tags[tiff.COMPRESSION] = tiff.COMPRESSION_INFO_REV["tiff_adobe_deflate"]
    # Pillow counts strip offsets from the end of the tags.
    tags[tiff.STRIPOFFSETS], tags[tiff.STRIPBYTECOUNTS] = (0,), (len(strip),)
    if channels % 2 == 0 and not cmyk:
        tags[tiff.EXTRASAMPLES] = 2
    if "icc_profile" in info:
        tags[tiff.ICCPROFILE] = info["icc_profile"]
    if "dpi" in info:
        tags[tiff.X_RESOLUTION], tags[tiff.Y_RESOLUTION] = info["dpi"]
    stream = io.BytesIO()
    tags.save(stream)
    return stream.getvalue() + strip
