"""``fastinfer demo``: one posterior three ways beside the exact answer, then a denoised picture."""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import fastinfer as fi
from fastinfer.errors import FileAccessError
from fastinfer.imaging import write_image
from fastinfer.inference.results import Table

# From the University of Auckland's CompSci 369 lecture (2022).
_DEFECTS = (4, 4, 5, 8, 3, 8, 9, 6, 6, 2, 3, 3, 6, 4, 7, 5, 6, 11, 4, 7, 9, 3, 6, 3, 4)
_PRIOR_SHAPE, _PRIOR_RATE = 2.0, 0.5
_FLIPPED = 0.15


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "--folder", type=Path, default=Path(), help="where the two pictures go (default: here)"
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the table, then save the picture before and after."""
    if not arguments.folder.is_dir():
        raise FileAccessError(f"--folder {arguments.folder} is not a folder that exists.")
    print(_defect_rate(), end="\n\n")
    print(_denoise_into(arguments.folder))
    return 0


def _defect_rate() -> Table:
    model = fi.Model()
    rate = model.param("rate", fi.dist.Gamma(_PRIOR_SHAPE, _PRIOR_RATE))
    model.observe("defects", fi.dist.Poisson(rate), _DEFECTS)
    posteriors = {
        "Laplace": fi.laplace(model, rng=0),
        "quadrature": fi.quadrature(model),
        "Monte Carlo": fi.importance(model, rng=0),
    }
    rows: dict[str, tuple[object, ...]] = {"exact": (*_conjugate_answer(), None, None)}
    for name, post in posteriors.items():
        figures = post.mean("rate"), post.sd("rate"), post.log_evidence, post.log_evidence_error
        rows[name] = (*figures, "passed" if post.check.passed else "FAILED")
    headings = ("mean", "sd", "log evidence", "its own error", "check")
    return Table(
        rows,
        dict(zip(headings, map(list, zip(*rows.values(), strict=True)), strict=True)),
        title=(
            f"The Poisson rate of {len(_DEFECTS)} defect counts, "
            f"under a Gamma({_PRIOR_SHAPE:g}, {_PRIOR_RATE:g}) prior"
        ),
        formats=dict(zip(headings, (".6f", ".6f", ".6f", ".1e"), strict=False)),
    )


def _conjugate_answer() -> tuple[float, float, float]:
    """Return the mean, sd and log evidence of the posterior, which is again a Gamma."""
    shape, rate = _PRIOR_SHAPE + sum(_DEFECTS), _PRIOR_RATE + len(_DEFECTS)
    prior = _PRIOR_SHAPE * math.log(_PRIOR_RATE) - math.lgamma(_PRIOR_SHAPE)
    posterior = shape * math.log(rate) - math.lgamma(shape)
    factorials = sum(math.lgamma(count + 1) for count in _DEFECTS)
    return shape / rate, math.sqrt(shape) / rate, prior - posterior - factorials


def _denoise_into(folder: Path) -> str:
    clean = _picture()
    noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < _FLIPPED)
    started = time.perf_counter()
    restored = fi.denoise(noisy).image
    milliseconds = 1000 * (time.perf_counter() - started)
    lines = [
        f"Mean-field Ising denoising of {clean.shape[1]} x {clean.shape[0]} pixels "
        f"took {milliseconds:.0f} ms"
    ]
    for name, pixels in (("before", noisy), ("after", restored)):
        path = folder / f"fastinfer-demo-{name}.png"
        write_image(path, pixels)
        lines.append(f"{name:<6}  {np.mean(pixels != clean):6.2%} wrong  {path}")
    return "\n".join(lines)


def _picture() -> NDArray[np.bool_]:
    """Draw the library's name over a bell curve, black on white."""
    width, height = 640, 400
    image = Image.new("1", (width, height), 1)
    pen = ImageDraw.Draw(image)
    across = np.arange(40, width - 39)
    bell = 355 - 205 * np.exp(-0.5 * ((across - width / 2) / 75) ** 2)
    pen.polygon([(40, 370), *zip(across.tolist(), bell.tolist(), strict=True), (600, 370)], fill=0)
    pen.ellipse((285, 255, 355, 325), fill=1)
    font = ImageFont.load_default(110)
    pen.text((width / 2, 75), "fastinfer", fill=0, font=font, anchor="mm", stroke_width=2)
    return np.asarray(image)
