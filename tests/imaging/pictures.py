"""Test pictures, and ways to spoil them."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

PANGRAM = "The quick, brown fox; jumps over 12.3 lazy dogs: i j ! Pack my box with five dozen jugs."


def photograph(name):
    return getattr(pytest.importorskip("skimage.data"), name)()


def text(size, mode="1", gap=5):
    page = Image.new(mode, (500, 300), "white")
    for top in range(4, 290, size + gap):
        ImageDraw.Draw(page).text((4, top), PANGRAM, "black", ImageFont.load_default(size))
    return np.asarray(page.convert("L")) > 0 if mode == "1" else np.array(page)


def line_art():
    page, rng = Image.new("L", (300, 300), "white"), np.random.default_rng(0)
    for index in range(25):
        ImageDraw.Draw(page).line(rng.integers(0, 300, 4).tolist(), 0, 1 + index % 2)
    return np.array(page)


def flipped(bits, rate, seed=0):
    return bits ^ (np.random.default_rng(seed).random(bits.shape) < rate)


def with_gaussian(values, sigma, seed=0):
    return values + np.random.default_rng(seed).normal(0, sigma, values.shape)


def with_salt_and_pepper(values, rate, seed=0):
    draws = np.random.default_rng(seed).random(values.shape)
    return np.where(draws < rate, 255 * (draws < rate / 2), values).astype(values.dtype)


def as_bytes(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def psnr(found, truth, peak=255):
    return 10 * np.log10(peak**2 / np.mean((found - truth.astype(float)) ** 2))
