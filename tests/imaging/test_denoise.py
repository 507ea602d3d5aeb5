import pickle

import numpy as np
import pytest
from PIL import Image

import fastinfer as fi
from fastinfer import ising
from tests.imaging.pictures import (
    as_bytes,
    flipped,
    line_art,
    photograph,
    psnr,
    text,
    with_gaussian,
    with_salt_and_pepper,
)

DISC = np.hypot(*np.mgrid[-50:50, -60:60]) < 35


@pytest.mark.parametrize(("rate", "most_wrong"), [(0.1, 0.0024), (0.2, 0.0053)])
def test_the_horse(rate, most_wrong):
    horse = photograph("horse")
    results = [fi.denoise(flipped(horse, rate, seed)) for seed in range(10)]
    assert np.mean([result.image != horse for result in results]) < most_wrong
    assert results[0].parameters["flip_probability"] == pytest.approx(rate, abs=0.006)
    wrong = results[0].image != horse
    assert results[0].uncertainty[wrong].mean() > 20 * results[0].uncertainty[~wrong].mean()


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.2])
@pytest.mark.parametrize(("name", "threshold"), [("camera", 102), ("camera", 127), ("page", 157)])
def test_the_estimated_coupling_is_nearly_the_best(name, threshold, rate):
    truth = photograph(name) > threshold
    noisy = flipped(truth, rate)
    field = ((2 * noisy - 1) * np.log(1 / rate - 1) / 2).astype(np.float32)
    fits = (ising.mean_field(ising.grid(field, j / 20), 0, 40, anneal=12) for j in range(7, 20))
    best = min(np.mean((fit.mean > 0) != truth) for fit in fits)
    assert np.mean(fi.denoise(noisy).image != truth) < 1.08 * best


CLEAN = {
    "small text": lambda: text(11),
    "close lines": lambda: text(10, gap=2)[:, :380],
    "large text": lambda: text(24),
    "smooth text": lambda: text(13, "L"),
    "line art": line_art,
    "thresholded": lambda: photograph("camera") > 102,
    "dithered": lambda: np.asarray(Image.fromarray(photograph("camera")).convert("1").convert("L")),
    "chequers": lambda: np.indices((40, 40)).sum(axis=0) % 2,
    "blank": lambda: np.full((20, 20), 7),
    "camera": lambda: photograph("camera"),
    "grass": lambda: photograph("grass"),
    "page": lambda: photograph("page"),
    "astronaut": lambda: photograph("astronaut"),
    "logo": lambda: photograph("logo"),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_image_is_unchanged(name):
    image = CLEAN[name]()
    np.testing.assert_array_equal(fi.denoise(image).image, image)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([0, 255], np.uint8),
        np.array([-1, 1], np.int8),
        np.array([0.1, 0.7], np.float32),
        np.array([300, 9], ">u2"),
        np.array([0, 2**63 - 1]),
        np.array([[10, 200, 30], [250, 20, 30]], np.uint8),
    ],
)
def test_two_levels_keep_their_values(pair):
    noisy = flipped(DISC, 0.1)
    result = fi.denoise(pair[noisy.astype(int)])
    assert (result.image.dtype, result.uncertainty.shape) == (pair.dtype, DISC.shape)
    np.testing.assert_array_equal(result.image, pair[fi.denoise(noisy).image.astype(int)])
    assert result.parameters["noise"] == "flip"


@pytest.mark.parametrize(("neighbors", "least"), [(8, 28.9), (None, 29.3), (68, 29.3)])
def test_gaussian_noise_on_the_camera(neighbors, least):
    truth = photograph("camera") / 255
    result = fi.denoise(with_gaussian(truth, 25 / 255), neighbors=neighbors)
    assert psnr(result.image, truth, 1) > least
    assert result.parameters["sigma"] == pytest.approx(25 / 255, rel=0.05)
    errors = np.abs(result.image - truth)
    assert 0.8 < np.mean(errors < 2 * result.uncertainty) < 0.99
    assert np.corrcoef(errors.ravel(), result.uncertainty.ravel())[0, 1] > 0.25


@pytest.mark.parametrize("sigma", [10, 25, 50])
@pytest.mark.parametrize("name", ["moon", "text", "gravel", "chelsea"])
def test_it_matches_total_variation_tuned_against_the_truth(name, sigma):
    chambolle = pytest.importorskip("skimage.restoration").denoise_tv_chambolle
    truth = photograph(name)[:160, :200]
    noisy, axis = with_gaussian(truth, sigma), -1 if truth.ndim == 3 else None
    tuned = (chambolle(noisy, sigma * w, channel_axis=axis) for w in (0.35, 0.5, 0.7, 1, 1.4))
    assert psnr(fi.denoise(noisy).image, truth) > max(psnr(image, truth) for image in tuned) - 0.1


def test_clipped_noise_leaves_no_bias_in_the_dark():
    truth = photograph("camera")
    result = fi.denoise(as_bytes(with_gaussian(truth, 40)))
    assert result.parameters == {"noise": "gaussian", "sigma": pytest.approx(40, rel=0.06)}
    assert abs(result.image[truth < 20].mean() - truth[truth < 20].mean()) < 6


@pytest.mark.parametrize(
    ("name", "rate", "least"),
    [("camera", 0.2, 36.5), ("camera", 0.6, 29.5), ("page", 0.01, 40), ("astronaut", 0.2, 38.5)],
)
def test_salt_and_pepper(name, rate, least):
    truth = photograph(name)
    noisy = with_salt_and_pepper(truth, rate)
    result = fi.denoise(noisy)
    assert psnr(result.image, truth) > least
    assert result.parameters["impulse_fraction"] == pytest.approx(rate, abs=0.02)
    untouched = (noisy > 0) & (noisy < 255)
    np.testing.assert_array_equal(result.image[untouched], noisy[untouched])


def test_salt_and_pepper_on_top_of_gaussian_noise():
    truth = photograph("coins")
    result = fi.denoise(with_salt_and_pepper(as_bytes(with_gaussian(truth, 12)), 0.1))
    assert result.parameters["sigma"] == pytest.approx(12, rel=0.2)
    assert psnr(result.image, truth) > 30


@pytest.mark.parametrize("sigma", [0, 15])
def test_missing_pixels_are_filled_whatever_they_hold(sigma):
    truth = photograph("chelsea")[50:200, 100:300]
    gaps = flipped(np.zeros(truth.shape[:2], bool), 0.3)
    gaps[120:145, 10:35] = True
    noisy = with_gaussian(truth, sigma)
    result = fi.denoise(np.where(gaps[..., None], np.nan, noisy), missing=gaps)
    masked = np.ma.array(np.where(gaps[..., None], 1e9, noisy), mask=np.dstack([gaps] * 3))
    np.testing.assert_array_equal(fi.denoise(masked).image, result.image)
    assert psnr(result.image, truth) > (29.5 if sigma else 33)
    assert result.uncertainty[gaps].mean() > 1.3 * result.uncertainty[~gaps].mean()


@pytest.mark.parametrize("rate", [0, 0.1])
def test_a_gap_in_two_levels_is_filled(rate):
    gaps = np.zeros_like(DISC)
    gaps[35:65, 45:75] = gaps[::7] = True
    result = fi.denoise(flipped(DISC, rate) & ~gaps, missing=gaps)
    assert np.mean(result.image != DISC) < 0.008


@pytest.mark.parametrize(("sigma", "most_wrong"), [(0, 0.002), (12, 0.006)])
@pytest.mark.parametrize("light", ["ramp", "spot"])
def test_a_scan_under_uneven_light(light, sigma, most_wrong):
    paper = np.pad(text(24), 60, constant_values=True)
    paper[130:230, 300:450] = False
    y, x = np.indices(paper.shape) / 620
    gain = 0.35 + 0.65 * (x if light == "ramp" else np.exp(-4 * ((x - 0.3) ** 2 + y**2)))
    result = fi.denoise(as_bytes(with_gaussian(gain * np.where(paper, 230, 45), sigma)), levels=2)
    assert np.mean(result.image != 255 * paper) < most_wrong


def test_the_scanned_page_agrees_with_sauvolas_threshold():
    page = photograph("page")
    local = page > pytest.importorskip("skimage.filters").threshold_sauvola(page, 25)
    assert np.mean((fi.denoise(page, levels=2).image > 0) != local) < 0.03


def test_a_blank_scan_is_all_paper():
    blank = as_bytes(with_gaussian(np.linspace(120, 220, 200) * np.ones((150, 1)), 8))
    assert (fi.denoise(blank, levels=2).image == 255).all()


@pytest.mark.parametrize("low", [0, -1])
def test_two_levels_under_gaussian_noise(low):
    horse = photograph("horse")
    result = fi.denoise(low + (1 - low) * with_gaussian(horse, 0.5), levels=2)
    assert np.mean((result.image == result.image.max()) != horse) < 0.004
    np.testing.assert_allclose(np.unique(result.image), [low, 1], atol=0.05)


@pytest.mark.parametrize(("sigma", "seed"), [(1, 9), (1, 27), (1, 36), (2, 9)])
def test_noise_on_a_dark_ground_is_not_paper(sigma, seed):
    horse = ~photograph("horse")
    result = fi.denoise(with_gaussian(2.0 * horse - 1, sigma, seed), levels=2)
    assert np.mean((result.image > 0) != horse) < 0.006 * sigma


def test_volumes():
    ball = np.linalg.norm(np.mgrid[-20:20, -20:20, -20:20], axis=0) < 14
    assert np.mean(fi.denoise(flipped(ball, 0.15)).image != ball) < 0.01
    assert psnr(fi.denoise(with_gaussian(ball, 0.2)).image, ball, 1) > 27


def test_layout_scale_and_threads_do_not_matter():
    noisy = with_gaussian(photograph("coffee")[:200, :300], 20)
    expected = fi.denoise(noisy, threads=1).image
    np.testing.assert_array_equal(fi.denoise(noisy, threads=3).image, expected)
    first = fi.denoise(np.moveaxis(noisy, 2, 0), channel_axis=0).image
    np.testing.assert_array_equal(np.moveaxis(first, 0, 2), expected)
    for scale, offset in ((1e-12, 0), (1, 1e9), (1e200, 0)):
        moved = fi.denoise(noisy * scale + offset)
        np.testing.assert_allclose((moved.image - offset) / scale, expected, atol=0.01)
        assert np.isfinite(moved.uncertainty).all()


def test_alpha_and_what_it_hides_are_kept():
    truth = photograph("chelsea")[:100, :120]
    alpha = DISC * np.random.default_rng(0).integers(1, 256, DISC.shape, np.uint8)
    image = np.dstack([as_bytes(with_gaussian(truth, 20)) * DISC[..., None], alpha])
    result = fi.denoise(image).image
    np.testing.assert_array_equal(result[..., 3], alpha)
    assert not result[~DISC].any()
    assert psnr(result[DISC, :3], truth[DISC]) > 28


@pytest.mark.parametrize("levels", ["auto", 2, 5])
@pytest.mark.parametrize("noise", ["auto", "gaussian", "salt_and_pepper", 0.2])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint64, np.float16])
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 300), (2, 3), (300, 1), (17, 33, 4), (2, 2, 2), (9,)]
)
def test_any_shape_and_dtype_comes_back(shape, dtype, noise, levels):
    image = np.random.default_rng(0).integers(0, 2 if dtype is bool else 100, shape).astype(dtype)
    result = fi.denoise(image, levels, noise)
    assert (result.image.shape, result.image.dtype) == (shape, dtype)
    assert np.isfinite(result.uncertainty).all()
    assert levels == 2 or image.min() <= result.image.min() <= result.image.max() <= image.max()


def test_given_parameters_are_used():
    noisy = flipped(DISC, 0.1)
    given = fi.denoise(noisy, noise=("flip", 0.05), coupling=1.0)
    assert given.parameters == {"noise": "flip", "flip_probability": 0.05, "coupling": 1.0}
    np.testing.assert_array_equal(fi.denoise(noisy, noise=0).image, noisy)
    grey = with_gaussian(100.0 * DISC, 10)
    assert fi.denoise(grey, noise=3).parameters["sigma"] == pytest.approx(3)
    assert len(np.unique(fi.denoise(grey, levels=4).image)) <= 4


def test_a_palette_image_is_taken_by_its_colours():
    image = Image.fromarray(photograph("chelsea")).quantize(200)
    assert psnr(fi.denoise(image).image, photograph("chelsea")) > 35


def test_a_result_prints_pickles_and_plots():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    result = pickle.loads(pickle.dumps(fi.denoise(flipped(DISC, 0.1))))
    assert "noise='flip', flip_probability=0." in repr(result)
    figure = result.plot()
    np.testing.assert_array_equal(figure.axes[1].images[0].get_array(), result.image)
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (np.zeros((0, 4)), {}, r"shape \(0, 4\)"),
        (3.0, {}, "1 to 3 axes"),
        (np.zeros((2,) * 5), {}, "1 to 3 axes"),
        ([[1, 2], [3]], {}, "rectangular"),
        ([[0, np.nan]], {}, r"image\[0, 1\] is NaN.*missing="),
        (DISC * 1j, {}, "real numbers"),
        ("horse.png", {}, "read_image"),
        (np.broadcast_to(True, (20_000, 20_000)), {}, "the limit is 134,217,728"),
        (DISC, {"missing": DISC.T}, "missing has shape"),
        (DISC, {"missing": DISC * 0.5}, "missing must be a mask"),
        (DISC, {"missing": DISC | True}, "every pixel"),
        (DISC, {"noise": "speckle"}, "noise must be one of"),
        (DISC, {"noise": 0.5}, "under half"),
        (DISC, {"noise": -1}, "noise must be zero or positive"),
        (DISC, {"levels": 1}, "levels"),
        (DISC, {"levels": "two"}, "levels"),
        (DISC, {"channel_axis": 2}, "channel_axis"),
        (DISC, {"neighbors": 5}, "neighbors"),
        (np.arange(9).reshape(3, 3), {"noise": "flip"}, "levels=2"),
    ],
)
def test_bad_input_is_named(image, arguments, message):
    with pytest.raises(fi.FastinferError, match=message):
        fi.denoise(image, **arguments)
