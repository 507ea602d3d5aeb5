import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import fastinfer as fi
from fastinfer.cli import main
from fastinfer.imaging import Picture, read_image, read_pages, write_image, write_pages
from tests.imaging.pictures import as_bytes, flipped, photograph, psnr, with_gaussian

ORIENTATION = 0x0112
DISC = np.hypot(*np.mgrid[-40:40, -50:50]) < 30


def random_pixels(dtype, *channels):
    values = np.random.default_rng(0).integers(0, 2 if dtype is bool else 2**16, (5, 7, *channels))
    return values.astype(dtype)


def png_chunks(data):
    at = 8
    while at < len(data):
        (length,) = struct.unpack_from(">I", data, at)
        yield data[at + 4 : at + 8], data[at + 8 : at + 8 + length]
        at += length + 12


def command(*words):
    return main(["denoise", *map(str, words)])


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize(
    "kind", [(bool,), *((t, *c) for t in (np.uint8, np.uint16) for c in ((), (2,), (3,), (4,)))]
)
def test_depth_and_alpha_survive(tmp_path, kind, suffix):
    pixels, path = random_pixels(*kind), tmp_path / f"a{suffix}"
    if kind == (np.uint16, 2) and suffix == ".TIF":
        with pytest.raises(fi.InputError, match="use .png"):
            write_image(path, pixels)
        return
    write_image(path, Picture(pixels, info={"dpi": (300, 300), "icc_profile": b"profile"}))
    found = read_image(path)
    np.testing.assert_array_equal(found.pixels, pixels, strict=True)
    assert found.info["icc_profile"] == b"profile"
    assert float(found.info["dpi"][0]) == pytest.approx(300, abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"compression": "zlib"},
        {"byteorder": ">", "compression": "zlib"},
        {"tile": (16, 16)},
    ],
)
@pytest.mark.parametrize(
    "kind",
    [
        (np.int8,),
        (np.uint16,),
        (np.int16,),
        (np.int32,),
        (np.float32,),
        (np.uint16, 3),
        (np.uint16, 4),
    ],
)
def test_tiff_agrees_with_tifffile(tmp_path, kind, options):
    tifffile = pytest.importorskip("tifffile")
    pixels = random_pixels(*kind)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    write_image(tmp_path / "b.tif", read_image(tmp_path / "a.tif"))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), pixels, strict=True)


def test_a_deep_png_holds_big_endian_rows(tmp_path):
    pixels = random_pixels(np.uint16, 3)
    write_image(tmp_path / "a.png", pixels)
    data = zlib.decompress(dict(png_chunks((tmp_path / "a.png").read_bytes()))[b"IDAT"])
    rows = np.frombuffer(data, np.uint8).reshape(5, -1)[:, 1:].cumsum(axis=0, dtype=np.uint8)
    np.testing.assert_array_equal(rows.view(">u2").reshape(5, 7, 3), pixels)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_rotated_photograph_stays_upright(tmp_path, suffix):
    truth, exif = photograph("chelsea")[:90, :150], Image.Exif()
    exif[ORIENTATION] = 6
    stored = Image.fromarray(np.rot90(as_bytes(with_gaussian(truth, 20))))
    options = {"quality": 100, "subsampling": 0} if suffix == ".jpg" else {}
    stored.save(tmp_path / f"in{suffix}", exif=exif, **options)
    assert command(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}") == 0
    with Image.open(tmp_path / f"out{suffix}") as written:
        assert written.getexif().get(ORIENTATION, 1) == 1
        assert psnr(np.asarray(written), truth) > 28


@pytest.mark.parametrize("transparent", [False, True])
@pytest.mark.parametrize("suffix", [".png", ".gif"])
def test_a_palette_of_two_colours_survives(tmp_path, suffix, transparent):
    noisy = Image.fromarray(flipped(DISC, 0.1).astype(np.uint8))
    noisy.putpalette([250, 240, 10, 20, 30, 200])
    noisy.save(tmp_path / f"in{suffix}", **({"transparency": 0} if transparent else {}))
    assert command(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}") == 0
    with Image.open(tmp_path / f"out{suffix}") as written:
        assert written.mode == "P"
        found = np.asarray(written.convert("RGBA"))
    if transparent:
        np.testing.assert_array_equal(found[..., 3] > 0, noisy)
    else:
        assert np.mean((found[..., :3] == [20, 30, 200]).all(axis=2) != DISC) < 0.01


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pbm", ".bmp"])
def test_the_command_cleans_one_bit_in_place(tmp_path, capsys, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(flipped(DISC, 0.1)).save(path)
    assert command(path, path, "--uncertainty", tmp_path / "doubt.png") == 0
    with Image.open(path) as written:
        assert written.mode == "1"
        assert np.mean(np.asarray(written.convert("L")) // 255 != DISC) < 0.01
    assert "flip_probability" in capsys.readouterr().out
    assert read_image(tmp_path / "doubt.png").pixels.max() == 255


def test_the_command_cleans_every_page_and_fills_a_mask(tmp_path):
    truths = [1000.0 + 3000 * DISC, 4000.0 - 3000 * DISC]
    gaps = np.zeros_like(DISC)
    gaps[35:45, 45:55] = True
    pages = [Picture((with_gaussian(truth, 200) * ~gaps).astype(np.uint16)) for truth in truths]
    write_pages(tmp_path / "in.tif", pages)
    write_image(tmp_path / "mask.png", gaps)
    assert (
        command(tmp_path / "in.tif", tmp_path / "out.tif", "--missing", tmp_path / "mask.png") == 0
    )
    for page, truth in zip(read_pages(tmp_path / "out.tif"), truths, strict=True):
        assert page.pixels.dtype == np.uint16
        assert np.std(page.pixels - truth) < 60


def test_cmyk_is_not_taken_for_alpha(tmp_path):
    truth = np.dstack([60 + 100 * DISC] * 4)
    write_image(tmp_path / "in.tif", Picture(as_bytes(with_gaussian(truth, 15)), cmyk=True))
    assert command(tmp_path / "in.tif", tmp_path / "out.tif") == 0
    found = read_image(tmp_path / "out.tif")
    assert found.cmyk
    assert np.std(found.pixels[..., 3] - truth[..., 3]) < 5


def huge_png(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0)
    chunks = (
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in (header, b"IDAT")
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize(
    ("spoil", "target", "message"),
    [
        (lambda data: b"", "out.png", "it is empty"),
        (lambda data: b"hello", "out.png", "not an image"),
        (lambda data: data[:150], "out.png", "damaged"),
        (lambda data: huge_png(12_000), "out.png", "limit"),
        (lambda data: huge_png(90_000), "out.png", "limit"),
        (None, "out.png", "No such file"),
        (bytes, "out.jpg", "JPEG cannot hold uint16 pixels with alpha; use .png"),
        (bytes, "out.txt", "must end in"),
    ],
)
def test_a_failure_is_explained_and_loses_nothing(tmp_path, capsys, spoil, target, message):
    source = tmp_path / "in.png"
    if spoil:
        write_image(source, random_pixels(np.uint16, 4))
        source.write_bytes(spoil(source.read_bytes()))
    (tmp_path / target).write_bytes(b"precious")
    assert command(source, tmp_path / target) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / target).read_bytes() == b"precious"


def test_an_animation_is_refused(tmp_path):
    first, second = Image.fromarray(DISC).convert("L"), Image.fromarray(~DISC).convert("L")
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    with pytest.raises(fi.FileFormatError, match="animation"):
        read_image(tmp_path / "a.gif")


def test_a_thumbnail_is_not_a_page(tmp_path):
    tifffile = pytest.importorskip("tifffile")
    pixels = random_pixels(np.uint8, 3)
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(pixels)
        writer.write(pixels[::2, ::2], subfiletype=1)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, pixels)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_the_resolution_turns_with_the_pixels(tmp_path, suffix):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    Image.new("L", (7, 5)).save(tmp_path / f"a{suffix}", exif=exif, dpi=(100, 200))
    found = read_image(tmp_path / f"a{suffix}")
    assert found.pixels.shape == (7, 5)
    assert [round(float(dpi)) for dpi in found.info["dpi"]] == [200, 100]
