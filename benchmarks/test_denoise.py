"""Denoising, with nothing tuned for us and each peer tuned against the truth."""

import numpy as np
import pytest

import fastinfer as fi
from tests.imaging.pictures import flipped, photograph, psnr, with_gaussian, with_salt_and_pepper

SIGMA = 25 / 255


def graph_cut(noisy, rate, coupling=1.0):
    graph = pytest.importorskip("maxflow").Graph[float](noisy.size, 2 * noisy.size)
    nodes, evidence = graph.add_grid_nodes(noisy.shape), np.log(1 / rate - 1)
    graph.add_grid_edges(nodes, 2 * coupling, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), True)
    graph.add_grid_tedges(nodes, evidence * ~noisy, evidence * noisy)
    graph.maxflow()
    return graph.get_grid_segments(nodes)


@pytest.mark.parametrize("library", ["fastinfer", "PyMaxflow"])
@pytest.mark.parametrize("rate", [0.1, 0.2])
def test_horse(benchmark, rate, library):
    benchmark.group = f"horse, {rate:.0%} flips"
    horse = photograph("horse")
    solve = (
        (lambda x: fi.denoise(x).image)
        if library == "fastinfer"
        else lambda x: graph_cut(x, rate, 0.7)
    )
    wrong = np.mean([solve(flipped(horse, rate, seed)) != horse for seed in range(10)])
    benchmark.pedantic(solve, (flipped(horse, rate),), rounds=15)
    print(f"{library}, {rate:.0%} flips: {wrong:.3%} wrong")
    assert wrong < 0.007


@pytest.mark.parametrize(
    "library", ["fastinfer", "44 neighbours", "total variation", "non-local means"]
)
def test_camera(benchmark, library):
    benchmark.group = "camera, Gaussian noise of 25/255"
    peers, truth = pytest.importorskip("skimage.restoration"), photograph("camera") / 255
    solve = {
        "fastinfer": lambda x: fi.denoise(x).image,
        "44 neighbours": lambda x: fi.denoise(x, neighbors=44).image,
        "total variation": lambda x: peers.denoise_tv_chambolle(x, weight=0.075),
        "non-local means": lambda x: peers.denoise_nl_means(x, 5, 6, 0.6 * SIGMA, sigma=SIGMA),
    }[library]
    score = np.mean([psnr(solve(with_gaussian(truth, SIGMA, seed)), truth, 1) for seed in range(5)])
    benchmark.pedantic(solve, (with_gaussian(truth, SIGMA),), rounds=5)
    print(f"{library}: {score:.2f} dB")
    assert score > 28.5


def test_salt_and_pepper_fastinfer(benchmark):
    benchmark.group = "camera, 20% salt and pepper"
    truth = photograph("camera")
    found = benchmark.pedantic(fi.denoise, (with_salt_and_pepper(truth, 0.2),), rounds=5)
    print(f"salt and pepper: {psnr(found.image, truth):.2f} dB")
    assert psnr(found.image, truth) > 35.5


@pytest.mark.parametrize("sigma", [10, 25, 50])
def test_other_pictures_fastinfer(benchmark, sigma):
    """None of these pictures had a part in fitting the prior."""
    chambolle = pytest.importorskip("skimage.restoration").denoise_tv_chambolle
    gains = []
    for name in ("moon", "text", "page", "gravel", "clock"):
        truth = photograph(name)
        noisy = with_gaussian(truth, sigma)
        weights = sigma * np.geomspace(0.25, 2.5, 11)
        tuned = max(psnr(chambolle(noisy, weight), truth) for weight in weights)
        gains.append(psnr(fi.denoise(noisy).image, truth) - tuned)
    benchmark.pedantic(fi.denoise, (noisy,))
    print(f"sigma {sigma}: gains {np.round(gains, 2)}, on average {np.mean(gains):.2f} dB")
    assert np.mean(gains) > 0
