"""``fastinfer denoise IN OUT``."""

import argparse
from typing import Any

import numpy as np

from fastinfer.errors import InputError
from fastinfer.imaging import Denoised, Picture, denoise, read_image, read_pages, write_pages
from fastinfer.imaging.denoising import KINDS
from fastinfer.imaging.image_files import checked_format


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "source", metavar="IN", help="a PNG, TIFF, JPEG, BMP, GIF, WebP or PNM file"
    )
    parser.add_argument("target", metavar="OUT", help="its extension chooses the format")
    parser.add_argument("--levels", type=int, help="2 turns a grey scan into ink and paper")
    parser.add_argument(
        "--noise", choices=("auto", *KINDS), default="auto", help="the kind of noise"
    )
    parser.add_argument(
        "--amount", type=float, help="the share of pixels hit, or sigma in the file's units"
    )
    parser.add_argument(
        "--missing", metavar="MASK", help="an image, white where pixels are unknown"
    )
    parser.add_argument(
        "--neighbors", type=int, help="of a grey pixel: 4, 8, 24 (default), 44 or 68"
    )
    parser.add_argument("--uncertainty", metavar="FILE", help="also write the uncertainty map")
    parser.add_argument("--threads", type=int, help="all CPUs by default")


def run(arguments: argparse.Namespace) -> int:
    """Denoise each page, write the result, and print what was found."""
    pages = read_pages(arguments.source)
    checked_format(arguments.target, pages)
    if arguments.uncertainty:
        checked_format(arguments.uncertainty, [Picture(np.zeros((1, 1), np.uint8))] * len(pages))
    missing = _read_mask(arguments.missing) if arguments.missing else None
    results = [_denoise_page(page, missing, arguments) for page in pages]
    cleaned = [page.with_pixels(result.image) for page, result in zip(pages, results, strict=True)]
    write_pages(arguments.target, cleaned)
    if arguments.uncertainty:
        write_pages(arguments.uncertainty, [_shades(result) for result in results])
    for result in results:
        print(f"{arguments.target}: {result.describe()}")
    return 0


def _denoise_page(page: Picture, missing: Any, arguments: argparse.Namespace) -> Denoised:
    noise = arguments.noise
    if arguments.amount is not None:
        noise = arguments.amount if noise == "auto" else (noise, arguments.amount)
    if page.cmyk and arguments.levels == 2:
        raise InputError("--levels 2 needs a grey or RGB scan; convert this one from CMYK first.")
    if page.pixels.dtype.kind == "f":  # Float files mark the pixels that have no data with NaN.
        gaps = ~np.isfinite(page.pixels)
        missing = (
            gaps if missing is None else missing | gaps if missing.shape == gaps.shape else missing
        )
    return denoise(
        page.pixels,
        "auto" if arguments.levels is None else arguments.levels,
        noise,
        missing,
        -1 if page.pixels.ndim == 3 else None,
        alpha=page.has_alpha,
        neighbors=arguments.neighbors,
        threads=arguments.threads,
    )


def _read_mask(path: str) -> Any:
    mask = read_image(path)
    channels = np.atleast_3d(mask.pixels).astype(np.float32)
    shade = (
        channels[..., :-1].max(axis=2) * channels[..., -1]
        if mask.has_alpha
        else channels.max(axis=2)
    )
    return shade > shade.max() / 2


def _shades(result: Denoised) -> Picture:
    """Show the most uncertain pixel as white."""
    scaled = result.uncertainty * (255 / (result.uncertainty.max() or 1))
    return Picture(np.rint(scaled).astype(np.uint8))
