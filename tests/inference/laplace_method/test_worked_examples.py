"""Values of Laplace's approximations themselves, from mpmath at 50 digits."""

import math

import numpy as np
import pytest

import fastinfer as fi
from fastinfer import dist

DEFECTS = [4, 4, 5, 8, 3, 8, 9, 6, 6, 2, 3, 3, 6, 4, 7, 5, 6, 11, 4, 7, 9, 3, 6, 3, 4]
BETA = [
    ("natural", 10, 0.33261130406085737, 0.016856106652898283, -7.121320907973619),
    ("natural", 100, 0.30391649650681335, 0.002053513702130291, -63.250400639411055),
    ("natural", 1000, 0.3003991540121254, 0.00020953050443978975, -614.1795650353122),
    ("unconstrained", 10, 0.3345395555387824, 0.017050035699037194, -7.209646112838945),
    ("unconstrained", 100, 0.30394468730367513, 0.0020537612234220464, -63.26026094693914),
    ("unconstrained", 1000, 0.3003994520754509, 0.0002095307455385178, -614.1805636093052),
]
MGF = [
    (10, -0.4054651081081644, -0.3637984414414977, 0.3715277777777778, 0.2744140625),
    (100, -0.4054651081081644, -0.40129844144149773, 0.04121527777777778, 0.023022033464671403),
    (1000, -0.4054651081081644, -0.4050484414414977, 0.004162152777777778, 1.1325366743305225e-10),
]


def coin(n, share=0.3):
    k = round(share * n)
    return fi.Model.from_function(
        lambda t: k * np.log(t) + (n - k) * np.log1p(-t), 0.5, lower=0, upper=1
    )


def log_odds(model):
    return np.log(model["x"] / (1 - model["x"]))


@pytest.mark.parametrize("n", [1, 5, 100])
def test_stirlings_formula_and_its_first_correction(n):
    model = fi.Model.from_function(lambda x: n * np.log(x) - x, 2.0, lower=0)
    stirling = math.log(2 * math.pi * n) / 2 + n * math.log(n / math.e)
    first, second = (fi.laplace(model, "natural", order, False).log_evidence for order in (1, 2))
    assert first == pytest.approx(stirling, abs=1e-8)
    assert second == pytest.approx(stirling + math.log1p(1 / (12 * n)), abs=1e-8)


@pytest.mark.parametrize(("space", "n", "mean", "variance", "log_integral"), BETA)
def test_fully_exponential_moments_of_a_proportion(space, n, mean, variance, log_integral):
    post = fi.laplace(coin(n), space, check=False)
    assert post.log_evidence == pytest.approx(log_integral, abs=1e-8)
    for method in ("auto", "fully_exponential"):
        assert post.mean("x", method) == pytest.approx(mean, rel=1e-9)
        assert post.var("x", method) == pytest.approx(variance, rel=1e-8)


@pytest.mark.parametrize(("n", "plug_in", "mean", "variance", "positive"), MGF)
def test_mgf_moments_of_the_log_odds(n, plug_in, mean, variance, positive):
    model = coin(n, 0.4)
    post, g = fi.laplace(model, "natural", check=False), log_odds(model)
    assert post.mean(g, "normal") == pytest.approx(plug_in, rel=1e-9)
    for method in ("auto", "mgf"):
        assert post.mean(g, method) == pytest.approx(mean, rel=1e-9)
        assert post.var(g, method) == pytest.approx(variance, rel=1e-9)
    assert post.prob(g > 0) == pytest.approx(positive, rel=1e-3, abs=0)


def test_defect_counts_in_both_spaces():
    model = fi.Model()
    model.observe("y", dist.Poisson(model.param("rate", dist.Gamma(1, 0.2))), DEFECTS)
    natural = fi.laplace(model, "natural")
    assert natural.log_evidence == pytest.approx(-57.56967928285176, abs=1e-8)
    assert natural.log_evidence_error == pytest.approx(57.56967928285 - 57.56906653886, rel=1e-2)
    assert natural.mode == pytest.approx({"rate": 5.396825396825397})
    assert natural.mean("rate") == pytest.approx(5.436532251713478, rel=1e-9)
    assert natural.sd("rate") == pytest.approx(0.46447221868111416, rel=1e-9)
    assert natural.interval("rate") == pytest.approx([4.564306922, 6.383840266], abs=1e-5)
    assert natural.draws("rate").mean() == pytest.approx(5.4365, abs=0.05)
    assert fi.laplace(model).log_evidence == pytest.approx(-57.56967481028381, abs=1e-8)


@pytest.mark.parametrize(
    ("space", "mean_order", "variance_order"),
    [
        ("natural", [2.0196, 2.0090], [1.9872, 1.9944]),
        ("unconstrained", [1.9663, 1.9850], [1.9431, 1.9745]),
    ],
)
def test_observed_orders_of_error(space, mean_order, variance_order):
    study = fi.error_study(coin, [200, 500, 1000], space=space)
    assert study.local_orders["mean, fully_exponential"] == pytest.approx(mean_order, abs=1e-3)
    assert study.local_orders["variance, fully_exponential"] == pytest.approx(
        variance_order, abs=1e-2
    )
    assert study.order["evidence, order 1"] == pytest.approx(1, abs=0.02)
    assert study.order["evidence, order 2"] == pytest.approx(2, abs=0.05)


def test_observed_orders_of_the_mgf_method_and_their_plot():
    study = fi.error_study(lambda n: coin(n, 0.4), [50, 100, 200], log_odds, space="natural")
    assert study.local_orders["mean, normal"] == pytest.approx([1.0046, 1.0024], abs=1e-3)
    assert study.local_orders["mean, mgf"] == pytest.approx([2.0144, 2.0073], abs=1e-3)
    assert study.local_orders["variance, mgf"] == pytest.approx([2.0151, 2.0077], abs=1e-3)
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = study.plot()
    assert [ax.get_title() for ax in figure.axes] == ["evidence", "mean", "variance"]
    pyplot.close(figure)


def test_an_exact_approximation_has_no_order():
    study = fi.error_study(
        lambda m: fi.Model.from_function(lambda x: -m * x**2 / 2, 1.0),
        [1, 10, 100],
        exact=lambda m: {"log_evidence": math.log(2 * math.pi / m) / 2},
    )
    assert np.isnan(study.order["evidence, order 1"])


@pytest.mark.parametrize(
    ("space", "log_integral", "means", "sds"),
    [
        (
            "natural",
            -376.51056894289604,
            [1.0439006717487371, 32.106561272942955, 0.4926044573343921],
            [0.4943297899208899, 16.089968807071422, 0.1380892185753255],
        ),
        (
            "unconstrained",
            -376.2505236847967,
            [1.0421561605275234, 32.5677311398868, 0.4963935165457816],
            [0.4962886964149073, 16.55565387894254, 0.1421950548575426],
        ),
    ],
)
def test_stanford_heart_gives_its_local_mode_and_fails_as_improper(
    shared_data, space, log_integral, means, sds
):
    path = shared_data / "laplace" / "stanford_heart.csv"
    transplant, wait, time, died = np.loadtxt(path, delimiter=",", skiprows=1).T
    model = fi.Model()
    tau, scale, p = (model.param(name, lower=0) for name in ("tau", "lambda", "p"))
    exposure = scale + np.where(transplant == 1, wait + tau * time, time)
    hazard = np.log(p / exposure) + transplant * np.log(tau)
    model.factor("survival", p * np.log(scale / exposure) + died * hazard)
    with pytest.warns(fi.InferenceWarning, match="improper"):
        post = fi.laplace(model, space, rng=0)
    assert post.check.passed is False
    assert post.log_evidence == pytest.approx(log_integral, abs=1e-8)
    assert post.summary()["mean"] == pytest.approx(means, rel=1e-8)
    assert post.summary()["sd"] == pytest.approx(sds, rel=1e-8)
    by_quadrature = [0.6196189, 1.1165726, 0.9172678, 0.3282433, 0.1013014]
    assert post.marginal("tau").pdf([0.5, 0.75, 1, 1.5, 2]) == pytest.approx(
        by_quadrature, rel=0.05
    )
